"""Extrema and sums of values whose order does not matter, and the windows of a chunk in registers."""

import functools
from typing import cast

import numpy as np

from numba_gems.core.dtypes import compute_type, is_float
from numba_gems.core.gpu import Feature
from numba_gems.core.params import Registers
from numba_gems.device.arithmetic import i32, select, unrolled
from numba_gems.device.declare import Declared, device_function, if_supported, ptx
from numba_gems.device.memory import registers

from .sliding_layout import SlidingOp


def identity_of(op: SlidingOp, dtype: str) -> float:
    """The value that changes no window."""
    if is_float(dtype):
        value = 0 if op.is_sum else np.inf if op is SlidingOp.MIN else -np.inf
        return cast(float, np.dtype(compute_type(dtype)).type(value))
    return 0 if op.is_sum else int(np.iinfo(dtype).max if op is SlidingOp.MIN else np.iinfo(dtype).min)


@functools.cache
def combiner(op: SlidingOp, value_type: str) -> Declared:
    """A NaN wins. Of two zeros either may, so pooling, which keeps the first, does not use this for floats."""
    is_minimum, name = op is SlidingOp.MIN, "min" if op is SlidingOp.MIN else "max"

    def extremum(first: float, second: float) -> float:
        wins = second < first if is_minimum else second > first
        return select(wins | (second != second), second, first)

    if op.is_sum:
        return device_function(lambda first, second: first + second)
    if value_type != "float32":
        return device_function(extremum)
    without_nan = (
        f"{{ .reg .pred p; .reg .f32 t; setp.nan.f32 p, $first, $second; {name}.f32 t, $first, $second;"
        " selp.f32 $result, 0f7FFFFFFF, t, p; }"
    )
    text = if_supported(Feature.MAX_NAN, f"{name}.NaN.f32 $result, $first, $second;", without_nan)
    return ptx(text, pure=True, result="f", first="f", second="f")(extremum)


def chunk_slider(op: SlidingOp, value_type: str, chunk: int, lines: int, read: device_function) -> device_function:
    """`read(values, source, first, count)` gets up to `chunk` positions of each of `lines`, which are innermost."""
    combine, identity, held, both = (
        combiner(op, value_type),
        identity_of(op, value_type),
        chunk * lines,
        2 * chunk * lines,
    )

    @device_function
    def add_taps(values: Registers, kernel: int) -> None:
        """Each length has code of its own, which works in place."""
        for length in unrolled(chunk):
            if (length > 1) & (kernel == length):
                for i in unrolled(held):
                    for tap in unrolled(chunk - 2):
                        if tap + 1 < length:
                            values[i] = combine(values[i], values[i + (tap + 1) * lines])

    @device_function
    def slide(windows: Registers, source: object, kernel: int) -> None:
        """The windows that start in a chunk. A long one is a suffix of it, what all have in common, and a prefix."""
        values, common = registers(both, value_type), registers(lines, value_type)
        later = values + held
        read(values, source, i32(0), i32(chunk))
        for line in unrolled(lines):
            common[line] = identity
        for first in range(i32(chunk), kernel, chunk):
            count = min(kernel - first, chunk)
            read(later, source, first, count)
            for position in unrolled(chunk):
                if position < count:
                    for line in unrolled(lines):
                        common[line] = combine(common[line], later[position * lines + line])
        read(later, source, max(kernel, chunk), min(kernel, chunk) - 1)
        if kernel < chunk:
            add_taps(values, kernel)
        else:
            for back in unrolled(held - lines):
                i = held - lines - 1 - back
                values[i] = combine(values[i], values[i + lines])
            for i in unrolled(held):
                if i >= lines:
                    common[i % lines] = combine(common[i % lines], later[i - lines])
                values[i] = combine(values[i], common[i % lines])
        for i in unrolled(held):
            windows[i] = values[i]

    return slide
