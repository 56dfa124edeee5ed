"""repeat_interleave with one count. Each block fills one tile of the result."""

from typing import NamedTuple

from numba_gems.core.params import FastDivmod, Pointer
from numba_gems.core.program import KernelFunction
from numba_gems.device import cuda
from numba_gems.device.arithmetic import divide, divide64, i32, i64, unrolled
from numba_gems.device.declare import device_function
from numba_gems.device.memory import move, registers, stepped
from numba_gems.device.threads import block_index, thread_index

THREADS = 256


class RepeatConfig(NamedTuple):
    """What a variant is compiled for."""

    word: str  # a unit is `words` of this type
    words: int
    vector_units: int  # units that a thread gathers into one store
    vectors: int  # stores for which a thread has loads in flight
    wide: bool  # indices within a tile, or into a strided array, are 64-bit
    rows_are_units: bool
    source_axes: int  # after merging, and 0 if contiguous
    target_axes: int
    has_outer_axes: bool = False
    gives_indices: bool = False
    fused_items: int = 0  # if not 0, each block scans all counts itself, this many a thread


class UnitArray(NamedTuple):
    """An array whose units a kernel finds by their flat index. Axes are innermost first, steps in words."""

    data: Pointer
    sizes: tuple[FastDivmod, ...]
    steps: tuple[int, ...]


class TileDivmod(NamedTuple):
    """A number to divide by: once for a tile, in 64 bits, and then within it."""

    of_tile: FastDivmod
    in_tile: FastDivmod


def locator(axes: int, words: int, wide: bool) -> device_function:
    as_index, divide_index = (i64, divide64) if wide else (i32, divide)

    @device_function
    def locate(array: UnitArray, first: int, offset: int) -> Pointer:
        """The unit with the flat index `first + offset`."""
        if axes == 0:
            return stepped(array.data + first * words, offset * words)
        index, place = as_index(first) + offset, as_index(0)
        for axis in unrolled(axes - 1):
            index, position = divide_index(index, array.sizes[axis])
            place += position * array.steps[axis]
        return stepped(array.data, place + index * array.steps[axes - 1])

    return locate


def row_finder(config: RepeatConfig) -> device_function:
    rows_are_units, divide_in_tile = config.rows_are_units, divide64 if config.wide else divide

    @device_function
    def row_and_column(unit: int, row: TileDivmod) -> tuple[int, int]:
        return (unit, unit * 0) if rows_are_units else divide_in_tile(unit, row.in_tile)

    return row_and_column


def repeat_evenly(config: RepeatConfig) -> KernelFunction:
    word, words, vector_units, vectors = config.word, config.words, config.vector_units, config.vectors
    in_source, in_target = (locator(axes, words, config.wide) for axes in (config.source_axes, config.target_axes))
    as_index, divide_in_tile = (i64, divide64) if config.wide else (i32, divide)
    row_and_column, rows_are_units = row_finder(config), config.rows_are_units
    vector_words, all_words, tile = (
        vector_units * words,
        vectors * vector_units * words,
        THREADS * vectors * vector_units,
    )

    @cuda.jit
    def kernel(source: UnitArray, target: UnitArray, units: int, row: TileDivmod, repeats: TileDivmod) -> None:
        start = i64(block_index()) * tile
        count = i32(min(units - start, tile))
        first_row, first_column = (start, i64(0)) if rows_are_units else divide64(start, row.of_tile)
        source_row, first_copy = divide64(first_row, repeats.of_tile)
        source_start = source_row * row.of_tile.value

        def source_of(unit: int) -> Pointer:
            rows, column = row_and_column(as_index(first_column) + unit, row)
            source_rows = divide_in_tile(as_index(first_copy) + rows, repeats.in_tile)[0]
            return in_source(
                source, source_start, source_rows if rows_are_units else source_rows * row.in_tile.value + column
            )

        in_vectors = count - count % vector_units
        if in_vectors > 0:
            data = registers(all_words, word)
            for vector in unrolled(vectors):
                first = min((vector * THREADS + thread_index()) * vector_units, in_vectors - vector_units)
                for item in unrolled(vector_units):
                    move(data + (vector * vector_units + item) * words, source_of(first + item), words)
            for vector in unrolled(vectors):
                first = (vector * THREADS + thread_index()) * vector_units
                if first < in_vectors:
                    move(in_target(target, start, first), data + vector * vector_words, vector_words)
        if vector_units > 1 and in_vectors + thread_index() < count:
            move(in_target(target, start, in_vectors + thread_index()), source_of(in_vectors + thread_index()), words)

    return kernel
