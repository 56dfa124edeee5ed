"""Plans upfirdn."""

import math
from typing import NamedTuple

from numba_gems.core import checks
from numba_gems.core.array import Array
from numba_gems.core.dtypes import DTYPES
from numba_gems.core.filter_arguments import accumulator_type
from numba_gems.core.matrix import Index, count, index_map, merged_alike
from numba_gems.core.params import Int64, balanced, ceil_div, fast_divmod, fast_divmod64, round_up
from numba_gems.core.program import Kernel, Program
from numba_gems.ops.fft.problem import as_reals

from .kernels.resample import PITCH_BYTES, ResampleConfig, ResampleGrid, Signals, Taps, resample_rows
from .spec import ResampleSpec

_THREADS = 256
_SIMULATED_THREADS = 32  # each is a thread of Python
_SAMPLES_PER_THREAD = 3  # that shared memory holds at most
_NEIGHBOURS = 16  # entries of the batch that a block takes, if they are adjacent in memory
_LEAST_ENTRIES_IN_A_ROW = 8  # with fewer, too much of the last row might be empty
_VECTORS_PER_CYCLE = 8  # that shared memory serves, if their banks differ


def _groups(up: int, down: int, most: int) -> int:
    """Threads that share a sum. Their samples fill the gap between two outputs', which avoids bank conflicts."""
    ratio, rest = divmod(down, up)
    wanted = math.gcd(ratio, _VECTORS_PER_CYCLE) if ratio < _VECTORS_PER_CYCLE and not rest else ratio
    return 1 << max(min(wanted, most), 1).bit_length() - 1


class _Rows(NamedTuple):
    """How a call is cut into rows. The pairs are for the input and the result."""

    batches: tuple[Index, Index]  # of one row
    steps: tuple[int, int]
    shifts: tuple[int, int]
    columns: int
    splits_batch: bool
    full: int
    rest: int


def _rows(spec: ResampleSpec[Array], result: Array, rows: int) -> _Rows:
    x, axis, outputs = spec.x, spec.axis, result.shape[spec.axis]
    others = sorted(set(range(x.ndim)) - {axis}, key=lambda a: -result.strides[a])
    x_steps, result_steps = as_reals(x).element_strides, as_reals(result).element_strides
    batches = merged_alike(*(tuple((x.shape[a], steps[a]) for a in others) for steps in (x_steps, result_steps)))
    ((size, x_step), *x_inner), ((_, result_step), *result_inner) = batches
    if size >= _LEAST_ENTRIES_IN_A_ROW * rows:
        part = ceil_div(size, rows)
        batches = ((part, x_step), *x_inner), ((part, result_step), *result_inner)
        rest = size % part * count(tuple(x_inner))
        return _Rows(batches, (part * x_step, part * result_step), (0, 0), outputs, True, size // part, rest)
    length = round_up(ceil_div(outputs, rows), spec.up // math.gcd(spec.up, spec.down))
    shift = length * spec.down // spec.up
    steps = shift * x_steps[axis], length * result_steps[axis]
    return _Rows(batches, steps, (shift, length), min(length, outputs), False, *divmod(outputs, length))


def _signals(array: Array, axis: int, batch: Index, row_step: int, row_shift: int) -> Signals:
    reals, padded = as_reals(array), ((1, 0),) * (2 - len(batch)) + batch  # so that one kernel serves the common ranks
    size, step, is_complex = Int64(array.shape[axis]), Int64(reals.element_strides[axis]), int(checks.is_complex(array))
    return Signals(reals.pointer, index_map(padded), size, step, Int64(row_step), Int64(row_shift), is_complex)


def plan(program: Program, spec: ResampleSpec[Array], result: Array) -> None:
    if not result.size:
        return
    h, up, down, longest_phase = spec.h, spec.up, spec.down, ceil_div(spec.h.size, spec.up)
    threads, dtype = _SIMULATED_THREADS if program.gpu.is_simulated else _THREADS, accumulator_type(result.dtype)
    config = ResampleConfig(dtype, checks.is_complex(result), checks.is_complex(h), threads)
    rows = _rows(spec, result, config.rows)
    source, target = map(_signals, (spec.x, result), [spec.axis] * 2, rows.batches, rows.steps, rows.shifts)

    all_entries, (inner_entries, inner_step) = count(rows.batches[1]), rows.batches[1][-1]
    entries = min(inner_entries, _NEIGHBOURS) if inner_step < target.step else 1
    groups = _groups(up, down, min(threads // entries, longest_phase))
    entries = min(max(entries, threads // groups // rows.columns), all_entries)  # short signals share a block
    room = _SAMPLES_PER_THREAD * threads // entries
    width = min(threads // groups // entries, rows.columns, 2 * room // 3 * up // down + 1)
    across, reach = ceil_div(rows.columns, width), ceil_div((width - 1) * down, up)
    chunk, real = balanced(longest_phase, room - reach), DTYPES[dtype].type
    grid = ResampleGrid(
        fast_divmod(entries),
        fast_divmod(groups),
        width,
        all_entries,
        Int64(rows.columns),
        fast_divmod(across),
        chunk,
        reach,
        int(rows.splits_batch),
        rows.full,
        Int64(rows.rest),
        (real(spec.cval.real), real(spec.cval.imag)),
    )
    tap_step = Int64(as_reals(h).element_strides[0])
    taps = Taps(as_reals(h).pointer, tap_step, fast_divmod64(up), Int64(down), longest_phase, (h.size - 1) % up + 1)
    blocks, shared_bytes = (
        across * ceil_div(all_entries, entries),
        PITCH_BYTES * max((reach + chunk) * entries, threads),
    )
    program.algorithm = "polyphase"
    program.launch(
        Kernel(resample_rows, config, threads), blocks, source, target, taps, grid, shared_bytes=shared_bytes
    )
