"""Plans the gradient of repeat_interleave. Its arrays are seen as signals, whose windows are the runs of copies."""

import math

from numba_gems.core import reduction
from numba_gems.core.array import Array
from numba_gems.core.dtypes import DTYPES, compute_type
from numba_gems.core.images import strided
from numba_gems.core.params import Address, Int64, ceil_div, fast_divmod, round_up
from numba_gems.core.program import WORKSPACE, Kernel, Program
from numba_gems.core.window import Axis, Window
from numba_gems.ops.pool import window_sums
from numba_gems.ops.pool.kernels.strip_layout import PoolPass
from numba_gems.ops.pool.windows import Windows

from .kernels import short_runs
from .kernels.backward import CHUNK, Runs, SumRepeatsConfig, sum_repeats
from .kernels.evenly import THREADS
from .kernels.prefix_sum import SATURATED, SCAN_SHARED_BYTES, WARPS, RepeatCounts
from .kernels.short_runs import Lines, RunTile, Segments

_MIN_CHUNKS = 4  # below which a launch to add them does not pay
_MAX_SHORT_RUN = 128  # copies, on average
_MAX_ROW_ELEMENTS = 2**29  # of one outer index, so that offsets are 32-bit
_MAX_UNCHUNKED_COPIES = 2**19  # which one block may have to add, if the counts are most uneven
_MAX_SCALAR_ELEMENTS = 2**21  # of an array with several columns; for more, vectors of them pay for further launches
_MIN_HEAVY_SHARE = 8  # times its share of the copies, for a segment to read chunks
_COPIES_PER_THREAD = 16
_MAX_ITEMS = 4096  # sums of a block at a time
_BLOCKS_PER_SM = 4


def _as_signals(array: Array) -> Array:
    return array.transposed((0, 2, 1))


def _sum_equal_runs(program: Program, repeated: Array, result: Array) -> None:
    """Average pooling with a divisor of 1."""
    each = repeated.shape[1] // result.shape[1]
    if result.shape[2] == 1 and repeated.is_contiguous and result.is_contiguous:
        rows = math.gcd(result.size, 8)  # a strip runs across signals
        image, pooled = (array.merged().split(0, rows).with_axis(0) for array in (repeated, result))
    else:
        image, pooled = _as_signals(repeated), _as_signals(result)
    size, count = image.shape[2], pooled.shape[2]
    window = Window((Axis(size, each, each, output=count),))
    windows = Windows.of(window, override=1)
    window_sums.launch(program, PoolPass.AVERAGE, windows, image, pooled)


