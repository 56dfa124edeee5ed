"""Launches kernels through the driver, with all that can be packed beforehand packed."""

from __future__ import annotations

import itertools
import struct
from typing import TYPE_CHECKING

import numpy as np

from numba_gems.core.gpu import RESERVED_SHARED_BYTES, Feature, Gpu, Target
from numba_gems.core.params import Address, Int64, Parameter, ceil_div, flattened
from numba_gems.core.program import Kernel, Launch

from . import cache, compiling, native, tensor_maps
from .gpus import Device, checked, driver
from .native.records import Patch

if TYPE_CHECKING:
    from cuda.bindings.driver import CUfunction, CUmodule

_FEW_BLOCKS = 4  # on one multiprocessor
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


def is_loaded(kernel: Kernel, device: Device) -> bool:
    return (kernel, device.index) in _functions


def loaded(kernel: Kernel, device: Device) -> CUfunction:
    key = kernel, device.index
    if key not in _functions:
        _functions[key] = _load(kernel, device)
    return _functions[key]


def _field(value: Parameter) -> bytes:
    if isinstance(value, np.floating):
        return value.tobytes()
    return bytes(8) if isinstance(value, Address) else struct.pack("q" if isinstance(value, Int64) else "i", value)


def _shared_bytes(launch: Launch, function: CUfunction, gpu: Gpu) -> int:
    """Blocks that start early pile up wherever there is room first. Asking for more memory holds each to its share.

    That memory is taken from the L1 cache. So more than a few blocks ask for it only if they have half of it already.
    """
    share = ceil_div(launch.blocks, gpu.multiprocessors)
    asked = (gpu.shared_bytes + RESERVED_SHARED_BYTES) // (share + 1) - RESERVED_SHARED_BYTES + 256
    is_worth_it = launch.spreads and (share <= _FEW_BLOCKS or 2 * launch.shared_bytes >= asked)
    if not (is_worth_it and gpu.has(Feature.DEPENDENT_LAUNCH)):
        return launch.shared_bytes
    fitting = driver.cuOccupancyMaxActiveBlocksPerMultiprocessor(function, launch.kernel.threads, launch.shared_bytes)
    return launch.shared_bytes if checked(fitting) <= share else max(launch.shared_bytes, asked)


def packed(launch: Launch, device: Device) -> bytes:
    """One launch of a program, ready but for its addresses and its stream."""
    function, gpu = loaded(launch.kernel, device), device.gpu
    parameters = bytearray(checked(driver.cuFuncGetParamInfo(function, 0)) if launch.tensor_maps else 0)
    patches = []
    for described in launch.tensor_maps:
        buffer, offset, _ = described.address
        patches.append(Patch(len(parameters), buffer, offset, tensor_maps.valid_flags(described)))
        parameters += tensor_maps.encoded(described)
    for value in flattened(launch.arguments):
        field = _field(value)
        parameters += bytes(-len(parameters) % len(field))
        if isinstance(value, Address):
            patches.append(Patch(len(parameters), value.buffer, value.offset))
        parameters += field
    # Our blocks may be placed while the kernel before them drains. They wait for it before touching memory.
    starts_early = launch.starts_early and gpu.has(Feature.DEPENDENT_LAUNCH)
    config = native.Config(launch.blocks, launch.kernel.threads, _shared_bytes(launch, function, gpu), starts_early)
    return native.packed_launch(int(function), config, bytes(parameters), patches)
