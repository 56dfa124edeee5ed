"""Windows without dilation, fixed or adaptive, as ranges of positions along each axis."""

import functools
from typing import NamedTuple

from numba_gems.core.params import FastDivmod
from numba_gems.device.arithmetic import divide, divide64, i32, i64
from numba_gems.device.declare import device_function


class RangeAxis(NamedTuple):
    """Window `o` runs from `o * step // per - before` up to `(o * step + reach) // per - before`."""

    step: FastDivmod
    per: FastDivmod
    reach: int
    before: int
    size: int
    output: int
    low: int  # a mean divides by the number of its taps from here
    high: int  # up to here


RangeAxes = tuple[RangeAxis, ...]  # always three


@functools.cache
def range_finders(wide: bool, exists: bool = True) -> tuple[device_function, device_function]:
    """For 64-bit or 32-bit axes. Those for an axis that the image lacks are constants."""
    index, divide_index = (i64, divide64) if wide else (i32, divide)

    @device_function
    def window_at(number: int, axis: RangeAxis) -> tuple[int, int, int]:
        """Its first tap inside, how many there are, and how many count towards its divisor."""
        if not exists:
            return index(0), index(1), index(1)
        start = divide_index(number * axis.step.value, axis.per)[0] - axis.before
        stop = divide_index(number * axis.step.value + axis.reach, axis.per)[0] - axis.before
        return max(start, 0), min(stop, axis.size) - max(start, 0), min(stop, axis.high) - max(start, axis.low)

    @device_function
    def windows_over(first: int, last: int, axis: RangeAxis) -> tuple[int, int]:
        """The range of windows that hold any position from `first` to `last`."""
        if not exists:
            return index(0), index(1)
        past = (axis.before + 1) * axis.per.value + axis.step.value - 1
        start = divide_index(max(first * axis.per.value + past - axis.reach, 0), axis.step)[0]
        return start, min(divide_index(last * axis.per.value + past, axis.step)[0], axis.output)

    return window_at, windows_over


def finders_by_axis(wide: bool, rank: int) -> tuple[tuple[device_function, ...], ...]:
    """`window_at` for z, y and x, and then `windows_over` for them."""
    return tuple(zip(*(range_finders(wide, rank > outer) for outer in (2, 1, 0)), strict=True))
