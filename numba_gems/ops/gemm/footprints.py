"""The sectors and cache lines that neighbouring accesses touch, which is what they cost the caches."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from numba_gems.core.gpu import LINE_BYTES, SECTOR_BYTES
from numba_gems.core.matrix import Index, Operand, indices_of, merged

from .operands import is_k_major

Accesses = tuple[float, int]  # how many lie along an axis, and the bytes between them


def footprint(axes: list[Accesses], width: int, unit: int) -> tuple[float, float]:
    """The number and the length of the runs that accesses of `width` bytes touch, in whole `unit`s."""
    runs, length = 1.0, float(width)
    for count, distance in sorted(axes, key=lambda axis: axis[1]):
        if distance <= max(length, unit):
            length += (count - 1) * distance
        else:
            runs *= count
    return runs, math.ceil(length / unit) * unit


def first_accesses(index: Index, count: float, itemsize: int) -> Iterator[Accesses]:
    """To the first `count` elements of an index."""
    for size, step in merged(index)[::-1]:
        if count > 1:
            yield min(size, count), abs(step) * itemsize
        count /= size


def _unshared_bytes(axes: list[Accesses], width: int, alignment: int, unit: int) -> float:
    """The whole `unit`s that such accesses touch on average, if each run may begin at any multiple of `alignment`."""
    (runs, length), step = footprint(axes, width, 1), min(alignment, unit)
    return runs * (math.ceil(length / step) * step + unit - step)


class GatherTraffic(NamedTuple):
    """For each element that a warp gathers into a tile."""

    vector: int
    lines: float
    sector_bytes: float
    is_cached: bool  # loads of 16 bytes bypass the L1 cache, so windows that overlap each fetch their own

    @staticmethod
    def of(operand: Operand) -> "GatherTraffic":
        k_major, itemsize = is_k_major(operand), operand.itemsize
        lined = operand if k_major else operand.transposed()
        (_, rows, columns), vector = indices_of(lined), lined.vector(partial=True)
        along = min(32 * vector, max(16, 64 // itemsize) if k_major else 64)
        axes, units = list(first_accesses(columns, along, itemsize)), (LINE_BYTES, SECTOR_BYTES)
        if is_cached := vector * itemsize < 16:
            axes += first_accesses(rows, 32 * vector / along, itemsize)
            lines, sectors = (math.prod(footprint(axes, itemsize, unit)) for unit in units)
        else:
            steps = (step * itemsize for size, step in (*rows, *columns) if size > 1 and abs(step) > 1)
            alignment = math.gcd(LINE_BYTES, *steps)
            lines, sectors = (_unshared_bytes(axes, itemsize, alignment, unit) for unit in units)
        elements = math.prod(count for count, _ in axes)
        return GatherTraffic(vector, lines / LINE_BYTES / elements, sectors / elements, is_cached)
