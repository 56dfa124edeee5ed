"""What the direct kernels share: finding a thread's tile, and multiplying each of its pixels by each tap."""

import math
from typing import NamedTuple

from numba_gems.core.images import Strided
from numba_gems.core.params import FastDivmod, Pointer, Registers
from numba_gems.device.arithmetic import divide, divide64, i32, i64, inside, select, unrolled
from numba_gems.device.declare import device_function
from numba_gems.device.memory import lazy_load_if, registers, stepped
from numba_gems.device.threads import block_index, thread_index

THREADS = 128

Coordinates = tuple[int, int, int]  # z, y, x
TileOrigin = tuple[int, int, Coordinates]  # batch, channel and position
State = tuple[Pointer, ...]  # what a kernel passes on to its own hooks


class TileShape(NamedTuple):
    """A thread's tile. The taps of an axis that is not unrolled are a loop, and its tile is one pixel."""

    rows: int
    columns: int
    unrolled_axes: int  # how many of the last two
    groups: int
    outs: int  # channels of a group that it computes
    ins: int  # channels of a group that it reads at a time

    def __str__(self) -> str:
        return "{}x{} unrolling {}, channels {}x{}x{}".format(*self)


class AxisTile(NamedTuple):
    """Along one axis, a thread computes `tile` pixels with `taps` unrolled taps from `loaded` input positions."""

    tile: int = 1
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    shift: int = 0
    loaded: int = 1


class AxisOrigin(NamedTuple):
    """Tile `i` at the loop's tap `t` loads from `(i * tile_step + t * tap_step + start) / stride`."""

    tile_step: int
    tap_step: int
    start: int
    stride: FastDivmod
    size: int
    tiles: FastDivmod
    taps: FastDivmod
    results: int


class RowAccess(NamedTuple):
    """How a row of a tile, `pixels` of `channels` each, is cut into vectors."""

    pixels: int
    channels: int
    along_channels: bool  # their stride is then taken to be one, even in a vector of one
    vector: int


class DirectTile(NamedTuple):
    """What both direct kernels are compiled for."""

    shape: TileShape
    down: AxisTile
    across: AxisTile
    source: RowAccess
    other: RowAccess  # the result, or the output's gradient
    transposed: bool
    divides: tuple[bool, ...]  # for each axis, whether its origin needs the division
    wide: bool
    accumulator_type: str

    @property
    def weights_per_tap(self) -> int:
        return math.prod(self.shape[3:])

    @property
    def taps(self) -> int:
        return self.down.taps * self.across.taps

    @property
    def multiplications(self) -> int:
        each = self.down.tile * self.across.tile * self.taps * self.weights_per_tap
        return each // (self.down.stride * self.across.stride if self.transposed else 1)


class DirectThreadMap(NamedTuple):
    """A slot is one thread's set of channels. A block takes a slab of slots, with `lanes` threads on each."""

    slabs: FastDivmod
    slots: int
    lanes: int
    inner: FastDivmod  # of these two, the one along which neighbouring threads lie
    all_slots: int
    slots_in_group: FastDivmod
    group_ins: int
    tiles: int
    stride: int  # between the tiles of one thread


def thread_locator(config: DirectTile) -> device_function:
    slots_are_inner, counted = config.other.along_channels, i64 if config.wide else i32

    @device_function
    def place(thread_map: DirectThreadMap) -> tuple[int, int, int, int, int]:
        """The block's first slot, stripe and tile, and this thread's slot and lane. A spare thread is beyond either."""
        stripe, slab = divide(block_index(), thread_map.slabs)
        outer, inner = divide(thread_index(), thread_map.inner)
        slot, lane = (inner, outer) if slots_are_inner else (outer, inner)
        return slab * thread_map.slots, stripe, counted(stripe) * thread_map.lanes, slot, lane

    return place


def tile_locators(config: DirectTile) -> tuple[device_function, device_function]:
    split, divides = divide64 if config.wide else divide, config.divides

    @device_function
    def tile_at(index: int, axes: tuple[AxisOrigin, ...]) -> tuple[int, Coordinates]:
        index, x = split(index, axes[2].tiles)
        index, y = split(index, axes[1].tiles)
        batch, z = split(index, axes[0].tiles)
        return batch, (z, y, x)

    @device_function
    def along(axis: AxisOrigin, tile: int, tap: int, is_divided: bool) -> int:
        position = tile * axis.tile_step + tap * axis.tap_step + axis.start
        quotient, rest = split(max(position, 0), axis.stride)
        return select((position >= 0) & (rest == 0), quotient, -1) if is_divided else position

    @device_function
    def origin_of(tile: Coordinates, step: int, axes: tuple[AxisOrigin, ...]) -> tuple[int, Coordinates]:
        """What is left of `step` above the looped taps, and where the tile's loads begin at those taps."""
        step, tap_x = divide(step, axes[2].taps)
        step, tap_y = divide(step, axes[1].taps)
        step, tap_z = divide(step, axes[0].taps)
        z, y = along(axes[0], tile[0], tap_z, divides[0]), along(axes[1], tile[1], tap_y, divides[1])
        return step, (z, y, along(axes[2], tile[2], tap_x, divides[2]))

    return tile_at, origin_of


