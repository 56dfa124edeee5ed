"""What average pooling divides by."""

from typing import NamedTuple, cast

import numpy as np

from numba_gems.device.declare import ptx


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
