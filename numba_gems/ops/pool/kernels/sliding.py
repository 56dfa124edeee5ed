"""Sliding extrema and sums along one axis, in a time that hardly depends on the window.

This is van Herk's and Gil and Werman's scheme with chunks of a fixed length, one in each thread's registers.
A window is a suffix of one chunk, the totals of some whole chunks, and a prefix of another. These are combined
from left to right, and nothing is subtracted: ties keep their order, and a NaN stays in its own windows.
"""

from typing import NamedTuple

from numba_gems.core.dtypes import compute_type
from numba_gems.core.params import Pointer
from numba_gems.core.program import KernelFunction
from numba_gems.device import cuda
from numba_gems.device.arithmetic import divide, i32, select, unrolled
from numba_gems.device.declare import device_function
from numba_gems.device.memory import registers, shared_memory
from numba_gems.device.reduction import beats
from numba_gems.device.threads import block_index, sync_block, thread_index

from .combining import combiner, identity_of
from .lines import LineAxis, Lines, line_finder, shifted
from .packed import as_word, word_combiner
from .sliding_io import loader, storer
from .sliding_layout import SlidingAxis, SlidingConfig, SlidingDivisor, SlidingOp, SlidingTile

Entry = tuple[float, int]  # a value and its index


class Entries(NamedTuple):
    """Values and their indices, in registers or in shared memory."""

    values: Pointer
    indices: Pointer


def _accessors(has_indices: bool) -> tuple[device_function, device_function]:
    @device_function
    def read(entries: Entries, at: int) -> Entry:
        return entries.values[at], entries.indices[at] if has_indices else i32(-1)

    @device_function
    def write(entries: Entries, at: int, entry: Entry) -> None:
        entries.values[at] = entry[0]
        if has_indices:
            entries.indices[at] = entry[1]

    return read, write


def _combiner(config: SlidingConfig) -> device_function:
    op, packed_type, has_indices = config.op, config.packed_type, config.op is SlidingOp.MAX_WITH_INDICES
    combine = word_combiner(op, packed_type) if packed_type else combiner(op, compute_type(config.dtype))

    @device_function
    def without_index(earlier: Entry, later: Entry) -> Entry:
        return combine(earlier[0], later[0]), earlier[1]

    @device_function
    def larger(earlier: Entry, later: Entry) -> Entry:
        wins = beats(later[0], earlier[0]) | (has_indices & (earlier[1] < 0))  # padding loses even a tie
        return select(wins, later[0], earlier[0]), select(wins, later[1], earlier[1])

    return without_index if op.is_sum or config.is_filter or packed_type else larger


def _window_steps(config: SlidingConfig) -> tuple[device_function, device_function]:
    """What a thread shares of its chunk, and how it then turns the chunk into the windows that start there."""
    chunk, value_type, identity = config.chunk, compute_type(config.dtype), identity_of(config.op, config.dtype)
    (read, write), combine = _accessors(config.op is SlidingOp.MAX_WITH_INDICES), _combiner(config)
    is_shared_already = config.interleaves
    if config.packed_type:
        identity = as_word(identity_of(config.op, config.packed_type), config.packed_type)

    @device_function
    def padding() -> Entry:
        value = registers(1, value_type)
        value[0] = identity
        return value[0], i32(-1)

    @device_function
    def share_prefixes(own: Entries, shared: Entries, at: int, total_at: int) -> None:
        """Each position gets the combination of those before it in its chunk."""
        prefix = read(own, 0)
        write(shared, at, padding())
        for i in unrolled(chunk - 1):
            write(shared, at + i + 1, prefix)
            prefix = combine(prefix, read(own, i + 1))
        write(shared, total_at, prefix)

    @device_function
    def from_prefixes(own: Entries, shared: Entries, at: int, total_at: int, total_step: int, kernel: int) -> None:
        whole, suffix = kernel // chunk, padding()
        for later in range(i32(1), whole):
            suffix = combine(suffix, read(shared, total_at + later * total_step))
        last_total = read(shared, total_at + whole * total_step)
        for back in unrolled(chunk):
            i = chunk - 1 - back
            suffix, prefix = combine(read(own, i), suffix), read(shared, at + kernel + i)
            if back < kernel % chunk:  # this window ends one chunk later
                prefix = combine(last_total, prefix)
            write(own, i, combine(suffix, prefix))

    @device_function
    def share_elements(own: Entries, shared: Entries, at: int, total_at: int) -> None:
        for i in unrolled(0 if is_shared_already else chunk):
            write(shared, at + i, read(own, i))

    @device_function
    def from_elements(own: Entries, shared: Entries, at: int, total_at: int, total_step: int, kernel: int) -> None:
        for tap in range(i32(1), kernel):
            for i in unrolled(chunk):
                write(own, i, combine(read(own, i), read(shared, at + tap + i)))

    return (share_prefixes, from_prefixes) if config.scans else (share_elements, from_elements)


