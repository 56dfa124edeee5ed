"""repeat_interleave. Each block fills one tile of the result, so no count is too small or too large for it."""

from typing import Any

from numba import cuda

from ..device.arithmetic import divide, divide_wide, i32, i64, unrolled
from ..device.declare import device_function
from ..device.memory import move, registers, shared_memory, stepped
from ..device.threads import block_index, count_lanes, sync_block, thread_index
from ..plan.repeat import SCAN_SHARED_BYTES, THREADS, Counts, Repeat, Split, Units
from .prefix_sum import check_total, chunk_scanner

_BOUNDS = SCAN_SHARED_BYTES // 8 - 2  # two int64 in shared memory, past what the scan uses
_FUSED_ENDS = SCAN_SHARED_BYTES // 4


def _locator(axes: int, words: int) -> device_function:
    @device_function
    def locate(array: Units, first: int, offset: int) -> Any:
        """The unit with the flat index `first + offset`."""
        if axes == 0:
            return stepped(array.data + first * words, offset * words)
        index, place = first + offset, i64(0)
        for axis in unrolled(axes - 1):
            index, position = divide_wide(index, array.sizes[axis])
            place += position * array.steps[axis]
        return array.data + (place + index * array.steps[axes - 1])

    return locate


def _row_finder(config: Repeat) -> device_function:
    rows_are_units, divide_in_tile = config.rows_are_units, divide_wide if config.wide else divide

    @device_function
    def row_and_column(unit: int, row: Split) -> tuple[int, int]:
        return (unit, unit * 0) if rows_are_units else divide_in_tile(unit, row.in_tile)  # type: ignore[no-any-return]

    return row_and_column


def repeat_evenly(config: Repeat) -> Any:
    word, words, lanes, vectors = config.word, config.words, config.lanes, config.vectors
    in_source, in_target = _locator(config.source_axes, words), _locator(config.target_axes, words)
    narrowed, divide_in_tile = (i64, divide_wide) if config.wide else (i32, divide)
    row_and_column, rows_are_units = _row_finder(config), config.rows_are_units
    vector_words, all_words, tile = lanes * words, vectors * lanes * words, THREADS * vectors * lanes

    @cuda.jit
    def kernel(source: Units, target: Units, units: int, row: Split, repeats: Split) -> None:
        start = i64(block_index()) * tile
        count = i32(min(units - start, tile))
        first_row, first_column = (start, i64(0)) if rows_are_units else divide_wide(start, row.of_tile)
        source_row, first_copy = divide_wide(first_row, repeats.of_tile)
        source_start = source_row * row.of_tile.value

        def source_of(unit: int) -> Any:
            rows, column = row_and_column(narrowed(first_column) + unit, row)
            source_rows = divide_in_tile(narrowed(first_copy) + rows, repeats.in_tile)[0]
            return in_source(source, source_start, source_rows if rows_are_units else source_rows * row.in_tile.value + column)

        in_vectors = count - count % lanes
        if in_vectors > 0:
            data = registers(all_words, word)
            for vector in unrolled(vectors):
                first = min((vector * THREADS + thread_index()) * lanes, in_vectors - lanes)
                for lane in unrolled(lanes):
                    move(data + (vector * lanes + lane) * words, source_of(first + lane), words)
            for vector in unrolled(vectors):
                first = (vector * THREADS + thread_index()) * lanes
                if first < in_vectors:
                    move(in_target(target, start, first), data + vector * vector_words, vector_words)
        if lanes > 1 and in_vectors + thread_index() < count:
            move(in_target(target, start, in_vectors + thread_index()), source_of(in_vectors + thread_index()), words)

    return kernel


@device_function
def _owner(ends: Any, position: int, low: int, high: int) -> int:
    """The first count from `low` on that ends after `position`, or else `high`."""
    while low < high:
        middle = low + ((high - low) >> 1)
        low, high = (low, middle) if ends[middle] > position else (middle + 1, high)
    return low


@device_function
def _owner_by_warp(ends: Any, position: int, length: int) -> int:
    """`_owner` among all counts. The 32 lanes probe at once, since each step waits for memory."""
    low = length * 0
    while length > 1:
        step = (length + 31) >> 5
        probe = (thread_index() % 32 + 1) * step - 1
        skipped = step * count_lanes(probe < length - 1 and ends[low + probe] <= position)
        low, length = low + skipped, min(step, length - skipped)
    return low


