"""Convolution, unfold and fold as custom ops, on channels-first shapes."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.library import custom_op

from numba_gems.api import convolution as plain
from numba_gems.api.recording import unrecorded
from numba_gems.core.window import sliding
from numba_gems.reference.conv_arguments import FORMS, IMAGE, OUTPUT, WEIGHT

from . import epilogue
from .custom_ops import first_only, image_like, keep, pairs

Ints = Sequence[int]
_COMPUTING = {OUTPUT: "conv", IMAGE: "conv_input", WEIGHT: "conv_weight"}


@custom_op("numba_gems::convolution", mutates_args=())
def convolution(
    first: Tensor,
    second: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    form: str,
    size: Ints | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    groups: int,
    output_padding: Ints,
    alpha: float,
    beta: float,
    activation: str | None,
    parameters: Sequence[float],
    algorithm: str,
    precision: str,
    out_dtype: torch.dtype,
    split_k: int | None,
    config: str | None,
    workspace_limit: int,
) -> Tensor:
    """Any pass; `form` says which."""
    window = len(stride), stride, pairs(padding), dilation, groups, output_padding, "channels_first"
    finish = alpha, beta, epilogue.activation_argument(activation, parameters), algorithm, precision, out_dtype, split_k

    def call(found: Any) -> Tensor:
        return unrecorded["convolve"](
            form, (first, second, bias, residual), size, window, (*finish, found, workspace_limit), None
        )

    return epilogue.with_config(config, call)


def _windows(sizes: Ints, kernel: Ints, stride: Ints, padding: Ints, dilation: Ints) -> list[int]:
    return [
        sliding(n, k, s, *sides, d).output
        for n, k, s, sides, d in zip(sizes, kernel, stride, pairs(padding), dilation, strict=True)
    ]


@convolution.register_fake
def _(first: Tensor, second: Tensor, *arguments: Any) -> Tensor:
    form, shape, stride, padding, dilation, groups, extras = arguments[2:9]
    rank, kernel = len(stride), second.shape[2:]
    if form == "conv":
        shape = [
            *first.shape[: -rank - 1],
            second.shape[0],
            *_windows(first.shape[-rank:], kernel, stride, padding, dilation),
        ]
    elif form == "conv_transpose":
        axes = zip(first.shape[-rank:], kernel, stride, pairs(padding), dilation, extras, strict=True)
        sizes = ((n - 1) * s + (k - 1) * d + 1 - sum(sides) + extra for n, k, s, sides, d, extra in axes)
        shape = [*first.shape[: -rank - 1], second.shape[1] * groups, *sizes]
    return image_like(shape, rank, arguments[15], first, second)


def without_extra_windows(image: Tensor, padding: Ints, extras: Ints, stride: Ints) -> tuple[Tensor, list[int]]:
    """An `output_padding` of a stride or more makes room for windows that the transposed convolution never had."""
    exact = list(padding)
    for axis in range(-len(stride), 0):
        after = padding[2 * axis + 1] - extras[axis] // stride[axis] * stride[axis]
        exact[2 * axis + 1] = max(after, 0)
        image = image.narrow(axis, 0, image.shape[axis] + after) if after < 0 else image
    return image, exact


def _gradients(context: Any, gradient: Tensor) -> Any:
    """Each array's gradient is the pass that computes it from the other two."""
    *operands, result = context.saved_tensors
    form, size, stride, padding, dilation, groups, extras, alpha, beta, activation, parameters, algorithm, precision = (
        context.inputs[4:17]
    )
    dtype, rank, roles = operands[0].dtype, len(stride), FORMS[form].roles

    no_extras = [0] * rank

    def convolve(arrays: Sequence[Any], form: str, size: Any, padding: Ints, dtype: torch.dtype) -> Tensor:
        finish = alpha, beta, None, parameters, algorithm, precision, dtype, None, None, context.inputs[-1]
        window = stride, padding, dilation, groups, extras if form == "conv_transpose" else no_extras
        return convolution(*arrays, form, size, *window, *finish)

    gradient = epilogue.before_activation(
        gradient,
        activation,
        parameters,
        result,
        lambda: convolve(operands, form, size, padding, epilogue.sum_type(operands[0])),
    )
    found: list[Tensor | None] = [None] * len(context.inputs)
    if operands[2] is not None and context.needs_input_grad[2]:
        found[2] = sum_channels(gradient, gradient.ndim - rank - 1)
    if operands[3] is not None and context.needs_input_grad[3]:
        found[3] = term_gradient(gradient, operands[3].shape, beta)

    arrays = {roles[0]: operands[0], roles[1]: operands[1], 3 - sum(roles): gradient.to(dtype)}
    arrays[IMAGE], exact = without_extra_windows(arrays[IMAGE], padding, extras, stride)
    for number, role in enumerate(roles):
        if context.needs_input_grad[number]:
            others = [arrays[other] for other in FORMS[_COMPUTING[role]].roles]
            found[number] = convolve([*others, None, None], _COMPUTING[role], arrays[role].shape, exact, dtype)
    return tuple(found)


