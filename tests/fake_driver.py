"""A CUDA driver with two Hopper GPUs that run nothing, and record what they were given.

It replaces the functions of `cuda.bindings.driver`, and `fake_cupy` replaces CuPy. Nothing in the package is patched,
and its kernels are really compiled. As the package remembers devices and kernels, these tests run in a second process.
"""

import ctypes
import functools
import importlib
import inspect
import itertools
import mmap
import multiprocessing
import os
import re
import struct
import sys
import threading
import weakref
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field

import pytest
from cuda.bindings import driver

from tests import fake_cupy

Result = driver.CUresult
LEGACY, PER_THREAD = 1, 2
PRIMARY = (0x100, 0x101)  # the contexts, by device
GREEN, GREEN_OF_SECOND_GPU, UNRELATED = 0x200, 0x201, 0x300
LARGE_ARRAY_FLAG = 1 << 21  # in the second word of a tensor map
_ATTRIBUTES = {
    "COMPUTE_CAPABILITY_MAJOR": 9,
    "COMPUTE_CAPABILITY_MINOR": 0,
    "MULTIPROCESSOR_COUNT": 132,
    "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": 232448,
    "MEMORY_CLOCK_RATE": 2619000,
    "GLOBAL_MEMORY_BUS_WIDTH": 5120,
}


class Config(ctypes.Structure):
    """CUlaunchConfig."""

    _fields_ = (
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("shared_bytes", ctypes.c_uint),
        ("stream", ctypes.c_size_t),
        ("attributes", ctypes.c_size_t),
        ("attribute_count", ctypes.c_uint),
    )


_WORD = ctypes.c_size_t
_PROTOTYPES = {  # of the functions that the package calls by their addresses
    "cuCtxGetCurrent": [ctypes.POINTER(_WORD)],
    "cuTensorMapReplaceAddress": [_WORD, _WORD],
    "cuLaunchKernelEx": [ctypes.POINTER(Config), _WORD, _WORD, _WORD],
}


class DriverError(Exception):
    """Becomes the result of the call."""


@dataclass(eq=False)
class Block:
    address: int
    size: int
    device: int


@dataclass(eq=False)
class Graph:
    number: int
    nodes: list = field(default_factory=list)
    destructors: list = field(default_factory=list)

    def destroy(self):
        for function, argument in self.destructors:
            ctypes.CFUNCTYPE(None, ctypes.c_void_p)(function)(argument)


@dataclass(eq=False)
class Launch:
    name: str
    cubin: bytes = field(repr=False)
    context: int
    stream: int
    config: Config
    parameters: list  # the bytes of each, cut where the cubin expects them
    after: frozenset  # the work that it is ordered behind

    @property
    def addresses(self):
        """Every aligned 64-bit word of the parameters, and so of the tensor maps too."""
        return {word for each in self.parameters if len(each) % 8 == 0 for (word,) in struct.iter_unpack("Q", each)}


def _parameter_layout(cubin, name):
    """The offset and size of each parameter, from the kernel's EIATTR_KPARAM_INFO records."""
    (table,), (entry_size, count, names) = struct.unpack_from("Q", cubin, 40), struct.unpack_from("3H", cubin, 58)
    sections = [struct.unpack_from("I20xQQ", cubin, table + i * entry_size) for i in range(count)]
    wanted = f".nv.info.{name}\0".encode()
    ((at, size),) = [place for label, *place in sections if cubin.startswith(wanted, sections[names][1] + label)]
    end, found = at + size, []
    while at < end:
        form, attribute, length = struct.unpack_from("BBH", cubin, at)
        if attribute == 0x17:
            offset, flags = struct.unpack_from("=HI", cubin, at + 10)
            found.append((offset, flags >> 18))
        at += 4 + (length if form == 4 else 0)
    return sorted(found)


