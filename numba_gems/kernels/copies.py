"""Copies an operand into aligned, zero-padded rows, converting and transposing on the way."""

from typing import Any

from numba import cuda

from ..device.arithmetic import divide, divide_wide, i32, i64, select, unrolled
from ..device.declare import device_function
from ..device.memory import move, registers, shared_memory
from ..device.threads import block_index, sync_block, thread_index
from ..plan.array import DTYPES, compute_type
from ..plan.copies import THREADS, TILE, Copying, Job


def _copier(config: Copying, wide: bool) -> device_function:
    dtype, tile_rows, source_vector = config.dtype, config.tile_rows, config.source_vector
    per_vector, value_type = 16 // DTYPES[dtype].itemsize, compute_type(dtype)
    counted, split = (i64, divide_wide) if wide else (i32, divide)
    tile_columns = TILE // (tile_rows or 1)
    loads, stores, held = TILE // THREADS // source_vector, TILE // THREADS // per_vector, TILE // THREADS

    @device_function
    def locate(job: Job, index: int) -> tuple[Any, Any, int, int, bool]:
        """One matrix of the stack in both arrays, the place down and across it, and whether it exists."""
        index, across = split(index, job.across)
        index, down = split(index, job.down)
        source, target = job.source, job.target
        for axis in unrolled(len(job.sizes)):
            index, position = split(index, job.sizes[axis])
            source, target = source + position * job.source_steps[axis], target + position * job.target_steps[axis]
        return source, target, down, i32(across), index == 0

    @device_function
    def copy_vector(job: Job, block: int) -> None:
        source, target, row, vector, exists = locate(job, counted(block) * THREADS + thread_index())
        if exists:
            first, values = vector * per_vector, registers(per_vector, value_type)
            source += row * job.source_row + first * job.source_column
            for i in unrolled(per_vector):
                values[i] = 0
                if first + i < job.columns:
                    values[i] = source[i * job.source_column]
            move(target + (row * job.target_row + first), values, per_vector)

    @device_function
    def transpose_tile(job: Job, block: int) -> None:
        source, target, down, across, _ = locate(job, counted(block))
        top, left = down * tile_rows, across * tile_columns
        tile, values = shared_memory(value_type), registers(held, value_type)
        row, column = thread_index() * source_vector % tile_rows, thread_index() * source_vector // tile_rows
        source += min(top + row, job.rows - source_vector) * job.source_row
        for load in unrolled(loads):
            at = min(left + column + load * (tile_columns // loads), job.columns - 1)
            move(values + load * source_vector, source + at * job.source_column, source_vector)
        for load in unrolled(loads):
            at = column + load * (tile_columns // loads)
            for i in unrolled(source_vector):
                tile[(row + i) * (tile_columns + 1) + at] = select(
                    left + at < job.columns, values[load * source_vector + i], 0
                )
        sync_block()
        for store in unrolled(stores):
            first = (store * THREADS + thread_index()) * per_vector
            row, column = first // tile_columns, first % tile_columns
            for i in unrolled(per_vector):
                values[i] = tile[row * (tile_columns + 1) + column + i]
            if (top + row < job.rows) & (left + column < job.pitch):
                move(target + ((top + row) * job.target_row + left + column), values, per_vector)

    return transpose_tile if tile_rows else copy_vector


def copy_padded(config: tuple[tuple[Copying, ...], tuple[bool, ...]]) -> Any:
    copiers = list(map(_copier, *config))
    copy_first, copy_second, is_pair = copiers[0], copiers[-1], len(copiers) == 2

    @cuda.jit
    def kernel(first: Job, second: Job) -> None:
        if is_pair and block_index() >= first.blocks:
            copy_second(second, block_index() - first.blocks)
        else:
            copy_first(first, block_index())

    return kernel
