"""What average pooling divides by."""

from typing import NamedTuple, cast

import numpy as np

from numba_gems.device.declare import device_function, ptx


class AvgDivisor(NamedTuple):
    """A window's sum is divided by `override` or, if that is 0, by how many of its taps lie from `low` to `high`."""

    override: float
    low: tuple[int, ...]
    high: tuple[int, ...]


def in_accumulator_type(value: float, accumulator_type: str) -> float:
    return cast(float, np.dtype(accumulator_type).type(value))


@ptx("rcp.approx.ftz.f32 $result, $count;", pure=True, result="f", count="f")
def rough_reciprocal(count: float) -> float:
    return 1 / count


@ptx(
    "{ .reg .f32 q, e; .reg .pred p; mul.rn.f32 q, $value, $reciprocal; neg.f32 e, q; fma.rn.f32 e, e, $count, $value;"
    " setp.num.f32 p, e, e; @p fma.rn.f32 q, e, $reciprocal, q; mov.f32 $result, q; }",
    pure=True,
    result="f",
    value="f",
    count="f",
    reciprocal="f",
)
def _refined_quotient(value: float, count: float, reciprocal: float) -> float:
    """One Newton step makes exact quotients exact. div.rn would branch, for operands that a count never is."""
    return value / count


@device_function
def _divided_by_count(value: float, count: float) -> float:
    return _refined_quotient(value, count, rough_reciprocal(count))


@device_function
def _divided(value: float, count: float) -> float:
    return value / count


def quotient_by_count(value_type: str) -> device_function:
    return _divided_by_count if value_type == "float32" else _divided
