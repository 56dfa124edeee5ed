"""torch as a `libraries.Library`."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

import ml_dtypes
import numpy as np

from numba_gems.core.array import Array
from numba_gems.core.dtypes import DTYPES
from numba_gems.core.errors import ArgumentTypeError, ArgumentValueError

from . import native

if TYPE_CHECKING:
    import torch
    from torch import Tensor


def _fits_its_storage(tensor: Tensor) -> bool:
    last = tensor.storage_offset() + sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
    return bool(tensor.data_ptr()) and (last + 1) * tensor.element_size() <= tensor.untyped_storage().nbytes()


class Torch:
    def __init__(self) -> None:
        from . import torch_private  # it imports torch, as the caller has by now

        self.module = sys.modules["torch"]
        self.device = self.module.Tensor.get_device
        self.address = self.workspace_address = self.module.Tensor.data_ptr
        self._torch_dtypes: dict[np.dtype, torch.dtype] = {}
        self.stream, self.is_watched = torch_private.current_stream, torch_private.is_watched
        self._empty_strided_cuda = torch_private.empty_strided_cuda
        self.increment_versions = torch_private.increment_versions
        native.share(**torch_private.for_native_code())

    def plain(self, name: str, array: Tensor) -> Tensor:
        """The tensor with its values in its memory, or an error."""
        if (
            array.layout != self.module.strided
            or array.is_nested
            or array.is_quantized
            or not (array.is_cuda or array.is_cpu)
        ):
            raise ArgumentTypeError(
                f"{name} must be a dense tensor on the CPU or a CUDA device, got {array.layout} on {array.device}"
            )
        if array.requires_grad and self.module.is_grad_enabled():
            raise ArgumentTypeError(
                f"{name} requires gradients, which cannot be recorded here; detach it or use torch.no_grad()"
            )
        if name == "out" and (array.is_neg() or array.is_conj()):
            raise ArgumentValueError("out must not be a lazily negated or conjugated view")
        if array.numel() and not _fits_its_storage(array):
            raise ArgumentValueError(f"{name} has no memory for its elements; its storage was freed or shrunk")
        return array.resolve_neg().resolve_conj()

    def numpy_dtype(self, dtype: torch.dtype) -> np.dtype:
        name = str(dtype).removeprefix("torch.")
        known = getattr(np, name, None) or getattr(ml_dtypes, name, None)
        translated = np.dtype(known or [(name, f"V{dtype.itemsize}")])
        self._torch_dtypes[translated] = dtype
        return translated

    def torch_dtype(self, dtype: np.dtype) -> torch.dtype:
        return self._torch_dtypes.get(dtype) or getattr(self.module, dtype.name)

    def layout(self, array: Tensor) -> Array:
        self.plain("an operand", array)
        strides = tuple(step * array.element_size() for step in array.stride())
        return Array(tuple(array.shape), strides, self.numpy_dtype(array.dtype), array.data_ptr() & 15)

    def allocator(self, layout: Array, device: int) -> Callable[[], Tensor]:
        strides = tuple(stride // layout.itemsize for stride in layout.strides)
        dtype, place = self.torch_dtype(layout.dtype), self.module.device("cuda", device)
        if self.module.cuda.device_count() == 1:
            return functools.partial(self._empty_strided_cuda, layout.shape, strides, dtype)
        return functools.partial(self.module.empty_strided, layout.shape, strides, dtype=dtype, device=place)

    def zeros(self, layout: Array, device: int) -> object:
        return self.allocator(layout, device)().zero_()

    def workspace_allocator(self, size: int, device: int) -> Callable[[], Tensor]:
        return self.allocator(Array((size,), (1,), DTYPES["uint8"]), device)

    def upload(self, array: np.ndarray, device: int) -> Tensor:
        return self.from_numpy(np.array(array)).to(self.module.device("cuda", device))

    def to_numpy(self, array: Tensor) -> np.ndarray:
        """Shares the tensor's memory, also for dtypes that `Tensor.numpy` refuses."""
        dtype = self.numpy_dtype(array.dtype)
        bits = (
            array.detach()
            if dtype.isbuiltin == 1
            else array.detach().view(getattr(self.module, f"int{8 * dtype.itemsize}"))
        )
        return np.asarray(bits.numpy().view(dtype))

    def from_numpy(self, array: np.ndarray) -> Tensor:
        bits = (
            array if array.dtype.isbuiltin == 1 and array.dtype.kind not in "iu" else array.view(f"i{array.itemsize}")
        )
        return self.module.from_numpy(bits).view(self.torch_dtype(array.dtype))
