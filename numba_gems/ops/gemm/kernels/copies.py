"""Copies an operand into aligned, zero-padded rows, converting and transposing on the way."""

from typing import NamedTuple

from numba_gems.core.dtypes import compute_type
from numba_gems.core.params import FastDivmod, Pointer, Registers
from numba_gems.core.program import KernelFunction
from numba_gems.device import cuda
from numba_gems.device.arithmetic import divide, divide64, i32, i64, select, unrolled
from numba_gems.device.bf16x6 import PIECES, cut
from numba_gems.device.declare import device_function
from numba_gems.device.memory import load_if, misalignment, move, realign, registers, shared_memory, viewed_as
from numba_gems.device.threads import block_index, sync_block, thread_index

THREADS = 256
VECTORS = 2  # that a thread copies
TILE = 4096  # elements that a block transposes


class JobConfig(NamedTuple):
    """What one job of the copy kernel is compiled for."""

    dtype: str
    source_dtype: str
    target_vector: int
    tile_rows: int  # 0 unless it transposes
    source_vector: int = 1
    realigns: bool = False  # 16-bit rows that are contiguous
    cuts: bool = False  # each row of the target is followed by those of its other two bf16x6 pieces


class CopyJob(NamedTuple):
    """A stack of matrices to copy. The target's rows are contiguous, and zero beyond `columns`."""

    source: Pointer
    target: Pointer
    sizes: tuple[FastDivmod, ...]  # of the stack's axes, innermost first
    source_steps: tuple[int, ...]
    target_steps: tuple[int, ...]
    rows: int
    columns: int
    pitch: int
    source_row: int
    source_column: int
    target_row: int
    across: FastDivmod  # tiles or vectors in a row
    down: FastDivmod
    blocks: int
    extent: tuple[int, int]  # the source's first element and the one past its last


class CopyConfig(NamedTuple):
    jobs: tuple[JobConfig, ...]  # one or two
    wide: tuple[bool, ...]  # for each, whether it needs 64-bit indices


def _copier(config: JobConfig, wide: bool) -> device_function:
    dtype, _, per_vector, tile_rows, source_vector, realigns, cuts = config
    value_type = compute_type(dtype)
    counted, split = (i64, divide64) if wide else (i32, divide)
    tile_columns, pairs = TILE // (tile_rows or 1), per_vector // 2
    loads, stores, held = TILE // THREADS // source_vector, TILE // THREADS // per_vector, TILE // THREADS

    @device_function
    def locate(job: CopyJob, index: int) -> tuple[int, Pointer, int, int, bool]:
        """One matrix of the stack in the source, as an offset, and in the target; a place in it; whether it exists."""
        index, across = split(index, job.across)
        index, down = split(index, job.down)
        offset, target = i64(0), job.target
        for axis in unrolled(len(job.sizes)):
            index, position = split(index, job.sizes[axis])
            offset, target = offset + position * job.source_steps[axis], target + position * job.target_steps[axis]
        return offset, target, down, i32(across), index == 0

    @device_function
    def vector_at(job: CopyJob, block: int, turn: int) -> tuple[int, Pointer, int, bool]:
        """As `locate`, with how many of its elements are not padding."""
        offset, target, row, vector, exists = locate(job, (counted(block) * VECTORS + turn) * THREADS + thread_index())
        first = vector * per_vector
        offset += row * job.source_row + first * job.source_column
        return offset, target + (row * job.target_row + first), select(exists, job.columns - first, 0), exists

    @device_function
    def gather(values: Registers, job: CopyJob, offset: int, real: int) -> None:
        for load in unrolled(per_vector // source_vector):
            i = load * source_vector
            load_if(values + i, job.source + (offset + i * job.source_column), source_vector, i < real)

    @device_function
    def store_pieces(target: Pointer, values: Registers, pitch: int) -> None:
        words = registers(held, "int32")
        cut(words, values, pairs)
        for piece in unrolled(PIECES):
            move(viewed_as(target + piece * i64(pitch), "int32"), words + piece * pairs, pairs)

    put = store_pieces if cuts else device_function(lambda target, values, pitch: move(target, values, per_vector))

    @device_function
    def copy_vectors(job: CopyJob, block: int) -> None:
        values = registers(held, value_type)
        for turn in unrolled(VECTORS):
            offset, _, real, _ = vector_at(job, block, turn)
            gather(values + turn * per_vector, job, offset, real)
        for turn in unrolled(VECTORS):
            _, target, _, exists = vector_at(job, block, turn)
            if exists:
                put(target, values + turn * per_vector, job.pitch)

    @device_function
    def realign_vectors(job: CopyJob, block: int) -> None:
        """Two aligned loads take the place of eight narrow ones, wherever they stay within the array."""
        words, values = registers(held, "int32"), registers(8, value_type)
        for is_storing in unrolled(2):
            for turn in unrolled(VECTORS):
                (offset, target, real, exists), own = vector_at(job, block, turn), words + 8 * turn
                skipped = misalignment(job.source + offset)
                is_within = (offset - skipped >= job.extent[0]) & (offset - skipped + 16 <= job.extent[1])
                if not is_storing:
                    load_if(own, viewed_as(job.source + (offset - skipped), "int32"), 8, is_within & (real > 0))
                elif exists & is_within:
                    realign(own, skipped)
                    for i in unrolled(4):
                        own[i] &= select(real > 2 * i + 1, i32(-1), select(real > 2 * i, i32(0xFFFF), 0))
                    move(viewed_as(target, "int32"), own, 4)
                elif exists:
                    gather(values, job, offset, real)
                    move(target, values, 8)

    @device_function
    def transpose_tile(job: CopyJob, block: int) -> None:
        offset, target, down, across, _ = locate(job, counted(block))
        top, left = down * tile_rows, across * tile_columns
        tile, values = shared_memory(value_type), registers(held, value_type)
        row, column = thread_index() * source_vector % tile_rows, thread_index() * source_vector // tile_rows
        source = job.source + (offset + min(top + row, job.rows - source_vector) * job.source_row)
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
                put(target + ((top + row) * job.target_row + left + column), values, job.pitch)

    return transpose_tile if tile_rows else realign_vectors if realigns else copy_vectors


def copy_padded(config: CopyConfig) -> KernelFunction:
    copiers = list(map(_copier, *config))
    copy_first, copy_second, is_pair = copiers[0], copiers[-1], len(copiers) == 2

    @cuda.jit
    def kernel(first: CopyJob, second: CopyJob) -> None:
        if is_pair and block_index() >= first.blocks:
            copy_second(second, block_index() - first.blocks)
        else:
            copy_first(first, block_index())

    return kernel
