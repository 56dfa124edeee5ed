"""unfold, which lays every window of an image out as a column, and fold, which adds such columns back."""

import math
from typing import Any

import numpy as np

from . import checks, host
from .conv_arguments import CountWindows, window_axes
from .convolution import count_windows, meetings
from .errors import ArgumentValueError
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


def unfold(input: Any, kernel_size: Any, dilation: Any, padding: Any, stride: Any, out: Any) -> Any:
    suits_unfold(input := host.as_array("input", input))
    spatial = windows_in(input.shape[-2:], (kernel_size, dilation, padding, stride), count_windows)
    kernel, outputs = [axis.kernel for axis in spatial], list(map(count_windows, spatial))
    checks.fits_in_memory(shape := (*input.shape[:-2], *kernel, *outputs), input.dtype)
    columns = np.zeros(shape, input.dtype)
    for taps, windows, places in meetings(spatial, outputs):
        columns[..., taps[0], taps[1], windows[0], windows[1]] = input[..., places[0], places[1]]
    return host.deliver((columns.reshape(*shape[:-5], math.prod(shape[-5:-2]), math.prod(outputs)),), out)


def fold(input: Any, output_size: Any, kernel_size: Any, dilation: Any, padding: Any, stride: Any, out: Any) -> Any:
    sizes = checks.per_axis("output_size", output_size, 2)
    spatial = windows_in(sizes, (kernel_size, dilation, padding, stride), count_windows)
    kernel, outputs = [axis.kernel for axis in spatial], list(map(count_windows, spatial))
    suits_fold(input := host.as_array("input", input), math.prod(kernel), math.prod(outputs))
    planes = (*input.shape[:-2], input.shape[-2] // math.prod(kernel))
    checks.fits_in_memory((*planes, *sizes), input.dtype)
    columns = input.reshape(*planes, *kernel, *outputs)
    image = np.zeros((*planes, *sizes), input.dtype if checks.is_integer(input) else np.float64)
    with np.errstate(all="ignore"):
        for taps, windows, places in meetings(spatial, outputs):
            image[..., places[0], places[1]] += columns[..., taps[0], taps[1], windows[0], windows[1]]
    return host.deliver((host.rounded(image, input.dtype),), out)
