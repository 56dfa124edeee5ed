"""The activations, each a device function of a value and its two parameters. All pass NaN on."""

import math
from typing import Any

import numpy as np

from ..device.arithmetic import select
from ..device.declare import device_function, ptx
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


@device_function
def _sigmoid64(x: float) -> Any:
    return 1 / (1 + np.exp(-x))


def activation_function(kind: str | UserFunction | None, dtype: str) -> device_function:
    number = np.dtype(dtype).type  # a plain Python float would make the arithmetic float64
    zero, one, three, six, half, sixth, root_half = map(number, (0, 1, 3, 6, 1 / 2, 1 / 6, math.sqrt(0.5)))
    sigmoid = _sigmoid64 if dtype == "float64" else _sigmoid32
    if isinstance(kind, UserFunction):
        own = device_function(kind.function)
        return device_function(lambda x, _, __: number(own(x)))

    @device_function
    def clamp(x: Any, low: Any, high: Any) -> Any:
        return select(x < low, low, select(x > high, high, x))

    named = {
        None: lambda x, _, __: x,
        "relu": lambda x, _, __: select(x < zero, zero, x),
        "gelu": lambda x, _, __: half * x * (one + number(math.erf(x * root_half))),
        "silu": lambda x, _, __: x * sigmoid(x),
        "sigmoid": lambda x, _, __: sigmoid(x),
        "tanh": lambda x, _, __: number(math.tanh(x)),
        "hardswish": lambda x, _, __: x * (clamp(x + three, zero, six) * sixth),
        "leaky_relu": lambda x, slope, _: select(x < zero, x * slope, x),
    }
    return clamp if kind == "clamp" else device_function(named[kind])
