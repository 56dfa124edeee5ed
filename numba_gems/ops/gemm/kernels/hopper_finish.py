"""Turns the wgmma loop's sums into 16-bit results, in the registers where they are."""

from typing import Any

from numba_gems.device.arithmetic import unrolled
from numba_gems.device.declare import device_function
from numba_gems.device.fragments import LDMATRIX, PACK
from numba_gems.device.hopper import UNPACK, named_barrier_sync
from numba_gems.device.memory import move, registers, shared_memory, viewed_as
from numba_gems.device.threads import thread_index
from numba_gems.device.views import entry

from ..epilogue import EpilogueParams
from ..hopper_layout import BIAS_PLACE, Packing, Warpgroups
from .activations import activation_function


@device_function
def nothing(*arguments: Any) -> None:
    pass


def bias_functions(config: Warpgroups) -> tuple[device_function, device_function, device_function]:
    assert config.packing
    slabs, bias_along, squares = config.slabs, config.packing.bias_along, config.packing.width // 16
    row_bias, column_bias = bias_along == "rows", bias_along == "columns"
    count = 2 * slabs if row_bias else 2

    @device_function
    def of_columns(team: int) -> Any:
        """Of each 16, the four that a lane needs lie together."""
        return viewed_as(shared_memory("uint8") + BIAS_PLACE, "float32") + team * 256

    @device_function
    def fetch(bias: Any, output: EpilogueParams, place: Any) -> None:
        (matrix, top, left), thread, term = place, thread_index() % 128, output.terms[0]
        for i in unrolled(count):
            row = top + i // 2 * 64 + i % 2 * 8 + thread // 32 * 16 + thread % 32 // 4
            column = left + 128 * i + thread // 16 * 16 + thread % 4 // 2 * 8 + thread % 16 // 4 * 2 + thread % 2
            bias[i] = entry(term.view, matrix, min(row, output.rows - 1), min(column, output.columns - 1))[0]

    @device_function
    def share(bias: Any, output: EpilogueParams, team: int) -> None:
        for i in unrolled(count):
            bias[i] *= output.terms[0].scale
            if column_bias:
                of_columns(team)[128 * i + thread_index() % 128] = bias[i]
        if column_bias:
            named_barrier_sync(1 + team, 128)

    @device_function
    def scale_and_add(sums: Any, of_rows: Any, column: int, alpha: Any, team: int) -> None:
        """To a whole chunk at once, because a load from shared memory would not be moved ahead of a store to it."""
        own = registers(4, "float32")
        for square in unrolled(squares):
            if column_bias:
                move(own, of_columns(team) + thread_index() % 4 * 4 + (column + 16 * square), 4)
            for i in unrolled(8):
                extra = own[i // 4 * 2 + i % 2] if column_bias else of_rows[i // 2 % 2]
                value = alpha * sums[8 * square + i]
                sums[8 * square + i] = value + extra if row_bias or column_bias else value

    return (fetch, share, scale_and_add) if bias_along else (nothing, nothing, scale_and_add)


def square_packer(config: Warpgroups) -> device_function:
    assert config.packing
    pack = PACK[config.packing.dtype]
    activate = activation_function(config.ending.activation, "float32", for_16_bits=True)

    @device_function
    def pack_square(words: Any, sums: Any, output: EpilogueParams) -> None:
        """A warp's 16 x 16 sums, as four 8 x 8 matrices of the 16-bit result."""
        for i in unrolled(4):
            words[i] = pack(activate(sums[2 * i], *output.parameters), activate(sums[2 * i + 1], *output.parameters))

    return pack_square


def residual_adder(packing: Packing) -> device_function:
    unpack, load_matrices = UNPACK[packing.residual_dtype or packing.dtype], LDMATRIX[packing.transposed]
    term = int(bool(packing.bias_along))

    @device_function
    def add_residual(sums: Any, square: Any, output: EpilogueParams) -> None:
        words, pair = registers(4, "int32"), registers(2, "float32")
        load_matrices(words, square)
        for i in unrolled(8):
            unpack(pair, words[i // 2])
            sums[i] += output.terms[term].scale * pair[i % 2]

    return add_residual if packing.residual_dtype else nothing
