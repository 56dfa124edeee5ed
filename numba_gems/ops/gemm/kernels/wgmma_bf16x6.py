"""The wgmma loop's consumers for bf16x6. They cut the left operand in registers; the right one arrives in pieces.

The tensor cores truncate as they add, so each step begins at zero, and is then added to the totals in float32. One
warpgroup does that, and cuts its next rows, while another multiplies.

A lane holds two adjacent rows, in place of wgmma's two that are eight apart, which keeps its loads off others' banks.
"""

from numba_gems.core.params import Pointer, Registers
from numba_gems.device import hopper
from numba_gems.device.arithmetic import i32, unrolled
from numba_gems.device.bf16x6 import PIECES, PRODUCTS, cut
from numba_gems.device.declare import device_function
from numba_gems.device.dependent_launch import griddep_wait
from numba_gems.device.memory import move, registers, shared_address, shared_memory, viewed_as
from numba_gems.device.threads import block_count, block_index, thread_index

from .epilogue import STRIP_ROWS, EpilogueParams, strip_offset, strip_storer
from .pipeline import advance, descriptor, full, releaser, tile_at
from .scheduler import TileSchedule, work_at
from .swizzle import addressing
from .wgmma_config import STAGING_BYTES, STAGING_OFFSET, PipelineParams, SmemLayout, TileOrigin, WgmmaConfig


def _reader(layout: SmemLayout) -> device_function:
    k_major, (moved, element) = layout.k_major, addressing(layout, "float32")

    @device_function
    def read(values: Registers, tile: int, k_slice: int) -> None:
        """The lane's eight values of one instruction, in the order of its fragment."""
        thread, pair = thread_index() - 128, registers(2, "float32")
        own = tile + moved(i32(0), thread // 4 * 2, thread % 4 * 2)
        for i in unrolled(4):
            k = 16 * k_slice + i // 2 * 8
            if k_major:
                move(values + 2 * i, element(own, i % 2, k), 2)
            else:
                move(pair, element(own, 0, k + i % 2), 2)
                values[i // 2 * 4 + i % 2], values[i // 2 * 4 + i % 2 + 2] = pair[0], pair[1]

    return read


def _storer(config: WgmmaConfig) -> device_function:
    """Through strips. Those of a transposed result are columns, which all four warps fill."""
    columns, transposes = config.right.extent, config.transposes_result
    width = 32 if columns % 64 else 64
    strip_width, chunks = 64 if transposes else width, columns // width
    drain = strip_storer(config.epilogue, strip_width)

    @device_function
    def fill(staging: Pointer, sums: Registers) -> None:
        thread, pair = hopper.late_thread_index() % 128, registers(2, "float32")
        for i in unrolled(width // 4):
            row, column = thread // 4 * 2, i // 2 * 8 + thread % 4 * 2
            if transposes:
                pair[0], pair[1] = sums[i // 2 * 4 + i % 2], sums[i // 2 * 4 + i % 2 + 2]
                move(staging + strip_offset(column + i % 2, row, 64), pair, 2)
            else:
                move(staging + strip_offset(row + i % 2, column, width), sums + 2 * i, 2)

    @device_function
    def store(totals: Registers, output: EpilogueParams, place: TileOrigin, warpgroup: int) -> None:
        (matrix, top, left), first = place, hopper.late_thread_index() // 32 % 4 * STRIP_ROWS
        staging = viewed_as(shared_memory("uint8") + (STAGING_OFFSET + warpgroup * STAGING_BYTES), "float32")
        for wanted in range(i32(chunks)):  # not unrolled, which would repeat the whole epilogue
            for each in unrolled(chunks):
                if each == wanted:
                    fill(staging, totals + each * (width // 2))
            if transposes:
                hopper.named_barrier_sync(1 + warpgroup, 128)
                if first < width:
                    drain(staging + first * strip_width, output, matrix, left + wanted * width + first, top)
                hopper.named_barrier_sync(1 + warpgroup, 128)
            else:
                drain(staging + first * strip_width, output, matrix, top + first, left + wanted * width)

    return store


def consumer(config: WgmmaConfig) -> device_function:
    tile_m, tile_n, slices = config.left.extent, config.right.extent, config.tile_k // 16
    count, word_count, piece_bytes = tile_n // 2, slices * PIECES * 4, config.right.bytes // PIECES
    read, store, describe = _reader(config.left), _storer(config), descriptor(config.right)
    multiply = hopper.wgmma_from_registers("bfloat16", tile_n, config.right.span, not config.right.k_major)
    wgmma_wait, release = hopper.wgmma_waiter(count), releaser(1)

    @device_function
    def consume(schedule: TileSchedule, pipeline: PipelineParams, output: EpilogueParams, warpgroup: int) -> None:
        acc, totals = registers(count, "float32"), registers(count, "float32")
        values, words = registers(8, "float32"), registers(word_count, "int32")
        origin = shared_address(shared_memory("uint8")) // 16 & 0x3FFF
        (left_place, right_place), stage, phase = pipeline.places, i32(0), i32(0)
        griddep_wait()
        for item in range(block_index(), schedule.items, block_count()):
            matrix, _, row, column, first, stop = work_at(item, schedule)
            for i in unrolled(count):
                acc[i] = totals[i] = 0
            for step in range(first, stop):
                right_tile = origin + tile_at(right_place, stage, step)
                hopper.mbarrier_wait(full(stage), phase)
                for k_slice in unrolled(slices):
                    read(values, 16 * tile_at(left_place, stage, step), k_slice)
                    cut(words + k_slice * PIECES * 4, values, 4)
                hopper.wgmma_fence()
                for product in unrolled(len(PRODUCTS)):
                    left, right = PRODUCTS[product]
                    for k_slice in unrolled(slices):
                        piece = describe(right_tile + i32(right * (piece_bytes // 16)), i32(0), k_slice)
                        multiply(acc, words + (k_slice * PIECES + left) * 4, piece, product + k_slice > 0)
                hopper.wgmma_commit()
                wgmma_wait(acc)
                release(stage)
                for i in unrolled(count):
                    totals[i] += acc[i]
                stage, phase = advance(stage, phase, pipeline.stages)
            store(totals, output, (matrix, row * tile_m + 64 * warpgroup, column * tile_n), warpgroup)

    return consume
