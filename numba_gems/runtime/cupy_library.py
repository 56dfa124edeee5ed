"""CuPy as a `libraries.Library`."""

from __future__ import annotations

import importlib
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from numba_gems.core.array import Array

from . import captures, native

if TYPE_CHECKING:
    from cupy import ndarray
    from cupy.cuda import MemoryPointer


class CuPy:
    def __init__(self) -> None:
        try:
            self.module = importlib.import_module("cupy")
        except ImportError as error:
            raise ImportError(
                "the result for this kind of array is a CuPy array: install numba-gems[cu13] or numba-gems[cu12]"
            ) from error
        self._current_stream = self.module.cuda.get_current_stream
        native.share(cupy_type=self.module.ndarray)
        self.address, self.workspace_address = operator.attrgetter("data.ptr"), operator.attrgetter("ptr")

    def device(self, array: ndarray) -> int:
        return int(array.data.device_id)

    def stream(self, device: int) -> int:
        return self._current_stream(device).ptr

    def plain(self, name: str, array: ndarray) -> ndarray:
        return array

    def layout(self, array: ndarray) -> Array:
        return Array(array.shape, array.strides, array.dtype, array.data.ptr & 15)

    def allocator(self, layout: Array, device: int) -> Callable[[], ndarray]:
        """`ndarray(...)` passes through three wrappers, which take as long as a launch. So we take its two steps."""
        kind, allocate, size = self.module.ndarray, self.module.cuda.alloc, layout.size * layout.itemsize
        new, shape, dtype = kind.__base__.__new__, layout.shape, layout.dtype
        is_row_major = layout.size == 0 or layout.is_contiguous

        def allocated() -> ndarray:
            array = new(kind)
            if is_row_major:
                array._init(shape, dtype)
            else:
                array._init(shape, dtype, allocate(size), layout.strides)
            return array

        return allocated

    def zeros(self, layout: Array, device: int) -> object:
        array = self.allocator(layout, device)()
        array.data.memset_async(0, layout.size * layout.itemsize)  # `fill` would have CuPy compile a kernel
        return array

    def workspace_allocator(self, size: int, device: int) -> Callable[[], MemoryPointer]:
        allocate, current_stream = self.module.cuda.alloc, self._current_stream
        return lambda: captures.workspace(allocate, size, current_stream(device).ptr)

    def upload(self, array: np.ndarray, device: int) -> ndarray:
        with self.module.cuda.Device(device):
            return self.module.asarray(array)
