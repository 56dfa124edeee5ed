"""unfold and fold in NumPy, on which convolution builds. Images are (batch, channels, *spatial), with any strides."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided

from numba_gems.core import chunks
from numba_gems.core.chunks import accumulator_type, boxes, clipped, meetings, part_of, piece_within, pieces, store
from numba_gems.core.window import Axis


def _step(axis: Axis, taps: int, windows: int) -> int:
    """The distance between the positions that so many taps and windows can meet."""
    return math.gcd(axis.stride * (windows > 1), axis.dilation * (taps > 1)) or 1


def extent(axis: Axis, taps: int, windows: int) -> int:
    """How many positions `patches` copies for so many taps and windows."""
    return ((windows - 1) * axis.stride + (taps - 1) * axis.dilation) // _step(axis, taps, windows) + 1


def patches(image: np.ndarray, axes: Sequence[Axis], dtype: np.dtype, channels_last: bool = False) -> np.ndarray:
    """(..., channels, *taps, *windows), as a view of a padded copy of what the windows reach."""
    lead = image.ndim - len(axes)
    shape, inside, positions, tap_steps, window_steps = list(image.shape[:lead]), [], [], [], []
    for axis in axes:
        step = _step(axis, axis.kernel, axis.output)
        shape.append(extent(axis, axis.kernel, axis.output))
        cut = clipped(range(-(-axis.before // step), (axis.size - 1 + axis.before) // step + 1), shape[-1])
        first = max(cut.start * step - axis.before, 0)
        inside.append(cut)
        positions.append(slice(first, first + (cut.stop - cut.start) * step, step))
        tap_steps.append(axis.dilation // step * (axis.kernel > 1))
        window_steps.append(axis.stride // step * (axis.output > 1))
    padded = zeros(shape, dtype, lead - 1 if channels_last else -1)
    whole = (slice(None),) * lead
    padded[(*whole, *inside)] = image[(*whole, *positions)]
    strides = [n * stride for n, stride in zip(tap_steps + window_steps, padded.strides[lead:] * 2, strict=True)]
    counts = [axis.kernel for axis in axes] + [axis.output for axis in axes]
    # `as_strided` cannot describe bfloat16.
    plain = padded.view(f"V{padded.itemsize}")
    return as_strided(plain, (*shape[:lead], *counts), (*padded.strides[:lead], *strides)).view(dtype)


def zeros(shape: Sequence[int], dtype: np.dtype, innermost: int) -> np.ndarray:
    """With one axis last in memory."""
    others = list(shape)
    length = others.pop(innermost)
    return np.moveaxis(np.zeros((*others, length), dtype), -1, innermost)


def add_patches(columns: np.ndarray, axes: Sequence[Axis], sums: np.ndarray) -> None:
    """The transpose of `patches`: adds (..., *taps, *windows) into (..., *spatial)."""
    rank, lead = len(axes), sums.ndim - len(axes)
    paired = columns.transpose(*range(lead), *(lead + i + side for i in range(rank) for side in (0, rank)))
    for met in itertools.product(*map(meetings, axes)):
        target = sums[(slice(None),) * lead + tuple(positions for _, _, positions in met)]
        target += paired[(..., *(index for taps, windows, _ in met for index in (taps, windows)))]


def _split(columns: np.ndarray, channels: int, axes: Sequence[Axis]) -> np.ndarray:
    """Splitting axes always gives a view."""
    return columns.reshape(len(columns), channels, *(axis.kernel for axis in axes), *(axis.output for axis in axes))


def unfold(image: np.ndarray, axes: Sequence[Axis], result: np.ndarray) -> None:
    """`result` is (batch, channels * taps, windows)."""
    rank, columns = len(axes), _split(result, image.shape[1], axes)

    def elements(piece: list[int]) -> int:
        return piece[0] * piece[1] * math.prod(map(extent, axes, piece[2:], piece[2 + rank :]))

    for box in boxes(columns.shape, piece_within(columns.shape, 4 * chunks.PIECE, elements)):
        near = [part_of(axis, None, box[2 + rank + i], box[2 + i]) for i, axis in enumerate(axes)]
        columns[box] = patches(image[box[:2]], near, result.dtype.newbyteorder("="))


@np.errstate(all="ignore")
def fold(columns: np.ndarray, axes: Sequence[Axis], result: np.ndarray) -> None:
    """`columns` is (batch, channels * taps, windows)."""
    columns = _split(columns, result.shape[1], axes)
    for box in pieces(result.shape, 4 * chunks.PIECE):
        sums = np.zeros(result[box].shape, accumulator_type(result.dtype))
        add_patches(columns[box[:2]], list(map(part_of, axes, box[2:])), sums)
        store(sums, result[box])
