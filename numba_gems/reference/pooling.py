"""Max pooling, its gradient and unpooling, for any number of spatial axes."""

import math
from typing import Any

import numpy as np

from . import checks, host, pool_arguments
from .errors import ArgumentValueError
from .pool_arguments import WindowAxis


def window_starts(axis: WindowAxis, ceil_mode: bool) -> range:
    """Where each window begins; negative in the padding."""
    last = axis.size + axis.after - 1 - (axis.kernel - 1) * axis.dilation
    if not ceil_mode:
        return range(-axis.before, last + 1, axis.stride)
    starts = range(-axis.before, last + axis.stride, axis.stride)
    return starts[:-1] if starts and starts[-1] >= axis.size else starts


def windows_of(shape: tuple[int, ...], ceil_mode: Any, *window: Any) -> tuple[list[WindowAxis], list[range]]:
    spatial = pool_arguments.pool_axes(shape[2:], *window)
    starts = [window_starts(axis, checks.flag("ceil_mode", ceil_mode)) for axis in spatial]
    pool_arguments.some_window_fits(tuple(map(len, starts)), spatial)
    return spatial, starts


def _positions_of_maxima(values: np.ndarray, axis: WindowAxis, starts: range) -> np.ndarray:
    """Along the first axis: the first maximum of each window, or its last NaN. Every window gets a position."""
    begins = np.arange(starts.start, starts.stop, starts.step)
    first = np.where(begins < 0, begins % axis.dilation, begins)
    last = np.minimum(begins + (axis.kernel - 1) * axis.dilation, axis.size - 1)
    first = np.minimum(first, axis.size - 1)
    column = (-1,) + (1,) * (values.ndim - 1)
    positions = np.empty((len(starts), *values.shape[1:]), np.int64)
    taps = int((last - first).max()) // axis.dilation + 1
    if taps > len(starts):
        for i in range(len(starts)):
            window = values[first[i] : max(last[i], first[i]) + 1 : axis.dilation]
            is_nan = window != window
            tap = np.where(is_nan.any(0), len(window) - 1 - is_nan[::-1].argmax(0), window.argmax(0))
            positions[i] = first[i] + tap * axis.dilation
        return positions
    positions[...] = first.reshape(column)
    best, at = values[first], first
    for _ in range(taps - 1):
        at = np.where(at + axis.dilation <= last, at + axis.dilation, at)
        candidate = values[at]
        wins = (candidate > best) | (candidate != candidate)
        np.copyto(best, candidate, where=wins)
        np.copyto(positions, at.reshape(column), where=wins)
    return positions


def _is_tap(position: np.ndarray, begins: np.ndarray, axis: WindowAxis) -> np.ndarray:
    tap, between = np.divmod(position - begins, axis.dilation)
    return np.asarray((between == 0) & (tap >= 0) & (tap < axis.kernel))


def _in_own_window(indices: np.ndarray, spatial: list[WindowAxis], starts: list[range]) -> np.ndarray:
    sizes = [axis.size for axis in spatial]
    valid = (indices >= 0) & (indices < math.prod(sizes))
    positions = np.unravel_index(np.where(valid, indices, 0).ravel(), sizes)
    for position, begins, axis in zip(positions, np.ix_(*starts), spatial, strict=True):
        valid &= _is_tap(position.reshape(indices.shape), begins, axis)
    return valid


