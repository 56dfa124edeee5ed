"""correlate and convolve, with weights along several axes or along one."""

from typing import SupportsComplex, SupportsIndex

import numpy as np

from numba_gems.api.filtering import call_with_output
from numba_gems.core import filter_arguments
from numba_gems.core.types import ArrayLike, ArrayT, Ints, Method, ModeName, Nested, OutputLike, Scalar
from numba_gems.ops.ndimage import CORRELATE, CORRELATE1D
from numba_gems.runtime import host

_EXACT_IN_FLOAT32 = 2**24 // 2**16  # the largest sum of whole weights' magnitudes, for pixels of 16 bits


def _typed_by_value(weights: ArrayLike, input: object) -> ArrayLike:
    """Real weights from NumPy or a list, as floats. Whole ones become int64 if float32 could round integers' sums."""
    if not isinstance(weights, np.ndarray | list | tuple):
        return weights
    array = weights if type(weights) is np.ndarray else host.as_array("weights", weights)
    if array.dtype.kind not in "biuf":
        return array
    filter_arguments.refuse_vast("weights", array)
    floats = array if array.dtype == np.float32 else array.astype(np.float64, copy=False)
    dtype = getattr(input, "dtype", None)
    if getattr(dtype, "kind", None) == "f" or getattr(dtype, "is_floating_point", False):
        return floats
    is_whole = _EXACT_IN_FLOAT32 < np.abs(floats).sum(dtype=np.float64) < 2**53 and (floats == floats.round()).all()
    return floats.astype(np.int64) if is_whole else floats


def correlate(
    input: ArrayT | Nested,
    weights: ArrayLike,
    output: OutputLike | None = None,
    mode: ModeName = "reflect",
    cval: Scalar | SupportsComplex = 0.0,
    origin: Ints = 0,
    *,
    axes: Ints | None = None,
    method: Method = "direct",
) -> ArrayT:
    """The sum of each element's neighbours times `weights`, which are conjugated if they are complex.

    `method="fft"` is faster for large weights, but spreads NaNs and drowns faint values beside bright ones.
    `"auto"` takes the method that is estimated to be faster, and `"direct"` for integers.

    >>> correlate([[1, 2, 3], [4, 5, 6]], [[1, 0, 10]], mode="nearest")
    array([[21, 31, 32],
           [54, 64, 65]])
    """
    options = False, mode, cval, origin, axes, method
    return call_with_output(CORRELATE, (input, _typed_by_value(weights, input)), options, output)


def convolve(
    input: ArrayT | Nested,
    weights: ArrayLike,
    output: OutputLike | None = None,
    mode: ModeName = "reflect",
    cval: Scalar | SupportsComplex = 0.0,
    origin: Ints = 0,
    *,
    axes: Ints | None = None,
    method: Method = "direct",
) -> ArrayT:
    """`correlate` with the weights reversed along every axis, and not conjugated.

    >>> convolve([[1, 2, 3], [4, 5, 6]], [[1, 0, 10]], mode="nearest")
    array([[12, 13, 23],
           [45, 46, 56]])
    """
    options = True, mode, cval, origin, axes, method
    return call_with_output(CORRELATE, (input, _typed_by_value(weights, input)), options, output)


def correlate1d(
    input: ArrayT | Nested,
    weights: ArrayLike,
    axis: SupportsIndex = -1,
    output: OutputLike | None = None,
    mode: ModeName = "reflect",
    cval: Scalar | SupportsComplex = 0.0,
    origin: SupportsIndex = 0,
) -> ArrayT:
    """`correlate` along one axis.

    >>> correlate1d([1, 4, 9, 16], [-1, 1], mode="wrap")
    array([-15,   3,   5,   7])
    """
    return call_with_output(
        CORRELATE1D, (input, _typed_by_value(weights, input)), (False, axis, mode, cval, origin), output
    )


def convolve1d(
    input: ArrayT | Nested,
    weights: ArrayLike,
    axis: SupportsIndex = -1,
    output: OutputLike | None = None,
    mode: ModeName = "reflect",
    cval: Scalar | SupportsComplex = 0.0,
    origin: SupportsIndex = 0,
) -> ArrayT:
    """`convolve` along one axis.

    >>> convolve1d([1, 4, 9, 16], [-1, 1], mode="constant")
    array([-3, -5, -7, 16])
    """
    return call_with_output(
        CORRELATE1D, (input, _typed_by_value(weights, input)), (True, axis, mode, cval, origin), output
    )
