"""The gradient of max pooling, one axis at a time, from the first to the last.

A thread owns a segment of a line, in shared memory. It reads each window that reaches the segment, and adds its
gradient to the position that its index names, so sums have one order and need no atomics. What the index says of
the later axes stays with that position for the next pass. Windows that chose one position agree on this, if their
indices came from pooling. If they do not, a flag is set, and `gather_after_conflict` computes the result anew.
"""

from typing import NamedTuple

from numba_gems.core.dtypes import DTYPES, compute_type, is_float
from numba_gems.core.images import IndexSpace, Strided
from numba_gems.core.params import FastDivmod, Pointer
from numba_gems.core.program import KernelFunction
from numba_gems.core.window import RuntimeAxis
from numba_gems.device import cuda
from numba_gems.device.arithmetic import divide, i32, i64, inside, select, unrolled
from numba_gems.device.declare import device_function
from numba_gems.device.memory import load_if, registers, shared_memory
from numba_gems.device.reduction import compensate
from numba_gems.device.threads import block_count, block_index, sync_warp, thread_index

from . import max_general
from .lines import LineAxis, Lines, line_finder, on_line, shifted

SEGMENT = 32  # positions; as many as a warp has lanes, for the transposed stores
THREADS = 64
PITCH = THREADS + 1  # between a thread's positions in shared memory, so that both ways to read them suit the banks
HEADER_BYTES = 16 * THREADS  # for each segment, its line's offset in the target and its start
_UNROLL = 8


class ScatterConfig(NamedTuple):
    dtype: str
    index_dtype: str
    is_last: bool  # no later axis needs indices
    transposes: bool  # a warp stores one segment at a time, since the target's lines are contiguous
    line_axes: int


class ScatterAxis(NamedTuple):
    size: int
    span: int
    stride: FastDivmod
    before: int
    dilation: FastDivmod
    output: int
    pitch: FastDivmod  # what a step along this axis adds to an index
    reaching: FastDivmod  # no more windows reach one segment


class ScatterGrid(NamedTuple):
    """Threads are numbered as (outer lines, segments, inner lines)."""

    total: int
    segments: FastDivmod
    inner_lines: FastDivmod


def _segment_adder(config: ScatterConfig) -> device_function:
    value_type, index_type, is_last = compute_type(config.dtype), config.index_dtype, config.is_last
    compensates = is_float(config.dtype)

    @device_function
    def add_windows(sums: Pointer, rests: Pointer, lines: Lines, start: int, length: int, axis: ScatterAxis) -> bool:
        """Returns whether two windows disagreed."""
        source, source_indices, reaching = lines.source, lines.source_indices, axis.reaching.value
        first = divide(max(start + axis.before - axis.span + axis.stride.value, 0), axis.stride)[0]
        stop = min(first + reaching, axis.output)
        # Windows are taken in the order of their numbers modulo `reaching`, so neighbours read the same ones at once.
        turn = divide(first, axis.reaching)[1]
        low, extent = start * axis.pitch.value, length * axis.pitch.value
        windows, indices = registers(_UNROLL, "int32"), registers(_UNROLL, index_type)
        gradients, total = registers(_UNROLL, value_type), registers(2, value_type)
        previous, has_conflict = i32(-1), False
        total[1] = 0
        for batch in range(i32(0), reaching, _UNROLL):
            for i in unrolled(_UNROLL):
                window = first - turn + batch + i + select(batch + i < turn, reaching, 0)
                exists = (window < stop) & (batch + i < reaching)
                load_if(indices + i, on_line(source_indices, window), 1, exists)
                windows[i] = select(exists, window, -1)
            for i in unrolled(_UNROLL):
                is_here = (windows[i] >= 0) & (indices[i] >= low) & (indices[i] < low + extent)
                load_if(gradients + i, on_line(source, windows[i]), 1, is_here)
                windows[i] = select(is_here, windows[i], -1)
            for i in unrolled(_UNROLL):
                if windows[i] >= 0:
                    index = i32(indices[i]) - low
                    position, rest = (index, i32(0)) if is_last else divide(index, axis.pitch)
                    tap = start + position + axis.before - windows[i] * axis.stride.value
                    if inside(tap, axis.span) & (divide(max(tap, 0), axis.dilation)[1] == 0):
                        at = position * PITCH
                        if compensates:  # what was rounded away is kept while the position stays the same
                            total[0], total[1] = sums[at], select(at == previous, total[1], 0) + gradients[i]
                            compensate(total, total + 1, 1)
                            sums[at], previous = total[0], at
                        else:
                            sums[at] += gradients[i]
                        if not is_last:
                            has_conflict |= (rests[at] >= 0) & (rests[at] != rest)
                            rests[at] = rest
        return has_conflict

    return add_windows


