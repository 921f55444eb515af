"""Slow, obvious oracles. They share no code with the library."""
