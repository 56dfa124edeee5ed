"""Tensors as parsers see them. torch.compile traces this file, and sizes may be symbols."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from numba_gems.core.formats import ImageFormat
from numba_gems.core.types import Shape

_KINDS = {"bool": "b", "int": "i", "uint": "u", "complex": "c"}


class TensorType(NamedTuple):
    """Stands in for a NumPy dtype, which torch.compile cannot trace."""

    name: str
    kind: str
    itemsize: int

    def __str__(self) -> str:
        return self.name


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


_TYPES = {
    dtype: TensorType(name, _KINDS.get(name.rstrip("0123456789"), "f"), dtype.itemsize)
    for name, dtype in vars(torch).items()
    if isinstance(dtype, torch.dtype) and name == dtype_name(dtype)
}


View = Callable[[Tensor], Tensor]


class Source(NamedTuple):
    """Stands for the tensor at one position among a call's operands, or for a view of it."""

    position: int
    views: tuple[View, ...] = ()

    def viewed(self, view: View) -> "Source":
        return Source(self.position, (*self.views, view))

    def detached(self) -> "Source":
        return self.viewed(lambda tensor: tensor.detach())

    def among(self, operands: Sequence[Tensor]) -> Tensor:
        tensor = operands[self.position]
        for view in self.views:
            tensor = view(tensor)
        return tensor


class TensorLayout(NamedTuple):
    shape: Shape
    strides: Shape
    dtype: TensorType
    source: Source


def _sizes(sizes: Sequence[int | Tensor]) -> Shape:
    """torch.jit.trace gives them as tensors."""
    return tuple([int(n) if isinstance(n, Tensor) else n for n in sizes])


def layouts_of(operands: Sequence[Tensor | None]) -> list[TensorLayout | None]:
    return [
        None if tensor is None else TensorLayout(_sizes(tensor.shape), tensor.stride(), _TYPES[tensor.dtype], Source(i))
        for i, tensor in enumerate(operands)
    ]


def channels_first(operand: TensorLayout, format: ImageFormat) -> Source:
    """The custom ops take this shape alone. A term that broadcasts may lack axes."""
    if not format.channels_last:
        return operand.source
    missing = (None,) * (format.rank + 1 - len(operand.shape))
    return operand.source.viewed(lambda tensor: tensor[missing].movedim(-1, -format.rank - 1))


def in_format(result: Tensor, format: ImageFormat) -> Tensor:
    return result.movedim(-format.rank - 1, -1).contiguous() if format.channels_last else result
