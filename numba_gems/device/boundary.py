"""What SciPy's filters do at an array's ends, and to a result that is stored as an integer."""

import functools
import math

from numba_gems.core.boundary import Boundary
from numba_gems.core.dtypes import DTYPES, is_float

from .arithmetic import divide, inside, select
from .declare import Assembly, device_function, ptx


@device_function
def source_index(position: int, boundary: Boundary) -> int:
    """The element that any `position` shows, or -1 for the constant. It has no branch, and 14 instructions."""
    size, is_before = boundary.size, position < 0
    distance = select(is_before, -1 - position, max(position - size, 0))
    turned = divide(distance + boundary.skipped, boundary.period)[1]
    depth = min(turned, boundary.fold - turned)
    beyond = select(is_before ^ (boundary.wraps != 0), depth, size - 1 - depth)
    return select(inside(position, size), position, beyond | -boundary.is_constant)


def _towards_zero(given: str, wanted: str) -> Assembly:
    bits = int(wanted[1:])
    low, high = (0, 2**bits - 1) if wanted[0] == "u" else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
    source, letter = ("f32", "f") if given == "float32" else ("f64", "d")

    @ptx(f"cvt.rzi.{wanted}.{source} $result, $value;", pure=True, result="r" if bits == 32 else "l", value=letter)
    def towards_zero(value: float) -> int:
        return 0 if math.isnan(value) else int(min(max(float(value), low), high))

    return towards_zero


@functools.cache
def truncator(accumulator_type: str, dtype: str) -> device_function:
    """A float as `pointer[i] = ...` must get it, to store what `core.boundary.store_truncated` does.

    For "bool", the pointer is to uint8.
    """
    if is_float(dtype):
        return device_function(lambda value: value)
    if not is_float(accumulator_type):
        return device_function((lambda value: select(value != 0, 1, 0)) if dtype == "bool" else lambda value: value)
    signed = _towards_zero(accumulator_type, "s32" if dtype == "bool" or DTYPES[dtype].itemsize < 4 else "s64")
    if dtype == "bool":
        return device_function(lambda value: min(signed(value) & 255, 1))
    if dtype == "uint64":
        unsigned = _towards_zero(accumulator_type, "u64")
        return device_function(lambda value: select(value < 0, signed(value), unsigned(value)))
    return device_function(lambda value: signed(value))
