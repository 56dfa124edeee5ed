"""Native code: the key of a call, which holds its operation, its options and its arrays' layouts.

The `write_` functions write at `at`, and return where they ended, or 0 for what only the cold path can read.
"""

import numpy as np

from numba_gems.core.program import ERROR_FLAG, FIRST_OPERAND, WORKSPACE

from .intrinsics import int32, invoke, load, python, record, stack, store
from .objects import HEADER_BYTES, NONE, attribute, copy, integer, type_of
from .records import MAX_BUFFERS, STATE, DLTensor, State, name

BOOL, INT, FLOAT, COMPLEX, STR, TYPE = map(id, (bool, int, float, complex, str, type))
NUMPY_DTYPE_TYPES = id(type(np.dtype))  # their metaclass
DATA, PTR, DEVICE_ID, SHAPE, STRIDES, DTYPE = map(name, ("data", "ptr", "device_id", "shape", "strides", "dtype"))
IS_HEAP_TYPE, IS_LIST, IS_TUPLE = 1 << 9, 1 << 25, 1 << 26  # among a type's flags
KEY_WORDS = 400
MAX_ITEM_BYTES = 32  # of an array or option without its axes, items or characters
CUPY_MARK = 1 << 62  # no tensor's first word has it


def is_constant(option: int) -> int:
    """Whether its address stands for it for ever."""
    kind = type_of(option)
    is_static_type = kind == TYPE and not python.PyType_GetFlags(option) & IS_HEAP_TYPE  # such as np.float32
    return option == NONE or kind == BOOL or kind == record(State, STATE).torch_dtype_type or is_static_type


def write_option(option: int, at: int, end: int) -> int:
    """Tells 1 from 1.0 and True, and 0.0 from -0.0. An integer is an odd word, and no address is."""
    kind = type_of(option)
    if at + MAX_ITEM_BYTES > end:
        return 0
    if is_constant(option):
        store(at, 0, option)
        return at + 8
    if kind == INT:
        number = python.PyLong_AsLongLongAndOverflow(option, at)
        if int32(load(at, 0)) or number << 1 >> 1 != number:
            return 0
        store(at, 0, number << 1 | 1)
        return at + 8
    store(at, 0, kind)
    if kind == FLOAT:
        return copy(at + 8, option + HEADER_BYTES, 8)
    if kind == COMPLEX:
        return copy(at + 8, option + HEADER_BYTES, 16)
    if kind == STR:
        characters = python.PyUnicode_AsUTF8AndSize(option, at + 8)
        if not characters or at + MAX_ITEM_BYTES + load(at, 1) > end:
            return 0
        store(at, 2 + (load(at, 1) >> 3), 0)  # so that the last word is whole
        return copy(at + 16, characters, load(at, 1)) + 8 - (load(at, 1) & 7)
    if type_of(kind) == NUMPY_DTYPE_TYPES:
        store(at, 1, python.PyObject_Hash(option))
        return at + 16
    flags = python.PyType_GetFlags(kind)
    if flags & IS_HEAP_TYPE or not flags & (IS_LIST | IS_TUPLE):  # torch.Size passes, but no class of Python's
        return 0
    size = load(option + HEADER_BYTES, 0)
    store(at, 1, size)
    at = at + 16
    for i in range(size):
        if flags & IS_TUPLE:
            at = write_option(python.PyTuple_GetItem(option, i), at, end)
        else:
            at = write_option(python.PyList_GetItem(option, i), at, end)
        if not at:
            return 0
    return at


def write_tensor(tensor: int, address: int, at: int, end: int) -> int:
    state = record(State, STATE)
    if type_of(tensor) != state.tensor_type and type_of(tensor) != state.parameter_type:
        return 0
    keys = load(load(tensor + HEADER_BYTES, 0) + state.keys_offset, 0)
    exported = stack(6)
    if keys & state.unusual_keys or invoke(state.export, tensor, exported):
        return 0
    view = record(DLTensor, exported)
    axes_bytes = 8 * int32(view.ndim_and_dtype)
    if at + MAX_ITEM_BYTES + 2 * axes_bytes > end:
        return 0
    store(address, 0, view.data + view.byte_offset)
    store(at, 0, view.device)
    store(at, 1, view.ndim_and_dtype)
    store(at, 2, load(address, 0) & 15)
    if not view.data:  # its storage was freed, or it is empty
        store(at, 2, 16)
    return copy(copy(at + 24, view.shape, axes_bytes), view.strides, axes_bytes)


def write_attribute(owner: int, name: int, at: int, end: int) -> int:
    value = attribute(owner, name)
    if not value:
        return 0
    if at:
        at = write_option(value, at, end)
    python.Py_DecRef(value)
    return at


def write_cupy_array(array: int, address: int, at: int, end: int) -> int:
    if type_of(array) != record(State, STATE).cupy_type or at + MAX_ITEM_BYTES > end:
        return 0
    memory = attribute(array, DATA)
    store(address, 0, integer(attribute(memory, PTR)))
    store(at, 0, CUPY_MARK | integer(attribute(memory, DEVICE_ID)) << 4 | load(address, 0) & 15)
    python.Py_DecRef(memory)
    at = write_attribute(array, DTYPE, at + 8, end)
    at = write_attribute(array, SHAPE, at, end)
    return write_attribute(array, STRIDES, at, end)


def make_key(op: int, arrays: int, options: int, addresses: int) -> int:
    """Bytes with all that a plan depends on, or 0 with no exception. Fills in the arrays' addresses."""
    count = python.PyTuple_Size(arrays)
    key = stack(KEY_WORDS)
    end = key + 8 * KEY_WORDS
    store(key, 0, op)
    store(addresses, WORKSPACE, 0)
    store(addresses, ERROR_FLAG, 0)
    at = 0
    if count > 0 and FIRST_OPERAND + count + 2 <= MAX_BUFFERS and python.PyTuple_GetItem(arrays, 0) != NONE:
        at = write_option(options, key + 8, end)
    for i in range(count):
        array = python.PyTuple_GetItem(arrays, i)
        address = addresses + 8 * (FIRST_OPERAND + i)
        store(address, 0, 0)
        if at and array == NONE:
            at = write_option(NONE, at, end)
        elif at and type_of(python.PyTuple_GetItem(arrays, 0)) == record(State, STATE).cupy_type:
            at = write_cupy_array(array, address, at, end)
        elif at:
            at = write_tensor(array, address, at, end)
    if not at or python.PyErr_Occurred():
        python.PyErr_Clear()  # the cold path will say what is wrong
        return 0
    return python.PyBytes_FromStringAndSize(key, at - key)
