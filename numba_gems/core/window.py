"""A sliding window over any number of axes, for pooling and convolution alike."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from .geometry import Axis as Axis
from .geometry import sliding as sliding
from .params import Divisor, Wide, wide_divisor


def count_windows(axis: tuple[int, int, int, int, int, int]) -> int:
    return sliding(*axis).output


class RuntimeAxis(NamedTuple):
    """An `Axis` as a general kernel receives it; `device.windows` works on these."""

    size: int
    kernel: int
    stride: Divisor
    before: int
    dilation: Divisor
    output: int


@dataclass(frozen=True)
class Window:
    axes: tuple[Axis, ...]

    @classmethod
    def over(cls, spatial: Iterable[tuple[int, int, int, int, int, int]], ceil_mode: bool = False) -> "Window":
        return cls(tuple(sliding(*axis, ceil_mode) for axis in spatial))

    @property
    def size(self) -> tuple[int, ...]:
        return tuple(axis.size for axis in self.axes)

    @property
    def output(self) -> tuple[int, ...]:
        return tuple(axis.output for axis in self.axes)

    @property
    def taps(self) -> int:
        return math.prod(axis.kernel for axis in self.axes)

    @property
    def in_three_axes(self) -> tuple[Axis, ...]:
        return (Axis(),) * (3 - len(self.axes)) + self.axes

    @property
    def at_run_time(self) -> tuple[RuntimeAxis, ...]:
        return tuple(
            RuntimeAxis(
                Wide(a.size),
                Wide(a.kernel),
                wide_divisor(a.stride),
                Wide(a.before),
                wide_divisor(a.dilation),
                Wide(a.output),
            )
            for a in self.in_three_axes
        )
