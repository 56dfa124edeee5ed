"""Plans repeat_interleave.

Both arrays are seen as rows of units, where a row is all that lies behind the repeated axis, and a unit
is the widest piece of it, up to 16 bytes, that can be moved in one access.
"""

import math
from dataclasses import replace

import numpy as np

from numba_gems.core.array import Array
from numba_gems.core.dtypes import DTYPES
from numba_gems.core.errors import ArgumentValueError
from numba_gems.core.params import Address, Int64, ceil_div, fast_divmod, fast_divmod64, round_up
from numba_gems.core.program import FaultCode, Kernel, Program

from . import plan_backward
from .kernels.by_counts import SEGMENT, repeat_by_counts
from .kernels.evenly import THREADS, RepeatConfig, TileDivmod, UnitArray, repeat_evenly
from .kernels.prefix_sum import SCAN_ITEMS, SCAN_SHARED_BYTES, RepeatCounts, scan_segments, sum_segments
from .spec import RepeatBackwardSpec, RepeatSpec, SumCountsSpec

FUSED_ITEMS = (1, 5, 17)  # counts for each thread, where a block scans them all
TABLE_BYTES = 32768
MAX_32_BIT_COUNT = 2**30  # below this, counts and positions within a tile are 32-bit
_BLOCKS_PER_SM = 8
_SHORT_ROW_UNITS = 64
_GATHERS_PER_LAUNCH = 2**18  # elements that are gathered in the time of a further launch
_MOST_GATHERS, _FEW_UNITS_PER_SM = 4, 2**13  # for one store; with few units, as many as fill 4 bytes
_MAX_RESCANNED_COUNTS = 2**20  # over all blocks; more cost more than a launch that scans them once


def _as_bytes(array: Array) -> Array:
    return replace(
        array, shape=(*array.shape, array.itemsize), strides=(*array.strides, 1), dtype=DTYPES["int8"]
    ).merged()


def _unit_bytes(row_bytes: int, arrays: list[Array]) -> int:
    unit = math.gcd(16, row_bytes)
    for array in map(_as_bytes, arrays):
        innermost = array.shape[-1] if array.strides[-1] == 1 else 1
        unit = math.gcd(unit, innermost, array.alignment(range(array.ndim - 1)))
    return unit


def _reach(array: Array) -> int:
    """A bound on the numbers of its units and on their offsets."""
    low, high = array.extent
    return max(array.size * array.itemsize, high - low)