def slide_along_axis(config: SlidingConfig) -> KernelFunction:
    chunk, value_type, interleaves = config.chunk, compute_type(config.dtype), config.interleaves
    load, store, line_offsets = loader(config), storer(config), line_finder(config.line_axes)
    (read, write), (share, take_windows) = _accessors(config.op is SlidingOp.MAX_WITH_INDICES), _window_steps(config)

    @device_function
    def to_shared(own: Entries, shared: Entries, at: int, step: int) -> None:
        for i in unrolled(chunk):
            write(shared, at + i * step, read(own, i))

    @device_function
    def from_shared(own: Entries, shared: Entries, at: int, step: int) -> None:
        for i in unrolled(chunk):
            write(own, i, read(shared, at + i * step))

    @cuda.jit
    def kernel(
        first_lines: Lines,
        line_axes: tuple[LineAxis, ...],
        axis: SlidingAxis,
        tile: SlidingTile,
        divisor: SlidingDivisor,
    ) -> None:
        rest, column = divide(thread_index(), tile.columns)
        row, own_chunk = divide(rest, tile.chunks)
        rest, block_column = divide(block_index(), tile.blocks_across)
        block_row, block_along = divide(rest, tile.blocks_along)
        phase, inner = divide(block_column * tile.columns.value + column, tile.inner_lines)
        outer = block_row * tile.rows + row
        is_active = (row < tile.rows) & (phase < axis.dilation) & (outer < tile.outer_lines)
        offsets = line_offsets(select(is_active, outer * tile.inner_lines.value + inner, 0), line_axes)
        lines, first_index = shifted(first_lines, offsets), i32(offsets[1])

        # Positions in the padded line: the tile's start, the end of its windows, and this thread's accesses.
        chunks, stored = tile.chunks.value, tile.stored_chunks * chunk * axis.dilation
        start = phase + block_along * stored
        stop, chunk_start = min(start + stored, axis.starts), start + own_chunk * chunk * axis.dilation
        first = start + own_chunk * axis.dilation if interleaves else chunk_start
        step = chunks * axis.dilation if interleaves else axis.dilation

        values = registers(chunk, value_type)
        indices = registers(chunk, "int32")
        own, shared = (
            Entries(values, indices),
            Entries(shared_memory(value_type), shared_memory("int32") + tile.indices),
        )
        line_at = column * tile.pitch + row * chunks * chunk
        chunk_at, total_at = line_at + own_chunk * chunk, tile.totals + thread_index()

        if is_active:
            load(values, indices, lines, first_index, first, step, axis, divisor)
        if interleaves:
            if is_active:
                to_shared(own, shared, line_at + own_chunk, chunks)
            sync_block()
            if is_active:
                from_shared(own, shared, chunk_at, 1)
        if is_active:
            share(own, shared, chunk_at, total_at)
        sync_block()
        if is_active & (chunk_start < stop):
            take_windows(own, shared, chunk_at, total_at, tile.columns.value, axis.kernel)
        if interleaves:
            sync_block()
            if is_active:
                to_shared(own, shared, chunk_at, 1)
            sync_block()
            if is_active:
                from_shared(own, shared, line_at + own_chunk, chunks)
        if is_active & (first < stop):
            store(values, indices, lines, first_index, first, step, stop, axis, divisor)

    return kernel
