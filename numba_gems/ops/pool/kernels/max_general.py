"""Max pooling and its gradient for any window and any strides: a thread for each element of the result."""

from typing import NamedTuple

import numpy as np

from numba_gems.core.dtypes import FLOATS, compute_type
from numba_gems.core.images import IndexSpace, Strided
from numba_gems.core.program import KernelFunction
from numba_gems.core.window import RuntimeAxis
from numba_gems.device import cuda
from numba_gems.device.arithmetic import i64
from numba_gems.device.declare import device_function
from numba_gems.device.memory import registers
from numba_gems.device.reduction import beats, compensate
from numba_gems.device.threads import block_index, thread_index
from numba_gems.device.windows import coordinates, element, is_tap, taps_inside, windows_reaching

THREADS = 128


class MaxPoolConfig(NamedTuple):
    dtype: str
    with_indices: bool = True


def max_pool_general(config: MaxPoolConfig) -> KernelFunction:
    with_indices, value_type = config.with_indices, compute_type(config.dtype)
    lowest = np.float32(-np.inf) if config.dtype in FLOATS else int(np.iinfo(config.dtype).min)

    @cuda.jit
    def kernel(
        image: Strided, pooled: Strided, indices: Strided, space: IndexSpace, axes: tuple[RuntimeAxis, ...]
    ) -> None:
        index = i64(block_index()) * THREADS + thread_index()
        if index >= space.total:
            return
        batch, channel, out_z, out_y, out_x = coordinates(index, space)
        depth, height, width = axes
        front, back = taps_inside(out_z, depth)
        top, bottom = taps_inside(out_y, height)
        left, right = taps_inside(out_x, width)

        best = registers(1, value_type)
        best[0] = lowest
        has_taps = (front < back) & (top < bottom) & (left < right)
        where = (front * height.size + top) * width.size + left if has_taps else -1
        for z in range(front, back, depth.dilation.value):
            for y in range(top, bottom, height.dilation.value):
                row, row_index = element(image, batch, channel, z, y, 0), (z * height.size + y) * width.size
                for x in range(left, right, width.dilation.value):
                    value = row[x * image.steps[2]]
                    if beats(value, best[0]):
                        best[0], where = value, row_index + x

        element(pooled, batch, channel, out_z, out_y, out_x)[0] = best[0]
        if with_indices:
            element(indices, batch, channel, out_z, out_y, out_x)[0] = where

    return kernel


def gradient_gatherer(config: MaxPoolConfig) -> device_function:
    value_type, is_float = compute_type(config.dtype), config.dtype in FLOATS

    @device_function
    def gather(
        index: int, image: Strided, pooled: Strided, indices: Strided, space: IndexSpace, axes: tuple[RuntimeAxis, ...]
    ) -> None:
        """Each element gathers from the windows that chose it, so the sum has one order and needs no atomics."""
        batch, channel, z, y, x = coordinates(index, space)
        depth, height, width = axes
        front, back = windows_reaching(z, depth)
        top, bottom = windows_reaching(y, height)
        left, right = windows_reaching(x, width)

        own_index = (z * height.size + y) * width.size + x
        total = registers(2, value_type)
        total[0] = total[1] = 0
        for out_z in range(front, back):
            for out_y in range(top, bottom):
                chosen = element(indices, batch, channel, out_z, out_y, 0)
                for out_x in range(left, right):
                    if chosen[out_x * indices.steps[2]] != own_index:
                        continue
                    if is_tap(z, out_z, depth) & is_tap(y, out_y, height) & is_tap(x, out_x, width):
                        total[1] += element(pooled, batch, channel, out_z, out_y, out_x)[0]
                        if is_float:
                            compensate(total, total + 1, 1)
        element(image, batch, channel, z, y, x)[0] = total[0] if is_float else total[1]

    return gather


def max_pool_backward_general(config: MaxPoolConfig) -> KernelFunction:
    gather = gradient_gatherer(config)

    @cuda.jit
    def kernel(
        image: Strided, pooled: Strided, indices: Strided, space: IndexSpace, axes: tuple[RuntimeAxis, ...]
    ) -> None:
        index = i64(block_index()) * THREADS + thread_index()
        if index < space.total:
            gather(index, image, pooled, indices, space, axes)

    return kernel
