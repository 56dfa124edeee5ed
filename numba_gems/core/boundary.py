"""How a filter continues an array beyond its ends."""

import enum
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .params import INT32_MAX, FastDivmod, fast_divmod


class Mode(enum.Enum):
    REFLECT = "reflect"  # c b a | a b c
    MIRROR = "mirror"  # c b | a b c
    NEAREST = "nearest"  # a a a | a b c
    WRAP = "wrap"  # a b c | a b c
    CONSTANT = "constant"


class Boundary(NamedTuple):
    """An axis and its mode as run-time values, so that one kernel serves all modes. See `device.boundary`.

    Beyond an end, the array repeats with `period`. A period goes inwards from that end, and turns at `fold / 2`.
    """

    size: int
    period: FastDivmod
    fold: int
    skipped: int  # 1 if the outermost element is not repeated
    wraps: int  # 1 if a period begins at the other end
    is_constant: int

    @staticmethod
    def of(size: int, mode: Mode) -> "Boundary":
        periods = {Mode.REFLECT: 2 * size, Mode.MIRROR: 2 * size - 2, Mode.WRAP: size}
        period, skipped = max(periods.get(mode, 1), 1), int(mode is Mode.MIRROR)
        fold = 2 * size if mode is Mode.WRAP else period - 1 + skipped
        # No filter reaches so far that these limits matter.
        period, fold = min(period, INT32_MAX // 2), min(fold, INT32_MAX)
        return Boundary(size, fast_divmod(period), fold, skipped, int(mode is Mode.WRAP), int(mode is Mode.CONSTANT))


def source_indices(start: int, stop: int, size: int, mode: Mode) -> np.ndarray:
    """The elements that the positions `start:stop` show. They are -1 where that is the constant."""
    positions = np.arange(start, stop)
    if mode is Mode.CONSTANT:
        return np.where((positions >= 0) & (positions < size), positions, -1)
    if mode is Mode.NEAREST or size == 1:
        return positions.clip(0, size - 1)
    if mode is Mode.WRAP:
        return positions % size
    period = 2 * size - 2 * (mode is Mode.MIRROR)
    positions %= period
    return np.minimum(positions, period - (mode is Mode.REFLECT) - positions)


def extended(
    array: np.ndarray, box: Sequence[slice], modes: Sequence[Mode], cval: complex, dtype: np.dtype | type
) -> np.ndarray:
    """A copy of `array[box]` in `dtype`, where the box may reach beyond either end. Negative starts do not wrap."""
    gathered, inner = {}, []
    for axis, (cut, size, mode) in enumerate(zip(box, array.shape, modes, strict=True)):
        if cut.start < 0 or cut.stop > size:
            gathered[axis] = source_indices(cut.start, cut.stop, size, mode)
        inner.append(slice(None) if axis in gathered else cut)
    piece = array[(*inner, ...)]
    for axis in sorted(gathered, key=lambda axis: len(gathered[axis]) / array.shape[axis]):  # first what shrinks most
        piece = piece[(*[slice(None)] * axis, gathered[axis])]
    piece = piece.astype(dtype)
    for axis, indices in gathered.items():
        if modes[axis] is Mode.CONSTANT:
            piece[(*[slice(None)] * axis, indices < 0)] = cval
    return piece


def store_truncated(values: np.ndarray, result: np.ndarray) -> None:
    """As a cast in C: a float goes towards zero, and then wraps around. A bool is first cast to one byte."""
    if result.dtype.kind in "biu" and values.dtype.kind == "f":
        with np.errstate(invalid="ignore"):
            whole = values.astype(np.int64)
            if result.dtype.kind == "u" and result.itemsize == 8:
                whole = np.where(values < 0, whole.view(np.uint64), values.astype(np.uint64))
        values = whole
    with np.errstate(over="ignore"):
        result[...] = values.astype(np.uint8) if result.dtype.kind == "b" else values
