"""Any pass of convolution as the filter kernel sees it: a correlation of a source with taps, in phases."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from numba_gems.core.array import Array
from numba_gems.core.dtypes import DTYPES
from numba_gems.core.params import Int64, ceil_div, fast_divmod, round_up
from numba_gems.core.window import Axis

from .kernels.filter import FilterAxis
from .kernels.filter_tiles import RUN, FilterView, LaneOrder, SmemTile
from .problem import Convolution, with_channels_exchanged
from .spec import IMAGE, WEIGHT


class PhasedAxis(NamedTuple):
    """An axis, and what `FilterAxis` says of its phases."""

    axis: Axis
    size: int
    results: int
    source_step: int
    tap_step: int
    phases: int
    tap_phases: int
    phase_results: int  # the most in one phase
    phase_taps: int

    @staticmethod
    def of(axis: Axis, transposed: bool) -> "PhasedAxis":
        axis = axis._replace(dilation=1) if axis.kernel == 1 else axis
        axis = axis._replace(stride=axis.dilation) if axis.output == 1 and not transposed else axis
        period = math.lcm(axis.stride, axis.dilation)
        spread, tap_step = period // axis.stride, period // axis.dilation
        taps = ceil_div(axis.kernel, tap_step)
        if transposed:
            phases = min(period, axis.size)
            return PhasedAxis(
                axis, axis.output, axis.size, spread, tap_step, phases, 1, ceil_div(axis.size, phases), taps
            )
        phases, tap_phases = min(spread, axis.output), min(tap_step, axis.kernel)
        return PhasedAxis(
            axis, axis.size, axis.output, period, tap_step, phases, tap_phases, ceil_div(axis.output, phases), taps
        )

    def tiled(self, tile: int, chunk: int) -> FilterAxis:
        axis, common = self.axis, math.gcd(self.axis.stride, self.axis.dilation)
        return FilterAxis(
            self.size,
            axis.kernel,
            self.results,
            axis.before,
            axis.stride,
            axis.dilation,
            self.source_step,
            fast_divmod(self.tap_step),
            fast_divmod(common),
            pow(axis.dilation // common, -1, self.tap_step),
            fast_divmod(self.phases),
            fast_divmod(self.tap_phases),
            tile,
            fast_divmod(ceil_div(self.phase_results, tile)),
            chunk,
            fast_divmod(ceil_div(self.phase_taps, chunk)),
        )


class TileStrides(NamedTuple):
    """The bytes of global memory between a tile's neighbours, and how many planes lie `plane` apart."""

    plane: float
    y: float
    x: float
    planes: int

    def lane_order(self, planes: int, rows: int) -> LaneOrder:
        across_rows = self.y if rows > 1 else math.inf
        if min(planes, self.planes) > 1 and self.plane < min(self.x, across_rows):
            return LaneOrder.PLANES
        if across_rows < self.x:
            return LaneOrder.Y
        return LaneOrder.X_IN_ROWS if rows >= RUN - 1 else LaneOrder.X_IN_ONE_ROW


