"""Gradients in which a thread stores one vector in each of a run of rows, and reloads only where the windows change."""

from typing import NamedTuple

import numpy as np

from numba_gems.core.images import Strided
from numba_gems.core.params import FastDivmod, Registers
from numba_gems.core.program import KernelFunction
from numba_gems.device import cuda
from numba_gems.device.arithmetic import divide, i32, inside, select, unrolled
from numba_gems.device.declare import device_function
from numba_gems.device.memory import move, registers
from numba_gems.device.threads import block_index, thread_index
from numba_gems.device.windows import element

from .ranges import RangeAxes, finders_by_axis

THREADS = 128


Place = tuple[int, int, int, int, int]


class RowsConfig(NamedTuple):
    """At most one of `channels` and `columns` is above 1."""

    accumulator_type: str
    rank: int  # 2 or 3
    channels: int
    columns: int
    windows: int  # along a row, that one vector can lie in


class RowsGrid(NamedTuple):
    """How many threads there are along each axis, innermost first."""

    total: int
    run_height: int
    inner_channels: FastDivmod
    vectors: FastDivmod
    phases: FastDivmod  # threads that take narrow rows in turn, so that a warp's stores are adjacent
    runs: FastDivmod
    depth: FastDivmod
    outer_channels: FastDivmod


def _run_finder(config: RowsConfig) -> device_function:
    _, rank, channels, columns, _ = config

    @device_function
    def find_run(index: int, grid: RowsGrid, height: int) -> tuple[int, int, int, int, int, int]:
        """Batch, channel, z, the first row and the end of the run, and x."""
        index, inner_channel = divide(index, grid.inner_channels)
        index, x = divide(index, grid.vectors)
        index, phase = divide(index, grid.phases)
        index, run = divide(index, grid.runs)
        index, z = divide(index, grid.depth) if rank > 2 else (index, i32(0))
        batch, outer_channel = divide(index, grid.outer_channels)
        channel, first = (inner_channel + outer_channel) * channels, run * grid.run_height
        return batch, channel, z, first + phase, min(first + grid.run_height, height), x * columns

    return find_run


def average_backward_rows(config: RowsConfig) -> KernelFunction:
    accumulator_type, rank, channels, columns, windows = config
    vector, held, (zero, one) = channels * columns, channels * windows, map(np.dtype(accumulator_type).type, (0, 1))
    (window_z, window_y, window_x), (over_z, over_y, over_x) = finders_by_axis(False, rank)
    find_run = _run_finder(config)

    @cuda.jit
    def kernel(image: Strided, pooled: Strided, grid: RowsGrid, axes: RangeAxes, override: float) -> None:
        index = block_index() * THREADS + thread_index()
        if index >= grid.total:
            return
        batch, channel, z, first, stop, x = find_run(index, grid, axes[1].size)

        # Each window along the row: where it is read, which of the vector's columns it holds, and its part of a share.
        places, masks = registers(windows, "int32"), registers(windows, "int32")
        factors, count = registers(windows, accumulator_type), registers(1, accumulator_type)
        left, right = over_x(x, x + columns - 1, axes[2])
        for i in unrolled(windows):
            out_x = min(left + i, axes[2].output - 1)
            start, width, count[0] = window_x(out_x, axes[2])
            low, high = min(max(start - x, 0), columns), min(max(start + width - x, 0), columns)
            places[i], masks[i] = out_x * i32(pooled.steps[2]), select(left + i < right, (1 << high) - (1 << low), 0)
            factors[i] = one / select(override != zero, override, count[0])

        values, shares = registers(vector, accumulator_type), registers(held, accumulator_type)
        front, back = over_z(z, z, axes[0])
        target, change = element(image, batch, channel, z, first, x), i32(0)
        for y in range(first, stop, grid.phases.value):
            if y >= change:
                top, bottom = over_y(y, y, axes[1])
                change = window_y(bottom, axes[1])[0] if bottom < axes[1].output else axes[1].size
                for i in unrolled(vector):
                    values[i] = 0
                for out_y in range(top, bottom):
                    start, height, counted_y = window_y(out_y, axes[1])
                    change = min(change, start + height)
                    for out_z in range(front, back):
                        row = element(pooled, batch, channel, out_z, out_y, 0)
                        for i in unrolled(windows):
                            move(shares + i * channels, row + places[i], channels)
                        count[0] = counted_y * window_z(out_z, axes[0])[2]
                        factor = select(override != zero, one, one / count[0])
                        for i in unrolled(windows):
                            for item in unrolled(vector):
                                share = shares[i * channels + item % channels] * (factor * factors[i])
                                is_held = masks[i] & (1 << item // channels) != 0
                                values[item] = select(is_held, values[item] + share, values[item])
            move(target, values, vector)
            target += grid.phases.value * image.steps[1]

    return kernel


def max_backward_rows(config: RowsConfig) -> KernelFunction:
    value_type, rank, channels, _, _ = config
    find_run, ((_, window_y, _), (over_z, over_y, over_x)) = _run_finder(config), finders_by_axis(False, rank)

    @device_function
    def load_window(
        chosen: Registers, gradients: Registers, pooled: Strided, indices: Strided, place: Place, plane: int
    ) -> None:
        """An index outside the plane becomes -1."""
        batch, channel, z, y, x = place
        wide = registers(channels, "int64")
        move(wide, element(indices, batch, channel, z, y, x), channels)
        move(gradients, element(pooled, batch, channel, z, y, x), channels)
        for i in unrolled(channels):
            chosen[i] = select(inside(wide[i], plane), wide[i], -1)

    @cuda.jit
    def kernel(image: Strided, pooled: Strided, indices: Strided, grid: RowsGrid, axes: RangeAxes) -> None:
        """For vectors of channels. Where an element has just one window, that stays in registers."""
        index = block_index() * THREADS + thread_index()
        if index >= grid.total:
            return
        batch, channel, z, first, stop, x = find_run(index, grid, axes[1].size)
        front, back = over_z(z, z, axes[0])
        left, right = over_x(x, x, axes[2])
        chosen, gradients = registers(channels, "int32"), registers(channels, value_type)
        values, plane = registers(channels, value_type), axes[0].size * axes[1].size * axes[2].size
        target, top, bottom, change = element(image, batch, channel, z, first, x), i32(0), i32(0), i32(0)
        for y in range(first, stop, grid.phases.value):
            is_stale = y >= change
            if is_stale:
                top, bottom = over_y(y, y, axes[1])
                change = window_y(bottom, axes[1])[0] if bottom < axes[1].output else axes[1].size
                if top < bottom:
                    start, height, _ = window_y(top, axes[1])
                    change = min(change, start + height)
            is_stale |= (back - front) * (bottom - top) * (right - left) > 1
            own_index = (z * axes[1].size + y) * axes[2].size + x
            for i in unrolled(channels):
                values[i] = 0
            for out_z in range(front, back):
                for out_y in range(top, bottom):
                    for out_x in range(left, right):
                        if is_stale:
                            load_window(
                                chosen, gradients, pooled, indices, (batch, channel, out_z, out_y, out_x), plane
                            )
                        for i in unrolled(channels):
                            values[i] = select(chosen[i] == own_index, values[i] + gradients[i], values[i])
            move(target, values, channels)
            target += grid.phases.value * image.steps[1]

    return kernel
