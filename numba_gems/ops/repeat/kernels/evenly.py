"""repeat_interleave with one count. Each block fills one tile of the result."""

from typing import Any

from numba_gems.device import cuda
from numba_gems.device.arithmetic import divide, divide64, i32, i64, unrolled
from numba_gems.device.declare import device_function
from numba_gems.device.memory import move, registers, stepped
from numba_gems.device.threads import block_index, thread_index

from ..plan import THREADS, Repeat, Split, Units


def locator(axes: int, words: int) -> device_function:
    @device_function
    def locate(array: Units, first: int, offset: int) -> Any:
        """The unit with the flat index `first + offset`."""
        if axes == 0:
            return stepped(array.data + first * words, offset * words)
        index, place = first + offset, i64(0)
        for axis in unrolled(axes - 1):
            index, position = divide64(index, array.sizes[axis])
            place += position * array.steps[axis]
        return array.data + (place + index * array.steps[axes - 1])

    return locate


def row_finder(config: Repeat) -> device_function:
    rows_are_units, divide_in_tile = config.rows_are_units, divide64 if config.wide else divide

    @device_function
    def row_and_column(unit: int, row: Split) -> tuple[int, int]:
        return (unit, unit * 0) if rows_are_units else divide_in_tile(unit, row.in_tile)

    return row_and_column


def repeat_evenly(config: Repeat) -> Any:
    word, words, lanes, vectors = config.word, config.words, config.lanes, config.vectors
    in_source, in_target = locator(config.source_axes, words), locator(config.target_axes, words)
    narrowed, divide_in_tile = (i64, divide64) if config.wide else (i32, divide)
    row_and_column, rows_are_units = row_finder(config), config.rows_are_units
    vector_words, all_words, tile = lanes * words, vectors * lanes * words, THREADS * vectors * lanes

    @cuda.jit
    def kernel(source: Units, target: Units, units: int, row: Split, repeats: Split) -> None:
        start = i64(block_index()) * tile
        count = i32(min(units - start, tile))
        first_row, first_column = (start, i64(0)) if rows_are_units else divide64(start, row.of_tile)
        source_row, first_copy = divide64(first_row, repeats.of_tile)
        source_start = source_row * row.of_tile.value

        def source_of(unit: int) -> Any:
            rows, column = row_and_column(narrowed(first_column) + unit, row)
            source_rows = divide_in_tile(narrowed(first_copy) + rows, repeats.in_tile)[0]
            return in_source(
                source, source_start, source_rows if rows_are_units else source_rows * row.in_tile.value + column
            )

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
