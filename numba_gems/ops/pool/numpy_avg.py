"""Average pooling and its gradient in NumPy. Arrays are (batch, channels, *spatial), with any strides.

Both are sums over ranges, taken one axis at a time.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from numba_gems.core import chunks
from numba_gems.core.checks import is_complex, is_integer
from numba_gems.core.chunks import Box, lengths, moved, pieces, store
from numba_gems.core.window import Axis

from .spec import AvgWindow

Ranges = tuple[np.ndarray, np.ndarray]  # starts and stops, both rising


class _Windows(NamedTuple):
    """Along one axis. Each is a function of some windows' or positions' numbers."""

    positions: Callable[[np.ndarray], Ranges]  # that the windows cover
    windows: Callable[[np.ndarray], Ranges]  # that cover the positions
    counts: Callable[[np.ndarray], np.ndarray]  # by which the windows divide


def _fixed(axis: Axis, after: int | None) -> _Windows:
    def covered(windows: np.ndarray, low: int = 0, high: int = axis.size) -> Ranges:
        starts = windows * axis.stride - axis.before
        return np.maximum(starts, low), np.minimum(starts + axis.kernel, high)

    def covering(positions: np.ndarray) -> Ranges:
        first, last = (
            (positions + axis.before - axis.kernel) // axis.stride + 1,
            (positions + axis.before) // axis.stride,
        )
        return np.minimum(np.maximum(first, 0), axis.output), np.minimum(last + 1, axis.output)

    def counts(windows: np.ndarray) -> np.ndarray:
        starts, stops = covered(windows) if after is None else covered(windows, -axis.before, axis.size + after)
        return stops - starts

    return _Windows(covered, covering, counts)


def scaled(numbers: np.ndarray, old: int, new: int) -> Ranges:
    """What some of an axis's `old` equal parts cover of its `new` ones: the positions of windows, or the reverse."""
    return numbers * new // old, -(-(numbers + 1) * new // old)


def _adaptive(size: int, output: int) -> _Windows:
    covered = functools.partial(scaled, old=output, new=size)
    return _Windows(covered, functools.partial(scaled, old=size, new=output), lambda n: np.subtract(*covered(n)[::-1]))


def _numbers(cut: slice) -> np.ndarray:
    return np.arange(cut.start, cut.stop)


def _divisors(windows: Sequence[_Windows], divisor: int | None, box: Box) -> np.ndarray | float:
    if divisor is not None:
        return float(divisor)
    counts = [axis.counts(_numbers(cut)).astype(np.float64) for axis, cut in zip(windows, box, strict=True)]
    return functools.reduce(np.multiply.outer, counts)


