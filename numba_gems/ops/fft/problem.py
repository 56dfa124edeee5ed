"""A convolution as the FFT takes it."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from numba_gems.core import checks
from numba_gems.core.array import Array
from numba_gems.core.boundary import Mode

OperandT = TypeVar("OperandT", Array, np.ndarray)
_SHORT_LINE = 8


def flipped(array: OperandT) -> OperandT:
    """A view that is reversed along every axis."""
    for axis, n in enumerate(array.shape):
        array = np.flip(array, axis) if isinstance(array, np.ndarray) else array.sliced(axis, n - 1, n, -1)
    return array


def cropped(array: OperandT, axis: int, start: int, size: int) -> OperandT:
    if isinstance(array, Array):
        return array.sliced(axis, start, size)  # type: ignore[return-value]
    return array[(*[slice(None)] * axis, slice(start, start + size))]


def as_reals(array: Array) -> Array:
    """The real parts, in a dtype that kernels can point to."""
    name = {"b": "uint8", "c": f"float{4 * array.itemsize}"}.get(array.dtype.kind, array.dtype.name)
    return array.viewed_as(name)


class Line(NamedTuple):
    """One transformed axis, along which `result[o]` is the sum of `filter[k] * source[o + start - k]`."""

    axis: int
    start: int


@dataclass(frozen=True)
class FftProblem(Generic[OperandT]):
    """The three arrays have one rank. Along the other axes, the source and the filter broadcast to the result."""

    source: OperandT
    filter: OperandT
    result: OperandT
    lines: tuple[Line, ...]  # at most three
    value_type: str  # float32 or float64
    mode: Mode = Mode.CONSTANT  # of the source
    cval: complex = 0
    conjugates_source: bool = False
    conjugates_filter: bool = False

    @property
    def is_real(self) -> bool:
        return not checks.is_complex(self.result)

    @property
    def is_zero_padded(self) -> bool:
        return self.mode is Mode.CONSTANT and self.cval == 0

    def commuted(self) -> "FftProblem[OperandT]":
        """With the shorter operand as the filter, where both are zero beyond their ends."""
        source, filter = (math.prod(a.shape[line.axis] for line in self.lines) for a in (self.source, self.filter))
        if filter <= source or not self.is_zero_padded:
            return self
        return replace(
            self,
            source=self.filter,
            filter=self.source,
            conjugates_source=self.conjugates_filter,
            conjugates_filter=self.conjugates_source,
        )

    def extent(self, line: Line) -> "Extent":
        size, taps, outputs = (array.shape[line.axis] for array in (self.source, self.filter, self.result))
        if not self.is_zero_padded or not 0 <= line.start < taps - 1:
            return Extent(taps, outputs, taps - 1, outputs + taps - 1)
        return Extent(taps, outputs, line.start, max(line.start + outputs, taps, size + taps - 1 - line.start))


class Extent(NamedTuple):
    """What tiling needs to know of a line."""

    taps: int
    outputs: int
    lead: int  # points before the first output, if one tile does. Zeros need not be among them, as the tile wraps
    whole: int  # the shortest such tile

    def lead_in(self, length: int) -> int:
        return self.lead if length >= self.whole else self.taps - 1

    def tiles(self, length: int) -> int:
        return 1 if length >= self.whole else -(-self.outputs // (length - self.taps + 1))


class BatchAxis(NamedTuple):
    """The steps are in reals."""

    size: int
    source: int
    filter: int
    result: int


@dataclass(frozen=True)
class Layout:
    """A problem's axes in the order of memory, innermost first."""

    problem: FftProblem[Array]

    @cached_property
    def lines(self) -> tuple[Line, ...]:
        """A very short line goes last, since a tile's innermost axis is padded to a whole run."""
        problem = self.problem

        def place(line: Line) -> tuple[bool, int, int]:
            return problem.extent(line).whole <= _SHORT_LINE, abs(problem.result.strides[line.axis]), -line.axis

        return tuple(sorted(problem.lines, key=place))

    @cached_property
    def batch(self) -> tuple[BatchAxis, ...]:
        """As few axes as can be, and at least one."""
        problem, transformed = self.problem, {line.axis for line in self.lines}
        steps = zip(
            *(as_reals(a).element_strides for a in (problem.source, problem.filter, problem.result)), strict=True
        )
        axes = [BatchAxis(problem.result.shape[a], *each) for a, each in enumerate(steps) if a not in transformed]
        merged: list[BatchAxis] = []
        for axis in sorted((axis for axis in axes if axis.size > 1), key=lambda axis: abs(axis.result)):
            if merged and axis[1:] == tuple(merged[-1].size * step for step in merged[-1][1:]):
                merged[-1] = merged[-1]._replace(size=merged[-1].size * axis.size)
            else:
                merged.append(axis)
        return tuple(merged) or (BatchAxis(1, 0, 0, 0),)

    @cached_property
    def is_batch_inner(self) -> bool:
        """Whether entries of the batch are neighbours in memory, as the channels of a colour image are."""
        if not self.lines:
            return True
        return 0 < abs(self.batch[0].result) < abs(as_reals(self.problem.result).element_strides[self.lines[0].axis])
