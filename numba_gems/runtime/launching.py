"""Launches kernels through the driver, with all that can be packed beforehand packed."""

from __future__ import annotations

import ctypes
import functools
import itertools
import struct
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from numba_gems.core.gpu import Feature, Gpu, Target
from numba_gems.core.params import Address, Int64, Parameter, ceil_div, flattened
from numba_gems.core.program import Kernel, Launch

from . import cache, compiling, tensor_maps
from .gpus import LEGACY_STREAM, Device, checked, driver

if TYPE_CHECKING:
    from cuda.bindings.driver import CUfunction, CUlaunchConfig, CUmodule

Launcher = Callable[[list[int], int], None]
_MAX_PARAMETER_BYTES = 4096
_RESERVED_BYTES = 1024  # of shared memory, by the driver for each block
_MAX_SPREAD_BLOCKS = 4  # on one multiprocessor; with more, one too many matters little
_functions: dict[tuple[Kernel, int], CUfunction] = {}


def _module(kernel: Kernel, target: Target) -> CUmodule:
    """A binary on disk may come from a toolkit that is too new for this driver."""
    for binary in itertools.chain([compiling.binary_for(kernel, target)], cache.load_all(kernel, target)):
        error, module = driver.cuModuleLoadData(binary.cubin)
        if not error:
            return module
    return checked(driver.cuModuleLoadData(compiling.recompile(kernel, target).cubin))


def _load(kernel: Kernel, device: Device) -> CUfunction:
    module = _module(kernel, device.gpu.target)
    function = checked(driver.cuModuleGetFunction(module, kernel.name.encode()))
    limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    checked(driver.cuFuncSetAttribute(function, limit, device.gpu.shared_bytes))
    return function


def loaded(kernel: Kernel, device: Device) -> CUfunction:
    key = kernel, device.index
    if key not in _functions:
        _functions[key] = _load(kernel, device)
    return _functions[key]


class _Parameters(threading.local):
    """A kernel's parameters in one buffer. Each thread has its own, as the driver reads it with the GIL released."""

    def __init__(self) -> None:
        self._words = (ctypes.c_uint64 * (1 + _MAX_PARAMETER_BYTES // 8))()  # their size, then themselves
        size = ctypes.addressof(self._words)
        keys = driver.CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT, driver.CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT
        self._extra = (ctypes.c_void_p * 5)(keys[0], size + 8, keys[1], size, driver.CU_LAUNCH_PARAM_END_AS_INT)
        raw = memoryview(self._words).cast("B")
        self.views = raw, raw.cast("Q"), ctypes.addressof(self._extra)


_parameters = functools.cache(_Parameters)


def _packed(value: Parameter) -> bytes:
    if isinstance(value, np.floating):
        return value.tobytes()
    return bytes(8) if isinstance(value, Address) else struct.pack("q" if isinstance(value, Int64) else "i", value)


def _shared_bytes(launch: Launch, function: CUfunction, gpu: Gpu) -> int:
    """Blocks that start early pile up wherever there is room first. Asking for more memory holds each to its share."""
    share = ceil_div(launch.blocks, gpu.multiprocessors)
    if not launch.spreads or not gpu.has(Feature.DEPENDENT_LAUNCH) or share > _MAX_SPREAD_BLOCKS:
        return launch.shared_bytes
    fitting = driver.cuOccupancyMaxActiveBlocksPerMultiprocessor(function, launch.kernel.threads, launch.shared_bytes)
    if checked(fitting) <= share:
        return launch.shared_bytes
    return max(launch.shared_bytes, (gpu.shared_bytes + _RESERVED_BYTES) // (share + 1) - _RESERVED_BYTES + 256)


def _config(launch: Launch, gpu: Gpu, shared_bytes: int, stream: int) -> CUlaunchConfig:
    config = driver.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = launch.blocks, 1, 1
    config.blockDimX, config.blockDimY, config.blockDimZ = launch.kernel.threads, 1, 1
    config.sharedMemBytes, config.hStream = shared_bytes, stream or LEGACY_STREAM
    if gpu.has(Feature.DEPENDENT_LAUNCH):
        # Our blocks may be placed while the kernel before them drains. They wait for it before touching memory.
        early = driver.CUlaunchAttribute()
        early.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        early.value.programmaticStreamSerializationAllowed = 1
        config.attrs, config.numAttrs = [early], 1
    return config


def launcher(launch: Launch, device: Device) -> Launcher:
    """One launch of a program, ready but for its addresses and its stream."""
    parameters, function, start = _parameters(), loaded(launch.kernel, device), driver.cuLaunchKernelEx
    packed = bytearray(8 + (checked(driver.cuFuncGetParamInfo(function, 0)) if launch.tensor_maps else 0))
    maps, pointers = [], []
    for described in launch.tensor_maps:
        maps.append(
            (
                slice(len(packed), len(packed) + tensor_maps.BYTES),
                described.address.buffer,
                tensor_maps.encoder(described),
            )
        )
        packed += bytes(tensor_maps.BYTES)
    for value in flattened(launch.arguments):
        field = _packed(value)
        packed += bytes(-len(packed) % len(field))
        if isinstance(value, Address):
            pointers.append((len(packed) // 8, value.buffer, value.offset))
        packed += field
    template, filled = struct.pack("q", len(packed) - 8) + packed[8:], slice(len(packed))
    shared_bytes = _shared_bytes(launch, function, device.gpu)
    config_for = functools.lru_cache(8)(functools.partial(_config, launch, device.gpu, shared_bytes))

    def run(addresses: list[int], stream: int) -> None:
        raw, words, extra = parameters.views
        raw[filled] = template
        for word, buffer, offset in pointers:
            words[word] = addresses[buffer] + offset
        for place, buffer, encode in maps:
            raw[place] = encode(addresses[buffer])
        returned = start(config_for(stream), function, 0, extra)
        if returned[0]:
            checked(returned)

    return run
