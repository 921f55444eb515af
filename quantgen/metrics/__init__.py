"""Statistics of returns and of signals."""
