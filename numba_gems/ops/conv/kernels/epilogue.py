"""The epilogue of the direct kernels, for a thread's tile of pixels and channels."""

from numba_gems.core.images import Strided
from numba_gems.core.params import Registers
from numba_gems.device.arithmetic import unrolled
from numba_gems.device.declare import device_function
from numba_gems.device.memory import lazy_load_if, load_if, move, registers
from numba_gems.ops.gemm.kernels.activations import activation_function
from numba_gems.ops.gemm.kernels.epilogue import EpilogueConfig, EpilogueParams, Term

from .direct_tile import RowAccess, TileOrigin, address_of, row_functions


def _term_adder(epilogue: EpilogueConfig, access: RowAccess, number: int) -> device_function:
    vector_at, reading = row_functions(access._replace(vector=1))[1], (*epilogue.terms, "", "")[number]
    is_bias, is_vector, vector, accumulator_type = (
        reading == "bias",
        reading == "vector",
        access.vector,
        epilogue.accumulator_type,
    )
    channel_step, pixel_step = (1, 0) if access.along_channels else (0, 1)

    @device_function
    def add_term(
        sums: Registers, term: Term[Strided], place: TileOrigin, row: int, first: int, is_real: bool, has_channel: bool
    ) -> None:
        start, values, steps = address_of(term.view, *place), registers(vector, accumulator_type), term.view.steps
        address, x, channel = vector_at(start, term.view, row, first)
        if is_vector:
            load_if(values, address, vector, is_real)
        for i in unrolled(vector):
            own = start + (channel + i * channel_step) * term.view.channel
            if is_bias:  # one load for the whole tile
                lazy_load_if(values + i, own, 1, has_channel)
            elif not is_vector:
                load_if(values + i, own + (row * steps[1] + (x + i * pixel_step) * steps[2]), 1, is_real)
            sums[i] += term.scale * values[i]

    return add_term if reading else device_function(lambda sums, term, place, row, first, is_real, has_channel: None)


def tile_storer(epilogue: EpilogueConfig, access: RowAccess, rows: int) -> device_function:
    vector_at = row_functions(access)[1]
    vector = access.vector
    in_row = access.pixels * access.channels // access.vector
    add_first, add_second = _term_adder(epilogue, access, 0), _term_adder(epilogue, access, 1)
    activate = activation_function(epilogue.activation, epilogue.accumulator_type)

    @device_function
    def store(sums: Registers, output: EpilogueParams[Strided], place: TileOrigin, room: tuple[int, int, int]) -> None:
        """`room` counts the rows, columns and channels that exist. All loads come first, so that they overlap."""
        start = address_of(output.view, *place)
        for is_storing in unrolled(2):
            for i in unrolled(rows * in_row):
                row, first, own = i // in_row, i % in_row * vector, sums + i * vector
                address, x, channel = vector_at(start, output.view, row, first)
                is_real = (row < room[0]) & (x < room[1]) & (channel < room[2])
                for j in unrolled(vector):
                    own[j] = activate(own[j], *output.parameters) if is_storing else output.alpha * own[j]
                if not is_storing:
                    add_first(own, output.terms[0], place, row, first, is_real, channel < room[2])
                    add_second(own, output.terms[1], place, row, first, is_real, channel < room[2])
                elif is_real:
                    move(address, own, vector)

    return store
