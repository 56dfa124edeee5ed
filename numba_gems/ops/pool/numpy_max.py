"""Max pooling, its gradient and unpooling in NumPy. Arrays are (batch, channels, *spatial), with any strides."""

import math
from collections.abc import Sequence

import numpy as np

from numba_gems.core import chunks
from numba_gems.core.chunks import Box, accumulator_type, clipped, lengths, meetings, moved, part_of, pieces, store
from numba_gems.core.window import Axis

Maxima = tuple[np.ndarray, np.ndarray | None]  # values, and their indices if those are wanted


def lowest(dtype: np.dtype) -> float:
    return np.iinfo(dtype).min if dtype.kind in "iu" else -np.inf


def compared_as(dtype: np.dtype) -> np.dtype:
    return dtype.newbyteorder("=") if dtype.kind in "iu" else np.dtype(np.float32 if dtype.itemsize < 8 else np.float64)


def sliced(maxima: Maxima, box: Box) -> Maxima:
    return maxima[0][box], None if maxima[1] is None else maxima[1][box]


def update(best: Maxima, later: Maxima) -> None:
    """The first of equal values stays, and the last NaN. An index of -1 says that a window has met no tap yet."""
    (values, indices), (candidates, their_indices) = best, later
    if indices is None and values.dtype.kind in "iu":
        np.maximum(values, candidates, out=values)
        return
    wins = (candidates > values) | (candidates != candidates)
    np.copyto(values, candidates, where=wins)
    if indices is not None and their_indices is not None:
        np.maximum(indices, (their_indices + 1) * (wins | (indices < 0)) - 1, out=indices)  # later means greater


def of_one_window(window: Maxima, dim: int) -> Maxima:
    values, indices = window
    tap = values.argmax(dim, keepdims=True)
    if (is_nan := values != values).any():
        last_nan = values.shape[dim] - 1 - np.flip(is_nan, dim).argmax(dim, keepdims=True)
        tap = np.where(is_nan.any(dim, keepdims=True), last_nan, tap)
    return np.take_along_axis(values, tap, dim), None if indices is None else np.take_along_axis(indices, tap, dim)


def _along(source: Maxima, dim: int, axis: Axis) -> Maxima:
    values, indices = source
    shape, whole = (*values.shape[:dim], axis.output, *values.shape[dim + 1 :]), (slice(None),) * dim
    maxima = np.full_like(values, lowest(values.dtype), shape=shape)
    best = maxima, None if indices is None else np.full_like(maxima, -1, indices.dtype)
    for _, windows, positions in meetings(axis):
        met = sliced(source, (*whole, positions))
        if isinstance(windows, int):
            windows, met = slice(windows, windows + 1), of_one_window(met, dim)
        update(sliced(best, (*whole, windows)), met)
    return best


def flat_indices(box: Box, sizes: Sequence[int]) -> np.ndarray:
    """Of each position of `box`, in an array of `sizes`."""
    dtype = np.int32 if math.prod(sizes) < 2**31 else np.int64
    flat = np.zeros((), dtype)
    for cut, size in zip(box, sizes, strict=True):
        flat = flat[..., None] * size + np.arange(cut.start, cut.stop, dtype=dtype)
    return flat


