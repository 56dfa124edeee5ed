"""Average pooling and its gradient for any fixed or adaptive window and any strides."""

from typing import Any

import numpy as np

from numba_gems.core.images import Strided, Walk
from numba_gems.core.params import FastDivmod
from numba_gems.core.reduction import THREADS, Source, Team
from numba_gems.device import cuda
from numba_gems.device.arithmetic import divide, divide64, i64, select, unrolled
from numba_gems.device.declare import device_function
from numba_gems.device.memory import move, registers, shared_memory
from numba_gems.device.reduction import add_team, compensate, place_in_team, window_adder
from numba_gems.device.threads import block_index, thread_index
from numba_gems.device.windows import element, offset_in, placer

from ..window_sums import Averaging, Ranges, Shares, Spreading


@device_function
def _window(number: int, axis: Ranges, low: int, high: int) -> tuple[int, int, int]:
    """Its first tap inside, how many there are, and how many count towards its divisor."""
    start = divide64(number * axis.step.value, axis.per)[0] - axis.before
    stop = divide64(number * axis.step.value + axis.reach, axis.per)[0] - axis.before
    return max(start, 0), min(stop, axis.size) - max(start, 0), min(stop, high) - max(start, low)


@device_function
def _windows_reaching(position: int, axis: Ranges) -> tuple[int, int]:
    beyond = (position + axis.before + 1) * axis.per.value + axis.step.value - 1
    return divide64(max(beyond - axis.reach, 0), axis.step)[0], min(divide64(beyond, axis.step)[0], axis.output)


def average_general(config: Averaging) -> Any:
    loads, writes_parts, reads_parts = config.loads, config.writes_parts, config.reads_parts
    accumulator_type, rank, channels = loads.accumulator_type, config.rank, loads.channels
    place, add_window, zero = placer(rank), window_adder(loads), np.dtype(accumulator_type).type(0)

    @cuda.jit
    def kernel(
        source: Source, pooled: Strided, walk: Walk, team: Team, axes: Any, shares: Shares, parts: FastDivmod
    ) -> None:
        """The threads of one team, or of one for each part, take a window's loads in turn."""
        block, part = divide(block_index(), parts) if writes_parts else (block_index(), 0)
        index, member = place_in_team(block, team)
        batch, group, z, y, x = place(min(index, walk.total - 1), walk)
        only = i64(0), i64(1), i64(1)
        front, depth, counted_z = _window(z, axes[0], shares.low[0], shares.high[0]) if rank > 2 else only
        top, height, counted_y = _window(y, axes[1], shares.low[1], shares.high[1]) if rank > 1 else only
        left, width, counted_x = _window(x, axes[2], shares.low[2], shares.high[2])
        if reads_parts:
            front, top, left, depth, height, width = z, y, x * parts.value, i64(1), i64(1), i64(parts.value)

        totals, count, size = registers(channels, accumulator_type), registers(1, accumulator_type), team.size.value
        for i in unrolled(channels):
            totals[i] = 0
        corner = offset_in(source.image, batch, group * channels, front, top, left)
        stride = parts.value * size if writes_parts else size
        add_window(totals, source, corner, (depth, height, width), part * size + member, stride)
        add_team(totals, channels, shared_memory(accumulator_type), team, member)
        if (member > 0) | (index >= walk.total):
            return
        if writes_parts:
            x = x * parts.value + part
        else:
            count[0] = counted_z * counted_y * counted_x
            for i in unrolled(channels):
                totals[i] /= select(shares.override != zero, shares.override, count[0])
        move(element(pooled, batch, group * channels, z, y, x), totals, channels)

    return kernel


def average_backward_general(config: Spreading) -> Any:
    accumulator_type, rank, channels, columns, compensates = config
    place, vector, zero = placer(rank), channels * columns, np.dtype(accumulator_type).type(0)

    @cuda.jit
    def kernel(image: Strided, pooled: Strided, walk: Walk, axes: Any, shares: Shares) -> None:
        index = i64(block_index()) * THREADS + thread_index()
        if index >= walk.total:
            return
        batch, group, z, y, x = place(index, walk)
        front, back = _windows_reaching(z, axes[0]) if rank > 2 else (i64(0), i64(1))
        top, bottom = _windows_reaching(y, axes[1]) if rank > 1 else (i64(0), i64(1))
        left, right = _windows_reaching(x * columns, axes[2])
        totals, sums = registers(channels, accumulator_type), registers(channels, accumulator_type)
        values, count = registers(vector, accumulator_type), registers(1, accumulator_type)
        for i in unrolled(channels):
            totals[i] = sums[i] = 0
        for out_z in range(front, back):
            counted_z = _window(out_z, axes[0], shares.low[0], shares.high[0])[2] if rank > 2 else 1
            for out_y in range(top, bottom):
                counted_y = _window(out_y, axes[1], shares.low[1], shares.high[1])[2] if rank > 1 else 1
                for out_x in range(left, right):
                    count[0] = counted_z * counted_y * _window(out_x, axes[2], shares.low[2], shares.high[2])[2]
                    move(values, element(pooled, batch, group * channels, out_z, out_y, out_x), channels)
                    for i in unrolled(channels):
                        sums[i] += values[i] / select(shares.override != zero, shares.override, count[0])
                    if compensates:
                        compensate(totals, sums, channels)
        for i in unrolled(vector):
            values[i] = totals[i % channels] if compensates else sums[i % channels]
        move(element(image, batch, group * channels, z, y, x * columns), values, vector)

    return kernel
