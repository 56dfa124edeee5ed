"""Plans the gradient of max pooling over large windows that overlap, as one pass along each axis."""

import math

from numba_gems.core.array import Array
from numba_gems.core.dtypes import DTYPES, compute_type
from numba_gems.core.images import index_space, strided
from numba_gems.core.params import INT32_MAX, Address, ceil_div, fast_divmod
from numba_gems.core.program import Kernel, Program
from numba_gems.core.window import Axis, Window

from . import passes
from .kernels import max_general, scatter
from .kernels.scatter import SEGMENT, ScatterAxis, ScatterConfig, ScatterGrid
from .kernels.strip_layout import PoolPass
from .kernels.unpool import clear_words
from .passes import LineSet
from .plan_box_scatter import BoxScatter

_MIN_INNER_LINES = 8  # side by side in memory, for a thread each to access them well
_GATHERING_BLOCKS_PER_SM = 8
_SEGMENT_SM_US, _TRANSPOSING_SM_US, _POSITION_SM_US = 0.0015, 0.004, 2.8e-05
_WINDOW_SM_US = 0.00043  # for each segment that it reaches
_WINDOW_LATENCY_US = 0.23

Pair = tuple[Array, Array]  # gradients and their indices


def _launch(program: Program, number: int, axis: Axis, pitch: int, source: Pair, target: Pair, flag: Address) -> float:
    gpu, arrays, is_last = program.gpu, (*source, *target), number == source[0].ndim - 1
    reaching = min(ceil_div(SEGMENT + axis.span - 1, axis.stride), axis.output)
    segments = ceil_div(axis.size, SEGMENT)
    lines = LineSet.along(number, arrays, source[1], axis.size + 2 * (axis.span + SEGMENT))
    grid = ScatterGrid(lines.outer * segments * lines.inner, fast_divmod(segments), fast_divmod(lines.inner))
    if grid.total > INT32_MAX - scatter.THREADS or axis.stride > INT32_MAX // 2:
        raise passes.TooLarge
    transposes = abs(target[0].element_strides[number]) < _MIN_INNER_LINES
    config = ScatterConfig(source[0].dtype.name, source[1].dtype.name, is_last, transposes, len(lines.axes))
    stride, dilation = fast_divmod(axis.stride), fast_divmod(axis.dilation)
    entry_bytes = DTYPES[compute_type(config.dtype)].itemsize + 4 * (not is_last)
    program.launch(
        Kernel(scatter.scatter_along_axis, config, scatter.THREADS),
        ceil_div(grid.total, scatter.THREADS),
        lines.first,
        lines.axes,
        ScatterAxis(
            axis.size, axis.span, stride, axis.before, dilation, axis.output, fast_divmod(pitch), fast_divmod(reaching)
        ),
        grid,
        flag,
        shared_bytes=scatter.HEADER_BYTES + SEGMENT * scatter.PITCH * entry_bytes,
    )
    storing = _SEGMENT_SM_US + transposes * _TRANSPOSING_SM_US + min(axis.size, SEGMENT) * _POSITION_SM_US
    working_us = grid.total * (storing + reaching * _WINDOW_SM_US) / gpu.multiprocessors
    return passes.LAUNCH_US + max(working_us, reaching * _WINDOW_LATENCY_US, passes.moving_us(gpu, *arrays))


def _order_for(axis: int, image: Array) -> list[int]:
    """The image's memory order, changed so that many lines along `axis` lie side by side."""
    order = passes.memory_order(image)
    if math.prod(image.shape[other] for other in order[order.index(axis) + 1 :]) < _MIN_INNER_LINES:
        order.remove(axis)
        order.insert(order.index(axis - 1), axis)
    return order


def _plan(program: Program, window: Window, image: Array, pooled: Array, indices: Array) -> float:
    if math.prod(window.size) > INT32_MAX:
        raise passes.TooLarge
    flag, has_several = program.scratch([1], DTYPES["int32"]).address, len(window.axes) > 1
    if has_several:
        program.launch(Kernel(clear_words, None, 1), 1, flag)
    source, microseconds = (pooled, indices), 2 * passes.LAUNCH_US * has_several
    for number, axis in enumerate(window.axes, 2):
        target = image, image
        if number < image.ndim - 1:
            place, order = (program, source[0], number, axis.size), _order_for(number + 1, image)
            sums = passes.scratch(*place, DTYPES[compute_type(image.dtype.name)], order)
            target = sums, passes.scratch(*place, DTYPES["int32"], order)
        microseconds += _launch(program, number, axis, math.prod(image.shape[number + 1 :]), source, target, flag)
        source = target
    if has_several:
        kernel = Kernel(scatter.gather_after_conflict, max_general.MaxPoolConfig(image.dtype.name), max_general.THREADS)
        blocks = min(ceil_div(image.size, kernel.threads), _GATHERING_BLOCKS_PER_SM * program.gpu.multiprocessors)
        arrays = map(strided, (image, pooled, indices))
        program.launch(kernel, blocks, *arrays, index_space(image), window.at_run_time, flag)
    return microseconds


def gradient(program: Program, window: Window, image: Array, pooled: Array, indices: Array) -> bool:
    """Plans the passes, or a scatter in one launch, if that beats a gather. The arrays are standard images."""
    gather_us = passes.time_to_beat(program.gpu, PoolPass.BACKWARD, window, image, pooled, indices)
    in_boxes = BoxScatter.of(program.gpu, window, image, pooled, indices) if gather_us else None
    boxes_us, box = min(in_boxes.timed_boxes()) if in_boxes else (math.inf, None)
    plans = [lambda program: _plan(program, window, image, pooled, indices)]
    if passes.launch_if_faster(program, plans, min(gather_us, boxes_us)):
        return True
    if in_boxes and box and boxes_us < gather_us:
        in_boxes.launch(program, box)
    return boxes_us < gather_us