def scatter_along_axis(config: ScatterConfig) -> KernelFunction:
    value_type, is_last, transposes = compute_type(config.dtype), config.is_last, config.transposes
    add_windows, line_offsets = _segment_adder(config), line_finder(config.line_axes)
    value_words = DTYPES[value_type].itemsize // 4
    sums_at, rests_at = HEADER_BYTES // 4 // value_words, HEADER_BYTES // 4 + SEGMENT * PITCH * value_words

    @device_function
    def store(lines: Lines, offset: int, start: int, position: int, thread: int) -> None:
        """A line has the same offset in the target and in its indices."""
        own, at = shifted(lines, (offset, offset, offset, offset)), position * PITCH + thread
        on_line(own.target, start + position)[0] = shared_memory(value_type)[sums_at + at]
        if not is_last:
            on_line(own.target_indices, start + position)[0] = shared_memory("int32")[rests_at + at]

    @cuda.jit
    def kernel(
        lines: Lines, line_axes: tuple[LineAxis, ...], axis: ScatterAxis, grid: ScatterGrid, conflict_flag: Pointer
    ) -> None:
        thread = thread_index()
        number = block_index() * THREADS + thread
        rest, inner = divide(min(number, grid.total - 1), grid.inner_lines)
        outer, segment = divide(rest, grid.segments)
        offsets, start = line_offsets(outer * grid.inner_lines.value + inner, line_axes), segment * SEGMENT
        length = select(number < grid.total, min(axis.size - start, SEGMENT), 0)
        sums, rests = shared_memory(value_type) + (sums_at + thread), shared_memory("int32") + (rests_at + thread)
        for first in range(i32(0), length, _UNROLL):
            for i in unrolled(_UNROLL):
                sums[(first + i) * PITCH] = 0
                if not is_last:
                    rests[(first + i) * PITCH] = -1
        if add_windows(sums, rests, shifted(lines, offsets), start, length, axis):
            conflict_flag[0] = 1

        if transposes:
            header, lane = shared_memory("int64"), thread % 32
            header[thread], header[THREADS + thread] = offsets[2], select(length > 0, start, axis.size)
            sync_warp()
            for owner in range(thread - lane, thread - lane + 32):
                start = i32(header[THREADS + owner])
                if start + lane < axis.size:
                    store(lines, header[owner], start, lane, owner)
        else:
            for position in range(i32(0), length):
                store(lines, offsets[2], start, position, thread)

    return kernel


def gather_after_conflict(config: max_general.MaxPoolConfig) -> KernelFunction:
    gather, threads = max_general.gradient_gatherer(config), max_general.THREADS

    @cuda.jit
    def kernel(
        image: Strided,
        pooled: Strided,
        indices: Strided,
        space: IndexSpace,
        axes: tuple[RuntimeAxis, ...],
        conflict_flag: Pointer,
    ) -> None:
        if conflict_flag[0] != 0:
            for index in range(i64(block_index()) * threads + thread_index(), space.total, block_count() * threads):
                gather(index, image, pooled, indices, space, axes)

    return kernel
