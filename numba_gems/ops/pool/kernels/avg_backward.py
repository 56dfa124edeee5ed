"""The gradient of average pooling, for any window or for flat memory. Each element sums its own shares."""

from typing import NamedTuple

import numpy as np

from numba_gems.core.images import IndexSpace, Strided
from numba_gems.core.params import FastDivmod, Pointer
from numba_gems.core.program import KernelFunction
from numba_gems.device import cuda
from numba_gems.device.arithmetic import divide, i64, inside, select, unrolled
from numba_gems.device.memory import move, registers
from numba_gems.device.reduction import compensate
from numba_gems.device.threads import block_index, thread_index
from numba_gems.device.windows import coordinate_finder, element

from .ranges import RangeAxes, finders_by_axis

THREADS = 128
STORES = 4  # of one thread of `average_backward_flat`


class AvgBackwardConfig(NamedTuple):
    """A thread writes several channels, or several columns that lie in the same windows."""

    accumulator_type: str
    rank: int
    channels: int
    columns: int
    compensates: bool


class FlatConfig(NamedTuple):
    accumulator_type: str
    vector: int


def average_backward_general(config: AvgBackwardConfig) -> KernelFunction:
    accumulator_type, rank, channels, columns, compensates = config
    coordinates_of, vector, zero = coordinate_finder(rank), channels * columns, np.dtype(accumulator_type).type(0)
    (window_z, window_y, window_x), (over_z, over_y, over_x) = finders_by_axis(True, rank)

    @cuda.jit
    def kernel(image: Strided, pooled: Strided, space: IndexSpace, axes: RangeAxes, override: float) -> None:
        """For any windows and any strides."""
        index = i64(block_index()) * THREADS + thread_index()
        if index >= space.total:
            return
        batch, channel_group, z, y, x = coordinates_of(index, space)
        front, back = over_z(z, z, axes[0])
        top, bottom = over_y(y, y, axes[1])
        left, right = over_x(x * columns, x * columns, axes[2])
        totals, sums = registers(channels, accumulator_type), registers(channels, accumulator_type)
        values, count = registers(vector, accumulator_type), registers(1, accumulator_type)
        for i in unrolled(channels):
            totals[i] = sums[i] = 0
        for out_z in range(front, back):
            for out_y in range(top, bottom):
                counted = window_z(out_z, axes[0])[2] * window_y(out_y, axes[1])[2]
                for out_x in range(left, right):
                    count[0] = counted * window_x(out_x, axes[2])[2]
                    move(values, element(pooled, batch, channel_group * channels, out_z, out_y, out_x), channels)
                    for i in unrolled(channels):
                        sums[i] += values[i] / select(override != zero, override, count[0])
                    if compensates:
                        compensate(totals, sums, channels)
        for i in unrolled(vector):
            values[i] = totals[i % channels] if compensates else sums[i % channels]
        move(element(image, batch, channel_group * channels, z, y, x * columns), values, vector)

    return kernel


def average_backward_flat(config: FlatConfig) -> KernelFunction:
    accumulator_type, vector = config
    pair_count = 2 * STORES

    @cuda.jit
    def kernel(image: Pointer, pooled: Pointer, size: int, last_window: int, width: FastDivmod, share: float) -> None:
        """For windows that tile contiguous memory and are no shorter than a vector, which so lies in one or two."""
        first = (block_index() * (STORES * THREADS) + thread_index()) * vector
        pairs, values = registers(pair_count, accumulator_type), registers(vector, accumulator_type)
        for store in unrolled(STORES):
            window = divide(first + store * THREADS * vector, width)[0]
            for i in unrolled(2):
                pairs[2 * store + i] = pooled[min(window + i, last_window)] * share
        for store in unrolled(STORES):
            start = first + store * THREADS * vector
            remaining = width.value - divide(start, width)[1]
            for i in unrolled(vector):
                values[i] = select(i < remaining, pairs[2 * store], pairs[2 * store + 1])
            if start + vector <= size:
                move(image + start, values, vector)
            elif inside(start, size):  # the last window holds all that is left
                for place in range(start, size):
                    image[place] = values[0]

    return kernel
