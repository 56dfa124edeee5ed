"""The pipeline of the FMA and mma loops. A block makes one tile, and loads a few steps ahead of its arithmetic."""

from typing import Any

from numba import cuda

from ...device.arithmetic import i32, select, unrolled
from ...device.memory import commit_copies, copies_awaiter, registers, shared_memory
from ...device.threads import block_index, sync_block, thread_index
from ...plan.array import DTYPES
from ...plan.epilogue import Output
from ...plan.gemm.problem import Schedule
from ...plan.gemm.tiled import PATCH_ROWS, Source, Tiled
from ..epilogue import patch_drainer
from . import fma, gather, mma
from .schedule import work_at


def gemm_tiled(config: Tiled) -> Any:
    multiply, spill = (mma if config.loop == "mma" else fma).arithmetic(config)
    start_left, land_left, left_turns = gather.loaders(config.left, config.dtype, config.threads)
    start_right, land_right, right_turns = gather.loaders(config.right, config.dtype, config.threads)
    drain, await_stage = patch_drainer(config.ending, config.warp_columns), copies_awaiter(config.stages - 2)
    dtype, sum_type, bits = config.dtype, config.ending.sum_type, f"int{8 * DTYPES[config.dtype].itemsize}"
    rows, columns, depth, stages = config.left.extent, config.right.extent, config.depth, config.stages
    warp_rows, warp_columns = config.warp_rows, config.warp_columns
    left_size, stage_size = config.left.size, config.left.size + config.right.size
    count, patches = warp_rows * warp_columns // 32, warp_rows // PATCH_ROWS

    @cuda.jit
    def kernel(schedule: Schedule, left: Source, right: Source, output: Output) -> None:
        matrix, batch, row, column, first, stop = work_at(block_index(), schedule)
        warp = thread_index() // 32
        top, start = warp // (columns // warp_columns) * warp_rows, warp % (columns // warp_columns) * warp_columns
        ring, sums = shared_memory(dtype), registers(count, sum_type)
        left_held, right_held = registers(left_turns, bits), registers(right_turns, bits)
        for i in unrolled(count):
            sums[i] = 0

        # Each turn fills the stage that the turn before has finished with. The first turns only load.
        filling = i32(0)
        for step in range(first - (stages - 1), stop):
            await_stage()
            sync_block()
            ahead, tiles = step + (stages - 1), ring + filling * stage_size
            if ahead < stop:
                start_left(tiles, left_held, left, batch, row * rows, ahead * depth)
                start_right(tiles + left_size, right_held, right, batch, column * columns, ahead * depth)
            commit_copies()
            filling = select(filling == stages - 1, 0, filling + 1)
            if step >= first:
                multiply(sums, ring + filling * stage_size, ring + (filling * stage_size + left_size), top, start)
            if ahead < stop:
                land_left(tiles, left_held)
                land_right(tiles + left_size, right_held)

        sync_block()
        patch = shared_memory(sum_type) + warp * (PATCH_ROWS * warp_columns)
        for wanted in range(i32(patches)):  # not unrolled, which would repeat the whole epilogue
            for each in unrolled(patches):
                if each == wanted:
                    spill(patch, sums + each * (count // patches))
            drain(patch, output, matrix, row * rows + top + wanted * PATCH_ROWS, column * columns + start)

    return kernel
