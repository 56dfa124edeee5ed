"""The FMA loop's arithmetic: exact in float32 and float64, on any GPU. A warp's lanes form a grid of 4 x 8."""

from numba_gems.core.params import Pointer, Registers
from numba_gems.device.arithmetic import i32, unrolled
from numba_gems.device.declare import device_function
from numba_gems.device.memory import move, registers
from numba_gems.device.threads import thread_index

from .epilogue import strip_offset
from .tiled_config import GatherLayout, Loading, TiledConfig


def _reader(
    config: GatherLayout, count: int, lanes: int, accumulator_type: str
) -> tuple[device_function, device_function]:
    """A lane's `count` rows are those for which its vectors meet no other lane's bank."""
    k_major, pitch = config.k_major, config.pitch

    @device_function
    def row_of(lane: int, i: int) -> int:
        return i * lanes + lane if k_major else (i // 4 * lanes + lane) * 4 + i % 4

    @device_function
    def read(values: Registers, tile: Pointer, first: int, lane: int, k_offset: int) -> None:
        """Four values of K for each row."""
        four = registers(4, accumulator_type)
        for i in unrolled(count):
            if k_major:
                move(values + 4 * i, tile + ((first + row_of(lane, i)) * pitch + k_offset), 4)
            else:
                move(four, tile + ((k_offset + i % 4) * pitch + first + row_of(lane, i - i % 4)), 4)
                for j in unrolled(4):
                    values[(i - i % 4 + j) * 4 + i % 4] = four[j]

    return row_of, read


def arithmetic(config: TiledConfig, start_loads: device_function) -> tuple[device_function, device_function]:
    rows = config.warp_m // 4
    columns = config.warp_n // 8
    tile_k, accumulator_type = config.tile_k, config.epilogue.accumulator_type
    (row_of, read_left) = _reader(config.left, rows, 4, accumulator_type)
    (column_of, read_right) = _reader(config.right, columns, 8, accumulator_type)
    left_count, right_count, width = 4 * rows, 4 * columns, config.warp_n

    @device_function
    def multiply(acc: Registers, left: Pointer, right: Pointer, top: int, start: int, loading: Loading) -> None:
        start_loads(loading, i32(0))
        a, b, lane = (
            registers(left_count, accumulator_type),
            registers(right_count, accumulator_type),
            thread_index() % 32,
        )
        for quarter in unrolled(tile_k // 4):
            read_left(a, left, top, lane // 8, 4 * quarter)
            read_right(b, right, start, lane % 8, 4 * quarter)
            for k in unrolled(4):
                for i in unrolled(rows):
                    for j in unrolled(columns):
                        acc[i * columns + j] += a[4 * i + k] * b[4 * j + k]

    @device_function
    def to_strip(strip: Pointer, acc: Registers) -> None:
        lane = thread_index() % 32
        for i in unrolled(4):
            for j in unrolled(columns):
                strip[strip_offset(row_of(lane // 8, i), column_of(lane % 8, j), width)] = acc[i * columns + j]

    return multiply, to_strip
