"""The mma.sync loop's arithmetic, for sm_80 and later."""

from numba_gems.core.params import Pointer, Registers
from numba_gems.device.arithmetic import unrolled
from numba_gems.device.bf16x6 import PIECES, PRODUCTS, cut
from numba_gems.device.declare import device_function
from numba_gems.device.fragments import LDMATRIX, MMA_SYNC, as_tf32
from numba_gems.device.memory import pinned, registers
from numba_gems.device.threads import thread_index

from .epilogue import fill_strip
from .tiled_config import GatherLayout, Loading, TiledConfig


def _reader(config: GatherLayout, dtype: str, is_left: bool, rounds: bool = True) -> device_function:
    """Reads 16 rows for one instruction's K, in four quarters. Those of the right operand make two fragments."""
    k_major, load_matrices = config.k_major, LDMATRIX[not config.k_major]
    row_step, k_step = (config.pitch, 1) if k_major else (1, config.pitch)
    as_word = as_tf32 if dtype == "float32" and rounds else device_function(lambda value: value)

    @device_function
    def halves_of(quarter: int) -> tuple[int, int]:
        """Which half of the rows, and which half of K."""
        return (quarter % 2, quarter // 2) if is_left else (quarter // 2, quarter % 2)

    @device_function
    def read_packed(words: Registers, tile: Pointer, row: int, step: int) -> None:
        lane = thread_index() % 32
        row_half, k_half = halves_of(lane // 8)
        own = 8 * row_half * row_step + 8 * k_half * k_step + lane % 8 * (row_step if k_major else k_step)
        load_matrices(words, pinned(tile + own) + (row * row_step + 16 * step * k_step))

    @device_function
    def read_elements(words: Registers, tile: Pointer, row: int, step: int) -> None:
        lane = thread_index() % 32
        own = pinned(tile + (lane // 4 * row_step + lane % 4 * k_step))
        for quarter in unrolled(4):
            row_half, k_half = halves_of(quarter)
            words[quarter] = as_word(own[(row + 8 * row_half) * row_step + (8 * step + 4 * k_half) * k_step])

    return read_packed if "16" in dtype else read_elements


def slices_of(config: TiledConfig) -> int:
    return config.tile_k // (16 if "16" in config.dtype or config.cuts else 8)


def arithmetic(config: TiledConfig, start_loads: device_function) -> tuple[device_function, device_function]:
    dtype, width = config.dtype, config.warp_n
    read_left = _reader(config.left, dtype, True)
    read_right = _reader(config.right, dtype, False)
    left_step, right_step = (side.pitch if side.k_major else 1 for side in (config.left, config.right))
    multiply_add = MMA_SYNC[dtype]
    rows, columns, steps = config.warp_m // 16, width // 8, slices_of(config)
    word, left_words, right_words = "float64" if dtype == "float64" else "int32", 4 * rows, 2 * columns

    @device_function
    def multiply(acc: Registers, left: Pointer, right: Pointer, top: int, start: int, loading: Loading) -> None:
        a, b = registers(left_words, word), registers(right_words, word)
        left, right = left + top * left_step, right + start * right_step
        for step in unrolled(steps):
            for j in unrolled(columns // 2):
                read_right(b + 4 * j, right, 16 * j, step)
            for i in unrolled(rows):
                read_left(a + 4 * i, left, 16 * i, step)
            start_loads(loading, step)  # after the reads, which the assembler would not move ahead of them
            for i in unrolled(rows):
                for j in unrolled(columns):
                    multiply_add(acc + 4 * (i * columns + j), a + 4 * i, b + 2 * j)

    return multiply, device_function(lambda strip, acc: fill_strip(strip, acc, width))


def _cutting_reader(config: GatherLayout, is_left: bool) -> device_function:
    read = _reader(config, "float32", is_left, rounds=False)

    @device_function
    def read_pieces(words: Registers, tile: Pointer, row: int, step: int) -> None:
        """A word pairs values that are eight apart. The order of K is free, as long as both operands have the same."""
        four, values = registers(4, "float32"), registers(8, "float32")
        for half in unrolled(2):
            read(four, tile, row, 2 * step + half)
            for quarter in unrolled(4):
                values[2 * quarter + half] = four[quarter]
        cut(words, values, 4)

    return read_pieces


def bf16x6_arithmetic(config: TiledConfig, start_loads: device_function) -> tuple[device_function, device_function]:
    """Cuts both operands in registers. The tensor cores truncate as they add, so they add only six products."""
    read_left, read_right = _cutting_reader(config.left, True), _cutting_reader(config.right, False)
    left_step, right_step = (side.pitch if side.k_major else 1 for side in (config.left, config.right))
    multiply_add, width = MMA_SYNC["bfloat16"], config.warp_n
    rows, columns, steps = config.warp_m // 16, width // 8, slices_of(config)
    left_words, right_words = PIECES * 4, PIECES * 2 * columns

    @device_function
    def multiply(acc: Registers, left: Pointer, right: Pointer, top: int, start: int, loading: Loading) -> None:
        a, b, sums = registers(left_words, "int32"), registers(right_words, "int32"), registers(4, "float32")
        left, right = left + top * left_step, right + start * right_step
        for step in unrolled(steps):
            for j in unrolled(columns // 2):
                read_right(b + left_words * j, right, 16 * j, step)
            start_loads(loading, step)
            for i in unrolled(rows):
                read_left(a, left, 16 * i, step)
                for j in unrolled(columns):
                    for n in unrolled(4):
                        sums[n] = 0
                    for product in unrolled(len(PRODUCTS)):
                        of_left, of_right = PRODUCTS[product]
                        multiply_add(sums, a + 4 * of_left, b + (j // 2 * left_words + 4 * of_right + j % 2 * 2))
                    for n in unrolled(4):
                        acc[4 * (i * columns + j) + n] += sums[n]

    return multiply, device_function(lambda strip, acc: fill_strip(strip, acc, width))
