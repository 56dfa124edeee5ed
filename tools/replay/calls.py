"""Calls of the public functions, described without data."""

import mmap
from collections.abc import Sequence
from dataclasses import dataclass

import ml_dtypes  # noqa: F401  (it teaches NumPy the name "bfloat16")
import numpy as np

FAMILIES = "conv", "gemm", "pool", "repeat"
Shape = tuple[int, ...]


@dataclass(frozen=True)
class Operand:
    shape: Shape
    dtype: str = "float16"
    layout: str = "contiguous"  # or channels_last, transposed, padded, sliced, offset, flipped, broadcast

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape)}".replace(" ", "") + f":{self.layout}" * (self.layout != "contiguous")

    def stand_in(self) -> np.ndarray:
        """An array on pages that are never touched, so that it takes no memory and its alignment is known."""
        size, axes = np.dtype(self.dtype).itemsize, list(range(len(self.shape)))
        if self.layout == "channels_last":
            axes = axes[:1] + axes[2:] + axes[1:2]
        elif self.layout == "transposed":
            axes[-2:] = axes[-2:][::-1]
        strides, step = [0] * len(axes), size * (1 + (self.layout == "sliced"))
        for axis in reversed(axes):
            strides[axis] = step * (self.layout != "broadcast" or axis > 0)
            step *= max(self.shape[axis], 1)
            step += -step % 64 * (self.layout == "padded")
        offset = size * (self.layout == "offset")
        array = np.ndarray(self.shape, self.dtype, mmap.mmap(-1, offset + step), offset, strides)
        return np.flip(array, tuple(axes[-1:])) if self.layout == "flipped" else array


@dataclass(frozen=True)
class Counts:
    """Repeats, whose values a call reads."""

    length: int
    each: int
    dtype: str = "int64"

    def stand_in(self) -> np.ndarray:
        array = Operand((self.length,), self.dtype).stand_in()
        array.fill(self.each)
        return array


class Call:
    def __init__(self, name: str, /, *args: object, **kwargs: object) -> None:
        self.name, self.args, self.kwargs = name, args, kwargs

    def __str__(self) -> str:
        keywords = (f"{name}={getattr(value, '__name__', value)}" for name, value in self.kwargs.items())
        return f"{self.name}({', '.join([*map(repr, self.args), *keywords])})"

    @property
    def family(self) -> str:
        words = {
            "mum_filter": "pool",
            "conv": "conv",
            "fold": "conv",
            "ndimage": "conv",
            "pool": "pool",
            "repeat": "repeat",
        }
        return next((family for word, family in words.items() if word in self.name), "gemm")

    def arguments(self) -> tuple[tuple[object, ...], dict[str, object]]:
        return tuple(map(_with_stand_ins, self.args)), {k: _with_stand_ins(v) for k, v in self.kwargs.items()}


def _with_stand_ins(value: object) -> object:
    if isinstance(value, tuple):
        return tuple(map(_with_stand_ins, value))
    return value.stand_in() if isinstance(value, Operand | Counts) else value


def windows(sizes: Shape, *window: int | Sequence[int], ceil_mode: bool = False) -> Shape:
    """The output's sizes, where `window` is the kernel size, stride, padding and dilation."""
    counts = []
    for n, k, s, p, d in zip(sizes, *([x] * len(sizes) if isinstance(x, int) else x for x in window), strict=True):
        count = (n + 2 * p - d * (k - 1) - 1 + (s - 1) * ceil_mode) // s + 1
        counts.append(count - (ceil_mode and (count - 1) * s >= n + p))
    return tuple(counts)
