"""Average pooling and its gradient, with fixed or adaptive windows. Both are sums over ranges, one axis at a time."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import checks, host, pool_arguments
from .pooling import windows_of

Ranges = tuple[np.ndarray, np.ndarray]  # starts and stops


def _sums(values: np.ndarray, ranges: Sequence[Ranges]) -> np.ndarray:
    """Not by differences of running sums, which would spread a NaN."""
    for axis, (starts, stops) in enumerate(ranges, 2):
        moved, longest = np.moveaxis(values, axis, 0), int((stops - starts).max())
        sums = np.zeros((len(starts), *moved.shape[1:]))
        if longest > len(starts):
            for i, (start, stop) in enumerate(zip(starts, stops, strict=True)):
                sums[i] = moved[start:stop].sum(0, np.float64)
        else:
            for tap in range(longest):
                reaches = starts + tap < stops
                sums[reaches] += moved[starts[reaches] + tap].astype(np.float64)
        values = np.moveaxis(sums, 0, axis)
    return values


def _windows(shape: tuple[int, ...], window: Sequence[Any]) -> tuple[list[Ranges], Any]:
    """Each axis's ranges, and what each window's sum is divided by. An adaptive `window` is just its output size."""
    ranges, counts, override = [], [], None
    if len(window) == 1:
        wanted = pool_arguments.adaptive_sizes(window[0], shape[2:])
        checks.fits_in_memory((*shape[:2], *wanted), np.dtype(np.float64))
        for size, count in zip(shape[2:], wanted, strict=True):
            ranges.append((np.arange(count) * size // count, -(-np.arange(1, count + 1) * size // count)))
            counts.append(ranges[-1][1] - ranges[-1][0])
    else:
        *sizes, ceil_mode, count_include_pad, divisor_override = window
        with_padding, override = pool_arguments.divisor_choice(count_include_pad, divisor_override)
        for axis, found in zip(*windows_of(shape, ceil_mode, *sizes, 1), strict=True):
            starts = np.arange(found.start, found.stop, found.step)
            stops = np.minimum(starts + axis.kernel, axis.size + axis.after)
            ranges.append((np.maximum(starts, 0), np.minimum(stops, axis.size)))
            counts.append(stops - starts if with_padding else ranges[-1][1] - ranges[-1][0])
    return ranges, override or functools.reduce(np.multiply.outer, counts)


def avg_pool(input: Any, rank: int, data_format: str, window: Sequence[Any], out: Any) -> Any:
    checks.floats("input", input := host.as_array("input", input))
    axes = pool_arguments.image_axes("input", input, rank, data_format)
    image = axes.standard_view(input)
    ranges, divisors = _windows(image.shape, window)
    with np.errstate(all="ignore"):
        pooled = _sums(image, ranges) / divisors
    return host.deliver((axes.laid_out(host.rounded(pooled, input.dtype), input),), out)


def avg_pool_backward(
    grad_output: Any, input: Any, rank: int, data_format: str, window: Sequence[Any], out: Any
) -> Any:
    grad_output, input = host.as_array("grad_output", grad_output), host.as_array("input", input)
    checks.floats("grad_output", grad_output)
    axes = pool_arguments.image_axes("input", input, rank, data_format)
    shape = axes.standard(input.shape)
    ranges, divisors = _windows(shape, window or (pool_arguments.spatial_shape(grad_output, rank, data_format),))
    checks.has_shape("grad_output", grad_output, axes.callers((*shape[:2], *(len(starts) for starts, _ in ranges))))
    reaching = [
        (np.searchsorted(stops, np.arange(size), "right"), np.searchsorted(starts, np.arange(size), "right"))
        for size, (starts, stops) in zip(shape[2:], ranges, strict=True)
    ]
    with np.errstate(all="ignore"):
        gradient = _sums(axes.standard_view(grad_output).astype(np.float64) / divisors, reaching)
    return host.deliver((axes.laid_out(host.rounded(gradient, grad_output.dtype), input),), out)
