"""Tools for developing numba_gems. They are not installed."""
