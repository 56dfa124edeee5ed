"""Reads a small array on the host, where its values decide what a call does."""

from typing import Any

import numpy as np

from numba_gems.core.errors import ArgumentValueError

from . import captures, dispatch, host, libraries


def on_host(name: str, array: Any) -> np.ndarray:
    """Waits for the device, if the array is on one."""
    library, device = dispatch.home_of(name, array)
    if library is None or device == libraries.HOST:
        return host.as_array(name, array)
    if captures.is_capturing(library.stream(device)):
        raise ArgumentValueError(f"to be captured in a CUDA graph, this call needs {name} on the host")
    if library is libraries.library_of(array):
        return host.as_array(name, array.cpu() if hasattr(array, "cpu") else array.get())
    is_dlpack = not hasattr(array, "__cuda_array_interface__")
    return (library.module.from_dlpack(array) if is_dlpack else library.module.asarray(array)).get()
