"""Plans the averages of windows and their gradient: on strips where they apply, else on the general kernels."""

import math
from dataclasses import replace
from typing import NamedTuple

from numba_gems.core import reduction
from numba_gems.core.array import Array, dense_strides
from numba_gems.core.dtypes import DTYPES, compute_type
from numba_gems.core.images import channels_are_innermost, index_space, strided
from numba_gems.core.params import (
    INT32_MAX,
    Int64,
    ceil_div,
    fast_divmod,
    fast_divmod64,
)
from numba_gems.core.program import Kernel, Program
from numba_gems.core.reduction import THREADS, ReductionPlan
from numba_gems.core.window import Window

from . import plan_strips
from .kernels.avg_general import AvgAxis, AvgBackwardConfig, AvgConfig, average_backward_general, average_general
from .kernels.divisor import AvgDivisor, in_accumulator_type
from .kernels.strip_layout import PoolPass

_MAX_STRIP_TERMS = 64  # terms along an axis, which strips add without compensation
_MIN_TAPS_FOR_A_GROUP = 32  # taps of a window that shares none with its neighbours
_MIN_TAPS_FOR_A_PLANE = 16  # the same, where a plane has one window
_MAX_CHANNEL_STRIP_ROWS = 4
_MAX_PLAIN_TERMS = 16  # that the gradient adds without compensation


class WindowRange(NamedTuple):
    """An `AvgAxis` in plain integers."""

    step: int
    per: int
    reach: int
    before: int
    size: int
    output: int


class Windows(NamedTuple):
    ranges: list[WindowRange]
    counted: list[tuple[int, int]]
    override: int
    fixed: Window | None

    @property
    def output(self) -> tuple[int, ...]:
        return tuple(axis.output for axis in self.ranges)

    @property
    def box(self) -> list[int]:
        """No window has more taps inside the image."""
        return [min(ceil_div(reach, per), size) for _, per, reach, _, size, _ in self.ranges]

    @property
    def overlaps(self) -> list[int]:
        """Along each axis, no more windows reach one element."""
        return [min(ceil_div(reach, step), output) for step, _, reach, _, _, output in self.ranges]

    @property
    def granularity(self) -> int:
        """What divides the ends of all windows on the last axis."""
        step, per, reach, before, size, _ = self.ranges[-1]
        return math.gcd(step, reach, before, size) if per == 1 else 1


def _simplified(windows: Windows, image: Array, pooled: Array) -> tuple[Windows, Array, Array]:
    """Where a window holds whole rows that follow each other in memory, they become one row."""
    ranges, counted = list(windows.ranges), list(windows.counted)
    if windows.fixed:
        ranges = [WindowRange(a.stride, 1, a.kernel, a.before, a.size, a.output) for a in windows.fixed.axes]
    while len(ranges) > 1 and (rows := image.merged(image.ndim - 2)).ndim < image.ndim:
        outer, (_, _, reach, before, size, count) = ranges[-2:]
        if outer.per > 1 or count > 1 or before or reach < size or counted[-1] != (0, size):
            break
        ranges[-2:] = [
            WindowRange(outer.step * size, 1, outer.reach * size, outer.before * size, outer.size * size, outer.output)
        ]
        counted[-2:] = [(counted[-2][0] * size, counted[-2][1] * size)]
        image, pooled = rows, pooled.merged(pooled.ndim - 2)
    return Windows(ranges, counted, windows.override, None), image, pooled


def _geometry(windows: Windows, accumulator_type: str) -> tuple[tuple[AvgAxis, ...], AvgDivisor]:
    """In three axes."""
    missing = 3 - len(windows.ranges)
    ranges = [WindowRange(1, 1, 1, 0, 1, 1)] * missing + windows.ranges
    axes = tuple(AvgAxis(fast_divmod64(step), fast_divmod64(per), *map(Int64, rest)) for step, per, *rest in ranges)
    sides = (tuple(map(Int64, side)) for side in zip(*[(0, 1)] * missing, *windows.counted, strict=True))
    return axes, AvgDivisor(in_accumulator_type(windows.override, accumulator_type), *sides)


