"""Average pooling and its gradient for any fixed or adaptive window and any strides."""

from typing import Any

import numpy as np
from numba import cuda

from ..device.arithmetic import divide_wide, i64, select, unrolled
from ..device.declare import device_function
from ..device.memory import registers, shared_memory
from ..device.threads import block_index, sync_block, thread_index
from ..device.windows import coordinates, element
from ..plan.averaging import Averaging, Ranges, Shares
from ..plan.images import Strided, Walk
from ..plan.pooling import THREADS


@device_function
def _window(number: int, axis: Ranges, low: int, high: int) -> tuple[int, int, int]:
    """Its first tap inside, how many there are, and how many count towards its divisor."""
    start = divide_wide(number * axis.step.value, axis.per)[0] - axis.before
    stop = divide_wide(number * axis.step.value + axis.reach, axis.per)[0] - axis.before
    return max(start, 0), min(stop, axis.size) - max(start, 0), min(stop, high) - max(start, low)


@device_function
def _windows_reaching(position: int, axis: Ranges) -> tuple[int, int]:
    beyond = (position + axis.before + 1) * axis.per.value + axis.step.value - 1
    return divide_wide(max(beyond - axis.reach, 0), axis.step)[0], min(divide_wide(beyond, axis.step)[0], axis.output)


def average_general(config: Averaging) -> Any:
    sum_type, team, team_is_inner = config
    windows, number = THREADS // team, np.dtype(sum_type).type
    member_step = 1 if team_is_inner else windows

    @cuda.jit
    def kernel(image: Strided, pooled: Strided, walk: Walk, axes: Any, shares: Shares) -> None:
        """A team of threads takes a window's taps in turn, and adds its sums in a fixed order."""
        member = thread_index() // member_step % team
        own = thread_index() // team if team_is_inner else thread_index() % windows
        index = i64(block_index()) * windows + own
        batch, channel, out_z, out_y, out_x = coordinates(min(index, walk.total - 1), walk)
        front, depth, counted_z = _window(out_z, axes[0], shares.low[0], shares.high[0])
        top, height, counted_y = _window(out_y, axes[1], shares.low[1], shares.high[1])
        left, width, counted_x = _window(out_x, axes[2], shares.low[2], shares.high[2])

        total, steps = registers(1, sum_type), image.steps
        total[0] = 0
        down, across = team // width, team % width
        for z in range(front, front + depth):
            first, y, x = element(image, batch, channel, z, top, left), member // width, member % width
            while y < height:
                total[0] += first[y * steps[1] + x * steps[2]]
                wraps = x + across >= width
                y, x = y + down + wraps, x + across - select(wraps, width, 0)
        if team > 1:
            sums = shared_memory(sum_type) + thread_index()
            sums[0] = total[0]
            sync_block()
            if member == 0:
                for other in unrolled(team - 1):
                    total[0] += sums[(other + 1) * member_step]
        if (member == 0) & (index < walk.total):
            count = registers(1, sum_type)
            count[0] = counted_z * counted_y * counted_x
            element(pooled, batch, channel, out_z, out_y, out_x)[0] = total[0] / select(
                shares.override != number(0), shares.override, count[0]
            )

    return kernel


def average_backward_general(config: Averaging) -> Any:
    sum_type, zero = config.sum_type, np.dtype(config.sum_type).type(0)

    @cuda.jit
    def kernel(image: Strided, pooled: Strided, walk: Walk, axes: Any, shares: Shares) -> None:
        index = i64(block_index()) * THREADS + thread_index()
        if index >= walk.total:
            return
        batch, channel, z, y, x = coordinates(index, walk)
        (front, back) = _windows_reaching(z, axes[0])
        (top, bottom) = _windows_reaching(y, axes[1])
        (left, right) = _windows_reaching(x, axes[2])
        total, count = registers(1, sum_type), registers(1, sum_type)
        total[0] = 0
        for out_z in range(front, back):
            counted_z = _window(out_z, axes[0], shares.low[0], shares.high[0])[2]
            for out_y in range(top, bottom):
                counted = counted_z * _window(out_y, axes[1], shares.low[1], shares.high[1])[2]
                for out_x in range(left, right):
                    count[0] = counted * _window(out_x, axes[2], shares.low[2], shares.high[2])[2]
                    total[0] += element(pooled, batch, channel, out_z, out_y, out_x)[0] / select(
                        shares.override != zero, shares.override, count[0]
                    )
        element(image, batch, channel, z, y, x)[0] = total[0]

    return kernel
