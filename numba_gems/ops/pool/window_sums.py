"""Plans the averages of windows and their gradient: on strips where they apply, else on the general kernels."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from numba_gems.core import reduction
from numba_gems.core.array import Array, dense_strides
from numba_gems.core.dtypes import DTYPES, compute_type
from numba_gems.core.images import channels_are_innermost, strided, walk
from numba_gems.core.params import INT32_MAX, FastDivmod, Int64, ceil_div, fast_divmod, fast_divmod64
from numba_gems.core.program import ByName, Kernel, Program
from numba_gems.core.reduction import THREADS, Loads, Reduction
from numba_gems.core.window import Window

from . import plan_strips
from .strip_layout import Pass

_LONGEST_IN_STRIPS = 64  # terms along an axis, which strips add without compensation
_WORTH_A_TEAM = 32  # taps of a window that shares none with its neighbours


class Shares(NamedTuple):
    """A window's sum is divided by `override` or, if that is 0, by how many of its taps lie from `low` to `high`."""

    override: Any
    low: tuple[int, ...]
    high: tuple[int, ...]


class Ranges(NamedTuple):
    """Window `o` runs from `o * step // per - before` up to `(o * step + reach) // per - before`."""

    step: FastDivmod
    per: FastDivmod
    reach: int
    before: int
    size: int
    output: int


class Averaging(NamedTuple):
    loads: Loads
    rank: int
    writes_parts: bool = False  # several teams share each window, and their sums lie in a row
    reads_parts: bool = False


class Spreading(NamedTuple):
    """A thread of the gradient writes several channels, or several columns that lie in the same windows."""

    accumulator_type: str
    rank: int
    channels: int
    columns: int
    compensates: bool


class Windows(NamedTuple):
    ranges: list[tuple[int, ...]]  # the fields of each `Ranges`
    counted: list[tuple[int, int]]
    override: int
    fixed: Window | None

    @property
    def output(self) -> tuple[int, ...]:
        return tuple(axis[-1] for axis in self.ranges)

    @property
    def box(self) -> list[int]:
        """No window has more taps inside the image."""
        return [min(ceil_div(reach, per), size) for _, per, reach, _, size, _ in self.ranges]

    @property
    def overlaps(self) -> list[int]:
        """Along each axis, no more windows reach one element."""
        return [min(ceil_div(reach, step), output) for step, _, reach, _, _, output in self.ranges]

    @property
    def grain(self) -> int:
        """What divides the ends of all windows on the last axis."""
        step, per, reach, before, size, _ = self.ranges[-1]
        return math.gcd(step, reach, before, size) if per == 1 else 1


def _simplified(windows: Windows, image: Array, pooled: Array) -> tuple[Windows, Array, Array]:
    """Where a window holds whole rows that follow each other in memory, they become one row."""
    ranges, counted = list(windows.ranges), list(windows.counted)
    if windows.fixed:
        ranges = [(a.stride, 1, a.kernel, a.before, a.size, a.output) for a in windows.fixed.axes]
    while len(ranges) > 1 and (rows := image.merged(image.ndim - 2)).ndim < image.ndim:
        (step, per, *lengths, output), (_, _, reach, before, size, count) = ranges[-2:]
        if per > 1 or count > 1 or before or reach < size or counted[-1] != (0, size):
            break
        ranges[-2:] = [(step * size, 1, *(length * size for length in lengths), output)]
        counted[-2:] = [(counted[-2][0] * size, counted[-2][1] * size)]
        image, pooled = rows, pooled.merged(pooled.ndim - 2)
    return Windows(ranges, counted, windows.override, None), image, pooled


def _geometry(windows: Windows, accumulator_type: str) -> tuple[tuple[Ranges, ...], Shares]:
    """In three axes."""
    missing = 3 - len(windows.ranges)
    ranges = [(1, 1, 1, 0, 1, 1)] * missing + windows.ranges
    axes = tuple(Ranges(fast_divmod64(step), fast_divmod64(per), *map(Int64, rest)) for step, per, *rest in ranges)
    sides = (tuple(map(Int64, side)) for side in zip(*[(0, 1)] * missing, *windows.counted, strict=True))
    return axes, Shares(np.dtype(accumulator_type).type(windows.override), *sides)