convolution.register_autograd(
    _gradients,
    setup_context=lambda ctx, inputs, output: keep(
        ctx, inputs, *inputs[:4], output if inputs[13] in epilogue.FROM_RESULT else None
    ),
)


@custom_op("numba_gems::sum_channels", mutates_args=())
def sum_channels(input: Tensor, axis: int) -> Tensor:
    """Over all axes but one."""
    outer, inner = math.prod(input.shape[:axis]), math.prod(input.shape[axis + 1 :])
    return plain.sum_channels(input.reshape(outer, input.shape[axis], inner))


@sum_channels.register_fake
def _(input: Tensor, axis: int) -> Tensor:
    return input.new_empty(input.shape[axis])


def _spread(context: Any, gradient: Tensor) -> Any:
    shape, axis = context.inputs
    return gradient.view(-1, *[1] * (len(shape) - axis - 1)).expand(shape), None


sum_channels.register_autograd(_spread, setup_context=lambda ctx, inputs, output: keep(ctx, inputs))


def term_gradient(gradient: Tensor, shape: Ints, scale: float) -> Tensor:
    """Of a term that was broadcast from `shape`."""
    kept = [axis for axis, size in enumerate(shape, gradient.ndim - len(shape)) if size != 1]
    is_bias = len(kept) == 1 and gradient.ndim > 1
    summed = sum_channels(gradient, kept[0]).view(shape) if is_bias else gradient.sum_to_size(shape)
    return summed if scale == 1 else summed * scale


@custom_op("numba_gems::unfold", mutates_args=())
def unfold(input: Tensor, kernel: Ints, dilation: Ints, padding: Ints, stride: Ints) -> Tensor:
    return unrecorded["unfold"](input, kernel, dilation, pairs(padding), stride, None)


@unfold.register_fake
def _(input: Tensor, kernel: Ints, dilation: Ints, padding: Ints, stride: Ints) -> Tensor:
    windows = math.prod(_windows(input.shape[-2:], kernel, stride, padding, dilation))
    return input.new_empty((*input.shape[:-3], input.shape[-3] * math.prod(kernel), windows))


@custom_op("numba_gems::fold", mutates_args=())
def fold(input: Tensor, output_size: Ints, kernel: Ints, dilation: Ints, padding: Ints, stride: Ints) -> Tensor:
    return unrecorded["fold"](input, output_size, kernel, dilation, pairs(padding), stride, None)


@fold.register_fake
def _(input: Tensor, output_size: Ints, kernel: Ints, *_: Any) -> Tensor:
    return input.new_empty((*input.shape[:-2], input.shape[-2] // math.prod(kernel), *output_size))


unfold.register_autograd(
    lambda ctx, gradient: first_only(ctx, fold(gradient, ctx.inputs[0][-2:], *ctx.inputs[1:])),
    setup_context=lambda ctx, inputs, output: keep(ctx, inputs),
)
fold.register_autograd(
    lambda ctx, gradient: first_only(ctx, unfold(gradient, *ctx.inputs[2:])),
    setup_context=lambda ctx, inputs, output: keep(ctx, inputs),
)
