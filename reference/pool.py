"""Max pooling, unpooling and average pooling, with their gradients. `stride` defaults to `kernel_size`."""

import functools
import math
from collections.abc import Iterator, Sequence
from types import EllipsisType

import numpy as np

from .window import Axis, Ints, Padding, doubled, gather, scatter_add, slide, tap_indices, widened

Box = tuple[EllipsisType | slice, ...]


def _lowest(dtype: np.dtype) -> float:
    return False if dtype.kind == "b" else np.iinfo(dtype).min if dtype.kind in "iu" else -np.inf


def max_pool(
    input: np.ndarray,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    """Each window's maximum and its index in the flattened plane. The first of equal values wins, and the last NaN.

    Padding never wins. A window that holds nothing else gives the type's lowest value and index -1.
    """
    axes = slide(input.shape[2:], kernel_size, stride or kernel_size, padding, dilation, ceil_mode)
    patches = gather(widened(input), axes)
    values = np.full_like(patches[:, :, 0], _lowest(input.dtype))
    indices = np.full(values.shape, -1)
    for tap, index in enumerate(tap_indices(axes)):
        value = patches[:, :, tap]
        wins = (index >= 0) & ((indices < 0) | (value > values) | np.isnan(value))
        values, indices = np.where(wins, value, values), np.where(wins, index, indices)
    return values, indices


def max_pool_backward(
    grad_output: np.ndarray,
    input: np.ndarray,
    indices: np.ndarray,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
) -> np.ndarray:
    """Each window's gradient goes to the tap that its index names, if there is one."""
    axes = slide(input.shape[2:], kernel_size, stride or kernel_size, padding, dilation, ceil_mode)
    has_won = indices[:, :, None] == tap_indices(axes)
    return scatter_add(np.where(has_won, widened(grad_output)[:, :, None], 0), axes)


def max_unpool(input: np.ndarray, indices: np.ndarray, output_size: Sequence[int]) -> np.ndarray:
    """Zeros, with each value at its index. Among duplicate indices the last wins."""
    planes = np.zeros((*input.shape[:2], math.prod(output_size)), input.dtype)
    batch, channel = np.indices(input.shape[:2])
    for window in np.ndindex(input.shape[2:]):
        planes[batch, channel, indices[:, :, *window]] = input[:, :, *window]
    return planes.reshape(*input.shape[:2], *output_size)


def _counts(axes: Sequence[Axis], count_include_pad: bool) -> np.ndarray:
    """How many taps each window has. What overhangs the padding in `ceil_mode` never counts."""
    counts = []
    for axis in axes:
        low, high = (-axis.before, axis.size + axis.after) if count_include_pad else (0, axis.size)
        counts.append(((low <= axis.positions) & (axis.positions < high)).sum(0))
    return functools.reduce(np.multiply.outer, counts)


def avg_pool(
    input: np.ndarray,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> np.ndarray:
    axes = slide(input.shape[2:], kernel_size, stride or kernel_size, padding, 1, ceil_mode)
    return gather(doubled(input), axes).sum(2) / (divisor_override or _counts(axes, count_include_pad))


def avg_pool_backward(
    grad_output: np.ndarray,
    input: np.ndarray,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> np.ndarray:
    """Every tap of a window gets the same share of its gradient."""
    axes = slide(input.shape[2:], kernel_size, stride or kernel_size, padding, 1, ceil_mode)
    shares = widened(grad_output) / (divisor_override or _counts(axes, count_include_pad))
    return scatter_add(shares[:, :, None], axes)


def _adaptive_windows(sizes: Sequence[int], counts: Sequence[int]) -> Iterator[tuple[Box, Box]]:
    """Each window's place in the output and in the input, whose axes are cut into equal parts, rounded outwards."""
    for window in np.ndindex(*counts):
        parts = zip(window, sizes, counts, strict=True)
        extent = [slice(i * size // count, math.ceil((i + 1) * size / count)) for i, size, count in parts]
        yield (..., *(slice(i, i + 1) for i in window)), (..., *extent)


def adaptive_max_pool(input: np.ndarray, output_size: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """As `max_pool`, with windows of their own sizes."""
    values = np.empty((*input.shape[:2], *output_size), widened(input).dtype)
    indices, numbers = np.empty(values.shape, np.int64), _numbered(input)
    for place, extent in _adaptive_windows(input.shape[2:], output_size):
        values[place], within = max_pool(input[extent], numbers[extent].shape)
        indices[place] = numbers[extent].ravel()[within]
    return values, indices


def adaptive_max_pool_backward(grad_output: np.ndarray, input: np.ndarray, indices: np.ndarray) -> np.ndarray:
    grad_input = np.zeros(input.shape, widened(grad_output).dtype)
    for place, extent in _adaptive_windows(input.shape[2:], grad_output.shape[2:]):
        grad_input[extent] += np.where(indices[place] == _numbered(input)[extent], widened(grad_output[place]), 0)
    return grad_input


def _numbered(image: np.ndarray) -> np.ndarray:
    return np.arange(math.prod(image.shape[2:])).reshape(image.shape[2:])


def adaptive_avg_pool(input: np.ndarray, output_size: Sequence[int]) -> np.ndarray:
    output, spatial = np.empty((*input.shape[:2], *output_size), doubled(input).dtype), tuple(range(2, input.ndim))
    for place, extent in _adaptive_windows(input.shape[2:], output_size):
        output[place] = widened(input[extent]).mean(spatial, keepdims=True)
    return output


def adaptive_avg_pool_backward(grad_output: np.ndarray, input: np.ndarray) -> np.ndarray:
    grad_input = np.zeros(input.shape, doubled(grad_output).dtype)
    for place, extent in _adaptive_windows(input.shape[2:], grad_output.shape[2:]):
        grad_input[extent] += widened(grad_output[place]) / math.prod(input[extent].shape[2:])
    return grad_input


def rounded(means: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """For an integer `out_dtype`: to nearest even, and saturated. NaN becomes 0."""
    limits = np.iinfo(dtype)
    integers = [min(max(round(mean), limits.min), limits.max) for mean in np.nan_to_num(means).ravel().tolist()]
    return np.array(integers, dtype).reshape(means.shape)
