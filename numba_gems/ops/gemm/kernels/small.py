"""The kernel for many small matrices, and for tall ones with a small N and K.

A block copies several whole matrices, or some rows of one, to shared memory. It multiplies them there, and copies the
results back, so that global memory is accessed in whole vectors whatever the matrices' sizes.
"""

from typing import NamedTuple

from numba_gems.core.params import FastDivmod, Pointer, Registers
from numba_gems.core.program import KernelFunction
from numba_gems.device import cuda
from numba_gems.device.arithmetic import divide, i32, select, unrolled
from numba_gems.device.declare import device_function
from numba_gems.device.dependent_launch import griddep_wait
from numba_gems.device.fragments import MMA_SYNC
from numba_gems.device.memory import cp_async_wait_all, registers, viewed_as
from numba_gems.device.threads import block_index, sync_block, thread_index

from .activations import activation_function
from .epilogue import EpilogueConfig, EpilogueParams, Term
from .small_staging import THREADS, Share, Staged, Staging, stager


class SmallConfig(NamedTuple):
    uses_mma: bool
    tile_m: int  # of a thread, or with mma.sync of a warp
    tile_n: int
    left: Staging
    right: Staging
    out: Staging
    terms: tuple[Staging, ...]
    reads_pairs: tuple[bool, bool]  # for each operand, whether mma.sync's two values of K are one aligned word
    epilogue: EpilogueConfig


class RowMap(NamedTuple):
    """The rows of an operand between two tiles, between a thread's own rows, and between an mma's groups of lanes."""

    tile: int
    own: int
    group: int


class SmallGrid(NamedTuple):
    batches: int
    k: int
    matrices: int  # of a block
    rows: int  # of a block
    row_blocks: FastDivmod
    down: FastDivmod  # tiles in a block's share of one matrix
    across: FastDivmod
    row_maps: tuple[RowMap, RowMap]


class MainLoop(NamedTuple):
    """The device functions of one main loop. A thread has `rows` x `columns` accumulators."""

    rows: int
    columns: int
    row_of: device_function
    column_of: device_function
    index_of: device_function
    multiply: device_function


# One operand in shared memory: its matrix, the array, the tile's number, the tiles' rows, and how many rows exist.
Side = tuple[Pointer, Staged, int, RowMap, int]


