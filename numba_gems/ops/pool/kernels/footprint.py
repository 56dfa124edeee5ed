"""The extremum under a footprint of any shape, which a thread reads as runs of taps down its columns."""

from typing import NamedTuple

from numba_gems.core.params import FastDivmod, Pointer
from numba_gems.core.program import KernelFunction
from numba_gems.device import cuda
from numba_gems.device.arithmetic import divide, i32, i64, select, unrolled
from numba_gems.device.boundary import source_index
from numba_gems.device.declare import device_function
from numba_gems.device.memory import registers
from numba_gems.device.threads import block_index, thread_index

from .box_io import Strip, column_storer, find_strip, place_column, row_reader
from .box_layout import ROWS, BoxAxes, BoxConfig, BoxGrid
from .combining import chunk_slider, combiner, identity_of
from .lines import LineAxis, line_finder


class Footprint(NamedTuple):
    taps: Pointer  # those that are not zero count
    z_step: int
    y_step: int
    x_step: int


@device_function
def _next_run(taps: Pointer, step: int, first: int, size: int) -> tuple[int, int]:
    """The start and the end of the first run from `first` on. Both are `size` if there is none."""
    while first < size and taps[first * step] == 0:
        first += 1
    stop = first
    while stop < size and taps[stop * step] != 0:
        stop += 1
    return first, stop


def slide_footprint(config: BoxConfig) -> KernelFunction:
    value_type, columns, held = config.value_type, config.columns, ROWS * config.columns
    combine, identity = combiner(config.op, value_type), identity_of(config.op, value_type)
    slide_down = chunk_slider(config.op, value_type, ROWS, columns, row_reader(config))
    line_offsets, store_column = line_finder(config.line_axes), column_storer(config)

    @cuda.jit
    def kernel(
        source: Pointer,
        target: Pointer,
        volume_axes: tuple[LineAxis, ...],
        axes: BoxAxes,
        grid: BoxGrid,
        channels: FastDivmod,
        footprint: Footprint,
        fill: float,
    ) -> None:
        slot, lane = divide(thread_index(), grid.lanes)
        group, across = divide(block_index(), grid.across)
        is_active, volume, z, top = find_strip(group, slot, grid)
        if not is_active:
            return
        offsets, first = line_offsets(volume, volume_axes), across * grid.lanes.value * columns + lane
        best, values, places = registers(held, value_type), registers(held, value_type), registers(columns, "int32")
        for i in unrolled(held):
            best[i] = identity

        for tap_z in range(axes.z.kernel):
            front = source_index(z - axes.z.before + tap_z, axes.z.boundary)
            plane = source + (offsets[0] + i64(max(front, 0)) * axes.z.source_step)
            for tap_x in range(axes.x.kernel):
                filled = select(front < 0, i32(-1), i32(0))
                for i in unrolled(columns):
                    x, channel = divide(first + i * grid.lanes.value, channels)
                    filled |= place_column(places, i, min(x, axes.x.output - 1) - axes.x.before + tap_x, channel, axes)
                taps = footprint.taps + (tap_z * footprint.z_step + tap_x * footprint.x_step)
                start, stop = _next_run(taps, footprint.y_step, i32(0), axes.y.kernel)
                while start < stop:
                    strip = Strip(plane, places, filled, top - axes.y.before + start, axes, fill)
                    slide_down(values, strip, stop - start)
                    for i in unrolled(held):
                        best[i] = combine(best[i], values[i])
                    start, stop = _next_run(taps, footprint.y_step, stop, axes.y.kernel)

        for i in unrolled(columns):
            x, channel = divide(first + i * grid.lanes.value, channels)
            for row in unrolled(ROWS):
                values[row] = best[row * columns + i]
            if x < axes.x.output:
                store_column(
                    target + (offsets[2] + i64(z) * axes.z.target_step), values, (top, x, channel), axes, channels
                )

    return kernel
