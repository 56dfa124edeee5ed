"""Device arrays from any other producer, read through the CUDA array interface or DLPack."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np

from numba_gems.core import dlpack
from numba_gems.core.array import Array, dense_strides
from numba_gems.core.dtypes import DTYPES
from numba_gems.core.errors import ArgumentTypeError, ArgumentValueError
from numba_gems.core.types import CudaArrayInterface, HasDLPack

from . import captures
from .captures import is_capturing
from .gpus import LEGACY_STREAM, after_fork, checked, device_at, driver
from .libraries import HOST, Library, by_type, library_of

if TYPE_CHECKING:
    from cuda.bindings.driver import CUevent

_DLPACK_CUDA, _DLPACK_CUDA_MANAGED = 2, 13
_IMMUTABLE = ("jax", "jaxlib", "tensorflow")  # their capsules have no flag to say so


@dataclass(frozen=True)
class Foreign:
    address: int
    layout: Array
    device: int | None  # None if it is empty, and so is nowhere
    stream: int | None  # the producer's, which we must wait for
    owner: object


def _has_cuda_dlpack(array: object) -> TypeGuard[HasDLPack]:
    return hasattr(array, "__dlpack_device__") and array.__dlpack_device__()[0] in (_DLPACK_CUDA, _DLPACK_CUDA_MANAGED)


def is_on_device(array: object) -> bool:
    if library := by_type.get(type(array)) or library_of(array):
        return library.device(array) != HOST
    return hasattr(array, "__cuda_array_interface__") or _has_cuda_dlpack(array)


def _needs_dlpack(array: Any, interface: CudaArrayInterface | None) -> bool:
    """JAX and Warp compute on streams that their interface does not name. Only DLPack makes ours wait for those."""
    return interface is None or (interface.get("stream") is None and _has_cuda_dlpack(array))


def _is_read_only(array: Any, interface: CudaArrayInterface | None) -> bool:
    if type(array).__module__.partition(".")[0] in _IMMUTABLE or (interface and interface["data"][1]):
        return True
    return _needs_dlpack(array, interface) and dlpack.export("out", array).is_read_only


def borrow(name: str, array: Any, consumer: Library) -> Foreign:
    """Describe an array of any producer. The call will run on the current stream of `consumer`."""
    if not is_on_device(array):
        raise ArgumentTypeError(
            f"{name} is on the host ({type(array).__name__}), but another operand is on a GPU; move one of them"
        )
    if library := library_of(array):
        array = library.plain(name, array)
        device = library.device(array)
        return Foreign(
            library.address(array), library.layout(array), device, library.stream(device) or LEGACY_STREAM, array
        )

    interface, stream, capsule = getattr(array, "__cuda_array_interface__", None), None, None
    if name == "out" and _is_read_only(array, interface):
        raise ArgumentValueError("out must be writable, but it is read-only or exports only a copy")
    if interface is not None:
        address, shape, strides, dtype = _read_interface(name, interface)
        stream = interface.get("stream") or LEGACY_STREAM  # Numba names none for its default stream
    if _needs_dlpack(array, interface):
        with device_at(index := int(array.__dlpack_device__()[1])).current():
            exported = dlpack.export(name, array, consumer.stream(index) or LEGACY_STREAM)
        address, shape, strides, dtype, _, capsule = exported
    if min(shape, default=0) < 0 or (strides is not None and len(strides) != len(shape)):
        raise ArgumentValueError(f"{name} describes no array: it has shape {shape} and strides {strides}")
    layout = Array(shape, strides or dense_strides(shape, dtype.itemsize), dtype, address & 15 if all(shape) else 0)
    address, place = _located(name, address, layout) if layout.size else (0, None)
    return Foreign(address, layout, place, stream, (array, capsule))


def _read_interface(
    name: str, interface: CudaArrayInterface
) -> tuple[int, tuple[int, ...], tuple[int, ...] | None, np.dtype]:
    """The address, shape, strides and dtype."""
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
    strides = tuple(map(int, interface.get("strides") or ())) or None
    return int(interface["data"][0] or 0), tuple(map(int, interface["shape"])), strides, dtype


def _located(name: str, address: int, layout: Array) -> tuple[int, int]:
    """The address that our context has for the producer's, and the device. A stray access would end the context."""
    checked(driver.cuInit(0))
    attributes, (low, high) = driver.CUpointer_attribute, layout.extent
    if address + low > 0 and address + high < 2**64:
        error, device = driver.cuPointerGetAttribute(attributes.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address)
        if not error:
            with device_at(device).primary():
                first, last = (
                    driver.cuPointerGetAttribute(attributes.CU_POINTER_ATTRIBUTE_DEVICE_POINTER, address + end)
                    for end in (low, high - 1)
                )
            if not (first[0] or last[0]):
                return int(first[1]) - low, device
    raise ArgumentValueError(
        f"{name} lies from {address + low:#x} to {address + high:#x}, which no GPU's primary context can reach"
    )


def _event_after(stream: int) -> CUevent:
    event = checked(driver.cuEventCreate(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING))
    checked(driver.cuEventRecord(event, stream or LEGACY_STREAM))
    return event


def _other_streams(arrays: Sequence[Foreign], stream: int) -> set[int]:
    # A capture cannot depend on work outside it. Whoever replays the graph orders it and keeps its arrays.
    named = {array.stream for array in arrays if array.stream is not None} - {stream or LEGACY_STREAM}
    return {other for other in named if not is_capturing(stream) or (other > 2 and is_capturing(other))}


def wait_for_producers(arrays: Sequence[Foreign], stream: int) -> None:
    for other in _other_streams(arrays, stream):
        event = _event_after(other)
        checked(driver.cuStreamWaitEvent(stream or LEGACY_STREAM, event, 0))
        checked(driver.cuEventDestroy(event))


in_use: list[tuple[CUevent, Sequence[Foreign]]] = []
_in_use_lock = threading.Lock()
_of_parent: list[object] = []  # never dropped, since their destructors would call CUDA


def _forget_in_use() -> None:
    _of_parent.extend(in_use)
    in_use.clear()


after_fork(_forget_in_use)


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
