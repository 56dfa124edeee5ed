"""The arguments that `ndimage`'s filters share. Their errors have the classes of SciPy's."""

import math
import numbers
import warnings
from collections.abc import Iterable
from typing import TypeAlias

import numpy as np

from . import checks
from .boundary import Mode
from .dtypes import DTYPES, ElementType
from .errors import ArgumentAxisError, ArgumentRuntimeError, ArgumentTypeError, ArgumentValueError
from .op import Result
from .types import Shape, Shaped

FILTER_TYPES = {"bool": np.dtype(bool)} | DTYPES
MOST_FILTERED_AXES = 3  # of a filter that is not separable
MOST_REACH = 2**21  # of a filter that is given by its size, whose taps or padding must be made
_MODES = {mode.value: mode for mode in Mode} | {
    "grid-mirror": Mode.REFLECT,
    "grid-wrap": Mode.WRAP,
    "grid-constant": Mode.CONSTANT,
}

# The caller's `output`: its dtype's name, its shape if it is an array, and whether it may be made complex.
Output: TypeAlias = tuple[str, Shape | None, bool] | None


def is_iterable(value: object) -> bool:
    return not isinstance(value, str) and np.iterable(value)


def one_per_axis(name: str, value: object, count: int) -> list[object]:
    if not is_iterable(value):
        return [value] * count
    assert isinstance(value, Iterable)
    if len(items := list(value)) != count:
        raise ArgumentRuntimeError(f"{name} must be one value, or one for each of the {count} axes; got {value!r}")
    return items


def axis(value: object, ndim: int) -> int:
    number = checks.integer("axis", value)
    if not -ndim <= number < ndim:
        raise ArgumentAxisError(number, ndim)
    return number % ndim


def axes(value: object, ndim: int) -> tuple[int, ...]:
    """In the caller's order, which is that of the other arguments' entries."""
    if value is None:
        return tuple(range(ndim))
    if not isinstance(value, Iterable | numbers.Number):
        raise ArgumentValueError(f"axes must be an integer, several of them or None; got {value!r}")
    found = tuple(axis(each, ndim) for each in (value if np.iterable(value) else [value]))
    if len(set(found)) < len(found):
        raise ArgumentValueError(f"axes must be unique, got {value!r}")
    return found


def mode(value: object) -> Mode:
    if not isinstance(value, str) or value not in _MODES:
        raise ArgumentRuntimeError(f"mode must be one of {', '.join(map(repr, _MODES))}; got {value!r}")
    return _MODES[value]


def modes(value: object, count: int) -> list[Mode]:
    """For a separable filter."""
    return [mode(each) for each in one_per_axis("mode", value, count)]


def cval(value: object, input: Shaped) -> complex:
    """A float, unless the input is complex."""
    number = checks.unwrapped(value)
    if isinstance(number, numbers.Real):
        return float(number)
    if not isinstance(number, numbers.Complex):
        raise ArgumentTypeError(f"cval must be a number, got {value!r}")
    if not checks.is_complex(input):
        raise ArgumentValueError(f"cval must be real, since the input is; got {value!r}")
    return complex(number)


def before(origin: object, length: int) -> int:
    """How many of a window's `length` positions lie before its result."""
    shift = checks.integer("origin", origin)
    if not 0 <= length // 2 + shift < length:
        raise ArgumentValueError(
            f"origin must be from {-(length // 2)} to {(length - 1) // 2} for a filter of {length}, got {shift}"
        )
    return length // 2 + shift


def refuse_vast(name: str, weights: Shaped) -> None:
    """A broadcast array takes no memory until a filter copies it."""
    if (count := math.prod(weights.shape)) > checks.LARGEST_STEP:
        raise ArgumentValueError(f"{name} must have at most {checks.LARGEST_STEP} elements, got {count}")


def element_type(name: str, dtype: ElementType | str) -> np.dtype:
    """In the machine's byte order."""
    if (found := FILTER_TYPES.get(dtype if isinstance(dtype, str) else dtype.name)) is None:
        raise ArgumentRuntimeError(f"{name} must have one of the dtypes {', '.join(FILTER_TYPES)}; got {dtype}")
    return found


def memory_order(array: Shaped) -> Shape:
    """Its axes from outermost to innermost. One that is broadcast, or has one element, stays behind its neighbour."""
    steps, step = [], float("inf")
    for n, stride in zip(array.shape, array.strides, strict=True):
        steps.append(step := abs(stride) if n > 1 and stride else step)
    return tuple(sorted(range(len(steps)), key=lambda axis: -steps[axis]))


def result(input: Shaped, output: Output, is_complex: bool = False) -> Result:
    """It has the input's shape, and the order of its axes in memory."""
    dtype = element_type("input", input.dtype)
    name, shape, may_promote = output or (dtype.name, None, True)
    if shape is not None and tuple(shape) != input.shape:
        raise ArgumentRuntimeError(f"output must have the input's shape {input.shape}, got {tuple(shape)}")
    dtype = element_type("output", name)
    if is_complex and dtype.kind != "c":
        if not may_promote:
            raise ArgumentRuntimeError(f"output must have a complex dtype, got {dtype}")
        if output:
            warnings.warn(f"the result is complex, so output={dtype} is promoted", stacklevel=2)
        dtype = np.promote_types(np.float32 if dtype.kind == "V" else dtype, np.complex64)
    return Result(input.shape, dtype, memory_order(input))


def accumulator_type(*dtypes: ElementType) -> str:
    """float32 if that holds every value of `dtypes`, or of their real parts, and otherwise float64."""
    widest = {"c": 8, "i": 2, "u": 2}
    return "float32" if all(dtype.itemsize <= widest.get(dtype.kind, 4) for dtype in dtypes) else "float64"
