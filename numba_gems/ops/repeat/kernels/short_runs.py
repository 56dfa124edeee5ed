"""The gradient of repeat_interleave with small counts. A block scans its counts, and adds their runs at once.

So the prefix sums never reach global memory. A few threads share a run. Runs that are too long for them are left to
whole warps, and then to the block. Where a segment has far more than its share of the copies, a launch before has
added all aligned chunks of them.
"""

from typing import NamedTuple

from numba_gems.core.params import FastDivmod, Pointer
from numba_gems.core.program import KernelFunction
from numba_gems.device import cuda
from numba_gems.device.arithmetic import divide, i32, i64, select, unrolled
from numba_gems.device.declare import device_function
from numba_gems.device.memory import load_if, registers, shared_memory, stepped
from numba_gems.device.reduction import compensate
from numba_gems.device.threads import EXCHANGED, block_count, block_index, sync_block, thread_index

from .evenly import THREADS
from .prefix_sum import SCAN_ITEMS, SCAN_SHARED_BYTES, WARPS, RepeatCounts, check_total, scan_block, scan_chunk

RUNS = THREADS * SCAN_ITEMS  # that a block scans at a time
CHUNK = 256  # copies
LOADS = 8  # in flight
_BLOCK_BITS = THREADS.bit_length() - 1
_MOST_LOADS = 64  # of a thread for one run, unless the whole block shares it
# Shared memory, in words: the scan's, a sum for each warp, two flags, the first run's start, and the runs' ends.
_WARP_SUMS = SCAN_SHARED_BYTES // 4
_ENDS = _WARP_SUMS + 2 * WARPS + 4
SHARED_BYTES = 4 * (_ENDS + RUNS)


class Lines(NamedTuple):
    """An array of (outer, position, column). Steps are in elements."""

    data: Pointer
    outer_step: int  # i64
    step: int
    column_step: int


class Segments(NamedTuple):
    """The counts are cut into segments, each for one block of every tile."""

    number: FastDivmod
    length: int
    sums: Pointer
    most_copies: int  # with more, a segment reads the sums of chunks


class RunTile(NamedTuple):
    """A block's sums are (outers, runs, columns)."""

    outers: int
    runs: FastDivmod
    columns: FastDivmod
    across: FastDivmod  # tiles
    all_outers: int
    all_columns: int
    parts: FastDivmod  # blocks that share them, where there would otherwise be too few
    part_items: int
    group_bits: int  # 2 to this power is the threads that share a run


def _adders(accumulator_type: str) -> tuple[device_function, device_function]:
    exchanged = EXCHANGED[accumulator_type]

    @device_function
    def own_share(line: Pointer, step: int, first: int, stop: int, group: int) -> float:
        """The sum of every `group`-th element from `first` on."""
        values, total = registers(LOADS, accumulator_type), registers(2, accumulator_type)
        total[0] = total[1] = 0
        for start in range(first, stop, LOADS * group):
            for i in unrolled(LOADS):
                load_if(values + i, stepped(line, (start + i * group) * step), 1, i * group < stop - start)
            for i in unrolled(LOADS):
                total[1] += values[i]
            compensate(total, total + 1, 1)
        return total[0]

    @device_function
    def across_group(value: float, group: int) -> float:
        """Up to a warp, all of which must call this."""
        for bit in unrolled(5):
            if 1 << bit < group:
                value += exchanged(value, 1 << bit)
        return value

    return own_share, across_group


def sum_chunks(accumulator_type: str) -> KernelFunction:
    own_share, across_group = _adders(accumulator_type)

    @cuda.jit
    def kernel(copies: Lines, chunks: Lines, per_line: FastDivmod, count: int, segments: Segments) -> None:
        """For a single column. Does nothing unless a segment needs it."""
        needing = i64(0)
        for segment in range(thread_index(), segments.number.value, THREADS):
            needing += segments.sums[segment] > segments.most_copies
        if scan_block(needing)[1] == 0:
            return
        warp, rank = thread_index() // 32, thread_index() % 32
        for number in range(block_index() * WARPS + warp, count, block_count() * WARPS):
            outer, chunk = divide(number, per_line)
            line, first = copies.data + outer * copies.outer_step, chunk * CHUNK
            total = across_group(own_share(line, copies.step, first + rank, first + CHUNK, i32(32)), i32(32))
            if rank == 0:
                chunks.data[number] = total

    return kernel


