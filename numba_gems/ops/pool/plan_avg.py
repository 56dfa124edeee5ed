"""Checks a call of average pooling or of its gradient, and describes its windows."""

from collections.abc import Sequence
from typing import Any

from numba_gems.core import checks
from numba_gems.core.array import Array
from numba_gems.core.images import standard
from numba_gems.core.program import Program
from numba_gems.core.window import Axis, Window
from numba_gems.reference import pool_arguments

from .plan_max import checked_window
from .strip_layout import Pass
from .window_sums import Windows, launch


def _windows(shape: tuple[int, ...], window: Sequence[Any]) -> Windows:
    """An adaptive `window` is just its output size."""
    if len(window) == 1:
        pairs = list(zip(shape[2:], pool_arguments.adaptive_sizes(window[0], shape[2:]), strict=True))
        even = Window(tuple(Axis(size, size // count, size // count, output=count) for size, count in pairs))
        ranges: list[tuple[int, ...]] = [(size, count, size + count - 1, 0, size, count) for size, count in pairs]
        return Windows(
            ranges, [(0, size) for size, _ in pairs], 0, None if any(size % count for size, count in pairs) else even
        )
    *sizes, ceil_mode, count_include_pad, divisor_override = window
    with_padding, override = pool_arguments.divisor_choice(count_include_pad, divisor_override)
    fixed = checked_window(shape, ceil_mode, *sizes, 1)
    spatial = pool_arguments.pool_axes(shape[2:], sizes[0], sizes[1], sizes[2], 1)
    counted = [(-axis.before, axis.size + axis.after) if with_padding else (0, axis.size) for axis in spatial]
    return Windows(
        [(a.stride, 1, a.kernel, a.before, a.size, a.output) for a in fixed.axes], counted, override or 0, fixed
    )


def avg_pool(program: Program, input: Array, rank: int, data_format: str, window: Sequence[Any]) -> None:
    checks.floats("input", input)
    axes = pool_arguments.image_axes("input", input, rank, data_format)
    image = standard(input, axes)
    windows = _windows(image.shape, window)
    result = program.result(axes.callers((*image.shape[:2], *windows.output)), input.dtype, axes.memory_order(input))
    if result.size:
        launch(program, Pass.AVERAGE, windows, image, standard(result, axes))


def avg_pool_backward(
    program: Program, grad_output: Array, input: Array, rank: int, data_format: str, window: Sequence[Any]
) -> None:
    checks.floats("grad_output", grad_output)
    axes = pool_arguments.image_axes("input", input, rank, data_format)
    shape = axes.standard(input.shape)
    windows = _windows(shape, window or (pool_arguments.spatial_shape(grad_output, rank, data_format),))
    checks.has_shape("grad_output", grad_output, axes.callers((*shape[:2], *windows.output)))
    result = program.result(input.shape, grad_output.dtype, axes.memory_order(input))
    if result.size:
        launch(program, Pass.AVERAGE_BACKWARD, windows, standard(result, axes), standard(grad_output, axes))
