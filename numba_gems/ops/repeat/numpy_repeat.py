"""repeat_interleave and its gradient in NumPy, for arrays with any strides."""

import math
from collections.abc import Iterator

import numpy as np

from numba_gems.core import chunks
from numba_gems.core.chunks import accumulator_type, pieces, store


def _runs(counts: np.ndarray) -> Iterator[tuple[slice, np.ndarray, slice]]:
    """Cuts the copies into pieces. Each has its sources, how many of its copies come from each, and its place."""
    if counts.sum() <= 4 * chunks.PIECE:
        yield slice(0, len(counts)), counts, slice(0, int(counts.sum()))
        return
    stops = counts.cumsum()
    for (copies,) in pieces((int(stops[-1]),), 4 * chunks.PIECE):
        first, last = (int(i) for i in np.searchsorted(stops, (copies.start, copies.stop - 1), "right"))
        some = counts[first : last + 1].copy()
        some[0] = stops[first] - copies.start
        some[-1] -= stops[last] - copies.stop
        yield slice(first, last + 1), some, copies


def _repeat_evenly(input: np.ndarray, count: int, axis: int | None, result: np.ndarray) -> None:
    dim = input.ndim if axis is None else axis + 1
    copies = result.reshape(*input.shape[:dim], count, *input.shape[dim:])  # splitting an axis always gives a view
    with_copies = (*[slice(None)] * dim, None)
    if count > 8 or math.prod(input.shape[dim:]) > 8:
        copies[...] = input[with_copies]
        return
    for box in pieces(input.shape, chunks.PIECE // count + 1):  # NumPy's innermost loop would be too short
        values = input[box][with_copies]
        for copy in range(count):
            copies[(*box[:dim], slice(copy, copy + 1), *box[dim:])] = values


def _repeat_some(input: np.ndarray, counts: np.ndarray, axis: int, result: np.ndarray) -> int:
    """For at most a piece of counts. Fills the start of `result`, and returns how much of it."""
    whole, done = (slice(None),) * axis, 0
    for sources, some, copies in _runs(counts.astype(np.intp, copy=False)):
        source, target, done = input[(*whole, sources)], result[(*whole, copies)], copies.stop
        if source.flags.carray and target.flags.carray and source.dtype == target.dtype and source.size > 8 * len(some):
            source.take(np.arange(len(some)).repeat(some), axis, target, "clip")  # which needs no temporary
            continue
        others = (*input.shape[:axis], 1, *input.shape[axis + 1 :])
        for box in pieces(others, chunks.PIECE // max(len(some), target.shape[axis]) + 1):
            box = (*box[:axis], slice(None), *box[axis + 1 :])
            target[box] = source[box].repeat(some, axis)
    return done


def repeat(input: np.ndarray | None, counts: np.ndarray | int, axis: int | None, result: np.ndarray) -> None:
    """`counts` holds one count, or one for each element along `axis`. Without `input`, repeats their indices."""
    counts, done = np.asarray(counts), 0
    if result.size == 0:
        return
    if input is None:
        for (cut,) in pieces(counts.shape):
            done += _repeat_some(np.arange(cut.start, cut.stop, dtype=result.dtype), counts[cut], 0, result[done:])
    elif counts.size == 1:
        _repeat_evenly(input, int(counts.item()), axis, result)
    elif axis is None:
        read = 0
        for box in pieces(input.shape):
            values = input[box].ravel()
            done += _repeat_some(values, counts[read : read + len(values)], 0, result[done:])
            read += len(values)
    else:
        whole = (slice(None),) * axis
        for (cut,) in pieces(counts.shape):
            done += _repeat_some(input[(*whole, cut)], counts[cut], axis, result[(*whole, slice(done, None))])


@np.errstate(all="ignore")
def sum_repeats(repeated: np.ndarray, counts: np.ndarray | None, result: np.ndarray) -> None:
    """The gradient of `repeat` along the middle one of three axes. Without `counts`, all are equal."""
    (outer, length, inner), done = result.shape, 0
    counts = np.broadcast_to(repeated.shape[1] // max(length, 1) if counts is None else counts, length)
    for (cut,) in pieces((length,)):
        own = counts[cut].astype(np.intp)
        total = int(own.sum())
        for rows, columns in pieces((outer, inner), chunks.PIECE // max(len(own), total) + 1):
            gradients, target = repeated[rows, done : done + total, columns], result[rows, cut, columns]
            sums = np.zeros(target.shape, accumulator_type(result.dtype))
            for sources, some, copies in _runs(own):
                used = np.flatnonzero(some)
                starts = (some.cumsum() - some)[used]
                sums[:, sources.start + used] += np.add.reduceat(gradients[:, copies].astype(sums.dtype), starts, 1)
            store(sums, target)
        done += total
