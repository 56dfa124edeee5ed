"""upfirdn of arrays on the host: each output is the product of a window of the input with the taps of its phase."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from numba_gems.core import chunks
from numba_gems.core.boundary import Mode, extended

from .spec import ResampleSpec

_LEAST_PER_PHASE = 256  # outputs in a piece, for which a turn of Python's loop pays
_MOST_SAMPLES = 2**21


class _Phases:
    """Output `i` of a piece has its window and its phase in `divmod(first + i * down, up)`."""

    def __init__(self, h: np.ndarray, up: int, down: int) -> None:
        self.up, self.down, self.period = up, down, up // math.gcd(up, down)
        self.longest, self.longest_phases = (len(h) - 1) // up + 1, (len(h) - 1) % up + 1
        count = min(up, len(h) + 1)  # later phases are all empty
        self.bank = np.pad(h, (0, self.longest * count - len(h))).reshape(-1, count).T[:, ::-1].copy()

    def in_turn(self, windows: np.ndarray, first: int, result: np.ndarray) -> None:
        step = self.period * self.down // self.up
        for output in range(min(self.period, result.shape[-1])):
            (window, phase), target = divmod(first + output * self.down, self.up), result[..., output :: self.period]
            skipped = int(phase >= self.longest_phases)
            rows = windows[..., window::step, skipped:][..., : target.shape[-1], :]
            taps = self.bank[min(phase, len(self.bank) - 1), skipped:]
            target[...] = rows @ taps if step >= taps.size else np.einsum("...j,j", rows, taps)  # BLAS takes no overlap

    def at_once(self, windows: np.ndarray, first: int, result: np.ndarray) -> None:
        places, phases = np.divmod(first + np.arange(result.shape[-1]) * self.down, self.up)
        rows = windows[..., places, :]
        np.copyto(rows[..., 0], 0, where=phases >= self.longest_phases)
        result[...] = np.einsum("...ij,ij->...i", rows, self.bank.take(phases, axis=0, mode="clip"))


@np.errstate(invalid="ignore", over="ignore")
def upfirdn(spec: ResampleSpec[np.ndarray], result: np.ndarray) -> None:
    x, result, up, down = np.moveaxis(spec.x, spec.axis, -1), np.moveaxis(result, spec.axis, -1), spec.up, spec.down
    dtype = chunks.accumulator_type(result.dtype)
    phases, cval = _Phases(spec.h.astype(dtype), up, down), spec.cval if dtype.kind == "c" else spec.cval.real
    x = x if x.shape[-1] else np.full((*x.shape[:-1], 1), cval)
    least = _LEAST_PER_PHASE * phases.period
    limit, multiply = min(max(chunks.PIECE, 4 * least), _MOST_SAMPLES, _MOST_SAMPLES * up // down + 1), phases.in_turn
    if phases.period > 1 and min(limit, result.size) < least:
        limit, multiply = min(limit, chunks.PIECE // phases.longest + 1), phases.at_once
    for *batch, cut in chunks.pieces(result.shape, limit) if result.size else ():
        origin, first = divmod(cut.start * down, up)
        read = (*batch, slice(origin + 1 - phases.longest, (cut.stop - 1) * down // up + 1))
        samples = extended(x, read, [Mode.CONSTANT] * x.ndim, cval, dtype)
        multiply(sliding_window_view(samples, phases.longest, axis=-1), first, result[(*batch, cut)])
