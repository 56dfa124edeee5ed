"""A window that slides over the spatial axes of an image. Its elements are called taps."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

Ints = int | Sequence[int]  # one for all spatial axes, or one for each
Padding = int | Sequence[int | tuple[int, int]] | Literal["same", "valid"]  # a pair is (before, after)


@dataclass
class Axis:
    size: int
    before: int
    after: int
    positions: np.ndarray  # (taps, windows); those outside range(size) are padding


def per_axis(value: Ints, rank: int) -> list[int]:
    return [value] * rank if isinstance(value, int) else list(value)


def padding_pairs(padding: Padding, rank: int) -> list[tuple[int, int]]:
    if isinstance(padding, str):
        return [(0, 0)] * rank
    sides = [padding] * rank if isinstance(padding, int) else padding
    return [(side, side) if isinstance(side, int) else side for side in sides]


def slide(
    sizes: Sequence[int], kernel_size: Ints, stride: Ints, padding: Padding, dilation: Ints, ceil_mode: bool = False
) -> list[Axis]:
    """Where each tap of each window lies, one axis at a time."""
    rank, axes = len(sizes), []
    kernel_size, stride, dilation = per_axis(kernel_size, rank), per_axis(stride, rank), per_axis(dilation, rank)
    for i, (size, (before, after)) in enumerate(zip(sizes, padding_pairs(padding, rank), strict=True)):
        taps = np.arange(kernel_size[i]) * dilation[i]
        if padding == "same":  # just enough for ceil(size / stride) windows, with the odd element after
            last_start = range(0, size, stride[i])[-1]
            missing = max(last_start + int(taps[-1]) + 1 - size, 0)
            before, after = missing // 2, missing - missing // 2
        overhang = stride[i] - 1 if ceil_mode else 0
        starts = np.arange(-before, size + after + overhang - taps[-1], stride[i])
        if ceil_mode and starts[-1] >= size:  # the last window may overhang, but not start behind the image
            starts = starts[:-1]
        axes.append(Axis(size, before, after, taps[:, None] + starts))
    return axes


def tap_indices(axes: Sequence[Axis]) -> np.ndarray:
    """(taps, *windows): the index of each tap in a flattened plane of the image, or -1 in the padding."""
    rank, index, inside = len(axes), np.array(0), np.array(True)
    for i, axis in enumerate(axes):
        others = [j for j in range(2 * rank) if j not in (i, rank + i)]
        position = np.expand_dims(axis.positions, others)  # broadcasts to (*kernel_size, *windows)
        index = index * axis.size + position
        inside = inside & (position >= 0) & (position < axis.size)
    return np.where(inside, index, -1).reshape(-1, *index.shape[rank:])


def doubled(array: np.ndarray) -> np.ndarray:
    """In double precision."""
    return array.astype(complex if array.dtype.kind == "c" else float)


def widened(array: np.ndarray) -> np.ndarray:
    """In the type of its sums. Integers stay as they are, and wrap around."""
    return array if array.dtype.kind in "iu" else doubled(array)


def gather(image: np.ndarray, axes: Sequence[Axis]) -> np.ndarray:
    """(batch, channels, taps, *windows): the value under each tap, or 0 in the padding."""
    planes = image.reshape(*image.shape[:2], math.prod(image.shape[2:]))
    zero = np.zeros((*image.shape[:2], 1), image.dtype)  # which index -1 finds
    return np.concatenate([planes, zero], 2)[:, :, tap_indices(axes)]


def scatter_add(values: np.ndarray, axes: Sequence[Axis]) -> np.ndarray:
    """The transpose of `gather`: adds each value to the position under its tap, and drops those in the padding."""
    values, sizes = widened(values), [axis.size for axis in axes]
    planes = np.zeros((*values.shape[:2], math.prod(sizes) + 1), values.dtype)
    np.add.at(planes, np.s_[:, :, tap_indices(axes)], values)  # type: ignore[arg-type]
    return planes[:, :, :-1].reshape(*values.shape[:2], *sizes)
