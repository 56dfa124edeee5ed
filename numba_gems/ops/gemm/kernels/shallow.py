"""The kernel for float32 GEMMs with a K of a few dozen, whose time goes into storing the result.

A block copies the whole K of its rows and columns to shared memory at once. Each thread then makes a few small tiles
in turn and stores them from its registers, so that the stores of one overlap the arithmetic of the next.
"""

from typing import NamedTuple

from numba_gems.core.matrix import View
from numba_gems.core.params import FastDivmod, Pointer, Registers, Span
from numba_gems.core.program import KernelFunction
from numba_gems.device import cuda
from numba_gems.device.arithmetic import divide, i32, unrolled
from numba_gems.device.declare import device_function
from numba_gems.device.dependent_launch import griddep_wait, prefetch
from numba_gems.device.memory import CP_ASYNC_IF, cp_async, cp_async_wait_all, move, registers, shared_memory
from numba_gems.device.threads import block_index, sync_block, thread_index
from numba_gems.device.views import offset_of

from .epilogue import EpilogueConfig, EpilogueParams
from .register_tile import tile_steps

THREADS = 128
TILE_N = 4
_UNROLL = 4
_copy_element = CP_ASYNC_IF[4]


class ShallowConfig(NamedTuple):
    tile_m: int
    epilogue: EpilogueConfig


class Panel(NamedTuple):
    """A block's rows of one operand. Shared memory holds a line of them for each K."""

    view: View
    size: int  # the operand's rows
    rows: int
    offset: int  # in shared memory
    pitch: int
    k_threads: FastDivmod  # that copy one row
    k_distance: FastDivmod  # between two of them, in threads
    row_threads: int
    vector: int  # the rows that one copy takes: 1 or 4


class ShallowGrid(NamedTuple):
    k: int
    row_blocks: FastDivmod
    column_blocks: FastDivmod
    tiles: int  # of a block
    across: FastDivmod  # tiles


@device_function
def _start_copy(panel: Panel, batch: int, top: int, depth: int) -> None:
    """A row beyond the operand repeats its last one."""
    view, k_threads = panel.view, panel.k_threads.value
    rest, inner = divide(thread_index(), panel.k_distance)
    outer, first_k = divide(rest, panel.k_threads)
    matrix = view.data + (offset_of(view.batch, batch) + first_k * view.columns.steps[0])
    for row in range((outer + inner) * panel.vector, panel.rows, panel.row_threads * panel.vector):
        source = matrix + offset_of(view.rows, min(top + row, panel.size - panel.vector))
        target = shared_memory("float32") + (panel.offset + first_k * panel.pitch + row)
        for _ in range(first_k, depth, k_threads):
            if panel.vector > 1:
                cp_async(target, source)
            else:
                _copy_element(target, source, 1)
            source, target = source + k_threads * view.columns.steps[0], target + k_threads * panel.pitch


def gemm_shallow(config: ShallowConfig) -> KernelFunction:
    tile_m, vector, count = config.tile_m, config.epilogue.vector, config.tile_m * TILE_N
    fetch, store = tile_steps(config.epilogue, tile_m, TILE_N)

    @device_function
    def multiply(acc: Registers, left: Pointer, right: Pointer, across: int) -> None:
        a, b = registers(tile_m, "float32"), registers(TILE_N, "float32")
        move(a, left, tile_m)
        for j in unrolled(TILE_N // vector):
            move(b + j * vector, right + j * vector * across, vector)
        for i in unrolled(count):
            acc[i] += a[i // TILE_N] * b[i % TILE_N]

    @cuda.jit
    def kernel(left: Panel, right: Panel, output: EpilogueParams, grid: ShallowGrid, spans: tuple[Span, ...]) -> None:
        prefetch(spans, thread_index(), THREADS)
        rest, column_block = divide(block_index(), grid.column_blocks)
        batch, row_block = divide(rest, grid.row_blocks)
        top, start, across = row_block * left.rows, column_block * right.rows, grid.across.value
        griddep_wait()
        _start_copy(left, batch, top, grid.k)
        _start_copy(right, batch, start, grid.k)
        cp_async_wait_all()
        sync_block()

        acc, extra = registers(count, "float32"), registers(count, "float32")
        rows, columns = registers(tile_m, "int32"), registers(TILE_N, "int32")
        for tile in range(thread_index(), grid.tiles, THREADS):
            y, x = divide(tile, grid.across)
            for i in unrolled(tile_m):
                rows[i] = top + y * tile_m + i
            for j in unrolled(TILE_N):  # neighbouring threads take adjacent vectors
                columns[j] = start + (j // vector * across + x) * vector + j % vector
            fetch(extra, output, (batch, rows, columns))
            for i in unrolled(count):
                acc[i] = 0
            a = shared_memory("float32") + (left.offset + y * tile_m)
            b = shared_memory("float32") + (right.offset + x * vector)
            for _ in range(i32(0), grid.k // _UNROLL):
                for _ in unrolled(_UNROLL):
                    multiply(acc, a, b, across)
                    a, b = a + left.pitch, b + right.pitch
            for k in range(i32(0), grid.k % _UNROLL):
                multiply(acc, a + k * left.pitch, b + k * right.pitch, across)
            store(acc, extra, output, (batch, rows, columns))

    return kernel
