"""Average pooling and its gradient on the host: checks the arguments and allocates the result."""

import functools
from collections.abc import Sequence
from typing import Any

from numba_gems.core import checks
from numba_gems.core.geometry import Axis
from numba_gems.ops.pool import numpy_avg

from . import host, pool_arguments
from .pooling import deliver_images, pooled_shape, windows_of


def _fixed(shape: tuple[int, ...], window: Sequence[Any]) -> tuple[list[Axis], list[int] | None, int | None]:
    *sizes, ceil_mode, count_include_pad, divisor_override = window
    with_padding, divisor = pool_arguments.divisor_choice(count_include_pad, divisor_override)
    spatial, axes = windows_of(shape, ceil_mode, *sizes, 1)
    return axes, [axis.after for axis in spatial] if with_padding else None, divisor


def avg_pool(input: Any, rank: int, data_format: str, window: Sequence[Any], out: Any) -> Any:
    """An adaptive `window` is just its output size."""
    checks.floats("input", input := host.as_array("input", input))
    axes = pool_arguments.image_axes("input", input, rank, data_format)
    image = axes.standard_view(input)
    if len(window) == 1:
        shape = (*image.shape[:2], *pool_arguments.adaptive_sizes(window[0], image.shape[2:]))
        compute = functools.partial(numpy_avg.adaptive_avg_pool, image)
    else:
        fixed = _fixed(image.shape, window)
        shape, compute = pooled_shape(image.shape, fixed[0]), functools.partial(numpy_avg.avg_pool, image, *fixed)
    return deliver_images(compute, shape, [input.dtype], out, [input], axes, input)


def avg_pool_backward(
    grad_output: Any, input: Any, rank: int, data_format: str, window: Sequence[Any], out: Any
) -> Any:
    grad_output, input = host.as_array("grad_output", grad_output), host.as_array("input", input)
    checks.floats("grad_output", grad_output)
    axes = pool_arguments.image_axes("input", input, rank, data_format)
    shape = axes.standard(input.shape)
    fixed = _fixed(shape, window) if len(window) > 1 else None
    if fixed:
        pooled = pooled_shape(shape, fixed[0])
    else:
        sizes = window[0] if window else pool_arguments.spatial_shape(grad_output, rank, data_format)
        pooled = (*shape[:2], *pool_arguments.adaptive_sizes(sizes, shape[2:]))
    checks.has_shape("grad_output", grad_output, axes.callers(pooled))
    gradient = axes.standard_view(grad_output)
    if fixed:
        compute = functools.partial(numpy_avg.avg_pool_backward, gradient, *fixed)
    else:
        compute = functools.partial(numpy_avg.adaptive_avg_pool_backward, gradient)
    return deliver_images(compute, shape, [grad_output.dtype], out, [grad_output], axes, input)
