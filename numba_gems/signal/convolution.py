"""The functions of `numba_gems.signal`."""

from typing import Literal, SupportsIndex

from numba_gems.api.filtering import call
from numba_gems.core.types import ArrayLike, ArrayT, ConvolveMode, Ints, Method, Nested
from numba_gems.ops.signal import CONVOLVE, FFTCONVOLVE, UPFIRDN


def convolve(in1: ArrayT | Nested, in2: ArrayLike, mode: ConvolveMode = "full", method: Method = "auto") -> ArrayT:
    """Convolves along every axis. `"auto"` takes the method with the cheaper estimate, and keeps integers exact.

    >>> convolve([1, 2, 3], [1, 10])
    array([ 1, 12, 23, 30])
    """
    return call(CONVOLVE, (in1, in2), (mode, method, False))


def correlate(in1: ArrayT | Nested, in2: ArrayLike, mode: ConvolveMode = "full", method: Method = "auto") -> ArrayT:
    """`convolve` with `in2` reversed and conjugated.

    >>> correlate([1, 2, 3], [1, 10], "valid")
    array([21, 32])
    """
    return call(CONVOLVE, (in1, in2), (mode, method, True))


def fftconvolve(in1: ArrayT | Nested, in2: ArrayLike, mode: ConvolveMode = "full", axes: Ints | None = None) -> ArrayT:
    """Convolves by FFT along `axes`, of which at most three may be longer than one in both. The others broadcast.

    >>> fftconvolve([[1.0, 2, 3], [0, 1, 0]], [[1.0, 10]], axes=1).round(9) + 0
    array([[ 1., 12., 23., 30.],
           [ 0.,  1., 10.,  0.]])
    """
    return call(FFTCONVOLVE, (in1, in2), (mode, axes))


def upfirdn(
    h: ArrayLike,
    x: ArrayT | Nested,
    up: SupportsIndex = 1,
    down: SupportsIndex = 1,
    axis: SupportsIndex = -1,
    mode: Literal["constant"] = "constant",
    cval: complex = 0,
) -> ArrayT:
    """Puts `up - 1` zeros between the samples of `x`, convolves with `h`, and keeps one result in `down`.

    `x` decides where the call runs. Beyond its ends it is `cval`.

    >>> upfirdn([0.5, 1, 0.5], [2, 4, 8], up=2)
    array([1., 2., 3., 4., 6., 8., 4.])
    """
    return call(UPFIRDN, (x, h), (up, down, axis, mode, cval))
