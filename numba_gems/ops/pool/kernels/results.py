"""What a window is reduced to, and how its sum becomes a mean of the result's dtype."""

import functools
import math
from typing import NamedTuple

import numpy as np

from numba_gems.core.dtypes import DTYPES, TABLE
from numba_gems.core.params import Registers
from numba_gems.device.arithmetic import select, unrolled
from numba_gems.device.declare import Assembly, device_function, ptx
from numba_gems.device.memory import registers


class Reduction(NamedTuple):
    accumulator_type: str
    quotient_type: str = ""  # in which a sum is divided; a maximum has none
    rounded_type: str = ""  # the dtype of an integer mean
    with_indices: bool = False

    @property
    def finds_max(self) -> bool:
        return not self.quotient_type

    @property
    def result_type(self) -> str:
        """Holds a result until it is stored."""
        if self.rounded_type:
            return "int64" if DTYPES[self.rounded_type].itemsize == 8 else "int32"
        return self.quotient_type or self.accumulator_type


@functools.cache
def rounder(source: str, target: str) -> Assembly:
    limits = np.iinfo(target)
    word, letter = (64, "l") if limits.bits == 64 else (32, "r")

    @ptx(
        f"{{ .reg .pred p; setp.nan.{TABLE[source].ptx} p, $value, $value;"
        f" cvt.rni.{TABLE[target].ptx}.{TABLE[source].ptx} $result, $value; @p mov.b{word} $result, 0; }}",
        pure=True,
        result=letter,
        value="f" if source == "float32" else "d",
    )
    def rounded(value: float) -> int:
        """To nearest even, and saturated. NaN becomes 0."""
        return 0 if math.isnan(value) else round(min(max(float(value), limits.min), limits.max))

    return rounded


def finisher(reduction: Reduction, count: int) -> device_function:
    finds_max, quotient_type = reduction.finds_max, reduction.quotient_type or "float32"
    rounds, zero = bool(reduction.rounded_type), np.dtype(quotient_type).type(0)
    rounded = rounder(quotient_type, reduction.rounded_type or "int32")

    @device_function
    def finish(results: Registers, totals: Registers, taps: int, override: float) -> None:
        """A sum is divided by `override` or, if that is 0, by `taps`."""
        terms = registers(2, quotient_type)
        for i in unrolled(count):
            if finds_max:
                results[i] = totals[i]
            else:
                terms[0], terms[1] = totals[i], taps
                mean = terms[0] / select(override != zero, override, terms[1])
                if rounds:
                    results[i] = rounded(mean)
                else:
                    results[i] = mean

    return finish
