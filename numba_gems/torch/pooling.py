"""aten's pooling in terms of ours, with torch's strides."""

from collections.abc import Callable, Sequence

from torch import Tensor

from numba_gems.core.errors import ArgumentValueError

from .operands import same_floats
from .strides import is_channels_last, laid_out

Ints = Sequence[int]
Pooling = Callable[..., Tensor]


def _is_max_channels_last(input: Tensor, rank: int) -> bool:
    if input.ndim == rank + 2:
        return is_channels_last(input)
    return input.ndim == 4 and not input.is_contiguous() and input.movedim(0, -1).is_contiguous()


def _is_channels_last_2d(input: Tensor, rank: int) -> bool:
    return rank == 2 and input.ndim == 4 and is_channels_last(input)


def max_pool(
    function: Callable[..., tuple[Tensor, Tensor]], rank: int, input: Tensor, *window: object
) -> tuple[Tensor, Tensor]:
    same_floats(input)
    channels_last, channel_axis = _is_max_channels_last(input, rank), input.ndim - rank - 1
    maxima, indices = function(input, *window)
    return laid_out(maxima, channels_last, channel_axis), laid_out(indices, channels_last, channel_axis)


def max_pool_backward(function: Pooling, rank: int, grad_output: Tensor, input: Tensor, *arguments: object) -> Tensor:
    same_floats(grad_output, input)
    *window, indices = arguments
    gradient = function(grad_output, input, indices, *window)
    return laid_out(gradient, _is_max_channels_last(input, rank), input.ndim - rank - 1)


def adaptive_max_pool(
    function: Callable[..., tuple[Tensor, Tensor]], rank: int, input: Tensor, output_size: Ints
) -> tuple[Tensor, Tensor]:
    same_floats(input)
    if len(output_size) != rank:
        raise ArgumentValueError("torch has its own error for such an output_size")
    channels_last = _is_channels_last_2d(input, rank)
    maxima, indices = function(input, output_size)
    return laid_out(maxima, channels_last), laid_out(indices, channels_last)


def adaptive_max_pool_backward(
    function: Pooling, rank: int, grad_output: Tensor, input: Tensor, indices: Tensor
) -> Tensor:
    same_floats(grad_output, input)
    return laid_out(function(grad_output, input, indices), _is_channels_last_2d(input, rank))


def avg_pool(function: Pooling, rank: int, input: Tensor, *window: object) -> Tensor:
    same_floats(input)
    return laid_out(function(input, *window), _is_channels_last_2d(input, rank))


def avg_pool_backward(function: Pooling, rank: int, grad_output: Tensor, input: Tensor, *window: object) -> Tensor:
    same_floats(grad_output, input)
    return laid_out(function(grad_output, input, *window), _is_channels_last_2d(input, rank))


def adaptive_avg_pool_backward(function: Pooling, rank: int, grad_output: Tensor, input: Tensor) -> Tensor:
    """Where both memory formats are the same memory, torch gives the contiguous strides."""
    same_floats(grad_output, input)
    channels_last = _is_channels_last_2d(input, rank) and input.shape[1] > 1 and input.shape[2] * input.shape[3] > 1
    return laid_out(function(grad_output, input), channels_last)


def max_unpool(function: Pooling, rank: int, input: Tensor, indices: Tensor, output_size: Ints, *_: Ints) -> Tensor:
    """aten knows no window here. Any that gives this output size serves, since any index in the plane is taken."""
    if input.ndim <= rank or len(output_size) != rank or 0 in input.shape[-rank:] or 0 in output_size:
        raise ArgumentValueError("no window unpools from or to an empty plane")
    kernel, stride, padding = zip(*map(_unpooling_window, input.shape[-rank:], output_size), strict=True)
    return laid_out(function(input, indices, kernel, stride, padding))


def _unpooling_window(size: int, wanted: int) -> tuple[int, int, int]:
    """The kernel, stride and padding of one axis. The true ones are fastest, so these are the likeliest."""
    stride = max(1, min((wanted + size // 2) // size, wanted // max(size - 1, 1)))
    if kernel := wanted - (size - 1) * stride:
        return kernel, stride, 0
    padding = (stride + 1) // 2
    return 2 * padding, stride, padding
