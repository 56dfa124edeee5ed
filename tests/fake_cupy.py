"""As much of CuPy as the package uses, on the fake driver. Its arrays have addresses but no contents."""

import contextlib
import math
import threading
from types import SimpleNamespace

import numpy as np

gpu = None  # the FakeDriver


class Pointer:
    def __init__(self, block, offset=0):
        self.block, self.ptr, self.device_id = block, block.address + offset, block.device

    def memset_async(self, value, size):
        self.filled = value, size

    def __add__(self, offset):
        return Pointer(self.block, self.ptr - self.block.address + offset)


class _ndarray_base:
    def _init(self, shape, dtype="float32", memptr=None, strides=None):
        self.shape, self.dtype, self.size = tuple(shape), np.dtype(dtype), math.prod(shape)
        self.strides = strides or np.empty(shape, dtype).strides
        self.data = memptr or _alloc(self.size * self.dtype.itemsize)


class ndarray(_ndarray_base):
    __init__ = _ndarray_base._init


class _Current(threading.local):
    stream = 0
    allocates_in_stream_order = False  # as MemoryAsyncPool does


current = _Current()


@contextlib.contextmanager
def using_stream(stream):
    before, current.stream = current.stream, stream
    try:
        yield stream
    finally:
        current.stream = before


def _alloc(size):
    if current.allocates_in_stream_order and current.stream in gpu.captures:
        gpu.captures[current.stream].nodes.append("allocation")
    return Pointer(gpu.allocate(size))


def asarray(array):
    return ndarray(array.shape, array.dtype)


cuda = SimpleNamespace(
    Device=contextlib.nullcontext,
    alloc=_alloc,
    get_current_stream=lambda device: SimpleNamespace(ptr=current.stream),
    get_device_id=lambda: 0,
)
