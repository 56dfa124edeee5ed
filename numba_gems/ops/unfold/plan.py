"""Plans unfold and fold, and the unfolding that begins the im2col algorithm."""

import math

from numba_gems.core.array import Array
from numba_gems.core.checks import is_complex
from numba_gems.core.dtypes import compute_type, is_float
from numba_gems.core.params import INT32_MAX, Int64, ceil_div, fast_divmod, fast_divmod64
from numba_gems.core.program import Kernel, Program
from numba_gems.core.window import Window
from numba_gems.ops.complex.parts import conjugate_like, with_part_axis

from .kernels.windows import (
    THREADS,
    FoldConfig,
    UnfoldArray,
    UnfoldAxis,
    UnfoldConfig,
    UnfoldGrid,
    fold_windows,
    unfold_windows,
)
from .spec import FoldSpec, UnfoldSpec

_MAX_PLAIN_TERMS = 64  # that fold adds without compensation


def _launch(
    program: Program,
    config: UnfoldConfig | FoldConfig,
    image: Array,
    columns: Array,
    window: Window,
    pixels: int,
    channels: int,
) -> None:
    """The image is (groups, batch, *spatial, channels), and the columns (groups, batch, taps, windows, channels)."""
    total = math.prod((pixels, channels, *image.shape[:2]))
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
    axes = tuple(
        UnfoldAxis(
            by(a.size), by(a.kernel), by(a.output), by(a.stride), number(a.before), number(a.dilation), number(step)
        )
        for a, step in zip(window.axes, image.element_strides[2:], strict=False)
    )
    planes = [
        UnfoldArray(a.pointer, Int64(a.element_strides[1]), Int64(a.element_strides[0]), number(a.element_strides[-1]))
        for a in (image, columns)
    ]
    planes[1] = planes[1]._replace(steps=tuple(map(number, columns.element_strides[2:4])))
    sizes = UnfoldGrid(number(total), by(pixels), by(channels), by(image.shape[0]), number(window.taps))
    program.launch(
        Kernel(fold_windows if isinstance(config, FoldConfig) else unfold_windows, config._replace(wide=wide), THREADS),
        ceil_div(total, THREADS),
        *planes,
        axes[::-1],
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
    unroll = min(window.taps, 3 if windows * channels > 8 else 5)
    config = UnfoldConfig(
        compute_type(columns.dtype.name),
        len(window.axes),
        windows,
        channels,
        loaded >= channels,
        stores_channels,
        unroll,
        False,
    )
    _launch(program, config, image, columns, window, columns.shape[3] // windows, image.shape[-1] // channels)


def _grouped(array: Array) -> Array:
    """From (batch, channels, rows, columns). A complex channel is a group, whose channels are its two parts."""
    if is_complex(array):
        return with_part_axis(array).transposed((1, 0, 2, 3, 4))
    return array.transposed((0, 2, 3, 1)).with_axis(0)


def _as_image(array: Array) -> Array:
    return _grouped(array if array.ndim == 4 else array.with_axis(0))


def _as_columns(array: Array, channels: int) -> Array:
    return _grouped((array if array.ndim == 3 else array.with_axis(0)).split(1, channels))


def unfold(program: Program, spec: UnfoldSpec[Array], result: Array) -> None:
    input, window, channels = spec.input, spec.window, spec.input.shape[-3]
    if result.size:
        program.algorithm = "unfold"
        launch_unfold(program, _as_image(input), _as_columns(result, channels), window)
        conjugate_like(program, input, result)


def fold(program: Program, spec: FoldSpec[Array], result: Array) -> None:
    input, window, channels, last = spec.input, spec.window, result.shape[-3], spec.window.axes[-1]
    if result.size:
        image, columns = (
            array.viewed_as(array.dtype.name.removeprefix("u"))
            for array in (_as_image(result), _as_columns(input, channels))
        )
        channels = image.shape[-1]
        tried = ceil_div(last.kernel, last.stride) if last.dilation == 1 else last.kernel
        terms = math.prod(min(ceil_div(axis.span, axis.stride), axis.kernel, axis.output) for axis in window.axes)
        compensates = terms > _MAX_PLAIN_TERMS and is_float(image.dtype.name)
        config = FoldConfig(compute_type(image.dtype.name), math.gcd(channels, 8), min(tried, 4), compensates, False)
        program.algorithm = "fold"
        _launch(program, config, image, columns, window, math.prod(window.size), channels // config.channels)
        conjugate_like(program, input, result)