def _units(array: Array, unit: int, word: str, wide: bool) -> tuple[UnitArray, int]:
    raw = _as_bytes(array)
    shape, strides = (*raw.shape[:-1], raw.shape[-1] // unit), (*raw.strides[:-1], raw.strides[-1] * unit)
    view = replace(raw, shape=shape, strides=strides, dtype=DTYPES[word]).merged()
    if array.is_contiguous:
        return UnitArray(view.pointer, (fast_divmod(1),), (0,)), 0
    by, number = (fast_divmod64, Int64) if wide else (fast_divmod, int)
    sizes, steps = tuple(map(by, view.shape[::-1])), tuple(map(number, view.element_strides[::-1]))
    return UnitArray(view.pointer, sizes, steps), view.ndim


def _tile_divmod(value: int, wide: bool) -> TileDivmod:
    return TileDivmod(fast_divmod64(value), fast_divmod64(value) if wide else fast_divmod(value))


def _counts(program: Program, counts: Array, total: int) -> RepeatCounts:
    step = counts.element_strides[0] if counts.ndim else 0
    return RepeatCounts(
        counts.pointer, Int64(step), Int64(counts.size), Int64(total), program.fault(FaultCode.REPEAT_COUNTS)
    )


def _segment_sums(program: Program, counts: RepeatCounts) -> tuple[Address, int, int]:
    """Cut the counts into a segment for each block and, if there are several, sum each. Gives their size and number."""
    chunk = THREADS * SCAN_ITEMS
    per_segment = round_up(max(ceil_div(counts.length, _BLOCKS_PER_SM * program.gpu.multiprocessors), 1), chunk)
    segments = max(ceil_div(counts.length, per_segment), 1)
    sums = program.scratch([segments], np.dtype("int64")).address
    if segments > 1:
        kernel = Kernel(sum_segments, None, THREADS)
        program.launch(kernel, segments, counts, Int64(per_segment), sums, shared_bytes=SCAN_SHARED_BYTES)
    return sums, per_segment, segments


def _prefix_sums(program: Program, counts: RepeatCounts, dtype: str) -> Address:
    """Where each count's copies end. Also checks the counts."""
    sums, per_segment, segments = _segment_sums(program, counts)
    ends = program.scratch([round_up(counts.length, SCAN_ITEMS)], DTYPES[dtype]).address
    kernel = Kernel(scan_segments, None, THREADS)
    program.launch(kernel, segments, counts, Int64(per_segment), sums, ends, shared_bytes=SCAN_SHARED_BYTES)
    return ends


def sum_counts(program: Program, spec: SumCountsSpec[Array]) -> None:
    """Leaves the sum, or SATURATED, as the error flag's answer."""
    described = _counts(program, spec.counts, 0)
    sums, _, segments = _segment_sums(program, described)
    if segments > 1:
        described = described._replace(data=sums.pointer, step=Int64(1), length=Int64(segments))
    kernel = Kernel(sum_segments, None, THREADS)
    program.launch(kernel, 1, described, described.length, program.answer(), shared_bytes=SCAN_SHARED_BYTES)


def choose_tile(program: Program, stores: int, searches: bool, short_rows: bool) -> tuple[int, int]:
    """How many vectors a thread has in flight, and how many times it does that. A search wants a large tile."""
    waves = stores // (_BLOCKS_PER_SM * THREADS * program.gpu.multiprocessors)
    if waves < 2:
        return 1, 1
    if searches and short_rows:
        return 2, min(8, max(waves // 4, 1))
    return 4 if searches and waves >= 4 else 2, 1


def _with_dense_rows(program: Program, input: Array, result: Array) -> Array:
    """Where neighbours in a row lie apart, each is a load of its own. A copy pays for that once for all repeats."""
    gathers_saved = result.size - input.size
    lies_apart = abs(input.merged().strides[-1]) > input.itemsize
    if not lies_apart or gathers_saved < max(input.size * max(input.itemsize // 2, 1), _GATHERS_PER_LAUNCH):
        return input
    copy = program.scratch(input.shape, input.dtype)
    _expand(program, input, copy, 0, 1)
    return copy


def _expand(program: Program, input: Array | None, result: Array, axis: int, counts: int | RepeatCounts) -> None:
    """`axis` is that of the result."""
    input = input and _with_dense_rows(program, input, result)
    row_bytes = math.prod(result.shape[axis + 1 :]) * result.itemsize
    unit = result.itemsize if input is None else _unit_bytes(row_bytes, [input, result])
    word = f"int{8 * min(unit, 8)}"
    units, row = result.size * result.itemsize // unit, row_bytes // unit
    whole_vectors = result.is_contiguous and result.alignment(()) == 16 and units * unit >= 16
    vector_units = 16 // unit if whole_vectors else 1
    if input and not input.is_contiguous:
        is_small = units < _FEW_UNITS_PER_SM * program.gpu.multiprocessors
        vector_units = min(vector_units, max(4 // unit, 1) if is_small else _MOST_GATHERS)
    period = counts if isinstance(counts, int) else counts.total  # in rows
    has_outer_axes = math.prod(result.shape[:axis]) > 1
    source_rows = 0 if isinstance(counts, int) else counts.length * (1 + has_outer_axes * (1 + TABLE_BYTES // period))
    reaches = (_reach(array) for array in (input, result) if array and not array.is_contiguous)
    wide = max(row, period, source_rows, *reaches) >= MAX_32_BIT_COUNT
    source, source_axes = _units(input or result, unit, word, wide)
    target, target_axes = _units(result, unit, word, wide)
    vectors, passes = choose_tile(program, units // vector_units, not isinstance(counts, int), row < _SHORT_ROW_UNITS)
    tile = THREADS * vector_units * vectors
    config = RepeatConfig(
        word, max(unit // 8, 1), vector_units, vectors, wide, row == 1, source_axes if input else 0, target_axes
    )
    shared = (source, target, Int64(units), _tile_divmod(row, wide), _tile_divmod(period, wide))
    if isinstance(counts, int):
        program.algorithm, program.config = "one count", config
        program.launch(Kernel(repeat_evenly, config, THREADS), ceil_div(units, tile), *shared)
        return

    entry_bytes = 8 if wide else 4
    tile = min(tile * passes, TABLE_BYTES // entry_bytes * row)
    blocks, table_rows = ceil_div(units, tile), round_up(ceil_div(tile, row) + (row > 1), SEGMENT)
    # A second launch costs more than a few blocks that each scan a few counts.
    items = next((items for items in FUSED_ITEMS if counts.length <= items * THREADS), 0)
    if wide or blocks * items * THREADS > _MAX_RESCANNED_COUNTS:
        items = 0
    config = config._replace(has_outer_axes=has_outer_axes, gives_indices=input is None, fused_items=items)
    ends = counts.fault.flag if items else _prefix_sums(program, counts, "int64" if wide else "int32")
    program.algorithm, program.config = "counts, scanned by each block" if items else "counts", config
    kernel = Kernel(repeat_by_counts, config, THREADS)
    shared_bytes = SCAN_SHARED_BYTES + 4 * THREADS * items + entry_bytes * table_rows
    program.launch(
        kernel, blocks, *shared, counts, _tile_divmod(counts.length, wide), ends, tile, shared_bytes=shared_bytes
    )


def repeat(program: Program, spec: RepeatSpec[Array], result: Array) -> None:
    counts, length, axis = spec.counts, spec.length, spec.axis or 0
    total = result.shape[axis]
    if isinstance(counts, Array) and counts.size == length > 0:
        if result.size:
            _expand(program, None if spec.gives_indices else spec.input, result, axis, _counts(program, counts, total))
        else:
            _prefix_sums(program, _counts(program, counts, total), "int64")
        return
    each = total // length if length else 0  # one count for all, which the total gives away
    if each * length != total:
        raise ArgumentValueError(
            f"repeat_interleave: output_size must be a multiple of the {length} elements to repeat, got {total}"
        )
    if result.size:
        _expand(program, spec.input, result, axis, each)
    if isinstance(counts, Array) and length:
        _prefix_sums(program, _counts(program, counts, each), "int64")


def repeat_backward(program: Program, spec: RepeatBackwardSpec[Array], result: Array) -> None:
    repeated, counts, total = spec.grad_output, spec.counts, spec.grad_output.shape[1]
    if result.size and counts and plan_backward.has_short_runs(repeated, result):
        described = _counts(program, counts, total)
        plan_backward.launch_short_runs(program, repeated, described, _segment_sums(program, described), result)
    elif result.size:
        end_type = "int32" if total < MAX_32_BIT_COUNT else "int64"
        ends = _prefix_sums(program, _counts(program, counts, total), end_type) if counts else None
        plan_backward.launch(program, repeated, ends, result)
