"""A direct correlation of NumPy arrays of any rank, in pieces. It sums in 64 bits."""

import math
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from numba_gems.core import chunks
from numba_gems.core.boundary import extended, store_truncated, view_of
from numba_gems.core.checks import is_complex
from numba_gems.core.correlation import Correlation
from numba_gems.core.dtypes import is_float

_PIECE = 2**15  # results, so that all of a piece's temporaries stay in the CPU's cache
_LEAST_LENGTH = 4  # of a piece along an axis, in filters; a shorter one would be mostly halo
_SHORT_AXIS = 8
_FEWEST_TAPS_FOR_A_PRODUCT = 8  # in a line, on average


def _tap_by_tap(piece: np.ndarray, weights: np.ndarray, shape: tuple[int, ...], skips_zeros: bool) -> np.ndarray:
    sums = np.zeros(shape, np.result_type(piece, weights))
    products = np.empty_like(sums)
    for tap in np.argwhere((weights != 0) | (not skips_zeros)).tolist():
        box = tuple(slice(first, first + n) for first, n in zip(tap, shape, strict=True))
        sums += np.multiply(piece[box], weights[tuple(tap)], out=products)
    return sums


def _line_by_line(piece: np.ndarray, weights: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Each line of the filter along its longest axis is one product with a view of the windows."""
    if piece.ndim == 1:
        return np.convolve(piece, weights[::-1], "valid")
    axis = int(np.argmax(weights.shape))
    windows, lines = sliding_window_view(piece, weights.shape[axis], axis), np.moveaxis(weights, axis, -1)
    sums = np.zeros(shape, np.result_type(piece, weights))
    for tap in np.ndindex(lines.shape[:-1]):
        corner = (*tap[:axis], 0, *tap[axis:])
        box = tuple(slice(first, first + n) for first, n in zip(corner, shape, strict=True))
        sums += np.einsum("...k,k->...", windows[box], lines[tap])
    return sums


def correlate(correlation: Correlation[np.ndarray], result: np.ndarray) -> None:
    input, cval = correlation.input, correlation.cval
    if is_complex(input) and not is_complex(correlation.weights) and not correlation.conjugates_input:
        # A complex product would take longer, and carry a NaN or an infinity from one part into the other.
        _in_pieces(replace(correlation, input=input.real, cval=cval.real), result.real)
        _in_pieces(replace(correlation, input=input.imag, cval=cval.imag), result.imag)
    else:
        _in_pieces(correlation, result)


def _in_pieces(correlation: Correlation[np.ndarray], result: np.ndarray) -> None:
    # Short axes, such as that of colours, go first, since NumPy's innermost loop should be long.
    order = sorted(range(result.ndim), key=lambda axis: (result.shape[axis] > _SHORT_AXIS, -abs(result.strides[axis])))
    input, weights, result = (np.transpose(a, order) for a in (correlation.input, correlation.weights, result))
    before, modes = [correlation.before[axis] for axis in order], [correlation.mode] * result.ndim
    real = np.float64 if is_float(correlation.accumulator_type) else np.int64
    piece_type, weight_type = (np.complex128 if is_complex(a) else real for a in (input, weights))
    weights = (np.flip(weights) if correlation.flips else weights).astype(weight_type)
    weights = np.asarray(weights.conj() if correlation.conjugates else weights)
    has_zeros = correlation.skips_zeros and not weights.all()
    taps = np.count_nonzero(weights) if has_zeros else weights.size
    taps_in_a_line = taps * max(weights.shape, default=1) / weights.size
    is_sparse = result.ndim != 1 and taps_in_a_line < _FEWEST_TAPS_FOR_A_PRODUCT
    least = [_LEAST_LENGTH * (n - 1) for n in weights.shape]
    limit = min(max(_PIECE, math.prod(n or 1 for n in least)), 8 * chunks.PIECE)
    for box in chunks.pieces(result.shape, limit, least=least):
        reach = [
            slice(cut.start - first, cut.stop - first + length - 1)
            for cut, first, length in zip(box, before, weights.shape, strict=True)
        ]
        piece = extended(input, reach, modes, correlation.cval, piece_type)
        piece = np.asarray(piece.conj()) if correlation.conjugates_input else piece
        with np.errstate(all="ignore"):
            if is_sparse or (has_zeros and not np.isfinite(piece).all()):
                sums = _tap_by_tap(piece, weights, chunks.lengths(box), has_zeros)
            else:
                sums = _line_by_line(piece, weights, chunks.lengths(box))
        store_truncated(sums, view_of(result, box))
