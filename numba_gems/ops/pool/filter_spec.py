"""The arguments of SciPy's maximum, minimum and uniform filters, checked and named."""

import math
import numbers
from dataclasses import dataclass
from typing import Generic, Literal, NamedTuple

import numpy as np

from numba_gems.core import checks
from numba_gems.core import filter_arguments as arguments
from numba_gems.core.boundary import Mode, store_truncated
from numba_gems.core.errors import ArgumentRuntimeError, ArgumentTypeError, ArgumentValueError
from numba_gems.core.filter_arguments import Output
from numba_gems.core.op import Result, Spec
from numba_gems.core.types import OperandT, Shaped

Statistic = Literal["maximum", "minimum", "mean"]


class Side(NamedTuple):
    """A window along one axis."""

    axis: int
    kernel: int
    before: int
    mode: Mode


@dataclass(frozen=True)
class FilterSpec(Spec, Generic[OperandT]):
    input: OperandT
    statistic: Statistic
    sides: tuple[Side, ...]  # those longer than 1
    cval: complex
    result: Result

    @property
    def results(self) -> tuple[Result, ...]:
        return (self.result,)


@dataclass(frozen=True)
class FootprintSpec(FilterSpec[OperandT]):
    footprint: OperandT  # without its axes of length 1, it has those of `sides`


def exact_fill(statistic: Statistic, cval: float, dtype: np.dtype) -> float | None:
    """A value of `dtype` that gives the same extrema as `cval`, or None if there is none."""
    if dtype.kind not in "biu":
        return cval
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    fill = max(cval, low) if statistic == "maximum" else min(cval, high)  # if it always loses, so does that
    return int(fill) if low <= fill <= high else None


def _result(input: Shaped, statistic: Statistic, output: Output) -> Result:
    is_complex = checks.is_complex(input)
    if is_complex and statistic != "mean":
        raise ArgumentTypeError(f"input must be real, since complex numbers have no {statistic}; got {input.dtype}")
    result = arguments.result(input, output, is_complex)
    if result.dtype.kind == "c" and not is_complex:
        raise ArgumentRuntimeError(f"output must have a real dtype, since the input has; got {result.dtype}")
    return result


def _length(size: object) -> int:
    number = checks.unwrapped(size)
    if not isinstance(number, numbers.Real) or not math.isfinite(number):
        raise ArgumentTypeError(f"size must be an integer, or one for each axis; got {size!r}")
    return math.trunc(float(number))


def _side(input: Shaped, statistic: Statistic, axis: int, kernel: int, origin: object, mode: object) -> Side:
    before = arguments.before(origin, kernel)
    if statistic != "mean":  # beyond a whole period, a window meets nothing new
        before, after = (min(reach, 2 * input.shape[axis]) for reach in (before, kernel - 1 - before))
        kernel = before + 1 + after
    elif kernel > (most := 2 * (input.shape[axis] + arguments.MOST_REACH)):
        raise ArgumentValueError(f"size must be at most {most} along an axis of {input.shape[axis]}, got {kernel}")
    return Side(axis, kernel, before, arguments.mode(mode))


def _box(
    input: OperandT, statistic: Statistic, sides: list[Side], cval: object, result: Result
) -> FilterSpec[OperandT]:
    fill, longer = arguments.cval(cval, input), tuple(side for side in sides if side.kernel > 1)
    if not longer and not checks.is_complex(input):  # a copy, which as a sum would round large integers
        statistic = "maximum"
    return FilterSpec(input, statistic, longer, fill if any(s.mode is Mode.CONSTANT for s in longer) else 0.0, result)


def box_filter(
    input: OperandT,
    statistic: Statistic,
    size: object,
    mode: object,
    cval: object,
    origin: object,
    axes: object,
    output: Output,
) -> FilterSpec[OperandT]:
    """As in SciPy, an axis whose size is at most 1 is skipped, with its mode and origin."""
    result, chosen = _result(input, statistic, output), arguments.axes(axes, len(input.shape))
    given = {"size": size, "origin": origin, "mode": mode}
    sizes, origins, modes = (arguments.one_per_axis(name, value, len(chosen)) for name, value in given.items())
    each = zip(chosen, map(_length, sizes), origins, modes, strict=True)
    return _box(input, statistic, [_side(input, statistic, *side) for side in each if side[1] > 1], cval, result)


def box_filter_1d(
    input: OperandT,
    statistic: Statistic,
    size: object,
    mode: object,
    cval: object,
    origin: object,
    axis: object,
    output: Output,
) -> FilterSpec[OperandT]:
    result, number = _result(input, statistic, output), arguments.axis(axis, len(input.shape))
    if (kernel := _length(size)) < 1:
        raise ArgumentRuntimeError(f"size must be at least 1, got {size!r}")
    if not isinstance(checks.unwrapped(size), numbers.Integral):
        raise ArgumentTypeError(f"size must be an integer, got {size!r}")
    return _box(input, statistic, [_side(input, statistic, number, kernel, origin, mode)], cval, result)


def _as_an_element(cval: float, dtype: np.dtype) -> float:
    """Under a footprint, SciPy first casts `cval` to the input's type."""
    if dtype.kind in "biu" and math.isinf(cval):  # C leaves this cast undefined, and the caller wants it to lose
        return cval
    element = np.empty(1, dtype)
    store_truncated(np.array([cval]), element)
    return float(element[0])


def footprint_filter(
    input: OperandT,
    footprint: OperandT,
    statistic: Statistic,
    mode: object,
    cval: object,
    origin: object,
    axes: object,
    output: Output,
) -> FootprintSpec[OperandT]:
    result, chosen = _result(input, statistic, output), arguments.axes(axes, len(input.shape))
    if len(footprint.shape) != len(chosen):
        raise ArgumentRuntimeError(f"footprint must have {len(chosen)} axes, got shape {tuple(footprint.shape)}")
    origins = arguments.one_per_axis("origin", origin, len(chosen))
    # SciPy lays the footprint on the axes in rising order, and gives them their origins only if it skips an axis.
    if len(chosen) < len(input.shape):
        origins = [origins[chosen.index(axis)] for axis in sorted(chosen)]
    befores = list(map(arguments.before, origins, footprint.shape))
    if arguments.is_iterable(mode):
        raise ArgumentRuntimeError(f"mode must be one name where footprint is not a full box, got {mode!r}")
    extension, each = arguments.mode(mode), zip(sorted(chosen), footprint.shape, befores, strict=True)
    sides = tuple(Side(axis, kernel, before, extension) for axis, kernel, before in each if kernel > 1)
    if len(sides) > arguments.MOST_FILTERED_AXES:
        raise ArgumentValueError(
            f"a footprint that is not a full box may span {arguments.MOST_FILTERED_AXES} axes at most, "
            f"got shape {tuple(footprint.shape)}"
        )
    fill = _as_an_element(arguments.cval(cval, input).real, arguments.element_type("input", input.dtype))
    return FootprintSpec(input, statistic, sides, fill if extension is Mode.CONSTANT else 0.0, result, footprint)
