"""Checks of single arguments, for the parsers."""

import math
import numbers
import operator
import sys
from collections.abc import Sequence
from typing import TypeGuard

import numpy as np

from .dtypes import COMPLEX, FLOATS, ElementType
from .errors import ArgumentTypeError, ArgumentValueError
from .types import Shaped

LARGEST_STEP = 2**31 - 1


def is_symbol(value: object) -> TypeGuard[int]:
    """Whether it is a size that torch's compiler keeps open."""
    return isinstance(value, getattr(sys.modules.get("torch"), "SymInt", ()))


def is_certain(condition: bool) -> bool:
    """False for a condition on symbols. That is settled when the call runs, and its sizes are known."""
    return condition is True


def _as_index(value: object) -> int | None:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        return None
    try:
        return operator.index(value)
    except TypeError:  # arrays have `__index__` whatever their shape and dtype
        return None


def integer(name: str, value: object, minimum: int | None = None, maximum: int = 2**63 - 1) -> int:
    if type(value) is int:
        number = value
    elif is_symbol(value):
        return value
    elif (index := _as_index(value)) is None:
        raise ArgumentTypeError(f"{name} must be an integer, got {value!r}")
    else:
        number = index
    if minimum is not None and number < minimum:
        raise ArgumentValueError(f"{name} must be at least {minimum}, got {number}")
    if number > maximum:
        raise ArgumentValueError(f"{name} must be at most {maximum}, got {number}")
    return number


def unwrapped(value: object) -> object:
    """The number in an array or tensor without axes, which is waited for if it is on a GPU. Anything else as it is."""
    return value.item() if getattr(value, "ndim", None) == 0 and hasattr(value, "item") else value


def _scale(name: str, value: object) -> object:
    if type(value) in (int, float):
        return value
    if getattr(value, "requires_grad", False):
        raise ArgumentTypeError(f"{name} gets no gradient; pass a number, or multiply in torch")
    return unwrapped(value)


def scalar(name: str, value: object) -> float:
    number = _scale(name, value)
    if type(number) in (int, float) or isinstance(number, numbers.Real):
        return float(number)  # type: ignore[arg-type]
    raise ArgumentTypeError(f"{name} must be a real number, got {value!r}")


def complex_scalar(name: str, value: object) -> complex:
    """A real number stays a float."""
    number = _scale(name, value)
    if type(number) in (int, float) or isinstance(number, numbers.Real):
        return scalar(name, number)
    if isinstance(number, complex | np.complexfloating):
        return complex(number)
    raise ArgumentTypeError(f"{name} must be a real or complex number, got {value!r}")


def is_sequence(value: object) -> TypeGuard[Sequence[object]]:
    return isinstance(value, tuple | list) or (isinstance(value, np.ndarray) and value.ndim > 0)


def one_per_axis(name: str, value: object, rank: int, hint: str = "") -> list[object]:
    items = list(value) if is_sequence(value) else [value]
    if len(items) not in (1, rank):
        raise ArgumentValueError(
            f"{name} must have one entry, or one for each of the {rank} spatial axes{hint}; got {value!r}"
        )
    return items * (rank // len(items))


def per_axis(name: str, value: object, rank: int, minimum: int = 1) -> tuple[int, ...]:
    return tuple(integer(name, item, minimum, LARGEST_STEP) for item in one_per_axis(name, value, rank))


def flag(name: str, value: object) -> bool:
    if not isinstance(value, int | np.integer | np.bool_) or value not in (0, 1):
        raise ArgumentTypeError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def choice(name: str, value: object, options: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in options:
        raise ArgumentValueError(f"{name} must be one of {', '.join(map(repr, options))}; got {value!r}")
    return value


def dtype_name(name: str, value: object, options: Sequence[str]) -> str:
    """Takes a name, a NumPy dtype or scalar type, or a torch dtype."""
    spelled = str(value).removeprefix("torch.")
    if spelled not in options and value is not None:
        try:
            spelled = np.dtype(value).name  # type: ignore[call-overload]
        except (TypeError, ValueError):
            spelled = ""
    if spelled not in options:
        raise ArgumentTypeError(f"{name} must be one of {', '.join(options)}; got {value!r}")
    return spelled


def is_integer(array: Shaped) -> bool:
    return array.dtype.kind in "iu"


def is_complex(array: Shaped) -> bool:
    return array.dtype.kind == "c"


def _has_dtype(name: str, array: Shaped, dtypes: Sequence[str], or_integer: bool = False) -> None:
    if array.dtype.name not in dtypes and not (or_integer and is_integer(array)):
        wanted = "an integer dtype or one of" if or_integer else "one of the dtypes"
        raise ArgumentTypeError(f"{name} must have {wanted} {', '.join(dtypes)}; got {array.dtype}")


def any_numbers(name: str, array: Shaped, or_bool: bool = False) -> None:
    _has_dtype(name, array, (*FLOATS, *COMPLEX) + ("bool",) * or_bool, or_integer=True)


def real_numbers(name: str, array: Shaped, or_bool: bool = False) -> None:
    _has_dtype(name, array, FLOATS + ("bool",) * or_bool, or_integer=True)


def floats(name: str, array: Shaped) -> None:
    _has_dtype(name, array, FLOATS)


def floats_or_complex(name: str, array: Shaped) -> None:
    _has_dtype(name, array, (*FLOATS, *COMPLEX))


def has_shape(name: str, array: Shaped, shape: Sequence[int]) -> None:
    if array.shape != tuple(shape):
        raise ArgumentValueError(f"{name} must have shape {tuple(shape)}, got {array.shape}")


def fits_in_memory(shape: Sequence[int], dtype: ElementType) -> None:
    if math.prod(max(n, 1) for n in shape) * dtype.itemsize >= 2**62:
        raise ArgumentValueError(f"a result of shape {tuple(shape)} is too large: the limit is 2**62 bytes")


def _native(dtype: ElementType) -> ElementType:
    return dtype.newbyteorder("=") if isinstance(dtype, np.dtype) else dtype


def suits_result(out: Shaped, shape: Sequence[int], dtype: ElementType) -> None:
    has_shape("out", out, shape)
    if _native(out.dtype) != _native(dtype):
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
    def __init__(self, **fields: object) -> None:
        self.__array_interface__ = fields


def outline(address: int, shape: Sequence[int], strides: Sequence[int], itemsize: int) -> np.ndarray:
    """A NumPy array at any address, only for `np.shares_memory`. Reading it would crash."""
    fields = {"shape": tuple(shape), "strides": tuple(strides), "typestr": f"|V{itemsize}"}
    return np.asarray(_Interface(version=3, data=(address, True), **fields))


def out_tuple(out: object) -> tuple[object, ...]:
    """No operation writes more than two results."""
    return tuple(out) if isinstance(out, (tuple, list)) and len(out) == 2 else (out,)


def out_count(outs: Sequence[object], results: int) -> None:
    if outs and len(outs) != results:
        wanted = "one array" if results == 1 else f"a tuple of {results} arrays, one for each result"
        raise ArgumentTypeError(f"out must be {wanted}; got {len(outs)}")
