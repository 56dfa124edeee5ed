"""unfold and fold. A thread keeps its pixels and channels, and goes through the taps a few at a time."""

from typing import NamedTuple

from numba_gems.core.params import FastDivmod, Pointer, Registers
from numba_gems.core.program import KernelFunction
from numba_gems.device import cuda
from numba_gems.device.arithmetic import divide, divide64, i32, i64, inside, select, unrolled
from numba_gems.device.declare import device_function
from numba_gems.device.memory import load_if, move, registers, stepped
from numba_gems.device.reduction import compensate
from numba_gems.device.threads import block_index, thread_index

THREADS = 128


class UnfoldConfig(NamedTuple):
    """A thread moves `windows` x `channels` elements at each tap."""

    value_type: str
    rank: int
    windows: int
    channels: int
    loads_vectors: bool  # of channels
    stores_channels: bool  # as its vectors; otherwise windows
    unroll: int  # taps in flight
    wide: bool  # indices are 64-bit


class FoldConfig(NamedTuple):
    value_type: str
    channels: int
    unroll: int
    compensates: bool
    skips_taps: bool  # of windows that do not exist, which is worth its divisions only for a large kernel
    wide: bool  # indices are 64-bit


class UnfoldAxis(NamedTuple):
    """One spatial axis."""

    size: FastDivmod
    kernel: FastDivmod
    output: FastDivmod
    stride: FastDivmod
    before: int
    dilation: FastDivmod
    step: int  # in the image


class UnfoldArray(NamedTuple):
    """An image, or its columns, for which `steps` has those of a tap and a window."""

    data: Pointer
    batch: int
    group: int
    channel: int
    steps: tuple[int, ...] = (0, 0)


class Digit(NamedTuple):
    """Of a thread's number: `number // below % size`."""

    below: FastDivmod
    size: FastDivmod


class UnfoldGrid(NamedTuple):
    """The digits count threads, and are in the order of the columns in memory."""

    threads: int
    pixel: Digit
    channel: Digit
    group: Digit
    batch: Digit


class TapParts(NamedTuple):
    """The threads that share a window take `each` taps, which are `step` apart."""

    part: Digit
    part_step: int  # between their first taps
    step: int
    each: int
    taps: int


def _placer(channels: int, wide: bool) -> tuple[device_function, device_function]:
    as_index, divide_index = (i64, divide64) if wide else (i32, divide)

    @device_function
    def own(digit: Digit) -> int:
        index = as_index(block_index()) * THREADS + thread_index()
        return divide_index(divide_index(index, digit.below)[0], digit.size)[1]

    @device_function
    def place(image: UnfoldArray, columns: UnfoldArray, grid: UnfoldGrid) -> tuple[bool, int, Pointer, Pointer]:
        """Whether this thread has work, its number among the pixels, and its first channel in both arrays."""
        batch, group, channel = own(grid.batch), own(grid.group), i64(own(grid.channel)) * channels
        return (
            as_index(block_index()) * THREADS + thread_index() < grid.threads,
            own(grid.pixel),
            image.data + (batch * image.batch + group * image.group + channel * image.channel),
            columns.data + (batch * columns.batch + group * columns.group + channel * columns.channel),
        )

    return own, place


