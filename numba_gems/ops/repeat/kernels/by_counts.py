"""repeat_interleave with an array of counts. Each block fills one tile of the result, so no count is too large for it.

A block first tabulates, in shared memory, the source row of each row in its tile. Then it gathers.
"""

from numba_gems.core.params import FastDivmod, Pointer
from numba_gems.core.program import KernelFunction
from numba_gems.device import cuda
from numba_gems.device.arithmetic import divide, divide64, i32, i64, select, unrolled
from numba_gems.device.declare import device_function
from numba_gems.device.memory import move, registers, shared_memory, viewed_as
from numba_gems.device.threads import block_index, count_lanes, from_nearest_lower_lane, sync_block, thread_index

from .evenly import THREADS, RepeatConfig, TileDivmod, UnitArray, locator, row_finder
from .prefix_sum import SCAN_SHARED_BYTES, RepeatCounts, block_scanner

SEGMENT = 128  # rows of a tile's table that one warp completes at a time
_BOUNDS = SCAN_SHARED_BYTES // 8 - 2  # two int64 in shared memory, past what the scan uses


@device_function
def owner_of(ends: Pointer, position: int, low: int, high: int) -> int:
    """The first count from `low` on that ends after `position`, or else `high`."""
    while low < high:
        middle = low + ((high - low) >> 1)
        low, high = (low, middle) if ends[middle] > position else (middle + 1, high)
    return low


@device_function
def owner_by_warp(ends: Pointer, position: int, length: int) -> int:
    """`owner_of` among all counts. The 32 lanes probe at once, since each step waits for memory."""
    low = length * 0
    while length > 1:
        step = (length + 31) >> 5
        probe = (thread_index() % 32 + 1) * step - 1
        skipped = step * count_lanes(probe < length - 1 and ends[low + probe] <= position)
        low, length = low + skipped, min(step, length - skipped)
    return low


