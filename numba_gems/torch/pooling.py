"""aten's pooling in terms of ours, with torch's strides."""

from collections.abc import Sequence
from operator import itemgetter

from torch import Tensor

from numba_gems.core.errors import ArgumentValueError
from numba_gems.ops import pool

from .operands import same_floats
from .strides import is_channels_last
from .translation import Split, Translation

Ints = Sequence[int]
INDICES_LAST = Split(itemgetter(0, 1, -1), itemgetter(slice(2, -1)))
_FORMAT = "channels_first"
# torch leaves out the last arguments if they are its defaults.
_MAX_DEFAULTS = None, None, 0, 1, False  # kernel_size, stride, padding, dilation, ceil_mode
_AVG_DEFAULTS = None, None, 0, False, True, None  # ..., padding, ceil_mode, count_include_pad, divisor_override


def _is_max_channels_last(input: Tensor, rank: int) -> bool:
    if input.ndim == rank + 2:
        return is_channels_last(input)
    return input.ndim == 4 and not input.is_contiguous() and input.movedim(0, -1).is_contiguous()


def _is_channels_last_2d(input: Tensor, rank: int) -> bool:
    return rank == 2 and input.ndim == 4 and is_channels_last(input)


def max_pool(rank: int, input: Tensor, *window: object) -> Translation:
    same_floats(input)
    options = rank, *window, *_MAX_DEFAULTS[len(window) :], True, "int64", _FORMAT
    return Translation(pool.MAX_POOL, options, (_is_max_channels_last(input, rank),) * 2, input.ndim - rank - 1)


def max_pool_backward(rank: int, grad_output: Tensor, input: Tensor, indices: Tensor, *window: object) -> Translation:
    same_floats(grad_output, input)
    channels_last = _is_max_channels_last(input, rank)
    return Translation(pool.MAX_POOL_BACKWARD, (rank, *window, _FORMAT), (channels_last,), input.ndim - rank - 1)


def adaptive_max_pool(rank: int, input: Tensor, output_size: Ints) -> Translation:
    same_floats(input)
    if len(output_size) != rank:
        raise ArgumentValueError("torch has its own error for such an output_size")
    options = rank, output_size, True, "int64", _FORMAT
    return Translation(pool.ADAPTIVE_MAX_POOL, options, (_is_channels_last_2d(input, rank),) * 2)


def adaptive_max_pool_backward(rank: int, grad_output: Tensor, input: Tensor, indices: Tensor) -> Translation:
    same_floats(grad_output, input)
    return Translation(pool.ADAPTIVE_MAX_POOL_BACKWARD, (rank, _FORMAT), (_is_channels_last_2d(input, rank),))


def avg_pool(rank: int, input: Tensor, *window: object) -> Translation:
    same_floats(input)
    options = rank, _FORMAT, (*window, *_AVG_DEFAULTS[len(window) :]), None
    return Translation(pool.AVG_POOL, options, (_is_channels_last_2d(input, rank),))


def avg_pool_backward(rank: int, grad_output: Tensor, input: Tensor, *window: object) -> Translation:
    same_floats(grad_output, input)
    return Translation(pool.AVG_POOL_BACKWARD, (rank, _FORMAT, window), (_is_channels_last_2d(input, rank),))


def adaptive_avg_pool(rank: int, input: Tensor, output_size: Ints) -> Translation:
    same_floats(input)
    options = rank, _FORMAT, output_size, None
    return Translation(pool.ADAPTIVE_AVG_POOL, options, (_is_channels_last_2d(input, rank),))


def adaptive_avg_pool_backward(rank: int, grad_output: Tensor, input: Tensor) -> Translation:
    """Where both memory formats are the same memory, torch gives the contiguous strides."""
    same_floats(grad_output, input)
    channels_last = _is_channels_last_2d(input, rank) and input.shape[1] > 1 and input.shape[2] * input.shape[3] > 1
    return Translation(pool.ADAPTIVE_AVG_POOL_BACKWARD, (rank, _FORMAT), (channels_last,))


def max_unpool(rank: int, input: Tensor, indices: Tensor, output_size: Ints, *_: Ints) -> Translation:
    """aten knows no window here. Any that gives this output size serves, since any index in the plane is taken."""
    if input.ndim <= rank or len(output_size) != rank or 0 in input.shape[-rank:] or 0 in output_size:
        raise ArgumentValueError("no window unpools from or to an empty plane")
    kernel, stride, padding = zip(*map(_unpooling_window, input.shape[-rank:], output_size), strict=True)
    return Translation(pool.MAX_UNPOOL, (rank, kernel, stride, padding, None, _FORMAT), (False,))


def _unpooling_window(size: int, wanted: int) -> tuple[int, int, int]:
    """The kernel, stride and padding of one axis. The true ones are fastest, so these are the likeliest."""
    stride = max(1, min((wanted + size // 2) // size, wanted // max(size - 1, 1)))
    if kernel := wanted - (size - 1) * stride:
        return kernel, stride, 0
    padding = (stride + 1) // 2
    return 2 * padding, stride, padding
