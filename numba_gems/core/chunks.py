"""Cuts work on NumPy arrays into pieces, so that temporaries stay small whatever the arrays' shapes."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from .checks import is_complex
from .window import Axis

Box = tuple[slice, ...]

PIECE = 2**17  # elements: a few float64 temporaries of this size stay in the CPU's cache
PRODUCT_PIECE = 7 * 2**20  # elements of all float64 temporaries of a matrix product (56 MiB): BLAS wants them large


def lengths(box: Sequence[slice]) -> tuple[int, ...]:
    return tuple(cut.stop - cut.start for cut in box)


def moved(part: Box, box: Box) -> Box:
    """Where `array[box][part]` lies in `array`."""
    return tuple(slice(b.start + p.start, b.start + p.stop) for b, p in zip(box, part, strict=True))


def boxes(shape: Sequence[int], piece: Sequence[int]) -> Iterator[Box]:
    """Tiles `shape` in row-major order."""
    if list(shape) == list(piece) and all(shape):
        return iter([tuple(slice(0, n) for n in shape)])
    cuts = ([slice(i, min(i + step, n)) for i in range(0, n, step or 1)] for n, step in zip(shape, piece, strict=True))
    return itertools.product(*cuts)


def _halved(piece: list[int], axis: int) -> list[int]:
    return [*piece[:axis], (piece[axis] + 1) // 2, *piece[axis + 1 :]]


def pieces(
    shape: Sequence[int], limit: int | None = None, like: np.ndarray | None = None, least: Sequence[int] | None = None
) -> Iterator[Box]:
    """Boxes of at most `limit` elements.

    Outer axes are cut first: those in the memory of `like`, or else the leading ones, which visits the elements in
    row-major order. An axis is cut below its length in `least` only when nothing else helps.
    """
    limit, piece = PIECE if limit is None else limit, list(shape)
    if math.prod(piece) > limit:
        order = sorted(range(len(piece)), key=lambda axis: 0 if like is None else -abs(like.strides[axis]))
        for floors in (least or [1] * len(piece), [1] * len(piece)):
            for axis in order:
                fitting = limit // (math.prod(piece) // piece[axis])
                piece[axis] = min(piece[axis], max(fitting, floors[axis], 1))
    return boxes(shape, piece)


def piece_within(shape: Sequence[int], limit: int, elements: Callable[[list[int]], int]) -> list[int]:
    """The shape of a piece of a loop nest whose temporaries have at most `limit` elements.

    Each step halves the axis that saves most memory for the work that the piece loses, and the first among equals.
    """
    piece = list(shape)
    while (now := elements(piece)) > limit and max(piece) > 1:
        halves = [(axis, _halved(piece, axis)) for axis, n in enumerate(piece) if n > 1]
        savings = [round(math.log(now / elements(half), piece[axis] / half[axis]), 2) for axis, half in halves]
        piece = halves[savings.index(max(savings))][1]
    return piece


def part_of(
    axis: Axis, positions: slice | None = None, windows: slice | None = None, taps: slice | None = None
) -> Axis:
    """`axis` with only some of its positions, windows and taps, each counted from 0. `before` may become negative."""
    positions, windows = positions or slice(0, axis.size), windows or slice(0, axis.output)
    taps = taps or slice(0, axis.kernel)
    size, output, kernel = lengths((positions, windows, taps))
    before = axis.before + positions.start - windows.start * axis.stride - taps.start * axis.dilation
    return Axis(size, kernel, axis.stride, before, axis.dilation, output)


def clipped(steps: range, count: int) -> slice:
    """The part of `steps` in `range(count)`."""
    start = min(max(steps.start, 0), count)
    return slice(start, max(min(steps.stop, count), start))


def _exchanged(axis: Axis) -> Axis:
    """`axis` with its taps as windows and its windows as taps, which reach the same positions."""
    return Axis(axis.size, axis.output, axis.dilation, axis.before, axis.stride, axis.kernel)


def meetings(axis: Axis) -> list[tuple[int | slice, int | slice, slice]]:
    """Where windows lie inside the input, as (taps, windows, positions), in rising order.

    Each entry is one tap of many windows, or many taps of one window, whichever makes the list shorter.
    """
    windows = clipped(axis.outputs_of(axis.size), axis.output)
    taps = clipped(_exchanged(axis).outputs_of(axis.size), axis.kernel)
    by_window = taps.stop - taps.start > windows.stop - windows.start
    axis, steps = (_exchanged(axis), windows) if by_window else (axis, taps)
    found: list[tuple[int | slice, int | slice, slice]] = []
    for one in range(steps.start, steps.stop):
        start = one * axis.dilation - axis.before
        many = clipped(range(-(start // axis.stride), (axis.size - 1 - start) // axis.stride + 1), axis.output)
        if many.start < many.stop:
            positions = slice(start + many.start * axis.stride, start + (many.stop - 1) * axis.stride + 1, axis.stride)
            found.append((many, one, positions) if by_window else (one, many, positions))
    return found


def store(exact: np.ndarray, result: np.ndarray) -> None:
    """Rounds once, to nearest even."""
    if result.dtype.kind != "V" or exact.dtype != np.float64:
        result[...] = exact
        return
    # ml_dtypes goes to bfloat16 by way of float32. Making an inexact float32 odd keeps that from rounding twice.
    for box in pieces(exact.shape, like=exact):
        near = exact[box].astype(np.float32)
        inexact, away_from_zero = near != exact[box], abs(near) > abs(exact[box])
        result[box] = ((near.view(np.uint32) - away_from_zero) | inexact).view(np.float32)


def widest_type(array: np.ndarray) -> np.dtype:
    """The double-precision type, real or complex, in which the NumPy path computes with `array`."""
    return np.dtype(complex if is_complex(array) else float)


def accumulator_type(dtype: np.dtype) -> np.dtype:
    """Integers wrap around, as they do in the kernels."""
    return dtype.newbyteorder("=") if dtype.kind in "iu" else np.dtype(complex if dtype.kind == "c" else float)