def unfold_windows(config: UnfoldConfig) -> KernelFunction:
    value_type, rank, windows, channels, loads_vectors, stores_channels, unroll, wide = config
    own, place = _placer(channels, wide)
    divide_index = divide64 if wide else divide
    integer = "int64" if wide else "int32"
    each = windows * channels
    held = unroll * windows * channels
    corner_count = windows * rank
    as_index = i64 if wide else i32

    @device_function
    def load_tap(
        values: Registers,
        plane: Pointer,
        image: UnfoldArray,
        corners: Registers,
        tap: int,
        axes: tuple[UnfoldAxis, ...],
    ) -> None:
        reach = registers(rank, integer)
        for axis in unrolled(rank):
            tap, position = divide_index(tap, axes[axis].kernel)
            reach[axis] = position * axes[axis].dilation.value
        for window in unrolled(windows):
            offset, is_real = as_index(0), True
            for axis in unrolled(rank):
                position = corners[window * rank + axis] + reach[axis]
                offset += position * axes[axis].step
                is_real &= inside(position, axes[axis].size.value)
            if loads_vectors:
                load_if(values + window * channels, stepped(plane, offset), channels, is_real)
            for channel in unrolled(0 if loads_vectors else channels):
                load_if(
                    values + window * channels + channel,
                    stepped(stepped(plane, channel * image.channel), offset),
                    1,
                    is_real,
                )

    @cuda.jit
    def kernel(
        image: UnfoldArray, columns: UnfoldArray, axes: tuple[UnfoldAxis, ...], grid: UnfoldGrid, parts: TapParts
    ) -> None:
        has_work, pixel, plane, target = place(image, columns, grid)
        if not has_work:
            return
        corners = registers(corner_count, integer)
        values = registers(held, value_type)
        run = registers(windows, value_type)
        for window in unrolled(windows):
            rest = pixel * windows + window
            for axis in unrolled(rank):
                rest, position = divide_index(rest, axes[axis].output)
                corners[window * rank + axis] = position * axes[axis].stride.value - axes[axis].before
        target = stepped(target, pixel * windows * columns.steps[1])
        start = own(parts.part) * parts.part_step
        stop = min(start + parts.each * parts.step, parts.taps)
        for first in range(start, stop, unroll * parts.step):
            for i in unrolled(unroll):
                load_tap(values + i * each, plane, image, corners, min(first + i * parts.step, stop - 1), axes)
            for i in unrolled(unroll):
                if first + i * parts.step < stop:
                    at_tap = stepped(target, (first + i * parts.step) * columns.steps[0])
                    if stores_channels:
                        move(at_tap, values + i * each, channels)
                    for channel in unrolled(0 if stores_channels else channels):
                        for window in unrolled(windows):
                            run[window] = values[i * each + window * channels + channel]
                        move(stepped(at_tap, channel * columns.channel), run, windows)

    return kernel


def fold_windows(config: FoldConfig) -> KernelFunction:
    value_type, channels, unroll, compensates, skips_taps, wide = config
    place, divide_index, held = _placer(channels, wide)[1], divide64 if wide else divide, unroll * channels

    @device_function
    def taps_reaching(position: int, axis: UnfoldAxis) -> tuple[int, int, int]:
        """The range of those to try. With dilation, not all of them belong to a window."""
        padded, is_dense = position + axis.before, axis.dilation.value == 1
        first, stop = select(is_dense, divide_index(padded, axis.stride)[1], 0), axis.kernel.value
        if skips_taps:
            in_last_window = max(padded - (axis.output.value - 1) * axis.stride.value, 0)
            first = max(first, divide_index(in_last_window, axis.dilation)[0])
            stop = min(stop, divide_index(padded, axis.dilation)[0] + 1)
        return first, stop, select(is_dense, axis.stride.value, 1)

    @device_function
    def window_of(position: int, tap: int, axis: UnfoldAxis) -> tuple[int, bool]:
        start = position + axis.before - tap * axis.dilation.value
        window, rest = divide_index(max(start, 0), axis.stride)
        return window, (start >= 0) & (rest == 0) & (window < axis.output.value) & (tap < axis.kernel.value)

    @cuda.jit
    def kernel(image: UnfoldArray, columns: UnfoldArray, axes: tuple[UnfoldAxis, ...], grid: UnfoldGrid) -> None:
        """Each element gathers from its windows, so its sum has one order and needs no atomics."""
        has_work, pixel, plane, source = place(image, columns, grid)
        if not has_work:
            return
        across, down = axes
        y, x = divide_index(pixel, across.size)
        (top, bottom, down_step), (left, right, step) = taps_reaching(y, down), taps_reaching(x, across)
        sums, values = registers(channels, value_type), registers(held, value_type)
        totals = registers(channels, value_type)
        for channel in unrolled(channels):
            sums[channel] = totals[channel] = 0
        for r in range(top, bottom, down_step):
            row, has_row = window_of(y, r, down)
            for first in range(left, right, unroll * step):
                for i in unrolled(unroll):
                    column, has_column = window_of(x, first + i * step, across)
                    offset = (r * across.kernel.value + first + i * step) * columns.steps[0]
                    address = stepped(source, offset + (row * across.output.value + column) * columns.steps[1])
                    for channel in unrolled(channels):
                        load_if(
                            values + i * channels + channel,
                            stepped(address, channel * columns.channel),
                            1,
                            has_row & has_column,
                        )
                for i in unrolled(held):
                    sums[i % channels] += values[i]
                if compensates:
                    compensate(totals, sums, channels)
        results = totals if compensates else sums
        for channel in unrolled(channels):
            stepped(plane, y * down.step + x * across.step + channel * image.channel)[0] = results[channel]

    return kernel
