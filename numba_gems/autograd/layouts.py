"""Tensors as parsers see them. torch.compile traces this file, and sizes may be symbols."""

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


class TensorLayout(NamedTuple):
    shape: Shape
    strides: Shape
    dtype: TensorType
    tensor: Tensor


def layout_of(tensor: Tensor | None) -> TensorLayout | None:
    return None if tensor is None else TensorLayout(tuple(tensor.shape), tensor.stride(), _TYPES[tensor.dtype], tensor)


def channels_first(operand: TensorLayout, format: ImageFormat) -> Tensor:
    """The custom ops take this shape alone. A term that broadcasts may lack axes."""
    if not format.channels_last:
        return operand.tensor
    missing = (None,) * (format.rank + 1 - len(operand.shape))
    return operand.tensor[missing].movedim(-1, -format.rank - 1)


def in_format(result: Tensor, format: ImageFormat) -> Tensor:
    return result.movedim(-format.rank - 1, -1).contiguous() if format.channels_last else result
