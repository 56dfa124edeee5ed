"""Sums whose error does not grow with their length and whose order is fixed, and maxima that keep the order of ties."""

from typing import cast

import numpy as np

from numba_gems.core.dtypes import DTYPES, is_float
from numba_gems.core.params import Registers
from numba_gems.core.reduction import THREADS, LoadConfig, ReductionInput, ThreadGroup

from .arithmetic import divide, divide64, i32, i64, inside, select, unrolled
from .declare import device_function
from .memory import load_if, registers, shared_memory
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
def beats(value: float, best: float) -> bool:
    """For a later tap. Among equal values the first stays, and among NaNs the last."""
    return (value > best) | (value != value)


@device_function
def keep_better(best: Registers, best_tap: Registers, value: float, tap: int) -> None:
    """As `beats`, for taps in any order."""
    is_later = tap > best_tap[0]
    wins = (is_later & beats(value, best[0])) | ((not is_later) & (not beats(best[0], value)))
    best[0], best_tap[0] = select(wins, value, best[0]), select(wins, tap, best_tap[0])


def initial_value(accumulator_type: str, finds_max: bool) -> float:
    if not finds_max:
        return 0
    return cast(float, -_INFINITY) if is_float(accumulator_type) else int(np.iinfo(accumulator_type).min)


@device_function
def place_in_group(block: int, group: ThreadGroup) -> tuple[int, int]:
    """The number of this thread's sum, and the thread's rank in its group."""
    rest, inner = divide(thread_index(), group.step)
    outer, group_rank = divide(rest, group.size)
    return i64(block) * divide(i32(THREADS), group.size)[0] + (outer + inner), group_rank


def group_reducer(config: LoadConfig) -> device_function:
    accumulator_type, channels, finds_max = config.accumulator_type, config.channels, config.finds_max
    index_type = config.index_type
    taps_place = THREADS * channels * DTYPES[accumulator_type].itemsize // DTYPES[index_type].itemsize

    @device_function
    def reduce_group(totals: Registers, taps: Registers, group: ThreadGroup, group_rank: int) -> None:
        """Pairwise, into the registers of rank 0. The whole block must call it."""
        own, own_taps = shared_memory(accumulator_type) + thread_index(), shared_memory(index_type) + thread_index()
        half = group.size.value >> 1
        while half > 0:
            if inside(group_rank - half, half):
                for i in unrolled(channels):
                    own[i * THREADS] = totals[i]
                    if finds_max:
                        own_taps[taps_place + i * THREADS] = taps[i]
            sync_block()
            if group_rank < half:
                for i in unrolled(channels):
                    other = i * THREADS + half * group.step.value
                    if finds_max:
                        keep_better(totals + i, taps + i, own[other], own_taps[taps_place + other])
                    else:
                        totals[i] += own[other]
            half >>= 1

    return reduce_group


def _locator(config: LoadConfig) -> device_function:
    rank, columns, masks = config.rank, config.columns, config.masks
    index, divide_index = (i64, divide64) if config.wide else (i32, divide)
    column_step = config.channels if columns > 1 else 0

    @device_function
    def locate(load: int, source: ReductionInput, corner: int) -> tuple[int, int, int, int]:
        """Its offset in the image, then its slice, row and first column in the window."""
        row, x = divide_index(load, source.width) if rank > 1 else (index(0), load)
        z, y = divide_index(row, source.height) if rank > 2 else (index(0), row)
        steps, column = source.image.steps, x * columns
        start = corner + z * steps[0] + y * steps[1]
        if masks:
            column -= (i32(start) + source.misalignment) & (columns - 1)
        return start + column * column_step if columns > 1 else start + column * steps[2], z, y, column

    return locate


def tap_finder(config: LoadConfig) -> device_function:
    locate, columns = _locator(config), config.columns

    @device_function
    def find_tap(tap: int, source: ReductionInput, corner: int) -> Triple:
        """Taps are numbered through the columns of the loads. Number 0 stands for the first one, even if masked."""
        _, z, y, column = locate(tap // columns, source, corner)
        return z, y, max(column + tap % columns, 0)

    return find_tap


def window_reducer(config: LoadConfig) -> device_function:
    accumulator_type, rank, channels, columns, masks, guards, unroll, wide, finds_max = config
    index, index_type, locate = i64 if wide else i32, config.index_type, _locator(config)
    vector, slack = channels * columns, (columns - 1) * (1 + masks)
    held, compensates = unroll * vector, is_float(accumulator_type) and not finds_max

    @device_function
    def holds_taps(z: int, y: int, column: int, shape: Triple) -> bool:
        return (z < index(shape[0])) & (y < index(shape[1])) & (column < index(shape[2]))

    @device_function
    def overhangs(offset: int, source: ReductionInput) -> bool:
        return (offset < source.extent[0]) | (offset + columns > source.extent[1])

    @device_function
    def reduce_overhang(
        sums: Registers, taps: Registers, load: int, source: ReductionInput, corner: int, shape: Triple
    ) -> None:
        """A load that would reach outside the array is done element by element."""
        offset, z, y, column = locate(load, source, corner)
        value = registers(1, accumulator_type)
        if holds_taps(z, y, column, shape) & overhangs(offset, source):
            for i in range(max(-column, 0), min(index(shape[2]) - column, columns)):
                value[0] = source.image.data[offset + i]
                if finds_max:
                    keep_better(sums, taps, value[0], load * columns + i)
                else:
                    sums[0] += value[0]

    @device_function
    def reduce_window(
        totals: Registers, taps: Registers, source: ReductionInput, corner: int, shape: Triple, share: Triple
    ) -> None:
        """Takes the loads in `range(*share)` of the window at the offset `corner`. A sum leaves `taps` alone."""
        values, starts = registers(held, accumulator_type), registers(unroll, index_type)
        sums = registers(channels, accumulator_type) if compensates else totals
        needed, width, stride = registers(unroll, "int32"), index(shape[2]), index(share[2])
        for i in unrolled(channels if compensates else 0):
            sums[i] = 0
        stop = min(source.loads if rank > 1 else (width + slack) // columns, index(share[1]))
        for load in range(index(share[0]), stop, unroll * stride):
            has_overhang = False
            for step in unrolled(unroll):
                offset, z, y, starts[step] = locate(load + step * stride, source, corner)
                is_needed = holds_taps(z, y, starts[step], shape)
                if guards:
                    has_overhang |= is_needed & overhangs(offset, source)
                    is_needed &= not overhangs(offset, source)
                load_if(values + step * vector, source.image.data + offset, vector, is_needed)
                needed[step] = is_needed
            for step in unrolled(unroll):
                own = values + step * vector
                if finds_max:
                    for i in unrolled(vector):
                        channel, column = i % channels, i // channels
                        wins = (needed[step] != 0) & beats(own[i], totals[channel])
                        if masks:
                            wins &= inside(starts[step] + column, width)
                        totals[channel] = select(wins, own[i], totals[channel])
                        taps[channel] = select(wins, (load + step * stride) * columns + column, taps[channel])
                else:
                    for i in unrolled(columns if masks else 0):
                        own[i] = select(inside(starts[step] + i, width), own[i], 0)
                    for i in unrolled(vector - channels):
                        own[i % channels] += own[i + channels]
                    for i in unrolled(channels):
                        sums[i] += own[i]
            if guards and has_overhang:
                for other in range(load, load + unroll * stride, stride):
                    reduce_overhang(sums, taps, other, source, corner, shape)
            if compensates:
                compensate(totals, sums, channels)

    return reduce_window
