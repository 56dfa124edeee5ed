"""Plans upfirdn."""

import math

from numba_gems.core.array import Array
from numba_gems.core.dtypes import DTYPES
from numba_gems.core.filter_arguments import accumulator_type
from numba_gems.core.matrix import index_map, merged_alike
from numba_gems.core.params import Int64, ceil_div, fast_divmod, fast_divmod64, round_up
from numba_gems.core.program import Kernel, Program
from numba_gems.ops.fft.problem import as_reals

from .kernels.resample import PITCH_BYTES, ResampleConfig, ResampleGrid, Signals, Taps, resample_rows
from .spec import ResampleSpec

_THREADS = 256
_SIMULATED_THREADS = 32  # each is a thread of Python
_SAMPLES_PER_THREAD = 3  # that shared memory holds at most
_NEIGHBOURS = 16  # entries of the batch that a block takes, if they are adjacent in memory
_VECTORS_PER_CYCLE = 8  # that shared memory serves, if their banks differ


def _groups(up: int, down: int, most: int) -> int:
    """Threads that share a sum. Their samples fill the gap between two outputs', which avoids bank conflicts."""
    ratio, rest = divmod(down, up)
    wanted = math.gcd(ratio, _VECTORS_PER_CYCLE) if ratio < _VECTORS_PER_CYCLE and not rest else ratio
    return 1 << max(min(wanted, most), 1).bit_length() - 1


def plan(program: Program, spec: ResampleSpec[Array], result: Array) -> None:
    if not result.size:
        return
    x, h, up, down, axis = spec.x, spec.h, spec.up, spec.down, spec.axis
    threads, dtype = _SIMULATED_THREADS if program.gpu.is_simulated else _THREADS, accumulator_type(result.dtype)
    config = ResampleConfig(dtype, result.dtype.kind == "c", h.dtype.kind == "c", threads)
    row_length = round_up(ceil_div(result.shape[axis], config.rows), up // math.gcd(up, down))
    columns, longest_phase = min(row_length, result.shape[axis]), ceil_div(h.size, up)

    others = sorted(set(range(x.ndim)) - {axis}, key=lambda a: -result.strides[a])
    x_steps, result_steps = (as_reals(array).element_strides for array in (x, result))
    batches = merged_alike(*(tuple((x.shape[a], steps[a]) for a in others) for steps in (x_steps, result_steps)))
    all_entries, (inner_entries, inner_step) = result.size // result.shape[axis], batches[1][-1]
    entries = min(inner_entries, _NEIGHBOURS) if inner_step < result_steps[axis] else 1
    groups = _groups(up, down, min(threads // entries, longest_phase))
    entries = min(max(entries, threads // groups // columns), all_entries)  # short signals share a block

    room = _SAMPLES_PER_THREAD * threads // entries
    width = min(threads // groups // entries, columns, 2 * room // 3 * up // down + 1)
    reach = ceil_div((width - 1) * down, up)
    chunk = ceil_div(longest_phase, ceil_div(longest_phase, room - reach))
    real, across = DTYPES[dtype].type, ceil_div(columns, width)
    grid = ResampleGrid(
        fast_divmod(entries),
        fast_divmod(groups),
        width,
        all_entries,
        fast_divmod(across),
        chunk,
        reach,
        result.shape[axis] // row_length,
        Int64(result.shape[axis] % row_length),
        (real(spec.cval.real), real(spec.cval.imag)),
    )
    signals = [
        Signals(
            as_reals(array).pointer,
            index_map(((1, 0),) * (2 - len(batch)) + batch),  # so that one kernel serves the common ranks
            Int64(array.shape[axis]),
            Int64(steps[axis]),
            Int64(length),
            int(array.dtype.kind == "c"),
        )
        for array, batch, steps, length in zip(
            (x, result), batches, (x_steps, result_steps), (row_length * down // up, row_length), strict=True
        )
    ]
    tap_step = Int64(as_reals(h).element_strides[0])
    taps = Taps(as_reals(h).pointer, tap_step, fast_divmod64(up), Int64(down), longest_phase, (h.size - 1) % up + 1)
    program.algorithm = "polyphase"
    program.launch(
        Kernel(resample_rows, config, threads),
        across * ceil_div(all_entries, entries),
        *signals,
        taps,
        grid,
        shared_bytes=PITCH_BYTES * max((reach + chunk) * entries, threads),
    )