class TileExtent(NamedTuple):
    """A tile in shared memory, rounded up to whole runs."""

    order: LaneOrder
    planes: int
    rows: int
    columns: int
    pitch: int
    plane_pitch: int

    @staticmethod
    def of(order: LaneOrder, planes: int, rows: int, columns: int) -> "TileExtent":
        rows, columns = (
            (round_up(rows, RUN), columns) if order is LaneOrder.X_IN_ROWS else (rows, round_up(columns, RUN))
        )
        pitch = (ceil_div(columns, 4) | 1) * 4  # an odd number of vectors, so that neighbours begin on other banks
        return TileExtent(order, planes, rows, columns, pitch, (rows * pitch // 4 | 1) * 4)

    @property
    def runs(self) -> int:
        return self.planes * self.rows * self.columns // RUN

    def placed(self, start: int, is_shared: bool = False) -> SmemTile:
        along_y = self.order is LaneOrder.X_IN_ROWS
        rows, columns = (self.rows // RUN, self.columns) if along_y else (self.rows, self.columns // RUN)
        spacing = rows if along_y else columns if self.order is LaneOrder.X_IN_ONE_ROW else 1
        return SmemTile(
            start,
            0 if is_shared else self.plane_pitch,
            self.pitch,
            fast_divmod(self.planes),
            fast_divmod(rows),
            fast_divmod(columns),
            self.runs,
            spacing,
        )


@dataclass(frozen=True)
class FilterProblem:
    """The source is (groups, batch, *zyx, terms), taps (groups, outs, *zyx, terms), result (groups, batch, *zyx, outs).

    A weight gradient filters the image with the output's gradient: the batch is summed, and the in channels are not.
    """

    problem: Convolution
    sliding: int  # which of three spatial axes the kernel takes as x

    @property
    def transposed(self) -> bool:
        return self.problem.computes == IMAGE

    @cached_property
    def _order(self) -> tuple[int, int, int]:
        """The last axis is always one of a tile's two, since it is usually the closest in memory."""
        return ((1, 2, 0), (0, 2, 1), (0, 1, 2))[self.sliding]

    def arranged(self, array: Array, is_taps: bool = False) -> Array:
        if self.problem.computes == WEIGHT or (is_taps and self.transposed):
            array = with_channels_exchanged(array)
        while array.ndim < 6:
            array = array.with_axis(2)
        array = array.transposed((0, 1, *(2 + axis for axis in self._order), 5))
        return array.as_numbers()

    @cached_property
    def source(self) -> Array:
        return self.arranged(self.problem.source)

    @cached_property
    def taps(self) -> Array:
        return self.arranged(self.problem.output if self.problem.computes == WEIGHT else self.problem.weight, True)

    @cached_property
    def result(self) -> Array:
        return self.arranged(self.problem.result)

    @cached_property
    def axes(self) -> tuple[PhasedAxis, ...]:
        axes = [self.problem.window.in_three_axes[axis] for axis in self._order]
        if self.problem.computes == WEIGHT:
            axes = [Axis(a.size, a.output, a.dilation, a.before, a.stride, a.kernel) for a in axes]
        return tuple(PhasedAxis.of(axis, self.transposed) for axis in axes)

    @cached_property
    def itemsize(self) -> int:
        return DTYPES[self.problem.accumulator_type].itemsize

    @cached_property
    def channels(self) -> int:
        return self.result.shape[0] * self.result.shape[5]

    @cached_property
    def inner_channels(self) -> int:
        """All of them if they are what lies closest in memory, and else one."""
        image = self.source if self.problem.computes == WEIGHT else self.result
        spatial = [abs(stride) for stride in image.element_strides[2:5] if stride]
        channel = [abs(stride) for stride in image.element_strides[::5] if stride]
        is_inner = min(channel, default=math.inf) < min(spatial, default=math.inf)
        return self.channels if is_inner else 1

    @cached_property
    def inner_planes(self) -> int:
        """Those between two split-K parts."""
        return self.inner_channels * self.axes[2].phases

    @cached_property
    def shares_taps(self) -> bool:
        """Whether all planes have the same taps, if no sum is split."""
        return (
            self.channels == 1
            and self.problem.computes != WEIGHT
            and not (self.transposed and any(axis.axis.stride > 1 for axis in self.axes))
        )

    @cached_property
    def sum_length(self) -> int:
        return self.source.shape[5] * math.prod(axis.phase_taps * axis.tap_phases for axis in self.axes)

    def source_view(self) -> FilterView:
        group, batch, *steps, term = map(Int64, self.source.element_strides)
        return FilterView(self.source.pointer, batch, group, Int64(0), term, tuple(steps))

    def taps_view(self) -> FilterView:
        group, out, *steps, term = map(Int64, self.taps.element_strides)
        return FilterView(self.taps.pointer, Int64(0), group, out, term, tuple(steps))

    def result_view(self, result: Array, part_step: int = 0) -> FilterView:
        group, batch, *steps, out = map(Int64, self.arranged(result).element_strides)
        return FilterView(result.as_numbers().pointer, batch, group, out, Int64(part_step), tuple(steps))

    def _tile_strides(self, view: FilterView, itemsize: int, steps: list[int], phase_step: int) -> TileStrides:
        if self.inner_channels > 1:
            plane, planes = view.out or view.group, self.inner_channels
        else:
            plane, planes = view.steps[2] * phase_step, self.axes[2].phases
        strides = plane, view.steps[1] * steps[1], view.steps[2] * steps[2]
        plane_bytes, y_bytes, x_bytes = (abs(stride) * itemsize or math.inf for stride in strides)
        return TileStrides(plane_bytes, y_bytes, x_bytes, planes)

    @cached_property
    def tile_strides(self) -> tuple[TileStrides, TileStrides, TileStrides]:
        """Of the source, the taps and the result."""
        phase_step = 1 if self.transposed else self.axes[2].axis.stride
        result = self.result_view(self.problem.result)
        return (
            self._tile_strides(
                self.source_view(), self.source.itemsize, [a.source_step for a in self.axes], phase_step
            ),
            self._tile_strides(self.taps_view(), self.taps.itemsize, [a.tap_step for a in self.axes], 0),
            self._tile_strides(result, self.result.itemsize, [a.phases for a in self.axes], 1),
        )
