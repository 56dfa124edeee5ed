"""The activations, each a device function of a value and its two parameters. All pass NaN on."""

import math
from collections.abc import Callable

import numpy as np

from numba_gems.core import ieee_function
from numba_gems.core.gpu import Feature
from numba_gems.core.user_function import UserFunction
from numba_gems.device.arithmetic import f32, select, unrolled
from numba_gems.device.declare import device_function, if_supported, ptx


@ptx(
    "{ .reg .f32 t; mul.f32 t, $x, 0fBFB8AA3B; ex2.approx.ftz.f32 t, t; add.f32 t, t, 0f3F800000;"
    " rcp.approx.ftz.f32 $result, t; }",
    pure=True,
    result="f",
    x="f",
)
def _sigmoid32(x: float) -> float:
    return 1 / (1 + np.exp(-x))


@ptx(
    if_supported(
        Feature.MAX_NAN,
        "max.NaN.f32 $result, $x, $low;",
        "{ .reg .pred p; setp.lt.f32 p, $x, $low; selp.f32 $result, $low, $x, p; }",
    ),
    pure=True,
    result="f",
    x="f",
    low="f",
)
def _at_least(x: float, low: float) -> float:
    return low if x < low else x


@device_function
def _sigmoid64(x: float) -> float:
    small = math.exp(-abs(x))
    return select(x < 0, small, 1.0) / (1 + small)


@ptx("ex2.approx.ftz.f32 $result, $x;", pure=True, result="f", x="f")
def _exp2(x: float) -> float:
    return np.exp2(x)


@ptx("tanh.approx.f32 $result, $x;", pure=True, result="f", x="f")
def _coarse_tanh(x: float) -> float:
    return np.tanh(x)


def _gelu_from(*coefficients: float) -> device_function:
    """From a minimax fit of log2 of the normal distribution's tail, which takes a third of erf's time."""
    tail, degree = tuple(map(np.float32, coefficients)), len(coefficients) - 1

    @device_function
    def gelu(x: float) -> float:
        distance, logarithm = min(abs(x), f32(16)), tail[0]
        for i in unrolled(degree):
            logarithm = logarithm * distance + tail[i + 1]
        return _at_least(x, f32(0)) - distance * _exp2(logarithm)

    return gelu


_gelu32 = _gelu_from(  # within 3e-7
    -2.89671153e-7, 3.32743275e-5, -7.40929442e-4, 7.93086465e-3, -0.0531248078, -0.459005194, -1.15112599, -1
)
_coarse_gelu = _gelu_from(  # within a fifth of float16's spacing
    -3.20407528e-4, 5.82607712e-3, -0.0482321087, -0.464130488, -1.14916853, -1.00012237
)


@device_function
def _gelu64(x: float) -> float:
    return 0.5 * x * math.erfc(-x * math.sqrt(0.5))


class _user_activation(device_function):
    """The simulator runs it with a GPU's arithmetic, which never raises."""

    def __call__(self, *args: object) -> float:
        return ieee_function.apply(self.body, np.array(args))[0]


def activation_function(kind: str | UserFunction | None, dtype: str, for_16_bits: bool = False) -> device_function:
    number = np.dtype(dtype).type  # a plain Python float would make the arithmetic float64
    zero, three, six, sixth = map(number, (0, 3, 6, 1 / 6))
    sigmoid, gelu = (
        (_sigmoid64, _gelu64) if dtype == "float64" else (_sigmoid32, _coarse_gelu if for_16_bits else _gelu32)
    )
    tanh = _coarse_tanh if for_16_bits else math.tanh
    at_least = device_function(lambda x, low: select(x < low, low, x)) if dtype == "float64" else _at_least
    if isinstance(kind, UserFunction):
        own = _user_activation(kind.function)
        return device_function(lambda x, _, __: number(own(x)))

    @device_function
    def clamp(x: float, low: float, high: float) -> float:
        return at_least(select(x > high, high, x), low)

    named: dict[str | None, Callable[[float, float, float], float]] = {
        None: lambda x, _, __: x,
        "relu": lambda x, _, __: at_least(x, zero),
        "gelu": lambda x, _, __: gelu(x),
        "silu": lambda x, _, __: x * sigmoid(x),
        "sigmoid": lambda x, _, __: sigmoid(x),
        "tanh": lambda x, _, __: number(tanh(x)),
        "hardswish": lambda x, _, __: x * (clamp(x + three, zero, six) * sixth),
        "leaky_relu": lambda x, slope, _: select(x < zero, x * slope, x),
    }
    return clamp if kind == "clamp" else device_function(named[kind])
