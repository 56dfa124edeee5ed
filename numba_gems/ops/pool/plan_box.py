"""Plans the kernels that take a window at every position of several axes in one pass: a box, or any footprint."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from numba_gems.core.array import Array
from numba_gems.core.boundary import Boundary, Mode
from numba_gems.core.dtypes import DTYPES
from numba_gems.core.gpu import SECTOR_BYTES, Feature, Gpu
from numba_gems.core.params import INT32_MAX, Int64, balanced, ceil_div, fast_divmod, round_up
from numba_gems.core.program import Kernel, Program

from . import passes
from .filter_spec import Side
from .kernels.box import slide_box
from .kernels.box_layout import ROW_CHUNK, ROWS, BoxAxes, BoxAxis, BoxConfig, BoxGrid, BoxTile
from .kernels.footprint import Footprint, slide_footprint
from .kernels.lines import LineAxis
from .kernels.sliding_layout import SlidingOp

THREADS = 128
ENTRY_BYTES = 16  # of a thread's columns in one row
FOOTPRINT_ENTRY_BYTES = 8  # the same, where it also holds the best so far
_MIN_ROW = 32  # elements, for an axis that no window spans to serve as the rows
# Of a multiprocessor, for one block.
_BLOCK_US = 1.0
_LOADED_ROW_US = 0.015
_UNSHARED_ROW_US = 0.005
_ROW_TAP_US = 0.003
_RAGGED_WARP_COST = 1.2  # a strip's accesses begin in the middle of sectors
_POOLING_COST = 1.6  # its planes are small or its types converted, and all their borders are filled


class Statistic(NamedTuple):
    op: SlidingOp
    value_type: str
    fill: float
    divisor: int = 1
    is_filter: bool = True


class Volumes(NamedTuple):
    """Two arrays as the kernels see them."""

    source: Array
    target: Array
    axes: BoxAxes
    numbers: tuple[int, ...]  # of z, y and x among the arrays' axes; -1 where no window spans one
    outer: list[BoxAxis]  # innermost first

    @property
    def strips(self) -> int:
        planes = math.prod(axis.output for axis in (*self.outer, self.axes.z))
        return planes * ceil_div(self.axes.y.output, ROWS)

    def config(self, statistic: Statistic, entry_bytes: int) -> BoxConfig:
        op, value_type, _, _, is_filter = statistic
        types = self.source.dtype.name, value_type, self.target.dtype.name
        columns, y = max(entry_bytes // DTYPES[value_type].itemsize, 1), self.axes.y
        is_wide = y.boundary.size * abs(y.source_step) > passes.MAX_POSITION
        return BoxConfig(op, *types, is_filter, columns, len(self.outer), is_wide)

    def arguments(self, per_block: int, lanes: int, across: int) -> tuple[object, ...]:
        """Those that both kernels begin with."""
        counts = lanes, self.axes.z.output, ceil_div(self.axes.y.output, ROWS), across
        steps = [(Int64(a.source_step), Int64(0), Int64(a.target_step), Int64(0)) for a in self.outer]
        outer = tuple(LineAxis(fast_divmod(axis.output), each) for axis, each in zip(self.outer, steps, strict=True))
        grid = BoxGrid(self.strips, per_block, *map(fast_divmod, counts))
        return self.source.address, self.target.as_numbers().address, outer, self.axes, grid


def _min_blocks(gpu: Gpu) -> int:
    """For each multiprocessor. With more, the code of that generation would spill."""
    return 4 if gpu.has(Feature.WGMMA) else 3 if gpu.has(Feature.CP_ASYNC) else 2


def _plain_axis(size: int = 1, source_step: int = 0, target_step: int = 0) -> BoxAxis:
    return BoxAxis(Boundary.of(size, Mode.NEAREST), size, 1, 0, source_step, target_step)


def _axes_in_memory(source: Array, target: Array, sides: Sequence[Side]) -> list[tuple[int, BoxAxis]]:
    """Innermost first, with their numbers. Those that no window spans are merged where possible, and numbered -1."""
    found: list[tuple[int, BoxAxis]] = []
    for number in reversed(passes.memory_order(source)):
        size, steps = source.shape[number], (source.element_strides[number], target.element_strides[number])
        inner = found[-1][1] if found and found[-1][0] < 0 else None
        if side := next((side for side in sides if side.axis == number), None):
            boundary = Boundary.of(size, side.mode)
            found.append((number, BoxAxis(boundary, target.shape[number], side.kernel, side.before, *steps)))
        elif inner and steps == (inner.output * inner.source_step, inner.output * inner.target_step):
            found[-1] = -1, _plain_axis(inner.output * size, inner.source_step, inner.target_step)
        elif size > 1:
            found.append((-1, _plain_axis(size, *steps)))
    return found


def _volumes(source: Array, target: Array, sides: Sequence[Side], may_slide_only_down: bool) -> Volumes:
    found, missing = _axes_in_memory(source, target, sides), (-1, _plain_axis())
    inner = found.pop(0) if found[0][0] < 0 else missing
    spanned, outer = [each for each in found if each[0] >= 0], [axis for number, axis in found if number < 0]
    if may_slide_only_down and len(spanned) < 3 and inner[1].output >= _MIN_ROW:
        inner, spanned = missing, [inner, *spanned]
    if len(spanned) == 1 and outer:
        spanned.append((-1, outer.pop(outer.index(max(outer, key=lambda axis: axis.output)))))
    numbers, (z, y, x) = zip(*[*spanned, missing, missing][2::-1], strict=True)
    outer += [missing[1]] * (2 - len(outer))  # for fewer variants
    volumes = Volumes(source.as_numbers(), target, BoxAxes(z, y, x, inner[1]), numbers, outer)

    itemsize = max(source.itemsize, target.itemsize)
    steps = [max(abs(axis.source_step), abs(axis.target_step), 1) for axis in volumes.axes]
    lengths = [axis.boundary.size + axis.kernel for axis in volumes.axes]
    row = max(lengths[2] * steps[2] + lengths[3] * steps[3], lengths[2] * inner[1].output)
    if max(*lengths, row, volumes.strips) > passes.MAX_POSITION or max(steps[:2]) * itemsize > INT32_MAX:
        raise passes.TooLarge
    return volumes


@dataclass(frozen=True)
class BoxPlan:
    volumes: Volumes
    statistic: Statistic
    config: BoxConfig
    per_block: int  # strips
    channels: int
    width: int

    @property
    def lanes(self) -> int:
        return THREADS // self.per_block

    @property
    def tiles(self) -> tuple[int, int]:
        axes = self.volumes.axes
        return ceil_div(axes.x.output, self.width), ceil_div(axes.channels.output, self.channels)

    @property
    def blocks(self) -> int:
        return ceil_div(self.volumes.strips, self.per_block) * math.prod(self.tiles)

    @property
    def pitch(self) -> int:
        """Eight neighbouring threads, whose channels take turns, reach different banks."""
        least = max(ceil_div(self.lanes * self.config.columns, self.channels), round_up(self.width, ROW_CHUNK))
        return least + (ceil_div(8, self.channels) - least) % 8

    @property
    def shared_bytes(self) -> int:
        """Windows that are not stored read up to a chunk beyond the last row."""
        lines = self.per_block * ROWS // self.config.columns * self.channels
        return (lines * self.pitch + ROW_CHUNK) * self.config.entry_bytes

    def microseconds(self, gpu: Gpu) -> float:
        (_, y, x, _), source = self.volumes.axes, self.volumes.source
        # The L1 cache serves the rows that the strips of a block share.
        row_us = _LOADED_ROW_US + _UNSHARED_ROW_US / self.per_block
        block_us = _BLOCK_US + y.kernel * row_us + x.kernel * _ROW_TAP_US
        block_us *= _RAGGED_WARP_COST if self.lanes % 16 else 1
        block_us *= 1 if self.statistic.is_filter else _POOLING_COST
        if self.channels < self.volumes.axes.channels.output:
            block_us *= max(SECTOR_BYTES / (self.channels * source.itemsize), 1)
        working_us = max(self.blocks / gpu.multiprocessors, 2) * block_us
        return passes.LAUNCH_US + max(working_us, passes.moving_us(gpu, source, self.volumes.target))

    def launch(self, program: Program) -> None:
        (across, channel_tiles), chunks = self.tiles, ceil_div(self.width, ROW_CHUNK)
        tile = BoxTile(
            fast_divmod(channel_tiles), fast_divmod(self.channels), self.width, fast_divmod(chunks), self.pitch
        )
        program.launch(
            Kernel(slide_box, self.config, THREADS, _min_blocks(program.gpu)),
            self.blocks,
            *self.volumes.arguments(self.per_block, self.lanes, across),
            tile,
            passes.parameter(self.statistic.fill, self.statistic.value_type),
            fast_divmod(self.statistic.divisor),
            shared_bytes=self.shared_bytes,
        )


def plans(gpu: Gpu, statistic: Statistic, source: Array, target: Array, sides: Sequence[Side]) -> Iterator[BoxPlan]:
    """The tilings that fit."""
    try:
        volumes = _volumes(source, target, sides, may_slide_only_down=False)
    except passes.TooLarge:
        return
    (_, _, x, inner), sector = volumes.axes, SECTOR_BYTES // target.itemsize
    config = volumes.config(statistic, ENTRY_BYTES)
    for channels in {balanced(inner.output, most) for most in (4, 8, 16, 32)}:
        for per_block in (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 21, 32, 64):
            lanes, unit = THREADS // per_block, sector // math.gcd(sector, channels)
            chunks = lanes // (ROWS // config.columns * channels)
            most = min(lanes * config.columns // channels - x.kernel + 1, chunks * ROW_CHUNK)
            if most < 1:
                break
            # Tiles of whole sectors, all about as wide.
            unit = unit if 2 * unit <= most < x.output else 1
            width = round_up(balanced(x.output, most - most % unit), unit)
            plan = BoxPlan(volumes, statistic, config, per_block, channels, width)
            if plan.shared_bytes <= gpu.shared_bytes and plan.blocks <= INT32_MAX:
                yield plan


def fastest(gpu: Gpu, statistic: Statistic, source: Array, target: Array, sides: Sequence[Side]) -> BoxPlan | None:
    return min(plans(gpu, statistic, source, target, sides), key=lambda plan: plan.microseconds(gpu), default=None)


def launch_footprint(
    program: Program, statistic: Statistic, source: Array, target: Array, sides: Sequence[Side], footprint: Array
) -> None:
    volumes = _volumes(source, target, sides, may_slide_only_down=True)
    config, row = (
        volumes.config(statistic, FOOTPRINT_ENTRY_BYTES),
        volumes.axes.x.output * volumes.axes.channels.output,
    )
    lanes = min(ceil_div(row, config.columns), THREADS // 4)
    per_block, across = THREADS // lanes, ceil_div(row, lanes * config.columns)
    strides = (step for step, n in zip(footprint.element_strides, footprint.shape, strict=True) if n > 1)
    steps = {side.axis: step for side, step in zip(sides, strides, strict=True)}
    program.algorithm, program.config = "footprint", config
    program.launch(
        Kernel(slide_footprint, config, THREADS, _min_blocks(program.gpu)),
        ceil_div(volumes.strips, per_block) * across,
        *volumes.arguments(per_block, lanes, across),
        fast_divmod(volumes.axes.channels.output),
        Footprint(footprint.pointer, *(steps.get(number, 0) for number in volumes.numbers)),
        passes.parameter(statistic.fill, statistic.value_type),
    )
