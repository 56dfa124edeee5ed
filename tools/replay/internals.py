"""All that the replay knows of the package's insides. It turns plans into values that hold no Python name.

A refactoring updates this file so that the values stay the same. The other files call only public functions.
"""

import dataclasses
import enum
import hashlib
import re
import zlib
from collections.abc import Callable, Iterator
from operator import attrgetter

import numpy as np

import numba_gems
from numba_gems.api.plans import inspected
from numba_gems.core.gpu import Gpu
from numba_gems.core.params import Address, flattened, type_of
from numba_gems.core.program import Kernel, Launch, Program
from numba_gems.core.user_function import UserFunction
from numba_gems.device.compiler.cubin import _link
from numba_gems.ops.repeat import REPEAT_BACKWARD
from numba_gems.runtime import compiling, dispatch, tuning
from numba_gems.runtime.call import Call as ParsedCall
from numba_gems.runtime.simulator import simulating

from .calls import Call

GPUS = {
    "sm_75": Gpu("Tesla T4", (7, 5), 40, 65536, 320_000),
    "sm_80": Gpu("NVIDIA A100", (8, 0), 108, 166912, 2_000_000),
    "sm_90": Gpu("NVIDIA H200", (9, 0), 132, 232448, 4_800_000),
}
_SCALARS = {"i32": "int32", "i64": "int64", "f32": "float32", "f64": "float64"}


def sum_repeats(gradient: object, counts: object, length: int) -> object:
    """The gradient of repeats is public only through torch's autograd."""
    return dispatch.run(REPEAT_BACKWARD, (gradient, counts), (length,))


sum_repeats.__module__ = numba_gems.__name__  # so that `explain` takes it


def _unplanned(call: Call, architecture: str) -> list[ParsedCall]:
    function: Callable[..., object] = sum_repeats if call.name == "sum_repeats" else attrgetter(call.name)(numba_gems)
    with simulating(GPUS[architecture]):
        return inspected(function, *call.arguments())


def leaves(value: object) -> Iterator[object]:
    """The numbers and strings in a config, in order, without its types, field names or nesting."""
    if value is None or type(value) in (int, bool, str, float):
        yield value
    elif isinstance(value, tuple | list):
        for item in value:
            yield from leaves(item)
    elif isinstance(value, UserFunction):
        yield "a caller's function"
    elif dataclasses.is_dataclass(value):
        yield from leaves([getattr(value, field.name) for field in dataclasses.fields(value)])
    elif isinstance(value, enum.Enum):
        yield value.value
    elif isinstance(value, np.dtype):
        yield value.name
    else:
        yield np.asarray(value).item()


def _parameters(launch: Launch) -> tuple[str, list[object]]:
    """The packed bytes, and each pointer's place in them, buffer, offset and type."""
    packed, pointers = bytearray(), list[object]()
    for value in flattened(launch.arguments):
        field = bytes(8) if isinstance(value, Address) else np.array(value, _SCALARS[str(type_of(value))]).tobytes()
        packed += bytes(-len(packed) % len(field))
        if isinstance(value, Address):
            pointers.append([len(packed), *value])
        packed += field
    return packed.hex(" ", -4), pointers


def _launches(program: Program) -> dict[str, object]:
    launches, parameters = program.launches, list(map(_parameters, program.launches))
    return {
        "algorithm": program.algorithm,
        "config": str(program.config) if program.options else list(leaves(program.config)),
        "results": [[each.dtype.name, each.shape, each.strides] for each in program.results],
        "workspace": [program.workspace_bytes, sorted(program.padding.items()), program.uses_error_flag],
        "kernel configs": [list(leaves(each.kernel.config)) for each in launches],
        "grids": [
            [each.blocks, each.kernel.threads, each.kernel.min_blocks, each.kernel.cluster, each.spreads]
            for each in launches
        ],
        "shared bytes": [each.shared_bytes for each in launches],
        "parameters": [packed for packed, _ in parameters],
        "pointers": [pointers for _, pointers in parameters],
        "tensor maps": [list(leaves(each.tensor_maps)) for each in launches],
    }


def plans(call: Call, architecture: str) -> Iterator[tuple[str, dict[str, object]]]:
    """For each result that is planned apart, its untuned plan and then that of one other candidate."""
    for number, unplanned in enumerate(_unplanned(call, architecture)):
        program = unplanned.plan()
        options = program.options
        choice = {
            "candidates": [str(option.config) for option in options],
            "estimates": [float(f"{option.microseconds:.10g}") for option in options],  # past a sum's order
            "candidates' workspaces": [option.workspace_bytes for option in options],
            "tuning": [tuning._key(unplanned, program), *map(str, tuning.shortlist(options))] if options else [],
        }
        yield f"plan {number}", choice | _launches(program)
        if len(options) > 1:
            other = options[1 + zlib.crc32(str(call).encode()) % (len(options) - 1)]
            yield f"plan {number}, another candidate", _launches(unplanned.plan(other.config))


def chosen_config(call: Call, architecture: str) -> str:
    """The name of the config that the call runs with, given the tuning file."""
    (unplanned,) = _unplanned(call, architecture)
    return str(tuning.planned(unplanned).config)


def kernels(call: Call, architecture: str) -> list[Kernel]:
    programs = [unplanned.plan() for unplanned in _unplanned(call, architecture)]
    launched = [launch.kernel for program in programs for launch in program.launches]
    return list(dict.fromkeys([*launched, *(kernel for program in programs for kernel in program.spares())]))


def cubin_hash(kernel: Kernel, architecture: str) -> str:
    """The PTX comes from the package's cache, and is assembled again under a fixed entry name."""
    target = GPUS[architecture].target
    ptx = compiling.binary_for(kernel, target).ptx
    (entry,) = re.findall(r"\.entry (\w+)\(", ptx)
    renamed = re.sub(rf"\b{entry}(?=\(|_param_)", "kernel", ptx)
    return hashlib.sha256(_link(renamed, target).cubin).hexdigest()[:16]