@device_function
def _spread_marks(table: Pointer, rows: int) -> None:
    """Replace each zero by the last mark before it. Every SEGMENT begins with a mark, so warps work alone."""
    entries = registers(4, "int32")
    for segment in range(thread_index() // 32 * SEGMENT, rows, THREADS // 32 * SEGMENT):
        own = table + (segment + thread_index() % 32 * 4)
        move(entries, own, 4)
        last = from_nearest_lower_lane(max(max(entries[0], entries[1]), max(entries[2], entries[3])))
        for i in unrolled(4):
            last = entries[i] = max(last, entries[i])
        move(own, entries, 4)


def _tabulator(config: RepeatConfig) -> device_function:
    as_index, divide_in_tile = (i64, divide64) if config.wide else (i32, divide)
    has_outer_axes, may_mark = config.has_outer_axes, not config.wide

    @device_function
    def unwrapped(index: int, period: FastDivmod) -> tuple[int, int]:
        return divide_in_tile(index, period) if has_outer_axes else (as_index(0), index)

    @device_function
    def tabulate(table: Pointer, ends: Pointer, first: int, rows: int, total: FastDivmod, length: FastDivmod) -> None:
        """For the `rows` from position `first`. Both kinds of row are numbered on across the outer axes."""
        bounds, warp = shared_memory("int64") + _BOUNDS, thread_index() // 32
        if warp < 2:
            outer, position = unwrapped(first + warp * (rows - 1), total)
            found = outer * length.value + owner_by_warp(ends, position, length.value)
            if thread_index() % 32 == 0:
                bounds[warp] = found
        if may_mark and rows > THREADS:
            zeros = registers(4, "int32")
            zeros[0] = zeros[1] = zeros[2] = zeros[3] = 0
            for row in range(thread_index() * 4, (rows - 1 | SEGMENT - 1) + 1, THREADS * 4):
                move(viewed_as(table, "int32") + row, zeros, 4)
        sync_block()
        low, high = as_index(bounds[0]), as_index(bounds[1])

        if may_mark and rows > THREADS and 2 < high - low < 4 * rows:
            # Each count marks the row where its copies begin.
            for source in range(low + thread_index(), high + 1, THREADS):
                outer, owner = unwrapped(source, length)
                origin = outer * total.value - first
                mark = max(origin + select(owner > 0, ends[max(owner - 1, 0)], 0), 0)
                while mark < min(origin + ends[owner], rows):
                    table[mark] = source
                    mark = (mark | SEGMENT - 1) + 1
            sync_block()
            _spread_marks(viewed_as(table, "int32"), rows)
        else:  # there are few rows, few counts, or many zeros among the counts
            if high >= length.value:
                low, high = as_index(0), length.value - 1
            for row in range(thread_index(), rows, THREADS):
                outer, position = unwrapped(first + row, total)
                table[row] = outer * length.value + owner_of(ends, position, low, high)
        sync_block()

    return tabulate


def repeat_by_counts(config: RepeatConfig) -> KernelFunction:
    word, words, vector_units, vectors = config.word, config.words, config.vector_units, config.vectors
    in_source, in_target = (locator(axes, words, config.wide) for axes in (config.source_axes, config.target_axes))
    as_index, index_type = (i64, "int64") if config.wide else (i32, "int32")
    row_and_column, tabulate, scan_here = row_finder(config), _tabulator(config), block_scanner(config.fused_items)
    has_outer_axes, gives_indices, rows_are_units = config.has_outer_axes, config.gives_indices, config.rows_are_units
    vector_words, all_words, per_pass = (
        vector_units * words,
        vectors * vector_units * words,
        THREADS * vectors * vector_units,
    )
    table_place = (SCAN_SHARED_BYTES + 4 * THREADS * config.fused_items) // (8 if config.wide else 4)

    @cuda.jit
    def kernel(
        source: UnitArray,
        target: UnitArray,
        units: int,
        row: TileDivmod,
        total: TileDivmod,
        counts: RepeatCounts,
        length: TileDivmod,
        ends: Pointer,
        tile: int,
    ) -> None:
        start = i64(block_index()) * tile
        count = i32(min(units - start, tile))
        first_row, first_column = (start, i64(0)) if rows_are_units else divide64(start, row.of_tile)
        first_outer, first_position = divide64(first_row, total.of_tile) if has_outer_axes else (i64(0), first_row)
        rows = i32(row_and_column(as_index(first_column) + count - 1, row)[0]) + 1
        table = shared_memory(index_type) + table_place
        tabulate(table, scan_here(counts, ends), as_index(first_position), rows, total.in_tile, length.in_tile)

        def fetch(to: Pointer, source_row: int, column: int) -> None:
            if gives_indices:
                to[0] = source_row
            else:
                first = (first_outer * counts.length + source_row) * (1 if rows_are_units else row.in_tile.value)
                move(to, in_source(source, first, column), words)

        in_vectors = count - count % vector_units
        data, source_rows = registers(all_words, word), registers(vector_units, index_type)
        for own in range(thread_index() * vector_units, in_vectors, per_pass):
            for vector in unrolled(vectors):
                first = min(own + vector * THREADS * vector_units, in_vectors - vector_units)
                if rows_are_units:
                    move(source_rows, table + first, vector_units)
                for item in unrolled(vector_units):
                    at, column = row_and_column(as_index(first_column) + first + item, row)
                    fetch(
                        data + (vector * vector_units + item) * words,
                        source_rows[item] if rows_are_units else table[at],
                        column,
                    )
            for vector in unrolled(vectors):
                first = own + vector * THREADS * vector_units
                if first < in_vectors:
                    move(in_target(target, start, first), data + vector * vector_words, vector_words)

        if vector_units > 1 and in_vectors + thread_index() < count:
            at, column = row_and_column(as_index(first_column) + in_vectors + thread_index(), row)
            fetch(in_target(target, start, in_vectors + thread_index()), table[at], column)

    return kernel