def repeat_by_counts(config: Repeat) -> Any:
    word, words, lanes, vectors = config.word, config.words, config.lanes, config.vectors
    in_source, in_target = _locator(config.source_axes, words), _locator(config.target_axes, words)
    narrowed, divide_in_tile, index_type = (i64, divide_wide, "int64") if config.wide else (i32, divide, "int32")
    row_and_column, has_outer_axes, gives_indices = _row_finder(config), config.has_outer_axes, config.gives_indices
    vector_words, all_words, per_pass = lanes * words, vectors * lanes * words, THREADS * vectors * lanes
    scan_chunk = chunk_scanner(config.fused_items or 1)

    @device_function
    def scanned_here(counts: Counts, unused: Any) -> Any:
        ends = shared_memory("int32") + _FUSED_ENDS
        check_total(counts, scan_chunk(counts, i64(0), i64(0), ends))
        sync_block()
        return ends

    @device_function
    def scanned_before(counts: Counts, ends: Any) -> Any:
        return ends

    find_ends = scanned_here if config.fused_items else scanned_before

    @cuda.jit
    def kernel(source: Units, target: Units, units: int, row: Split, total: Split, counts: Counts, given_ends: Any, passes: int) -> None:
        ends, length = find_ends(counts, given_ends), narrowed(counts.length)
        start = i64(block_index()) * (passes * per_pass)
        count = i32(min(units - start, passes * per_pass))
        first_row, first_column = divide_wide(start, row.of_tile)
        first_outer, first_position = divide_wide(first_row, total.of_tile) if has_outer_axes else (i64(0), first_row)

        def place_of(unit: int) -> tuple[int, int, int]:
            """Before the repeated axis (from the tile's start), along it, and behind it."""
            rows, column = row_and_column(narrowed(first_column) + unit, row)
            position = narrowed(first_position) + rows
            outer, position = divide_in_tile(position, total.in_tile) if has_outer_axes else (narrowed(0), position)
            return outer, position, column

        def fetch(to: Any, outer: int, owner: int, column: int) -> None:
            if gives_indices:
                to[0] = owner
            else:
                source_row = (first_outer + outer) * length + owner if has_outer_axes else i64(owner)
                move(to, in_source(source, source_row * row.in_tile.value, column), words)

        # Two warps find the first and the last count that the tile draws on.
        bounds, warp = shared_memory("int64") + _BOUNDS, thread_index() // 32
        if warp < 2:
            position = place_of(warp * (count - 1))[1]
            if place_of(count - 1)[0] > 0:  # the tile wraps round, so it may draw on any
                position = warp * (total.in_tile.value - 1)
            found = _owner_by_warp(ends, position, length)
            if thread_index() % 32 == 0:
                bounds[warp] = found
        sync_block()
        low, high = narrowed(bounds[0]), narrowed(bounds[1])

        in_vectors = count - count % lanes
        data, positions, owners = registers(all_words, word), registers(vectors, index_type), registers(vectors, index_type)
        for own in range(thread_index() * lanes, in_vectors, per_pass):
            # One binary search for the first unit of each vector, all in step so that their loads overlap.
            for vector in unrolled(vectors):
                positions[vector] = place_of(min(own + vector * THREADS * lanes, in_vectors - lanes))[1]
                owners[vector] = low
            remaining = high - low + 1
            while remaining > 1:
                half = remaining >> 1
                for vector in unrolled(vectors):
                    owners[vector] += half if ends[owners[vector] + half - 1] <= positions[vector] else 0
                remaining -= half

            # Later units of a vector mostly have the same owner, or the next.
            for vector in unrolled(vectors):
                owner = owners[vector]
                end = ends[owner]
                for lane in unrolled(lanes):
                    outer, position, column = place_of(min(own + vector * THREADS * lanes, in_vectors - lanes) + lane)
                    if lane > 0:
                        wrapped = has_outer_axes and position == 0
                        if wrapped or position >= end:
                            owner = low if wrapped else min(owner + 1, high)
                            end = ends[owner]
                            if position >= end:
                                owner = _owner(ends, position, owner, high)
                                end = ends[owner]
                    fetch(data + (vector * lanes + lane) * words, outer, owner, column)
            for vector in unrolled(vectors):
                first = own + vector * THREADS * lanes
                if first < in_vectors:
                    move(in_target(target, start, first), data + vector * vector_words, vector_words)

        if lanes > 1 and in_vectors + thread_index() < count:
            outer, position, column = place_of(in_vectors + thread_index())
            fetch(in_target(target, start, in_vectors + thread_index()), outer, _owner(ends, position, low, high), column)

    return kernel
