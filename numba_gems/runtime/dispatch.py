"""Sends a call to where its data is. A repeated call goes straight to its launches."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

from numba_gems.core import checks
from numba_gems.core.array import Array
from numba_gems.core.errors import ArgumentValueError
from numba_gems.core.op import Op, Options, for_each, parts_of

from . import error_flag, foreign, gpus, host, libraries, native, preparing, tuning
from .call import Call, inspection, parse_layouts, refuse_missing, refuse_mixed_tensors
from .libraries import HOST, Library
from .option_keys import frozen
from .prepared import Prepared, Together

_MAX_PREPARED = 2048

Operands = tuple[object, ...]
Key = bytes | tuple[object, ...]
prepared_calls: dict[Hashable, Prepared | Together] = {}
recorded_calls: dict[Hashable, Callable[..., object]] = {}  # autograd's, for operands that require gradients


def _attend() -> None:
    error_flag.raise_pending_fault()
    if foreign.in_use:
        foreign.release_finished()


native.share(
    prepared_calls=prepared_calls,
    recorded_calls=recorded_calls,
    inspection=inspection,
    tunings=tuning.active,
    borrowed_arrays=foreign.in_use,
    error_flags=error_flag.mine,
    attend=_attend,
    check_code=gpus.check_code,
)


def run(op: Op, operands: Operands, options: Options, out: object = None) -> Any:
    """The first operand decides where the call runs and what it returns. Autograd is not told of the call."""
    if (made := native.run_unwatched(op, operands, options, out)) is not None:
        return made
    if out is None:
        return run_cold(op, operands, options)
    run_cold(op, operands, options, outs := libraries.untracked(checks.out_tuple(out)))
    return outs[0] if len(outs) == 1 else outs


def key_of(op: Hashable, arrays: Operands, options: Options, addresses: list[int]) -> Key | None:
    """None unless the arrays are plain ones of one library. Fills the empty list, as `Prepared` wants it.

    The key holds only the address of `op`, so `op` must outlive what is stored under it.
    """
    key = native.builtins().key
    if found := key(op, arrays, options, addresses):
        return found
    layouts = key(op, arrays, (), addresses)
    return (layouts, frozen(options)) if layouts else None


def run_cold(
    op: Op, operands: Operands, options: Options, outs: Operands = (), alias: tuple[Hashable, Options] | None = None
) -> Any:
    """For a first call, and for arrays or options that take longer to read.

    `alias` is what a repeated call will give in place of `op` and `options`, if those take its caller long to find.
    """
    _attend()
    arrays = operands + outs
    refuse_missing(op, arrays)
    library, device = home_of(op.operands[0], operands[0])
    if library is None or device == HOST:
        return host.run(op, operands, options, outs)

    name, spelled = alias or (op, options)
    addresses: list[int] = []
    borrowed = None
    if (key := key_of(name, arrays, spelled, addresses)) is None:
        borrowed = _borrow(op, arrays, library)
        addresses = [0, 0, *(array.address if array else 0 for array in borrowed)]
        places = tuple([(array.layout, array.device) if array else None for array in borrowed])
        key = name, frozen(spelled), library, tuple(map(type, arrays)), places
    held = [array for array in borrowed or () if array]

    prepared, current = prepared_calls.get(key), inspection.get()
    if prepared is None or current or (tuning.active and prepared.is_untuned):
        preparing.refuse_if_compiling(key)
        gpu = gpus.device_at(device)
        parsed, layouts = parse_layouts(op, _layouts(op, borrowed or _borrow(op, arrays, library), device), options)
        refuse_mixed_tensors(op, parsed, operands)
        calls = for_each(parsed, lambda spec: Call(op, spec, gpu.gpu, layouts))
        if current and current.is_rehearsal:
            programs = preparing.rehearse(current, key, calls)
            return None if outs else for_each(programs, lambda program: preparing.zeros(program, library, gpu))
        if current:
            current.calls += parts_of(calls)
            return None
        prepared, is_final = preparing.prepare(key, calls, library, gpu, addresses, held)
        if len(prepared_calls) >= _MAX_PREPARED:
            prepared_calls.clear()
        if is_final:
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
    def borrow(name: str, array: Any) -> foreign.Foreign:
        if op.reads_conjugates and name != "out" and hasattr(array, "is_conj") and array.is_conj():
            stored = foreign.borrow(name, array.conj(), library)
            return replace(stored, layout=replace(stored.layout, is_conjugated=True))
        return foreign.borrow(name, array, library)

    return [None if array is None else borrow(op.name_of(i), array) for i, array in enumerate(arrays)]


def _layouts(op: Op, arrays: list[foreign.Foreign | None], device: int) -> list[Array | None]:
    for position, array in enumerate(arrays):
        if array and array.device not in (device, None):
            raise ArgumentValueError(
                f"{op.name_of(position)} is on GPU {array.device}, but {op.operands[0]} is on GPU {device}"
            )
    return [array.layout if array else None for array in arrays]
