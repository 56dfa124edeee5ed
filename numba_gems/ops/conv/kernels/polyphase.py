"""The data gradient as a gather: each pixel visits only the taps of its own phase of the stride.

With a weight, this is a direct transposed convolution. Without one, it folds the columns that a GEMM has computed.
"""

from typing import Literal, NamedTuple

from numba_gems.core.params import FastDivmod, Pointer, Registers
from numba_gems.core.program import KernelFunction
from numba_gems.device import cuda
from numba_gems.device.arithmetic import divide, divide64, i32, i64, select, unrolled
from numba_gems.device.declare import device_function
from numba_gems.device.memory import load_if, registers, stepped
from numba_gems.device.reduction import compensate
from numba_gems.device.threads import block_index, thread_index
from numba_gems.ops.gemm.kernels.epilogue import EpilogueConfig, EpilogueParams

from .direct_tile import Coordinates, RowAccess, row_functions
from .epilogue import tile_storer

THREADS = 128

ChannelRead = Literal["vector", "scalars", "broadcast"]


class PolyphaseKernelConfig(NamedTuple):
    rank: int
    access: RowAccess  # a thread's pixels and channels
    source: ChannelRead
    weight: ChannelRead | None
    taps_at_once: int  # along the last axis
    has_one_term: bool  # at most, for each pixel
    dilated: bool
    compensates: bool
    wide: bool
    epilogue: EpilogueConfig


class PhaseAxis(NamedTuple):
    """The taps that reach one position are `period` apart, and their windows go down by `spacing`."""

    tiles: FastDivmod
    before: int
    kernel: int
    windows: int
    common: FastDivmod  # the greatest common divisor of stride and dilation
    period: FastDivmod  # stride / common
    spacing: FastDivmod  # dilation / common
    inverse: int  # of the spacing, modulo the period
    most_taps: int


class TapOperand(NamedTuple):
    """Strides in elements. An image has none along taps, and a weight has none along windows."""

    data: Pointer
    batch: int
    group: int
    channel: int
    depth: int  # along the channels that are summed
    windows: tuple[int, ...]
    taps: tuple[int, ...]


class PolyphaseGrid(NamedTuple):
    threads: int
    channel_tiles: FastDivmod  # in a group
    groups: FastDivmod
    depth: int


Axes = tuple[PhaseAxis, ...]
Operands = tuple[TapOperand, TapOperand]  # the source and the weight
Pointers = tuple[Pointer, Pointer]  # into both
Reach = tuple[int, int, int]  # the first tap that reaches a position, its window, and how many taps do


def tap_finder(dilated: bool, wide: bool) -> device_function:
    index, split = (i64, divide64) if wide else (i32, divide)

    @device_function
    def taps_reaching(position: int, axis: PhaseAxis) -> Reach:
        """The count may be negative for none."""
        padded = position + axis.before
        is_reached = padded >= 0
        window, tap = split(max(padded, 0), axis.period)
        if dilated:
            reduced, rest = split(max(padded, 0), axis.common)
            tap = split(split(reduced, axis.period)[1] * axis.inverse, axis.period)[1]
            start = reduced - tap * axis.spacing.value
            window = split(max(start, 0), axis.period)[0]
            is_reached &= (rest == 0) & (start >= 0)
        beyond = max(window - axis.windows + axis.spacing.value, 0)
        skipped, last = (
            (split(beyond, axis.spacing)[0], split(window, axis.spacing)[0]) if dilated else (beyond, window)
        )
        count = min(split(axis.kernel - tap + axis.period.value - 1, axis.period)[0], last + 1) - skipped
        first_tap, first_window = tap + skipped * axis.period.value, window - skipped * axis.spacing.value
        return first_tap, first_window, select(is_reached, count, index(0))

    return taps_reaching


@device_function
def _offset(operand: TapOperand, number: int, axis: PhaseAxis, tap: int, window: int, turn: int) -> int:
    """Of the tap that comes `turn` after the first, along one axis."""
    advance = axis.period.value * operand.taps[number] - axis.spacing.value * operand.windows[number]
    return tap * operand.taps[number] + window * operand.windows[number] + turn * advance


@device_function
def _row_of(
    plane: Pointer, operand: TapOperand, axes: Axes, firsts: tuple[Reach, Reach], turns: Coordinates
) -> Pointer:
    """`turns` counts taps along z and y, and then the channels that are summed."""
    offset = turns[2] * operand.depth + _offset(operand, 0, axes[0], firsts[0][0], firsts[0][1], turns[0])
    return stepped(plane, offset + _offset(operand, 1, axes[1], firsts[1][0], firsts[1][1], turns[1]))


@device_function
def _rows_of(
    planes: Pointers, operands: Operands, axes: Axes, firsts: tuple[Reach, Reach], turns: Coordinates
) -> Pointers:
    return _row_of(planes[0], operands[0], axes, firsts, turns), _row_of(planes[1], operands[1], axes, firsts, turns)


def _channel_loader(read: ChannelRead | None, channels: int) -> device_function:
    is_vector, loads = read == "vector", {"scalars": channels, "broadcast": 1}.get(read or "", 0)
    copies = channels - 1 if read == "broadcast" else 0

    @device_function
    def load_channels(values: Registers, first: Pointer, step: int, is_real: bool) -> None:
        if is_vector:
            load_if(values, first, channels, is_real)
        for channel in unrolled(loads):
            load_if(values + channel, stepped(first, channel * step), 1, is_real)
        for channel in unrolled(copies):
            values[channel + 1] = values[0]

    return load_channels


