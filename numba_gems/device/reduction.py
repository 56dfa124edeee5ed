"""Sums whose error does not grow with their length, and whose order is fixed."""

import numpy as np

from numba_gems.core.params import Pointer, Registers
from numba_gems.core.reduction import THREADS, LoadConfig, ReductionInput, ThreadGroup

from .arithmetic import divide, divide64, i32, i64, inside, select, unrolled
from .declare import device_function
from .memory import load_if, registers
from .threads import sync_block, thread_index

Triple = tuple[int, int, int]

_INFINITY = np.float32(np.inf)


@device_function
def compensate(totals: Registers, sums: Registers, count: int) -> None:
    """Kahan's step: adds each sum to its total, and leaves in the sum what that rounded away.

    A loop adds its terms to `sums`, and calls this every few. An infinite total has no remainder.
    """
    for i in unrolled(count):
        before = totals[i]
        after = before + sums[i]
        lost = sums[i] - (after - before)
        totals[i], sums[i] = after, select(abs(lost) < _INFINITY, lost, 0)


@device_function
def place_in_group(block: int, group: ThreadGroup) -> tuple[int, int]:
    """The number of this thread's sum, and the thread's rank in its group."""
    rest, inner = divide(thread_index(), group.step)
    outer, group_rank = divide(rest, group.size)
    return i64(block) * divide(i32(THREADS), group.size)[0] + (outer + inner), group_rank


@device_function
def reduce_group(totals: Registers, count: int, shared: Pointer, group: ThreadGroup, group_rank: int) -> None:
    """Pairwise, into the totals of rank 0. The whole block must call it."""
    own, half = shared + thread_index(), group.size.value >> 1
    while half > 0:
        if inside(group_rank - half, half):
            for i in unrolled(count):
                own[i * THREADS] = totals[i]
        sync_block()
        if group_rank < half:
            for i in unrolled(count):
                totals[i] += own[i * THREADS + half * group.step.value]
        half >>= 1


def window_adder(config: LoadConfig) -> device_function:
    accumulator_type, rank, channels, columns, masks, guards, unroll, wide = config
    index, divide_index, index_type = (i64, divide64, "int64") if wide else (i32, divide, "int32")
    vector, slack = channels * columns, (columns - 1) * (1 + masks)
    held = unroll * vector

    @device_function
    def locate(load: int, source: ReductionInput, corner: int, shape: Triple) -> tuple[int, int, bool]:
        """Its offset in the image, its first column in the window, and whether it holds any tap."""
        row, x = divide_index(load, source.width) if rank > 1 else (index(0), load)
        z, y = divide_index(row, source.height) if rank > 2 else (index(0), row)
        steps, column = source.image.steps, x * columns
        start = corner + z * steps[0] + y * steps[1]
        if masks:
            column -= (i32(start) + source.misalignment) & (columns - 1)
        offset = start + column if columns > 1 else start + column * steps[2]
        return offset, column, (z < index(shape[0])) & (y < index(shape[1])) & (column < index(shape[2]))

    @device_function
    def overhangs(offset: int, source: ReductionInput) -> bool:
        return (offset < source.extent[0]) | (offset + columns > source.extent[1])

    @device_function
    def add_overhang(sums: Registers, load: int, source: ReductionInput, corner: int, shape: Triple) -> None:
        """A load that would reach outside the array is done element by element."""
        offset, column, is_needed = locate(load, source, corner, shape)
        if is_needed & overhangs(offset, source):
            for i in range(max(column, 0), min(column + columns, index(shape[2]))):
                sums[0] += source.image.data[offset + (i - column)]

    @device_function
    def add_window(
        totals: Registers, source: ReductionInput, corner: int, shape: Triple, first: int, stride: int
    ) -> None:
        """Adds every `stride`th load from `first` on, of the window at the offset `corner`."""
        values, starts = registers(held, accumulator_type), registers(unroll, index_type)
        sums, width = registers(channels, accumulator_type), index(shape[2])
        for i in unrolled(channels):
            sums[i] = 0
        stop = source.loads if rank > 1 else (width + slack) // columns
        for load in range(index(first), stop, index(unroll * stride)):
            has_overhang = False
            for step in unrolled(unroll):
                offset, starts[step], is_needed = locate(load + step * stride, source, corner, shape)
                if guards:
                    has_overhang |= is_needed & overhangs(offset, source)
                    is_needed &= not overhangs(offset, source)
                load_if(values + step * vector, source.image.data + offset, vector, is_needed)
            for step in unrolled(unroll):
                own = values + step * vector
                for i in unrolled(columns if masks else 0):
                    own[i] = select(inside(starts[step] + i, width), own[i], 0)
                for i in unrolled(columns - 1):
                    own[0] += own[i + 1]
                for i in unrolled(channels):
                    sums[i] += own[i]
            if guards and has_overhang:
                for other in range(load, load + unroll * stride, index(stride)):
                    add_overhang(sums, other, source, corner, shape)
            compensate(totals, sums, channels)

    return add_window
