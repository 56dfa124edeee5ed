"""A filter on real arrays of any rank, as a list of axes in the order of the source's memory."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from numba_gems.core.array import Array
from numba_gems.core.boundary import Mode

LONGEST_AXIS = 2**29  # so that positions keep to 32 bits


class Dim(NamedTuple):
    """An axis of the source, the result and the weights. Strides are in bytes."""

    size: int = 1
    results: int = 1
    source_stride: int = 0
    result_stride: int = 0
    taps: int = 1
    tap_stride: int = 0
    before: int = 0
    mode: Mode = Mode.CONSTANT
    tap_offset: int = 0  # where a separable filter keeps this axis's taps

    @property
    def is_filtered(self) -> bool:
        return self.taps > 1 or self.before > 0 or self.size != self.results


def _byte_strides(array: Array) -> list[int]:
    """Zero along an axis of one element. It refuses a misaligned array."""
    return [step * array.itemsize for step in array.element_strides]


def dims_of(source: Array, weights: Array, result: Array, before: Sequence[int], mode: Mode) -> tuple[Dim, ...]:
    source_strides, tap_strides, result_strides = map(_byte_strides, (source, weights, result))
    fields = source.shape, result.shape, source_strides, result_strides, weights.shape, tap_strides, before
    return tuple(Dim._make((*each, mode, 0)) for each in zip(*fields, strict=True))


def _in_memory_order(dims: Sequence[Dim]) -> list[Dim]:
    """Without axes of one element, and with neighbours merged where neither is filtered."""
    kept = [dim for dim in dims if dim.is_filtered or dim.size > 1]
    merged: list[Dim] = []
    for dim in sorted(kept, key=lambda dim: -abs(dim.source_stride or dim.result_stride)):
        outer = merged[-1] if merged else Dim()
        strides = dim.size * dim.source_stride, dim.size * dim.result_stride
        if (
            merged
            and not (outer.is_filtered or dim.is_filtered)
            and (outer.source_stride, outer.result_stride) == strides
            and (size := outer.size * dim.size) <= LONGEST_AXIS
        ):
            merged[-1] = dim._replace(size=size, results=size)
        else:
            merged.append(dim)
    return merged


@dataclass(frozen=True)
class Filtering:
    """`result = scale * (weights correlated with source)`, which `adds` to what the result holds.

    The arrays give only addresses and dtypes. Only the image kernel takes complex weights: the source and the result
    then have an axis of their parts, and `scale` applies to the weights' imaginary part.
    """

    source: Array
    weights: Array
    result: Array
    dims: tuple[Dim, ...]
    accumulator_type: str
    cval: complex = 0.0
    skips_zeros: bool = False
    scale: float = 1.0
    adds: bool = False

    def arranged(self) -> "Filtering":
        return replace(self, dims=tuple(_in_memory_order(self.dims)))

    @property
    def filtered(self) -> list[Dim]:
        return [dim for dim in self.dims if dim.is_filtered]

    @property
    def result_count(self) -> int:
        return math.prod(dim.results for dim in self.dims)

    @property
    def moved_bytes(self) -> int:
        return (
            math.prod(dim.size for dim in self.dims) * self.source.itemsize + self.result_count * self.result.itemsize
        )

    def _moved(self, source_bytes: int, result_bytes: int) -> "Filtering":
        source = replace(self.source, offset=self.source.offset + source_bytes)
        return replace(self, source=source, result=replace(self.result, offset=self.result.offset + result_bytes))

    def halved(self) -> list["Filtering"]:
        """Two halves, if an axis is too long and can be cut. Each has one of its ends, and reads past the cut."""
        for axis, dim in enumerate(self.dims):
            half, wraps = dim.results // 2, dim.is_filtered and dim.mode is Mode.WRAP
            start, stop = half - dim.before, half - dim.before + dim.taps - 1
            if dim.results > LONGEST_AXIS and not wraps and dim.taps < start and stop + dim.taps < dim.size:
                first = dim._replace(size=stop, results=half)
                second = dim._replace(size=dim.size - start, results=dim.results - half, before=0)
                moved = self._moved(start * dim.source_stride, half * dim.result_stride)
                return [
                    replace(part, dims=(*self.dims[:axis], cut, *self.dims[axis + 1 :]))
                    for part, cut in ((self, first), (moved, second))
                ]
        return []

    def along(self, dims: Sequence[Dim]) -> Iterator["Filtering"]:
        """Itself at each position of `dims`, for a kernel that has no room for those."""
        for position in itertools.product(*(range(dim.size) for dim in dims)):
            source = sum(i * dim.source_stride for i, dim in zip(position, dims, strict=True))
            result = sum(i * dim.result_stride for i, dim in zip(position, dims, strict=True))
            yield self._moved(source, result)


def split_off_smallest(dims: Sequence[Dim], kept: int) -> tuple[list[Dim], list[Dim]]:
    """The `kept` largest in their order, and the others."""
    largest = sorted(range(len(dims)), key=lambda i: -dims[i].size)
    return [dims[i] for i in sorted(largest[:kept])], [dims[i] for i in largest[kept:]]