def _average(program: Program, windows: Windows, image: Array, pooled: Array) -> None:
    first, rank = reduction.plan(program.gpu, image, pooled, windows.box, windows.grain), len(windows.ranges)
    accumulator_type, parts = first.loads.accumulator_type, first.parts

    def start(plan: Reduction, config: Averaging, sums: Array, blocks: int) -> None:
        arguments = (
            plan.source,
            strided(sums),
            plan.walk,
            plan.team,
            *_geometry(windows, accumulator_type),
            fast_divmod(parts),
        )
        kernel = Kernel(ByName("pool.kernels.avg_general", "average_general"), config, THREADS)
        program.launch(kernel, blocks, *arguments, shared_bytes=reduction.SHARED_BYTES)

    program.algorithm = "general in parts" if parts > 1 else "general"
    program.config = Averaging(first.loads, rank, writes_parts=parts > 1)
    if parts == 1:
        start(first, program.config, pooled, first.blocks)
        return
    partials = program.scratch((*pooled.shape[:-1], pooled.shape[-1] * parts), DTYPES[accumulator_type])
    if channels_are_innermost(image):
        order = (0, *range(2, image.ndim), 1)
        partials = replace(partials, strides=dense_strides(partials.shape, partials.itemsize, order))
    start(first, program.config, partials, first.blocks * parts)
    second = reduction.plan(program.gpu, partials, pooled, [parts], 1, may_split=False)
    start(second, Averaging(second.loads, rank, reads_parts=True), pooled, second.blocks)


def _spread(program: Program, windows: Windows, image: Array, pooled: Array) -> None:
    accumulator_type, channels = compute_type(image.dtype.name), reduction.channels_at_once(image, pooled)
    columns = math.gcd(image.vector(image.ndim - 1), windows.grain)
    batches, all_channels, *rest, width = image.shape
    order = walk(replace(image, shape=(batches, all_channels // channels, *rest, width // columns)))
    program.algorithm = "general"
    program.config = Spreading(
        accumulator_type, len(windows.ranges), channels, columns, math.prod(windows.overlaps) > 16
    )
    kernel = Kernel(ByName("pool.kernels.avg_general", "average_backward_general"), program.config, THREADS)
    arguments = strided(image), strided(pooled), order, *_geometry(windows, accumulator_type)
    program.launch(kernel, ceil_div(order.total, THREADS), *arguments)


def _suits_strips(direction: Pass, window: Window, image: Array) -> bool:
    if not direction.is_forward:
        return max(ceil_div(axis.kernel, axis.stride) for axis in window.axes) <= _LONGEST_IN_STRIPS
    if all(axis.kernel <= axis.stride or axis.output == 1 for axis in window.axes):
        if channels_are_innermost(image):  # the sums of more rows of several channels would spill
            return window.taps < _WORTH_A_TEAM and window.axes[0].kernel <= 4
        # With one window a plane, a strip's lanes would each walk a plane of their own.
        return window.taps < (16 if math.prod(window.output) == 1 else _WORTH_A_TEAM)
    return max(axis.kernel for axis in window.axes) <= _LONGEST_IN_STRIPS


def launch(program: Program, direction: Pass, windows: Windows, image: Array, pooled: Array) -> None:
    """For standard images, and a result that is not empty."""
    if (
        windows.fixed
        and _suits_strips(direction, windows.fixed, image)
        and (strips := plan_strips.fit(program.gpu, direction, windows.fixed, image, pooled, pooled))
    ):
        real, override = iter(windows.counted), np.dtype(compute_type(image.dtype.name)).type(windows.override)
        counted = [next(real) if is_real else (0, INT32_MAX) for is_real in strips.problem.window_axes]
        strips.launch(program, Shares(override, *zip(*counted, strict=True)))
    else:
        (_average if direction.is_forward else _spread)(program, *_simplified(windows, image, pooled))
