"""What the direct kernels share: finding a thread's tile, and meeting each of its pixels with each tap."""

from typing import Any

from numba_gems.core.images import Strided
from numba_gems.device.arithmetic import divide, divide64, i32, i64, inside, select, unrolled
from numba_gems.device.declare import device_function
from numba_gems.device.memory import lazy_load_if, registers, stepped
from numba_gems.device.threads import block_index, thread_index

from ..direct import Crew
from ..sweeps import Access, Sweep, Sweeping


def placer(config: Sweeping) -> device_function:
    slots_are_inner, counted = config.other.along_channels, i64 if config.wide else i32

    @device_function
    def place(crew: Crew) -> tuple[int, int, int, int, int]:
        """The block's first slot, stripe and tile, and this thread's slot and lane. A spare thread is beyond either."""
        stripe, slab = divide(block_index(), crew.slabs)
        outer, inner = divide(thread_index(), crew.inner)
        slot, lane = (inner, outer) if slots_are_inner else (outer, inner)
        return slab * crew.slots, stripe, counted(stripe) * crew.lanes, slot, lane

    return place


def locators(config: Sweeping) -> tuple[device_function, device_function]:
    split, divides = divide64 if config.wide else divide, config.divides

    @device_function
    def tile_at(index: int, axes: Any) -> tuple[int, Any]:
        index, x = split(index, axes[2].tiles)
        index, y = split(index, axes[1].tiles)
        batch, z = split(index, axes[0].tiles)
        return batch, (z, y, x)

    @device_function
    def along(axis: Any, tile: int, tap: int, is_divided: bool) -> int:
        position = tile * axis.tile_step + tap * axis.tap_step + axis.start
        quotient, rest = split(max(position, 0), axis.stride)
        return select((position >= 0) & (rest == 0), quotient, -1) if is_divided else position

    @device_function
    def origin_of(tile: Any, step: int, axes: Any) -> tuple[int, Any]:
        """What is left of `step` above the looped taps, and where the tile's loads begin at those taps."""
        step, tap_x = divide(step, axes[2].taps)
        step, tap_y = divide(step, axes[1].taps)
        step, tap_z = divide(step, axes[0].taps)
        z, y = along(axes[0], tile[0], tap_z, divides[0]), along(axes[1], tile[1], tap_y, divides[1])
        return step, (z, y, along(axes[2], tile[2], tap_x, divides[2]))

    return tile_at, origin_of


@device_function
def corner(image: Strided, batch: int, channel: int, at: Any) -> Any:
    within = at[0] * image.steps[0] + at[1] * image.steps[1] + at[2] * image.steps[2]
    return stepped(image.data + (batch * image.batch + i64(channel) * image.channel), within)


def row_functions(access: Access) -> tuple[device_function, device_function, device_function]:
    """A row's values lie in registers in the order that they have in memory."""
    count, channels, along_channels, vector = access
    is_dense = vector > 1 and not along_channels

    @device_function
    def index_of(x: int, channel: int) -> int:
        return x * channels + channel if along_channels else channel * count + x

    @device_function
    def vector_at(start: Any, image: Strided, row: int, first: int) -> tuple[Any, int, int]:
        """Its address, pixel and channel."""
        x, channel = (first // channels, first % channels) if along_channels else (first % count, first // count)
        line = stepped(start, row * image.steps[1])
        if along_channels:
            return stepped(line, x * image.steps[2]) + channel, x, channel
        line = stepped(line, channel * image.channel)
        return line + x if is_dense else stepped(line, x * image.steps[2]), x, channel

    @device_function
    def load_row(values: Any, start: Any, image: Strided, row: int, is_real: bool, left: int, width: int) -> None:
        for i in unrolled(count * channels // vector):
            address, x, _ = vector_at(start, image, row, i * vector)
            lazy_load_if(values + i * vector, address, vector, is_real & inside(left + x, width))

    return index_of, vector_at, load_row


def sweeper(config: Sweeping, before_tap: device_function, meet: device_function) -> device_function:
    """`meet` gets each loaded value with its tap, its weight's number within that tap, and its pixel and channel."""
    down, across, transposed, mixes = config.down, config.across, config.transposed, config.mixes
    accumulator_type = config.accumulator_type
    (index_of, _, load_row), (other_index, _, _) = row_functions(config.source), row_functions(config.other)
    outs, ins, row_size = config.blocking.outs, config.blocking.ins, config.source.pixels * config.source.channels
    held, other_row_size = down.tile * row_size, config.other.pixels * config.other.channels

    @device_function
    def met(sweep: Sweep, pixel: int, tap: int) -> int:
        """Which loaded position, or -1."""
        if not transposed:
            return pixel * sweep.stride + tap * sweep.dilation + sweep.shift
        position = pixel - tap * sweep.dilation + sweep.shift
        return select(position % sweep.stride == 0, position // sweep.stride, -1)

    @device_function
    def sweep(state: Any, start: Any, source: Strided, at: Any, axes: Any) -> None:
        """The compiler loads a row once, though each row of the filter asks for it."""
        values = registers(held, accumulator_type)
        for r in unrolled(down.taps):
            for i in unrolled(down.tile):
                y = met(down, i, r)
                is_real = inside(at[0], axes[0].size) & inside(at[1] + y, axes[1].size)
                if y >= 0:
                    load_row(values + i * row_size, start, source, y, is_real, at[2], axes[2].size)
            for s in unrolled(across.taps):
                before_tap(state, r * across.taps + s)
                for pixel in unrolled(down.tile * across.tile):
                    i, j = pixel // across.tile, pixel % across.tile
                    x = met(across, j, s)
                    if (met(down, i, r) >= 0) & (x >= 0):
                        for mix in unrolled(mixes):
                            value = values[i * row_size + index_of(x, mix // (outs * ins) * ins + mix % ins)]
                            meet(
                                state, value, r * across.taps + s, mix, i * other_row_size + other_index(j, mix // ins)
                            )

    return sweep
