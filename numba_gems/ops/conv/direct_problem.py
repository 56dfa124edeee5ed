"""A convolution as the direct kernels see it, and the tiles of pixels and channels that a thread can take."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from numba_gems.core.array import Array
from numba_gems.core.images import Strided
from numba_gems.core.params import INT32_MAX, Int64, ceil_div, fast_divmod, fast_divmod64, round_up
from numba_gems.core.window import Axis

from .kernels.direct_tile import THREADS, AxisOrigin, AxisTile, DirectTile, RowAccess, TileShape
from .problem import Convolution
from .spec import IMAGE, WEIGHT

MOST_UNROLLED = 1800  # multiplications, which bounds the time to compile
MOST_INS = 4  # channels that a thread reads in one step
_LONGEST_UNROLLED_SPAN = 80
_MOST_UNROLLED_TAPS = 48  # along an axis; with more, only a weight gradient keeps up with the filter kernel


def ungrouped(image: Array) -> Array:
    """A grouped image as (batch, channels, z, y, x)."""
    image = image.transposed((1, 0, -1, *range(2, image.ndim - 1))).merged(1, 3)
    while image.ndim < 5:
        image = image.with_axis(2)
    return image.as_numbers()


def lies_along_channels(image: Array) -> bool:
    return image.element_strides[1] == 1


def most_in_a_vector(image: Array, along_channels: bool) -> int:
    return image.vector(1 if along_channels else 4)


def _axis_tile(axis: Axis, tile: int, vector: int, transposed: bool) -> tuple[AxisTile, int, int]:
    """The tile, with its `tile_step` and `start`, which are multiples of `vector`."""
    if transposed:
        start = (axis.before - axis.span + 1) // axis.stride // vector * vector
        shift, advance = axis.before - start * axis.stride, tile // axis.stride
        count = (tile - 1 + shift) // axis.stride + 1
    else:
        start = -axis.before // vector * vector
        shift, advance = -axis.before - start, tile * axis.stride
        count = (tile - 1) * axis.stride + axis.span + shift
    return AxisTile(tile, axis.kernel, axis.stride, axis.dilation, shift, round_up(count, vector)), advance, start


def _largest_divisor(number: int, most: int) -> int:
    return next(n for n in range(most, 0, -1) if number % n == 0)


@dataclass(frozen=True)
class DirectProblem:
    problem: Convolution

    @property
    def transposed(self) -> bool:
        return self.problem.computes == IMAGE

    @cached_property
    def source(self) -> Array:
        return ungrouped(self.problem.source)

    @cached_property
    def other(self) -> Array:
        return ungrouped(self.problem.image if self.transposed else self.problem.output)

    @cached_property
    def channels(self) -> tuple[int, int, int]:
        """Groups, and each one's channels in `other` and in `source`."""
        groups = self.problem.image.shape[0]
        return groups, self.other.shape[1] // groups, self.source.shape[1] // groups

    @cached_property
    def axes(self) -> tuple[Axis, ...]:
        return self.problem.window.in_three_axes

    @cached_property
    def wide(self) -> bool:
        arrays = [self.source, self.other, *(ungrouped(term) for term, _ in self.problem.terms)]
        reaches = [
            sum(
                (min(n, 64) if a == 1 else n + 128) * abs(array.element_strides[a])
                for a, n in enumerate(array.shape)
                if a
            )
            for array in arrays
        ]
        spans = [(axis.output + 8) * axis.stride + axis.span + abs(axis.before) + axis.size for axis in self.axes]
        return max(*reaches, *spans, 2 * self.other.size // self.other.shape[1]) > INT32_MAX

    @cached_property
    def vectors(self) -> dict[tuple[int, bool], int]:
        """The most that `source` (0) and `other` (1) allow, along the channels or not."""
        return {
            (i, along): most_in_a_vector(a, along)
            for i, a in enumerate((self.source, self.other))
            for along in (False, True)
        }

    def _channel_blocks(self) -> set[tuple[int, int, int]]:
        (groups, outs, ins), vector = self.channels, self.vectors[0, True]
        if outs * ins <= 2 and groups > 1:
            return {(math.gcd(n, groups, vector), outs, ins) for n in (2, 4, 1)}
        return {
            (1, _largest_divisor(outs, most), math.gcd(n, ins, vector))
            for most in (2, 4, 8, 16)
            for n in (MOST_INS, 2, 1)
        }

    def _tiles(self, number: int) -> list[int]:
        """The tile sizes along an axis; none if it cannot be unrolled."""
        axis, size = self.axes[number], self.other.shape[2 + number]
        most_taps = _LONGEST_UNROLLED_SPAN if self.problem.computes == WEIGHT else _MOST_UNROLLED_TAPS
        if (
            axis.kernel > most_taps
            or axis.span > _LONGEST_UNROLLED_SPAN
            or axis.stride > (4 if self.transposed else 16)
        ):
            return []
        sizes = [axis.stride * n for n in (1, 2, 4)] if self.transposed and axis.stride > 1 else [1, 2, 4, 7, 8]
        return [n for n in sizes if n == sizes[0] or (n < 2 * size and (n != 7 or size % 7 == 0))]

    def direct_tiles(self) -> Iterator[DirectTile]:
        down, across = self._tiles(1), self._tiles(2)
        shapes = [(rows, columns, 2) for rows in down for columns in across]
        shapes += [(1, columns, 1) for columns in across if self.axes[1].kernel > 3 or not down]
        for block in self._channel_blocks():
            for shape in [*shapes, (1, 1, 0)]:
                tile = self.tile(TileShape(*shape, *block))[0]
                if tile.multiplications <= MOST_UNROLLED:
                    yield tile

    def tile(self, shape: TileShape) -> tuple[DirectTile, list[tuple[int, int, int, int]]]:
        """The tile, and each axis's `tile_step`, `tap_step`, `start` and `stride`."""
        transposed, (reads, writes) = self.transposed, (shape.groups * n for n in (shape.ins, shape.outs))
        along, other_along = lies_along_channels(self.source), lies_along_channels(self.other)
        advance = shape.columns // self.axes[2].stride if transposed else shape.columns * self.axes[2].stride
        vector = math.gcd(self.vectors[0, along], reads if along else advance if shape.unrolled_axes else 1)
        axis_tiles, origins = [], []
        for number, (axis, tile) in enumerate(zip(self.axes, (1, *shape[:2]), strict=True)):
            if number + shape.unrolled_axes >= 3:
                axis_tile, step, start = _axis_tile(axis, tile, vector if number == 2 and not along else 1, transposed)
                axis_tiles.append(axis_tile)
                origins.append((step, 0, start, 1))
            else:
                axis_tiles.append(AxisTile())
                origins.append(
                    (1, -axis.dilation, axis.before, axis.stride)
                    if transposed
                    else (axis.stride, axis.dilation, -axis.before, 1)
                )
        other_vector = math.gcd(self.vectors[1, other_along], writes if other_along else shape.columns)
        accesses = (
            RowAccess(axis_tiles[2].loaded, reads, along, vector),
            RowAccess(shape.columns, writes, other_along, other_vector),
        )
        divides = tuple(origin[3] > 1 for origin in origins)
        return DirectTile(
            shape,
            axis_tiles[1],
            axis_tiles[2],
            *accesses,
            transposed,
            divides,
            self.wide,
            self.problem.accumulator_type,
        ), origins

    def tile_counts(self, shape: TileShape) -> tuple[int, ...]:
        return tuple(map(ceil_div, self.other.shape[2:], (1, *shape[:2])))

    def tiles(self, shape: TileShape) -> int:
        return self.other.shape[0] * math.prod(self.tile_counts(shape))

    def looped_taps(self, shape: TileShape) -> tuple[int, ...]:
        return tuple(axis.kernel if n + shape.unrolled_axes < 3 else 1 for n, axis in enumerate(self.axes))

    def number(self, value: int) -> int:
        return Int64(value) if self.wide else value

    def origins(self, shape: TileShape) -> tuple[AxisOrigin, ...]:
        number, by = self.number, fast_divmod64 if self.wide else fast_divmod
        counts = zip(
            self.source.shape[2:],
            self.tile_counts(shape),
            self.looped_taps(shape),
            self.other.shape[2:],
            strict=True,
        )
        return tuple(
            AxisOrigin(
                number(step),
                number(tap_step),
                number(start),
                by(stride),
                number(size),
                by(tiles),
                fast_divmod(taps),
                number(results),
            )
            for (step, tap_step, start, stride), (size, tiles, taps, results) in zip(
                self.tile(shape)[1], counts, strict=True
            )
        )

    def strided(self, image: Array) -> Strided:
        batch, channel, *spatial = image.element_strides
        return Strided(image.pointer, Int64(batch), self.number(channel), tuple(map(self.number, spatial)))


@functools.lru_cache(1024)
def slots_in_a_block(total: int, most: int) -> int:
    """How many of `total` sets of channels a block takes, so that few of its threads are idle."""

    def busy(slots: int) -> float:
        return round(THREADS // slots * slots / THREADS * total / round_up(total, slots), 1)

    return max(
        range(ceil_div(min(most, total), 2), min(most, total) + 1),
        key=lambda slots: (busy(slots), total % slots == 0, slots),
    )
