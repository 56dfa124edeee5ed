"""unfold and fold. A thread keeps its pixels and channels, and goes through the taps a few at a time."""

from typing import Any

from numba_gems.device import cuda
from numba_gems.device.arithmetic import divide, divide64, i32, i64, inside, select, unrolled
from numba_gems.device.declare import device_function
from numba_gems.device.memory import load_if, move, registers, stepped
from numba_gems.device.reduction import compensate
from numba_gems.device.threads import block_index, thread_index

from ..plan import THREADS, Counts, Folding, Line, Planes, Unfolding


def _placer(channels: int, channels_inner: bool, wide: bool) -> device_function:
    counted, split = (i64, divide64) if wide else (i32, divide)

    @device_function
    def place(image: Planes, columns: Planes, counts: Counts) -> tuple[bool, int, Any, Any]:
        """Whether this thread has work, its number among the pixels, and its first channel in both arrays."""
        index = counted(block_index()) * THREADS + thread_index()
        rest, inner = split(index, counts.channels if channels_inner else counts.pixels)
        rest, outer = split(rest, counts.pixels if channels_inner else counts.channels)
        batch, group = split(rest, counts.groups)
        pixel, channel = (outer, i64(inner) * channels) if channels_inner else (inner, i64(outer) * channels)
        plane = image.data + (batch * image.batch + group * image.group + channel * image.channel)
        return (
            index < counts.threads,
            pixel,
            plane,
            columns.data + (batch * columns.batch + group * columns.group + channel * columns.channel),
        )

    return place


def unfold_windows(config: Unfolding) -> Any:
    value_type, rank, windows, channels, loads_vectors, stores_channels, at_once, wide = config
    place = _placer(channels, stores_channels, wide)
    split = divide64 if wide else divide
    integer = "int64" if wide else "int32"
    each = windows * channels
    held = at_once * windows * channels
    corner_count = windows * rank
    counted = i64 if wide else i32

    @device_function
    def load_tap(values: Any, plane: Any, image: Planes, corners: Any, tap: int, lines: Any) -> None:
        reach = registers(rank, integer)
        for axis in unrolled(rank):
            tap, position = split(tap, lines[axis].kernel)
            reach[axis] = position * lines[axis].dilation
        for window in unrolled(windows):
            offset, is_real = counted(0), True
            for axis in unrolled(rank):
                position = corners[window * rank + axis] + reach[axis]
                offset += position * lines[axis].step
                is_real &= inside(position, lines[axis].size.value)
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
    def kernel(image: Planes, columns: Planes, lines: Any, counts: Counts) -> None:
        has_work, pixel, plane, target = place(image, columns, counts)
        if not has_work:
            return
        corners = registers(corner_count, integer)
        values = registers(held, value_type)
        run = registers(windows, value_type)
        for window in unrolled(windows):
            rest = pixel * windows + window
            for axis in unrolled(rank):
                rest, position = split(rest, lines[axis].output)
                corners[window * rank + axis] = position * lines[axis].stride.value - lines[axis].before
        target = stepped(target, pixel * windows * columns.steps[1])
        for first in range(counted(0), counts.taps, at_once):
            for i in unrolled(at_once):
                load_tap(values + i * each, plane, image, corners, min(first + i, counts.taps - 1), lines)
            for i in unrolled(at_once):
                if first + i < counts.taps:
                    at_tap = stepped(target, (first + i) * columns.steps[0])
                    if stores_channels:
                        move(at_tap, values + i * each, channels)
                    for channel in unrolled(0 if stores_channels else channels):
                        for window in unrolled(windows):
                            run[window] = values[i * each + window * channels + channel]
                        move(stepped(at_tap, channel * columns.channel), run, windows)

    return kernel


def fold_windows(config: Folding) -> Any:
    value_type, channels, at_once, compensates, wide = config
    place, split, held = _placer(channels, False, wide), divide64 if wide else divide, at_once * channels

    @device_function
    def taps_reaching(position: int, line: Line) -> tuple[int, int]:
        """The first to try and the step between them. With dilation, all must be tried."""
        is_dense = line.dilation == 1
        return select(is_dense, split(position + line.before, line.stride)[1], 0), select(
            is_dense, line.stride.value, 1
        )

    @device_function
    def window_of(position: int, tap: int, line: Line) -> tuple[int, bool]:
        start = position + line.before - tap * line.dilation
        window, rest = split(max(start, 0), line.stride)
        return window, (start >= 0) & (rest == 0) & (window < line.output.value) & (tap < line.kernel.value)

    @cuda.jit
    def kernel(image: Planes, columns: Planes, lines: Any, counts: Counts) -> None:
        """Each element gathers from its windows, so its sum has one order and needs no atomics."""
        has_work, pixel, plane, source = place(image, columns, counts)
        if not has_work:
            return
        across, down = lines
        y, x = split(pixel, across.size)
        (top, down_step), (left, step) = taps_reaching(y, down), taps_reaching(x, across)
        sums, values = registers(channels, value_type), registers(held, value_type)
        totals = registers(channels, value_type)
        for channel in unrolled(channels):
            sums[channel] = totals[channel] = 0
        for r in range(top, down.kernel.value, down_step):
            row, has_row = window_of(y, r, down)
            for first in range(left, across.kernel.value, at_once * step):
                for i in unrolled(at_once):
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
