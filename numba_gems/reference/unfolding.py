"""unfold, which lays every window of an image out as a column, and fold, which adds such columns back."""

import math
from typing import Any

import numpy as np

from numba_gems.core import checks
from numba_gems.core.errors import ArgumentValueError
from numba_gems.core.geometry import sliding
from numba_gems.ops.unfold import numpy_unfold

from . import host
from .conv_arguments import CountWindows, window_axes
from .convolution import count_windows
from .pool_arguments import WindowAxis


def windows_in(sizes: tuple[int, ...], window: tuple[Any, ...], count: CountWindows) -> list[WindowAxis]:
    kernel_size, dilation, padding, stride = window
    spatial = window_axes(sizes, checks.per_axis("kernel_size", kernel_size, 2), stride, padding, dilation)
    if min(map(count, spatial)) < 1:
        raise ArgumentValueError(
            f"kernel_size={kernel_size!r} with dilation={dilation!r} must fit into {sizes} with padding={padding!r}"
        )
    return spatial


def suits_unfold(input: checks.Shaped) -> None:
    checks.real_numbers("input", input)
    if len(input.shape) not in (3, 4) or 0 in input.shape[-3:]:
        raise ArgumentValueError(
            f"input must be ([batch,] channels, height, width), of which only batch may be 0; got {input.shape}"
        )


def suits_fold(input: checks.Shaped, taps: int, windows: int) -> None:
    checks.real_numbers("input", input)
    if len(input.shape) not in (2, 3) or input.shape[-2] % taps or input.shape[-2] == 0 or input.shape[-1] != windows:
        raise ArgumentValueError(f"input must have shape ([batch,] channels * {taps}, {windows}), got {input.shape}")


def _batched(array: np.ndarray, ndim: int) -> np.ndarray:
    return array if array.ndim == ndim else array[None]


def unfold(input: Any, kernel_size: Any, dilation: Any, padding: Any, stride: Any, out: Any) -> Any:
    suits_unfold(input := host.as_array("input", input))
    spatial = windows_in(input.shape[-2:], (kernel_size, dilation, padding, stride), count_windows)
    height, width = window = [sliding(*axis) for axis in spatial]
    shape = (*input.shape[:-3], input.shape[-3] * height.kernel * width.kernel, height.output * width.output)

    def compute(result: np.ndarray) -> None:
        numpy_unfold.unfold(_batched(input, 4), window, _batched(result, 3))

    return host.deliver(compute, shape, [input.dtype], out, [input])


def fold(input: Any, output_size: Any, kernel_size: Any, dilation: Any, padding: Any, stride: Any, out: Any) -> Any:
    sizes = checks.per_axis("output_size", output_size, 2)
    window = [sliding(*axis) for axis in windows_in(sizes, (kernel_size, dilation, padding, stride), count_windows)]
    taps = math.prod(axis.kernel for axis in window)
    suits_fold(input := host.as_array("input", input), taps, math.prod(axis.output for axis in window))

    def compute(result: np.ndarray) -> None:
        numpy_unfold.fold(_batched(input, 3), window, _batched(result, 4))

    return host.deliver(compute, (*input.shape[:-2], input.shape[-2] // taps, *sizes), [input.dtype], out, [input])
