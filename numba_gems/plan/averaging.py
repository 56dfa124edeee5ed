"""Plans average pooling and its gradient: on strips where they apply, else on the general kernels."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..reference import checks, pool_arguments
from . import pool_strips
from .arguments import INT32_MAX, Divisor, Wide, ceil_div, wide_divisor
from .array import Array, compute_type
from .images import channels_are_innermost, standard, strided, walk
from .pooling import THREADS, checked_window
from .program import Kernel, Program
from .strip_layout import Pass
from .window import Axis, Window


class Shares(NamedTuple):
    """A window's sum is divided by `override` or, if that is 0, by how many of its taps lie from `low` to `high`."""

    override: Any
    low: tuple[int, ...]
    high: tuple[int, ...]


class Ranges(NamedTuple):
    """Window `o` runs from `o * step // per - before` up to `(o * step + reach) // per - before`."""

    step: Divisor
    per: Divisor
    reach: int
    before: int
    size: int
    output: int


class Averaging(NamedTuple):
    sum_type: str
    team: int = 1  # threads that share a window
    team_is_inner: bool = False


class Windows(NamedTuple):
    ranges: list[tuple[int, ...]]  # the fields of each `Ranges`
    counted: list[tuple[int, int]]
    override: int
    fixed: Window | None

    @property
    def output(self) -> tuple[int, ...]:
        return tuple(axis[-1] for axis in self.ranges)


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


def _launch(program: Program, direction: Pass, windows: Windows, image: Array, pooled: Array) -> None:
    sum_type, result = compute_type(image.dtype.name), pooled if direction.is_forward else image
    override, missing = np.dtype(sum_type).type(windows.override), 3 - len(windows.ranges)
    taps = math.prod(ceil_div(reach, per) for _, per, reach, *_ in windows.ranges) if direction.is_forward else 1
    # A strip's lanes would each walk a plane of their own.
    suits_strips = windows.fixed and (math.prod(windows.output) > 1 or taps < 16 or channels_are_innermost(image))
    if (
        windows.fixed
        and suits_strips
        and (strips := pool_strips.fit(program.gpu, direction, windows.fixed, image, pooled, pooled))
    ):
        real = iter(windows.counted)
        counted = [next(real) if is_real else (0, INT32_MAX) for is_real in strips.problem.window_axes]
        strips.launch(program, Shares(override, *zip(*counted, strict=True)))
        return
    team, team_is_inner = 1, not channels_are_innermost(image)
    while (
        team < THREADS
        and taps >= 8 * team
        and (result.size * team < 1024 * program.gpu.multiprocessors or (team_is_inner and team < 32))
    ):
        team *= 2
    ranges = [(1, 1, 1, 0, 1, 1)] * missing + windows.ranges
    axes = tuple(Ranges(wide_divisor(step), wide_divisor(per), *map(Wide, rest)) for step, per, *rest in ranges)
    shares = Shares(
        override, *(tuple(map(Wide, side)) for side in zip(*[(0, 1)] * missing, *windows.counted, strict=True))
    )
    program.algorithm, program.config = "general", Averaging(sum_type, team, team_is_inner and team > 1)
    kernel = Kernel(
        "average", "average_general" if direction.is_forward else "average_backward_general", program.config, THREADS
    )
    program.launch(
        kernel,
        ceil_div(result.size * team, THREADS),
        strided(image),
        strided(pooled),
        walk(result),
        axes,
        shares,
        shared_bytes=8 * THREADS,
    )


def avg_pool(program: Program, input: Array, rank: int, data_format: str, window: Sequence[Any]) -> None:
    checks.floats("input", input)
    axes = pool_arguments.image_axes("input", input, rank, data_format)
    image = standard(input, axes)
    windows = _windows(image.shape, window)
    result = program.result(axes.callers((*image.shape[:2], *windows.output)), input.dtype, axes.memory_order(input))
    if result.size:
        _launch(program, Pass.AVERAGE, windows, image, standard(result, axes))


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
        _launch(program, Pass.AVERAGE_BACKWARD, windows, standard(result, axes), standard(grad_output, axes))
