"""repeat_interleave as a custom op."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.library import custom_op

from numba_gems.api import repeat as plain
from numba_gems.api.recording import unrecorded

from .custom_ops import first_only, keep


@custom_op("numba_gems::repeat_interleave", mutates_args=())
def repeat_interleave(
    input: Tensor | None, counts: Tensor | None, count: int, dim: int | None, output_size: int | None
) -> Tensor:
    return unrecorded["repeat"](input, count if counts is None else counts, dim, output_size, None)


@repeat_interleave.register_fake
def _(input: Tensor | None, counts: Any, count: int, dim: int | None, output_size: int | None) -> Tensor:
    like = counts if input is None else input
    shape = [like.numel()] if dim is None else list(like.shape)
    if counts is None:
        shape[dim or 0] *= count
    else:
        shape[dim or 0] = torch.library.get_ctx().new_dynamic_size() if output_size is None else output_size
    return like.new_empty(shape)


def _gradient(context: Any, gradient: Tensor) -> Any:
    (counts,), (shape, _, _, dim, _) = context.saved_tensors, context.inputs
    axis = 0 if dim is None else dim % len(shape)
    sizes = math.prod(gradient.shape[:axis]), gradient.shape[axis], math.prod(gradient.shape[axis + 1 :])
    counts = None if counts is None or counts.numel() == 1 else counts.to(gradient.device)
    return first_only(
        context,
        sum_repeats(gradient.reshape(sizes), counts, math.prod(shape) if dim is None else shape[dim]).view(shape),
    )


repeat_interleave.register_autograd(_gradient, setup_context=lambda ctx, inputs, output: keep(ctx, inputs, inputs[1]))


@custom_op("numba_gems::sum_repeats", mutates_args=())
def sum_repeats(repeated: Tensor, counts: Tensor | None, length: int) -> Tensor:
    if repeated.is_complex():
        parts = plain.sum_repeats(torch.view_as_real(repeated.resolve_conj()).flatten(2), counts, length)
        return torch.view_as_complex(parts.unflatten(2, (repeated.shape[2], 2)))
    return plain.sum_repeats(repeated, counts, length)


@sum_repeats.register_fake
def _(repeated: Tensor, counts: Tensor | None, length: int) -> Tensor:
    return repeated.new_empty(repeated.shape[0], length, repeated.shape[2])


def _second_gradient(context: Any, gradient: Tensor) -> Any:
    (_, total, _), _, length = context.inputs
    return first_only(context, repeat_interleave(gradient, context.saved_tensors[0], total // max(length, 1), 1, total))


sum_repeats.register_autograd(_second_gradient, setup_context=lambda ctx, inputs, output: keep(ctx, inputs, inputs[1]))