def _row_adder(config: PolyphaseKernelConfig) -> device_function:
    (pixels, channels, _, _), at_once, multiplies = config.access, config.taps_at_once, config.weight is not None
    load_source, load_weight = _channel_loader(config.source, channels), _channel_loader(config.weight, channels)
    index_of, held = row_functions(config.access)[0], at_once * pixels * channels
    accumulator_type = config.epilogue.accumulator_type

    @device_function
    def add_taps(
        sums: Registers,
        rows: Pointers,
        operands: Operands,
        axis: PhaseAxis,
        reach: Registers,
        first: int,
    ) -> None:
        """A few of each pixel's taps in one row of the filter. `reach` holds the `Reach` of each pixel."""
        (source, weight) = operands
        values, weights = registers(held, accumulator_type), registers(held, accumulator_type)
        for i in unrolled(at_once * pixels):
            turn, own = first + i // pixels, reach + 3 * (i % pixels)
            place = stepped(rows[0], _offset(source, 2, axis, own[0], own[1], turn))
            load_source(values + i * channels, place, source.channel, turn < own[2])
            if multiplies:
                tap = stepped(rows[1], _offset(weight, 2, axis, own[0], own[1], turn))
                load_weight(weights + i * channels, tap, weight.channel, turn < own[2])
        for i in unrolled(held):
            sums[index_of(i // channels % pixels, i % channels)] += values[i] * weights[i] if multiplies else values[i]

    return add_taps


def gather_phases(config: PolyphaseKernelConfig) -> KernelFunction:
    (pixels, channels, channels_inner, _), rank, at_once = config.access, config.rank, config.taps_at_once
    index, split, index_type = (i64, divide64, "int64") if config.wide else (i32, divide, "int32")
    taps_reaching, add_taps = tap_finder(config.dilated, config.wide), _row_adder(config)
    store, accumulator_type = tile_storer(config.epilogue, config.access, 1), config.epilogue.accumulator_type
    count, reach_size = pixels * channels, 3 * pixels
    compensates, multiplies, has_one_term = config.compensates, config.weight is not None, config.has_one_term

    @device_function
    def locate(thread: int, axes: Axes, grid: PolyphaseGrid) -> tuple[int, int, int, Coordinates]:
        """The batch, group, first channel and first pixel. Threads follow the result's order in memory."""
        rest, tile, group = thread, index(0), index(0)
        if channels_inner:
            rest, tile = split(rest, grid.channel_tiles)
            rest, group = split(rest, grid.groups)
        rest, x = split(rest, axes[2].tiles)
        rest, y = split(rest, axes[1].tiles) if rank > 1 else (rest, index(0))
        rest, z = split(rest, axes[0].tiles) if rank > 2 else (rest, index(0))
        if not channels_inner:
            rest, tile = split(rest, grid.channel_tiles)
            rest, group = split(rest, grid.groups)
        return rest, group, tile * channels, (z, y, x * pixels)

    @device_function
    def plane_of(operand: TapOperand, batch: int, group: int, channel: int) -> Pointer:
        return operand.data + (batch * operand.batch + group * operand.group + i64(channel) * operand.channel)

    @cuda.jit
    def kernel(source: TapOperand, weight: TapOperand, output: EpilogueParams, axes: Axes, grid: PolyphaseGrid) -> None:
        thread = index(block_index()) * THREADS + thread_index()
        if thread >= grid.threads:
            return
        batch, group, channel, at = locate(thread, axes, grid)
        operands = source, weight
        planes = plane_of(source, batch, group, channel), plane_of(weight, batch, group, channel)
        z_first = taps_reaching(at[0], axes[0]) if rank > 2 else (index(0), index(0), index(1))
        y_first = taps_reaching(at[1], axes[1]) if rank > 1 else (index(0), index(0), index(1))
        reach = registers(reach_size, index_type)
        for x in unrolled(pixels):
            reach[3 * x], reach[3 * x + 1], reach[3 * x + 2] = taps_reaching(at[2] + x, axes[2])
        sums, totals = registers(count, accumulator_type), registers(count, accumulator_type)
        for i in unrolled(count):
            sums[i] = totals[i] = 0

        if has_one_term:
            for x in unrolled(pixels):
                reach[3 * x + 2] = min(reach[3 * x + 2], min(z_first[2], y_first[2]))
            rows = _rows_of(planes, operands, axes, (z_first, y_first), (index(0), index(0), index(0)))
            add_taps(sums, rows, operands, axes[2], reach, index(0))
        else:
            for z in range(index(0), z_first[2]):
                for y in range(index(0), y_first[2]):
                    for depth in range(index(0), grid.depth if multiplies else index(1)):
                        rows = _rows_of(planes, operands, axes, (z_first, y_first), (z, y, depth))
                        for first in range(index(0), axes[2].most_taps, at_once):
                            add_taps(sums, rows, operands, axes[2], reach, first)
                            if compensates:
                                compensate(totals, sums, count)

        channel += group * grid.channel_tiles.value * channels
        store(totals if compensates else sums, output, (batch, channel, at), (1, pixels, channels))

    return kernel
