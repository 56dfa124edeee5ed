"""CuPy as a `libraries.Library`."""

from __future__ import annotations

import functools
import importlib
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from numba_gems.core.array import Array
from numba_gems.core.dtypes import DTYPES
from numba_gems.core.params import round_up

from . import captures

if TYPE_CHECKING:
    from cupy import ndarray


class CuPy:
    def __init__(self) -> None:
        try:
            self.module = importlib.import_module("cupy")
        except ImportError as error:
            raise ImportError(
                "the result for this kind of array is a CuPy array: install numba-gems[cu13] or numba-gems[cu12]"
            ) from error
        self._current_stream, self._array_type = self.module.cuda.get_current_stream, self.module.ndarray
        self.address = operator.attrgetter("data.ptr")

    def device(self, array: ndarray) -> int:
        return int(array.data.device_id)

    def stream(self, device: int) -> int:
        return self._current_stream(device).ptr

    def key(self, start: list[object], arrays: Sequence[ndarray], addresses: list[int]) -> Hashable:
        for array in arrays:
            if type(array) is self._array_type:
                data = array.data
                start += array.shape, array.strides, array.dtype, (address := data.ptr) & 15, data.device_id
            elif array is None:
                start.append(address := 0)
            else:
                return None
            addresses.append(address)
        return tuple(start)

    def plain(self, name: str, array: ndarray) -> ndarray:
        return array

    def layout(self, array: ndarray) -> Array:
        return Array(array.shape, array.strides, array.dtype, array.data.ptr & 15)

    def allocator(self, layout: Array, device: int) -> Callable[[], ndarray]:
        new, allocate, size = self.module.ndarray, self.module.cuda.alloc, layout.size * layout.itemsize
        if layout.size == 0 or layout.is_contiguous:
            return functools.partial(new, layout.shape, layout.dtype)
        return lambda: new(layout.shape, layout.dtype, allocate(size), layout.strides)

    def zeros(self, layout: Array, device: int) -> object:
        array = self.allocator(layout, device)()
        array.data.memset_async(0, layout.size * layout.itemsize)  # `fill` would have CuPy compile a kernel
        return array

    def joint_allocator(self, first: Array, second: Array) -> Callable[[], tuple[ndarray, ndarray]] | None:
        """Small results share a block, since asking the pool takes longer than their kernel."""
        new, allocate, start = self.module.ndarray, self.module.cuda.alloc, round_up(first.size * first.itemsize, 256)
        size = start + second.size * second.itemsize
        if not (0 < size <= 2**16 and first.is_contiguous and second.is_contiguous):
            return None
        return lambda: (
            new(first.shape, first.dtype, block := allocate(size)),
            new(second.shape, second.dtype, block + start),
        )

    def workspace_allocator(self, size: int, device: int) -> Callable[[], ndarray]:
        allocate = self.allocator(Array((size,), (1,), DTYPES["uint8"]), device)
        return lambda: captures.workspace(allocate, size, self.stream(device))

    def upload(self, array: np.ndarray, device: int) -> ndarray:
        with self.module.cuda.Device(device):
            return self.module.asarray(array)
