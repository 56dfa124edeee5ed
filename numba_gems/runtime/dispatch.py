"""Sends a call to where its data is. A repeated call goes straight to its launches."""

import marshal
from collections.abc import Callable, Hashable
from typing import Any, cast

from numba_gems.core import checks
from numba_gems.core.array import Array
from numba_gems.core.errors import ArgumentValueError
from numba_gems.core.op import Op, Options, for_each, parts_of

from . import error_flag, foreign, gpus, host, libraries, preparing, tuning
from .call import Call, inspection, parse_layouts, refuse_missing, refuse_mixed_tensors
from .libraries import HOST, Library, by_type
from .option_keys import frozen, is_plain
from .prepared import Prepared, Together

_MAX_PREPARED = 2048
_MARSHAL_VERSION = 2  # later ones write an object differently if it occurs twice
_marshalled = cast(Callable[[Options, int], bytes], marshal.dumps)

Operands = tuple[object, ...]
prepared_calls: dict[Hashable, Prepared | Together] = {}


def run(op: Op, operands: Operands, options: Options, out: object = None) -> Any:
    """The first operand decides where the call runs and what it returns. Autograd is not told of the call."""
    if error_flag.mine.all:
        error_flag.raise_pending_fault()
    if foreign.in_use:
        foreign.release_finished()
    outs = () if out is None else libraries.untracked(checks.out_tuple(out))
    prepared, addresses = None, [0, 0]
    if library := by_type.get(type(operands[0])):
        try:  # marshal tells 1 from 1.0 and True, at any depth, faster than Python could
            key = library.key([op, _marshalled(options, _MARSHAL_VERSION)], operands + outs, addresses)
            prepared = prepared_calls.get(key)
        except ValueError:  # an option that is no plain value
            pass
    if prepared is None or inspection.get() or (tuning.active and prepared.is_untuned):
        made = _run_cold(op, operands, options, outs)
    else:
        made = prepared(addresses)
        if outs:
            libraries.mark_written(outs)
    if not outs:
        return made
    return outs[0] if len(outs) == 1 else outs


def _run_cold(op: Op, operands: Operands, options: Options, outs: Operands) -> object:
    """For a first call, and for arrays or options that take longer to read."""
    arrays = operands + outs
    refuse_missing(op, arrays)
    library, device = home_of(op.operands[0], operands[0])
    if library is None or device == HOST:
        return host.run(op, operands, options, outs)

    described = _marshalled(options, _MARSHAL_VERSION) if is_plain(options) else frozen(options)
    addresses, borrowed = [0, 0], None
    if (key := library.key([op, described], arrays, addresses)) is None:
        borrowed = _borrow(op, arrays, library)
        addresses = [0, 0, *(array.address if array else 0 for array in borrowed)]
        key = (
            op,
            described,
            library,
            *map(type, arrays),
            *(array and (array.layout, array.device) for array in borrowed),
        )
    held = [array for array in borrowed or () if array]

    prepared, current = prepared_calls.get(key), inspection.get()
    if prepared is None or current or (tuning.active and prepared.is_untuned):
        preparing.refuse_if_compiling(key)
        gpu = gpus.device_at(device)
        parsed, layouts = parse_layouts(op, _layouts(op, borrowed or _borrow(op, arrays, library), device), options)
        refuse_mixed_tensors(op, parsed, operands)
        calls = for_each(parsed, lambda spec: Call(op, spec, gpu.gpu, layouts))
        if current:
            current.calls += parts_of(calls)
            is_wanted = current.is_rehearsal and not outs
            return for_each(calls, lambda call: preparing.zeros(call, library, gpu)) if is_wanted else None
        prepared = preparing.prepare(key, calls, library, gpu, addresses, held)
        if len(prepared_calls) >= _MAX_PREPARED:
            prepared_calls.clear()
        prepared_calls[key] = prepared
    made = prepared(addresses, held)
    libraries.mark_written(outs)
    return made


def home_of(name: str, array: object) -> tuple[Library | None, int]:
    """The library that makes the results of a call whose first operand is `array`, and the device."""
    if library := libraries.library_of(array):
        return library, library.device(array)
    if not foreign.is_on_device(array):
        return None, HOST
    cupy = libraries.cupy()
    device = foreign.borrow(name, array, cupy).device
    return cupy, cupy.module.cuda.get_device_id() if device is None else device


def _borrow(op: Op, arrays: Operands, library: Library) -> list[foreign.Foreign | None]:
    return [None if array is None else foreign.borrow(op.name_of(i), array, library) for i, array in enumerate(arrays)]


def _layouts(op: Op, arrays: list[foreign.Foreign | None], device: int) -> list[Array | None]:
    for position, array in enumerate(arrays):
        if array and array.device not in (device, None):
            raise ArgumentValueError(
                f"{op.name_of(position)} is on GPU {array.device}, but {op.operands[0]} is on GPU {device}"
            )
    return [array.layout if array else None for array in arrays]
