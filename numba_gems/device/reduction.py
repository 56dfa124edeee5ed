"""Sums whose error does not grow with their length, and whose order is fixed."""

from typing import Any

import numpy as np

from numba_gems.core.reduction import THREADS, Loads, Source, Team

from .arithmetic import divide, divide64, i32, i64, inside, select, unrolled
from .declare import device_function
from .memory import load_if, registers
from .threads import sync_block, thread_index

Triple = tuple[int, int, int]

_INFINITY = np.float32(np.inf)


@device_function
def compensate(totals: Any, sums: Any, count: int) -> None:
    """Kahan's step: adds each sum to its total, and leaves in the sum what that rounded away.

    A loop adds its terms to `sums`, and calls this every few. An infinite total has no remainder.
    """
    for i in unrolled(count):
        before = totals[i]
        after = before + sums[i]
        lost = sums[i] - (after - before)
        totals[i], sums[i] = after, select(abs(lost) < _INFINITY, lost, 0)


@device_function
def place_in_team(block: int, team: Team) -> tuple[int, int]:
    """The number of this thread's sum, and its own among the team."""
    rest, inner = divide(thread_index(), team.step)
    outer, member = divide(rest, team.size)
    return i64(block) * divide(i32(THREADS), team.size)[0] + (outer + inner), member


@device_function
def add_team(totals: Any, count: int, shared: Any, team: Team, member: int) -> None:
    """Pairwise, into the totals of member 0. The whole block must call it."""
    own, half = shared + thread_index(), team.size.value >> 1
    while half > 0:
        if inside(member - half, half):
            for i in unrolled(count):
                own[i * THREADS] = totals[i]
        sync_block()
        if member < half:
            for i in unrolled(count):
                totals[i] += own[i * THREADS + half * team.step.value]
        half >>= 1


def window_adder(config: Loads) -> device_function:
    accumulator_type, rank, channels, columns, masks, guards, at_once, wide = config
    index, split, index_type = (i64, divide64, "int64") if wide else (i32, divide, "int32")
    vector, slack = channels * columns, (columns - 1) * (1 + masks)
    held = at_once * vector

    @device_function
    def locate(load: int, source: Source, corner: int, shape: Triple) -> tuple[int, int, bool]:
        """Its offset in the image, its first column in the window, and whether it holds any tap."""
        row, x = split(load, source.width) if rank > 1 else (index(0), load)
        z, y = split(row, source.height) if rank > 2 else (index(0), row)
        steps, column = source.image.steps, x * columns
        start = corner + z * steps[0] + y * steps[1]
        if masks:
            column -= (i32(start) + source.misalignment) & (columns - 1)
        offset = start + column if columns > 1 else start + column * steps[2]
        return offset, column, (z < index(shape[0])) & (y < index(shape[1])) & (column < index(shape[2]))

    @device_function
    def overhangs(offset: int, source: Source) -> bool:
        return (offset < source.extent[0]) | (offset + columns > source.extent[1])

    @device_function
    def add_overhang(sums: Any, load: int, source: Source, corner: int, shape: Triple) -> None:
        """A load that would reach outside the array is done element by element."""
        offset, column, is_needed = locate(load, source, corner, shape)
        if is_needed & overhangs(offset, source):
            for i in range(max(column, 0), min(column + columns, index(shape[2]))):
                sums[0] += source.image.data[offset + (i - column)]

    @device_function
    def add_window(totals: Any, source: Source, corner: int, shape: Triple, first: int, stride: int) -> None:
        """Adds every `stride`th load from `first` on, of the window at the offset `corner`."""
        values, starts = registers(held, accumulator_type), registers(at_once, index_type)
        sums, width = registers(channels, accumulator_type), index(shape[2])
        for i in unrolled(channels):
            sums[i] = 0
        stop = source.loads if rank > 1 else (width + slack) // columns
        for load in range(index(first), stop, index(at_once * stride)):
            has_overhang = False
            for turn in unrolled(at_once):
                offset, starts[turn], is_needed = locate(load + turn * stride, source, corner, shape)
                if guards:
                    has_overhang |= is_needed & overhangs(offset, source)
                    is_needed &= not overhangs(offset, source)
                load_if(values + turn * vector, source.image.data + offset, vector, is_needed)
            for turn in unrolled(at_once):
                own = values + turn * vector
                for i in unrolled(columns if masks else 0):
                    own[i] = select(inside(starts[turn] + i, width), own[i], 0)
                for i in unrolled(columns - 1):
                    own[0] += own[i + 1]
                for i in unrolled(channels):
                    sums[i] += own[i]
            if guards and has_overhang:
                for other in range(load, load + at_once * stride, index(stride)):
                    add_overhang(sums, other, source, corner, shape)
            compensate(totals, sums, channels)

    return add_window