def launch(program: Program, repeated: Array, ends: Address | None, result: Array) -> None:
    """`ends` are the prefix sums of the counts, which without them are all equal."""
    (outer, total, inner), length = repeated.shape, result.shape[1]
    if total and not ends:
        _sum_equal_runs(program, repeated, result)
        return
    gpu, has_chunks, mean = program.gpu, total > _MIN_CHUNKS * CHUNK, total // length
    chunks = program.scratch((outer, total // CHUNK * has_chunks, inner), DTYPES[compute_type(repeated.dtype.name)])
    image, chunks, result = map(_as_signals, (repeated, chunks, result))
    runs = Runs(
        Int64(CHUNK * has_chunks), (ends or Address(WORKSPACE, 0, "int64")).pointer, Int64(length), Int64(total)
    )

    def start(
        plan: reduction.ReductionPlan, config: SumRepeatsConfig, sums: Array, earlier: reduction.ReductionInput
    ) -> None:
        kernel = Kernel(sum_repeats, config, reduction.THREADS)
        arguments = plan.source, earlier, strided(sums), plan.space, plan.group, runs
        program.launch(kernel, plan.blocks, *arguments, shared_bytes=plan.loads.shared_bytes)

    last = reduction.plan(gpu, image, result, [mean], 1, total, may_split=False)
    program.algorithm, program.config = "runs", SumRepeatsConfig(last.loads, None, bool(ends), False)
    if not has_chunks:
        start(last, program.config, result, last.source)
        return
    # Where most chunks lie inside a run, adding them all costs less than finding out which.
    first = reduction.plan(gpu, image, chunks, [CHUNK], CHUNK, may_split=False)
    by_warp = first.group.step.value == 1 and first.group.size.value >= 32
    start(first, SumRepeatsConfig(first.loads, None, mean < 2 * CHUNK, True, by_warp), chunks, first.source)
    summed = reduction.plan(gpu, chunks, chunks, [1], 1, total, may_split=False)
    chunk_loads = summed.loads._replace(channels=last.loads.channels)
    program.algorithm, program.config = "runs in chunks", SumRepeatsConfig(last.loads, chunk_loads, True, False)
    start(last, program.config, result, summed.source)


def has_short_runs(repeated: Array, result: Array) -> bool:
    (outer, total, inner), length = repeated.shape, result.shape[1]
    rows = [
        sum((n + 1) * max(abs(step), 1) for n, step in zip(a.shape[1:], a.element_strides[1:], strict=True))
        for a in (repeated, result)
    ]
    reach = max(
        *rows,
        short_runs.LOADS * THREADS * abs(repeated.element_strides[1]),
        outer * (length + total // short_runs.CHUNK),
    )
    is_small = max(repeated.size, result.size) <= _MAX_SCALAR_ELEMENTS and total <= _MAX_UNCHUNKED_COPIES
    is_narrow = inner == 1 or (is_small and length > short_runs.RUNS)  # fewer counts take few launches anyway
    return 0 < total <= _MAX_SHORT_RUN * length and reach < _MAX_ROW_ELEMENTS and is_narrow


def _lines(array: Array) -> Lines:
    outer_step, *steps = array.element_strides
    return Lines(array.pointer, Int64(outer_step), *steps)


def launch_short_runs(
    program: Program, repeated: Array, counts: RepeatCounts, segment_sums: tuple[Address, int, int], result: Array
) -> None:
    (outer, total, inner), length, (sums, per_segment, number) = repeated.shape, result.shape[1], segment_sums
    accumulator_type, resident = compute_type(repeated.dtype.name), _BLOCKS_PER_SM * program.gpu.multiprocessors
    per_line = total // short_runs.CHUNK * (total > _MAX_UNCHUNKED_COPIES and number > _MIN_HEAVY_SHARE)
    chunks = program.scratch((outer, per_line, 1), DTYPES[accumulator_type])
    most_copies = _MIN_HEAVY_SHARE * total // number if per_line else SATURATED
    segments = Segments(fast_divmod(number), per_segment, sums.pointer, Int64(most_copies))
    if per_line:
        arguments = _lines(repeated), _lines(chunks), fast_divmod(per_line), chunks.size, segments
        kernel = Kernel(short_runs.sum_chunks, accumulator_type, THREADS)
        program.launch(kernel, min(ceil_div(chunks.size, WARPS), resident), *arguments, shared_bytes=SCAN_SHARED_BYTES)

    # Each tile scans the counts anew, so tiles are as large as still fills the GPU.
    runs = min(length, short_runs.RUNS)
    lines = max(min(outer * inner * number // resident, _MAX_ITEMS // runs), THREADS // runs, 1)
    columns = min(lines, inner)
    outers, across = min(lines // columns, outer), ceil_div(inner, columns)
    group_bits = min((ceil_div(total, length * _COPIES_PER_THREAD) - 1).bit_length(), 5) * (columns == 1)
    at_once, items, blocks = THREADS >> group_bits, outers * runs * columns, number * across * ceil_div(outer, outers)
    part_items = round_up(ceil_div(items, max(resident // blocks, 1)), at_once)
    parts = ceil_div(items, part_items)
    counted = fast_divmod(runs), fast_divmod(columns), fast_divmod(across)
    tile = RunTile(outers, *counted, outer, inner, fast_divmod(parts), part_items, group_bits)
    program.algorithm, program.config = "short runs", accumulator_type
    program.launch(
        Kernel(short_runs.sum_short_runs, accumulator_type, THREADS),
        blocks * parts,
        *(_lines(repeated), _lines(chunks), _lines(result), counts, segments, tile),
        shared_bytes=short_runs.SHARED_BYTES,
    )
