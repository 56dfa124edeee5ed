"""Kernels that work along one axis see their arrays as lines, which all the other axes number."""

from typing import NamedTuple

from numba_gems.core.params import FastDivmod, Pointer
from numba_gems.device.arithmetic import divide, i32, i64, unrolled
from numba_gems.device.declare import device_function
from numba_gems.device.memory import strided_by


class Line(NamedTuple):
    """An array's first line, or a thread's own."""

    data: Pointer
    stride: int  # in bytes


class Lines(NamedTuple):
    """A pass reads values and their indices, and writes both."""

    source: Line
    source_indices: Line
    target: Line
    target_indices: Line


class LineAxis(NamedTuple):
    """One of the axes that number the lines, with its step in each of `Lines`."""

    size: FastDivmod
    steps: tuple[int, ...]


@device_function
def on_line(line: Line, position: int) -> Pointer:
    return strided_by(line.data, position, line.stride)


def line_finder(count: int) -> device_function:
    @device_function
    def line_offsets(number: int, axes: tuple[LineAxis, ...]) -> tuple[int, int, int, int]:
        """Where a line begins in each array. There are `count` axes, innermost first."""
        first = second = third = fourth = i64(0)
        for axis in unrolled(count):
            number, position = divide(number, axes[axis].size) if axis < count - 1 else (i32(0), number)
            steps = axes[axis].steps
            first, second = first + position * steps[0], second + position * steps[1]
            third, fourth = third + position * steps[2], fourth + position * steps[3]
        return first, second, third, fourth

    return line_offsets


@device_function
def shifted(lines: Lines, offsets: tuple[int, int, int, int]) -> Lines:
    return Lines(
        Line(lines.source.data + offsets[0], lines.source.stride),
        Line(lines.source_indices.data + offsets[1], lines.source_indices.stride),
        Line(lines.target.data + offsets[2], lines.target.stride),
        Line(lines.target_indices.data + offsets[3], lines.target_indices.stride),
    )
