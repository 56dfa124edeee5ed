"""Plans unfold and fold, and the unfolding that begins the im2col algorithm."""

import math
from typing import NamedTuple

from numba_gems.core.array import Array
from numba_gems.core.checks import is_complex
from numba_gems.core.dtypes import compute_type, is_float
from numba_gems.core.gpu import LINE_BYTES, Gpu
from numba_gems.core.params import INT32_MAX, Int64, ceil_div, fast_divmod, fast_divmod64, round_up
from numba_gems.core.program import Kernel, Program
from numba_gems.core.window import Window
from numba_gems.ops.complex.parts import conjugate_like, with_part_axis

from .kernels.windows import (
    THREADS,
    Digit,
    FoldConfig,
    TapParts,
    UnfoldArray,
    UnfoldAxis,
    UnfoldConfig,
    UnfoldGrid,
    fold_windows,
    unfold_windows,
)
from .spec import FoldSpec, UnfoldSpec

_MAX_PLAIN_TERMS = 64  # that fold adds without compensation
_THREADS_TO_FILL_A_MULTIPROCESSOR = 2048
_FEW_LANES = 8
_SMALL_KERNEL = 4
_NEAR_BYTES, _FAR_BYTES = 6, 64  # between windows


class _Threads(NamedTuple):
    """How many share an axis, and its step in the columns."""

    size: int
    step: int


def _below(threads: list[_Threads], axis: int) -> int:
    """The threads between two neighbours along an axis. Neighbouring threads take the closest columns."""
    order = sorted(range(len(threads)), key=lambda each: abs(threads[each].step))
    return math.prod(threads[each].size for each in order[: order.index(axis)])


def _taps_of_a_thread(gpu: Gpu, threads: list[_Threads], taps: _Threads, unroll: int) -> tuple[int, bool]:
    """Taps are shared out where threads are too few to fill the GPU, or to fill a warp's stores.

    In the latter case neighbouring threads take neighbouring taps, which the second result tells.
    """
    lanes = _below([*threads, taps], len(threads))
    wanted = _THREADS_TO_FILL_A_MULTIPROCESSOR * gpu.multiprocessors // math.prod(each.size for each in threads)
    interleaves = lanes <= _FEW_LANES
    parts = max(wanted, ceil_div(32, lanes) if interleaves else 1)
    return min(taps.size, round_up(ceil_div(taps.size, parts), unroll)), interleaves


def _needs_64_bits(image: Array, columns: Array, window: Window, threads: int) -> bool:
    reaches = [
        (axis.output * axis.stride + axis.span + abs(axis.before) + axis.size) * max(abs(step), 1)
        for axis, step in zip(window.axes, image.element_strides[2:], strict=False)
    ]
    in_columns = sum(
        min(n, 8) * abs(step) if a == 2 else n * abs(step)
        for a, (n, step) in enumerate(zip(columns.shape[2:], columns.element_strides[2:], strict=True))
    )
    in_image = sum(reaches) + 8 * abs(image.element_strides[-1])
    return max(threads + THREADS, in_image, in_columns, 8 * window.taps) > INT32_MAX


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
    group, batch, tap, pixel, channel = columns.element_strides
    threads = list(map(_Threads, (pixels, channels, *image.shape[:2]), (pixel, channel, group, batch)))
    each, interleaves = window.taps, False
    if isinstance(config, UnfoldConfig):
        each, interleaves = _taps_of_a_thread(program.gpu, threads, _Threads(window.taps, tap), config.unroll)
    threads.append(_Threads(ceil_div(window.taps, each), tap))
    total = math.prod(count for count, _ in threads)
    wide = _needs_64_bits(image, columns, window, total)
    number, by = (Int64, fast_divmod64) if wide else (int, fast_divmod)
    axes = tuple(
        UnfoldAxis(by(a.size), by(a.kernel), by(a.output), by(a.stride), number(a.before), by(a.dilation), number(step))
        for a, step in zip(window.axes, image.element_strides[2:], strict=False)
    )
    planes = [
        UnfoldArray(a.pointer, Int64(a.element_strides[1]), Int64(a.element_strides[0]), number(a.element_strides[-1]))
        for a in (image, columns)
    ]
    planes[1] = planes[1]._replace(steps=(number(tap), number(pixel)))
    *digits, part = (Digit(by(_below(threads, axis)), by(count)) for axis, (count, _) in enumerate(threads))
    arguments = *planes, axes[::-1], UnfoldGrid(number(total), *digits)
    config, blocks = config._replace(wide=wide), ceil_div(total, THREADS)
    if isinstance(config, FoldConfig):
        program.launch(Kernel(fold_windows, config, THREADS), blocks, *arguments)
    else:
        steps = (1, part.size.value) if interleaves else (each, 1)
        parts = TapParts(part, *map(number, (*steps, each, window.taps)))
        program.launch(Kernel(unfold_windows, config, THREADS), blocks, *arguments, parts)


def _windows_of_a_thread(image: Array, window: Window) -> int:
    """Fewer where they lie apart, since each cache line that a warp's load touches takes a cycle."""
    steps = [axis.stride * abs(stride) for axis, stride in zip(window.axes, image.strides[2:], strict=False)]
    row_gap = min(max(max(steps[-2:]) - window.output[-1] * steps[-1], 0), LINE_BYTES)
    distance = steps[-1] + row_gap / window.output[-1]
    return 4 if distance <= _NEAR_BYTES else 2 if distance <= _FAR_BYTES else 1


def launch_unfold(program: Program, image: Array, columns: Array, window: Window) -> None:
    if image.dtype == columns.dtype:
        image, columns = (array.viewed_as(f"int{8 * array.itemsize}") for array in (image, columns))
    image = image.as_numbers()
    if stores_taps := columns.element_strides[4] != 1 and columns.vector(2) > 1:
        # Taps and windows are interchangeable, and the kernel stores vectors only of the latter.
        axes = (a._replace(kernel=a.output, stride=a.dilation, dilation=a.stride, output=a.kernel) for a in window.axes)
        columns, window = columns.transposed((0, 1, 3, 2, 4)), Window(tuple(axes))
    stores_channels, loaded = columns.element_strides[4] == 1, image.vector(image.ndim - 1)
    if stores_channels:
        windows, channels = 1, math.gcd(columns.vector(4), 8)
    else:
        channels = min(loaded, 8) if loaded > 1 else math.gcd(image.shape[-1], 4)
        most = 4 if loaded > 1 or stores_taps else _windows_of_a_thread(image, window)
        windows = math.gcd(columns.vector(3), 16 // channels, most)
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
        tried = min(ceil_div(last.kernel, last.stride), last.output) if last.dilation == 1 else last.kernel
        terms = math.prod(min(ceil_div(axis.span, axis.stride), axis.kernel, axis.output) for axis in window.axes)
        compensates = terms > _MAX_PLAIN_TERMS and is_float(image.dtype.name)
        ways = min(tried, 4), compensates, any(axis.kernel > min(axis.output, _SMALL_KERNEL) for axis in window.axes)
        config = FoldConfig(compute_type(image.dtype.name), math.gcd(channels, 8), *ways, False)
        program.algorithm = "fold"
        _launch(program, config, image, columns, window, math.prod(window.size), channels // config.channels)
        conjugate_like(program, input, result)
