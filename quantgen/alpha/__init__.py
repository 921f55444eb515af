"""Formulas, feature sets, factor evaluation and the look-ahead check."""
