"""unfold and fold, between an image and the columns of its windows."""

from numba_gems.core.types import ArrayLike, ArrayT, Ints, Nested, Padding, PaddingName
from numba_gems.ops.unfold import FOLD, UNFOLD

from .dispatching import call


def unfold(
    input: ArrayT | Nested,
    kernel_size: Ints,
    dilation: Ints = 1,
    padding: Padding | PaddingName = 0,
    stride: Ints = 1,
    *,
    out: ArrayLike | None = None,
) -> ArrayT:
    """The windows of ([batch,] channels, height, width) as the columns of ([batch,] channels * taps, windows).

    >>> unfold([[[1, 2, 3]]], (1, 2))
    array([[1, 2],
           [2, 3]])
    """
    return call(UNFOLD, (input,), (kernel_size, dilation, padding, stride), out)


def fold(
    input: ArrayT | Nested,
    output_size: Ints,
    kernel_size: Ints,
    dilation: Ints = 1,
    padding: Padding | PaddingName = 0,
    stride: Ints = 1,
    *,
    out: ArrayLike | None = None,
) -> ArrayT:
    """The transpose of `unfold`: adds each column into its window of an image of `output_size`.

    >>> fold([[1, 2], [2, 3]], (1, 3), (1, 2))
    array([[[1, 4, 3]]])
    """
    return call(FOLD, (input,), (output_size, kernel_size, dilation, padding, stride), out)
