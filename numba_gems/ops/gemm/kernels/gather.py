"""The loader of the FMA and mma loops: a block's threads gather a tile of a matrix, or of an image's patches.

The tile keeps the order that the operand has in memory. It is made of lines, along which threads take vectors.
"""

from numba_gems.core.dtypes import DTYPES
from numba_gems.core.matrix import Bounds
from numba_gems.core.params import Pointer, Registers
from numba_gems.device.arithmetic import i32, inside, select, unrolled
from numba_gems.device.declare import device_function
from numba_gems.device.memory import CP_ASYNC_IF, CP_ASYNC_PARTIAL, load_if, move, pinned, registers, viewed_as
from numba_gems.device.threads import thread_index
from numba_gems.device.views import offset_and_coordinates, offset_of

from .tiled_config import GatherLayout, GatherParams


def loaders(
    config: GatherLayout, dtype: str, threads: int, shares: int
) -> tuple[device_function, device_function, int]:
    """`start` begins a share of the copy. `land` ends it for elements too narrow for cp.async, held in registers."""
    k_major, vector, pitch, rank = config.k_major, config.vector, config.pitch, config.rank
    is_async, is_ragged = config.is_async, config.is_ragged
    itemsize = DTYPES[dtype].itemsize
    across = config.length // vector
    down, lines = threads // across, config.lines
    turns, bits = -(-lines // down), f"int{8 * itemsize}"
    cp_async = (CP_ASYNC_PARTIAL if config.is_ragged else CP_ASYNC_IF)[max(vector * itemsize, 4)]
    taps_along_line = config.taps_along_line

    @device_function
    def is_real(bounds: tuple[Bounds, ...], window: Registers, tap: Registers) -> bool:
        real = True
        for axis in unrolled(rank):
            bound = bounds[axis]
            real &= inside(window[axis] * bound.stride + tap[axis + 1] * bound.dilation - bound.before, bound.size)
        return real

    @device_function
    def start(
        tile: Pointer, held: Registers, source: GatherParams, corner: tuple[int, int, int], share: int, is_needed: bool
    ) -> None:
        """Whatever lies outside the matrix or the image becomes zero."""
        batch, first_row, first_k = corner
        first, first_line = (first_k, first_row) if k_major else (first_row, first_k)
        at, own_line = thread_index() % across * vector, thread_index() // across
        of_place, of_line = registers(4, "int32"), registers(4, "int32")
        data = source.view.data + offset_of(source.view.batch, batch)
        data += offset_and_coordinates(source.view.columns, first + at, of_place)
        real_bytes = select(is_needed, max(min(source.length - (first + at), vector), 0) * itemsize, 0)
        for turn in unrolled(turns):
            if turn * shares // turns == share:
                line = own_line + turn * down
                place = data + offset_and_coordinates(source.view.rows, first_line + line, of_line)
                if rank == 0 and len(source.view.rows.sizes) == 1:  # the same, in fewer instructions
                    place = (
                        pinned(data + (first_line + own_line) * source.view.rows.steps[0])
                        + turn * down * source.view.rows.steps[0]
                    )
                window, tap = (of_line, of_place) if taps_along_line else (of_place, of_line)
                real = is_real(source.bounds, window, tap) & (first_line + line < source.lines)
                if not is_async:
                    load_if(held + turn, viewed_as(place, bits), 1, real & (real_bytes > 0))
                elif lines >= down or line < lines:
                    cp_async(
                        pinned(tile + (own_line * pitch + at)) + turn * down * pitch,
                        place,
                        select(real, real_bytes, 0) if is_ragged else i32(real & (real_bytes > 0)),
                    )

    @device_function
    def land(tile: Pointer, held: Registers) -> None:
        for turn in unrolled(0 if is_async else turns):
            place = (thread_index() // across + turn * down) * pitch + thread_index() % across
            move(viewed_as(tile, bits) + place, held + turn, 1)

    return start, land, turns
