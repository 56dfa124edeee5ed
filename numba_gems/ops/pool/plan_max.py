"""Plans max pooling, its gradient and unpooling: on strips where they apply, else on the general kernels."""

import math
from typing import Any, NamedTuple

import numpy as np

from numba_gems.core import checks
from numba_gems.core.array import DTYPES, Array
from numba_gems.core.images import standard, strided, walk
from numba_gems.core.params import INT32_MAX, Address, Wide, ceil_div, wide_divisor
from numba_gems.core.program import WORKSPACE, Kernel, Program
from numba_gems.core.window import Axis, Window
from numba_gems.reference import pool_arguments

from . import plan_strips
from .strip_layout import Pass

THREADS = 128
CLEAR, CLAIM, WRITE = range(3)  # the phases of `unpool_anywhere`


class GeneralPool(NamedTuple):
    dtype: str
    with_indices: bool = True


def checked_window(shape: tuple[int, ...], ceil_mode: Any, *sizes: Any) -> Window:
    spatial = pool_arguments.pool_axes(shape[2:], *sizes)
    window = Window.over(spatial, checks.flag("ceil_mode", ceil_mode))
    pool_arguments.some_window_fits(window.output, spatial)
    return window


def _signless(array: Array) -> Array:
    """Moving and adding integers does not depend on their sign, so one variant serves both."""
    return array.viewed_as(array.dtype.name.removeprefix("u"))


def _launch_general(
    program: Program, name: str, config: GeneralPool, result: Array, window: Window, *arrays: Array
) -> None:
    program.algorithm, program.config = "general", config
    kernel = Kernel("pool.kernels.max_general", name, config, THREADS)
    program.launch(kernel, ceil_div(result.size, THREADS), *map(strided, arrays), walk(result), window.at_run_time)


def max_pool(
    program: Program,
    input: Array,
    rank: int,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    ceil_mode: Any,
    return_indices: Any,
    index_dtype: Any,
    data_format: str,
) -> None:
    checks.real_numbers("input", input)
    axes = pool_arguments.image_axes("input", input, rank, data_format)
    image = standard(input, axes)
    window = checked_window(image.shape, ceil_mode, kernel_size, stride, padding, dilation)
    with_indices = checks.flag("return_indices", return_indices)
    index_type = pool_arguments.index_type(index_dtype, math.prod(window.size) if with_indices else 0)
    shape, order = axes.callers((*image.shape[:2], *window.output)), axes.memory_order(input)
    pooled = standard(program.result(shape, input.dtype, order), axes)
    indices = standard(program.result(shape, index_type, order), axes) if with_indices else pooled
    if pooled.size == 0:
        return
    if strips := plan_strips.fit(
        program.gpu, Pass.INDICES if with_indices else Pass.VALUES, window, image, pooled, indices
    ):
        strips.launch(program)
    else:
        config = GeneralPool(input.dtype.name, with_indices)
        _launch_general(program, "max_pool_general", config, pooled, window, image, pooled, indices)


def max_pool_backward(
    program: Program,
    grad_output: Array,
    input: Array,
    indices: Array,
    rank: int,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    ceil_mode: Any,
    data_format: str,
) -> None:
    checks.real_numbers("grad_output", grad_output)
    axes = pool_arguments.image_axes("input", input, rank, data_format)
    shape = axes.standard(input.shape)
    window = checked_window(shape, ceil_mode, kernel_size, stride, padding, dilation)
    checks.has_shape("grad_output", grad_output, axes.callers((*shape[:2], *window.output)))
    pool_arguments.indices_for(indices, grad_output.shape)
    result = program.result(input.shape, grad_output.dtype, axes.memory_order(input))
    image, pooled, indices = (_signless(standard(array, axes)) for array in (result, grad_output, indices))
    if image.size == 0:
        return
    if strips := plan_strips.fit(program.gpu, Pass.BACKWARD, window, image, pooled, indices):
        strips.launch(program)
    else:
        config = GeneralPool(image.dtype.name)
        _launch_general(program, "max_pool_backward_general", config, image, window, image, pooled, indices)


def max_unpool(
    program: Program,
    input: Array,
    indices: Array,
    rank: int,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    output_size: Any,
    data_format: str,
) -> None:
    checks.real_numbers("input", input)
    axes = pool_arguments.image_axes("input", input, rank, data_format)
    pool_arguments.indices_for(indices, input.shape)
    shape = axes.standard(input.shape)
    spatial = pool_arguments.pool_axes(shape[2:], kernel_size, stride, padding, 1)
    natural = tuple(Axis(1, a.kernel, a.stride, a.before).inputs_of(a.size).stop - a.after for a in spatial)
    sizes = pool_arguments.unpooled_sizes(output_size, natural, [a.stride for a in spatial], axes)
    window = Window(
        tuple(Axis(n, a.kernel, a.stride, a.before, 1, a.size) for n, a in zip(sizes, spatial, strict=True))
    )
    result = program.result(axes.callers((*shape[:2], *sizes)), input.dtype, axes.memory_order(input))
    bits = f"int{8 * input.itemsize}"
    image, pooled = (standard(array, axes).viewed_as(bits) for array in (result, input))
    indices = standard(indices, axes)
    if image.size == 0:
        return

    winners = program.scratch([image.size], DTYPES["int32" if math.prod(shape[2:]) <= INT32_MAX else "int64"])
    # Indices from pooling lie in their own windows, which strips handle at full speed. They report
    # any other, and only then does the general kernel do its work.
    strips = (
        plan_strips.fit(program.gpu, Pass.UNPOOL, window, image, pooled, indices)
        if plan_strips.is_large(image)
        else None
    )
    strays = Address(WORKSPACE, 0, "int32")
    program.algorithm = "general"
    if strips:
        strays = program.scratch([1], np.dtype("int32")).address
        program.launch(Kernel("pool.kernels.unpool", "clear_flag", None, 1), 1, strays)
        strips.launch(program, strays)

    # A block can take a plane through all phases alone. A few large planes need more blocks, and so more launches.
    planes, resident = math.prod(shape[:2]), 8 * program.gpu.multiprocessors
    parts = max(1, min(resident // planes, math.prod(sizes) // (64 * THREADS)))
    kernel = Kernel("pool.kernels.unpool", "unpool_anywhere", (winners.dtype.name, bool(strips)), THREADS)
    for phases in [(CLEAR, WRITE)] if parts == 1 else [(phase, phase) for phase in (CLEAR, CLAIM, WRITE)]:
        program.launch(
            kernel,
            min(planes * parts, resident),
            *map(strided, (image, pooled, indices)),
            winners.address,
            walk(image),
            walk(pooled),
            Wide(planes),
            wide_divisor(shape[1]),
            wide_divisor(parts),
            phases,
            strays,
            program.fault(f"max_unpool{rank}d"),
        )
