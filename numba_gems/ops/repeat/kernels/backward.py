"""The gradient of repeat_interleave with counts. A team adds the run of copies of one element.

Where runs may be long, a launch before adds the aligned chunks of copies that belong to a single element.
That spreads the work evenly, however uneven the counts.
"""

from typing import Any

from numba_gems.core.images import Strided, Walk
from numba_gems.core.reduction import Loads, Source, Team
from numba_gems.device import cuda
from numba_gems.device.arithmetic import i64, select, unrolled
from numba_gems.device.declare import device_function
from numba_gems.device.memory import move, registers, shared_memory
from numba_gems.device.reduction import add_team, place_in_team, window_adder
from numba_gems.device.threads import block_index
from numba_gems.device.windows import element, offset_in, placer

from ..plan_backward import CHUNK, Runs, Summing


@device_function
def _end_of_run(copy: int, runs: Runs) -> int:
    """Of the one that holds `copy`."""
    low, high = i64(0), runs.length - 1
    while low < high:
        middle = (low + high) // 2
        is_later = runs.ends[middle] <= copy
        low, high = select(is_later, middle + 1, low), select(is_later, high, middle)
    return runs.ends[low]


def _run_adder(loads: Loads) -> device_function:
    add_window = window_adder(loads)

    @device_function
    def add_run(totals: Any, source: Source, place: tuple[int, int, int, int], start: int, stop: int) -> None:
        batch, channel, member, size = place
        corner = offset_in(source.image, batch, channel, 0, 0, start)
        add_window(totals, source, corner, (i64(1), i64(1), max(stop - start, 0)), member, size)

    return add_run


def sum_repeats(config: Summing) -> Any:
    loads, chunk_loads, has_counts, writes_chunks = config
    accumulator_type, channels, reads_chunks = loads.accumulator_type, loads.channels, chunk_loads is not None
    place, add_copies, add_chunks = placer(1), _run_adder(loads), _run_adder(chunk_loads or loads)

    @cuda.jit
    def kernel(copies: Source, chunks: Source, result: Strided, walk: Walk, team: Team, runs: Runs) -> None:
        index, member = place_in_team(block_index(), team)
        batch, group, _, _, run = place(min(index, walk.total - 1), walk)
        start, stop = run * runs.each, (run + 1) * runs.each
        if has_counts and writes_chunks:
            stop = select(_end_of_run(start, runs) < stop, start, stop)
        elif has_counts:
            start = min(runs.ends[run - 1], runs.total) if run else i64(0)
            stop = min(runs.ends[run], runs.total)

        totals, own = registers(channels, accumulator_type), (batch, group * channels, member, team.size.value)
        for i in unrolled(channels):
            totals[i] = 0
        first, last = (start + CHUNK - 1) // CHUNK, stop // CHUNK
        if reads_chunks and first < last:
            add_copies(totals, copies, own, start, first * CHUNK)
            add_chunks(totals, chunks, own, first, last)
            start = last * CHUNK
        add_copies(totals, copies, own, start, stop)
        add_team(totals, channels, shared_memory(accumulator_type), team, member)
        if (member == 0) & (index < walk.total):
            move(element(result, batch, group * channels, 0, 0, run), totals, channels)

    return kernel
