"""Lets each example run on CuPy where there is a GPU, and on NumPy elsewhere."""

import contextlib
from types import ModuleType
from typing import Any

import numpy as np


def array_module() -> ModuleType:
    with contextlib.suppress(ImportError):
        import cupy

        if cupy.is_available():
            return cupy
    return np


def to_numpy(array: Any) -> np.ndarray:
    return array if isinstance(array, np.ndarray) else array.get()
