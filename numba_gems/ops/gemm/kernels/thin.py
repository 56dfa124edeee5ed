"""The kernel for GEMMs with a short M, N or K, such as dot, matrix-vector and outer products.

There is little to reuse, so each thread loads its operands straight into registers and keeps a small tile of
accumulators. Several threads of a block may share a tile's K, and then add their accumulators pairwise.
"""

from typing import NamedTuple

from numba_gems.core.matrix import Bounds, View
from numba_gems.core.params import FastDivmod, Pointer, Registers
from numba_gems.core.program import KernelFunction
from numba_gems.device import cuda
from numba_gems.device.arithmetic import divide, i32, inside, unrolled
from numba_gems.device.declare import device_function
from numba_gems.device.dependent_launch import griddep_wait
from numba_gems.device.memory import load_if, pinned, registers, shared_memory, stepped
from numba_gems.device.reduction import compensate
from numba_gems.device.threads import block_index, sync_block, thread_index
from numba_gems.device.views import offset_of

from .epilogue import EpilogueConfig, EpilogueParams
from .register_tile import tile_steps

THREADS = 256
_EARLY_TERMS = 4  # that a thread has the registers to load before its sums, which hides their latency


class Fragment(NamedTuple):
    """A thread's rows of one operand. They come in runs, spread out so that neighbouring threads get adjacent runs."""

    rows: int
    run: int
    row_vector: int  # the rows that one load takes
    k_vector: int  # or its values of K


class ThinConfig(NamedTuple):
    dtype: str
    left: Fragment
    right: Fragment
    chunk: int  # adjacent values of K that go to one thread
    chunks: int  # that a thread has in flight
    epilogue: EpilogueConfig
    compensates: bool
    has_remainder: bool  # of K, beyond its last whole chunk
    has_bounds: bool  # the right operand's rows are windows of a signal, and may reach into its padding


class ThinGrid(NamedTuple):
    """Tiles are numbered by matrix, row and column. Blocks are numbered by split, and then by their tiles."""

    batches: int
    m: int
    n: int
    k: int
    down: FastDivmod  # tiles
    across: FastDivmod
    blocks: FastDivmod  # of one split
    split_k: int  # the K of one split
    k_threads: FastDivmod  # that share a tile
    k_distance: FastDivmod  # between two of them, in threads
    block_tiles: int


class Signal(NamedTuple):
    """Where the right operand has bounds."""

    windows: FastDivmod
    bounds: Bounds  # with a window's K as its taps


