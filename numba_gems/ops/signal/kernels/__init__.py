"""`@cuda.jit` kernels, each built by a function of its config."""
