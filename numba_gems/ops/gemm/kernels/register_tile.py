"""The epilogue of a thread that stores its own tile of accumulators, wherever its rows and columns lie."""

from numba_gems.core.params import Registers
from numba_gems.device.arithmetic import unrolled
from numba_gems.device.declare import device_function
from numba_gems.device.memory import move, pinned
from numba_gems.device.views import offset_of

from .epilogue import EpilogueConfig, EpilogueParams, epilogue_steps, result_computer

Place = tuple[int, Registers, Registers]  # the matrix, and the numbers of the tile's rows and columns


def tile_steps(epilogue: EpilogueConfig, tile_m: int, tile_n: int) -> tuple[device_function, device_function]:
    """`fetch` loads the terms, and may come before the main loop. `store` does the rest."""
    fetch_terms, compute_results, vector = epilogue_steps(epilogue)[0], result_computer(epilogue), epilogue.vector
    vectors = tile_m * tile_n // vector

    @device_function
    def fetch(extra: Registers, output: EpilogueParams, place: Place) -> None:
        matrix, rows, columns = place
        for each in unrolled(vectors):
            first = each * vector
            fetch_terms(extra + first, output, matrix, rows[first // tile_n], columns[first % tile_n])

    @device_function
    def store(acc: Registers, extra: Registers, output: EpilogueParams, place: Place) -> None:
        (matrix, rows, columns), out = place, output.view
        for each in unrolled(vectors):
            first = each * vector
            row, column = rows[first // tile_n], columns[first % tile_n]
            compute_results(acc + first, extra + first, output)
            # Outside the branch, so that rows and columns share their offsets.
            start = pinned(out.data + offset_of(out.batch, matrix) + offset_of(out.rows, row))
            target = start + offset_of(out.columns, column)
            if (row < output.rows) & (column < output.columns):
                move(target, acc + first, vector)

    return fetch, store