@device_function
def address_of(image: Strided, batch: int, channel: int, at: Coordinates) -> Pointer:
    within = at[0] * image.steps[0] + at[1] * image.steps[1] + at[2] * image.steps[2]
    return stepped(image.data + (batch * image.batch + i64(channel) * image.channel), within)


def row_functions(access: RowAccess) -> tuple[device_function, device_function, device_function]:
    """A row's values lie in registers in the order that they have in memory."""
    count, channels, along_channels, vector = access
    is_dense = vector > 1 and not along_channels

    @device_function
    def index_of(x: int, channel: int) -> int:
        return x * channels + channel if along_channels else channel * count + x

    @device_function
    def vector_at(start: Pointer, image: Strided, row: int, first: int) -> tuple[Pointer, int, int]:
        """The address, pixel and channel of the vector that begins at a row's value `first`."""
        x, channel = (first // channels, first % channels) if along_channels else (first % count, first // count)
        line = stepped(start, row * image.steps[1])
        if along_channels:
            return stepped(line, x * image.steps[2]) + channel, x, channel
        line = stepped(line, channel * image.channel)
        return line + x if is_dense else stepped(line, x * image.steps[2]), x, channel

    @device_function
    def load_row(
        values: Registers, start: Pointer, image: Strided, row: int, is_real: bool, left: int, width: int
    ) -> None:
        for i in unrolled(count * channels // vector):
            address, x, _ = vector_at(start, image, row, i * vector)
            lazy_load_if(values + i * vector, address, vector, is_real & inside(left + x, width))

    return index_of, vector_at, load_row


def tile_multiplier(config: DirectTile, before_tap: device_function, accumulate: device_function) -> device_function:
    """Calls `accumulate` for each product, with the input value, the tap, the weight in that tap and the result."""
    down, across, transposed, weights_per_tap = config.down, config.across, config.transposed, config.weights_per_tap
    accumulator_type = config.accumulator_type
    (index_of, _, load_row), (other_index, _, _) = row_functions(config.source), row_functions(config.other)
    outs, ins, row_size = config.shape.outs, config.shape.ins, config.source.pixels * config.source.channels
    held, other_row_size = down.tile * row_size, config.other.pixels * config.other.channels

    @device_function
    def loaded_position(axis: AxisTile, pixel: int, tap: int) -> int:
        """The loaded position that this pixel reads at this tap, or -1 for none."""
        if not transposed:
            return pixel * axis.stride + tap * axis.dilation + axis.shift
        position = pixel - tap * axis.dilation + axis.shift
        return select(position % axis.stride == 0, position // axis.stride, -1)

    @device_function
    def multiply_tile(
        state: State, start: Pointer, source: Strided, at: Coordinates, axes: tuple[AxisOrigin, ...]
    ) -> None:
        """The compiler loads a row once, though each row of the filter asks for it."""
        values = registers(held, accumulator_type)
        for r in unrolled(down.taps):
            for i in unrolled(down.tile):
                y = loaded_position(down, i, r)
                is_real = inside(at[0], axes[0].size) & inside(at[1] + y, axes[1].size)
                if y >= 0:
                    load_row(values + i * row_size, start, source, y, is_real, at[2], axes[2].size)
            for s in unrolled(across.taps):
                before_tap(state, r * across.taps + s)
                for pixel in unrolled(down.tile * across.tile):
                    i, j = pixel // across.tile, pixel % across.tile
                    x = loaded_position(across, j, s)
                    if (loaded_position(down, i, r) >= 0) & (x >= 0):
                        for weight_index in unrolled(weights_per_tap):
                            value = values[
                                i * row_size + index_of(x, weight_index // (outs * ins) * ins + weight_index % ins)
                            ]
                            accumulate(
                                state,
                                value,
                                r * across.taps + s,
                                weight_index,
                                i * other_row_size + other_index(j, weight_index // ins),
                            )

    return multiply_tile
