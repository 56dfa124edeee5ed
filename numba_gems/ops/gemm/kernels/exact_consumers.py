"""Consumers of the TMA pipeline for what wgmma cannot do: FMAs for exact float32, and mma.sync for float64.

Their warps compute no global addresses and never wait for each other, so nearly every instruction is arithmetic.
They add in the order of K, as the loops of `tiled` do.
"""

from typing import NamedTuple

from numba_gems.core.params import Registers
from numba_gems.device import hopper
from numba_gems.device.arithmetic import i32, unrolled
from numba_gems.device.declare import device_function
from numba_gems.device.dependent_launch import griddep_wait
from numba_gems.device.fragments import MMA_SYNC
from numba_gems.device.memory import move, registers, shared_memory, viewed_as
from numba_gems.device.threads import block_count, block_index, sync_warp, thread_index

from .epilogue import STRIP_ROWS, EpilogueParams, strip_offset, strip_storer
from .pipeline import advance, full, releaser, tile_at
from .scheduler import TileSchedule, work_at
from .swizzle import addressing
from .wgmma_config import STAGING_BYTES, STAGING_OFFSET, PipelineParams, SmemLayout, WgmmaConfig


class Arithmetic(NamedTuple):
    starts: device_function  # a lane's first row and column, and its first K
    multiply: device_function  # one stage
    place_of: device_function  # of one of a lane's sums, in the warp's tile


@device_function
def lane_place(lane: int) -> tuple[int, int]:
    """In a grid of 4 x 8. A load of 16 bytes takes half as long if lanes that are 1 or 2 apart share an address."""
    return lane // 16 * 2 + lane % 2, lane // 2 % 8


def _fma_reader(layout: SmemLayout, count: int, lanes: int) -> tuple[device_function, device_function]:
    k_major, (_, element) = layout.k_major, addressing(layout, "float32")

    @device_function
    def row_of(lane: int, i: int) -> int:
        return i * lanes + lane if k_major else (i // 4 * lanes + lane) * 4 + i % 4

    @device_function
    def read(values: Registers, own: int, k: int) -> None:
        """Four values of K for each row."""
        four = registers(4, "float32")
        for i in unrolled(count):
            if k_major:
                move(values + 4 * i, element(own, row_of(0, i), k), 4)
            else:
                move(four, element(own, row_of(0, i - i % 4), k + i % 4), 4)
                for j in unrolled(4):
                    values[(i - i % 4 + j) * 4 + i % 4] = four[j]

    return row_of, read


@device_function
def zigzag(n: int, length: int) -> tuple[int, int]:
    """Each FMA then shares a factor with the one before. The register file's two banks cannot deliver three a cycle."""
    line = n // length
    return line, length - 1 - n % length if line % 2 else n % length


def _fma(config: WgmmaConfig) -> Arithmetic:
    rows, columns, tile_k = config.warp_tile[0] // 4, config.warp_tile[1] // 8, config.tile_k
    (row_of, read_left), (column_of, read_right) = (
        _fma_reader(config.left, rows, 4),
        _fma_reader(config.right, columns, 8),
    )
    left_count, right_count = 4 * rows, 4 * columns
    by_columns = config.right.k_major and not config.left.k_major

    @device_function
    def starts(lane: int) -> tuple[int, int, int]:
        down, across = lane_place(lane)
        return row_of(down, 0), column_of(across, 0), i32(0)

    @device_function
    def multiply(acc: Registers, left: int, right: int) -> None:
        a, b = registers(left_count, "float32"), registers(right_count, "float32")
        for quarter in unrolled(tile_k // 4):
            read_left(a, left, 4 * quarter)
            read_right(b, right, 4 * quarter)
            for k in unrolled(4):
                for n in unrolled(rows * columns):
                    line, place = zigzag(n, rows if by_columns else columns)
                    i, j = (place, line) if by_columns else (line, place)
                    acc[i * columns + j] += a[4 * i + k] * b[4 * j + k]

    @device_function
    def place_of(lane: int, n: int) -> tuple[int, int]:
        down, across = lane_place(lane)
        return row_of(down, n // columns), column_of(across, n % columns)

    return Arithmetic(starts, multiply, place_of)


def _mma_reader(layout: SmemLayout, is_left: bool) -> tuple[device_function, device_function]:
    k_major, (_, element) = layout.k_major, addressing(layout, "float64")

    @device_function
    def row_of(group: int, half: int) -> int:
        """Which of 16 rows stands for a fragment's row `group + 8 * half`. Half a warp then meets each bank once."""
        if k_major:
            return group % 4 * 2 + group // 4 + 8 * half
        return group % 2 + group // 2 % 2 * 8 + group // 4 * 2 + 4 * half

    @device_function
    def read(values: Registers, own: int, row: int, k: int) -> None:
        for i in unrolled(4):
            half, k_half = (i % 2, i // 2) if is_left else (i // 2, i % 2)
            values[i] = element(own, row + row_of(0, half), k + 4 * k_half)[0]

    return row_of, read


def _mma(config: WgmmaConfig) -> Arithmetic:
    rows, columns, slices = config.warp_tile[0] // 16, config.warp_tile[1] // 8, config.tile_k // 8
    (row_of, read_left), (column_of, read_right) = _mma_reader(config.left, True), _mma_reader(config.right, False)
    multiply_add, left_count = MMA_SYNC["float64"], 4 * rows

    @device_function
    def starts(lane: int) -> tuple[int, int, int]:
        return row_of(lane // 4, 0), column_of(lane // 4, 0), lane % 4

    @device_function
    def multiply(acc: Registers, left: int, right: int) -> None:
        a, b = registers(left_count, "float64"), registers(4, "float64")
        for k_slice in unrolled(slices):
            for i in unrolled(rows):
                read_left(a + 4 * i, left, 16 * i, 8 * k_slice)
            for j in unrolled(columns):
                if j % 2 == 0:
                    read_right(b, right, 8 * j, 8 * k_slice)
                for i in unrolled(rows):
                    multiply_add(acc + 4 * (i * columns + j), a + 4 * i, b + j % 2 * 2)

    @device_function
    def place_of(lane: int, n: int) -> tuple[int, int]:
        i, j = n // 4 // columns, n // 4 % columns
        return 16 * i + row_of(lane // 4, n // 2 % 2), j // 2 * 16 + column_of(lane % 4 * 2 + n % 2, j % 2)

    return Arithmetic(starts, multiply, place_of)


def consumer(config: WgmmaConfig) -> device_function:
    dtype, (warp_m, warp_n), tile_m, tile_n = config.dtype, config.warp_tile, config.left.extent, config.right.extent
    starts, multiply, place_of = (_mma if dtype == "float64" else _fma)(config)
    move_left, move_right = (addressing(layout, dtype)[0] for layout in (config.left, config.right))
    count, width = warp_m * warp_n // 32, 32 if dtype == "float64" else warp_n
    across, strips = warp_n // width, warp_m // STRIP_ROWS * warp_n // width
    drain, release = strip_storer(config.epilogue, width, 32 if count * across <= 64 else 4), releaser(1)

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
