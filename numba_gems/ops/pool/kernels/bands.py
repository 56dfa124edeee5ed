"""The mean or maximum of many small windows that hardly overlap, with loads that do not depend on their width.

A band is the rows that one row of windows covers. Threads reduce a segment of it down its columns, with aligned vector
loads. Then they reduce each window's columns: in registers if a vector holds whole windows, else in shared memory.
"""

from typing import NamedTuple

from numba_gems.core.dtypes import DTYPES
from numba_gems.core.images import Strided
from numba_gems.core.params import FastDivmod, Pointer, Registers
from numba_gems.core.program import KernelFunction
from numba_gems.device import cuda
from numba_gems.device.arithmetic import divide, i32, i64, select, unrolled
from numba_gems.device.declare import device_function
from numba_gems.device.memory import load_if, move, registers, shared_memory, stepped
from numba_gems.device.reduction import beats, initial_value, keep_better
from numba_gems.device.threads import block_index, sync_block, thread_index
from numba_gems.device.windows import element

from .ranges import RangeAxes, finders_by_axis
from .results import Reduction, finisher

THREADS = 128


class BandConfig(NamedTuple):
    reduction: Reduction
    rank: int
    vector: int  # elements in a load
    loads: int  # of one thread in each row
    unroll: int  # rows in flight
    width: int  # of the windows, if they tile a vector; else 0
    access: int  # elements in one instruction: a whole vector, unless that is a window with less alignment

    @property
    def columns(self) -> int:
        return self.vector * self.loads

    @property
    def shared_bytes(self) -> int:
        each = DTYPES[self.reduction.accumulator_type].itemsize + 4 * self.reduction.finds_max
        return 0 if self.width else THREADS * self.columns * each


class BandGrid(NamedTuple):
    total: int  # segments
    per_block: int
    lanes: FastDivmod  # threads that share a segment
    windows: int  # in a segment
    segments: FastDivmod  # in a band
    height: FastDivmod  # of the result
    depth: FastDivmod
    planes: FastDivmod  # in an image
    channels: FastDivmod  # interleaved in a plane's rows, in channels-last memory


