"""Deep-learning array operations as Numba CUDA kernels, for NumPy, CuPy and torch arrays."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from . import api, reference
from . import ndimage as ndimage
from . import signal as signal
from .api import *  # noqa: F403
from .api.plans import Plan, autotune, candidates, explain, precompile, synchronize

__version__ = "0.1.0"

__all__ = ["Plan", "autotune", "candidates", "explain", "precompile", "reference", "synchronize"]
__all__ += api.__all__

for _name in {*__all__} - {"reference"}:
    globals()[_name].__module__ = __name__  # so that pickles name no internal module

if TYPE_CHECKING:
    from . import torch as torch
else:

    def __getattr__(name: str) -> ModuleType:
        """`numba_gems.torch` is imported on first use, since it imports torch."""
        if name != "torch":
            raise AttributeError(f"module 'numba_gems' has no attribute {name!r}")
        return importlib.import_module(".torch", __name__)
