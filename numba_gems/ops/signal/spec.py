"""The arguments of `numba_gems.signal`, checked and named. Shapes, dtypes and the classes of errors are SciPy's."""

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, get_args

import numpy as np

from numba_gems.core import checks, filter_arguments
from numba_gems.core.errors import ArgumentTypeError, ArgumentValueError
from numba_gems.core.filter_arguments import FILTER_TYPES, MOST_FILTERED_AXES, memory_order
from numba_gems.core.op import Result, Spec
from numba_gems.core.types import ConvolveMode, Method, OperandT, Shape, Shaped


@dataclass(frozen=True)
class ConvolveSpec(Spec, Generic[OperandT]):
    """The result is a box of the full convolution. Along the axes that are not listed, the operands broadcast."""

    in1: OperandT
    in2: OperandT
    axes: Shape
    starts: Shape
    result: Result
    method: str
    correlates: bool = False  # in2 is reversed and conjugated

    @property
    def results(self) -> tuple[Result, ...]:
        return (self.result,)

    @property
    def commutes(self) -> bool:
        """Whether a direct correlation takes in1 as its weights."""
        first, second = ((_span(a) > MOST_FILTERED_AXES, math.prod(a.shape)) for a in (self.in1, self.in2))
        return first < second

    @property
    def is_integer(self) -> bool:
        return self.result.dtype.kind in "biu"

    @property
    def value_type(self) -> str:
        """The real type to compute in. It follows the operands, so it may be narrower than the result."""
        promoted = _promoted(*(_dtype("", array) for array in (self.in1, self.in2)))
        return "float64" if promoted.kind in "biu" else filter_arguments.accumulator_type(promoted)


@dataclass(frozen=True)
class ResampleSpec(Spec, Generic[OperandT]):
    x: OperandT
    h: OperandT
    up: int
    down: int
    axis: int
    cval: complex
    result: Result

    @property
    def results(self) -> tuple[Result, ...]:
        return (self.result,)


def _dtype(name: str, array: Shaped) -> np.dtype:
    if array.dtype.name not in FILTER_TYPES:
        raise ArgumentTypeError(f"{name} must have one of the dtypes {', '.join(FILTER_TYPES)}; got {array.dtype}")
    return FILTER_TYPES[array.dtype.name]


def _promoted(*dtypes: np.dtype) -> np.dtype:
    """NumPy's rule, by which bfloat16 beside another type counts as float32."""
    if len(set(dtypes)) == 1:
        return dtypes[0]
    return np.result_type(*(np.float32 if dtype.kind == "V" else dtype for dtype in dtypes))


def _operand_types(in1: Shaped, in2: Shaped) -> tuple[np.dtype, np.dtype]:
    if len(in1.shape) != len(in2.shape):
        raise ArgumentValueError(f"in1 and in2 must have the same number of axes, got {in1.shape} and {in2.shape}")
    return _dtype("in1", in1), _dtype("in2", in2)


