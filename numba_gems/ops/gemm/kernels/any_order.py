"""A slow GEMM of any layout that adds in the order that it is told. It stands in while a faster kernel is compiled.

The skinny kernel deals its steps of K out to several warps, and the other tensor-core kernels are its case with one
warp and the plain chunk. The FMA loops add as the thin kernel does, of which a plain sum is the case with one thread
for each result.
"""

from typing import NamedTuple

from numba_gems.core.matrix import View
from numba_gems.core.params import Registers
from numba_gems.core.program import KernelFunction
from numba_gems.device import cuda
from numba_gems.device.arithmetic import divide, i32, select, unrolled
from numba_gems.device.declare import device_function
from numba_gems.device.fragments import MMA_SYNC
from numba_gems.device.memory import registers, shared_memory, viewed_as
from numba_gems.device.threads import block_index, thread_index
from numba_gems.device.views import entry

from .epilogue import EpilogueConfig, EpilogueParams, epilogue_steps
from .thin import ThinGrid, add_pairwise

MMA_M, MMA_N, MMA_K = 16, 8, 16
PLAIN_CHUNK = 2  # in the usual order a lane has two such chunks of an instruction's K, which lie half of it apart


class AnyOrderConfig(NamedTuple):
    mma_dtype: str | None  # if the tensor cores can be asked for
    epilogue: EpilogueConfig


class SumOrder(NamedTuple):
    """With the `split_k` and `k_threads` of the grid, all that decides the bits of a sum."""

    uses_mma: int
    chunk: int  # adjacent values of K that go to one thread
    padded_k: int  # the products of zeros up to here are added too, which can change the sign of a zero
    k_warps: int = 1  # among which the tensor cores' steps are dealt out


def _mma_sums(dtype: str) -> device_function:
    multiply_add = MMA_SYNC[dtype]

    @device_function
    def pair(view: View, batch: int, row: int, k: int, size: int) -> int:
        """Two values of K in one word, with zeros beyond `size`."""
        low = viewed_as(entry(view, batch, row, min(k, size - 1)), "uint16")[0]
        high = viewed_as(entry(view, batch, row, min(k + 1, size - 1)), "uint16")[0]
        return select(k < size, low, 0) | select(k + 1 < size, high, 0) << 16

    @device_function
    def add(acc: Registers, left: View, right: View, grid: ThinGrid, at: tuple[int, ...], order: SumOrder) -> None:
        (batch, top, start, first), lane = at, thread_index() % 32
        a, b, sums = registers(4, "int32"), registers(2, "int32"), registers(4, "float32")
        stop, step_k = min(first + grid.split_k, order.padded_k), max(4 * order.chunk, MMA_K)
        apart = select(order.chunk == PLAIN_CHUNK, MMA_K // 2, 2)
        for warp in range(i32(0), order.k_warps):
            for i in unrolled(4):
                sums[i] = 0
            for step in range(first + warp * step_k, stop, order.k_warps * step_k):
                own = step + lane % 4 * order.chunk
                for k in range(own, own + order.chunk, 4):
                    for i in unrolled(4):
                        row = min(top + lane // 4 + i % 2 * 8, grid.m - 1)
                        a[i] = pair(left, batch, row, k + i // 2 * apart, grid.k)
                    for i in unrolled(2):
                        b[i] = pair(right, batch, min(start + lane // 4, grid.n - 1), k + i * apart, grid.k)
                    multiply_add(sums, a, b)
            for i in unrolled(4):
                acc[i] = select(warp == 0, sums[i], acc[i] + sums[i])

    return add


@device_function
def _no_sums(acc: Registers, left: View, right: View, grid: ThinGrid, at: tuple[int, ...], order: SumOrder) -> None:
    pass


def gemm_any_order(config: AnyOrderConfig) -> KernelFunction:
    add_by_mma = _mma_sums(config.mma_dtype) if config.mma_dtype else _no_sums
    (fetch_terms, finish), accumulator_type = epilogue_steps(config.epilogue), config.epilogue.accumulator_type

    @cuda.jit
    def kernel(left: View, right: View, output: EpilogueParams, grid: ThinGrid, order: SumOrder) -> None:
        split, block = divide(block_index(), grid.blocks)
        tile, member = divide(thread_index(), grid.k_threads)
        rest, column = divide(block * grid.block_tiles + tile, grid.across)
        batch, row = divide(rest, grid.down)
        exists, first = batch < grid.batches, split * grid.split_k
        acc, extra = registers(4, accumulator_type), registers(1, accumulator_type)
        for i in unrolled(4):
            acc[i] = 0

        if order.uses_mma:
            row, column = row * MMA_M, column * MMA_N
            if exists:
                add_by_mma(acc, left, right, grid, (batch, row, column, first), order)
            row, column = row + member // 4, column + member % 4 * 2
        else:
            whole_k = grid.k - grid.k % order.chunk
            stop = min(first + grid.split_k, whole_k) if exists else i32(0)
            for chunk in range(first + member * order.chunk, stop, grid.k_threads.value * order.chunk):
                for k in range(chunk, chunk + order.chunk):
                    acc[0] += entry(left, batch, row, k)[0] * entry(right, batch, column, k)[0]
            for k in range(whole_k + member, grid.k if exists and split == 0 else i32(0), grid.k_threads.value):
                acc[0] += entry(left, batch, row, k)[0] * entry(right, batch, column, k)[0]
            if min(first + grid.split_k, order.padded_k) > grid.k:
                acc[0] += acc[1]  # a zero
            add_pairwise(acc, 1, shared_memory(accumulator_type), grid, member)

        for i in unrolled(4):
            if exists and (order.uses_mma or (i == 0 and member == 0)):
                at = split * grid.batches + batch, row + i // 2 * 8, column + i % 2
                fetch_terms(extra, output, *at)
                finish(acc + i, extra, output, *at)

    return kernel
