"""Max pooling, its gradient and unpooling on the host: checks the arguments and allocates the results."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numba_gems.core import checks
from numba_gems.core.errors import ArgumentValueError
from numba_gems.core.formats import Axes
from numba_gems.core.geometry import Axis, sliding
from numba_gems.ops.pool import numpy_max

from . import host, pool_arguments
from .pool_arguments import WindowAxis


def windows_of(shape: tuple[int, ...], ceil_mode: Any, *arguments: Any) -> tuple[list[WindowAxis], list[Axis]]:
    spatial = pool_arguments.pool_axes(shape[2:], *arguments)
    window = [sliding(*axis, checks.flag("ceil_mode", ceil_mode)) for axis in spatial]
    pool_arguments.some_window_fits(tuple(axis.output for axis in window), spatial)
    return spatial, window


def pooled_shape(shape: tuple[int, ...], window: Sequence[Axis]) -> tuple[int, ...]:
    return (*shape[:2], *(axis.output for axis in window))


def deliver_images(
    compute: Callable[..., None],
    shape: tuple[int, ...],
    dtypes: Sequence[np.dtype],
    out: Any,
    reads: Sequence[np.ndarray],
    axes: Axes,
    like: np.ndarray,
) -> Any:
    """`host.deliver`, where `compute` and `shape` are in standard order."""

    def in_standard_order(*results: np.ndarray) -> None:
        compute(*map(axes.standard_view, results))

    return host.deliver(in_standard_order, axes.callers(shape), dtypes, out, reads, axes.memory_order(like))


def max_pool(
    input: Any,
    rank: int,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    ceil_mode: Any,
    return_indices: Any,
    index_dtype: Any,
    data_format: str,
    out: Any,
) -> Any:
    input = host.as_array("input", input)
    checks.real_numbers("input", input)
    axes = pool_arguments.image_axes("input", input, rank, data_format)
    values = axes.standard_view(input)
    _, window = windows_of(values.shape, ceil_mode, kernel_size, stride, padding, dilation)
    with_indices = checks.flag("return_indices", return_indices)
    index_type = pool_arguments.index_type(index_dtype, math.prod(values.shape[2:]) if with_indices else 0)
    compute = functools.partial(numpy_max.max_pool, values, window)
    dtypes = [input.dtype] + [index_type] * with_indices
    return deliver_images(compute, pooled_shape(values.shape, window), dtypes, out, [input], axes, input)


def max_pool_backward(
    grad_output: Any,
    input: Any,
    indices: Any,
    rank: int,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    ceil_mode: Any,
    data_format: str,
    out: Any,
) -> Any:
    grad_output, input = host.as_array("grad_output", grad_output), host.as_array("input", input)
    indices = host.as_array("indices", indices)
    checks.real_numbers("grad_output", grad_output)
    axes = pool_arguments.image_axes("input", input, rank, data_format)
    shape = axes.standard(input.shape)
    _, window = windows_of(shape, ceil_mode, kernel_size, stride, padding, dilation)
    checks.has_shape("grad_output", grad_output, axes.callers(pooled_shape(shape, window)))
    pool_arguments.indices_for(indices, grad_output.shape)
    reads = axes.standard_view(grad_output), axes.standard_view(indices)
    compute = functools.partial(numpy_max.max_pool_backward, *reads, window)
    return deliver_images(compute, shape, [grad_output.dtype], out, reads, axes, input)


def max_unpool(
    input: Any,
    indices: Any,
    rank: int,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    output_size: Any,
    data_format: str,
    out: Any,
) -> Any:
    input, indices = host.as_array("input", input), host.as_array("indices", indices)
    checks.real_numbers("input", input)
    axes = pool_arguments.image_axes("input", input, rank, data_format)
    pool_arguments.indices_for(indices, input.shape)
    values, indices = axes.standard_view(input), axes.standard_view(indices)
    spatial = pool_arguments.pool_axes(values.shape[2:], kernel_size, stride, padding, 1)
    natural = tuple((axis.size - 1) * axis.stride + axis.kernel - axis.before - axis.after for axis in spatial)
    sizes = pool_arguments.unpooled_sizes(output_size, natural, [axis.stride for axis in spatial], axes)
    shape, plane = (*values.shape[:2], *sizes), math.prod(sizes)
    checks.fits_in_memory(shape, input.dtype)
    for index in (int(indices.min(initial=0)), int(indices.max(initial=0))):
        if not 0 <= index < plane:
            raise ArgumentValueError(
                f"max_unpool{rank}d: indices must lie in 0..{plane - 1}, the output's plane; got {index}"
            )
    compute = functools.partial(numpy_max.max_unpool, values, indices)
    return deliver_images(compute, shape, [input.dtype], out, (values, indices), axes, input)
