"""Complex arrays on the kernels for real ones, which read their real and imaginary parts in place."""
