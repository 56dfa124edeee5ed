"""Reads a DLPack capsule. The array libraries' importers drop its flags, and torch's aborts on a negative stride."""

import ctypes
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from .errors import ArgumentTypeError

_READ_ONLY, _IS_COPIED = 1, 2
_TYPE_CODES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_OTHER_TYPES = {(6, 8): "bool", (10, 8): "float8_e4m3fn", (11, 8): "float8_e4m3fnuz", (12, 8): "float8_e5m2"}
_OTHER_TYPES |= {(13, 8): "float8_e5m2fnuz", (14, 8): "float8_e8m0fnu"}


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class DLManagedTensorVersioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager_ctx", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("dl_tensor", DLTensor),
    )


_is_named = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(("PyCapsule_IsValid", ctypes.pythonapi))
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Exported(NamedTuple):
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None  # in bytes; None if it is contiguous
    dtype: np.dtype
    is_read_only: bool  # or a copy, so that writing to it would be lost
    capsule: object  # left unconsumed, so that dropping it calls the producer's deleter


def _dtype(name: str, tensor: DLTensor) -> np.dtype:
    spelled = _OTHER_TYPES.get((tensor.code, tensor.bits), f"{_TYPE_CODES.get(tensor.code)}{tensor.bits}")
    scalar = getattr(np, spelled, None) or getattr(ml_dtypes, spelled, None)
    if scalar is None or tensor.lanes != 1 or tensor.bits % 8:
        raise ArgumentTypeError(
            f"{name} has a DLPack type that NumPy lacks: code {tensor.code}, {tensor.bits} bits, {tensor.lanes} lanes"
        )
    return np.dtype(scalar)


def export(name: str, array: Any, stream: int | None = None) -> Exported:
    """The producer makes `stream` wait until the array is ready."""
    options = {} if stream is None else {"stream": stream}
    try:
        capsule = array.__dlpack__(**options, max_version=(1, 0))
    except TypeError:  # a producer from before version 1
        capsule = array.__dlpack__(**options)
    if _is_named(capsule, b"dltensor"):
        tensor, flags = DLTensor.from_address(_pointer(capsule, b"dltensor")), 0
    elif _is_named(capsule, b"dltensor_versioned"):
        managed = DLManagedTensorVersioned.from_address(_pointer(capsule, b"dltensor_versioned"))
        if managed.major != 1:
            raise ArgumentTypeError(f"{name} exports version {managed.major} of DLPack, though asked for version 1")
        tensor, flags = managed.dl_tensor, managed.flags
    else:
        raise ArgumentTypeError(f"{name}.__dlpack__ must return an unused DLPack capsule, got {capsule!r}")
    dtype, axes = _dtype(name, tensor), range(tensor.ndim)
    # In 64 bits, as in C. CuPy divides its strides as unsigned numbers, and only that brings back a negative one.
    strides = (ctypes.c_int64(tensor.strides[axis] * dtype.itemsize).value for axis in axes)
    return Exported(
        (tensor.data or 0) + tensor.byte_offset,
        tuple(tensor.shape[axis] for axis in axes),
        tuple(strides) if tensor.strides else None,
        dtype,
        bool(flags & (_READ_ONLY | _IS_COPIED)),
        capsule,
    )
