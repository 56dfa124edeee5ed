"""The one door to Numba's extension API and llvmlite, with every workaround for the toolchain."""
