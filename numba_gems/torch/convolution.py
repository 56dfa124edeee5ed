"""aten's convolution and its gradients in terms of ours, with torch's precision and memory formats."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from numba_gems.core.errors import ArgumentValueError
from numba_gems.core.op import Options, Parsed
from numba_gems.core.types import Shaped
from numba_gems.ops.conv import CONV, CONVOLUTION_BACKWARD, spec
from numba_gems.runtime import torch_private

from . import precision, strides
from .operands import same_floats
from .translation import Translation, Translator, leading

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


def _forward(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    output_padding: Ints,
    groups: int,
) -> Translation:
    _check(input, weight, bias)
    with_cudnn = strides.uses_cudnn(stride, output_padding)
    (channels_last,) = strides.convolution_formats(with_cudnn, transposed, input, weight)
    chosen = precision.of_convolution(
        input, weight, _windows(input, stride, transposed), groups, with_cudnn, channels_last
    )
    window = spec.WindowArguments(weight.ndim - 2, stride, padding, dilation, groups, output_padding, "channels_first")
    options = channels_last, transposed, tuple(window), tuple(spec.Keywords(precision=chosen))
    return Translation(_FORWARD, options, (channels_last,))


def _backward(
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
) -> Translation:
    _check(input, weight, grad_output)
    with_cudnn = strides.uses_cudnn(stride, output_padding)
    chosen = precision.of_convolution(input, weight, _windows(input, stride, transposed), groups, with_cudnn)
    arguments = bias_sizes, stride, padding, dilation, transposed, output_padding, groups, output_mask
    formats = *strides.convolution_formats(with_cudnn, transposed, input, weight, grad_output), False
    options = formats, *arguments, "auto", chosen, spec.WORKSPACE_LIMIT, "channels_first"
    return Translation(_BACKWARD, options, formats)


def _flags(tensor: Tensor) -> Options:
    is_float32 = tensor.dtype is torch.float32
    return (
        torch_private.is_cudnn_enabled(),
        is_float32 and (precision.allows_tf32(tensor), precision.allows_tf32(tensor, True)),
    )


def _parse_forward(input: Shaped, weight: Shaped, bias: Shaped | None, channels_last: bool, *options: object) -> Parsed:
    parsed = CONV.parse(input, weight, bias, None, *options)
    assert isinstance(parsed, spec.ConvSpec)
    return replace(parsed, channels_innermost=channels_last)


def _parse_backward(grad_output: Shaped, input: Shaped, weight: Shaped, formats: Formats, *options: object) -> Parsed:
    parsed = CONVOLUTION_BACKWARD.parse(grad_output, input, weight, *options)
    assert isinstance(parsed, tuple)
    return tuple(
        replace(each, channels_innermost=last) if isinstance(each, spec.ConvSpec) else each
        for each, last in zip(parsed, formats, strict=True)
    )


# These take the results' memory formats as their first option, so that no result has to be copied.
_FORWARD = replace(CONV, operands=CONV.operands[:3], parse=_parse_forward)
_BACKWARD = replace(CONVOLUTION_BACKWARD, parse=_parse_backward)

convolution = Translator(leading(3), _forward, _flags)
convolution_backward = Translator(leading(3), _backward, _flags)
