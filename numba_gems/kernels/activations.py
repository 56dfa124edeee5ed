"""The activations, each a device function of a value and its two parameters. All pass NaN on."""

import math
from typing import Any

import numpy as np

from ..device.arithmetic import f32, select, unrolled
from ..device.declare import device_function, ptx, since_sm80
from ..plan.user_function import UserFunction


@ptx(
    "{ .reg .f32 t; mul.f32 t, $x, 0fBFB8AA3B; ex2.approx.ftz.f32 t, t; add.f32 t, t, 0f3F800000;"
    " rcp.approx.ftz.f32 $result, t; }",
    pure=True,
    result="f",
    x="f",
)
def _sigmoid32(x: float) -> Any:
    return 1 / (1 + np.exp(-x))


@ptx(
    since_sm80(
        "max.NaN.f32 $result, $x, $low;", "{ .reg .pred p; setp.lt.f32 p, $x, $low; selp.f32 $result, $low, $x, p; }"
    ),
    pure=True,
    result="f",
    x="f",
    low="f",
)
def _at_least(x: float, low: float) -> float:
    return low if x < low else x


@device_function
def _sigmoid64(x: float) -> Any:
    small = math.exp(-abs(x))
    return select(x < 0, small, 1.0) / (1 + small)


@ptx("ex2.approx.ftz.f32 $result, $x;", pure=True, result="f", x="f")
def _exp2(x: float) -> Any:
    return np.exp2(x)


# A minimax fit of log2 of the normal distribution's tail, which it gives within 3e-7 in a third of erf's time.
_TAIL = tuple(
    map(
        np.float32,
        (-2.89671153e-7, 3.32743275e-5, -7.40929442e-4, 7.93086465e-3, -0.0531248078, -0.459005194, -1.15112599, -1),
    )
)


@device_function
def _gelu32(x: Any) -> Any:
    distance, logarithm = min(abs(x), f32(16)), _TAIL[0]
    for i in unrolled(7):
        logarithm = logarithm * distance + _TAIL[i + 1]
    return _at_least(x, f32(0)) - distance * _exp2(logarithm)


@device_function
def _gelu64(x: Any) -> Any:
    return 0.5 * x * math.erfc(-x * math.sqrt(0.5))


def activation_function(kind: str | UserFunction | None, dtype: str) -> device_function:
    number = np.dtype(dtype).type  # a plain Python float would make the arithmetic float64
    zero, three, six, sixth = map(number, (0, 3, 6, 1 / 6))
    sigmoid, gelu = (_sigmoid64, _gelu64) if dtype == "float64" else (_sigmoid32, _gelu32)
    at_least = device_function(lambda x, low: select(x < low, low, x)) if dtype == "float64" else _at_least
    if isinstance(kind, UserFunction):
        own = device_function(kind.function)
        return device_function(lambda x, _, __: number(own(x)))

    @device_function
    def clamp(x: Any, low: Any, high: Any) -> Any:
        return at_least(select(x > high, high, x), low)

    named: dict[str | None, Any] = {
        None: lambda x, _, __: x,
        "relu": lambda x, _, __: at_least(x, zero),
        "gelu": lambda x, _, __: gelu(x),
        "silu": lambda x, _, __: x * sigmoid(x),
        "sigmoid": lambda x, _, __: sigmoid(x),
        "tanh": lambda x, _, __: number(math.tanh(x)),
        "hardswish": lambda x, _, __: x * (clamp(x + three, zero, six) * sixth),
        "leaky_relu": lambda x, slope, _: select(x < zero, x * slope, x),
    }
    return clamp if kind == "clamp" else device_function(named[kind])