def _column_reducer(config: BandConfig) -> device_function:
    reduction, rank, vector, loads, unroll, _, access = config
    accumulator_type, finds_max, columns = reduction.accumulator_type, reduction.finds_max, config.columns
    held, initial = unroll * columns, initial_value(accumulator_type, finds_max)

    @device_function
    def reduce_columns(
        totals: Registers,
        rows: Registers,
        corner: Pointer,
        steps: tuple[int, int, int],
        shape: tuple[int, int, int],
        plane_height: int,
    ) -> None:
        """`steps` lead to the next slice, row and load. A maximum's row is counted in the plane, from the corner."""
        values, numbers = registers(held, accumulator_type), registers(unroll, "int32")
        for i in unrolled(columns):
            totals[i], rows[i] = initial, 0
        count, z, y = shape[0] * shape[1], i32(0), i32(0)
        for first in range(i32(0), count, unroll):
            for row in unrolled(unroll):
                start, numbers[row] = stepped(corner, z * steps[0] + y * steps[1]), z * plane_height + y
                for load in unrolled(loads):
                    is_needed = (first + row < count) & (load * steps[2] < shape[2])
                    own, source = values + (row * columns + load * vector), stepped(start, load * steps[2])
                    for part in unrolled(vector // access):
                        load_if(own + part * access, source + part * access, access, is_needed)
                y += 1
                if rank > 2:
                    z, y = z + (y == shape[1]), select(y == shape[1], 0, y)
            for row in unrolled(unroll):
                for i in unrolled(columns):
                    value = values[row * columns + i]
                    if finds_max:
                        wins = (first + row < count) & beats(value, totals[i])
                        totals[i], rows[i] = select(wins, value, totals[i]), select(wins, numbers[row], rows[i])
                    else:
                        totals[i] += value

    return reduce_columns


def reduce_bands(config: BandConfig) -> KernelFunction:
    reduction, rank, vector, loads, _, tiled_width, _ = config
    accumulator_type, result_type, columns = reduction.accumulator_type, reduction.result_type, config.columns
    finds_max, with_indices, is_tiled = reduction.finds_max, reduction.with_indices, tiled_width > 0
    per_vector, rows_place = (
        vector // (tiled_width or vector),
        THREADS * columns * DTYPES[accumulator_type].itemsize // 4,
    )
    reduce_columns, finish = _column_reducer(config), finisher(reduction, per_vector)
    window_z, window_y, window_x = finders_by_axis(False, rank)[0]

    @cuda.jit
    def kernel(
        image: Strided, pooled: Strided, indices: Strided, grid: BandGrid, axes: RangeAxes, override: float
    ) -> None:
        slot, lane = divide(thread_index(), grid.lanes)
        number, lanes, channels = block_index() * grid.per_block + slot, grid.lanes.value, grid.channels.value
        rest, segment = divide(min(number, grid.total - 1), grid.segments)
        rest, y = divide(rest, grid.height) if rank > 1 else (rest, i32(0))
        rest, z = divide(rest, grid.depth) if rank > 2 else (rest, i32(0))
        batch, plane = divide(rest, grid.planes)
        front, depth, counted_z = window_z(z, axes[0])
        top, height, counted_y = window_y(y, axes[1])
        first = segment * grid.windows
        stop = min(first + grid.windows, axes[2].output)
        if is_tiled:
            begin, end = first * tiled_width, stop * tiled_width
        else:
            last_start, last_width, _ = window_x(stop - 1, axes[2])
            begin, end = window_x(first, axes[2])[0] * channels & -vector, (last_start + last_width) * channels
        if (slot >= grid.per_block) | (number >= grid.total):
            stop, end = first, begin

        totals, rows = registers(columns, accumulator_type), registers(columns, "int32")
        own, steps = begin + lane * vector, (i32(image.steps[0]), i32(image.steps[1]), lanes * vector)
        corner = element(image, batch, plane, front, top, 0) + own
        reduce_columns(totals, rows, corner, steps, (depth, height, end - own), axes[1].size)

        best, taps = registers(per_vector, accumulator_type), registers(per_vector, "int32")
        results, row_size = registers(per_vector, result_type), axes[2].size
        origin, counted = (front * axes[1].size + top) * row_size, i64(counted_z * counted_y)
        if is_tiled:
            for load in unrolled(loads):
                x, left = first + (lane + load * lanes) * per_vector, own + load * steps[2]
                for i in unrolled(vector):
                    window, column = i // tiled_width, load * vector + i
                    tap = origin + rows[column] * row_size + left + i
                    if i % tiled_width == 0:
                        best[window], taps[window] = totals[column], tap
                    elif finds_max:
                        keep_better(best + window, taps + window, totals[column], tap)
                    else:
                        best[window] += totals[column]
                finish(results, best, i32(counted) * tiled_width, override)
                if x < stop:
                    move(element(pooled, batch, plane, z, y, x), results, per_vector)
                    if with_indices:
                        move(element(indices, batch, plane, z, y, x), taps, per_vector)
            return

        shared_totals = shared_memory(accumulator_type) + slot * lanes * columns
        shared_rows = shared_memory("int32") + (rows_place + slot * lanes * columns)
        if slot < grid.per_block:
            for load in unrolled(loads):
                move(shared_totals + (lane + load * lanes) * vector, totals + load * vector, vector)
                if finds_max:
                    move(shared_rows + (lane + load * lanes) * vector, rows + load * vector, vector)
        sync_block()
        for result in range(first * channels + lane, stop * channels, lanes):
            x, channel = divide(result, grid.channels)
            left, width, counted_x = window_x(x, axes[2])
            column = left * channels + channel - begin
            best[0] = shared_totals[column]
            if finds_max:
                taps[0] = shared_rows[column] * row_size
            for tap_x in range(i32(1), width):
                column += channels
                if finds_max:
                    keep_better(best, taps, shared_totals[column], shared_rows[column] * row_size + tap_x)
                else:
                    best[0] += shared_totals[column]
            finish(results, best, counted * counted_x, override)
            element(pooled, batch, plane + channel, z, y, x)[0] = results[0]
            if with_indices:
                element(indices, batch, plane + channel, z, y, x)[0] = origin + left + taps[0]

    return kernel
