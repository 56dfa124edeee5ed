"""Numba's `cuda.jit`, imported only when a kernel is built. Planners import kernels, and must load quickly."""

from collections.abc import Callable

from numba_gems.core.program import KernelFunction


def jit(function: Callable[..., None]) -> KernelFunction:
    from numba import cuda

    return cuda.jit(function)