def _run_adder(accumulator_type: str) -> device_function:
    own_share, across_group = _adders(accumulator_type)
    warp_sums_at = _WARP_SUMS // (2 if accumulator_type == "float64" else 1)

    @device_function
    def add_run(copies: Pointer, step: int, chunks: Pointer, span: tuple[int, int, bool], group: int) -> float:
        """The first thread of the group gets the sum."""
        (start, stop, has_chunks), rank = span, thread_index() & (group - 1)
        total = own_share(copies, step, start + rank, select(has_chunks, (start + CHUNK - 1) & -CHUNK, stop), group)
        if has_chunks:
            total += own_share(chunks, i32(1), (start + CHUNK - 1) // CHUNK + rank, stop // CHUNK, group)
            total += own_share(copies, step, (stop & -CHUNK) + rank, stop, group)
        total = across_group(total, group)
        if group == THREADS:
            warp_sums = shared_memory(accumulator_type) + warp_sums_at
            if rank % 32 == 0:
                warp_sums[rank // 32] = total
            sync_block()
            for warp in unrolled(WARPS - 1):
                total += warp_sums[warp + 1]
            sync_block()
        return total

    return add_run


def sum_short_runs(accumulator_type: str) -> KernelFunction:
    add_run = _run_adder(accumulator_type)

    @cuda.jit
    def kernel(
        copies: Lines, chunks: Lines, result: Lines, counts: RepeatCounts, segments: Segments, tile: RunTile
    ) -> None:
        rest, part = divide(block_index(), tile.parts)
        rest, segment = divide(rest, segments.number)
        down, across = divide(rest, tile.across)
        first_outer, first_column = down * tile.outers, across * tile.columns.value
        items = min(tile.outers, tile.all_outers - first_outer) * tile.runs.value * tile.columns.value
        first_item, items = part * tile.part_items, min(items, (part + 1) * tile.part_items)
        carried, ends = i64(0), shared_memory("int32") + _ENDS
        is_heavy = segments.number.value > 1 and segments.sums[segment] > segments.most_copies
        if segment > 0:
            for earlier in range(thread_index(), segment, THREADS):
                carried += min(segments.sums[earlier], counts.total + 1)
            carried = scan_block(carried)[1]

        first = segment * segments.length
        for first_run in range(first, min(first + segments.length, i32(counts.length)), RUNS):
            before, carried = carried, scan_chunk(counts, i64(first_run), carried, ends - first_run)
            if thread_index() == 0:
                ends[-1], ends[-2], ends[-3] = min(before, counts.total), 0, 0
            sync_block()
            runs, bits, shortest = min(i32(counts.length) - first_run, RUNS), tile.group_bits, i32(0)
            for turn in range(i32(3)):
                group = i32(1) << bits
                longest = select(group == THREADS, 2**31 - 1, _MOST_LOADS << bits)
                warp_item = (thread_index() & -32) >> bits
                for base in range(first_item + warp_item, items, THREADS >> bits):
                    item = base + (thread_index() >> bits) - warp_item
                    rest, column = divide(item, tile.columns)
                    outer, run = divide(rest, tile.runs)
                    outer, column = first_outer + outer, first_column + column
                    exists = (item < items) & (run < runs) & (column < tile.all_columns)
                    start, stop = ends[min(run, runs - 1) - 1], ends[min(run, runs - 1)]
                    if exists & (stop - start > longest):
                        ends[-2 - turn] = 1
                    exists &= (stop - start >= shortest) & (stop - start <= longest)
                    if (group < 32) | exists:
                        line = copies.data + (outer * copies.outer_step + column * copies.column_step)
                        span = start, select(exists, stop, start), exists & is_heavy & (stop - start > 2 * CHUNK)
                        total = add_run(line, copies.step, chunks.data + outer * chunks.outer_step, span, group)
                        if exists & (thread_index() & (group - 1) == 0):
                            place = (first_run + run) * result.step + column * result.column_step
                            result.data[outer * result.outer_step + place] = total
                sync_block()
                if (group == THREADS) or ends[-2 - turn] == 0:
                    break
                bits, shortest = select(bits < 5, i32(5), i32(_BLOCK_BITS)), longest + 1
        if segment == segments.number.value - 1:
            check_total(counts, carried)

    return kernel
