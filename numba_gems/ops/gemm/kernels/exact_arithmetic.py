"""How a warp multiplies a stage that TMA has loaded: with FMAs in single precision, and with mma.sync in double.

Real sums are added in the order of K, as the loops of `tiled` add them.
"""

from typing import NamedTuple

from numba_gems.core.params import Registers
from numba_gems.device.arithmetic import i32, i64, unrolled
from numba_gems.device.declare import device_function, instruction
from numba_gems.device.fragments import MMA_SYNC
from numba_gems.device.memory import move, registers

from .swizzle import addressing
from .wgmma_config import SmemLayout, WgmmaConfig


class Arithmetic(NamedTuple):
    starts: device_function  # a lane's first row and column, and its first K
    multiply: device_function  # one stage
    place_of: device_function  # of one of a lane's sums, in the warp's tile
    part_stride: int = 1  # registers from a complex sum's real part to its imaginary one


@device_function
def lane_place(lane: int) -> tuple[int, int]:
    """In a grid of 4 x 8. A load of 16 bytes takes half as long if lanes that are 1 or 2 apart share an address."""
    return lane // 16 * 2 + lane % 2, lane // 2 % 8


def _fma_reader(layout: SmemLayout, count: int, lanes: int) -> tuple[device_function, device_function]:
    k_major, parts, per_load = layout.k_major, layout.parts, 4 // layout.parts
    _, element = addressing(layout, "complex64" if parts == 2 else "float32")

    @device_function
    def row_of(lane: int, i: int) -> int:
        return i * lanes + lane if k_major else (i // per_load * lanes + lane) * per_load + i % per_load

    @device_function
    def read(values: Registers, own: int, k: int) -> None:
        """16 bytes of K for each row."""
        four = registers(4, "float32")
        for i in unrolled(count):
            if k_major:
                move(values + 4 * i, element(own, row_of(0, i), k), 4)
            else:
                first, own_k = i - i % per_load, i % per_load
                move(four, element(own, row_of(0, first), k + own_k), 4)
                for j in unrolled(4):
                    values[(first + j // parts) * 4 + own_k * parts + j % parts] = four[j]

    return row_of, read


@device_function
def zigzag(n: int, length: int) -> tuple[int, int]:
    """Each FMA then shares a factor with the one before. The register file's two banks cannot deliver three a cycle."""
    line = n // length
    return line, length - 1 - n % length if line % 2 else n % length


def _sign_bits(config: WgmmaConfig) -> device_function:
    left_flips, right_flips = map(int, config.conjugates)

    @device_function
    def sign_bit(left_part: int, right_part: int) -> int:
        """Of the product of two parts, where 1 is the imaginary one."""
        return (left_part & right_part) ^ (left_part & left_flips) ^ (right_part & right_flips)

    return sign_bit


def _real_outer_product(config: WgmmaConfig, rows: int, columns: int) -> device_function:
    by_columns = config.right.k_major and not config.left.k_major

    @device_function
    def add_products(acc: Registers, a: Registers, b: Registers, k: int) -> None:
        for n in unrolled(rows * columns):
            line, place = zigzag(n, rows if by_columns else columns)
            i, j = (place, line) if by_columns else (line, place)
            acc[i * columns + j] += a[4 * i + k] * b[4 * j + k]

    return add_products


def _complex_outer_product(config: WgmmaConfig, rows: int, columns: int) -> device_function:
    sign_bit = _sign_bits(config)

    @device_function
    def add_products(acc: Registers, a: Registers, b: Registers, k: int) -> None:
        for left_part in unrolled(2):
            for n in unrolled(rows * 2 * columns):
                i, place = zigzag(n, 2 * columns)
                j, right_part, factor = place // 2, place % 2, a[4 * i + 2 * k + left_part]
                factor = -factor if sign_bit(left_part, right_part) else factor
                acc[2 * (i * columns + j) + (left_part ^ right_part)] += factor * b[4 * j + 2 * k + right_part]

    return add_products


def _fma(config: WgmmaConfig) -> Arithmetic:
    rows, columns, tile_k = config.warp_tile[0] // 4, config.warp_tile[1] // 8, config.tile_k
    (row_of, read_left), (column_of, read_right) = (
        _fma_reader(config.left, rows, 4),
        _fma_reader(config.right, columns, 8),
    )
    left_count, right_count, per_load = 4 * rows, 4 * columns, 4 // config.left.parts
    add_products = (_complex_outer_product if config.left.parts == 2 else _real_outer_product)(config, rows, columns)

    @device_function
    def starts(lane: int) -> tuple[int, int, int]:
        down, across = lane_place(lane)
        return row_of(down, 0), column_of(across, 0), i32(0)

    @device_function
    def multiply(acc: Registers, left: int, right: int) -> None:
        a, b = registers(left_count, "float32"), registers(right_count, "float32")
        for load in unrolled(tile_k // per_load):
            read_left(a, left, per_load * load)
            read_right(b, right, per_load * load)
            for k in unrolled(per_load):
                add_products(acc, a, b, k)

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


flip_bits = instruction("xor.b64 $result, $value, $mask;", pure=True, result="d", value="d", mask="l")


def _complex_mma(config: WgmmaConfig) -> Arithmetic:
    """An instruction multiplies 8 x 4 by 4 x 8 numbers. Each of the left ones becomes a real 2 x 2 matrix."""
    rows, columns, slices = config.warp_tile[0] // 8, config.warp_tile[1] // 8, config.tile_k // 4
    (_, left_element), (_, right_element) = (addressing(side, "complex128") for side in (config.left, config.right))
    multiply_add, right_count, sign_bit = MMA_SYNC["float64"], 2 * columns, _sign_bits(config)

    @device_function
    def row_of(group: int) -> int:
        """Which of 8 rows stands for a fragment's. A quarter of a warp then meets each bank once."""
        return group % 2 * 4 + group // 2

    @device_function
    def starts(lane: int) -> tuple[int, int, int]:
        return row_of(lane // 4), row_of(lane // 4), lane % 4

    @device_function
    def multiply(acc: Registers, left: int, right: int) -> None:
        number, a, b = registers(2, "float64"), registers(4, "float64"), registers(right_count, "float64")
        # Plain copies and negations cost a fifth more time, since the assembler repeats them for each instruction.
        unknown_zero = i64(left >> 31)
        for k_slice in unrolled(slices):
            for j in unrolled(columns):
                move(b + 2 * j, right_element(right, 8 * j, 4 * k_slice), 2)
            for i in unrolled(rows):
                move(number, left_element(left, 8 * i, 4 * k_slice), 2)
                for n in unrolled(4):
                    left_part, right_part = n % 2 ^ n // 2, n // 2
                    sign, a[n] = sign_bit(left_part, right_part), number[left_part]
                    if right_part | sign:
                        a[n] = flip_bits(a[n], unknown_zero ^ i64(sign) << 63)
                for j in unrolled(columns):
                    multiply_add(acc + 4 * (i * columns + j), a, b + 2 * j)

    @device_function
    def place_of(lane: int, n: int) -> tuple[int, int]:
        return n // 2 // columns * 8 + row_of(lane // 4), n // 2 % columns * 8 + row_of(lane % 4 * 2 + n % 2)

    return Arithmetic(starts, multiply, place_of, part_stride=2)


ARITHMETIC = {"float32": _fma, "float64": _mma, "complex64": _fma, "complex128": _complex_mma}