def _fma_loop(config: SmallConfig) -> MainLoop:
    tile_m, tile_n, accumulator_type = config.tile_m, config.tile_n, config.epilogue.accumulator_type

    @device_function
    def row_of(tile: int, row_map: RowMap, i: int) -> int:
        return tile * row_map.tile + i * row_map.own

    @device_function
    def read(values: Registers, count: int, side: Side, k: int) -> None:
        matrix, array, tile, row_map, rows = side
        for i in unrolled(count):
            values[i] = (matrix + min(row_of(tile, row_map, i), rows - 1) * array.row_stride)[k * array.column_stride]

    @device_function
    def multiply(acc: Registers, left: Side, right: Side, size_k: int) -> None:
        a, b = registers(tile_m, accumulator_type), registers(tile_n, accumulator_type)
        for k in range(size_k):
            read(a, tile_m, left, k)
            read(b, tile_n, right, k)
            for i in unrolled(tile_m * tile_n):
                acc[i] += a[i // tile_n] * b[i % tile_n]

    return MainLoop(tile_m, tile_n, row_of, row_of, device_function(lambda i, j: i * tile_n + j), multiply)


@device_function
def _fragment_row(tile: int, row_map: RowMap, i: int) -> int:
    return tile * row_map.tile + i * row_map.own + thread_index() % 32 // 4 * row_map.group


def _fragment_reader(extent: int, reads_pairs: bool, is_left: bool) -> device_function:
    @device_function
    def read(words: Registers, side: Side, first: int, size_k: int) -> None:
        """The fragments for 16 values of K, with zeros beyond `size_k`."""
        (matrix, array, tile, row_map, rows), lane = side, thread_index() % 32
        for half in unrolled(2):
            k = first + 8 * half + lane % 4 * 2
            mask = select(k + 1 < size_k, i32(-1), select(k < size_k, i32(0xFFFF), 0))
            for i in unrolled(extent // 8):
                row = viewed_as(matrix, "uint16") + min(_fragment_row(tile, row_map, i), rows - 1) * array.row_stride
                if reads_pairs:
                    word = viewed_as(row + min(k, size_k - 2), "int32")[0]
                else:
                    low, high = min(k, size_k - 1), min(k + 1, size_k - 1)
                    word = row[low * array.column_stride] | row[high * array.column_stride] << 16
                words[i // 2 * 4 + 2 * half + i % 2 if is_left else 2 * i + half] = word & mask

    return read


def _mma_loop(config: SmallConfig) -> MainLoop:
    tile_m, tile_n, mma = config.tile_m, config.tile_n, MMA_SYNC[config.left.dtype]
    read_left = _fragment_reader(tile_m, config.reads_pairs[0], True)
    read_right = _fragment_reader(tile_n, config.reads_pairs[1], False)
    left_words, right_words, across = tile_m // 4, tile_n // 4, tile_n // 8

    @device_function
    def column_of(tile: int, row_map: RowMap, j: int) -> int:
        return tile * row_map.tile + j // 2 * row_map.own + (j % 2 + thread_index() % 4 * 2) * row_map.group

    @device_function
    def index_of(i: int, j: int) -> int:
        return (i // 2 * across + j // 2) * 4 + i % 2 * 2 + j % 2

    @device_function
    def multiply(acc: Registers, left: Side, right: Side, size_k: int) -> None:
        a, b = registers(left_words, "int32"), registers(right_words, "int32")
        for first in range(i32(0), size_k, 16):
            read_left(a, left, first, size_k)
            read_right(b, right, first, size_k)
            for i in unrolled(tile_m // 16 * across):
                mma(acc + 4 * i, a + i // across * 4, b + i % across * 2)

    return MainLoop(tile_m // 8, tile_n // 4, _fragment_row, column_of, index_of, multiply)


@device_function
def _offset(array: Staged, matrix: int, row: int, column: int) -> int:
    return matrix * array.matrix_stride + row * array.row_stride + column * array.column_stride


def _term_functions(config: SmallConfig, number: int) -> tuple[device_function, device_function]:
    if number >= len(config.terms):
        return device_function(lambda term, share: None), device_function(lambda value, term, share, at: value)
    place, copy = stager(config.terms[number], is_load=True)

    @device_function
    def add(value: float, term: Term[Staged], share: Share, at: tuple[int, int, int]) -> float:
        return value + term.scale * place(term.view, share)[_offset(term.view, *at)]

    return device_function(lambda term, share: copy(term.view, share)), add


def gemm_small(config: SmallConfig) -> KernelFunction:
    (place_left, load_left), (place_right, load_right) = stager(config.left, True), stager(config.right, True)
    place_out, store_out = stager(config.out, is_load=False)
    (load_first, add_first), (load_second, add_second) = _term_functions(config, 0), _term_functions(config, 1)
    rows, columns, row_of, column_of, index_of, multiply = (_mma_loop if config.uses_mma else _fma_loop)(config)
    count, accumulator_type = rows * columns, config.epilogue.accumulator_type
    activate = activation_function(config.epilogue.activation, accumulator_type)
    tile_threads = 32 if config.uses_mma else 1

    @device_function
    def finish(value: float, output: EpilogueParams[Staged], share: Share, at: tuple[int, int, int]) -> float:
        value = add_second(add_first(output.alpha * value, output.terms[0], share, at), output.terms[1], share, at)
        return activate(value, *output.parameters)

    @cuda.jit
    def kernel(left: Staged, right: Staged, output: EpilogueParams[Staged], grid: SmallGrid) -> None:
        group, row_block = divide(block_index(), grid.row_blocks)
        first, top, size_n = group * grid.matrices, row_block * grid.rows, output.columns
        matrices, size_m = min(grid.matrices, grid.batches - first), min(grid.rows, output.rows - top)
        share, right_share = (first, matrices, top, size_m), (first, matrices, i32(0), size_n)
        griddep_wait()
        load_left(left, share)
        load_right(right, right_share)
        load_first(output.terms[0], share)
        load_second(output.terms[1], share)
        cp_async_wait_all()
        sync_block()

        acc, out = registers(count, accumulator_type), place_out(output.view, share)
        lefts, rights = place_left(left, share), place_right(right, right_share)
        tiles, (down, across) = matrices * grid.down.value * grid.across.value, grid.row_maps
        for tile in range(thread_index() // tile_threads, tiles, THREADS // tile_threads):
            rest, tile_column = divide(tile, grid.across)
            matrix, tile_row = divide(rest, grid.down)
            for i in unrolled(count):
                acc[i] = 0
            left_side = lefts + matrix * left.matrix_stride, left, tile_row, down, size_m
            right_side = rights + matrix * right.matrix_stride, right, tile_column, across, size_n
            multiply(acc, left_side, right_side, grid.k)
            # Rows and columns beyond the matrix repeat its last ones, so they store the same bits in the same place.
            for i in unrolled(rows):
                for j in unrolled(columns):
                    row, column = row_of(tile_row, down, i), column_of(tile_column, across, j)
                    at = matrix, min(row, size_m - 1), min(column, size_n - 1)
                    out[_offset(output.view, *at)] = finish(acc[index_of(i, j)], output, share, at)
        sync_block()
        store_out(output.view, share)

    return kernel
