"""An array seen as a batch of matrices, in which each of the three indices may run over several axes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from .array import Array, dense_strides
from .dtypes import real_type
from .params import FastDivmod, Int64, Pointer, fast_divmod
from .window import Window

Index = tuple[tuple[int, int], ...]  # the size and the step, in elements, of each axis, outermost first


def count(index: Index) -> int:
    return math.prod(size for size, _ in index)


def dense_like(index: Index, step: int, pitch: int = 0) -> Index:
    """The same axes, one within the other and `step` apart. The last is padded to `pitch`, if there is one."""
    sizes = [size for size, _ in index]
    return tuple(zip(sizes, dense_strides([*sizes[:-1], pitch or sizes[-1]], step), strict=True))


def merged_alike(first: Index, second: Index) -> tuple[Index, Index]:
    """`merged`, but only where both allow it, so that they keep the same axes."""
    axes: list[tuple[int, int, int]] = []
    for (size, step), (_, other) in zip(first, second, strict=True):
        if axes and axes[-1][1:] == (size * step, size * other):
            axes[-1] = (axes[-1][0] * size, step, other)
        elif size != 1:
            axes.append((size, step, other))
    axes = axes or [(1, 0, 0)]
    return tuple((size, step) for size, step, _ in axes), tuple((size, step) for size, _, step in axes)


def merged(index: Index) -> Index:
    """The same offsets in the same order from as few axes as possible, and at least one."""
    axes: list[tuple[int, int]] = []
    for size, step in index:
        if axes and axes[-1][1] == size * step:
            axes[-1] = (axes[-1][0] * size, step)
        elif size != 1:
            axes.append((size, step))
    return tuple(axes) or ((1, 0),)


class IndexMap(NamedTuple):
    """An `Index` as a kernel receives it, innermost axis first."""

    sizes: tuple[FastDivmod, ...]
    steps: tuple[int, ...]


def index_map(index: Index) -> IndexMap:
    return IndexMap(
        tuple(fast_divmod(max(size, 1)) for size, _ in index[::-1]), tuple(Int64(step) for _, step in index[::-1])
    )


class View(NamedTuple):
    """A `Matrix` as a kernel receives it."""

    data: Pointer
    batch: IndexMap
    rows: IndexMap
    columns: IndexMap


@dataclass(frozen=True)
class Matrix:
    origin: Array  # of which only the dtype and the address count
    batch: Index
    rows: Index
    columns: Index

    @classmethod
    def of(cls, array: Array, batch: Sequence[int], rows: Sequence[int], columns: Sequence[int]) -> "Matrix":
        steps = array.element_strides
        return cls(array, *(tuple((array.shape[a], steps[a]) for a in axes) for axes in (batch, rows, columns)))

    @property
    def indices(self) -> tuple[Index, Index, Index]:
        return self.batch, self.rows, self.columns

    @cached_property
    def shape(self) -> tuple[int, int, int]:
        return count(self.batch), count(self.rows), count(self.columns)

    @property
    def itemsize(self) -> int:
        return self.origin.dtype.itemsize

    @cached_property
    def array(self) -> Array:
        """All the axes in order, where one that is broadcast has length one."""
        axes = [(size if step else 1, step * self.itemsize) for index in self.indices for size, step in index]
        return replace(self.origin, shape=tuple(n for n, _ in axes), strides=tuple(stride for _, stride in axes))

    @property
    def view(self) -> View:
        return View(self.origin.pointer, *(index_map(merged(index)) for index in self.indices))

    def transposed(self) -> "Matrix":
        return Matrix(self.origin, self.batch, self.columns, self.rows)

    def interleaved(self) -> "Matrix":
        """A complex matrix as a real one with two columns for each of its own."""
        batch, rows, columns = (tuple((size, 2 * step) for size, step in index) for index in self.indices)
        return Matrix(self.origin.viewed_as(real_type(self.origin.dtype.name)), batch, rows, (*columns, (2, 1)))

    def vector(self, partial: bool = False) -> int:
        """How many neighbours in a row, up to 16 bytes, one access can take.

        `partial` lets a row end inside one, unless it is the only row, whose allocation may end with it.
        """
        *outer, (size, step) = merged(self.columns)
        if step != 1:
            return 1
        others = [step * self.itemsize for size, step in (*self.batch, *self.rows, *outer) if size > 1]
        most = math.gcd(self.origin.alignment(()), *others) // self.itemsize
        return most if partial and any(others) and not outer else math.gcd(most, size)

    def sliced(self, which: int, axis: int, start: int, size: int) -> "Matrix":
        """Part of one axis of the batch (0), the rows (1) or the columns (2)."""
        indices = list(map(list, self.indices))
        step = indices[which][axis][1]
        indices[which][axis] = (size, step)
        return Matrix(
            replace(self.origin, offset=self.origin.offset + start * step * self.itemsize), *map(tuple, indices)
        )


class Bounds(NamedTuple):
    """Along one axis, tap `t` of window `w` is real if `w * stride + t * dilation - before` lies within `size`."""

    stride: int
    dilation: int
    before: int
    size: int


NO_BOUNDS = (Bounds(0, 0, 0, 0),)  # for a matrix, since a kernel cannot be passed an empty tuple


@dataclass(frozen=True)
class Patches:
    """The im2col matrix of an image, never stored: a row for each window, and columns by tap and then by channel."""

    image: Array  # (groups, batch, *spatial, channels of a group)
    window: Window
    is_transposed: bool = False
    has_zero_padding: bool = False  # between one group's channels and the next's

    @property
    def origin(self) -> Array:
        return self.image

    @cached_property
    def array(self) -> Array:
        return self.image

    @property
    def itemsize(self) -> int:
        return self.image.itemsize

    @cached_property
    def unbounded(self) -> Matrix:
        """Right wherever a tap is not in the padding."""
        (group, batch, *steps, channel), shape = self.image.element_strides, self.image.shape
        spatial = list(zip(self.window.axes, steps, strict=True))
        windows = ((shape[1], batch), *((axis.output, axis.stride * step) for axis, step in spatial))
        taps = (*((axis.kernel, axis.dilation * step) for axis, step in spatial), (shape[-1], channel))
        corner = self.image.offset - sum(axis.before * step for axis, step in spatial) * self.itemsize
        matrix = Matrix(replace(self.image, offset=corner), ((shape[0], group),), windows, taps)
        return matrix.transposed() if self.is_transposed else matrix

    @cached_property
    def shape(self) -> tuple[int, int, int]:
        return self.unbounded.shape

    @property
    def view(self) -> View:
        matrix = self.unbounded
        return View(matrix.origin.pointer, *map(index_map, matrix.indices))

    @property
    def bounds(self) -> tuple[Bounds, ...]:
        return tuple(Bounds(axis.stride, axis.dilation, axis.before, axis.size) for axis in self.window.axes[::-1])

    def transposed(self) -> "Patches":
        return replace(self, is_transposed=not self.is_transposed)

    def vector(self, partial: bool = False) -> int:
        if self.is_transposed or self.image.element_strides[-1] != 1:
            return 1
        return math.gcd(self.image.alignment(range(self.image.ndim - 1)) // self.itemsize, self.image.shape[-1])

    def sliced(self, which: int, axis: int, start: int, size: int) -> "Patches":
        of_taps, rank = which == (1 if self.is_transposed else 2), len(self.window.axes)
        if which == 0 or axis == (rank if of_taps else 0):
            return replace(self, image=self.image.sliced(-1 if of_taps else min(which, 1), start, size))
        axes, position = list(self.window.axes), axis if of_taps else axis - 1
        old = axes[position]
        part = old._replace(kernel=size) if of_taps else old._replace(output=size)
        part = part._replace(before=old.before - start * (old.dilation if of_taps else old.stride))
        # Crop the image to what the part reaches, which keeps its padding small.
        reached = part.inputs_of(part.output)
        first = min(max(reached.start, 0), old.size - 1)
        axes[position] = part._replace(before=part.before + first, size=max(min(reached.stop, old.size) - first, 1))
        return replace(
            self, image=self.image.sliced(2 + position, first, axes[position].size), window=Window(tuple(axes))
        )


Operand = Matrix | Patches


def indices_of(operand: Operand) -> tuple[Index, Index, Index]:
    return (operand.unbounded if isinstance(operand, Patches) else operand).indices
