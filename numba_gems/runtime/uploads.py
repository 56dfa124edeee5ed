"""Keeps device copies of small host arrays, such as a filter's weights, so that a repeated call uploads nothing."""

import threading
from collections.abc import Hashable

import numpy as np

from numba_gems.core.errors import ArgumentValueError

from . import captures, gpus
from .libraries import Library

_MOST_KEPT = 64
_MOST_KEPT_BYTES = 2**20  # of one array

# A copy serves the thread and stream that made it, whose order then covers both its upload and its release.
_copies: dict[Hashable, dict[tuple[int, int], object]] = {}
_captured: dict[Hashable, object] = {}  # a graph may read these at any time, so they stay
_lock = threading.Lock()
_of_parent: list[object] = []  # never dropped, since their destructors would call CUDA


def _forget() -> None:
    _of_parent.extend([*_copies.values(), *_captured.values()])
    _copies.clear()
    _captured.clear()


gpus.after_fork(_forget)


def _uploaded(array: np.ndarray, library: Library, device: int) -> object:
    return library.upload(array.astype(array.dtype.newbyteorder("="), order="C"), device)


def _for_capture(name: str, key: Hashable) -> object:
    with _lock:
        if key not in _captured:
            if not _copies.get(key):
                raise ArgumentValueError(
                    f"{name} is on the host; to capture the call in a CUDA graph, make it once beforehand "
                    f"with the same values, of at most {_MOST_KEPT_BYTES} bytes, or move them to the GPU"
                )
            _captured[key] = next(iter(_copies[key].values()))
        return _captured[key]


def on_device(name: str, array: np.ndarray, library: Library, device: int) -> object:
    """A copy of `array`, which nothing may write."""
    stream, is_small = library.stream(device), array.nbytes <= _MOST_KEPT_BYTES
    key = array.tobytes() if is_small else None, array.shape, array.dtype, id(library), device
    if stream and captures.is_capturing(stream):
        return _for_capture(name, key)
    if not is_small:
        return _uploaded(array, library, device)
    user = threading.get_ident(), stream
    if (copy := _copies.get(key, {}).get(user)) is None:
        copy = _uploaded(array, library, device)
        with _lock:
            if sum(map(len, _copies.values())) >= _MOST_KEPT:
                del _copies[next(iter(_copies))]
            _copies.setdefault(key, {})[user] = copy
    return copy
