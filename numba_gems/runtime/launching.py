"""Launches kernels through the driver, with all that can be packed beforehand packed."""

import ctypes
import functools
import os
import struct
import threading
from typing import Any

import numpy as np
from cuda.bindings import driver

from ..plan.arguments import Address, flattened
from ..plan.gpu import Gpu
from ..plan.program import Kernel, Launch
from . import compiling
from .gpus import Device, checked

_MAX_PARAMETERS, _MAX_TENSOR_MAPS = 384, 4
_TENSOR_MAP_BYTES = 128
_functions: dict[tuple[Kernel, int], Any] = {}


def _load(kernel: Kernel, device: Device) -> Any:
    error, module = driver.cuModuleLoadData(compiling.binary_for(kernel, device.gpu.target).cubin)
    if error:  # the cache may hold what another toolkit made
        module = checked(driver.cuModuleLoadData(compiling.recompile(kernel, device.gpu.target).cubin))
    function = checked(driver.cuModuleGetFunction(module, kernel.name.encode()))
    limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    checked(driver.cuFuncSetAttribute(function, limit, device.gpu.shared_bytes))
    return function


def loaded(kernel: Kernel, device: Device) -> Any:
    key = kernel, device.index
    if key not in _functions:
        _functions[key] = _load(kernel, device)
    return _functions[key]


class _Parameters(threading.local):
    """Eight bytes for each parameter, and the table of their addresses that the driver reads.

    Each thread has its own, because the driver reads them with the GIL released.
    """

    def __init__(self) -> None:
        self._words = (ctypes.c_uint64 * _MAX_PARAMETERS)()
        self._maps = (ctypes.c_uint8 * (_MAX_TENSOR_MAPS * _TENSOR_MAP_BYTES))()
        first = ctypes.addressof(self._words)
        places = [ctypes.addressof(self._maps), *range(first, first + 8 * _MAX_PARAMETERS, 8)]
        self._table = (ctypes.c_void_p * len(places))(*places)
        raw = memoryview(self._words).cast("B")
        self.views = raw, raw.cast("Q"), memoryview(self._maps).cast("B"), ctypes.addressof(self._table)


_parameters = _Parameters()


def _packed(value: Any) -> bytes:
    if isinstance(value, np.floating):
        return value.tobytes().ljust(8, b"\0")
    return struct.pack("q", 0 if isinstance(value, Address) else value)


def _config(launch: Launch, gpu: Gpu, stream: int) -> Any:
    config = driver.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = launch.blocks, 1, 1
    config.blockDimX, config.blockDimY, config.blockDimZ = launch.kernel.threads, 1, 1
    config.sharedMemBytes, config.hStream = launch.shared_bytes, stream
    if gpu.capability >= (9, 0) and not os.environ.get("NO_PDL"):
        # Our blocks may be placed while the kernel before them drains. They wait for it before touching memory.
        early = driver.CUlaunchAttribute()
        early.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        early.value.programmaticStreamSerializationAllowed = 1
        config.attrs, config.numAttrs = [early], 1
    return config


class Launcher:
    """One launch of a program, ready but for its addresses and its stream."""

    def __init__(self, launch: Launch, device: Device) -> None:
        values = list(flattened(launch.arguments))
        self._template = b"".join(map(_packed, values))
        self._filled = slice(len(self._template))
        self._pointers = [(i, v.buffer, v.offset) for i, v in enumerate(values) if isinstance(v, Address)]
        self._function = loaded(launch.kernel, device)
        self._config_for = functools.lru_cache(8)(functools.partial(_config, launch, device.gpu))

    def __call__(self, addresses: list[int], stream: int) -> None:
        raw, words, maps, table = _parameters.views
        raw[self._filled] = self._template
        for word, buffer, offset in self._pointers:
            words[word] = addresses[buffer] + offset
        table += 8
        returned = driver.cuLaunchKernelEx(self._config_for(stream), self._function, table, 0)
        if returned[0]:
            checked(returned)
