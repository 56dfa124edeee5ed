"""upfirdn: output `m` is the sum of `h[m * down % up + j * up] * x[m * down // up - j]`.

A thread loads each tap once for a few rows, which begin in the same phase: parts of one signal, or signals from parts
of a large batch. In shared memory the rows are interleaved, so that a few vectors hold one sample of each.
"""

from typing import NamedTuple

from numba_gems.core.dtypes import DTYPES
from numba_gems.core.matrix import IndexMap
from numba_gems.core.params import FastDivmod, Pointer, Registers
from numba_gems.core.program import KernelFunction
from numba_gems.device import cuda
from numba_gems.device.arithmetic import divide, divide64, i32, i64, inside, select, unrolled
from numba_gems.device.declare import device_function
from numba_gems.device.memory import load_if, move, pinned, registers, shared_memory
from numba_gems.device.reduction import compensate
from numba_gems.device.threads import block_index, sync_block, thread_index
from numba_gems.device.views import offset_of

_SAMPLE_BYTES = 64  # of one position in all rows
PITCH_BYTES = 80  # an odd number of vectors, so that neighbouring positions lie in other banks


class ResampleConfig(NamedTuple):
    value_type: str
    is_complex: bool  # the result
    has_complex_taps: bool
    threads: int

    @property
    def rows(self) -> int:
        return _SAMPLE_BYTES // DTYPES[self.value_type].itemsize // (1 + self.is_complex)


class Signals(NamedTuple):
    """The input or the result. Lengths and steps are i64, and steps count reals."""

    data: Pointer
    batch: IndexMap
    size: int
    step: int
    row_step: int
    row_shift: int  # along the signal; zero if the rows are parts of the batch
    is_complex: int


class Taps(NamedTuple):
    data: Pointer
    step: int
    up: FastDivmod  # of 64 bits, as is `down`
    down: int
    longest_phase: int
    longest_phases: int  # the first ones; the others have one tap fewer


class ResampleGrid(NamedTuple):
    """A thread's number counts entries of the batch, groups that share a sum, and columns of outputs."""

    entries: FastDivmod
    groups: FastDivmod
    columns: int
    all_entries: int
    all_columns: int
    blocks_across: FastDivmod  # the columns of a row
    chunk: int  # taps of a phase whose samples are in shared memory together
    reach: int  # samples from the first column's to the last's
    splits_batch: int
    full_rows: int
    rest: int  # outputs, or entries of the batch, in the row after these
    fills: tuple[float, float]


