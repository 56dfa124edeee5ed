"""What Python and the native code share. Each field is a word: a number, or the address of an object or function."""

import ctypes
import sys
from typing import NamedTuple

MAX_BUFFERS = 32  # of a call
_names: list[str] = []


def name(attribute: str) -> int:
    """The address of a string that is kept for ever."""
    _names.append(sys.intern(attribute))
    return id(_names[-1])


class State(NamedTuple):
    """The one record of the process. Those of a library's fields are 0 until it is in use."""

    prepared_calls: int  # a dict, by key
    recorded_calls: int  # a dict, by key, of functions that take the operands and record gradients
    inspection: int  # a ContextVar
    tunings: int  # a list that is not empty inside `autotune()`
    borrowed_arrays: int  # a list of those that wait to be released
    error_flags: int  # an object whose `addresses` are those of this thread's
    attend: int  # a function that raises a pending fault and releases borrowed arrays
    check_code: int  # a function that raises the driver's error

    cupy_type: int

    tensor_type: int
    parameter_type: int
    torch_dtype_type: int
    export: int  # DLPack's C function that describes a tensor
    keys_offset: int  # of the dispatch keys in a TensorImpl
    unusual_keys: int  # a mask of those that a plain tensor lacks
    watchers: int  # a tuple of functions, of which one returns true if torch must see the calls made now
    forward_ad: int  # the module
    is_grad_enabled: int
    increment_versions: int


state_words = (ctypes.c_int64 * len(State._fields))()
STATE = ctypes.addressof(state_words)


class Plan(NamedTuple):
    """A prepared call."""

    is_untuned: int = False
    context: int = 0
    get_context: int = 0  # cuCtxGetCurrent
    parts: int = 0  # if not 0, a tuple of the bytes of other Plans or None, which run in place of this one
    launches: int = 0  # a tuple of bytes, each with a Launch
    overlaps: int = 0  # bytes, with Overlaps
    overlap_count: int = 0
    first_result: int = 0  # its buffer
    address_of: int = 0  # a function of an array
    workspace_address_of: int = 0
    allocate_first: int = 0  # it and those below take nothing, and are 0 if not needed
    allocate_second: int = 0
    allocate_workspace: int = 0
    get_error_flag: int = 0
    get_stream: int = 0


class Overlap(NamedTuple):
    """Two buffers, which may share memory if the first address less the second lies strictly between the bounds."""

    one: int
    other: int
    lower: int
    upper: int


class Launch(NamedTuple):
    """A CUlaunchConfig follows it, then its patches, and then the kernel's parameters."""

    function: int
    launch_kernel: int  # cuLaunchKernelEx
    replace_address: int  # cuTensorMapReplaceAddress
    patch_count: int
    padding: int  # before the parameters, so that their tensor maps are aligned
    parameter_bytes: int


class Patch(NamedTuple):
    """A place among a kernel's parameters that gets a new address in each call."""

    position: int  # in bytes
    buffer: int
    offset: int
    map_mask: int = 0  # 0 for a pointer; for a tensor map, the bits of its second word that may stay set


class DLTensor(NamedTuple):
    data: int
    device: int
    ndim_and_dtype: int
    shape: int
    strides: int
    byte_offset: int
