"""A pass of convolution, with each array's groups first and a group's channels last."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from numba_gems.core.array import Array
from numba_gems.core.dtypes import compute_type
from numba_gems.core.matrix import Matrix
from numba_gems.core.window import Window
from numba_gems.ops.gemm.epilogue import Epilogue
from numba_gems.ops.gemm.options import Activation

from .spec import IMAGE, WEIGHT


@dataclass(frozen=True)
class Convolution:
    image: Array  # (groups, batch, *spatial, channels)
    weight: Array  # (groups, out channels, *taps, channels)
    output: Array  # (groups, batch, *windows, out channels)
    computes: int
    window: Window
    dtype: np.dtype
    tf32: bool = False
    names: tuple[str, ...] = ("", "", "")
    alpha: float = 1.0
    terms: tuple[tuple[Array, float], ...] = ()  # each with the result's shape
    activation: Activation = Activation(None)  # noqa: RUF009
    bf16x6: bool = False

    @property
    def arrays(self) -> tuple[Array, Array, Array]:
        return self.image, self.weight, self.output

    @property
    def result(self) -> Array:
        return self.arrays[self.computes]

    @property
    def source(self) -> Array:
        """The array that the window slides over."""
        return self.output if self.computes == IMAGE else self.image

    @cached_property
    def accumulator_type(self) -> str:
        return compute_type(self.dtype.name)

    @property
    def multiplications(self) -> int:
        return math.prod(self.output.shape[1:-1]) * self.weight.size

    @cached_property
    def moved_bytes(self) -> int:
        terms = (high - low for low, high in (term.extent for term, _ in self.terms))
        return sum(array.size * array.itemsize for array in self.arrays) + sum(terms)

    def with_result(self, change: Callable[[Array], Array]) -> "Convolution":
        """The same change to the result and to each term."""
        image, weight, output = (change(a) if role == self.computes else a for role, a in enumerate(self.arrays))
        terms = tuple((change(term), scale) for term, scale in self.terms)
        return replace(self, image=image, weight=weight, output=output, terms=terms)

    def epilogue(self, as_matrix: Callable[[Array], Matrix]) -> Epilogue:
        terms = tuple((as_matrix(term), scale) for term, scale in self.terms)
        return Epilogue(as_matrix(self.result), self.alpha, terms, self.activation)


def grouped(array: Array, role: int, groups: int) -> Array:
    """Splits the groups off an array in the standard order."""
    split = array.split(0 if role == WEIGHT else 1, groups)
    return split.transposed((*((0, 1) if role == WEIGHT else (1, 0)), *range(3, split.ndim), 2))


def by_pixels(image: Array) -> Matrix:
    return Matrix.of(image, (0,), range(1, image.ndim - 1), (-1,))


def by_filters(weight: Array) -> Matrix:
    return Matrix.of(weight, (0,), (1,), range(2, weight.ndim))


def with_channels_exchanged(weight: Array) -> Array:
    return weight.transposed((0, -1, *range(2, weight.ndim - 1), 1))
