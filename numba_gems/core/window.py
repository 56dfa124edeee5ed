"""A sliding window over any number of axes, for pooling and convolution alike."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from .params import FastDivmod, Int64, fast_divmod64


class Axis(NamedTuple):
    """Window `o` has its taps at `o * stride - before + t * dilation`, for `t` below `kernel`."""

    size: int = 1
    kernel: int = 1
    stride: int = 1
    before: int = 0
    dilation: int = 1
    output: int = 1

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    def inputs_of(self, outputs: int) -> range:
        """The positions, padding included, that the first `outputs` windows reach."""
        return range(-self.before, (outputs - 1) * self.stride - self.before + self.span)

    def outputs_of(self, inputs: int) -> range:
        """The windows that reach the first `inputs` positions, if windows went on for ever both ways."""
        return range(-((self.span - 1 - self.before) // self.stride), (inputs - 1 + self.before) // self.stride + 1)


def sliding(
    size: int, kernel: int, stride: int, before: int, after: int, dilation: int, ceil_mode: bool = False
) -> Axis:
    room = size + before + after - Axis(size, kernel, dilation=dilation).span
    steps = -(-room // stride) if ceil_mode else room // stride
    if ceil_mode and steps * stride >= size + before:  # no window starts in the padding after the input
        steps -= 1
    return Axis(size, kernel, stride, before, dilation, steps + 1)


class RuntimeAxis(NamedTuple):
    """An `Axis` as a general kernel receives it; `device.windows` works on these."""

    size: int
    kernel: int
    stride: FastDivmod
    before: int
    dilation: FastDivmod
    output: int


@dataclass(frozen=True)
class Window:
    axes: tuple[Axis, ...]

    @property
    def size(self) -> tuple[int, ...]:
        return tuple(axis.size for axis in self.axes)

    @property
    def output(self) -> tuple[int, ...]:
        return tuple(axis.output for axis in self.axes)

    @property
    def taps(self) -> int:
        return math.prod([axis.kernel for axis in self.axes])  # torch.compile traces no generator here

    @property
    def in_three_axes(self) -> tuple[Axis, ...]:
        return (Axis(),) * (3 - len(self.axes)) + self.axes

    @property
    def at_run_time(self) -> tuple[RuntimeAxis, ...]:
        return tuple(
            RuntimeAxis(
                Int64(a.size),
                Int64(a.kernel),
                fast_divmod64(a.stride),
                Int64(a.before),
                fast_divmod64(a.dilation),
                Int64(a.output),
            )
            for a in self.in_three_axes
        )
