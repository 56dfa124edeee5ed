"""The loader of the FMA and mma loops: a block's threads gather a tile of a matrix, or of an image's patches.

The tile keeps the order that the operand has in memory. It is made of lines, along which threads take vectors.
"""

from typing import Any

from ...device.arithmetic import inside, select, unrolled
from ...device.declare import device_function
from ...device.memory import START_PARTIAL_COPY, move, registers, viewed_as
from ...device.threads import thread_index
from ...device.views import offset_and_digits, offset_of
from ...plan.array import DTYPES
from ...plan.gemm.tiled import Gather, Source


def loaders(config: Gather, dtype: str, threads: int) -> tuple[device_function, device_function, int]:
    """`start` begins the copy, and `land` ends it for elements too narrow for cp.async, which wait in registers."""
    along_depth, vector, pitch, rank = config.along_depth, config.vector, config.pitch, config.rank
    is_async = config.is_async
    itemsize = DTYPES[dtype].itemsize
    across = config.length // vector
    down, lines = threads // across, config.lines
    turns, bits = -(-lines // down), f"int{8 * itemsize}"
    start_copy = START_PARTIAL_COPY[max(vector * itemsize, 4)]
    taps_along_line = config.taps_along_line

    @device_function
    def is_real(bounds: Any, window: Any, tap: Any) -> bool:
        real = True
        for axis in unrolled(rank):
            bound = bounds[axis]
            real &= inside(window[axis] * bound.stride + tap[axis + 1] * bound.dilation - bound.before, bound.size)
        return real

    @device_function
    def start(tile: Any, held: Any, source: Source, batch: int, first_row: int, first_depth: int) -> None:
        """Whatever lies outside the matrix or the image becomes zero."""
        first, first_line = (first_depth, first_row) if along_depth else (first_row, first_depth)
        at, own_line = thread_index() % across * vector, thread_index() // across
        of_place, of_line = registers(4, "int32"), registers(4, "int32")
        data = source.view.data + offset_of(source.view.batch, batch)
        data += offset_and_digits(source.view.columns, first + at, of_place)
        real_bytes = max(min(source.length - (first + at), vector), 0) * itemsize
        for turn in unrolled(turns):
            line = own_line + turn * down
            place = data + offset_and_digits(source.view.rows, first_line + line, of_line)
            real = (
                is_real(source.bounds, of_line, of_place)
                if taps_along_line
                else is_real(source.bounds, of_place, of_line)
            )
            real &= first_line + line < source.lines
            if not is_async:
                held[turn] = 0
                if real & (real_bytes > 0):
                    held[turn] = viewed_as(place, bits)[0]
            elif lines >= down or line < lines:
                start_copy(tile + (line * pitch + at), place, select(real, real_bytes, 0))

    @device_function
    def land(tile: Any, held: Any) -> None:
        for turn in unrolled(0 if is_async else turns):
            place = (thread_index() // across + turn * down) * pitch + thread_index() % across
            move(viewed_as(tile, bits) + place, held + turn, 1)

    return start, land, turns
