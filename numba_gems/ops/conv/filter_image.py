"""Plans the image filter kernel, and estimates its time."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from numba_gems.core import checks
from numba_gems.core.boundary import Boundary
from numba_gems.core.dtypes import DTYPES
from numba_gems.core.gpu import REGISTERS_PER_SM, RESERVED_SHARED_BYTES, SECTOR_BYTES, Feature, Gpu
from numba_gems.core.params import INT32_MAX, Int64, ceil_div, fast_divmod, number, round_up
from numba_gems.core.program import Kernel, Program
from numba_gems.ops.complex.parts import parts
from numba_gems.ops.gemm.costs import CYCLES_PER_US, LAUNCH_US, memory_us, soft_max

from .filter_axes import Dim, Filtering, split_off_smallest
from .filter_costs import needs_compensation
from .kernels.filter_image import (
    BATCH_AXES,
    PITCH,
    STRIP,
    BatchAxis,
    ImageAxis,
    ImageFilterConfig,
    ImageTile,
    Taps,
    filter_image,
)

THREADS = 256
# The rows of a run, by whether the filter is separable. Loads into registers need more, to have as many in flight.
_RUN, _ASYNC_RUN = {True: 16, False: 24}, {True: 8, False: 12}
_MOST_CHANNELS = 8  # more than these fill the lanes by themselves
_REGISTERS, _PLAIN_REGISTERS = 64, 48  # for accumulators of 32 bits; a plain filter is real and not separable
_LONGEST_AXIS = 2**30

# Fitted to timings on Hopper. Instructions are a warp's, and rates are a multiprocessor's.
_INSTRUCTIONS_PER_CYCLE = 3.4
_L2_BYTES_PER_CYCLE = 24
_BLOCK_INSTRUCTIONS = 200
_RUN_INSTRUCTIONS, _LOAD_INSTRUCTIONS = 60, 5.5
_STRIP_INSTRUCTIONS, _TAP_INSTRUCTIONS, _ROW_STRIP_INSTRUCTIONS = 35, 4.3, 70
_NARROW_TILE_SLOWDOWN = 1.2  # where a row is shorter than a warp
_LOAD_LATENCY_CYCLES = 900
_CYCLES_PER_INSTRUCTION_ALONE = 2


class Roles(NamedTuple):
    """Which of a filter's axes the kernel takes as which of its own."""

    depth: Dim
    down: Dim
    across: Dim
    channels: Dim
    others: list[Dim]


def _roles(filtering: Filtering) -> Roles | None:
    dims = list(filtering.dims)
    has_channels = len(dims) > 1 and not dims[-1].is_filtered and dims[-1].size <= _MOST_CHANNELS
    channels = dims.pop() if has_channels else Dim()
    across = dims.pop() if dims else Dim()
    filtered, others = [dim for dim in dims if dim.is_filtered], [dim for dim in dims if not dim.is_filtered]
    if len(filtered) > 2:
        return None
    if not filtered and others:
        filtered.append(others.pop(max(range(len(others)), key=lambda i: (min(others[i].size, 4 * STRIP), i))))
    depth, down = (Dim(), Dim(), *filtered)[-2:]
    if depth.taps > down.taps and min(depth.results, STRIP) >= min(down.results, STRIP):
        depth, down = down, depth
    roles = Roles(depth, down, across, channels, others)
    return roles if all(map(_fits_32_bits, roles[:4])) else None


def _fits_32_bits(dim: Dim) -> bool:
    stride = max(abs(dim.source_stride), abs(dim.result_stride), abs(dim.tap_stride))
    return stride <= INT32_MAX and max(dim.size, dim.results + dim.taps, dim.before) <= _LONGEST_AXIS


def _image_axis(dim: Dim, tile: int) -> ImageAxis:
    tiles, strides = fast_divmod(ceil_div(dim.results, tile)), (dim.source_stride, dim.result_stride, dim.tap_stride)
    return ImageAxis(Boundary.of(dim.size, dim.mode), dim.before, dim.taps, dim.results, tile, tiles, *strides)


