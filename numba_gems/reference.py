"""Every operation of numba_gems under the same name, always computed by NumPy and returned as NumPy arrays."""

import functools
from collections.abc import Callable

import numpy as np

from . import api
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


globals().update({name: _pinned(getattr(api, name)) for name in __all__})