def _average(program: Program, windows: Windows, image: Array, pooled: Array) -> None:
    first, rank = reduction.plan(program.gpu, image, pooled, windows.box, windows.granularity), len(windows.ranges)
    accumulator_type, splits = first.loads.accumulator_type, first.splits

    def start(plan: ReductionPlan, config: AvgConfig, sums: Array, blocks: int) -> None:
        arguments = (
            plan.source,
            strided(sums),
            plan.space,
            plan.group,
            *_geometry(windows, accumulator_type),
            fast_divmod(splits),
        )
        kernel = Kernel(average_general, config, THREADS)
        program.launch(kernel, blocks, *arguments, shared_bytes=reduction.SHARED_BYTES)

    program.algorithm = "general in parts" if splits > 1 else "general"
    program.config = AvgConfig(first.loads, rank, writes_partials=splits > 1)
    if splits == 1:
        start(first, program.config, pooled, first.blocks)
        return
    partials = program.scratch((*pooled.shape[:-1], pooled.shape[-1] * splits), DTYPES[accumulator_type])
    if channels_are_innermost(image):
        order = (0, *range(2, image.ndim), 1)
        partials = replace(partials, strides=dense_strides(partials.shape, partials.itemsize, order))
    start(first, program.config, partials, first.blocks * splits)
    second = reduction.plan(program.gpu, partials, pooled, [splits], 1, may_split=False)
    start(second, AvgConfig(second.loads, rank, reads_partials=True), pooled, second.blocks)


def _average_backward(program: Program, windows: Windows, image: Array, pooled: Array) -> None:
    accumulator_type, channels = compute_type(image.dtype.name), reduction.channels_per_load(image, pooled)
    columns = math.gcd(image.vector(image.ndim - 1), windows.granularity)
    batches, all_channels, *rest, width = image.shape
    space = index_space(replace(image, shape=(batches, all_channels // channels, *rest, width // columns)))
    program.algorithm = "general"
    program.config = AvgBackwardConfig(
        accumulator_type, len(windows.ranges), channels, columns, math.prod(windows.overlaps) > _MAX_PLAIN_TERMS
    )
    kernel = Kernel(average_backward_general, program.config, THREADS)
    arguments = strided(image), strided(pooled), space, *_geometry(windows, accumulator_type)
    program.launch(kernel, ceil_div(space.total, THREADS), *arguments)


def _suits_strips(direction: PoolPass, window: Window, image: Array) -> bool:
    if not direction.is_forward:
        return max(ceil_div(axis.kernel, axis.stride) for axis in window.axes) <= _MAX_STRIP_TERMS
    if all(axis.kernel <= axis.stride or axis.output == 1 for axis in window.axes):
        if channels_are_innermost(image):  # the sums of more rows of several channels would spill
            return window.taps < _MIN_TAPS_FOR_A_GROUP and window.axes[0].kernel <= _MAX_CHANNEL_STRIP_ROWS
        # With one window a plane, a warp's lanes would each walk a plane of their own.
        return window.taps < (_MIN_TAPS_FOR_A_PLANE if math.prod(window.output) == 1 else _MIN_TAPS_FOR_A_GROUP)
    return max(axis.kernel for axis in window.axes) <= _MAX_STRIP_TERMS


def launch(program: Program, direction: PoolPass, windows: Windows, image: Array, pooled: Array) -> None:
    """For standard images, and a result that is not empty."""
    if (
        windows.fixed
        and _suits_strips(direction, windows.fixed, image)
        and (strips := plan_strips.fit(program.gpu, direction, windows.fixed, image, pooled, pooled))
    ):
        real, override = iter(windows.counted), in_accumulator_type(windows.override, compute_type(image.dtype.name))
        counted = [next(real) if is_real else (0, INT32_MAX) for is_real in strips.problem.window_axes]
        strips.launch(program, AvgDivisor(override, *zip(*counted, strict=True)))
    else:
        (_average if direction.is_forward else _average_backward)(program, *_simplified(windows, image, pooled))
