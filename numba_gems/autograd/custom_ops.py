"""What the custom ops' fake kernels share. They work on symbolic sizes, and lay results out as the planners do."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from numba_gems.core.formats import Axes


class Layout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: Any = None

    @classmethod
    def of(cls, tensor: Tensor) -> "Layout":
        return cls(tuple(tensor.shape), tensor.stride())


def image_like(shape: Sequence[int], rank: int, dtype: torch.dtype, *images: Tensor) -> Tensor:
    order = Axes(rank, len(shape) == rank + 2, False).memory_order(*map(Layout.of, images))
    return torch.empty_permuted(shape, order, dtype=dtype, device=images[0].device)


def pairs(flat: Sequence[int]) -> list[tuple[int, int]]:
    """A schema has no nested lists, so padding travels as before, after, before, after."""
    return [(flat[i], flat[i + 1]) for i in range(0, len(flat), 2)]


def keep(context: Any, inputs: tuple[Any, ...], *tensors: Tensor | None) -> None:
    """Saves `tensors`, and the shape or the value of each input."""
    context.save_for_backward(*tensors)
    context.inputs = [given.shape if isinstance(given, Tensor) else given for given in inputs]


def first_only(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    return gradient, *[None] * (len(context.inputs) - 1)
