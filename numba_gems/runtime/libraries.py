"""CuPy and torch: how to read their arrays quickly, find their current stream and allocate through them.

Neither is imported here until the caller has imported it, or hands us an array that needs CuPy for its result.
"""

import functools
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Protocol

import numpy as np

from numba_gems.core.array import Array

from .cupy_library import CuPy
from .torch_library import Torch

HOST = -1  # the device index of an array that is not on a GPU


class Library(Protocol):
    """Its methods take and return its own arrays only."""

    module: ModuleType

    @property
    def address(self) -> Callable[[object], int]: ...

    @property
    def workspace_address(self) -> Callable[[object], int]: ...

    @property
    def stream(self) -> Callable[[int], int]:
        """The current one of a device."""

    def device(self, array: object) -> int: ...

    def plain(self, name: str, array: object) -> object: ...

    def layout(self, array: object) -> Array: ...

    def allocator(self, layout: Array, device: int) -> Callable[[], object]: ...

    def zeros(self, layout: Array, device: int) -> object: ...

    def workspace_allocator(self, size: int, device: int) -> Callable[[], object]:
        """Once dropped, a workspace is reused only for later work on the current stream."""

    def upload(self, array: np.ndarray, device: int) -> object: ...


cupy = functools.cache(CuPy)
torch = functools.cache(Torch)
by_type: dict[type, Library] = {}


def library_of(array: object) -> Library | None:
    kind = type(array)
    if kind not in by_type:
        if isinstance(array, getattr(sys.modules.get("torch"), "Tensor", ())):
            by_type[kind] = torch()
        elif isinstance(array, getattr(sys.modules.get("cupy"), "ndarray", ())):
            by_type[kind] = cupy()
    return by_type.get(kind)


def untracked(outs: tuple[object, ...]) -> tuple[object, ...]:
    """Refuses a tensor that autograd would have to follow through the write."""
    for out in outs:
        if getattr(out, "requires_grad", False) and (library := library_of(out)):
            library.plain("out", out)
    return outs


def mark_written(arrays: Sequence[object]) -> None:
    """So that autograd notices if it has saved one of them."""
    for array in arrays:
        if type(library := by_type.get(type(array)) or library_of(array)) is Torch:
            library.increment_versions((array,))