def _loader(fragment: Fragment, chunk: int, has_bounds: bool = False) -> tuple[device_function, ...]:
    rows, run, row_vector, k_vector = fragment

    @device_function
    def row_of(tile: int, tiles: FastDivmod, i: int) -> int:
        return (tile + i // run * tiles.value) * run + i % run

    @device_function
    def locate(offsets: Registers, view: View, batch: int, tile: int, tiles: FastDivmod, size: int) -> None:
        """A row beyond the operand reads its last one instead."""
        for i in unrolled(rows // row_vector):
            row = min(row_of(tile, tiles, i * row_vector), size - row_vector)
            offsets[i] = offset_of(view.batch, batch) + offset_of(view.rows, row)

    @device_function
    def index_of(row: int, k: int) -> int:
        return k * rows + row if row_vector > 1 else row * chunk + k

    vector = row_vector * k_vector

    @device_function
    def load(values: Registers, view: View, offsets: Registers, first: int, padding: tuple[Registers, Bounds]) -> None:
        """With `load_if`, because the compiler would delay a plain load until its use."""
        step, (corners, bounds) = view.columns.steps[0], padding
        for i in unrolled(rows // row_vector):
            row = pinned(view.data + offsets[i])
            start = stepped(row, first) if k_vector > 1 else pinned(row + first * step)
            for j in unrolled(chunk // k_vector):
                source = start + j * k_vector if k_vector > 1 else start + j * step
                is_real = not has_bounds or inside(corners[i] + (first + j) * bounds.dilation, bounds.size)
                load_if(values + index_of(i * row_vector, j * k_vector), source, vector, is_real)

    return row_of, locate, index_of, load


@device_function
def add_pairwise(acc: Registers, count: int, shared: Pointer, grid: ThinGrid, member: int) -> None:
    """Into the accumulators of each tile's first thread. The whole block must call it."""
    own, half = shared + thread_index(), grid.k_threads.value >> 1
    while half > 0:
        if inside(member - half, half):
            for i in unrolled(count):
                own[i * THREADS] = acc[i]
        sync_block()
        if member < half:
            for i in unrolled(count):
                acc[i] += own[i * THREADS + half * grid.k_distance.value]
        half >>= 1


def gemm_thin(config: ThinConfig) -> KernelFunction:
    dtype, _, _, chunk, chunks, epilogue, compensates, has_remainder, has_bounds = config
    row_of, locate_left, left_index, load_left = _loader(config.left, chunk)
    column_of, locate_right, right_index, load_right = _loader(config.right, chunk, has_bounds)
    tile_m, tile_n, accumulator_type = config.left.rows, config.right.rows, epilogue.accumulator_type
    fetch, store = tile_steps(epilogue, tile_m, tile_n)
    count, left_count, right_count = tile_m * tile_n, chunks * chunk * tile_m, chunks * chunk * tile_n

    @device_function
    def multiply(acc: Registers, a: Registers, b: Registers) -> None:
        for k in unrolled(chunk):
            for i in unrolled(count):
                acc[i] += a[left_index(i // tile_n, k)] * b[right_index(i % tile_n, k)]

    load_one_left = _loader(config.left._replace(k_vector=1), 1)[-1]
    load_one_right = _loader(config.right._replace(k_vector=1), 1, has_bounds)[-1]

    @cuda.jit
    def kernel(left: View, right: View, output: EpilogueParams, grid: ThinGrid, signal: Signal) -> None:
        split, block = divide(block_index(), grid.blocks)
        rest, inner = divide(thread_index(), grid.k_distance)
        outer, member = divide(rest, grid.k_threads)
        rest, column = divide(block * grid.block_tiles + outer + inner, grid.across)
        batch, row = divide(rest, grid.down)
        left_offsets, right_offsets = registers(tile_m, "int64"), registers(tile_n, "int64")
        locate_left(left_offsets, left, batch, row, grid.down, grid.m)
        locate_right(right_offsets, right, batch, column, grid.across, grid.n)

        a, b = registers(left_count, dtype), registers(right_count, dtype)
        acc, totals = registers(count, accumulator_type), registers(count, accumulator_type)
        for i in unrolled(count):
            acc[i] = totals[i] = 0
        exists, stride = batch < grid.batches, grid.k_threads.value * chunk
        whole_k = grid.k - grid.k % chunk
        stop = min((split + 1) * grid.split_k, whole_k) if exists else i32(0)
        rows, columns = registers(tile_m, "int32"), registers(tile_n, "int32")
        for i in unrolled(tile_m):
            rows[i] = row_of(row, grid.down, i)
        for j in unrolled(tile_n):
            columns[j] = column_of(column, grid.across, j)
        extra, corners = registers(count, accumulator_type), registers(tile_n, "int32")
        for j in unrolled(tile_n if has_bounds else 0):
            window = divide(min(columns[j], grid.n - 1), signal.windows)[1]
            corners[j] = window * signal.bounds.stride - signal.bounds.before
        padding = corners, signal.bounds
        place, stores = (split * grid.batches + batch, rows, columns), exists & (member == 0)
        griddep_wait()
        if count <= _EARLY_TERMS and stores:
            fetch(extra, output, place)
        for first in range(split * grid.split_k + member * chunk, stop, chunks * stride):
            for turn in unrolled(chunks):
                at = min(first + turn * stride, stop - chunk)
                load_left(a + turn * chunk * tile_m, left, left_offsets, at, padding)
                load_right(b + turn * chunk * tile_n, right, right_offsets, at, padding)
            for turn in unrolled(chunks):
                if first + turn * stride < stop:
                    multiply(acc, a + turn * chunk * tile_m, b + turn * chunk * tile_n)
            if compensates:
                compensate(totals, acc, count)
        if has_remainder and exists and split == 0:
            for k in range(whole_k + member, grid.k, grid.k_threads.value):
                load_one_left(a, left, left_offsets, k, padding)
                load_one_right(b, right, right_offsets, k, padding)
                for i in unrolled(count):
                    acc[i] += a[i // tile_n] * b[i % tile_n]
        for i in unrolled(count if compensates else 0):
            acc[i] += totals[i]

        add_pairwise(acc, count, shared_memory(accumulator_type), grid, member)
        if stores:
            if count > _EARLY_TERMS:
                fetch(extra, output, place)
            store(acc, extra, output, place)

    return kernel