@np.errstate(all="ignore")
def max_pool(image: np.ndarray, axes: Sequence[Axis], result: np.ndarray, indices: np.ndarray | None = None) -> None:
    """A window with no tap inside gives the type's lowest value, and index -1."""
    dtype = compared_as(image.dtype)
    limit = max(chunks.PIECE * math.prod(result.shape[2:]) // math.prod(image.shape[2:]), 1)
    least = [1, 1, *(4 * axis.span // axis.stride for axis in axes)]  # neighbours both read where they overlap
    for box in pieces(result.shape, min(limit, chunks.PIECE), image, least):
        best = result[box], None if indices is None else indices[box]
        best[0][...] = lowest(dtype)
        if best[1] is not None:
            best[1][...] = -1
        near = [part_of(axis, windows=windows) for axis, windows in zip(axes, box[2:], strict=True)]
        reach = tuple(clipped(axis.inputs_of(axis.output), axis.size) for axis in near)
        # Large windows are read in parts. Row-major order, among parts and within each, settles the ties.
        for part in pieces(lengths((*box[:2], *reach)), 4 * chunks.PIECE):
            positions = moved(part[2:], reach)
            inside = list(map(part_of, near, positions))
            if not all(map(meetings, inside)):
                continue
            values = image[box[:2]][part[:2] + positions].astype(dtype, copy=False)
            flat = None if indices is None else np.broadcast_to(flat_indices(positions, image.shape[2:]), values.shape)
            found: Maxima = values, flat
            for dim in reversed(range(2, image.ndim)):
                found = _along(found, dim, inside[dim - 2])
            target = sliced(best, part[:2])
            if lengths(positions) != lengths(reach):
                earlier = target[0].astype(values.dtype), None if target[1] is None else target[1].astype(np.int64)
                update(earlier, found)
                found = earlier
            target[0][...] = found[0]
            if target[1] is not None:
                target[1][...] = found[1]


def plane_numbers(part: Box, shape: Sequence[int]) -> np.ndarray:
    """The number of each of a part's planes in an array of `shape`, to broadcast against the part."""
    return flat_indices(part[:2], shape[:2]).astype(np.int64).reshape(lengths(part[:2]) + (1,) * (len(part) - 2))


@np.errstate(all="ignore")
def max_pool_backward(grad_output: np.ndarray, indices: np.ndarray, axes: Sequence[Axis], result: np.ndarray) -> None:
    """An index that is no tap of its own window is ignored."""
    # With a large dilation each piece of a plane reads most of its windows, so a plane is cut into few.
    limit = max(4 * chunks.PIECE, min(math.prod(result.shape[2:]), result.nbytes // 32))
    for box in pieces(result.shape, limit, result):
        shape, near = lengths(box), list(map(part_of, axes, box[2:]))
        sums = np.zeros(math.prod(shape), accumulator_type(result.dtype))
        reach = [clipped(axis.outputs_of(axis.size), axis.output) for axis in near]
        gradients, chosen = grad_output[(*box[:2], *reach)], indices[(*box[:2], *reach)]
        for part in pieces(chosen.shape, like=chosen):
            rest, counted = chosen[part].astype(np.int64), np.ones(lengths(part), bool)
            flat = plane_numbers(part, shape)
            for i, axis in enumerate(near):
                position = rest
                if (pitch := math.prod(result.shape[3 + i :])) > 1:
                    position = rest // pitch
                    rest = rest - position * pitch
                elif i + 1 < len(near):
                    rest = np.zeros_like(rest)
                position = position - box[2 + i].start
                windows = reach[i].start + np.arange(part[2 + i].start, part[2 + i].stop)
                offset = position - (windows * axis.stride - axis.before).reshape(-1, *[1] * (len(near) - 1 - i))
                counted &= (position >= 0) & (position < axis.size) & (offset >= 0) & (offset < axis.span)
                if axis.dilation > 1:
                    counted &= offset % axis.dilation == 0
                flat = flat * axis.size + position
            np.add.at(sums, flat[counted], gradients[part][counted].astype(sums.dtype))
        store(sums.reshape(shape), result[box])


def max_unpool(values: np.ndarray, indices: np.ndarray, result: np.ndarray) -> None:
    """All indices lie in the result's plane. Among duplicates the last wins."""
    result[...] = 0
    for box in pieces(values.shape):
        planes = result[box[:2]]
        own = plane_numbers(tuple(slice(0, n) for n in lengths(box)), planes.shape)
        flat, kept = (
            (indices[box] + own * math.prod(result.shape[2:])).ravel(),
            values[box].astype(result.dtype).ravel(),
        )
        # Both assign in order, which indexing by an array does not promise. `put` copies what is not contiguous.
        if planes.flags.carray:
            planes.put(flat, kept)
        else:
            planes.flat[flat] = kept