def _sums_along(values: np.ndarray, dim: int, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """The sums of ranges along `dim`. Differences of running sums would be quicker, but would spread a NaN."""
    counts, whole = stops - starts, (slice(None),) * dim
    sums = np.zeros_like(values, np.float64, shape=(*values.shape[:dim], len(starts), *values.shape[dim + 1 :]))
    if (longest := int(counts.max())) > np.count_nonzero(counts):
        for i in np.flatnonzero(counts):
            sums[(*whole, slice(i, i + 1))] = values[(*whole, slice(starts[i], stops[i]))].sum(
                dim, np.float64, keepdims=True
            )
        return sums
    for tap in range(longest):
        met = np.flatnonzero(counts > tap)
        sums[(*whole, _as_slice(met))] += values[(*whole, _as_slice(starts[met] + tap))]
    return sums


def _range_sums(values: np.ndarray, spans: Sequence[Ranges]) -> np.ndarray:
    """Ranges may reach beyond their axis, and a single one covers it."""
    if single := tuple(dim for dim, (starts, _) in enumerate(spans, 2) if len(starts) == 1):
        values = values.sum(single, np.float64, keepdims=True)
    # The axis that shrinks most goes first, so that no step is larger than both the values and their sums.
    for dim in sorted(set(range(2, values.ndim)) - set(single), key=lambda d: len(spans[d - 2][0]) / values.shape[d]):
        starts, stops = (np.minimum(np.maximum(ends, 0), values.shape[dim]) for ends in spans[dim - 2])
        values = _sums_along(values, dim, starts, stops)
    return values


def _as_slice(numbers: np.ndarray) -> np.ndarray | slice:
    """A slice gives a view, where an array of indices gives a copy."""
    step = numbers[1] - numbers[0] if len(numbers) > 1 else 1
    is_even = step > 0 and (numbers[1:] - numbers[:-1] == step).all()
    return slice(numbers[0], numbers[-1] + 1, step) if is_even else numbers


def _store_rounded(means: np.ndarray, result: np.ndarray) -> None:
    """To nearest even, and saturated. NaN becomes 0."""
    limits, rounded = np.iinfo(result.dtype), np.rint(means)
    is_too_large = rounded >= limits.max  # the largest 64-bit integers are no floats, so clipping would overflow
    result[...] = np.where(is_too_large | np.isnan(rounded), 0, np.maximum(rounded, limits.min))
    result[is_too_large] = limits.max


@np.errstate(all="ignore")
def _average(
    source: np.ndarray, windows: Sequence[_Windows], divisor: int | None, result: np.ndarray, backward: bool
) -> None:
    if is_complex(result):
        _average(source.real, windows, divisor, result.real, backward)
        _average(source.imag, windows, divisor, result.imag, backward)
        return
    ranges_of = [axis.windows if backward else axis.positions for axis in windows]
    limit = 2 * chunks.PIECE * math.prod(result.shape[2:]) // math.prod(source.shape[2:])
    least = [1, 1]  # neighbouring pieces both read where their ranges overlap
    for ranges, old, new in zip(ranges_of, source.shape[2:], result.shape[2:], strict=True):
        start, stop = ranges(np.array([new // 2]))
        least.append(4 * int(stop[0] - start[0]) * new // old)
    for box in pieces(result.shape, min(max(limit, 1), 2 * chunks.PIECE), source, least):
        spans = [ranges(_numbers(cut)) for ranges, cut in zip(ranges_of, box[2:], strict=True)]
        reach = (*box[:2], *(slice(int(starts[0]), int(stops[-1])) for starts, stops in spans))
        sums = np.zeros_like(result[box], np.float64)
        for part in pieces(lengths(reach), 4 * chunks.PIECE, source):
            read = moved(part, reach)
            values = source[read]
            if backward:
                values = values.astype(np.float64)
                values /= _divisors(windows, divisor, read[2:])
            near = [
                (starts - cut.start, stops - cut.start) for (starts, stops), cut in zip(spans, read[2:], strict=True)
            ]
            sums[part[:2]] += _range_sums(values, near)
        if not backward:
            sums /= _divisors(windows, divisor, box[2:])
        (_store_rounded if is_integer(result) else store)(sums, result[box])


def _windows(fixed: AvgWindow | None, image: np.ndarray, pooled: np.ndarray) -> list[_Windows]:
    if fixed is None:
        return list(map(_adaptive, image.shape[2:], pooled.shape[2:]))
    padded = zip(fixed.window.axes, fixed.padding, strict=True)
    return [_fixed(axis, after if fixed.count_include_pad else None) for axis, (_, after) in padded]


def avg_pool(image: np.ndarray, fixed: AvgWindow | None, result: np.ndarray) -> None:
    divisor = fixed.divisor_override if fixed else None
    _average(image, _windows(fixed, image, result), divisor, result, backward=False)


def avg_pool_backward(grad_output: np.ndarray, fixed: AvgWindow | None, result: np.ndarray) -> None:
    divisor = fixed.divisor_override if fixed else None
    _average(grad_output, _windows(fixed, result, grad_output), divisor, result, backward=True)
