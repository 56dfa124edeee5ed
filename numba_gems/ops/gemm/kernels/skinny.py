"""The tensor-core kernel for GEMMs with a few dozen rows or columns, whose time is mostly latency.

Each warp loads its fragments straight from global memory, all at once if it can. An mma pairs its operands' values of
K by their places, so any order of K will do, and a lane takes adjacent ones. Warps may share a tile's K.
"""

from typing import NamedTuple

from numba_gems.core.dtypes import DTYPES
from numba_gems.core.matrix import View
from numba_gems.core.params import Registers, Span
from numba_gems.core.program import KernelFunction
from numba_gems.device import cuda
from numba_gems.device.arithmetic import divide, i32, select, unrolled
from numba_gems.device.declare import device_function
from numba_gems.device.dependent_launch import griddep_wait, prefetch
from numba_gems.device.fragments import MMA_SYNC, as_tf32
from numba_gems.device.memory import load_if, move, pinned, registers, shared_memory, stepped, viewed_as
from numba_gems.device.threads import block_index, sync_block, thread_index
from numba_gems.device.views import offset_of

from .epilogue import EpilogueConfig, EpilogueParams, epilogue_steps
from .thin import ThinGrid

WARPS = 8
THREADS = 32 * WARPS
ROW_PADDING = 4  # of a tile's sums in shared memory, against bank conflicts


class LaneRows(NamedTuple):
    """A lane's adjacent rows of one operand. A warp has eight times as many."""

    rows: int
    row_vector: int  # the rows that one load takes
    k_vector: int  # or its values of K


class SkinnyConfig(NamedTuple):
    dtype: str
    left: LaneRows
    right: LaneRows
    steps: int  # that a warp has in flight
    epilogue: EpilogueConfig


def chunk_of(itemsize: int) -> int:
    """A lane's values of K in one step, which are those of two instructions. A step has four chunks."""
    return 8 if itemsize == 2 else 4


