"""Numba loops that read the cells of long text files."""
