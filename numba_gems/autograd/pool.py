"""Pooling as custom ops, on channels-first shapes."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.library import custom_op

from numba_gems.api.recording import unrecorded
from numba_gems.core.window import Axis, sliding

from .custom_ops import first_only, image_like, keep, pairs

FIRST = "channels_first"
Ints = Sequence[int]


def _pooled_shape(
    input: Tensor, kernel: Ints, stride: Ints, padding: Ints, dilation: Ints, ceil_mode: bool
) -> list[int]:
    axes = zip(input.shape[-len(kernel) :], kernel, stride, pairs(padding), dilation, strict=True)
    return [
        *input.shape[: -len(kernel)],
        *(sliding(n, k, s, *sides, d, ceil_mode).output for n, k, s, sides, d in axes),
    ]


def _gathered(image: Tensor, indices: Tensor, rank: int) -> Tensor:
    flat = indices.flatten(-rank).long()
    return image.flatten(-rank).gather(-1, flat.clamp(min=0)).masked_fill(flat < 0, 0).reshape(indices.shape)


@custom_op("numba_gems::max_pool", mutates_args=())
def max_pool(
    input: Tensor, kernel: Ints, stride: Ints, padding: Ints, dilation: Ints, ceil_mode: bool, index_dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    return unrecorded["max_pool"](
        input, len(kernel), kernel, stride, pairs(padding), dilation, ceil_mode, True, index_dtype, FIRST, None
    )


@max_pool.register_fake
def _(input: Tensor, *arguments: Any) -> tuple[Tensor, Tensor]:
    shape, rank = _pooled_shape(input, *arguments[:-1]), len(arguments[0])
    return image_like(shape, rank, input.dtype, input), image_like(shape, rank, arguments[-1], input)


def _max_pool_gradient(context: Any, gradient: Tensor, _: Any) -> Any:
    input, indices = context.saved_tensors
    return first_only(context, max_pool_backward(gradient, input.detach(), indices, *context.inputs[1:-1]))


max_pool.register_autograd(
    _max_pool_gradient, setup_context=lambda ctx, inputs, output: keep(ctx, inputs, inputs[0], output[1])
)


@custom_op("numba_gems::max_pool_backward", mutates_args=())
def max_pool_backward(
    grad_output: Tensor,
    input: Tensor,
    indices: Tensor,
    kernel: Ints,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    ceil_mode: bool,
) -> Tensor:
    window = kernel, stride, pairs(padding), dilation, ceil_mode
    return unrecorded["max_pool_backward"](grad_output, input, indices, len(kernel), *window, FIRST, None)


@max_pool_backward.register_fake
def _(grad_output: Tensor, input: Tensor, indices: Tensor, kernel: Ints, *_: Any) -> Tensor:
    return image_like(input.shape, len(kernel), grad_output.dtype, input)


max_pool_backward.register_autograd(
    lambda ctx, gradient: first_only(ctx, _gathered(gradient, ctx.saved_tensors[0], len(ctx.inputs[3]))),
    setup_context=lambda ctx, inputs, output: keep(ctx, inputs, inputs[2]),
)


@custom_op("numba_gems::max_unpool", mutates_args=())
def max_unpool(
    input: Tensor, indices: Tensor, kernel: Ints, stride: Ints, padding: Ints, output_size: Ints | None
) -> Tensor:
    return unrecorded["max_unpool"](
        input, indices, len(kernel), kernel, stride, pairs(padding), output_size, FIRST, None
    )


@max_unpool.register_fake
def _(input: Tensor, indices: Tensor, kernel: Ints, stride: Ints, padding: Ints, output_size: Ints | None) -> Tensor:
    axes, rank = zip(input.shape[-len(kernel) :], kernel, stride, pairs(padding), strict=True), len(kernel)
    sizes = (
        output_size[-rank:] if output_size else [(n - 1) * s + Axis(1, k).span - sum(sides) for n, k, s, sides in axes]
    )
    return image_like([*input.shape[:-rank], *sizes], rank, input.dtype, input)


max_unpool.register_autograd(
    lambda ctx, gradient: first_only(ctx, _gathered(gradient, ctx.saved_tensors[0], len(ctx.inputs[2]))),
    setup_context=lambda ctx, inputs, output: keep(ctx, inputs, inputs[1]),
)


def _window(sizes: Ints, stride: Ints | None, padding: Ints, *counting: Any) -> tuple[Any, ...]:
    return (sizes,) if stride is None else (sizes, stride, pairs(padding), *counting)


@custom_op("numba_gems::avg_pool", mutates_args=())
def avg_pool(
    input: Tensor,
    sizes: Ints,
    stride: Ints | None,
    padding: Ints,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None,
) -> Tensor:
    """`sizes` are the kernel's or, without a stride, an adaptive output's."""
    window = _window(sizes, stride, padding, ceil_mode, count_include_pad, divisor_override)
    return unrecorded["avg_pool"](input, len(sizes), FIRST, window, None)


@avg_pool.register_fake
def _(input: Tensor, sizes: Ints, stride: Ints | None, padding: Ints, ceil_mode: bool, *_: Any) -> Tensor:
    rank = len(sizes)
    shape = (
        [*input.shape[:-rank], *sizes]
        if stride is None
        else _pooled_shape(input, sizes, stride, padding, [1] * rank, ceil_mode)
    )
    return image_like(shape, rank, input.dtype, input)


avg_pool.register_autograd(
    lambda ctx, gradient: first_only(ctx, avg_pool_backward(gradient, ctx.saved_tensors[0].detach(), *ctx.inputs[1:])),
    setup_context=lambda ctx, inputs, output: keep(ctx, inputs, inputs[0]),
)


@custom_op("numba_gems::avg_pool_backward", mutates_args=())
def avg_pool_backward(
    grad_output: Tensor,
    input: Tensor,
    sizes: Ints,
    stride: Ints | None,
    padding: Ints,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None,
) -> Tensor:
    window = _window(sizes, stride, padding, ceil_mode, count_include_pad, divisor_override)
    return unrecorded["avg_pool_backward"](grad_output, input, len(sizes), FIRST, window, None)


@avg_pool_backward.register_fake
def _(grad_output: Tensor, input: Tensor, sizes: Ints, *_: Any) -> Tensor:
    return image_like(input.shape, len(sizes), grad_output.dtype, input)


avg_pool_backward.register_autograd(
    lambda ctx, gradient: first_only(ctx, avg_pool(gradient, *ctx.inputs[2:])),
    setup_context=lambda ctx, inputs, output: keep(ctx, inputs),
)
