"""The gradient of repeat_interleave with counts. A group of threads adds the run of copies of one element.

Where runs may be long, a launch before adds the aligned chunks of copies that belong to a single element.
That spreads the work evenly, however uneven the counts.
"""

from typing import NamedTuple

from numba_gems.core.images import IndexSpace, Strided
from numba_gems.core.params import Pointer, Registers
from numba_gems.core.program import KernelFunction
from numba_gems.core.reduction import LoadConfig, ReductionInput, ThreadGroup
from numba_gems.device import cuda
from numba_gems.device.arithmetic import i64, select, unrolled
from numba_gems.device.declare import device_function
from numba_gems.device.memory import move, registers
from numba_gems.device.reduction import group_reducer, place_in_group, window_reducer
from numba_gems.device.threads import block_index
from numba_gems.device.windows import coordinate_finder, element, offset_in

from .by_counts import owner_by_warp, owner_of

CHUNK = 2048  # copies that are added beforehand, where an element may have many times more


class SumRepeatsConfig(NamedTuple):
    loads: LoadConfig
    chunk_loads: LoadConfig | None  # if there are sums of chunks to read
    has_counts: bool
    writes_chunks: bool
    searches_by_warp: bool = False  # all lanes of a warp have the same chunk


class Runs(NamedTuple):
    """The copies of `length` elements: `each` of every one or, with counts, up to its entry in `ends`."""

    each: int
    ends: Pointer
    length: int
    total: int


def _run_adder(loads: LoadConfig) -> device_function:
    add_window = window_reducer(loads)

    @device_function
    def add_run(
        totals: Registers, source: ReductionInput, place: tuple[int, int, int, int], start: int, stop: int
    ) -> None:
        batch, channel, group_rank, size = place
        corner = offset_in(source.image, batch, channel, 0, 0, start)
        length = max(stop - start, 0)
        add_window(totals, totals, source, corner, (i64(1), i64(1), length), (group_rank, length + size, size))

    return add_run


def sum_repeats(config: SumRepeatsConfig) -> KernelFunction:
    loads, chunk_loads, has_counts, writes_chunks, searches_by_warp = config
    accumulator_type, channels, reads_chunks = loads.accumulator_type, loads.channels, chunk_loads is not None
    coordinates_of, add_copies, add_chunks = coordinate_finder(1), _run_adder(loads), _run_adder(chunk_loads or loads)
    reduce_group = group_reducer(loads)

    @cuda.jit
    def kernel(
        copies: ReductionInput,
        chunks: ReductionInput,
        result: Strided,
        space: IndexSpace,
        group: ThreadGroup,
        runs: Runs,
    ) -> None:
        index, group_rank = place_in_group(block_index(), group)
        batch, channel_group, _, _, run = coordinates_of(min(index, space.total - 1), space)
        start, stop = run * runs.each, (run + 1) * runs.each
        if has_counts and writes_chunks:
            if searches_by_warp:
                owner = owner_by_warp(runs.ends, start, runs.length)
            else:
                owner = owner_of(runs.ends, start, i64(0), runs.length - 1)
            stop = select(runs.ends[owner] < stop, start, stop)
        elif has_counts:
            start = min(runs.ends[run - 1], runs.total) if run else i64(0)
            stop = min(runs.ends[run], runs.total)

        totals, own = (
            registers(channels, accumulator_type),
            (batch, channel_group * channels, group_rank, group.size.value),
        )
        for i in unrolled(channels):
            totals[i] = 0
        first, last = (start + CHUNK - 1) // CHUNK, stop // CHUNK
        if reads_chunks and first < last:
            add_copies(totals, copies, own, start, first * CHUNK)
            add_chunks(totals, chunks, own, first, last)
            start = last * CHUNK
        add_copies(totals, copies, own, start, stop)
        reduce_group(totals, totals, group, group_rank)
        if (group_rank == 0) & (index < space.total):
            move(element(result, batch, channel_group * channels, 0, 0, run), totals, channels)

    return kernel
