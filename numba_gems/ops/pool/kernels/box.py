"""The extremum or mean of a box at every position of two axes, in one pass. Its sides are run-time values.

A thread slides down a few columns, straight from global memory. The block turns its tile in shared memory, so that a
thread slides along a few rows, and turns it back for the stores. An entry there holds those rows of one column.
"""

from numba_gems.core.params import FastDivmod, Pointer, Registers
from numba_gems.core.program import KernelFunction
from numba_gems.device import cuda
from numba_gems.device.arithmetic import divide, i32, unrolled
from numba_gems.device.declare import device_function
from numba_gems.device.memory import move, registers, shared_memory
from numba_gems.device.threads import block_index, sync_block, thread_index

from .box_io import Strip, column_storer, find_strip, place_column, row_reader
from .box_layout import ROW_CHUNK, ROWS, BoxAxes, BoxConfig, BoxGrid, BoxTile
from .combining import chunk_slider
from .lines import LineAxis, line_finder


def slide_box(config: BoxConfig) -> KernelFunction:
    value_type, columns, groups = config.value_type, config.columns, ROWS // config.columns
    held, line_offsets, store_column = ROW_CHUNK * columns, line_finder(config.line_axes), column_storer(config)

    @device_function
    def read_entries(values: Registers, entries: Pointer, first: int, count: int) -> None:
        start = entries + first * columns
        for i in unrolled(ROW_CHUNK):
            if i < count:
                move(values + i * columns, start + i * columns, columns)

    slide_down = chunk_slider(config.op, value_type, ROWS, columns, row_reader(config))
    slide_along = chunk_slider(config.op, value_type, ROW_CHUNK, columns, read_entries)

    @cuda.jit
    def kernel(
        source: Pointer,
        target: Pointer,
        volume_axes: tuple[LineAxis, ...],
        axes: BoxAxes,
        grid: BoxGrid,
        tile: BoxTile,
        fill: float,
        taps: FastDivmod,
    ) -> None:
        slot, lane = divide(thread_index(), grid.lanes)
        rest, channel_tile = divide(block_index(), tile.channel_tiles)
        group, across = divide(rest, grid.across)
        is_active, volume, _, top = find_strip(group, slot, grid)
        offsets, left, first_channel = (
            line_offsets(volume, volume_axes),
            across * tile.width,
            channel_tile * tile.channels.value,
        )
        width, group_step = min(tile.width, axes.x.output - left), tile.channels.value * tile.pitch * columns
        entries = shared_memory(value_type) + slot * groups * group_step
        values, column = registers(held, value_type), registers(ROWS, value_type)

        if is_active:
            places, filled = registers(columns, "int32"), i32(0)
            for i in unrolled(columns):  # a column beyond the tile repeats its last
                x, channel = divide(lane + i * grid.lanes.value, tile.channels)
                x = left - axes.x.before + min(x, width + axes.x.kernel - 2)
                filled |= place_column(places, i, x, min(first_channel + channel, axes.channels.output - 1), axes)
            strip = Strip(source + offsets[0], places, filled, top - axes.y.before, axes, fill)
            slide_down(values, strip, axes.y.kernel)
            for i in unrolled(columns):
                x, channel = divide(lane + i * grid.lanes.value, tile.channels)
                for row in unrolled(ROWS):
                    column[row] = values[row * columns + i]
                for part in unrolled(groups):
                    entry = entries + ((channel * tile.pitch + x) * columns + part * group_step)
                    move(entry, column + part * columns, columns)
        sync_block()

        line, chunk = divide(lane, tile.chunks)
        own = entries + (line * tile.pitch + chunk * ROW_CHUNK) * columns
        has_chunk = is_active & (line < groups * tile.channels.value)
        if has_chunk:
            slide_along(values, own, axes.x.kernel)
        sync_block()
        if has_chunk:
            for i in unrolled(ROW_CHUNK):
                move(own + i * columns, values + i * columns, columns)
        sync_block()

        for i in unrolled(columns):
            x, channel = divide(lane + i * grid.lanes.value, tile.channels)
            if is_active & (x < width) & (first_channel + channel < axes.channels.output):
                for part in unrolled(groups):
                    entry = entries + ((channel * tile.pitch + x) * columns + part * group_step)
                    move(column + part * columns, entry, columns)
                store_column(target + offsets[2], column, (top, left + x, first_channel + channel), axes, taps)

    return kernel