class FakeDriver:
    """Each `cu` method returns the values that follow the result code."""

    def __init__(self):
        self.process, self.numbers = os.getpid(), itertools.count(1)
        self.blocks, self.host_pages, self.local = weakref.WeakSet(), [], threading.local()
        self.functions, self.callbacks = {}, []
        self.reset()

    def reset(self):
        self.launches, self.events, self.captures, self.exceptions = [], {}, {}, []
        self.order = defaultdict(set)  # for each stream, the work that its next launch would follow
        self.contexts[:] = PRIMARY[:1]
        self.finished, self.launch_result = set(), Result.CUDA_SUCCESS

    @property
    def contexts(self):
        return vars(self.local).setdefault("contexts", [0])

    def allocate(self, size, device=0):
        self.blocks.add(block := Block(next(self.numbers) << 40, size, device))
        return block

    def block_at(self, address):
        """None once it is freed."""
        return next((block for block in self.blocks if 0 <= address - block.address < block.size), None)

    def work_on(self, stream):
        """Stream 0 is the thread's own, as under CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM=1."""
        stream = int(stream) or PER_THREAD
        owner = {LEGACY: self.contexts[-1], PER_THREAD: threading.get_ident()}.get(stream)
        return self.order[stream, owner]

    def begin_capture(self, stream):
        return self.captures.setdefault(stream, Graph(next(self.numbers)))

    def call(self, name, *arguments):
        try:
            if os.getpid() != self.process:
                raise DriverError(Result.CUDA_ERROR_NOT_INITIALIZED)
            values = getattr(self, name)(*arguments)
        except DriverError as error:
            return error.args[0], None
        return Result.CUDA_SUCCESS, *(() if values is None else values if type(values) is tuple else (values,))

    def cuInit(self, flags):
        pass

    def cuGetProcAddress(self, symbol, version, flags):
        assert flags == driver.CUdriverProcAddress_flags.CU_GET_PROC_ADDRESS_LEGACY_STREAM
        name = symbol.decode()

        def callback(*arguments):
            try:
                result, *values = self.call(name, *(() if name == "cuCtxGetCurrent" else arguments))
            except Exception as exception:  # which ctypes would only print
                self.exceptions.append(exception)
                return Result.CUDA_ERROR_UNKNOWN
            if name == "cuCtxGetCurrent" and not result:
                (arguments[0][0],) = values
            return result

        self.callbacks.append(ctypes.CFUNCTYPE(ctypes.c_int, *_PROTOTYPES[name])(callback))
        return ctypes.cast(self.callbacks[-1], ctypes.c_void_p).value

    def cuDriverGetVersion(self):
        return 13000

    def cuDeviceGetCount(self):
        return len(PRIMARY)

    def cuDeviceGet(self, index):
        if index >= len(PRIMARY):
            raise DriverError(Result.CUDA_ERROR_INVALID_DEVICE)
        return index

    def cuDeviceGetName(self, length, device):
        return b"Fake Hopper".ljust(length, b"\0")

    def cuDeviceGetAttribute(self, attribute, device):
        return _ATTRIBUTES[attribute.name.removeprefix("CU_DEVICE_ATTRIBUTE_")]

    def cuDevicePrimaryCtxRetain(self, device):
        return PRIMARY[device]

    def cuCtxGetCurrent(self):
        return self.contexts[-1]

    def cuCtxGetDevice(self):
        if not self.contexts[-1]:
            raise DriverError(Result.CUDA_ERROR_INVALID_CONTEXT)
        return self.contexts[-1] & 1

    def cuCtxPushCurrent(self, context):
        self.contexts.append(context)

    def cuCtxPopCurrent(self):
        return self.contexts.pop()

    def cuCtxSynchronize(self):
        self.finished.update(*self.order.values())

    def cuStreamGetGreenCtx(self, stream):
        return int(self.contexts[-1] in (GREEN, GREEN_OF_SECOND_GPU))

    def cuStreamSynchronize(self, stream):
        self.finished |= self.work_on(stream)

    def cuStreamWaitEvent(self, stream, event, flags):
        self.work_on(stream).update(self.events[event])

    def cuEventCreate(self, flags):
        self.events[event := next(self.numbers)] = set()
        return event

    def cuEventRecord(self, event, stream):
        self.events[event] = set(self.work_on(stream))

    def cuEventQuery(self, event):
        if not self.events[event] <= self.finished:
            raise DriverError(Result.CUDA_ERROR_NOT_READY)

    def cuEventDestroy(self, event):
        del self.events[event]

    def cuThreadExchangeStreamCaptureMode(self, mode):
        return mode

    def cuStreamIsCapturing(self, stream):
        return driver.CUstreamCaptureStatus(int(stream in self.captures))

    def cuStreamGetCaptureInfo(self, stream):
        return self.cuStreamIsCapturing(stream), self.captures[stream].number, self.captures[stream]

    def cuGraphGetNodes(self, graph):
        return [], len(graph.nodes)

    def cuUserObjectCreate(self, argument, function, count, flags):
        return [function, argument]

    def cuGraphRetainUserObject(self, graph, user_object, count, flags):
        graph.destructors.append(user_object)

    def cuMemHostAlloc(self, size, flags):
        self.host_pages.append(page := mmap.mmap(-1, size))
        if hasattr(mmap, "MADV_DONTFORK"):
            page.madvise(mmap.MADV_DONTFORK)  # as the driver does
        return ctypes.addressof(ctypes.c_char.from_buffer(page))

    def cuPointerGetAttribute(self, attribute, address):
        if not (block := self.block_at(address)):
            raise DriverError(Result.CUDA_ERROR_INVALID_VALUE)
        return {"ORDINAL": block.device, "POINTER": address}[attribute.name.rpartition("_")[2]]

    def cuModuleLoadData(self, cubin):
        return [cubin, self.contexts[-1]]

    def cuModuleGetFunction(self, module, name):
        self.functions[handle := next(self.numbers)] = (
            name.decode(),
            *module,
            _parameter_layout(module[0], name.decode()),
        )
        return handle

    def cuFuncSetAttribute(self, function, attribute, value):
        pass

    def cuFuncGetParamInfo(self, function, index):
        return self.functions[function][3][index]

    def cuOccupancyMaxActiveBlocksPerMultiprocessor(self, function, threads, shared_bytes):
        return 2048 // threads

    def cuTensorMapEncodeTiled(self, dtype, rank, address, *rest):
        encoded = driver.CUtensorMap()
        ctypes.c_uint64.from_address(encoded.getPtr()).value = address
        return encoded

    def cuTensorMapReplaceAddress(self, tensor_map, address):
        if tensor_map % 64 or address % 16:
            raise DriverError(Result.CUDA_ERROR_INVALID_VALUE)
        (ctypes.c_uint64 * 2).from_address(tensor_map)[:] = address, LARGE_ARRAY_FLAG  # valid or not

    def cuLaunchKernelEx(self, config, function, pointers, extra):
        (name, cubin, loaded_in, layout), config = self.functions[function], Config.from_buffer_copy(config.contents)
        stream = config.stream or LEGACY
        if self.launch_result:
            raise DriverError(self.launch_result)
        assert loaded_in == PRIMARY[self.contexts[-1] & 1], "the kernel belongs to another context"
        assert config.shared_bytes <= _ATTRIBUTES["MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"]
        if config.attribute_count:
            attribute = driver.CUlaunchAttribute(config.attributes)
            assert (config.attribute_count, attribute.value.programmaticStreamSerializationAllowed) == (1, 1)
            assert attribute.id == driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        buffer_key, buffer, size_key, size, end = (_WORD * 5).from_address(extra)
        assert buffer_key == driver.CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT
        assert (size_key, end) == (driver.CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT, driver.CU_LAUNCH_PARAM_END_AS_INT)
        packed = ctypes.string_at(buffer, ctypes.c_size_t.from_address(size).value)
        assert len(packed) == sum(layout[-1]), "the parameters are not as long as the kernel's"
        parameters = [packed[offset : offset + size] for offset, size in layout]
        launch = Launch(name, cubin, self.contexts[-1], stream, config, parameters, frozenset(self.work_on(stream)))
        self.launches.append(launch)
        self.work_on(stream).add(launch)
        if stream in self.captures:
            self.captures[stream].nodes.append(launch)


