"""The epilogue's arguments as custom ops carry them, and its derivative."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from numba_gems.runtime.operation import inspector

aten = torch.ops.aten
FROM_RESULT = ("relu", "sigmoid", "tanh")  # the others need the sums again


def activation_argument(name: str | None, parameters: Sequence[float]) -> Any:
    return {"leaky_relu": (name, parameters[0]), "clamp": (name, *parameters)}.get(name or "", name)


def with_config(name: str | None, call: Callable[[Any], Tensor]) -> Tensor:
    """A config travels as its name."""
    if name is None:
        return call(None)
    token = inspector.set(lambda planned: planned.plan().options if planned else ())
    try:
        options: Any = call(None)
    finally:
        inspector.reset(token)
    return call(next((option.config for option in options if str(option.config) == name), name))


def before_activation(
    gradient: Tensor, name: str | None, parameters: Sequence[float], result: Any, sums: Callable[[], Tensor]
) -> Tensor:
    """The gradient of the activation's argument."""
    if name is None:
        return gradient
    if name == "relu":
        return aten.threshold_backward(gradient, result, 0)
    if name in FROM_RESULT:
        return getattr(aten, f"{name}_backward")(gradient, result)
    x = sums()
    if name == "clamp":
        return gradient.masked_fill((x < parameters[0]) | (x > parameters[1]), 0)
    if name == "leaky_relu":
        return torch.where(x > 0, gradient, gradient * parameters[0])
    if name == "silu":  # torch's own silu_backward has no derivative
        gate = x.sigmoid()
        return gradient * (gate * (1 + x * (1 - gate)))
    return getattr(aten, f"{name}_backward")(gradient.to(x.dtype), x)


def sum_type(tensor: Tensor) -> torch.dtype:
    return torch.promote_types(tensor.dtype, torch.float32)
