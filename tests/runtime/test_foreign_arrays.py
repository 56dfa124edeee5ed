"""Arrays that come through the CUDA array interface or DLPack, on the fake driver."""

import ctypes
import weakref

import numpy as np
import pytest

import numba_gems as ng
from tests import fake_cupy as cupy
from tests.fake_driver import LEGACY, on_fake_driver

OURS, THEIRS = 0x5000, 0x6000  # streams
SHAPE, POOLED = (1, 4, 64), (1, 4, 32)
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Producer:
    """An array that is still being computed on `stream`."""

    def __init__(self, gpu, shape=SHAPE, stream=THEIRS):
        self.gpu, self.block, self.stream = gpu, gpu.allocate(4096), stream
        self.host = np.empty(shape, np.float32)
        self.address = self.block.address + 2048
        gpu.work_on(stream).add("computing")


class Interface(Producer):
    def __init__(self, gpu, shape=SHAPE, stream=THEIRS, /, **fields):
        super().__init__(gpu, shape, stream)
        self.__cuda_array_interface__ = {"shape": shape, "typestr": "<f4", "data": (self.address, False), "version": 3}
        self.__cuda_array_interface__ |= fields


class DLPack(Producer):
    """NumPy writes the capsule, and we point it at the device."""

    has_unsigned_strides = False  # as CuPy's are

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, stream=None, max_version=None):
        self.gpu.work_on(stream or LEGACY).update(self.gpu.work_on(self.stream))
        capsule = self.host.__dlpack__(max_version=max_version)
        tensor = _pointer(capsule, b"dltensor_versioned") + 32 if max_version else _pointer(capsule, b"dltensor")
        ctypes.c_uint64.from_address(tensor).value = self.address - 256
        ctypes.c_int32.from_address(tensor + 8).value = 2
        ctypes.c_uint64.from_address(tensor + 40).value = 256
        if self.has_unsigned_strides:
            strides = ctypes.POINTER(ctypes.c_int64).from_address(tensor + 32)
            for axis, stride in enumerate(self.host.strides):
                strides[axis] = stride % 2**64 // self.host.itemsize
        return capsule


class OldDLPack(DLPack):
    def __dlpack__(self, stream=None):
        return super().__dlpack__(stream)


class Immutable(OldDLPack):
    __module__ = "jaxlib._jax"


class Both(Interface, DLPack):
    pass


PRODUCERS = {
    "names its stream": lambda gpu: Interface(gpu, stream=THEIRS),
    "default stream, as Numba": lambda gpu: Interface(gpu, SHAPE, LEGACY, stream=None),
    "version 2": lambda gpu: Interface(gpu, SHAPE, LEGACY, version=2),
    "version 2 and DLPack, as JAX": lambda gpu: Both(gpu, version=2),
    "no stream and DLPack": lambda gpu: Both(gpu, stream=None),
    "DLPack": DLPack,
    "DLPack before version 1": OldDLPack,
}


@pytest.mark.parametrize("stream", [0, OURS])
@pytest.mark.parametrize("producer", PRODUCERS)
@on_fake_driver
def test_a_call_waits_for_the_producer_and_keeps_its_array(gpu, producer, stream):
    alive = weakref.ref(input := PRODUCERS[producer](gpu))
    with cupy.using_stream(stream):
        pooled = ng.max_pool1d(input, 2)
    (launch,) = gpu.launches
    assert (type(pooled), pooled.shape) == (cupy.ndarray, POOLED)
    assert "computing" in launch.after
    assert input.address in launch.addresses
    if not isinstance(input, DLPack):
        assert launch in gpu.work_on(input.stream)
    del input
    ng.max_pool1d(cupy.ndarray(SHAPE), 2)
    assert alive()
    ng.synchronize()
    assert not alive()
    assert not gpu.events


@on_fake_driver
def test_a_capture_waits_for_nothing_outside_it(gpu):
    graph = gpu.begin_capture(OURS)
    with cupy.using_stream(OURS):
        ng.max_pool1d(Interface(gpu, stream=THEIRS), 2)
    assert [launch.after for launch in graph.nodes] == [set()]


@pytest.mark.parametrize("is_unsigned", [False, True])
@on_fake_driver
def test_negative_strides_are_the_same_by_every_route(gpu, is_unsigned):
    input, out = DLPack(gpu), cupy.ndarray(POOLED)
    input.host, input.has_unsigned_strides = input.host[:, ::-1], is_unsigned
    for array in (input, cupy.ndarray(SHAPE, "float32", cupy.Pointer(input.block, 2048), input.host.strides)):
        ng.max_pool1d(array, 2, out=out)
    assert gpu.launches[0].parameters == gpu.launches[1].parameters


@on_fake_driver
def test_out_must_be_writable(gpu):
    input, flagged = cupy.ndarray(SHAPE), DLPack(gpu, POOLED)
    flagged.host.flags.writeable = False
    only_the_interface_says = Both(gpu, POOLED, data=(flagged.address, True))
    for out in (flagged, only_the_interface_says, Immutable(gpu, POOLED)):
        with pytest.raises(ValueError, match="read-only"):
            ng.max_pool1d(input, 2, out=out)
    assert not gpu.launches
    for out in (DLPack(gpu, POOLED), OldDLPack(gpu, POOLED), Interface(gpu, POOLED)):
        assert ng.max_pool1d(input, 2, out=out) is out
        assert out.address in gpu.launches[-1].addresses


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"data": (0, False)}, "can reach"),
        ({"data": (4096, False)}, "can reach"),
        ({"shape": (1, 4, 6400)}, "can reach"),
        ({"strides": (0, -4096, 4)}, "can reach"),
        ({"strides": (0, 2**63, 4)}, "can reach"),
        ({"strides": (256, 4)}, "describes no array"),
        ({"shape": (1, -4, 64)}, "describes no array"),
        ({"strides": (1024, 258, 4)}, "multiples"),
        ({"stream": 0}, "stream 0"),
    ],
)
@on_fake_driver
def test_an_interface_that_would_make_a_kernel_fault_is_refused(gpu, fields, message):
    with pytest.raises(ValueError, match=message):
        ng.max_pool1d(Interface(gpu, **fields), 2)
    assert not gpu.launches


@on_fake_driver
def test_the_shape_of_an_array_that_has_only_dlpack(gpu):
    gradient, input, weight = DLPack(gpu, (1, 2, 6)), DLPack(gpu, (1, 3, 8)), DLPack(gpu, (2, 3, 3))
    with pytest.raises(ValueError, match=r"bias_sizes must be \(2,\)"):
        ng.convolution_backward(gradient, input, weight, [5], 1, 0, 1, False, 0, 1, [True] * 3)
