"""Taking NumPy arrays in and handing results back."""

from typing import Any

import numpy as np

from . import checks
from .errors import ArgumentTypeError, ArgumentValueError


def as_array(name: str, value: Any) -> np.ndarray:
    """`value` in this machine's byte order."""
    if isinstance(value, np.ma.MaskedArray):
        raise ArgumentTypeError(f"{name} is a masked array, and the mask would be ignored; pass {name}.filled(...)")
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ArgumentValueError(f"{name} must be a rectangular array: {error}") from None
    if array.dtype.hasobject:
        raise ArgumentTypeError(
            f"{name} must be an array or a nested list of numbers, got {type(value).__name__} of objects"
        )
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def writable(out: Any) -> np.ndarray:
    if not isinstance(out, np.ndarray):
        raise ArgumentTypeError(f"out must be an array on the host, as the operands are; got {type(out).__name__}")
    if not out.flags.writeable:
        raise ArgumentValueError("out must be writable, but it is read-only")
    return out


def deliver(results: tuple[np.ndarray, ...], out: Any) -> Any:
    """The one result or the tuple of them, copied into `out` if there is one."""
    outs = tuple(map(writable, checks.out_tuple(out, len(results))))
    for target, result in zip(outs, results, strict=False):
        checks.suits_result(target, result.shape, result.dtype)
    if len(outs) == 2 and np.shares_memory(*outs):
        raise ArgumentValueError("the arrays in out must not overlap each other")
    for target, result in zip(outs, results, strict=False):
        target[...] = result
    delivered = outs or results
    return delivered if len(delivered) > 1 else delivered[0]


def rounded(exact: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Round float64 values once, to nearest even; too large a value becomes infinite."""
    with np.errstate(over="ignore", invalid="ignore"):
        if dtype.name == "bfloat16" and exact.dtype == np.float64:
            # ml_dtypes goes by way of float32. Making an inexact float32 odd keeps that from rounding twice.
            near = exact.astype(np.float32)
            even_and_inexact = (near != exact) & (near.view(np.uint32) & 1 == 0)
            other = np.nextafter(near, np.where(exact > near, np.float32("inf"), np.float32("-inf")))
            exact = np.where(even_and_inexact, other, near)
        return exact.astype(dtype, copy=False)
