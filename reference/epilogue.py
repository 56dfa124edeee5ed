"""What happens to the sums of a product or a convolution before they are rounded."""

import math
from collections.abc import Callable

import numpy as np

from .window import doubled

Activation = str | tuple[str, float] | tuple[str, float | None, float | None] | Callable[[float], float] | None


def epilogue(
    sums: np.ndarray,
    alpha: complex = 1,
    bias: np.ndarray | None = None,
    beta: complex = 1,
    residual: np.ndarray | None = None,
    activation: Activation = None,
) -> np.ndarray:
    """`activation(alpha * sums + bias + beta * residual)`. `bias` has one value for each channel of an image."""
    total = alpha * sums
    if bias is not None:
        total = total + doubled(bias).reshape(-1, *[1] * (sums.ndim - 2))
    if residual is not None and beta != 0:  # so that not even a NaN in it counts
        total = total + beta * doubled(residual)
    return np.asarray(activate(total, activation))


def activate(x: np.ndarray, activation: Activation) -> np.ndarray:
    if callable(activation):
        return np.vectorize(activation, [float])(x)
    match activation:
        case "relu":
            return np.maximum(x, 0)
        case "leaky_relu":
            return activate(x, ("leaky_relu", 0.01))
        case ("leaky_relu", slope):
            return np.where(x < 0, slope * x, x)
        case ("clamp", low, high):
            return np.clip(x, low, high)
        case "sigmoid":
            return 1 / (1 + np.exp(-x))
        case "silu":
            return x * activate(x, "sigmoid")
        case "tanh":
            return np.tanh(x)
        case "gelu":
            return x * activate(-x / math.sqrt(2), math.erfc) / 2
        case "hardswish":
            return x * np.clip(x + 3, 0, 6) / 6
    return x
