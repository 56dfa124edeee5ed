"""Puts NumPy arrays, with their strides and the bytes around them, wherever a test is to run."""

import contextlib

import numpy as np

import numba_gems
from numba_gems.runtime import libraries, simulator
from reference.window import doubled


def _whole_buffer(array):
    """The bytes that own `array`, and its offset in them."""
    owner = array
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    if owner.base is not None or not owner.flags.c_contiguous:
        return None, 0
    return owner.reshape(-1).view(np.uint8), array.ctypes.data - owner.ctypes.data


class NumPy:
    runs_kernels = False

    def __init__(self, name):
        self.name = name

    def put(self, array):
        return array

    def get(self, array):
        assert type(array) is np.ndarray
        return array

    def call(self, function, *args, **kwargs):
        """Run `function` with its NumPy arguments moved here, and bring the results back."""
        returned = function(*map(self.moved, args), **{name: self.moved(value) for name, value in kwargs.items()})
        numba_gems.synchronize()
        if isinstance(returned, tuple):
            return tuple(None if result is None else self.get(result) for result in returned)
        return self.get(returned)

    def explain(self, function, *args, **kwargs):
        return numba_gems.explain(function, *map(self.moved, args), **{k: self.moved(v) for k, v in kwargs.items()})

    def moved(self, value):
        if isinstance(value, tuple) and value and isinstance(value[0], np.ndarray):
            return tuple(map(self.put, value))
        return self.put(value) if isinstance(value, np.ndarray) else value


class Simulator(NumPy):
    runs_kernels = True


class CuPy(NumPy):
    runs_kernels = True

    def put(self, array):
        import cupy

        buffer, offset = _whole_buffer(array)
        if buffer is None or array.size == 0:
            return cupy.asarray(array)
        buffer = np.pad(buffer, (0, -len(buffer) % 512), constant_values=0xFF)  # the pool's blocks are that coarse
        return cupy.ndarray(array.shape, array.dtype, cupy.asarray(buffer).data + offset, array.strides)

    def get(self, array):
        import cupy

        assert type(array) is cupy.ndarray
        memory = array.data.mem
        buffer = cupy.ndarray(memory.size, np.uint8, cupy.cuda.MemoryPointer(memory, 0)).get()
        offset = array.data.ptr - memory.ptr if array.size else 0
        return np.ndarray(array.shape, array.dtype, buffer, offset, array.strides if array.size else None)


class Torch(NumPy):
    def __init__(self, name):
        super().__init__(name)
        self.runs_kernels = name == "torch"
        self.device = "cuda" if self.runs_kernels else "cpu"

    def put(self, array):
        import torch

        buffer, offset = _whole_buffer(array)
        if buffer is None or array.size == 0 or min(array.strides, default=0) < 0:  # torch has no negative strides
            return libraries.torch().from_numpy(array.copy()).to(self.device)
        flat = torch.from_numpy(buffer).to(self.device).view(libraries.torch().torch_dtype(array.dtype))
        return flat.as_strided(array.shape, [s // array.itemsize for s in array.strides], offset // array.itemsize)

    def get(self, array):
        import torch

        assert type(array) is torch.Tensor
        assert array.device.type == self.device
        buffer = torch.empty(0, dtype=torch.uint8).set_(array.untyped_storage().cpu()).numpy().copy()
        dtype, size = libraries.torch().numpy_dtype(array.dtype), array.element_size()
        if array.numel() == 0:
            return np.empty(array.shape, dtype)
        return np.ndarray(array.shape, dtype, buffer, array.storage_offset() * size, [s * size for s in array.stride()])


@contextlib.contextmanager
def named(name):
    kinds = {"numpy": NumPy, "simulator": Simulator, "cupy": CuPy, "torch": Torch, "torch_cpu": Torch}
    with simulator.simulating() if name == "simulator" else simulator.simulating(None):
        yield kinds[name](name)


def assert_same(actual, expected):
    """Equal in dtype, shape and value; zeros also in sign, and NaNs only in place."""
    if isinstance(expected, tuple):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
        return
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if "float" in expected.dtype.name:
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        np.testing.assert_array_equal(np.signbit(actual) & (actual == 0), np.signbit(expected) & (expected == 0))
    np.testing.assert_array_equal(actual, expected)


def assert_gaps_untouched(out):
    """For an `out` made by `strategies.arranged`, whose buffer starts as all ones."""
    if out.size and (buffer := _whole_buffer(out)[0]) is not None:
        kept = out.copy()
        out.view(f"V{out.itemsize}")[...] = np.void(b"\xff" * out.itemsize)
        assert (buffer == 0xFF).all()
        out[...] = kept


def assert_equal(actual, expected):
    """`assert_same` but for the sign of zero, which a sum's order decides."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    np.testing.assert_array_equal(doubled(actual), doubled(expected))


def configs_of(backend, function, *args, **kwargs):
    moved = {name: backend.moved(value) for name, value in kwargs.items()}
    return numba_gems.candidates(function, *map(backend.moved, args), **moved)
