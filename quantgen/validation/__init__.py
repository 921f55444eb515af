"""Sweeps over the parameters of a strategy."""