@dataclass(frozen=True)
class ImageFilter:
    gpu: Gpu
    filtering: Filtering
    roles: Roles
    is_separable: bool
    width: int  # of a tile, in pixels

    @property
    def itemsize(self) -> int:
        return DTYPES[self.filtering.accumulator_type].itemsize

    @property
    def is_complex(self) -> bool:
        return checks.is_complex(self.filtering.weights)

    @property
    def run(self) -> int:
        return (_ASYNC_RUN if self.is_async else _RUN)[self.is_separable]

    @property
    def is_async(self) -> bool:
        return self.gpu.has(Feature.CP_ASYNC) and self.filtering.source.dtype.name == self.filtering.accumulator_type

    @cached_property
    def height(self) -> int:
        strips = min(THREADS // (self.width * self.roles.channels.size), ceil_div(self.roles.down.results, STRIP))
        return strips * STRIP

    @cached_property
    def tile(self) -> ImageTile:
        _, down, across, channels, _ = self.roles
        rows, columns = max(self.height + down.taps - 1, self.run), (self.width + across.taps - 1) * channels.size
        result_columns, column_taps = self.width * channels.size, round_up(down.taps, 4)
        filters_rows = self.is_separable and across.taps > 1
        all_column_taps = column_taps * (1 if self.is_separable else across.taps)
        start = all_column_taps * (3 if self.is_complex else 1) + round_up(across.taps, 4) * self.is_separable
        pitch = columns | 1 if self.is_separable else PITCH
        return ImageTile(
            fast_divmod(rows),
            fast_divmod(columns),
            fast_divmod(result_columns),
            ceil_div(rows, self.run) * columns,
            rows * result_columns // STRIP * filters_rows,
            fast_divmod(column_taps),
            all_column_taps,
            start,
            pitch,
            start + rows * pitch * filters_rows,
            result_columns | 1 if filters_rows else pitch,
        )

    @property
    def shared_bytes(self) -> int:
        return (self.tile.filtered_start + self.tile.rows.value * self.tile.filtered_pitch) * self.itemsize

    @property
    def fits(self) -> bool:
        return self.shared_bytes <= self.gpu.shared_bytes and self.tile.columns.value <= self.tile.source_pitch

    @property
    def tiles(self) -> int:
        """Of one image or volume."""
        depth, down, across, _, _ = self.roles
        return depth.results * ceil_div(down.results, self.height) * ceil_div(across.results, self.width)

    @property
    def blocks(self) -> int:
        return self.tiles * math.prod(dim.size for dim in self.roles.others)

    @property
    def blocks_by_registers(self) -> int:
        registers = _REGISTERS if self.is_separable or self.is_complex else _PLAIN_REGISTERS
        return REGISTERS_PER_SM // (THREADS * registers * self.itemsize // 4)

    @cached_property
    def instructions(self) -> float:
        """Of a block."""
        (depth, down, across, _, _), tile = self.roles, self.tile
        tap = STRIP * self.itemsize // 4 + _TAP_INSTRUCTIONS
        loading = ceil_div(tile.runs, 32) * (_RUN_INSTRUCTIONS + self.run * _LOAD_INSTRUCTIONS)
        rows = ceil_div(tile.row_strips, 32) * (_ROW_STRIP_INSTRUCTIONS + _STRIP_INSTRUCTIONS + across.taps * tap)
        strips = ceil_div(self.height // STRIP * tile.result_columns.value, 32)
        turns = 1 if self.is_separable else across.taps * (1 + self.is_complex)
        sliding = (
            strips * turns * (_STRIP_INSTRUCTIONS + down.taps * tap - (STRIP + down.taps) * (not self.is_separable))
        )
        return THREADS // 32 * _BLOCK_INSTRUCTIONS + depth.taps * (loading + rows + sliding)

    @cached_property
    def microseconds(self) -> float:
        gpu, tile, layers = self.gpu, self.tile, self.roles.depth.taps
        by_shared = (gpu.shared_bytes + RESERVED_SHARED_BYTES) // (self.shared_bytes + RESERVED_SHARED_BYTES)
        blocks, resident = ceil_div(self.blocks, gpu.multiprocessors), min(self.blocks_by_registers, by_shared)
        row_bytes = tile.columns.value * self.filtering.source.itemsize + SECTOR_BYTES
        stored_bytes = self.height * round_up(tile.result_columns.value * self.filtering.result.itemsize, SECTOR_BYTES)
        waiting = layers * (1 if self.is_async else ceil_div(tile.runs, THREADS)) * _LOAD_LATENCY_CYCLES
        alone = waiting + self.instructions * _CYCLES_PER_INSTRUCTION_ALONE / (THREADS // 32)
        cycles = soft_max(
            blocks * self.instructions / _INSTRUCTIONS_PER_CYCLE,
            blocks * (layers * tile.rows.value * row_bytes + stored_bytes) / _L2_BYTES_PER_CYCLE,
            ceil_div(blocks, resident) * alone,
        )
        cycles *= _NARROW_TILE_SLOWDOWN if tile.result_columns.value < 32 else 1
        return LAUNCH_US + soft_max(cycles / CYCLES_PER_US, memory_us(gpu, self.filtering.moved_bytes))

    def _batch_axis(self, dim: Dim) -> BatchAxis:
        source, result = self.filtering.source.itemsize, self.filtering.result.itemsize
        return BatchAxis(fast_divmod(dim.size), Int64(dim.source_stride // source), Int64(dim.result_stride // result))

    def launch(self, program: Program) -> None:
        filtering, (depth, down, across, channels, others) = self.filtering, self.roles
        batches, looped = split_off_smallest(others, BATCH_AXES)
        batches = [*reversed(batches), *[Dim()] * (BATCH_AXES - len(batches))]
        weights, accumulator_type = parts(filtering.weights)[0].as_numbers(), filtering.accumulator_type
        cvals = filtering.cval.real, filtering.cval.imag if self.is_complex else filtering.cval.real
        arguments = (
            *map(_image_axis, (depth, down, across), (1, self.height, self.width)),
            BatchAxis(fast_divmod(channels.size), channels.source_stride, channels.result_stride),
            tuple(map(self._batch_axis, batches)),
            self.tile,
            tuple(number(accumulator_type, cval) for cval in cvals),
        )
        kinds = self.is_separable, self.is_complex, filtering.skips_zeros, self.is_async
        config = ImageFilterConfig(accumulator_type, filtering.result.dtype.name, *kinds, THREADS, self.run)
        first, second = (replace(weights, offset=weights.offset + dim.tap_offset).pointer for dim in (down, across))
        taps = Taps(first, second, depth.tap_stride, number(accumulator_type, filtering.scale))
        for part in filtering.along(looped):
            program.launch(
                Kernel(filter_image, config, THREADS, self.blocks_by_registers),
                self.tiles * math.prod(dim.size for dim in batches),
                part.source.as_numbers().pointer,
                taps,
                part.result.as_numbers().pointer,
                *arguments,
                shared_bytes=self.shared_bytes,
            )


def _widths(roles: Roles) -> list[int]:
    most = THREADS // roles.channels.size // STRIP
    return sorted({STRIP * max(1, most // strips) for strips in (1, 2, 4, 5, 8, 16)})


def best(gpu: Gpu, filtering: Filtering, is_separable: bool) -> ImageFilter | None:
    """A separable filter has one or two axes, and two only if one of them lies along the rows."""
    roles = _roles(filtering)
    if roles is None or (is_separable and roles.depth.is_filtered) or filtering.adds:
        return None
    terms = (sum if is_separable else math.prod)([dim.taps for dim in filtering.filtered])
    if needs_compensation(filtering.accumulator_type, filtering.result, terms):
        return None
    options = [ImageFilter(gpu, filtering, roles, is_separable, width) for width in _widths(roles)]
    fitting = [option for option in options if option.fits]
    return min(fitting, key=lambda option: option.microseconds, default=None)
