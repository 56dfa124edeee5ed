"""Runs a call whose arrays are on the host: in NumPy, or in the simulator."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from numba_gems.core import checks
from numba_gems.core.errors import ArgumentTypeError, ArgumentValueError
from numba_gems.core.op import Op, Options, Result, Spec, for_each

from . import foreign, libraries, simulator
from .call import is_explaining, refuse_mixed_tensors

_PLAIN = {bool, int, float, complex, np.ndarray, *np.sctypeDict.values()}
_MOST_AXES = 64


def run(op: Op, operands: Sequence[object], options: Options, outs: Sequence[object]) -> object:
    for position, array in enumerate((*operands, *outs)):
        if foreign.is_on_device(array):
            raise ArgumentTypeError(
                f"{op.name_of(position)} is on a GPU, but {op.operands[0]} is on the host; move one of them"
            )
    arrays = [None if x is None else as_array(name, x) for name, x in zip(op.operands, operands, strict=True)]
    targets = [_writable(_untensored("out", out)) for out in outs]
    gives_tensors = libraries.library_of(operands[0]) is not None
    if not gives_tensors and (gpu := simulator.simulated_gpu.get()):
        return simulator.run(op, gpu, arrays, options, targets)

    parsed = op.parse(*arrays, *options)
    refuse_mixed_tensors(op, parsed, operands)
    if is_explaining():
        return None
    libraries.mark_written(outs)

    def compute(spec: Spec) -> object:
        made = _computed(op, spec, arrays, targets)
        made = list(map(libraries.torch().from_numpy, made)) if gives_tensors and not outs else made
        return made[0] if len(made) == 1 else tuple(made)

    return for_each(parsed, compute)


def _computed(
    op: Op, spec: Spec, operands: Sequence[np.ndarray | None], outs: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """Writes straight into `out`, unless that would spoil an operand or the call may fail halfway."""
    results = spec.results
    checks.out_count(outs, len(results))
    for result in results:
        checks.fits_in_memory(result.shape, result.dtype)
    for out, result in zip(outs, results, strict=False):
        checks.suits_result(out, result.shape, result.dtype)
    if len(outs) == 2 and np.shares_memory(outs[0], outs[1]):
        raise ArgumentValueError("the arrays in out must not overlap each other")

    def is_safe(out: np.ndarray) -> bool:
        spoils = any(
            _may_overlap(out, array) and not (name == op.in_place and _is_same_view(out, array))
            for name, array in zip(op.operands, operands, strict=True)
            if array is not None and name != op.unread
        )
        return not (spoils or spec.runs_user_code or isinstance(out, np.ma.MaskedArray))  # only assigning clears a mask

    is_direct = [bool(outs) and is_safe(outs[i]) for i in range(len(results))]
    made = [np.asarray(outs[i]) if is_direct[i] else _empty(result) for i, result in enumerate(results)]
    op.on_numpy(spec, *made)
    for out, array, is_written in zip(outs, made, is_direct, strict=False):
        if not is_written:
            out[...] = array
    return made


def _empty(result: Result) -> np.ndarray:
    shape, dtype, order = result
    assert isinstance(dtype, np.dtype)
    dtype = dtype if dtype.isnative else dtype.newbyteorder("=")
    if order is None or list(order) == sorted(order):
        return np.empty(shape, dtype)
    return np.empty([shape[axis] for axis in order], dtype).transpose(np.argsort(order))


def _untensored(name: str, array: object) -> object:
    """A CPU tensor as a NumPy array, and anything else as it is."""
    return libraries.torch().to_numpy(libraries.torch().plain(name, array)) if libraries.library_of(array) else array


def _unmasked(name: str, value: Any, depth: int = 0) -> object:
    """`np.asarray` would drop the masks of Dask's chunks and of a list's items."""
    if isinstance(value, Sequence) and not isinstance(value, str | bytes | memoryview):
        if depth > _MOST_AXES or _PLAIN.issuperset(map(type, value)):
            return value
        return [_unmasked(name, item, depth + 1) for item in value]
    if hasattr(value, "__dask_graph__"):
        value = value.compute()
    if hasattr(value, "__array__"):
        value = np.asanyarray(value)
    if isinstance(value, np.ma.MaskedArray):
        raise ArgumentTypeError(f"{name} holds a masked array, and the mask would be ignored; use its filled(...)")
    return value


def as_array(name: str, value: object) -> np.ndarray:
    """In either byte order. It shares the memory of a CPU tensor."""
    try:
        array = np.asarray(_unmasked(name, _untensored(name, value)))
    except ValueError as error:
        raise ArgumentValueError(f"{name} must be a rectangular array: {error}") from None
    if array.dtype.hasobject:
        raise ArgumentTypeError(
            f"{name} must be an array or a nested list of numbers, got {type(value).__name__} of objects"
        )
    return array


def _writable(out: object) -> np.ndarray:
    if not isinstance(out, np.ndarray):
        raise ArgumentTypeError(f"out must be an array on the host, as the operands are; got {type(out).__name__}")
    if not out.flags.writeable:
        raise ArgumentValueError("out must be writable, but it is read-only")
    return out


def _may_overlap(one: np.ndarray, other: np.ndarray) -> bool:
    try:
        return np.shares_memory(one, other, max_work=10_000)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def _is_same_view(one: np.ndarray, other: np.ndarray) -> bool:
    return len({(array.ctypes.data, array.shape, array.strides, array.dtype) for array in (one, other)}) == 1
