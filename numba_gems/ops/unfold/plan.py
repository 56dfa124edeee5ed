"""Plans unfold and fold, and the unfolding that begins the im2col algorithm."""

import math
from typing import Any, NamedTuple

from numba_gems.core.array import Array
from numba_gems.core.dtypes import compute_type
from numba_gems.core.params import INT32_MAX, FastDivmod, Int64, ceil_div, fast_divmod, fast_divmod64
from numba_gems.core.program import ByName, Kernel, Program
from numba_gems.core.window import Window

from .spec import FoldSpec, UnfoldSpec

THREADS = 128


class Unfolding(NamedTuple):
    """A thread moves `windows` x `channels` elements at each tap."""

    value_type: str
    rank: int
    windows: int
    channels: int
    loads_vectors: bool  # of channels
    stores_channels: bool  # as its vectors; otherwise windows
    at_once: int  # taps
    wide: bool


class Folding(NamedTuple):
    value_type: str
    channels: int
    at_once: int
    compensates: bool
    wide: bool


class Line(NamedTuple):
    """One spatial axis."""

    size: FastDivmod
    kernel: FastDivmod
    output: FastDivmod
    stride: FastDivmod
    before: int
    dilation: int
    step: int  # in the image


class Planes(NamedTuple):
    """An image, or its columns, for which `steps` has those of a tap and a window."""

    data: Any
    batch: int
    group: int
    channel: int
    steps: tuple[int, ...] = (0, 0)


class Counts(NamedTuple):
    threads: int
    pixels: FastDivmod  # in threads, as are the channels
    channels: FastDivmod
    groups: FastDivmod
    taps: int


def _launch(
    program: Program, name: str, config: Any, image: Array, columns: Array, window: Window, *counts: int
) -> None:
    """The image is (groups, batch, *spatial, channels), and the columns (groups, batch, taps, windows, channels)."""
    total = math.prod((*counts, *image.shape[:2]))
    reaches = [
        (axis.output * axis.stride + axis.span + abs(axis.before) + axis.size) * max(abs(step), 1)
        for axis, step in zip(window.axes, image.element_strides[2:], strict=False)
    ]
    in_columns = sum(
        min(n, 8) * abs(step) if a == 2 else n * abs(step)
        for a, (n, step) in enumerate(zip(columns.shape[2:], columns.element_strides[2:], strict=True))
    )
    wide = (
        max(total + THREADS, sum(reaches) + 8 * abs(image.element_strides[-1]), in_columns, window.taps + 8) > INT32_MAX
    )
    number, by = (Int64, fast_divmod64) if wide else (int, fast_divmod)
    lines = tuple(
        Line(by(a.size), by(a.kernel), by(a.output), by(a.stride), number(a.before), number(a.dilation), number(step))
        for a, step in zip(window.axes, image.element_strides[2:], strict=False)
    )
    planes = [
        Planes(a.address, Int64(a.element_strides[1]), Int64(a.element_strides[0]), number(a.element_strides[-1]))
        for a in (image, columns)
    ]
    planes[1] = planes[1]._replace(steps=tuple(map(number, columns.element_strides[2:4])))
    sizes = Counts(number(total), by(counts[0]), by(counts[1]), by(image.shape[0]), number(window.taps))
    program.launch(
        Kernel(ByName("unfold.kernels.windows", name), config._replace(wide=wide), THREADS),
        ceil_div(total, THREADS),
        *planes,
        lines[::-1],
        sizes,
    )


def launch_unfold(program: Program, image: Array, columns: Array, window: Window) -> None:
    if image.dtype == columns.dtype:
        image, columns = (array.viewed_as(f"int{8 * array.itemsize}") for array in (image, columns))
    image = image.viewed_as("uint8") if image.dtype.kind == "b" else image
    stores_channels, loaded = columns.element_strides[4] == 1, image.vector(image.ndim - 1)
    if stores_channels:
        windows, channels = 1, math.gcd(columns.vector(4), 8)
    else:
        channels = min(loaded, 8) if loaded > 1 else math.gcd(image.shape[-1], 4)
        windows = math.gcd(columns.vector(3), 16 // channels, 4)
    at_once = min(window.taps, 3 if windows * channels > 8 else 5)
    config = Unfolding(
        compute_type(columns.dtype.name),
        len(window.axes),
        windows,
        channels,
        loaded >= channels,
        stores_channels,
        at_once,
        False,
    )
    _launch(
        program,
        "unfold_windows",
        config,
        image,
        columns,
        window,
        columns.shape[3] // windows,
        image.shape[-1] // channels,
    )


def _as_image(array: Array) -> Array:
    return (array if array.ndim == 4 else array.with_axis(0)).transposed((0, 2, 3, 1)).with_axis(0)


def _as_columns(array: Array, channels: int) -> Array:
    return (array if array.ndim == 3 else array.with_axis(0)).split(1, channels).transposed((0, 2, 3, 1)).with_axis(0)


def unfold(program: Program, spec: UnfoldSpec[Array], result: Array) -> None:
    input, window, channels = spec.input, spec.window, spec.input.shape[-3]
    if result.size:
        program.algorithm = "unfold"
        launch_unfold(program, _as_image(input), _as_columns(result, channels), window)


def fold(program: Program, spec: FoldSpec[Array], result: Array) -> None:
    input, window, channels, last = spec.input, spec.window, result.shape[-3], spec.window.axes[-1]
    if result.size:
        image, columns = (
            array.viewed_as(array.dtype.name.removeprefix("u"))
            for array in (_as_image(result), _as_columns(input, channels))
        )
        tried = ceil_div(last.kernel, last.stride) if last.dilation == 1 else last.kernel
        terms = math.prod(min(ceil_div(axis.span, axis.stride), axis.kernel, axis.output) for axis in window.axes)
        compensates = terms > 64 and "float" in image.dtype.name
        config = Folding(compute_type(image.dtype.name), math.gcd(channels, 8), min(tried, 4), compensates, False)
        program.algorithm = "fold"
        _launch(
            program, "fold_windows", config, image, columns, window, math.prod(window.size), channels // config.channels
        )
