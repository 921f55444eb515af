"""Strategies, rules, costs and results."""
