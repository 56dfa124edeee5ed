"""The warm path as native code, since the interpreter would take longer over a repeated call than its launch does.

`calls`, `keys`, `launches` and `objects` are written in a subset of Python that is never run. On first use,
`translator` compiles them in memory. This file makes builtins of their entry points, and packs what they read.
"""

import ctypes
import functools
import struct
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from ..gpus import checked, driver
from . import calls, keys, launches, objects, records, translator
from .records import DLTensor, Launch, Overlap, Patch, Plan, State

Arrays = tuple[object, ...]
Run = Callable[[Hashable, Arrays, tuple[object, ...], object], Any]  # see `calls.run`

_METH_FASTCALL = 0x80
_MAX_PARAMETER_BYTES = 4096
# A CUlaunchAttribute that sets CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION.
_EARLY_START = (ctypes.c_int64 * 9)(6, 1)


def _not_prepared(op: Hashable, operands: Arrays, options: tuple[object, ...], out: object) -> None:
    """No call is, before the code is compiled."""


run_direct: Run = _not_prepared
run_unwatched: Run = _not_prepared
run_below_autograd: Run = _not_prepared


def _keep_for_ever(value: object) -> None:
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))


class _Builtins(NamedTuple):
    key: Callable[[Hashable, Arrays, tuple[object, ...], list[int]], bytes | None]
    start_plan: Callable[[bytes, list[int]], Any]


@functools.cache
def builtins() -> _Builtins:
    global run_direct, run_unwatched, run_below_autograd
    fields = [kind._fields for kind in (DLTensor, Launch, Overlap, Patch, Plan, State)]
    code = translator.compiled([objects, keys, launches, calls], fields)
    new = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)

    def builtin(name: str, bound: int = 0) -> Callable[..., Any]:
        label = ctypes.create_string_buffer(name.encode())
        definition = (ctypes.c_void_p * 4)(ctypes.addressof(label), code[name], _METH_FASTCALL, None)  # a PyMethodDef
        _keep_for_ever((label, definition))
        return new(("PyCFunction_NewEx", ctypes.pythonapi))(definition, bound, None)

    run_direct, run_unwatched = builtin("run", calls.DIRECT), builtin("run", calls.UNWATCHED)
    run_below_autograd = builtin("run", calls.BELOW_AUTOGRAD)
    return _Builtins(builtin("key"), builtin("start_plan"))


def _word(value: object) -> int:
    return value if isinstance(value, int) else 0 if value is None else id(value)


def share(**fields: object) -> None:
    """Sets fields of the `State`."""
    _keep_for_ever(fields)
    for name, value in fields.items():
        records.state_words[State._fields.index(name)] = _word(value)


def _packed(*words: int) -> bytes:
    return struct.pack(f"{len(words)}q", *words)


@functools.cache
def _driver_function(name: str) -> int:
    flags = driver.CUdriverProcAddress_flags.CU_GET_PROC_ADDRESS_LEGACY_STREAM  # stream 0 is CuPy's and torch's default
    return int(checked(driver.cuGetProcAddress(name.encode(), 12000, flags)))


class Config(NamedTuple):
    blocks: int
    threads: int
    shared_bytes: int
    starts_early: bool  # a programmatic dependent launch


def packed_launch(function: int, config: Config, parameters: bytes, patches: Sequence[Patch]) -> bytes:
    assert len(parameters) <= _MAX_PARAMETER_BYTES
    blocks, threads, shared_bytes, starts_early = config
    padding = next((-patch.position % 64 for patch in patches if patch.map_mask), 0)
    launch_kernel, replace_address = map(_driver_function, ("cuLaunchKernelEx", "cuTensorMapReplaceAddress"))
    return b"".join(
        [
            _packed(*Launch(function, launch_kernel, replace_address, len(patches), padding, len(parameters))),
            struct.pack("7I", blocks, 1, 1, threads, 1, 1, shared_bytes),
            struct.pack("=4xQQI4x", 0, ctypes.addressof(_EARLY_START), starts_early),
            *(_packed(*patch) for patch in patches),
            parameters,
        ]
    )


class Planned:
    """Holds a packed `Plan`, and the objects whose addresses are in it."""

    def __init__(self, overlaps: Sequence[Overlap] = (), **fields: object) -> None:
        self._fields: Mapping[str, object] = fields | {
            "get_context": _driver_function("cuCtxGetCurrent"),
            "overlaps": b"".join(_packed(*overlap) for overlap in overlaps),
            "overlap_count": len(overlaps),
        }
        self.plan = _packed(*Plan(**{name: _word(value) for name, value in self._fields.items()}))

    def start(self, addresses: list[int]) -> Any:
        """Allocates and launches in the current context, with no check."""
        return builtins().start_plan(self.plan, addresses)
