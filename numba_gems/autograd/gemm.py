"""Matrix products as one custom op, which broadcasts as `matmul` does."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.library import custom_op

from numba_gems.api.recording import unrecorded

from . import epilogue
from .conv import term_gradient
from .custom_ops import keep


@custom_op("numba_gems::product", mutates_args=())
def product(
    left: Tensor,
    right: Tensor,
    addend: Tensor | None,
    beta: float,
    alpha: float,
    activation: str | None,
    parameters: Sequence[float],
    precision: str,
    out_dtype: torch.dtype,
    pad: bool | None,
    split_k: int | None,
    config: str | None,
) -> Tensor:
    options = (
        beta,
        alpha,
        epilogue.activation_argument(activation, parameters),
        precision,
        out_dtype,
        "auto" if pad is None else pad,
        split_k,
    )
    return epilogue.with_config(
        config, lambda found: unrecorded["multiply"]("general", left, right, addend, *options, found, None)
    )


@product.register_fake
def _(left: Tensor, right: Tensor, *arguments: Any) -> Tensor:
    batch = torch.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    return left.new_empty((*batch, *left.shape[-2:-1], *right.shape[1:][-1:]), dtype=arguments[6])


def _gradients(context: Any, gradient: Tensor) -> Any:
    left, right, addend, result = context.saved_tensors
    beta, alpha, activation, parameters, precision = context.inputs[3:8]

    def multiply(
        first: Tensor, second: Tensor, addend: Tensor | None = None, dtype: torch.dtype = left.dtype
    ) -> Tensor:
        return product(first, second, addend, beta, alpha, None, parameters, precision, dtype, None, None, None)

    gradient = epilogue.before_activation(
        gradient, activation, parameters, result, lambda: multiply(left, right, addend, epilogue.sum_type(left))
    )
    found: list[Tensor | None] = [None] * len(context.inputs)
    if addend is not None and context.needs_input_grad[2]:
        found[2] = term_gradient(gradient, addend.shape, beta)
    gradient, shapes = gradient.to(left.dtype), (left.shape, right.shape)
    if right.ndim == 1:
        right, gradient = right[:, None], gradient.unsqueeze(-1)
    if left.ndim == 1:
        left, gradient = left[None], gradient.unsqueeze(-2)
    if right.ndim == 2:  # so that the product sums over the batch too
        left, gradient = left.flatten(0, -2), gradient.flatten(0, -2)
    if context.needs_input_grad[0]:
        found[0] = multiply(gradient, right.mT).sum_to_size(left.shape).reshape(shapes[0])
    if context.needs_input_grad[1]:
        whole = multiply(gradient.mT, left).mT if right.stride(-2) == 1 else multiply(left.mT, gradient)
        found[1] = whole.sum_to_size(right.shape).reshape(shapes[1])
    return tuple(found)


product.register_autograd(
    _gradients,
    setup_context=lambda ctx, inputs, output: keep(
        ctx, inputs, *inputs[:3], output if inputs[5] in epilogue.FROM_RESULT else None
    ),
)
