"""The pipeline of the FMA and mma loops. A block makes one tile, and loads a few steps ahead of its arithmetic."""

from collections.abc import Callable

from numba_gems.core.dtypes import DTYPES
from numba_gems.core.params import Pointer, Registers, Span
from numba_gems.core.program import KernelFunction
from numba_gems.device import cuda
from numba_gems.device.arithmetic import i32, select, unrolled
from numba_gems.device.declare import device_function
from numba_gems.device.dependent_launch import griddep_wait, prefetch
from numba_gems.device.memory import cp_async_commit, cp_async_wait_all, cp_async_waiter, registers, shared_memory
from numba_gems.device.reduction import compensate
from numba_gems.device.threads import block_index, sync_block, thread_index

from . import fma, gather, mma
from .epilogue import STRIP_ROWS, EpilogueParams, strip_storer
from .scheduler import TileSchedule, work_at
from .tiled_config import GatherParams, Loading, TiledConfig

_COMPENSATED_STEPS = 4  # between two compensations


def gemm_tiled(config: TiledConfig) -> KernelFunction:
    slices = mma.slices_of(config) if config.loop == "mma" else 1
    start_left, land_left, left_turns = gather.loaders(config.left, config.dtype, config.threads, slices)
    start_right, land_right, right_turns = gather.loaders(config.right, config.dtype, config.threads, slices)
    drain = strip_storer(config.epilogue, config.warp_n, 4 if config.unrolls_epilogue else 32)
    await_stage = cp_async_waiter(config.stages - 2)
    dtype, accumulator_type, bits = (
        config.dtype,
        config.epilogue.accumulator_type,
        f"int{8 * DTYPES[config.dtype].itemsize}",
    )
    tile_m, tile_n, tile_k, stages = config.left.extent, config.right.extent, config.tile_k, config.stages
    warp_m, warp_n, threads = config.warp_m, config.warp_n, config.threads
    left_size, stage_size = config.left.size, config.left.size + config.right.size
    compensates = config.compensates
    count, strips = warp_m * warp_n // 32, warp_m // STRIP_ROWS

    @device_function
    def start_loads(loading: Loading, share: int) -> None:
        tiles, held, operands, (batch, row, column), step, is_needed = loading
        start_left(tiles, held[0], operands[0], (batch, row * tile_m, step * tile_k), share, is_needed)
        start_right(tiles + left_size, held[1], operands[1], (batch, column * tile_n, step * tile_k), share, is_needed)

    @device_function
    def end_loads(tiles: Pointer, held: tuple[Registers, Registers]) -> None:
        cp_async_commit()
        land_left(tiles, held[0])
        land_right(tiles + left_size, held[1])

    arithmetic = mma.bf16x6_arithmetic if config.cuts else (mma if config.loop == "mma" else fma).arithmetic
    multiply, to_strip = arithmetic(config, start_loads)

    each_strip: Callable[[int], range] = unrolled if config.unrolls_epilogue else range

    @cuda.jit
    def kernel(
        schedule: TileSchedule, left: GatherParams, right: GatherParams, output: EpilogueParams, spans: tuple[Span, ...]
    ) -> None:
        prefetch(spans, thread_index(), threads)
        matrix, batch, row, column, first, stop = work_at(block_index(), schedule)
        warp = thread_index() // 32
        top, start = warp // (tile_n // warp_n) * warp_m, warp % (tile_n // warp_n) * warp_n
        ring, acc = shared_memory(dtype), registers(count, accumulator_type)
        held, tile = (registers(left_turns, bits), registers(right_turns, bits)), (batch, row, column)
        totals = registers(count, accumulator_type)
        for i in unrolled(count if compensates else 0):
            totals[i] = 0
        for i in unrolled(count):
            acc[i] = 0

        griddep_wait()
        for stage in range(i32(stages - 1)):
            for share in unrolled(slices):
                start_loads(
                    (ring + stage * stage_size, held, (left, right), tile, first + stage, first + stage < stop), share
                )
            end_loads(ring + stage * stage_size, held)

        # Each step fills the stage that the step before has finished with, between the slices of its arithmetic.
        filling = i32(stages - 1)
        for step in range(first, stop):
            await_stage()
            sync_block()
            ahead, tiles = step + (stages - 1), ring + filling * stage_size
            filling = select(filling == stages - 1, 0, filling + 1)
            ready, loading = ring + filling * stage_size, (tiles, held, (left, right), tile, ahead, ahead < stop)
            multiply(acc, ready, ready + left_size, top, start, loading)
            end_loads(tiles, held)
            if compensates and step % _COMPENSATED_STEPS == 0:
                compensate(totals, acc, count)
        for i in unrolled(count if compensates else 0):
            acc[i] += totals[i]

        cp_async_wait_all()
        sync_block()
        strip = shared_memory(accumulator_type) + warp * (STRIP_ROWS * warp_n)
        for wanted in each_strip(i32(strips)):
            for each in unrolled(strips):
                if each == wanted:
                    to_strip(strip, acc + each * (count // strips))
            drain(strip, output, matrix, row * tile_m + top + wanted * STRIP_ROWS, column * tile_n + start)

    return kernel
