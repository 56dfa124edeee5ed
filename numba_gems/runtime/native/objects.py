"""Native code: helpers for CPython's C API, whose rules all native code follows.

An object is its address. A function that returns one gives the caller a reference, or 0 with an exception set.
"""

import ctypes

from .intrinsics import invoke, load, python

HEADER_BYTES = object.__basicsize__  # it ends with the type; a float's value, a size or a TensorImpl follows
NONE = id(None)
MEMMOVE = ctypes.cast(ctypes.memmove, ctypes.c_void_p).value or 0


def type_of(value: int) -> int:
    return load(value + HEADER_BYTES - 8, 0)


def none() -> int:
    python.Py_IncRef(NONE)
    return NONE


def integer(value: int) -> int:
    """Takes over the reference. Like the next two, it passes on an exception as 0."""
    if not value:
        return 0
    number = python.PyLong_AsUnsignedLongLongMask(value)
    python.Py_DecRef(value)
    return number


def called(function: int) -> int:
    if not function or python.PyErr_Occurred():
        return 0
    return python.PyObject_CallNoArgs(function)


def attribute(owner: int, name: int) -> int:
    if not owner or python.PyErr_Occurred():
        return 0
    return python.PyObject_GetAttr(owner, name)


def with_item(items: int, index: int, item: int) -> int:
    """Takes over both references."""
    if items and item:
        python.PyTuple_SetItem(items, index, item)
        return items
    python.Py_DecRef(items)
    python.Py_DecRef(item)
    return 0


def copy(to: int, source: int, size: int) -> int:
    invoke(MEMMOVE, to, source, size)
    return to + size
