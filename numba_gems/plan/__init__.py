"""Turns a problem into kernel launches. Nothing here imports Numba or touches a GPU."""
