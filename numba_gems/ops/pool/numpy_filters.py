"""SciPy's maximum, minimum and uniform filters in NumPy."""

import math
from collections.abc import Sequence

import numpy as np

from numba_gems.core import chunks
from numba_gems.core.boundary import Mode, extended, store_truncated
from numba_gems.core.filter_arguments import memory_order

from .filter_spec import FilterSpec, FootprintSpec, Side, Statistic, exact_fill

_COMBINE: dict[Statistic, np.ufunc] = {"maximum": np.maximum, "minimum": np.minimum, "mean": np.add}


def _working(statistic: Statistic, cval: complex, source: np.ndarray, result: np.ndarray) -> tuple[np.dtype, complex]:
    """The dtype in which windows are combined, and the constant in it."""
    if statistic != "mean" and source.dtype.name == result.dtype.name:
        fill = exact_fill(statistic, cval.real, source.dtype)
        if fill is not None and (source.dtype.kind in "biu" or source.itemsize > 2):
            return source.dtype.newbyteorder("="), fill
    return chunks.widest_type(source), cval


def _flat_piece(
    source: np.ndarray, box: chunks.Box, sides: Sequence[Side], dtype: np.dtype, fill: complex
) -> tuple[np.ndarray, list[int]]:
    """All that the windows of `box` reach, and its steps. A shift along any axis is then a slice of one run."""
    reach, modes = list(box), [Mode.CONSTANT] * source.ndim
    for axis, kernel, before, modes[axis] in sides:
        reach[axis] = slice(box[axis].start - before, box[axis].stop - before + kernel - 1)
    piece = extended(source, reach, modes, fill, dtype)
    return piece.ravel(), [math.prod(piece.shape[axis + 1 :]) for axis in range(piece.ndim)]


def _shaped(flat: np.ndarray, box: chunks.Box, steps: Sequence[int]) -> np.ndarray:
    return np.ndarray(chunks.lengths(box), flat.dtype, flat, strides=[step * flat.itemsize for step in steps])


def _windows(combine: np.ufunc, flat: np.ndarray, kernel: int, step: int) -> np.ndarray:
    """By doubling, from the highest bit of `kernel` down. Nothing is subtracted, so a NaN stays in its windows."""
    windows, length = flat, 1
    for bit in f"{kernel:b}"[1:]:
        windows, length = combine(windows[: -length * step], windows[length * step :]), 2 * length
        if bit == "1":
            windows, length = combine(windows[:-step], flat[length * step :], out=windows[:-step]), length + 1
    return windows


def _along(spec: FilterSpec[np.ndarray], side: Side, source: np.ndarray, result: np.ndarray) -> None:
    """In place, a piece holds whole lines."""
    (dtype, fill), least = _working(spec.statistic, spec.cval, source, result), [1] * source.ndim
    least[side.axis] = source.shape[side.axis] if source is result else min(8 * side.kernel, source.shape[side.axis])
    growth = 1 + side.kernel // least[side.axis]
    for box in chunks.pieces(source.shape, max(chunks.PIECE // 2 // growth, least[side.axis]), least=least):
        flat, steps = _flat_piece(source, box, [side], dtype, fill)
        windows = _windows(_COMBINE[spec.statistic], flat, side.kernel, steps[side.axis])
        if spec.statistic == "mean":
            windows.view(float)[...] /= side.kernel
        store_truncated(_shaped(windows, box, steps), result[box])


def _in_memory_order(spec: FilterSpec[np.ndarray], result: np.ndarray) -> tuple[np.ndarray, np.ndarray, list[Side]]:
    order = memory_order(spec.input)
    sides = [side._replace(axis=order.index(side.axis)) for side in spec.sides]
    return spec.input.transpose(order), result.transpose(order), sides


@np.errstate(all="ignore")
def box_filter(spec: FilterSpec[np.ndarray], result: np.ndarray) -> None:
    if not result.size:
        return
    source, result, sides = _in_memory_order(spec, result)
    if not sides:
        source, result, sides = source[None], result[None], [Side(0, 1, 0, Mode.NEAREST)]
    # Only the first pass can cut its lines, so a very long axis goes first.
    for side in sorted(sides, key=lambda side: result.shape[side.axis] <= chunks.PIECE):
        _along(spec, side, source, result)
        source = result


@np.errstate(all="ignore")
def footprint_filter(spec: FootprintSpec[np.ndarray], result: np.ndarray) -> None:
    if not result.size:
        return
    source, result, sides = _in_memory_order(spec, result)
    (dtype, fill), least = _working(spec.statistic, spec.cval, source, result), [1] * source.ndim
    for side in sides:
        least[side.axis] = 4 * side.kernel
    taps = np.argwhere(spec.footprint.squeeze())
    for box in chunks.pieces(source.shape, least=least):
        flat, steps = _flat_piece(source, box, sides, dtype, fill)
        count = 1 + sum((length - 1) * step for length, step in zip(chunks.lengths(box), steps, strict=True))
        first, *others = (flat[start : start + count] for start in taps @ [steps[side.axis] for side in sides])
        best = first.copy()
        for values in others:
            _COMBINE[spec.statistic](best, values, out=best)
        store_truncated(_shaped(best, box, steps), result[box])
