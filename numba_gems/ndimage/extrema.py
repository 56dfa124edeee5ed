"""The maximum and minimum filters."""

import warnings
from collections.abc import Sequence

import numpy as np

from numba_gems.api.filtering import call_with_output
from numba_gems.core import filter_arguments
from numba_gems.core.errors import ArgumentRuntimeError, ArgumentValueError
from numba_gems.core.types import AnyArray, ArrayT, ModeName, OutputLike
from numba_gems.ops.pool import BOX_FILTER, BOX_FILTER_1D, FOOTPRINT_FILTER
from numba_gems.ops.pool.filter_spec import Statistic
from numba_gems.runtime import downloads


def _extremum(
    statistic: Statistic, input: ArrayT, size: object, footprint: object, output: object, *options: object
) -> ArrayT:
    if footprint is None:
        if size is None:
            raise ArgumentRuntimeError("give either size or footprint")
        return call_with_output(BOX_FILTER, (input,), (statistic, size, *options), output)
    if size is not None:
        warnings.warn("size is ignored, since there is a footprint", stacklevel=3)
    filter_arguments.refuse_vast("footprint", given := downloads.on_host("footprint", footprint))
    taps = given.astype(bool)
    if not taps.any():
        raise ArgumentValueError("footprint must have an element other than zero")
    if taps.all():
        return call_with_output(BOX_FILTER, (input,), (statistic, taps.shape, *options), output)
    return call_with_output(FOOTPRINT_FILTER, (input, taps.view(np.uint8)), (statistic, *options), output)


def maximum_filter(
    input: ArrayT,
    size: int | Sequence[int] | None = None,
    footprint: AnyArray | None = None,
    output: OutputLike | None = None,
    mode: ModeName | Sequence[ModeName] = "reflect",
    cval: float = 0.0,
    origin: int | Sequence[int] = 0,
    *,
    axes: int | Sequence[int] | None = None,
) -> ArrayT:
    """The largest element of the window around each one, as `scipy.ndimage.maximum_filter`.

    The window is a box of `size`, or the true elements of `footprint`. A window that holds a NaN gives NaN.

    >>> maximum_filter(np.array([[1, 5, 2], [7, 0, 3]]), 2)
    array([[1, 5, 5],
           [7, 7, 5]])
    """
    return _extremum("maximum", input, size, footprint, output, mode, cval, origin, axes)


def maximum_filter1d(
    input: ArrayT,
    size: int,
    axis: int = -1,
    output: OutputLike | None = None,
    mode: ModeName = "reflect",
    cval: float = 0.0,
    origin: int = 0,
) -> ArrayT:
    """`maximum_filter` along one axis.

    >>> maximum_filter1d(np.array([4, 1, 6, 2, 3]), 3)
    array([4, 6, 6, 6, 3])
    """
    return call_with_output(BOX_FILTER_1D, (input,), ("maximum", size, mode, cval, origin, axis), output)


def minimum_filter(
    input: ArrayT,
    size: int | Sequence[int] | None = None,
    footprint: AnyArray | None = None,
    output: OutputLike | None = None,
    mode: ModeName | Sequence[ModeName] = "reflect",
    cval: float = 0.0,
    origin: int | Sequence[int] = 0,
    *,
    axes: int | Sequence[int] | None = None,
) -> ArrayT:
    """The smallest element of the window around each one, as `scipy.ndimage.minimum_filter`.

    The window is a box of `size`, or the true elements of `footprint`. A window that holds a NaN gives NaN.

    >>> minimum_filter(np.array([[1, 5, 2], [7, 0, 3]]), 2)
    array([[1, 1, 2],
           [1, 0, 0]])
    """
    return _extremum("minimum", input, size, footprint, output, mode, cval, origin, axes)


def minimum_filter1d(
    input: ArrayT,
    size: int,
    axis: int = -1,
    output: OutputLike | None = None,
    mode: ModeName = "reflect",
    cval: float = 0.0,
    origin: int = 0,
) -> ArrayT:
    """`minimum_filter` along one axis.

    >>> minimum_filter1d(np.array([4, 1, 6, 2, 3]), 3)
    array([1, 1, 1, 2, 2])
    """
    return call_with_output(BOX_FILTER_1D, (input,), ("minimum", size, mode, cval, origin, axis), output)
