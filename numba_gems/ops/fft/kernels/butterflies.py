"""Short transforms and their twiddle factors, in registers. A complex number is two neighbouring reals."""

import math
from typing import NamedTuple

import numpy as np

from numba_gems.core.dtypes import DTYPES
from numba_gems.core.params import Registers
from numba_gems.device.arithmetic import select, unrolled
from numba_gems.device.declare import device_function
from numba_gems.device.memory import registers

_TAYLOR_TERMS = {"float32": 5, "float64": 9}  # that reach the last bit within an eighth of a turn


class Butterflies(NamedTuple):
    """Both take `(values, radix)`, with a constant radix of 2, 3, 4, 5, 8 or 16."""

    transform: device_function
    twiddle: device_function  # and an angle


@device_function
def multiply(target: Registers, source: Registers, real: float, imaginary: float) -> None:
    a, b = source[0], source[1]
    target[0] = a * real - b * imaginary
    target[1] = a * imaginary + b * real


def _constants(dtype: str, values: list[float]) -> tuple[np.floating, ...]:
    return tuple(map(DTYPES[dtype].type, values))


def _root_finder(dtype: str) -> device_function:
    terms = _TAYLOR_TERMS[dtype]
    series = [(-1) ** (n // 2) * (math.pi / 2) ** n / math.factorial(n) for n in range(2 * terms + 1)]
    sines, cosines = _constants(dtype, series[1::2][::-1]), _constants(dtype, series[::2][::-1])
    half, one, one_and_a_half, two = _constants(dtype, [0.5, 1, 1.5, 2])

    @device_function
    def unit_root(target: Registers, quarters: float, eighths: int) -> None:
        """exp(-i pi/2 quarters), for at most `eighths` of a turn, up to four. The angle is reduced exactly."""
        is_down, is_back = (quarters > half) & (eighths > 1), (quarters > one_and_a_half) & (eighths > 3)
        x = select(is_back, quarters - two, select(is_down, quarters - one, quarters))
        square, sine, cosine = x * x, sines[0], cosines[0]
        for n in unrolled(terms - 1):
            sine = sine * square + sines[n + 1]
        for n in unrolled(terms):
            cosine = cosine * square + cosines[n + 1]
        sine *= x
        target[0] = select(is_back, -cosine, select(is_down, -sine, cosine))
        target[1] = select(is_back, sine, select(is_down, -cosine, -sine))

    return unit_root


def butterflies(dtype: str) -> Butterflies:
    unit_root = _root_finder(dtype)
    # The first half of the 16th roots of unity, then the cube roots and the fifth roots.
    turns = [k / 16 for k in range(8)] + [k / n for n in (3, 5) for k in range(n)]
    cosines = _constants(dtype, [math.cos(2 * math.pi * turn) for turn in turns])
    sines = _constants(dtype, [-math.sin(2 * math.pi * turn) for turn in turns])
    (four,) = _constants(dtype, [4])

    @device_function
    def power_of_two(values: Registers, radix: int) -> None:
        """Stockham's radix-2 steps, whose reordering costs nothing in registers."""
        following = registers(32, dtype)
        for step in unrolled(select(radix == 16, 4, radix // 4 + 1)):
            for i in unrolled(radix // 2):
                turn = i >> step << step
                a, b, total = values + 2 * i, values + 2 * i + radix, following + 2 * (i + turn)
                difference, root = total + (2 << step), turn * 16 // radix
                total[0], total[1] = a[0] + b[0], a[1] + b[1]
                if root == 4:
                    difference[0], difference[1] = a[1] - b[1], b[0] - a[0]
                else:
                    difference[0], difference[1] = a[0] - b[0], a[1] - b[1]
                if root & 3:
                    multiply(difference, difference, cosines[root], sines[root])
            for i in unrolled(2 * radix):
                values[i] = following[i]

    @device_function
    def odd(values: Registers, radix: int) -> None:
        """Outputs k and radix - k share their products. The parts of each number go through the same sums."""
        following = registers(10, dtype)
        for part in unrolled(2):
            following[part] = values[part]
            for k in unrolled(radix // 2):
                following[part] += values[2 * k + 2 + part] + values[2 * (radix - 1 - k) + part]
                even = values[part]
                for n in unrolled(radix // 2):
                    root = 8 + 3 * (radix - 3) // 2 + (k + 1) * (n + 1) % radix
                    low, high = values + 2 * n + 2, values + 2 * (radix - 1 - n)
                    even += cosines[root] * (low[part] + high[part])
                    term = sines[root] * (low[1 - part] - high[1 - part])
                    following[2 * k + 2 + part] = select(n == 0, term, following[2 * k + 2 + part] + term)
                turned = select(part, following[2 * k + 2 + part], -following[2 * k + 2 + part])
                following[2 * k + 2 + part], following[2 * (radix - 1 - k) + part] = even + turned, even - turned
        for i in unrolled(2 * radix):
            values[i] = following[i]

    @device_function
    def transform(values: Registers, radix: int) -> None:
        if radix & 1:
            odd(values, radix)
        else:
            power_of_two(values, radix)

    @device_function
    def twiddle(values: Registers, radix: int, quarters: float) -> None:
        """Multiplies value k by the kth power of `unit_root`. Two powers are computed, and the rest are products."""
        powers = registers(32, dtype)
        unit_root(powers + 2, quarters, (radix + 7) // radix)
        if radix > 5:
            unit_root(powers + 8, four * quarters, 32 // radix)
        for i in unrolled(radix - 1):
            k = i + 1
            part = select(k < 5, k // 2, select(k & 3, k & 3, 4))
            if (k > 1) & ((k != 4) | (radix == 5)):
                multiply(powers + 2 * k, powers + 2 * (k - part), powers[2 * part], powers[2 * part + 1])
            multiply(values + 2 * k, values + 2 * k, powers[2 * k], powers[2 * k + 1])

    return Butterflies(transform, twiddle)
