"""Sums and prefix sums of counts, in 64 bits. A negative count or an overflow saturates every sum it enters."""

from typing import NamedTuple

from numba_gems.core.params import Pointer
from numba_gems.core.program import Fault, KernelFunction
from numba_gems.device import cuda
from numba_gems.device.arithmetic import i32, i64, inside, select, unrolled
from numba_gems.device.declare import device_function
from numba_gems.device.memory import move, registers, shared_memory
from numba_gems.device.threads import block_count, block_index, from_lower_lane, sync_block, thread_index

from .evenly import THREADS

WARPS = THREADS // 32
SCAN_ITEMS = 4  # counts that a thread scans at a time, which make one vector of sums
SCAN_SHARED_BYTES = 128
SATURATED = 2**62 - 1  # what a sum becomes if it overflows or meets a negative count


class RepeatCounts(NamedTuple):
    data: Pointer
    step: int
    length: int
    total: int  # what they must sum to
    fault: Fault


@device_function
def _plus(a: int, b: int) -> int:
    return min(a + b, SATURATED)


@device_function
def _count_at(counts: RepeatCounts, index: int, stop: int) -> int:
    count = i64(counts.data[index * counts.step]) if index < stop else i64(0)
    return select(inside(count, SATURATED), count, SATURATED)


@device_function
def scan_block(value: int) -> tuple[int, int]:
    """The sum of `value` over the threads before this one, and over all."""
    lane, warp = thread_index() % 32, thread_index() // 32
    for step in unrolled(5):
        lower = from_lower_lane(value, 1 << step)
        value = _plus(value, lower) if lane >= 1 << step else value
    warp_sums = shared_memory("int64")
    if lane == 31:
        warp_sums[warp] = value
    sync_block()
    before, total = i64(0), i64(0)
    for other in unrolled(WARPS):
        before = total if other == warp else before
        total = _plus(total, warp_sums[other])
    sync_block()
    lower = from_lower_lane(value, 1)
    return _plus(before, lower) if lane > 0 else before, total


@device_function
def scan_chunk(counts: RepeatCounts, start: int, carried: int, ends: Pointer) -> int:
    """Write where each count of a chunk ends, but never beyond `counts.total`; return the new carry."""
    first = start + thread_index() * SCAN_ITEMS
    sums = registers(SCAN_ITEMS, "int64")
    own = i64(0)
    for i in unrolled(SCAN_ITEMS):
        own = sums[i] = _plus(own, _count_at(counts, first + i, counts.length))
    before, total = scan_block(own)
    before = _plus(before, carried)
    for i in unrolled(SCAN_ITEMS):
        sums[i] = min(sums[i] + before, counts.total)
    if first < counts.length:
        move(ends + first, sums, SCAN_ITEMS)
    return _plus(carried, total)


@device_function
def check_total(counts: RepeatCounts, total: int) -> None:
    if (total != counts.total) & (thread_index() == 0):
        counts.fault.flag[0] = counts.fault.number


def block_scanner(items: int) -> device_function:
    """Lets one block scan `items` counts a thread, or none if that was done before. An odd number suits the banks."""

    @device_function
    def scanned_before(counts: RepeatCounts, ends: Pointer) -> Pointer:
        return ends

    @device_function
    def scanned_here(counts: RepeatCounts, unused: Pointer) -> Pointer:
        ends = shared_memory("int32") + SCAN_SHARED_BYTES // 4
        for i in unrolled(items):
            index = i * THREADS + thread_index()
            ends[index] = min(_count_at(counts, i64(index), counts.length), counts.total + 1)
        sync_block()
        own, own_sum = ends + thread_index() * items, i64(0)
        for i in unrolled(items):
            own_sum += own[i]
        before, total = scan_block(own_sum)
        check_total(counts, total)
        end = i32(min(before, counts.total))
        for i in unrolled(items):
            end = own[i] = min(end + own[i], i32(counts.total))
        sync_block()
        return ends

    return scanned_here if items else scanned_before


def sum_segments(config: None) -> KernelFunction:
    @cuda.jit
    def kernel(counts: RepeatCounts, per_segment: int, sums: Pointer) -> None:
        start = block_index() * per_segment
        stop = min(start + per_segment, counts.length)
        own = i64(0)
        for first in range(start + thread_index(), stop, THREADS * SCAN_ITEMS):
            for i in unrolled(SCAN_ITEMS):
                own = _plus(own, _count_at(counts, first + i * THREADS, stop))
        total = scan_block(own)[1]
        if thread_index() == 0:
            sums[block_index()] = total

    return kernel


def scan_segments(config: None) -> KernelFunction:
    @cuda.jit
    def kernel(counts: RepeatCounts, per_segment: int, sums: Pointer, ends: Pointer) -> None:
        own = i64(0)
        for earlier in range(thread_index(), block_index(), THREADS):
            own = _plus(own, sums[earlier])
        carried = scan_block(own)[1]
        start = block_index() * per_segment
        for chunk in range(start, min(start + per_segment, counts.length), THREADS * SCAN_ITEMS):
            carried = scan_chunk(counts, chunk, carried, ends)
        if block_index() == block_count() - 1:
            check_total(counts, carried)

    return kernel
