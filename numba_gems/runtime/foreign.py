"""Device arrays from any other producer, read through the CUDA array interface or DLPack."""

import ctypes
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..plan.array import DTYPES, Array, dense_strides
from ..reference.errors import ArgumentTypeError, ArgumentValueError
from . import captures
from .captures import is_capturing
from .gpus import checked, device_at, driver
from .libraries import HOST, Library, library_of

_DLPACK_CUDA, _DLPACK_CUDA_MANAGED = 2, 13
_DLPACK_FLAGS_PLACE, _DLPACK_READ_ONLY, _DLPACK_COPIED = 24, 1, 2
_LEGACY_STREAM = 1


@dataclass(frozen=True)
class Foreign:
    address: int
    layout: Array
    device: int | None  # None if it is empty, and so is nowhere
    stream: int | None  # the producer's, which we must wait for
    owner: Any


def _has_cuda_dlpack(array: Any) -> bool:
    return hasattr(array, "__dlpack_device__") and array.__dlpack_device__()[0] in (_DLPACK_CUDA, _DLPACK_CUDA_MANAGED)


def is_on_device(array: Any) -> bool:
    if library := library_of(array):
        return library.device(array) != HOST
    return hasattr(array, "__cuda_array_interface__") or _has_cuda_dlpack(array)


def is_writable_through_dlpack(array: Any) -> bool:
    """CuPy and torch ignore these flags when they import a capsule."""
    try:
        capsule = array.__dlpack__(max_version=(1, 0))
    except TypeError:  # a producer from before version 1, which has no flags
        return True
    if not ctypes.pythonapi.PyCapsule_IsValid(ctypes.py_object(capsule), b"dltensor_versioned"):
        return True
    signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    tensor = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
    return not ctypes.c_uint64.from_address(tensor + _DLPACK_FLAGS_PLACE).value & (_DLPACK_READ_ONLY | _DLPACK_COPIED)


def borrow(name: str, array: Any, importer: Library) -> Foreign:
    """Describe an array of any producer. `importer` is the library of the result."""
    if not is_on_device(array):
        raise ArgumentTypeError(
            f"{name} is on the host ({type(array).__name__}), but another operand is on a GPU; move one of them"
        )
    library = library_of(array)
    if library is None and hasattr(array, "__cuda_array_interface__"):
        return _from_interface(name, array)
    if library is None:
        if name == "out" and not is_writable_through_dlpack(array):
            raise ArgumentValueError("out must be writable, but it is read-only or exports only a copy")
        library, array = importer, importer.module.from_dlpack(array)  # which makes its current stream wait
    array = library.plain(name, array)
    device = library.device(array)
    return Foreign(
        library.address(array), library.layout(array), device, library.stream(device) or _LEGACY_STREAM, array
    )


def _from_interface(name: str, array: Any) -> Foreign:
    interface = array.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise ArgumentTypeError(f"{name} has a mask, which would be ignored; pass an array without one")
    if interface.get("stream") == 0:
        raise ArgumentValueError(
            f"{name} names stream 0, which the CUDA array interface forbids; it must say 1, 2 or None"
        )
    dtype = np.dtype(interface["typestr"])
    if dtype == np.dtype("V2"):  # how both CuPy and torch spell it
        dtype = DTYPES["bfloat16"]
    if not dtype.isnative or dtype.hasobject:
        raise ArgumentTypeError(f"{name} is on the device, so it must hold little-endian numbers; got {dtype}")
    shape = tuple(map(int, interface["shape"]))
    strides = tuple(map(int, interface.get("strides") or dense_strides(shape, dtype.itemsize)))
    if name == "out" and interface["data"][1]:
        raise ArgumentValueError("out must be writable, but it is read-only")
    address, device = (0, None) if 0 in shape else _located(name, int(interface["data"][0] or 0))
    return Foreign(address, Array(shape, strides, dtype, address & 15), device, interface.get("stream"), array)


def _located(name: str, address: int) -> tuple[int, int]:
    """The address that our context has for the producer's, and the device."""
    checked(driver.cuInit(0))
    attributes = driver.CUpointer_attribute
    error, device = driver.cuPointerGetAttribute(attributes.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address)
    if not error:
        with device_at(device).current():
            error, ours = driver.cuPointerGetAttribute(attributes.CU_POINTER_ATTRIBUTE_DEVICE_POINTER, address)
    if error:
        raise ArgumentValueError(f"{name} gives the address {address:#x}, which no GPU's primary context can reach")
    return int(ours), device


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
    finished = []  # dropped only outside the lock, since a producer's destructor may do anything
    with captures.outside(), _in_use_lock:
        while in_use and driver.cuEventQuery(in_use[0][0])[0] != driver.CUresult.CUDA_ERROR_NOT_READY:
            finished.append(in_use.pop(0))
            driver.cuEventDestroy(finished[-1][0])
