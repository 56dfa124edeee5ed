"""The uniform filter."""

from collections.abc import Sequence

from numba_gems.api.filtering import call_with_output
from numba_gems.core.types import ArrayT, ModeName, OutputLike
from numba_gems.ops.pool import BOX_FILTER, BOX_FILTER_1D


def uniform_filter(
    input: ArrayT,
    size: int | Sequence[int] = 3,
    output: OutputLike | None = None,
    mode: ModeName | Sequence[ModeName] = "reflect",
    cval: complex = 0.0,
    origin: int | Sequence[int] = 0,
    *,
    axes: int | Sequence[int] | None = None,
) -> ArrayT:
    """The mean of the box of `size` around each element, as `scipy.ndimage.uniform_filter`.

    An integer result is rounded towards zero. A NaN or an infinity reaches only the windows that hold it.

    >>> uniform_filter(np.array([[0.0, 4.0, 8.0], [4.0, 0.0, 0.0]]), 2)
    array([[0., 2., 6.],
           [2., 2., 3.]])
    """
    return call_with_output(BOX_FILTER, (input,), ("mean", size, mode, cval, origin, axes), output)


def uniform_filter1d(
    input: ArrayT,
    size: int,
    axis: int = -1,
    output: OutputLike | None = None,
    mode: ModeName = "reflect",
    cval: complex = 0.0,
    origin: int = 0,
) -> ArrayT:
    """`uniform_filter` along one axis.

    >>> uniform_filter1d(np.array([3.0, 0.0, 6.0, 3.0]), 3)
    array([2., 3., 3., 4.])
    """
    return call_with_output(BOX_FILTER_1D, (input,), ("mean", size, mode, cval, origin, axis), output)
