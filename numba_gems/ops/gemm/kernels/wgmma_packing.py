"""Turns the wgmma loop's accumulators into 16-bit results, in the registers where they are."""

from numba_gems.core.params import Pointer, Registers
from numba_gems.device.arithmetic import unrolled
from numba_gems.device.declare import device_function
from numba_gems.device.fragments import LDMATRIX, PACK
from numba_gems.device.hopper import UNPACK, named_barrier_sync
from numba_gems.device.memory import move, registers, shared_memory, viewed_as
from numba_gems.device.threads import thread_index
from numba_gems.device.views import entry

from .activations import activation_function
from .epilogue import EpilogueParams
from .wgmma_config import BIAS_OFFSET, PackedEpilogue, TileOrigin, WgmmaConfig


@device_function
def nothing(*arguments: object) -> None:
    pass


def bias_functions(config: WgmmaConfig) -> tuple[device_function, device_function, device_function]:
    assert config.packed
    slabs, bias_along, squares = config.slabs, config.packed.bias_along, config.packed.width // 16
    row_bias, column_bias = bias_along == "rows", bias_along == "columns"
    count = 2 * slabs if row_bias else 1 if config.right.extent <= 128 else 2

    @device_function
    def of_columns(warpgroup: int) -> Pointer:
        """Of each 16, the four that a lane needs lie together."""
        return viewed_as(shared_memory("uint8") + BIAS_OFFSET, "float32") + warpgroup * (128 * count)

    @device_function
    def fetch(bias: Registers, output: EpilogueParams, place: TileOrigin) -> None:
        (matrix, top, left), thread, term = place, thread_index() % 128, output.terms[0]
        for i in unrolled(count):
            row = top + i // 2 * 64 + i % 2 * 8 + thread // 32 * 16 + thread % 32 // 4
            column = left + 128 * i + thread // 16 * 16 + thread % 4 // 2 * 8 + thread % 16 // 4 * 2 + thread % 2
            bias[i] = entry(term.view, matrix, min(row, output.rows - 1), min(column, output.columns - 1))[0]

    @device_function
    def share(bias: Registers, output: EpilogueParams, warpgroup: int) -> None:
        for i in unrolled(count):
            bias[i] *= output.terms[0].scale
            if column_bias:
                of_columns(warpgroup)[128 * i + thread_index() % 128] = bias[i]
        if column_bias:
            named_barrier_sync(1 + warpgroup, 128)

    @device_function
    def scale_and_add(acc: Registers, of_rows: Registers, column: int, alpha: float, warpgroup: int) -> None:
        """To a whole chunk at once, because a load from shared memory would not be moved ahead of a store to it."""
        own = registers(4, "float32")
        for square in unrolled(squares):
            if column_bias:
                move(own, of_columns(warpgroup) + thread_index() % 4 * 4 + (column + 16 * square), 4)
            for i in unrolled(8):
                extra = own[i // 4 * 2 + i % 2] if column_bias else of_rows[i // 2 % 2]
                value = alpha * acc[8 * square + i]
                acc[8 * square + i] = value + extra if row_bias or column_bias else value

    return (fetch, share, scale_and_add) if bias_along else (nothing, nothing, scale_and_add)


def square_packer(config: WgmmaConfig) -> device_function:
    assert config.packed
    pack = PACK[config.packed.dtype]
    activate = activation_function(config.epilogue.activation, "float32", for_16_bits=True)

    @device_function
    def pack_square(words: Registers, acc: Registers, output: EpilogueParams) -> None:
        """A warp's 16 x 16 accumulators, as four 8 x 8 matrices of the 16-bit result."""
        for i in unrolled(4):
            words[i] = pack(activate(acc[2 * i], *output.parameters), activate(acc[2 * i + 1], *output.parameters))

    return pack_square


def residual_adder(packed: PackedEpilogue) -> device_function:
    unpack, load_matrices = UNPACK[packed.residual_dtype or packed.dtype], LDMATRIX[packed.transposed]
    term = int(bool(packed.bias_along))

    @device_function
    def add_residual(acc: Registers, square: Pointer, output: EpilogueParams) -> None:
        words, pair = registers(4, "int32"), registers(2, "float32")
        load_matrices(words, square)
        for i in unrolled(8):
            unpack(pair, words[i // 2])
            acc[i] += output.terms[term].scale * pair[i % 2]

    return add_residual if packed.residual_dtype else nothing
