"""Adaptive max pooling and its gradient in NumPy. Arrays are (batch, channels, *spatial), with any strides."""

import math

import numpy as np

from numba_gems.core import chunks
from numba_gems.core.chunks import Box, accumulator_type, lengths, moved, pieces, store

from .numpy_avg import scaled
from .numpy_max import Maxima, compared_as, flat_indices, lowest, of_one_window, plane_numbers, sliced, update


def _covered(cut: slice, old: int, new: int) -> slice:
    """What a run of an axis's `old` equal parts covers of its `new` ones."""
    return slice(cut.start * new // old, -(-cut.stop * new // old))


def _reach(box: Box, own: np.ndarray, other: np.ndarray) -> Box:
    """The part of `other` that `own[box]` meets, where one is the image and the other its windows."""
    return (*box[:2], *map(_covered, box[2:], own.shape[2:], other.shape[2:]))


def _along(source: Maxima, dim: int, starts: np.ndarray, stops: np.ndarray) -> Maxima:
    """The maxima of ranges along `dim`, none of which is empty."""
    whole, longest = (slice(None),) * dim, int((stops - starts).max())

    def taken(taps: np.ndarray) -> Maxima:
        return source[0].take(taps, dim), None if source[1] is None else source[1].take(taps, dim)

    best = taken(starts)
    if longest > len(starts):
        for i, (start, stop) in enumerate(zip(starts, stops, strict=True)):
            window = sliced(source, (*whole, slice(start, stop)))
            update(sliced(best, (*whole, slice(i, i + 1))), of_one_window(window, dim))
    else:
        for tap in range(1, longest):
            update(best, taken(np.minimum(starts + tap, stops - 1)))
    return best


@np.errstate(all="ignore")
def max_pool(image: np.ndarray, result: np.ndarray, indices: np.ndarray | None = None) -> None:
    dtype, limit = compared_as(image.dtype), chunks.PIECE * math.prod(result.shape[2:]) // math.prod(image.shape[2:])
    for box in pieces(result.shape, min(max(limit, 1), chunks.PIECE), image):
        maxima = np.full(lengths(box), lowest(dtype), dtype)
        best, reach = (maxima, None if indices is None else np.full(maxima.shape, -1)), _reach(box, result, image)
        # The last axes are pooled first. Where they have more windows than positions, that makes a part grow.
        growth = math.prod(-(-n // m) for n, m in zip(lengths(box[3:]), lengths(reach[3:]), strict=True))
        # Large windows are read in parts. Row-major order, among parts and within each, settles the ties.
        for part in pieces(lengths(reach), max(4 * chunks.PIECE // growth, 1)):
            read = moved(part, reach)
            values, met = image[read].astype(dtype, copy=False), list(part)
            flat = None if indices is None else np.broadcast_to(flat_indices(read[2:], image.shape[2:]), values.shape)
            found: Maxima = values, flat
            for dim in reversed(range(2, image.ndim)):
                size, output, own = image.shape[dim], result.shape[dim], box[dim]
                windows = _covered(read[dim], size, output)
                first, stop = max(windows.start, own.start), min(windows.stop, own.stop)
                ends = np.array(scaled(np.arange(first, stop), output, size)) - read[dim].start
                found = _along(found, dim, *ends.clip(0, values.shape[dim]))
                met[dim] = slice(first - own.start, stop - own.start)
            update(sliced(best, tuple(met)), found)
        result[box] = maxima
        if indices is not None:
            indices[box] = best[1]


@np.errstate(all="ignore")
def max_pool_backward(grad_output: np.ndarray, indices: np.ndarray, result: np.ndarray) -> None:
    """An index outside its own window is ignored."""
    for box in pieces(result.shape, 4 * chunks.PIECE, result):
        shape, reach = lengths(box), _reach(box, result, grad_output)
        sums = np.zeros(math.prod(shape), accumulator_type(result.dtype))
        for part in pieces(lengths(reach), like=indices):
            read, flat = moved(part, reach), plane_numbers(part, shape)
            rest, counted = indices[read].astype(np.int64), np.ones(lengths(part), bool)
            for dim in range(2, result.ndim):
                position, rest = np.divmod(rest, math.prod(result.shape[dim + 1 :]))
                windows = np.arange(read[dim].start, read[dim].stop).reshape(-1, *[1] * (result.ndim - 1 - dim))
                starts, stops = scaled(windows, grad_output.shape[dim], result.shape[dim])
                counted &= (position >= starts.clip(box[dim].start)) & (position < np.minimum(stops, box[dim].stop))
                flat = flat * shape[dim] + position - box[dim].start
            np.add.at(sums, flat[counted], grad_output[read][counted].astype(sums.dtype))
        store(sums.reshape(shape), result[box])
