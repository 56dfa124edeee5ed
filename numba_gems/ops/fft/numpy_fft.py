"""Overlap-save with `numpy.fft`. Its temporaries are of the size of a piece, or a few times that of the filter."""

import math
from dataclasses import replace

import numpy as np

from numba_gems.core import chunks
from numba_gems.core.boundary import extended

from .problem import Extent, FftProblem, Line
from .tiling import lengths_from

_TILE_PER_TAP = 4  # along each axis, so that the overlap stays a small part
_FIXED_MULTIPLICATIONS, _MULTIPLICATIONS_PER_POINT = 200_000, 30  # of a direct sum that takes as long


def _length(extent: Extent, share: float) -> int:
    """The tiles' length along one line: about `share`, or more for a long filter."""
    longest = max(round(share), _TILE_PER_TAP * extent.taps)
    if extent.whole <= 1.5 * longest:
        return next(lengths_from(extent.whole))
    return next(lengths_from(-(-extent.outputs // extent.tiles(longest)) + extent.taps - 1))


def _store(values: np.ndarray, result: np.ndarray) -> None:
    if result.dtype.kind in "biu":
        result[...] = np.rint(values).astype(np.int64)
    else:
        chunks.store(values, result)


def _part(array: np.ndarray, box: chunks.Box) -> chunks.Box:
    """The box of an operand that broadcasts to the result's `box`."""
    return tuple(cut if n > 1 else slice(0, 1) for cut, n in zip(box, array.shape, strict=True))


def beats(problem: FftProblem[np.ndarray], multiplications: int) -> bool:
    """Whether it is faster than a direct sum of that many terms."""
    points = max(problem.source.size, problem.filter.size, problem.result.size)
    return multiplications > _FIXED_MULTIPLICATIONS + _MULTIPLICATIONS_PER_POINT * points


@np.errstate(invalid="ignore", over="ignore")
def convolve(problem: FftProblem[np.ndarray]) -> None:
    problem = problem.commuted()
    if not problem.lines:  # a plain product is a convolution along an axis of one element
        source, filter, result = (array[None] for array in (problem.source, problem.filter, problem.result))
        problem = replace(problem, source=source, filter=filter, result=result, lines=(Line(0, 0),))
    source, filter, result, lines = problem.source, problem.filter, problem.result, problem.lines
    dtype = np.result_type(problem.value_type, np.float32 if problem.is_real else np.complex64)
    forward, inverse = (np.fft.rfftn, np.fft.irfftn) if problem.is_real else (np.fft.fftn, np.fft.ifftn)
    axes, extents = [line.axis for line in lines], list(map(problem.extent, lines))
    lengths = [_length(extent, chunks.PIECE ** (1 / len(lines))) for extent in extents]
    leads = [extent.lead_in(length) for extent, length in zip(extents, lengths, strict=True)]

    def spectrum(values: np.ndarray, conjugates: bool) -> np.ndarray:
        # NumPy transforms float32 several times as slowly if it does not scale.
        return forward(values.conj() if conjugates else values, lengths, axes, "ortho")

    batch, hops = list(result.shape), list(result.shape)
    for axis, length, lead in zip(axes, lengths, leads, strict=True):
        batch[axis], hops[axis] = 1, length - lead
    known = None
    for entries in chunks.pieces(batch, max(1, chunks.PIECE // math.prod(lengths)), like=result):
        entries = tuple(slice(None) if axis in axes else cut for axis, cut in enumerate(entries))
        if known != (wanted := _part(filter, entries)):
            known, factors = wanted, spectrum(filter[wanted].astype(dtype), problem.conjugates_filter)
            factors *= math.sqrt(math.prod(lengths))
        for box in chunks.boxes(result[entries].shape, hops):
            read, kept = list(_part(source, entries)), [slice(None)] * result.ndim
            for (axis, start), lead in zip(lines, leads, strict=True):
                first, stop = box[axis].start + start - lead, box[axis].stop + start
                kept[axis] = slice(lead, stop - first)
                read[axis] = slice(first, min(stop, source.shape[axis]) if problem.is_zero_padded else stop)
            tile = extended(source, read, [problem.mode] * source.ndim, problem.cval, dtype)
            values = inverse(spectrum(tile, problem.conjugates_source) * factors, lengths, axes, "ortho")
            _store(values[tuple(kept)], result[entries][box])