def install():
    """For the rest of the process. A function of the driver that is not faked raises AttributeError."""
    gpu = fake_cupy.gpu = FakeDriver()
    for name in filter(re.compile("cu[A-Z]").match, dir(driver)):
        setattr(driver, name, functools.partial(gpu.call, name))
    sys.modules["cupy"] = fake_cupy
    os.environ["NUMBA_GEMS_COMPILE_WORKERS"] = "0"  # so that no kernel stands in for the one under test
    return gpu


@functools.cache
def _second_process():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), initializer=install)


def _run(module, name, arguments):
    try:
        getattr(importlib.import_module(module), name).__wrapped__(fake_cupy.gpu, **arguments)
    except pytest.fail.Exception as failure:  # which cannot be pickled
        raise AssertionError(str(failure)) from failure
    finally:
        importlib.import_module("numba_gems").synchronize()
        exceptions = fake_cupy.gpu.exceptions
        fake_cupy.gpu.reset()
        if exceptions:
            raise exceptions[0]


def on_fake_driver(test):
    """Runs a test in the second process, with the FakeDriver as its first argument. The others must pickle."""

    @functools.wraps(test)
    def run(**arguments):
        _second_process().submit(_run, test.__module__, test.__name__, arguments).result()

    run.__signature__ = inspect.Signature(list(inspect.signature(test).parameters.values())[1:])
    return pytest.mark.xdist_group("fake driver")(run)
