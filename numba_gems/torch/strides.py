"""The strides that torch's CUDA kernels give their results.

Those of axes of length one count too: torch reads them to choose the memory format of the next result.
"""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from numba_gems.runtime import torch_private

Shape = tuple[int, ...]
PLAIN = Tensor, torch.nn.Parameter  # any other type stands in for a tensor while tracing, and its sizes may be symbols


def _meta(shape: Shape, strides: Shape) -> Tensor:
    return torch.empty_strided(shape, strides, device="meta")


def _suggests(tensor: Tensor) -> bool:
    return torch_private.suggest_memory_format(tensor) != torch.contiguous_format


@functools.lru_cache(4096)  # torch's rules take longer in Python than a launch does
def _layout_suggests(shape: Shape, strides: Shape) -> bool:
    return _suggests(_meta(shape, strides))


def is_channels_last(tensor: Tensor) -> bool:
    return _layout_suggests(tensor.shape, tensor.stride()) if type(tensor) in PLAIN else _suggests(tensor)


@functools.lru_cache(4096)
def _dense(shape: Shape, channel_axis: int | None) -> Shape:
    return torch.empty_permuted(shape, _order(len(shape), channel_axis), device="meta").stride()


def dense(shape: Shape, channels_last: bool, channel_axis: int = 1) -> Shape:
    return _dense(shape, channel_axis if channels_last else None)


def _order(ndim: int, channel_axis: int | None) -> list[int]:
    return sorted(range(ndim), key=lambda axis: axis == channel_axis)


def laid_out(result: Tensor, channels_last: bool = False, channel_axis: int = 1) -> Tensor:
    """`result` itself if it is dense in that format."""
    innermost = channel_axis if channels_last else None
    if type(result) is Tensor and result.stride() == _dense(result.shape, innermost):
        return result
    order = _order(result.ndim, innermost)
    if not (permuted := result.permute(order)).is_contiguous():
        result = permuted.contiguous().permute([order.index(axis) for axis in range(result.ndim)])
    if type(result) is not Tensor or result.requires_grad:
        return result
    return result.detach().as_strided_(result.shape, _dense(result.shape, innermost))  # autograd must see no view


def row_major(result: Tensor) -> Tensor:
    """For results that always are. Only the strides of an empty one can differ from torch's."""
    return result if type(result) is not Tensor or result.numel() else laid_out(result)


def uses_cudnn(stride: Sequence[int], output_padding: Sequence[int]) -> bool:
    """Otherwise torch convolves by im2col and cuBLAS, channels first."""
    is_padded_past_stride = any(extra >= step for extra, step in zip(output_padding, stride, strict=False))
    return torch_private.is_cudnn_enabled() and not is_padded_past_stride


def _contiguous(tensor: Tensor, channels_last: bool) -> Tensor:
    last = torch.channels_last if tensor.ndim == 4 else torch.channels_last_3d
    return tensor.contiguous(memory_format=last if channels_last else torch.contiguous_format)


def _cudnn_formats(input: Tensor, weight: Tensor, grad_output: Tensor | None, transposed: bool) -> tuple[bool, ...]:
    """torch converts input and weight to one format. Each backward pass then looks again at the two that it reads."""
    if input.ndim == 3:
        input, weight = input.contiguous().unsqueeze(2), weight.unsqueeze(2)
        grad_output = None if grad_output is None else grad_output.unsqueeze(2)
    channels_last = _suggests(input) or _suggests(weight)
    if grad_output is None:
        return (channels_last,)
    by_input, by_weight = (_suggests(_contiguous(tensor, channels_last)) for tensor in (input, weight))
    if transposed:
        by_gradient = _suggests(_contiguous(grad_output, by_input))
    else:
        by_gradient = by_input and max(grad_output.shape[1:]) > 1
    return by_gradient or by_weight, by_gradient or by_input


@functools.lru_cache(4096)
def _remembered_formats(transposed: bool, *layouts: tuple[Shape, Shape]) -> tuple[bool, ...]:
    input, weight, *grad_output = (_meta(*layout) for layout in layouts)
    return _cudnn_formats(input, weight, grad_output[0] if grad_output else None, transposed)


def convolution_formats(
    with_cudnn: bool, transposed: bool, input: Tensor, weight: Tensor, *grad_output: Tensor
) -> tuple[bool, ...]:
    """Whether the output is channels-last or, given its gradient, whether those of input and weight are."""
    tensors, count = (input, weight, *grad_output), 1 + len(grad_output)
    if not input.is_cpu and (not with_cudnn or input.dtype == torch.float64):
        return (False,) * count
    if input.is_cpu or type(input) not in PLAIN:
        return (is_channels_last(input) or is_channels_last(weight),) * count
    return _remembered_formats(transposed, *[(tensor.shape, tensor.stride()) for tensor in tensors])
