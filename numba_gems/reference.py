"""Every operation of numba_gems under the same name, always computed by NumPy and returned as NumPy arrays."""

import functools
from collections.abc import Callable
from types import ModuleType, SimpleNamespace

import numpy as np

from . import api
from . import ndimage as _ndimage
from . import signal as _signal
from .api import *  # noqa: F403  (for type checkers; the names are bound anew below)
from .core.errors import ArgumentTypeError
from .runtime import foreign, libraries, simulator

__all__ = list(api.__all__)


def _on_host(argument: object) -> object:
    if foreign.is_on_device(argument):
        raise ArgumentTypeError(
            f"numba_gems.reference takes arrays on the host, got {type(argument).__name__} on a GPU"
        )
    return np.asarray(argument) if libraries.library_of(argument) else argument


def _pinned(function: Callable[..., object]) -> Callable[..., object]:
    @functools.wraps(function, assigned=("__name__", "__qualname__", "__doc__"))
    def pinned(*args: object, **kwargs: object) -> object:
        with simulator.simulating(None):
            return function(*map(_on_host, args), **{name: _on_host(value) for name, value in kwargs.items()})

    return pinned


def _pinned_module(module: ModuleType) -> SimpleNamespace:
    functions = {name: _pinned(getattr(module, name)) for name in module.__all__}
    for name, function in functions.items():
        function.__qualname__ = f"{module.__name__.rpartition('.')[2]}.{name}"  # by which pickle finds it
    return SimpleNamespace(**functions)


globals().update({name: _pinned(getattr(api, name)) for name in __all__})
ndimage, signal = _pinned_module(_ndimage), _pinned_module(_signal)
