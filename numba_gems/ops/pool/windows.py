"""Fixed or adaptive windows, as the planners see them. The range of a dilated one includes its gaps."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from numba_gems.core.array import Array
from numba_gems.core.params import INT32_MAX, Int64, ceil_div, fast_divmod, fast_divmod64
from numba_gems.core.window import Axis, Window

from .kernels.ranges import RangeAxes, RangeAxis


class WindowRange(NamedTuple):
    """A `RangeAxis` in plain integers."""

    step: int
    per: int
    reach: int
    before: int
    size: int
    output: int

    @classmethod
    def identity(cls, size: int) -> "WindowRange":
        return cls(1, 1, 1, 0, size, size)

    def windows_over(self, positions: int) -> int:
        """No more windows reach so many adjacent positions."""
        return min(ceil_div((positions - 1) * self.per + self.reach, self.step), self.output)

    @property
    def tiles(self) -> bool:
        """Whether the windows are whole and follow each other from the first position on."""
        is_adjacent = self.step == self.reach or self.output == 1
        return self.per == 1 and is_adjacent and not self.before and self.output * self.reach <= self.size


class Windows(NamedTuple):
    ranges: list[WindowRange]
    counted: list[tuple[int, int]]  # the positions that count towards a mean's divisor
    override: int
    fixed: Window | None

    @classmethod
    def of(cls, window: Window, counted: Sequence[tuple[int, int]] = (), override: int = 0) -> "Windows":
        ranges = [WindowRange(a.stride, 1, a.span, a.before, a.size, a.output) for a in window.axes]
        return cls(ranges, list(counted) or [(0, size) for size in window.size], override, window)

    @classmethod
    def adaptive(cls, sizes: Sequence[int], output: Sequence[int]) -> "Windows":
        ranges = []
        for size, count in zip(sizes, output, strict=True):
            step, per = size // math.gcd(size, count), count // math.gcd(size, count)
            ranges.append(WindowRange(step, per, step + per - 1, 0, size, count))
        even = Window(tuple(Axis(r.size, r.step, r.step, output=r.output) for r in ranges))
        return cls(ranges, [(0, size) for size in sizes], 0, even if all(r.per == 1 for r in ranges) else None)

    def for_gradient(self) -> "Windows":
        """An axis with one window has no use for its stride. At a short one, kernels would look for overlaps."""
        if self.fixed is None:
            return self
        axes = (a._replace(stride=max(a.stride, a.span)) if a.output == 1 else a for a in self.fixed.axes)
        return Windows.of(Window(tuple(axes)), self.counted, self.override)

    @property
    def rank(self) -> int:
        return len(self.ranges)

    @property
    def box(self) -> list[int]:
        """No window has more taps inside the image."""
        return [min(ceil_div(reach, per), size) for _, per, reach, _, size, _ in self.ranges]

    @property
    def taps(self) -> int:
        return math.prod(self.box)

    @property
    def overlaps(self) -> list[int]:
        """Along each axis, no more windows reach one element."""
        return [axis.windows_over(1) for axis in self.ranges]

    @property
    def are_disjoint(self) -> bool:
        return max(self.overlaps) == 1

    @property
    def are_dilated(self) -> bool:
        return self.fixed is not None and any(axis.span > axis.kernel for axis in self.fixed.axes)

    @property
    def granularity(self) -> int:
        """What divides the ends of all windows on the last axis."""
        step, per, reach, before, size, _ = self.ranges[-1]
        return math.gcd(step, reach, before, size) if per == 1 else 1

    def fit_32_bits(self, *images: Array) -> bool:
        """Whether the arithmetic on their ranges does, and so do offsets within a plane of each image."""
        ends = [(r.size + 2 * r.before + 32) * r.per + 2 * (r.step + r.reach) for r in self.ranges]
        ends.append(math.prod(high - low for low, high in self.counted))
        for image in images:
            steps = zip(image.shape[2:], image.element_strides[2:], strict=True)
            ends += [sum((n + 4) * abs(step) for n, step in steps), *image.shape[:2]]
        return max(ends) < INT32_MAX // 2

    def axes(self, wide: bool) -> RangeAxes:
        missing, (by, index) = 3 - self.rank, (fast_divmod64, Int64) if wide else (fast_divmod, int)
        padded = zip([WindowRange.identity(1)] * missing + self.ranges, [(0, 1)] * missing + self.counted, strict=True)
        return tuple(RangeAxis(by(step), by(per), *map(index, (*rest, *ends))) for (step, per, *rest), ends in padded)


def simplified(windows: Windows, image: Array, *results: Array) -> tuple[Windows, list[Array]]:
    """Where a window holds whole rows that follow each other in memory, they become one row. Indices stay the same."""
    ranges, counted, arrays = list(windows.ranges), list(windows.counted), [image, *results]
    while len(ranges) > 1 and arrays[0].merged(len(ranges)).ndim < arrays[0].ndim:
        outer, (_, _, reach, before, size, count) = ranges[-2:]
        if outer.per > 1 or count > 1 or before or reach < size or counted[-1] != (0, size):
            break
        arrays = [array.merged(len(ranges)) for array in arrays]
        ranges[-2:] = [
            WindowRange(outer.step * size, 1, outer.reach * size, outer.before * size, outer.size * size, outer.output)
        ]
        counted[-2:] = [(counted[-2][0] * size, counted[-2][1] * size)]
    return Windows(ranges, counted, windows.override, None), arrays
