"""The epilogue of GEMM and convolution: how custom ops carry it, and its derivative."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from numba_gems.core.errors import ArgumentTypeError
from numba_gems.core.program import ConfigName
from numba_gems.ops.conv import BIAS_GRADIENT
from numba_gems.ops.gemm.options import Activation, MathOptions

from .custom_ops import CustomOp, Gradients, Request, Results, Saved, derivative_of

aten = torch.ops.aten
# The gradient of an activation's argument, from the gradient and either its result or its argument.
_FROM_RESULT: dict[str | None, Callable[[Tensor, Tensor], Tensor]] = {
    "relu": lambda gradient, result: aten.threshold_backward(gradient, result, 0),
    "sigmoid": aten.sigmoid_backward,
    "tanh": aten.tanh_backward,
}
_FROM_ARGUMENT: dict[str, Callable[[Tensor, Tensor, float, float], Tensor]] = {
    "clamp": lambda gradient, x, low, high: gradient.masked_fill((x < low) | (x > high), 0),
    "leaky_relu": lambda gradient, x, slope, _: torch.where(x > 0, gradient, gradient * slope),
    # torch's own silu_backward has no derivative.
    "silu": lambda gradient, x, *_: gradient * ((gate := x.sigmoid()) * (1 + x * (1 - gate))),
    "gelu": lambda gradient, x, *_: aten.gelu_backward(gradient.to(x.dtype), x),
    "hardswish": lambda gradient, x, *_: aten.hardswish_backward(gradient.to(x.dtype), x),
}


class HasEpilogue(Protocol):
    @property
    def activation(self) -> str | None: ...
    @property
    def parameters(self) -> Sequence[float]: ...
    @property
    def alpha(self) -> float: ...
    @property
    def beta(self) -> float: ...
    @property
    def out_dtype(self) -> torch.dtype: ...


def _parts(number: complex) -> tuple[float, float]:
    """A float that torch.compile keeps open has no `real`."""
    return (number.real, number.imag) if isinstance(number, complex) else (number, 0.0)


def scales_and_parameters(math: MathOptions) -> tuple[float, float, tuple[float, float]]:
    """The schemas have real scales. A complex call has no activation, and carries their imaginary parts instead."""
    (alpha, alpha_imag), (beta, beta_imag) = _parts(math.alpha), _parts(math.beta)
    return alpha, beta, (alpha_imag, beta_imag) if math.is_complex else math.activation.parameters


def scales(call: HasEpilogue) -> tuple[complex, complex]:
    """`alpha` and `beta`."""
    if call.out_dtype.is_complex:
        return complex(call.alpha, call.parameters[0]), complex(call.beta, call.parameters[1])
    return call.alpha, call.beta


def conjugated_parameters(call: HasEpilogue) -> Sequence[float]:
    """For the gradient of a factor, which `alpha` scales by its conjugate."""
    return (-call.parameters[0], 0.0) if call.out_dtype.is_complex else call.parameters


def activation_name(activation: Activation) -> str | None:
    if callable(activation.kind):
        raise ArgumentTypeError(
            "activation must be a name here: torch can neither differentiate nor trace a function that Numba "
            "compiles. Apply it to the result in torch, or call under torch.no_grad() and outside torch.compile"
        )
    return activation.kind


def activation_argument(call: HasEpilogue) -> object:
    """As a caller would spell it."""
    if call.activation == "clamp":
        return call.activation, *call.parameters
    return (call.activation, call.parameters[0]) if call.activation == "leaky_relu" else call.activation


def config_argument(name: str | None) -> ConfigName | None:
    return None if name is None else ConfigName(name)


def factors_and_terms(factors: Sequence[str], terms: Sequence[str]) -> Callable[[HasEpilogue], Sequence[str]]:
    """What to save. Backward reads the terms only to compute the activation's argument again."""
    return lambda call: [*factors, *terms] if call.activation in _FROM_ARGUMENT else factors


def result_if_needed(call: HasEpilogue, result: Results) -> Tensor | None:
    return result if call.activation in _FROM_RESULT else None


def before_activation(call: HasEpilogue, gradient: Tensor, result: Tensor, argument: Callable[[], Tensor]) -> Tensor:
    """The gradient of the activation's argument, which `argument` computes again if it must."""
    if call.activation is None:
        return gradient
    if call.activation in _FROM_RESULT:
        return _FROM_RESULT[call.activation](gradient, result)
    return _FROM_ARGUMENT[call.activation](gradient, argument(), *call.parameters)


def accumulator_type(operand: Tensor) -> torch.dtype:
    return torch.promote_types(operand.dtype, torch.float32)


class SumChannels(NamedTuple):
    input: Tensor
    axis: int  # the one that is kept

    def request(self) -> Request:
        shape, axis = self.input.shape, self.axis
        planes = self.input.reshape(math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :]))
        return Request(BIAS_GRADIENT, (planes,), ())


sum_channels = CustomOp("sum_channels", SumChannels)


@derivative_of(sum_channels, SumChannels)
def _sum_channels_gradient(saved: Saved[SumChannels], gradient: Tensor) -> Gradients:
    shape, axis = saved.arguments.input.shape, saved.arguments.axis
    return {"input": gradient.view(-1, *[1] * (len(shape) - axis - 1)).expand(shape)}


def projected(gradient: Tensor, onto: Tensor) -> Tensor:
    return gradient.real if gradient.is_complex() and not onto.dtype.is_complex else gradient


def addend_gradient(gradient: Tensor, addend: Tensor, beta: complex) -> Tensor:
    shape = addend.shape
    kept = [axis for axis, size in enumerate(shape, gradient.ndim - len(shape)) if size != 1]
    is_bias = len(kept) == 1 and gradient.ndim > 1
    summed = sum_channels(gradient, kept[0]).view(shape) if is_bias else gradient.sum_to_size(shape)
    return projected(summed if beta == 1 else summed * beta.conjugate(), addend)
