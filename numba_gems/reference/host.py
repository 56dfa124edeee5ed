"""Taking NumPy arrays in and handing results back."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numba_gems.core import checks
from numba_gems.core.errors import ArgumentTypeError, ArgumentValueError

_PLAIN = {bool, int, float, complex, np.ndarray, *np.sctypeDict.values()}
_MOST_AXES = 64


def _unmasked(name: str, value: Any, depth: int = 0) -> Any:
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


def as_array(name: str, value: Any) -> np.ndarray:
    """In either byte order."""
    try:
        array = np.asarray(_unmasked(name, value))
    except ValueError as error:
        raise ArgumentValueError(f"{name} must be a rectangular array: {error}") from None
    if array.dtype.hasobject:
        raise ArgumentTypeError(
            f"{name} must be an array or a nested list of numbers, got {type(value).__name__} of objects"
        )
    return array


def writable(out: Any) -> np.ndarray:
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


def _empty(shape: Sequence[int], dtype: np.dtype, order: Sequence[int] | None) -> np.ndarray:
    dtype = dtype if dtype.isnative else dtype.newbyteorder("=")
    if order is None or list(order) == sorted(order):
        return np.empty(shape, dtype)
    return np.empty([shape[axis] for axis in order], dtype).transpose(np.argsort(order))


def deliver(
    compute: Callable[..., None],
    shape: Sequence[int],
    dtypes: Sequence[np.dtype],
    out: Any,
    reads: Sequence[np.ndarray | None],
    order: Sequence[int] | None = None,
    addend: np.ndarray | None = None,
    may_fail: bool = False,
) -> Any:
    """Has `compute` fill one result of each dtype, and returns the result or the tuple of them.

    New results have their axes in `order`, outermost first. `compute` writes straight into `out`, unless that would
    spoil what it `reads`, or it `may_fail` halfway. `out` may be the very `addend`.
    """
    checks.fits_in_memory(shape, dtypes[0])
    outs = tuple(map(writable, checks.out_tuple(out, len(dtypes))))
    for target, dtype in zip(outs, dtypes, strict=False):
        checks.suits_result(target, shape, dtype)
    if len(outs) == 2 and np.shares_memory(*outs):
        raise ArgumentValueError("the arrays in out must not overlap each other")

    def is_safe(target: np.ndarray) -> bool:
        others = [*reads, None if addend is None or _is_same_view(addend, target) else addend]
        overlaps = any(other is not None and _may_overlap(target, other) for other in others)
        return not (may_fail or overlaps or isinstance(target, np.ma.MaskedArray))  # only assigning clears a mask

    direct = [bool(outs) and is_safe(outs[i]) for i in range(len(dtypes))]
    results = tuple(np.asarray(outs[i]) if direct[i] else _empty(shape, dtype, order) for i, dtype in enumerate(dtypes))
    compute(*results)
    for target, result, is_written in zip(outs, results, direct, strict=False):
        if not is_written:
            target[...] = result
    delivered = outs or results
    return delivered if len(delivered) > 1 else delivered[0]
