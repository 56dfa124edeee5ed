"""Checks of arguments, for the references and the kernels alike. Window arithmetic stays out of here."""

import math
import operator
from collections.abc import Sequence
from typing import Any, Protocol

import ml_dtypes
import numpy as np

from . import dlpack
from .errors import ArgumentTypeError, ArgumentValueError

FLOATS = ("float16", "bfloat16", "float32", "float64")
LARGEST_STEP = 2**31 - 1


class Shaped(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def strides(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype: ...


def integer(name: str, value: Any, minimum: int | None = None, maximum: int = 2**63 - 1) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise ArgumentTypeError(f"{name} must be an integer, got {value!r}")
    number = operator.index(value)
    if minimum is not None and number < minimum:
        raise ArgumentValueError(f"{name} must be at least {minimum}, got {number}")
    if number > maximum:
        raise ArgumentValueError(f"{name} must be at most {maximum}, got {number}")
    return number


def is_sequence(value: Any) -> bool:
    return isinstance(value, tuple | list) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _one_per_axis(name: str, value: Any, rank: int, hint: str = "") -> list[Any]:
    items = list(value) if is_sequence(value) else [value]
    if len(items) not in (1, rank):
        raise ArgumentValueError(
            f"{name} must have one entry, or one for each of the {rank} spatial axes{hint}; got {value!r}"
        )
    return items * (rank // len(items))


def per_axis(name: str, value: Any, rank: int, minimum: int = 1) -> tuple[int, ...]:
    return tuple(integer(name, item, minimum, LARGEST_STEP) for item in _one_per_axis(name, value, rank))


def padding_pairs(padding: Any, rank: int) -> tuple[tuple[int, int], ...]:
    pairs = []
    for item in _one_per_axis("padding", padding, rank, ", each an integer or a (before, after) pair"):
        sides = list(item) if is_sequence(item) else [item, item]
        if len(sides) != 2:
            raise ArgumentValueError(f"padding must hold integers or (before, after) pairs, got {padding!r}")
        before, after = (integer("padding", side, 0, LARGEST_STEP) for side in sides)
        pairs.append((before, after))
    return tuple(pairs)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, int | np.integer | np.bool_) or value not in (0, 1):
        raise ArgumentTypeError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def choice(name: str, value: Any, options: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in options:
        raise ArgumentValueError(f"{name} must be one of {', '.join(map(repr, options))}; got {value!r}")
    return value


def named_dtype(name: str, value: Any, options: Sequence[str]) -> np.dtype:
    """Takes a name, a NumPy dtype or scalar type, or a torch dtype."""
    spelled = str(value).removeprefix("torch.")
    if spelled not in options and value is not None:
        try:
            spelled = np.dtype(value).name
        except (TypeError, ValueError):
            spelled = ""
    if spelled not in options:
        raise ArgumentTypeError(f"{name} must be one of {', '.join(options)}; got {value!r}")
    return np.dtype(ml_dtypes.bfloat16 if spelled == "bfloat16" else spelled)


def shape_of(array: Any) -> tuple[int, ...]:
    """Of any kind of operand, before it has been read."""
    if hasattr(array, "shape"):
        return tuple(array.shape)
    if hasattr(array, "__cuda_array_interface__"):
        return tuple(array.__cuda_array_interface__["shape"])
    if hasattr(array, "__dlpack__"):
        return dlpack.export("an operand", array).shape
    return np.shape(array)


def is_integer(array: Shaped) -> bool:
    return array.dtype.kind in "iu"


def real_numbers(name: str, array: Shaped) -> None:
    if array.dtype.name not in FLOATS and not is_integer(array):
        raise ArgumentTypeError(f"{name} must have an integer dtype or one of {', '.join(FLOATS)}; got {array.dtype}")


def floats(name: str, array: Shaped) -> None:
    if array.dtype.name not in FLOATS:
        raise ArgumentTypeError(f"{name} must have one of the dtypes {', '.join(FLOATS)}; got {array.dtype}")


def has_shape(name: str, array: Shaped, shape: Sequence[int]) -> None:
    if array.shape != tuple(shape):
        raise ArgumentValueError(f"{name} must have shape {tuple(shape)}, got {array.shape}")


def fits_in_memory(shape: Sequence[int], dtype: np.dtype) -> None:
    if math.prod(max(n, 1) for n in shape) * dtype.itemsize >= 2**62:
        raise ArgumentValueError(f"a result of shape {tuple(shape)} is too large: the limit is 2**62 bytes")


def suits_result(out: Shaped, shape: Sequence[int], dtype: np.dtype) -> None:
    has_shape("out", out, shape)
    if out.dtype.newbyteorder("=") != dtype.newbyteorder("="):
        raise ArgumentTypeError(f"out must have dtype {dtype}, got {out.dtype}")
    if _overlaps_itself(out):
        raise ArgumentValueError(
            f"out must not hold one element twice, but has shape {out.shape} and strides {out.strides}"
        )


def _overlaps_itself(array: Shaped) -> bool:
    if 0 in array.shape:
        return False
    axes = sorted((abs(stride), n) for n, stride in zip(array.shape, array.strides, strict=True) if n > 1)
    itemsize = reach = array.dtype.itemsize
    for count, (stride, n) in enumerate(axes):
        if stride < reach:  # the axes interleave: ask whether a later slice meets the first
            strides, shape = zip(*axes[:count], strict=True) if count else ((), ())
            first = outline(16, shape, strides, itemsize)
            if np.shares_memory(first, outline(16 + stride, (n - 1, *shape), (stride, *strides), itemsize)):
                return True
        reach += stride * (n - 1)
    return False


class _Interface:
    def __init__(self, **fields: Any) -> None:
        self.__array_interface__ = fields


def outline(address: int, shape: Sequence[int], strides: Sequence[int], itemsize: int) -> np.ndarray:
    """A NumPy array at any address, only for `np.shares_memory`. Reading it would crash."""
    fields = {"shape": tuple(shape), "strides": tuple(strides), "typestr": f"|V{itemsize}"}
    return np.asarray(_Interface(version=3, data=(address, True), **fields))


def out_tuple(out: Any, count: int) -> tuple[Any, ...]:
    """`out` as one array for each of `count` results, or nothing."""
    if out is None:
        return ()
    if count == 1:
        return (out,)
    if not isinstance(out, tuple | list) or len(out) != count:
        raise ArgumentTypeError(f"out must be a tuple of {count} arrays, one for each result; got {type(out).__name__}")
    return tuple(out)
