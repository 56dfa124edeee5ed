"""Consumers of the TMA pipeline for what wgmma cannot do: exact float32, float64 and the complex types.

Their warps compute no global addresses and never wait for each other, so nearly every instruction is arithmetic.
"""

import math

from numba_gems.core.params import Registers
from numba_gems.device import hopper
from numba_gems.device.arithmetic import i32, unrolled
from numba_gems.device.declare import device_function
from numba_gems.device.dependent_launch import griddep_wait
from numba_gems.device.memory import registers, shared_memory, viewed_as
from numba_gems.device.threads import block_count, block_index, sync_warp, thread_index

from .epilogue import STRIP_ROWS, EpilogueParams, epilogue_steps, strip_offset, strip_storer
from .exact_arithmetic import ARITHMETIC, Arithmetic
from .pipeline import advance, full, releaser, tile_at
from .scheduler import TileSchedule, work_at
from .swizzle import addressing
from .wgmma_config import STAGING_BYTES, STAGING_OFFSET, PipelineParams, WgmmaConfig


def _real_storer(config: WgmmaConfig, arithmetic: Arithmetic) -> device_function:
    dtype, (warp_m, warp_n), place_of = config.dtype, config.warp_tile, arithmetic.place_of
    count, width = warp_m * warp_n // 32, 32 if dtype == "float64" else warp_n
    across, strips = warp_n // width, warp_m // STRIP_ROWS * warp_n // width
    drain = strip_storer(config.epilogue, width, 32 if count * across <= 64 else 4)

    @device_function
    def store(acc: Registers, output: EpilogueParams, matrix: int, top: int, left: int) -> None:
        lane, warp = hopper.late_thread_index() % 32, hopper.late_thread_index() // 32 - 4
        strip = viewed_as(shared_memory("uint8") + (STAGING_OFFSET + warp * (STAGING_BYTES // 4)), dtype)
        for wanted in range(i32(strips)):  # not unrolled, which would repeat the whole epilogue
            for each in unrolled(strips):
                if each == wanted:
                    for n in unrolled(count):
                        (row, column), (first_row, first_column) = place_of(lane, n), place_of(0, n)
                        if first_row // STRIP_ROWS * across + first_column // width == each:
                            strip[strip_offset(row % STRIP_ROWS, column % width, width)] = acc[n]
            drain(strip, output, matrix, top + wanted // across * STRIP_ROWS, left + wanted % across * width)

    return store


def _complex_storer(config: WgmmaConfig, arithmetic: Arithmetic) -> device_function:
    """The epilogue sees real columns, two for each number. Neighbouring lanes fill whole sectors without staging."""
    dtype, count = config.epilogue.accumulator_type, math.prod(config.warp_tile) // 32
    place_of, part_stride, at_once = arithmetic.place_of, arithmetic.part_stride, math.gcd(count, 4)
    fetch_terms, finish = epilogue_steps(config.epilogue)

    @device_function
    def store(acc: Registers, output: EpilogueParams, matrix: int, top: int, left: int) -> None:
        lane, extra, number = hopper.late_thread_index() % 32, registers(8, dtype), registers(2, dtype)
        for turn in unrolled(count // at_once):
            for i in unrolled(at_once):
                row, column = place_of(lane, turn * at_once + i)
                fetch_terms(extra + 2 * i, output, matrix, top + row, 2 * (left + column))
            for i in unrolled(at_once):
                n = turn * at_once + i
                (row, column), real = place_of(lane, n), 2 * n - n % part_stride
                number[0], number[1] = acc[real], acc[real + part_stride]
                finish(number, extra + 2 * i, output, matrix, top + row, 2 * (left + column))

    return store


def consumer(config: WgmmaConfig) -> device_function:
    (warp_m, warp_n), tile_m, tile_n = config.warp_tile, config.left.extent, config.right.extent
    arithmetic, parts = ARITHMETIC[config.dtype](config), config.left.parts
    starts, multiply, release = arithmetic.starts, arithmetic.multiply, releaser(1)
    move_left, move_right = (addressing(layout, config.dtype)[0] for layout in (config.left, config.right))
    dtype, count = config.epilogue.accumulator_type, parts * warp_m * warp_n // 32
    store = (_complex_storer if parts == 2 else _real_storer)(config, arithmetic)

    @device_function
    def consume(schedule: TileSchedule, pipeline: PipelineParams, output: EpilogueParams, warpgroup: int) -> None:
        acc, warp = registers(count, dtype), hopper.warp_index() - 4
        top, start = warp // (tile_n // warp_n) * warp_m, warp % (tile_n // warp_n) * warp_n
        own_row, own_column, own_k = starts(thread_index() % 32)
        left, right = move_left(i32(0), top + own_row, own_k), move_right(i32(0), start + own_column, own_k)
        (left_place, right_place), stage, phase = pipeline.places, i32(0), i32(0)
        griddep_wait()
        for item in range(block_index(), schedule.items, block_count()):
            matrix, _, row, column, first, stop = work_at(item, schedule)
            for i in unrolled(count):
                acc[i] = 0
            for step in range(first, stop):
                hopper.mbarrier_wait(full(stage), phase)
                multiply(
                    acc, left + 16 * tile_at(left_place, stage, step), right + 16 * tile_at(right_place, stage, step)
                )
                hopper.fence_proxy_async()  # or the release overtakes loads in flight, and TMA overwrites their stage
                sync_warp()
                release(stage)
                stage, phase = advance(stage, phase, pipeline.stages)
            store(acc, output, matrix, row * tile_m + top, column * tile_n + start)

    return consume
