"""unfold, also known as im2col, and its transpose."""

import math
from collections.abc import Sequence

import numpy as np

from .window import Ints, Padding, gather, scatter_add, slide, tap_indices


def unfold(
    input: np.ndarray, kernel_size: Ints, dilation: Ints = 1, padding: Padding = 0, stride: Ints = 1
) -> np.ndarray:
    """(batch, channels * taps, windows): each window becomes a column."""
    patches = gather(input, slide(input.shape[2:], kernel_size, stride, padding, dilation))
    batch, channels, taps, *windows = patches.shape
    return patches.reshape(batch, channels * taps, math.prod(windows))


def fold(
    input: np.ndarray,
    output_size: Sequence[int],
    kernel_size: Ints,
    dilation: Ints = 1,
    padding: Padding = 0,
    stride: Ints = 1,
) -> np.ndarray:
    """Puts the columns back into an image, and adds where they overlap."""
    axes = slide(output_size, kernel_size, stride, padding, dilation)
    taps, *windows = tap_indices(axes).shape
    return scatter_add(input.reshape(len(input), input.shape[1] // taps, taps, *windows), axes)