def resample_rows(config: ResampleConfig) -> KernelFunction:
    dtype, is_complex, has_complex_taps, threads = config
    rows, parts, tap_parts = config.rows, 1 + is_complex, 1 + has_complex_taps
    reals, pitch = rows * parts, PITCH_BYTES // DTYPES[dtype].itemsize

    @device_function
    def load_samples(shared: Pointer, x: Signals, grid: ResampleGrid, first_entry: int, first: int) -> None:
        values = registers(reals, dtype)
        for item in range(thread_index(), (grid.reach + grid.chunk) * grid.entries.value, threads):
            position, entry = divide(item, grid.entries)
            index, entry = first + position, min(first_entry + entry, grid.all_entries - 1)
            sample = x.data + (offset_of(x.batch, entry) + index * x.step)
            count = select(grid.splits_batch, grid.full_rows + (entry < grid.rest), rows)
            if (index >= 0) & (index + (rows - 1) * x.row_shift < x.size):
                for row in unrolled(rows):
                    for part in unrolled(parts):
                        is_read = (part == 0) | (x.is_complex != 0)
                        load_if(values + row * parts + part, sample + part, 1, (row < count) & is_read)
                    sample = pinned(sample + x.row_step)
                move(shared + item * pitch, values, reals)
            else:
                for i in range(i32(reals)):
                    is_real = inside(index + i // parts * x.row_shift, x.size) & (i // parts < count)
                    source = sample + (i // parts * x.row_step + i % parts)
                    load_if(values, source, 1, is_real & (i % parts <= x.is_complex))
                    shared[item * pitch + i] = select(is_real, values[0], grid.fills[i % parts])

    @device_function
    def accumulate(sums: Registers, sample: Pointer, sample_step: int, tap: Pointer, tap_step: int, count: int) -> None:
        """Each tap is loaded one turn before it is needed."""
        values, weight, following = registers(reals, dtype), registers(2, dtype), registers(2, dtype)
        for part in unrolled(tap_parts):
            load_if(following + part, tap + part, 1, count > 0)
        for turn in range(count):
            tap = pinned(tap + tap_step)
            for part in unrolled(tap_parts):
                weight[part] = following[part]
                load_if(following + part, tap + part, 1, turn + 1 < count)
            move(values, sample, reals)
            sample = pinned(sample - sample_step)
            for i in unrolled(reals):
                sums[i] += weight[0] * values[i]
                if has_complex_taps:
                    sums[i] += select(i & 1, weight[1], -weight[1]) * values[i ^ 1]

    @device_function
    def store_shared_sums(
        own: Pointer, grid: ResampleGrid, group: int, target: Pointer, row_step: int, count: int
    ) -> None:
        """The threads of a sum share out its `count` rows, and add each in the order of their groups."""
        total, step = registers(1, dtype), grid.entries.value * pitch
        for i in range(group, count * parts, grid.groups.value):
            total[0] = 0
            for other in range(-group * step, (grid.groups.value - group) * step, step):
                total[0] += own[other + i]
            target[i // parts * row_step + i % parts] = total[0]

    @cuda.jit
    def kernel(x: Signals, result: Signals, h: Taps, grid: ResampleGrid) -> None:
        shared, entries, groups = shared_memory(dtype), grid.entries.value, grid.groups.value
        down, across = divide(block_index(), grid.blocks_across)
        rest, entry = divide(thread_index(), grid.entries)
        column, group = divide(rest, grid.groups)
        output = i64(across) * grid.columns + column
        has_work = (column < grid.columns) & (output < grid.all_columns) & (down * entries + entry < grid.all_entries)
        origin = divide64(i64(across) * grid.columns * h.down, h.up)[0]
        newest, phase = divide64(output * h.down, h.up)
        length = select(has_work, h.longest_phase - (phase >= h.longest_phases), 0)
        sample = shared + ((i32(newest - origin) + grid.chunk - 1 - group) * entries + entry) * pitch

        sums, totals, tap_step = registers(reals, dtype), registers(reals, dtype), h.up.value * h.step
        for i in unrolled(reals):
            sums[i] = totals[i] = 0
        for first in range(i32(0), h.longest_phase, grid.chunk):
            load_samples(shared, x, grid, down * entries, origin - (first + grid.chunk - 1))
            sync_block()
            count = divide(max(min(grid.chunk, length - first) - group + groups - 1, 0), grid.groups)[0]
            tap = h.data + (phase * h.step + (first + group) * tap_step)
            accumulate(sums, sample, groups * entries * pitch, tap, groups * tap_step, count)
            if h.longest_phase > grid.chunk:
                compensate(totals, sums, reals)
            sync_block()
        for i in unrolled(reals):
            totals[i] += sums[i]

        target = result.data + (offset_of(result.batch, down * entries + entry) + output * result.step)
        place = select(grid.splits_batch, i64(down * entries + entry), output)
        row_step, count = result.row_step, select(has_work, grid.full_rows + (place < grid.rest), 0)
        if groups > 1:
            move(shared + thread_index() * pitch, totals, reals)
            sync_block()
            store_shared_sums(shared + thread_index() * pitch, grid, group, target, row_step, count)
        else:
            for row in unrolled(rows):
                if row < count:
                    move(target, totals + row * parts, parts)
                target = pinned(target + row_step)

    return kernel