def _loader(own: LaneRows, dtype: str) -> tuple[device_function, device_function, device_function, int]:
    rows, row_vector, k_vector = own
    is_half, is_tf32, chunk = DTYPES[dtype].itemsize == 2, dtype == "float32", chunk_of(DTYPES[dtype].itemsize)
    per_register = 2 if is_half and row_vector * k_vector > 1 else 1
    loaded_type = "int32" if per_register == 2 else "uint16" if is_half else dtype
    vector = row_vector * k_vector // per_register
    as_word = as_tf32 if is_tf32 else device_function(lambda value: value)

    @device_function
    def locate(offsets: Registers, view: View, batch: int, tile: int, size: int) -> None:
        """A row beyond the operand reads its last one instead."""
        for i in unrolled(rows // row_vector):
            row = min((8 * tile + thread_index() % 32 // 4) * rows + i * row_vector, size - row_vector)
            offsets[i] = offset_of(view.batch, batch) + offset_of(view.rows, row)

    @device_function
    def register_of(row: int, k: int) -> int:
        return (k * rows + row if row_vector > 1 else row * chunk + k) // per_register

    @device_function
    def load(held: Registers, view: View, offsets: Registers, first: int, stop: int) -> None:
        """With zeros from `stop` on."""
        step = view.columns.steps[0]
        for i in unrolled(rows // row_vector):
            row = pinned(view.data + offsets[i])
            start = stepped(row, first) if k_vector > 1 else pinned(row + first * step)
            for j in unrolled(chunk // k_vector):
                source = viewed_as(start + j * k_vector if k_vector > 1 else start + j * step, loaded_type)
                load_if(held + register_of(i * row_vector, j * k_vector), source, vector, first + j * k_vector < stop)

    @device_function
    def pair_of(held: Registers, row: int, number: int) -> int:
        low, high = held[register_of(row, 2 * number)], held[register_of(row, 2 * number + 1)]
        if k_vector > 1:
            return i32(low)
        return i32(low >> 16 & 0xFFFF | high & -0x10000 if row_vector > 1 and row % 2 else low & 0xFFFF | high << 16)

    @device_function
    def word_of(held: Registers, row: int, number: int) -> float:
        value: float = as_word(held[register_of(row, number)])
        return value

    return locate, load, pair_of if is_half else word_of, rows * chunk // per_register


def _drainer(epilogue: EpilogueConfig, tile_m: int, tile_n: int) -> device_function:
    (fetch_terms, finish), vector, sum_type = epilogue_steps(epilogue), epilogue.vector, epilogue.accumulator_type
    across, pitch = tile_n // vector, tile_n + ROW_PADDING

    @device_function
    def drain(output: EpilogueParams, grid: ThinGrid, split: int, block: int) -> None:
        """The whole block adds up its warps' sums, in the order of the warps."""
        sums, more, extra = registers(vector, sum_type), registers(vector, sum_type), registers(vector, sum_type)
        for index in range(thread_index(), grid.block_tiles * tile_m * across, THREADS):
            tile, y, x = index // (tile_m * across), index // across % tile_m, index % across * vector
            rest, column = divide(block * grid.block_tiles + tile, grid.across)
            batch, row = divide(rest, grid.down)
            place = split * grid.batches + batch, row * tile_m + y, column * tile_n + x
            if (batch < grid.batches) & (place[1] < grid.m) & (place[2] < grid.n):
                fetch_terms(extra, output, *place)
                first = shared_memory(sum_type) + ((tile * grid.k_threads.value * tile_m + y) * pitch + x)
                move(sums, first, vector)
                for warp in unrolled(WARPS - 1):
                    if warp + 1 < grid.k_threads.value:
                        move(more, first + (warp + 1) * tile_m * pitch, vector)
                        for i in unrolled(vector):
                            sums[i] += more[i]
                finish(sums, extra, output, *place)

    return drain


def gemm_skinny(config: SkinnyConfig) -> KernelFunction:
    dtype, steps, m, n = config.dtype, config.steps, config.left.rows, config.right.rows
    locate_left, load_left, left_word, left_held = _loader(config.left, dtype)
    locate_right, load_right, right_word, right_held = _loader(config.right, dtype)
    drain, multiply_add = _drainer(config.epilogue, 8 * m, 8 * n), MMA_SYNC[dtype]
    sum_type, chunk, pitch = config.epilogue.accumulator_type, chunk_of(DTYPES[dtype].itemsize), 8 * n + ROW_PADDING
    held_type, word = "int32" if chunk == 8 else dtype, "float64" if dtype == "float64" else "int32"
    count, width, left_count, right_count = 2 * m * n, 2 * n, steps * left_held, steps * right_held

    @device_function
    def multiply(acc: Registers, left: Registers, right: Registers) -> None:
        a, b = registers(4, word), registers(width, word)
        for half in unrolled(2):
            for j in unrolled(width):
                b[j] = right_word(right, j // 2, 2 * half + j % 2)
            for i in unrolled(m // 2):
                for quarter in unrolled(4):
                    a[quarter] = left_word(left, 2 * i + quarter % 2, 2 * half + quarter // 2)
                for j in unrolled(n):
                    multiply_add(acc + 4 * (i * n + j), a, b + 2 * j)

    @device_function
    def share(acc: Registers) -> None:
        """A lane has the sums of its own rows with the columns that two neighbouring groups of lanes loaded."""
        row, own = registers(width, sum_type), thread_index() // 4 * m * pitch + thread_index() % 4 * width
        for i in unrolled(m):
            for j in unrolled(width):
                row[j] = acc[4 * (i // 2 * n + j % n) + i % 2 * 2 + j // n]
            move(shared_memory(sum_type) + (own + i * pitch), row, width)

    @cuda.jit
    def kernel(left: View, right: View, output: EpilogueParams, grid: ThinGrid, spans: tuple[Span, ...]) -> None:
        prefetch(spans, thread_index(), THREADS)
        split, block = divide(block_index(), grid.blocks)
        tile, member = divide(thread_index() // 32, grid.k_threads)
        rest, column = divide(block * grid.block_tiles + tile, grid.across)
        batch, row = divide(rest, grid.down)
        left_offsets, right_offsets = registers(m, "int64"), registers(n, "int64")
        locate_left(left_offsets, left, batch, row, grid.m)
        locate_right(right_offsets, right, batch, column, grid.n)

        a, b, acc = registers(left_count, held_type), registers(right_count, held_type), registers(count, sum_type)
        for i in unrolled(count):
            acc[i] = 0
        stop = select(batch < grid.batches, min((split + 1) * grid.split_k, grid.k), 0)
        stride, own = 4 * chunk * grid.k_threads.value, thread_index() % 4 * chunk
        griddep_wait()
        for first in range(split * grid.split_k + 4 * chunk * member, stop, steps * stride):
            for step in unrolled(steps):
                load_left(a + step * left_held, left, left_offsets, first + step * stride + own, stop)
                load_right(b + step * right_held, right, right_offsets, first + step * stride + own, stop)
            for step in unrolled(steps):
                if first + step * stride < stop:
                    multiply(acc, a + step * left_held, b + step * right_held)
        share(acc)
        sync_block()
        drain(output, grid, split, block)

    return kernel
