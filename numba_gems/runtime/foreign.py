"""Device arrays from any other producer, read through the CUDA array interface or DLPack."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..plan.array import DTYPES, Array, dense_strides
from .gpus import checked, driver, is_capturing
from .libraries import HOST, Library, library_of

_DLPACK_CUDA, _DLPACK_CUDA_MANAGED = 2, 13
_LEGACY_STREAM = 1


@dataclass(frozen=True)
class Foreign:
    address: int
    layout: Array
    device: int | None  # None if it is empty, and so is nowhere
    stream: int | None  # the producer's, which we must wait for
    owner: Any
    read_only: bool = False


def _has_cuda_dlpack(array: Any) -> bool:
    return hasattr(array, "__dlpack_device__") and array.__dlpack_device__()[0] in (_DLPACK_CUDA, _DLPACK_CUDA_MANAGED)


def is_on_device(array: Any) -> bool:
    if library := library_of(array):
        return library.device(array) != HOST
    return hasattr(array, "__cuda_array_interface__") or _has_cuda_dlpack(array)


def borrow(name: str, array: Any, importer: Library) -> Foreign:
    """Describe an array that does not belong to `importer`, the library of the result."""
    if not is_on_device(array):
        raise TypeError(
            f"{name} is on the host ({type(array).__name__}), but another operand is on a GPU; move one of them"
        )
    library = library_of(array)
    if library is None and hasattr(array, "__cuda_array_interface__"):
        return _from_interface(name, array)
    if library is None:
        library, array = importer, importer.module.from_dlpack(array)  # which makes its current stream wait
    array = library.plain(name, array)
    device = library.device(array)
    return Foreign(
        library.address(array), library.layout(array), device, library.stream(device) or _LEGACY_STREAM, array
    )


def _from_interface(name: str, array: Any) -> Foreign:
    interface = array.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise TypeError(f"{name} has a mask, which would be ignored; pass an array without one")
    if interface.get("stream") == 0:
        raise ValueError(f"{name} names stream 0, which the CUDA array interface forbids; it must say 1, 2 or None")
    dtype = np.dtype(interface["typestr"])
    if dtype == np.dtype("V2"):  # how both CuPy and torch spell it
        dtype = DTYPES["bfloat16"]
    if not dtype.isnative or dtype.hasobject:
        raise TypeError(f"{name} is on the device, so it must hold little-endian numbers; got {dtype}")
    shape = tuple(map(int, interface["shape"]))
    strides = tuple(map(int, interface.get("strides") or dense_strides(shape, dtype.itemsize)))
    address, read_only = int(interface["data"][0] or 0), bool(interface["data"][1])
    device = None
    if 0 not in shape:
        checked(driver.cuInit(0))
        ordinal = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        error, device = driver.cuPointerGetAttribute(ordinal, address)
        if error:
            raise ValueError(f"{name} gives the address {address:#x}, which no GPU can reach")
    return Foreign(
        address, Array(shape, strides, dtype, address & 15), device, interface.get("stream"), array, read_only
    )


def _event_after(stream: int) -> Any:
    event = checked(driver.cuEventCreate(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING))
    checked(driver.cuEventRecord(event, stream))
    return event


def _other_streams(arrays: Sequence[Foreign], stream: int) -> set[int]:
    # A capture cannot depend on work outside it. Whoever replays the graph orders it and keeps its arrays.
    named = {array.stream for array in arrays if array.stream is not None} - {stream or _LEGACY_STREAM}
    return {other for other in named if not is_capturing(stream) or (other > 2 and is_capturing(other))}


def wait_for_producers(arrays: Sequence[Foreign], stream: int) -> None:
    for other in _other_streams(arrays, stream):
        event = _event_after(other)
        checked(driver.cuStreamWaitEvent(stream, event, 0))
        checked(driver.cuEventDestroy(event))


in_use: list[tuple[Any, Sequence[Foreign]]] = []
_in_use_lock = threading.Lock()


def hand_back(arrays: Sequence[Foreign], stream: int) -> None:
    """Order the producers' later work after ours, and keep their memory alive until ours is done."""
    done = _event_after(stream)
    for other in _other_streams(arrays, stream):
        checked(driver.cuStreamWaitEvent(other, done, 0))
    if is_capturing(stream):
        checked(driver.cuEventDestroy(done))
    else:
        with _in_use_lock:
            in_use.append((done, arrays))


def release_finished() -> None:
    # Asking about an event would otherwise break a graph capture that is under way in any thread.
    mode = checked(driver.cuThreadExchangeStreamCaptureMode(driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))
    finished = []  # dropped only outside the lock, since a producer's destructor may do anything
    try:
        with _in_use_lock:
            while in_use and driver.cuEventQuery(in_use[0][0])[0] != driver.CUresult.CUDA_ERROR_NOT_READY:
                finished.append(in_use.pop(0))
                driver.cuEventDestroy(finished[-1][0])
    finally:
        driver.cuThreadExchangeStreamCaptureMode(mode)
