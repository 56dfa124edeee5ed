"""How a filter continues an array beyond its ends."""

import enum
import itertools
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


def view_of(array: np.ndarray, box: Sequence[slice]) -> np.ndarray:
    """`array[box]`, which stays an array even if it has no axes."""
    return array[tuple(box)] if box else array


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


def _stretches(cut: slice, size: int, mode: Mode) -> list[tuple[slice, slice | np.ndarray | None]]:
    """Before, inside and after the array: where each lies in `cut`, and its elements, or None for the constant."""
    ends = cut.start, min(max(cut.start, 0), cut.stop), max(min(cut.stop, size), cut.start), cut.stop
    found: list[tuple[slice, slice | np.ndarray | None]] = []
    for number, (start, stop) in enumerate(itertools.pairwise(ends)):
        if start < stop:
            beyond = None if number == 1 or mode is Mode.CONSTANT else source_indices(start, stop, size, mode)
            found.append((slice(start - cut.start, stop - cut.start), slice(start, stop) if number == 1 else beyond))
    return found


def extended(
    array: np.ndarray, box: Sequence[slice], modes: Sequence[Mode], cval: complex, dtype: np.dtype | type
) -> np.ndarray:
    """A copy of `array[box]` in `dtype`, where the box may reach beyond either end. Negative starts do not wrap."""
    piece = np.empty([cut.stop - cut.start for cut in box], dtype)
    for stretches in itertools.product(*map(_stretches, box, array.shape, modes)):
        target, sources = view_of(piece, [place for place, _ in stretches]), [source for _, source in stretches]
        if any(source is None for source in sources):
            target[...] = cval
            continue
        gathered = {axis: source for axis, source in enumerate(sources) if isinstance(source, np.ndarray)}
        part = view_of(array, [source if isinstance(source, slice) else slice(None) for source in sources])
        for axis, indices in gathered.items():
            part = np.moveaxis(np.moveaxis(part, axis, 0)[indices], 0, axis)  # `take` would copy all of it first
        target[...] = part
    return piece


def store_truncated(values: np.ndarray, result: np.ndarray) -> None:
    """As a cast in C: a float goes towards zero, and then wraps around. For a bool it wraps to one byte."""
    if result.dtype.kind in "biu" and values.dtype.kind == "f":
        with np.errstate(invalid="ignore"):
            whole = values.astype(np.int64)
            if result.dtype.kind == "u" and result.itemsize == 8:
                whole = np.where(values < 0, whole.view(np.uint64), values.astype(np.uint64))
        values = whole.astype(np.uint8) if result.dtype.kind == "b" else whole
    with np.errstate(over="ignore"):
        result[...] = values
