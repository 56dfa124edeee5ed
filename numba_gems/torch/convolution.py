"""aten's convolution and its gradients in terms of ours.

Choosing torch's precision and memory formats takes longer than a launch. So eager calls are operations of their own,
whose parsers choose, and which take aten's arguments and torch's flags as their options.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from numba_gems.api.dispatching import call, concerns_torch
from numba_gems.core.array import Array
from numba_gems.core.errors import ArgumentValueError
from numba_gems.core.op import Options, Parsed
from numba_gems.ops.conv import CONV, CONVOLUTION_BACKWARD, spec
from numba_gems.runtime import dispatch, libraries, torch_private

from . import precision, strides
from .operands import same_floats

Ints = Sequence[int]
Formats = tuple[bool, ...]  # whether each result is channels-last


def _check(input: Tensor, weight: Tensor, other: Tensor | None) -> None:
    same_floats(input, weight, other)
    if not 3 <= input.ndim == weight.ndim <= 5:
        raise ArgumentValueError("a convolution has one to three spatial axes and a batch")
    if 0 in input.shape or 0 in weight.shape:
        raise ArgumentValueError("torch has shapes and strides of its own for empty convolutions")


def _windows(input: Tensor, stride: Ints, transposed: bool) -> int:
    """About how often the filter is applied to each image."""
    return math.prod(input.shape[2:]) // (1 if transposed else max(math.prod(stride), 1))


def _forward_options(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    output_padding: Ints,
    groups: int,
) -> tuple[Options, Formats]:
    _check(input, weight, bias)
    with_cudnn = strides.uses_cudnn(stride, output_padding)
    (channels_last,) = strides.convolution_formats(with_cudnn, transposed, input, weight)
    chosen = precision.of_convolution(
        input, weight, _windows(input, stride, transposed), groups, with_cudnn, channels_last
    )
    window = spec.WindowArguments(weight.ndim - 2, stride, padding, dilation, groups, output_padding, "channels_first")
    return (transposed, tuple(window), tuple(spec.Keywords(precision=chosen))), (channels_last,)


def _backward_options(
    grad_output: Tensor,
    input: Tensor,
    weight: Tensor,
    bias_sizes: Ints | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    output_padding: Ints,
    groups: int,
    output_mask: Sequence[bool],
) -> tuple[Options, Formats]:
    _check(input, weight, grad_output)
    with_cudnn = strides.uses_cudnn(stride, output_padding)
    chosen = precision.of_convolution(input, weight, _windows(input, stride, transposed), groups, with_cudnn)
    arguments = bias_sizes, stride, padding, dilation, transposed, output_padding, groups, output_mask
    formats = strides.convolution_formats(with_cudnn, transposed, input, weight, grad_output)
    return (*arguments, "auto", chosen, spec.WORKSPACE_LIMIT, "channels_first"), formats


def _flags(tensor: Tensor) -> Options:
    """Those that the parsers below read, so that they are part of a call's key."""
    is_float32 = tensor.dtype is torch.float32
    return (
        torch_private.is_cudnn_enabled(),
        is_float32 and (precision.allows_tf32(tensor), precision.allows_tf32(tensor, True)),
    )


def _meta(layout: Array | None) -> Tensor | None:
    if layout is None:
        return None
    element_strides = [stride // layout.itemsize for stride in layout.strides]
    dtype = libraries.torch().torch_dtype(layout.dtype)
    return torch.empty_strided(layout.shape, element_strides, dtype=dtype, device="meta")


def _parse_forward(
    input: Array, weight: Array, bias: Array | None, residual: None, arguments: Sequence[Any], flags: Options
) -> Parsed:
    options, (channels_last,) = _forward_options(_meta(input), _meta(weight), _meta(bias), *arguments)
    parsed = CONV.parse(input, weight, bias, residual, *options)
    assert isinstance(parsed, spec.ConvSpec)
    return replace(parsed, channels_innermost=channels_last)


def _parse_backward(
    grad_output: Array, input: Array, weight: Array, arguments: Sequence[Any], flags: Options
) -> Parsed:
    options, formats = _backward_options(_meta(grad_output), _meta(input), _meta(weight), *arguments)
    parsed = CONVOLUTION_BACKWARD.parse(grad_output, input, weight, *options)
    assert isinstance(parsed, tuple)
    return tuple(
        replace(each, channels_innermost=last) if isinstance(each, spec.ConvSpec) else each
        for each, last in zip(parsed, (*formats, False), strict=True)
    )


_FORWARD = replace(CONV, parse=_parse_forward)
_BACKWARD = replace(CONVOLUTION_BACKWARD, parse=_parse_backward)


def convolution(input: Tensor, weight: Tensor, bias: Tensor | None, *arguments: Any) -> Tensor:
    operands = input, weight, bias, None
    if input.is_cuda and not concerns_torch(operands):
        return dispatch.run(_FORWARD, operands, (arguments, _flags(input)))
    options, (channels_last,) = _forward_options(input, weight, bias, *arguments)
    return strides.laid_out(call(CONV, operands, options, None), channels_last)


def convolution_backward(
    grad_output: Tensor, input: Tensor, weight: Tensor, *arguments: Any
) -> tuple[Tensor | None, ...]:
    operands = grad_output, input, weight
    if input.is_cuda and not concerns_torch(operands):
        return dispatch.run(_BACKWARD, operands, (arguments, _flags(input)))
    options, formats = _backward_options(*operands, *arguments)
    *images, bias = call(CONVOLUTION_BACKWARD, operands, options, None)
    laid_out = (
        None if image is None else strides.laid_out(image, last) for image, last in zip(images, formats, strict=True)
    )
    return *laid_out, bias
