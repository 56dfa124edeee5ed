"""An array as planning sees it: everything but its address and its contents."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .dtypes import DTYPES, name_of
from .errors import ArgumentValueError
from .params import Address, Pointer, Span, ceil_div


def dense_strides(shape: Sequence[int], itemsize: int, order: Sequence[int] | None = None) -> tuple[int, ...]:
    """Byte strides without gaps; `order` lists the axes from outermost to innermost."""
    strides, step = [0] * len(shape), itemsize
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = step
        step *= max(shape[axis], 1)
    return tuple(strides)


@dataclass(frozen=True)
class Array:
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes, as in NumPy
    dtype: np.dtype
    misalignment: int = 0  # the buffer's address modulo 16
    buffer: int = 0  # which of the call's buffers holds it
    offset: int = 0  # bytes from that buffer's address
    is_conjugated: bool = False  # lazily, as torch does it

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @cached_property
    def element_strides(self) -> tuple[int, ...]:
        """Strides in elements; zero along an axis that has no second element."""
        if self.alignment(range(self.ndim)) < self.itemsize:
            raise ArgumentValueError(
                f"an array's address and strides {self.strides} must be multiples of its element size"
            )
        return tuple(
            stride // self.itemsize if n > 1 else 0 for n, stride in zip(self.shape, self.strides, strict=True)
        )

    @cached_property
    def address(self) -> Address:
        return Address(self.buffer, self.offset, name_of(self.dtype))

    @property
    def pointer(self) -> Pointer:
        return self.address.pointer

    @property
    def span(self) -> Span:
        """Nothing of an array that is large, and so takes long anyway, or that is mostly gaps."""
        low, high = self.extent
        is_worthwhile = high - low <= min(2**22, 2 * self.size * self.itemsize)
        return Span(Address(self.buffer, low, "uint8"), ceil_div(high - low, 128) * is_worthwhile)

    @property
    def extent(self) -> tuple[int, int]:
        """The first byte and the one past the last, counted from the buffer's address."""
        if self.size == 0:
            return 0, 0
        reaches = [(n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True)]
        low, high = sum(r for r in reaches if r < 0), sum(r for r in reaches if r > 0)
        return self.offset + low, self.offset + high + self.itemsize

    @property
    def is_contiguous(self) -> bool:
        merged = self.merged()
        return merged.ndim == 1 and (merged.size <= 1 or merged.strides[0] == self.itemsize)

    @property
    def memory_order(self) -> list[int]:
        """The axes from outermost to innermost."""
        return sorted(range(self.ndim), key=lambda axis: -abs(self.strides[axis]))

    def alignment(self, axes: Sequence[int]) -> int:
        """The largest power of two, up to 16, that divides the address and every step along `axes`."""
        return math.gcd(16, self.misalignment + self.offset, *(self.strides[a] for a in axes if self.shape[a] > 1))

    def vector(self, axis: int) -> int:
        """How many neighbours along `axis`, up to 16 bytes, every access can take."""
        others = [other for other in range(self.ndim) if other != axis]
        return (
            math.gcd(self.alignment(others) // self.itemsize, self.shape[axis])
            if self.element_strides[axis] == 1
            else 1
        )

    def can_move(self, axis: int, count: int) -> bool:
        """Whether every run of `count` neighbours along `axis` is aligned, in as many vectors as it takes."""
        vector = self.vector(axis)
        return vector % count == 0 or (vector * self.itemsize == 16 and count % vector == self.shape[axis] % count == 0)

    def transposed(self, order: Sequence[int]) -> "Array":
        return replace(self, shape=tuple(self.shape[a] for a in order), strides=tuple(self.strides[a] for a in order))

    def with_axis(self, position: int) -> "Array":
        """Insert an axis of length one."""
        shape, strides = list(self.shape), list(self.strides)
        shape.insert(position, 1)
        strides.insert(position, 0)
        return replace(self, shape=tuple(shape), strides=tuple(strides))

    def sliced(self, axis: int, start: int, size: int, step: int = 1) -> "Array":
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = size, strides[axis] * step
        return replace(
            self, shape=tuple(shape), strides=tuple(strides), offset=self.offset + start * self.strides[axis]
        )

    def split(self, axis: int, parts: int) -> "Array":
        """One axis as two, of which the outer has `parts` elements."""
        size, stride = self.shape[axis] // parts, self.strides[axis]
        shape = (*self.shape[:axis], parts, size, *self.shape[axis + 1 :])
        return replace(self, shape=shape, strides=(*self.strides[:axis], size * stride, *self.strides[axis:]))

    def broadcast_to(self, shape: Sequence[int]) -> "Array":
        strides = (stride if n != 1 else 0 for n, stride in zip(self.shape, self.strides, strict=True))
        return replace(self, shape=tuple(shape), strides=(*[0] * (len(shape) - self.ndim), *strides))

    def viewed_as(self, dtype: str) -> "Array":
        return replace(self, dtype=DTYPES[dtype])

    def as_numbers(self) -> "Array":
        """Kernels have no bool, and take its bytes."""
        return self.viewed_as("uint8") if self.dtype.kind == "b" else self

    def merged(self, start: int = 0, stop: int | None = None) -> "Array":
        """The same elements in the same order, with the axes `start:stop` joined into as few as possible."""
        stop = self.ndim if stop is None else stop
        axes: list[tuple[int, int]] = []
        for n, stride in zip(self.shape[start:stop], self.strides[start:stop], strict=True):
            if axes and axes[-1][1] == n * stride:
                axes[-1] = (axes[-1][0] * n, stride)
            elif n != 1:
                axes.append((n, stride))
        shape, strides = zip(*(axes or [(1, self.itemsize)]), strict=True)
        return replace(
            self,
            shape=self.shape[:start] + shape + self.shape[stop:],
            strides=self.strides[:start] + strides + self.strides[stop:],
        )