def max_pool(
    input: Any,
    rank: int,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    ceil_mode: Any,
    return_indices: Any,
    index_dtype: Any,
    data_format: str,
    out: Any,
) -> Any:
    input = host.as_array("input", input)
    checks.real_numbers("input", input)
    axes = pool_arguments.image_axes("input", input, rank, data_format)
    values = axes.standard_view(input)
    spatial, starts = windows_of(values.shape, ceil_mode, kernel_size, stride, padding, dilation)
    with_indices = checks.flag("return_indices", return_indices)
    index_type = pool_arguments.index_type(index_dtype, math.prod(values.shape[2:]) if with_indices else 0)

    if values.itemsize == 2 and not checks.is_integer(values):
        values = values.astype(np.float32)
    # One axis at a time, innermost first, which keeps the row-major order among ties.
    indices, pitch = np.broadcast_to(0, values.shape), 1
    for i in reversed(range(rank)):
        positions = np.moveaxis(_positions_of_maxima(np.moveaxis(values, 2 + i, 0), spatial[i], starts[i]), 0, 2 + i)
        values = np.take_along_axis(values, positions, 2 + i)
        indices = np.take_along_axis(indices, positions, 2 + i) + positions * pitch
        pitch *= spatial[i].size
    if any(axis.dilation > axis.size for axis in spatial):  # only then can a window miss the input
        missed = ~_in_own_window(indices, spatial, starts)
        values[missed] = np.iinfo(values.dtype).min if checks.is_integer(values) else -np.inf
        indices[missed] = -1

    results = [host.rounded(values, input.dtype)] + [indices.astype(index_type, copy=False)] * with_indices
    return host.deliver(tuple(axes.laid_out(result, input) for result in results), out)


def _across_planes(indices: np.ndarray, plane: int) -> np.ndarray:
    """Indices within a plane as indices into all planes."""
    planes = np.arange(math.prod(indices.shape[:2])).reshape(indices.shape[:2] + (1,) * (indices.ndim - 2))
    return np.asarray(indices + planes * plane)


def max_pool_backward(
    grad_output: Any,
    input: Any,
    indices: Any,
    rank: int,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    ceil_mode: Any,
    data_format: str,
    out: Any,
) -> Any:
    grad_output, input = host.as_array("grad_output", grad_output), host.as_array("input", input)
    indices = host.as_array("indices", indices)
    checks.real_numbers("grad_output", grad_output)
    axes = pool_arguments.image_axes("input", input, rank, data_format)
    shape = axes.standard(input.shape)
    spatial, starts = windows_of(shape, ceil_mode, kernel_size, stride, padding, dilation)
    checks.has_shape("grad_output", grad_output, axes.callers((*shape[:2], *map(len, starts))))
    pool_arguments.indices_for(indices, grad_output.shape)

    indices = axes.standard_view(indices).astype(np.int64, copy=False)
    counted = _in_own_window(indices, spatial, starts)
    sums = np.zeros(math.prod(shape), grad_output.dtype if checks.is_integer(grad_output) else np.float64)
    gradients = axes.standard_view(grad_output)[counted].astype(sums.dtype)
    with np.errstate(invalid="ignore", over="ignore"):
        np.add.at(sums, _across_planes(indices, math.prod(shape[2:]))[counted], gradients)
    return host.deliver((axes.laid_out(host.rounded(sums, grad_output.dtype).reshape(shape), input),), out)


def max_unpool(
    input: Any,
    indices: Any,
    rank: int,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    output_size: Any,
    data_format: str,
    out: Any,
) -> Any:
    input, indices = host.as_array("input", input), host.as_array("indices", indices)
    checks.real_numbers("input", input)
    axes = pool_arguments.image_axes("input", input, rank, data_format)
    pool_arguments.indices_for(indices, input.shape)
    values, indices = axes.standard_view(input), axes.standard_view(indices)
    spatial = pool_arguments.pool_axes(values.shape[2:], kernel_size, stride, padding, 1)
    natural = tuple((axis.size - 1) * axis.stride + axis.kernel - axis.before - axis.after for axis in spatial)
    sizes = pool_arguments.unpooled_sizes(output_size, natural, [axis.stride for axis in spatial], axes)
    shape, plane = (*values.shape[:2], *sizes), math.prod(sizes)
    checks.fits_in_memory(shape, input.dtype)
    for index in (int(indices.min(initial=0)), int(indices.max(initial=0))):
        if not 0 <= index < plane:
            raise ArgumentValueError(
                f"max_unpool{rank}d: indices must lie in 0..{plane - 1}, the output's plane; got {index}"
            )

    # NumPy does not promise which duplicate an assignment keeps, so find the last one explicitly.
    last = np.zeros(math.prod(shape), np.int64)
    np.maximum.at(last, _across_planes(indices, plane).ravel(), np.arange(1, values.size + 1))
    result = np.concatenate([np.zeros(1, input.dtype), values.ravel()])[last]
    return host.deliver((axes.laid_out(result.reshape(shape), input),), out)