def _box(in1: Shaped, in2: Shaped, mode: object, axes: Sequence[int]) -> tuple[Shape, Shape]:
    """Where the result begins in the full convolution, and its shape."""
    mode, sizes = checks.choice("mode", mode, get_args(ConvolveMode)), list(zip(in1.shape, in2.shape, strict=True))
    if any(n != k and min(n, k) > 1 for axis, (n, k) in enumerate(sizes) if axis not in axes):
        raise ArgumentValueError(f"in1 and in2 must broadcast outside `axes`, got {in1.shape} and {in2.shape}")
    if mode == "valid" and len({sizes[a][0] > sizes[a][1] for a in axes if sizes[a][0] != sizes[a][1]}) > 1:
        raise ArgumentValueError(
            f"in mode 'valid', one operand must be at least as long as the other along every axis; got {in1.shape} "
            f"and {in2.shape}"
        )
    full = [n + k - 1 if axis in axes else max(n, k) for axis, (n, k) in enumerate(sizes)]
    valid = [abs(n - k) + 1 if axis in axes else max(n, k) for axis, (n, k) in enumerate(sizes)]
    shape = {"full": tuple(full), "same": in1.shape, "valid": tuple(valid)}[mode]
    return tuple((whole - n) // 2 for whole, n in zip(full, shape, strict=True)), shape


def _order(in1: Shaped, in2: Shaped) -> Shape:
    return memory_order(max(in1, in2, key=lambda array: math.prod(array.shape)))


def _span(array: Shaped) -> int:
    return sum(n > 1 for n in array.shape)


def _refuse_too_many(count: int, in1: Shaped, in2: Shaped) -> None:
    if count > MOST_FILTERED_AXES:
        raise ArgumentValueError(
            f"a convolution spans at most {MOST_FILTERED_AXES} axes, but that of {in1.shape} and {in2.shape} "
            f"spans {count}"
        )


def _axes(value: object, ndim: int) -> Shape:
    try:
        axes = filter_arguments.axes(value, ndim)
    except ArgumentTypeError:
        raise ArgumentValueError(f"axes must be an integer, several of them or None; got {value!r}") from None
    if ndim and not axes:
        raise ArgumentValueError("axes must not be empty")
    return axes


def fftconvolve(in1: OperandT, in2: OperandT, mode: object, axes: object) -> ConvolveSpec[OperandT]:
    dtypes = _operand_types(in1, in2)
    if 0 in in1.shape + in2.shape:
        return ConvolveSpec(in1, in2, (), (), Result((0,), np.dtype(float)), "fft")
    transformed = tuple(a for a in _axes(axes, len(in1.shape)) if min(in1.shape[a], in2.shape[a]) > 1)
    _refuse_too_many(len(transformed), in1, in2)
    starts, shape = _box(in1, in2, mode, transformed)
    if transformed:  # otherwise SciPy only multiplies, and integers stay
        dtype = _promoted(np.dtype(np.float32), *(np.dtype(float) if each.kind in "biu" else each for each in dtypes))
    else:
        dtype = _promoted(*dtypes)
    return ConvolveSpec(in1, in2, transformed, starts, Result(shape, dtype, _order(in1, in2)), "fft")


def convolve(in1: OperandT, in2: OperandT, mode: object, method: object, correlates: bool) -> ConvolveSpec[OperandT]:
    dtype, method = _promoted(*_operand_types(in1, in2)), checks.choice("method", method, get_args(Method))
    if 0 in in1.shape + in2.shape:
        raise ArgumentValueError(f"in1 and in2 must not be empty, got {in1.shape} and {in2.shape}")
    starts, shape = _box(in1, in2, mode, range(len(in1.shape)))
    axes = tuple(a for a, sizes in enumerate(zip(in1.shape, in2.shape, strict=True)) if min(sizes) > 1)
    _refuse_too_many(len(axes), in1, in2)
    direct_span = min(_span(in1), _span(in2))
    if method == "direct":
        _refuse_too_many(direct_span, in1, in2)
    elif direct_span > MOST_FILTERED_AXES:
        method = "fft"
    return ConvolveSpec(in1, in2, axes, starts, Result(shape, dtype, _order(in1, in2)), method, correlates)


def _factor(name: str, value: object) -> int:
    """SciPy truncates a float."""
    number = checks.unwrapped(value)
    if isinstance(number, numbers.Real):
        if not math.isfinite(number):
            raise ArgumentValueError(f"{name} must be finite, got {value!r}")
        number = math.trunc(number)
    return checks.integer(name, number, 1, checks.LARGEST_STEP)


def upfirdn(
    x: OperandT, h: OperandT, up: object, down: object, axis: object, mode: object, cval: object
) -> ResampleSpec[OperandT]:
    if len(h.shape) != 1 or h.shape[0] == 0:
        raise ArgumentValueError(f"h must have one axis, and at least one tap; got shape {h.shape}")
    filter_arguments.refuse_vast("h", h)
    dtype = _promoted(_dtype("x", x), _dtype("h", h), np.dtype(np.float32))
    up, down, axis = _factor("up", up), _factor("down", down), filter_arguments.axis(axis, len(x.shape))
    checks.choice("mode", mode.lower() if isinstance(mode, str) else mode, ["constant"])
    fill = checks.unwrapped(cval)
    if not isinstance(fill, numbers.Complex if dtype.kind == "c" else numbers.Real):
        raise ArgumentTypeError(f"cval must be a number that fits the result's dtype {dtype}, got {cval!r}")
    outputs = ((x.shape[axis] - 1) * up + h.shape[0] - 1) // down + 1
    if outputs < 0:
        raise ArgumentValueError(f"x is empty along axis {axis}, which leaves a negative length for the result")
    shape = (*x.shape[:axis], outputs, *x.shape[axis + 1 :])
    return ResampleSpec(x, h, up, down, axis, complex(fill), Result(shape, dtype, memory_order(x)))
