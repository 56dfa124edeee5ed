"""The pipeline of the FMA and mma loops. A block makes one tile, and loads a few steps ahead of its arithmetic."""

from typing import Any

from numba_gems.core.dtypes import DTYPES
from numba_gems.device import cuda
from numba_gems.device.arithmetic import i32, select, unrolled
from numba_gems.device.declare import device_function
from numba_gems.device.dependent_launch import griddep_wait, prefetch
from numba_gems.device.memory import cp_async_commit, cp_async_wait_all, cp_async_waiter, registers, shared_memory
from numba_gems.device.reduction import compensate
from numba_gems.device.threads import block_index, sync_block, thread_index

from ..epilogue import EpilogueParams
from ..problem import Schedule
from ..tiled import PATCH_ROWS, Source, Tiled
from . import fma, gather, mma
from .epilogue import patch_drainer
from .schedule import work_at

_COMPENSATED_STEPS = 4  # between two compensations


def gemm_tiled(config: Tiled) -> Any:
    slices = mma.slices_of(config) if config.loop == "mma" else 1
    start_left, land_left, left_turns = gather.loaders(config.left, config.dtype, config.threads, slices)
    start_right, land_right, right_turns = gather.loaders(config.right, config.dtype, config.threads, slices)
    drain = patch_drainer(config.ending, config.warp_columns, 4 if config.unrolls_epilogue else 32)
    await_stage = cp_async_waiter(config.stages - 2)
    dtype, accumulator_type, bits = (
        config.dtype,
        config.ending.accumulator_type,
        f"int{8 * DTYPES[config.dtype].itemsize}",
    )
    rows, columns, depth, stages = config.left.extent, config.right.extent, config.depth, config.stages
    warp_rows, warp_columns, threads = config.warp_rows, config.warp_columns, config.threads
    left_size, stage_size = config.left.size, config.left.size + config.right.size
    compensates = config.compensates
    count, patches = warp_rows * warp_columns // 32, warp_rows // PATCH_ROWS

    @device_function
    def start_loads(loading: Any, share: int) -> None:
        tiles, held, sources, (batch, row, column), step, is_needed = loading
        start_left(tiles, held[0], sources[0], (batch, row * rows, step * depth), share, is_needed)
        start_right(tiles + left_size, held[1], sources[1], (batch, column * columns, step * depth), share, is_needed)

    @device_function
    def end_loads(tiles: Any, held: Any) -> None:
        cp_async_commit()
        land_left(tiles, held[0])
        land_right(tiles + left_size, held[1])

    multiply, spill = (mma if config.loop == "mma" else fma).arithmetic(config, start_loads)

    each_patch: Any = unrolled if config.unrolls_epilogue else range

    @cuda.jit
    def kernel(schedule: Schedule, left: Source, right: Source, output: EpilogueParams, spans: Any) -> None:
        prefetch(spans, thread_index(), threads)
        matrix, batch, row, column, first, stop = work_at(block_index(), schedule)
        warp = thread_index() // 32
        top, start = warp // (columns // warp_columns) * warp_rows, warp % (columns // warp_columns) * warp_columns
        ring, sums = shared_memory(dtype), registers(count, accumulator_type)
        held, tile = (registers(left_turns, bits), registers(right_turns, bits)), (batch, row, column)
        totals = registers(count, accumulator_type)
        for i in unrolled(count if compensates else 0):
            totals[i] = 0
        for i in unrolled(count):
            sums[i] = 0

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
            multiply(sums, ready, ready + left_size, top, start, loading)
            end_loads(tiles, held)
            if compensates and step % _COMPENSATED_STEPS == 0:
                compensate(totals, sums, count)
        for i in unrolled(count if compensates else 0):
            sums[i] += totals[i]

        cp_async_wait_all()
        sync_block()
        patch = shared_memory(accumulator_type) + warp * (PATCH_ROWS * warp_columns)
        for wanted in each_patch(i32(patches)):
            for each in unrolled(patches):
                if each == wanted:
                    spill(patch, sums + each * (count // patches))
            drain(patch, output, matrix, row * rows + top + wanted * PATCH_ROWS, column * columns + start)

    return kernel
