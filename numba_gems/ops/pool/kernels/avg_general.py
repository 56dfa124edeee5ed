"""Average pooling and its gradient for any fixed or adaptive window and any strides."""

from typing import NamedTuple

import numpy as np

from numba_gems.core.images import IndexSpace, Strided
from numba_gems.core.params import FastDivmod
from numba_gems.core.program import KernelFunction
from numba_gems.core.reduction import THREADS, LoadConfig, ReductionInput, ThreadGroup
from numba_gems.device import cuda
from numba_gems.device.arithmetic import divide, divide64, i64, select, unrolled
from numba_gems.device.declare import device_function
from numba_gems.device.memory import move, registers, shared_memory
from numba_gems.device.reduction import compensate, place_in_group, reduce_group, window_adder
from numba_gems.device.threads import block_index, thread_index
from numba_gems.device.windows import coordinate_finder, element, offset_in

from .divisor import AvgDivisor


class AvgAxis(NamedTuple):
    """Window `o` runs from `o * step // per - before` up to `(o * step + reach) // per - before`."""

    step: FastDivmod
    per: FastDivmod
    reach: int
    before: int
    size: int
    output: int


class AvgConfig(NamedTuple):
    loads: LoadConfig
    rank: int
    writes_partials: bool = False  # several groups share each window, and their sums lie in a row
    reads_partials: bool = False


class AvgBackwardConfig(NamedTuple):
    """A thread of the gradient writes several channels, or several columns that lie in the same windows."""

    accumulator_type: str
    rank: int
    channels: int
    columns: int
    compensates: bool


@device_function
def _window(number: int, axis: AvgAxis, low: int, high: int) -> tuple[int, int, int]:
    """Its first tap inside, how many there are, and how many count towards its divisor."""
    start = divide64(number * axis.step.value, axis.per)[0] - axis.before
    stop = divide64(number * axis.step.value + axis.reach, axis.per)[0] - axis.before
    return max(start, 0), min(stop, axis.size) - max(start, 0), min(stop, high) - max(start, low)


@device_function
def _windows_reaching(position: int, axis: AvgAxis) -> tuple[int, int]:
    beyond = (position + axis.before + 1) * axis.per.value + axis.step.value - 1
    return divide64(max(beyond - axis.reach, 0), axis.step)[0], min(divide64(beyond, axis.step)[0], axis.output)


def average_general(config: AvgConfig) -> KernelFunction:
    loads, writes_partials, reads_partials = config.loads, config.writes_partials, config.reads_partials
    accumulator_type, rank, channels = loads.accumulator_type, config.rank, loads.channels
    coordinates_of, add_window, zero = coordinate_finder(rank), window_adder(loads), np.dtype(accumulator_type).type(0)

    @cuda.jit
    def kernel(
        source: ReductionInput,
        pooled: Strided,
        space: IndexSpace,
        group: ThreadGroup,
        axes: tuple[AvgAxis, ...],
        divisor: AvgDivisor,
        splits: FastDivmod,
    ) -> None:
        """The threads of one group, or of one for each split, take a window's loads in turn."""
        block, split = divide(block_index(), splits) if writes_partials else (block_index(), 0)
        index, group_rank = place_in_group(block, group)
        batch, channel_group, z, y, x = coordinates_of(min(index, space.total - 1), space)
        only = i64(0), i64(1), i64(1)
        front, depth, counted_z = _window(z, axes[0], divisor.low[0], divisor.high[0]) if rank > 2 else only
        top, height, counted_y = _window(y, axes[1], divisor.low[1], divisor.high[1]) if rank > 1 else only
        left, width, counted_x = _window(x, axes[2], divisor.low[2], divisor.high[2])
        if reads_partials:
            front, top, left, depth, height, width = z, y, x * splits.value, i64(1), i64(1), i64(splits.value)

        totals, count, size = registers(channels, accumulator_type), registers(1, accumulator_type), group.size.value
        for i in unrolled(channels):
            totals[i] = 0
        corner = offset_in(source.image, batch, channel_group * channels, front, top, left)
        stride = splits.value * size if writes_partials else size
        add_window(totals, source, corner, (depth, height, width), split * size + group_rank, stride)
        reduce_group(totals, channels, shared_memory(accumulator_type), group, group_rank)
        if (group_rank > 0) | (index >= space.total):
            return
        if writes_partials:
            x = x * splits.value + split
        else:
            count[0] = counted_z * counted_y * counted_x
            for i in unrolled(channels):
                totals[i] /= select(divisor.override != zero, divisor.override, count[0])
        move(element(pooled, batch, channel_group * channels, z, y, x), totals, channels)

    return kernel


def average_backward_general(config: AvgBackwardConfig) -> KernelFunction:
    accumulator_type, rank, channels, columns, compensates = config
    coordinates_of, vector, zero = coordinate_finder(rank), channels * columns, np.dtype(accumulator_type).type(0)

    @cuda.jit
    def kernel(
        image: Strided, pooled: Strided, space: IndexSpace, axes: tuple[AvgAxis, ...], divisor: AvgDivisor
    ) -> None:
        index = i64(block_index()) * THREADS + thread_index()
        if index >= space.total:
            return
        batch, channel_group, z, y, x = coordinates_of(index, space)
        front, back = _windows_reaching(z, axes[0]) if rank > 2 else (i64(0), i64(1))
        top, bottom = _windows_reaching(y, axes[1]) if rank > 1 else (i64(0), i64(1))
        left, right = _windows_reaching(x * columns, axes[2])
        totals, sums = registers(channels, accumulator_type), registers(channels, accumulator_type)
        values, count = registers(vector, accumulator_type), registers(1, accumulator_type)
        for i in unrolled(channels):
            totals[i] = sums[i] = 0
        for out_z in range(front, back):
            counted_z = _window(out_z, axes[0], divisor.low[0], divisor.high[0])[2] if rank > 2 else 1
            for out_y in range(top, bottom):
                counted_y = _window(out_y, axes[1], divisor.low[1], divisor.high[1])[2] if rank > 1 else 1
                for out_x in range(left, right):
                    count[0] = counted_z * counted_y * _window(out_x, axes[2], divisor.low[2], divisor.high[2])[2]
                    move(values, element(pooled, batch, channel_group * channels, out_z, out_y, out_x), channels)
                    for i in unrolled(channels):
                        sums[i] += values[i] / select(divisor.override != zero, divisor.override, count[0])
                    if compensates:
                        compensate(totals, sums, channels)
        for i in unrolled(vector):
            values[i] = totals[i % channels] if compensates else sums[i % channels]
        move(element(image, batch, channel_group * channels, z, y, x * columns), values, vector)

    return kernel
