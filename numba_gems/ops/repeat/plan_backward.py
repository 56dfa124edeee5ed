"""Plans the gradient of repeat_interleave. Its arrays are seen as signals, whose windows are the runs of copies."""

import math

from numba_gems.core import reduction
from numba_gems.core.array import Array
from numba_gems.core.dtypes import DTYPES, compute_type
from numba_gems.core.images import strided
from numba_gems.core.params import Address, Int64
from numba_gems.core.program import WORKSPACE, Kernel, Program
from numba_gems.core.window import Axis, Window
from numba_gems.ops.pool import window_sums
from numba_gems.ops.pool.kernels.strip_layout import PoolPass
from numba_gems.ops.pool.windows import Windows

from .kernels.backward import CHUNK, Runs, SumRepeatsConfig, sum_repeats

_MIN_CHUNKS = 4  # below which a launch to add them does not pay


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
    start(first, SumRepeatsConfig(first.loads, None, mean < 2 * CHUNK, True), chunks, first.source)
    summed = reduction.plan(gpu, chunks, chunks, [1], 1, total, may_split=False)
    chunk_loads = summed.loads._replace(channels=last.loads.channels)
    program.algorithm, program.config = "runs in chunks", SumRepeatsConfig(last.loads, chunk_loads, True, False)
    start(last, program.config, result, summed.source)
