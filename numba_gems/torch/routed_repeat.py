"""The gradient of repeat_interleave under `enable()`.

torch has no derivative for it: it dissolves it into expand or index_select before autograd looks. So this is the one
operation that is routed above autograd.
"""

import math
from typing import Any

import torch
from torch import Tensor

from numba_gems.autograd.repeat import sum_copies
from numba_gems.core.dtypes import FLOATS
from numba_gems.runtime import torch_private

from . import blocks, rewrites

_SUMMED = *(getattr(torch, name) for name in FLOATS), torch.complex64, torch.complex128


def differentiable(
    input: Tensor, repeats: Tensor | int, dim: int | None = None, *, output_size: int | None = None
) -> Tensor:
    return _RepeatInterleave.apply(input, repeats, dim, output_size)


class _RepeatInterleave(torch.autograd.Function):
    """Its backward may run after the block, or under a transform. It is then torch's."""

    @staticmethod
    def forward(context: Any, input: Tensor, repeats: Tensor | int, dim: int | None, output_size: int | None) -> Tensor:
        result = rewrites.repeat(input, repeats, dim, output_size=output_size)
        context.input_shape, context.repeats = input.shape, repeats
        context.shape, context.axis = ((input.numel(),), 0) if dim is None else (input.shape, dim % input.ndim)
        if isinstance(repeats, Tensor):
            # A copy, since the caller may change them. The index is what torch saves: a checkpoint compares that.
            context.repeats = repeats.expand(context.shape[context.axis]).clone()
            context.save_for_backward(rewrites.repeat(context.repeats, output_size=result.shape[context.axis]))
        return result

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        shape, axis, repeats = context.shape, context.axis, context.repeats
        counts = repeats if isinstance(repeats, Tensor) else None
        before, length, after = shape[:axis], shape[axis], shape[axis + 1 :]
        has_sums = counts is not None or repeats != 1
        if has_sums and _is_ours_to_sum(gradient):
            repeated = gradient.reshape(math.prod(before), gradient.shape[axis], math.prod(after))
            sums = sum_copies(repeated, counts, length)
        elif counts is None:
            sums = gradient.reshape(*before, length, repeats, *after).sum_to_size(*before, length, 1, *after)
            sums = sums.squeeze(axis + 1)
        else:
            sums = torch.ops.aten.index_select_backward(gradient, shape, axis, *context.saved_tensors)
        return sums.reshape(context.input_shape), None, None, None


def _is_ours_to_sum(gradient: Tensor) -> bool:
    if torch.compiler.is_dynamo_compiling() or not blocks.open_blocks:
        return False
    if (
        not torch.is_grad_enabled()
        and torch_private.is_ordinary(torch_private.keys_of(gradient))
        and gradient.dtype in _SUMMED
    ):
        return True
    blocks.count_fallback("repeat_interleave", "this gradient is differentiated, transformed or of another dtype")
    return False
