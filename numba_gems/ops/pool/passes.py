"""What the planners that pool one axis at a time share: arrays as lines, scratch arrays, and the choice to do so."""

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from numba_gems.core.array import Array, dense_strides
from numba_gems.core.dtypes import DTYPES, compute_type, is_float
from numba_gems.core.gpu import Gpu
from numba_gems.core.images import channels_are_innermost
from numba_gems.core.params import INT32_MAX, Int64, ceil_div, fast_divmod
from numba_gems.core.program import Program
from numba_gems.core.window import Window

from . import plan_strips
from .kernels.divisor import in_accumulator_type
from .kernels.lines import Line, LineAxis, Lines
from .kernels.strip_layout import PoolPass

# Times are those of an H100. Those in SM-microseconds are divided by the number of multiprocessors.
LAUNCH_US = 2.5
# One step of `StripProblem.unrolled`. With indices it has four instructions in place of three.
_STRIP_STEP_SM_US = {PoolPass.VALUES: 3.8e-5, PoolPass.INDICES: 5.1e-5, PoolPass.AVERAGE: 3.6e-5}
_VECTOR_STEP_SHARE = 0.75  # of that, where several channels share each load
_STRIP_STEP_LATENCY_US = 0.005
_TAPS_IN_FLIGHT = 32  # a strip of larger windows lacks the registers to load far ahead, and waits
_WAITING_SLOWDOWN, _WAITING_STEP_LATENCY_US = 1.7, 0.033
_STRIP_WINDOW_SM_US = {PoolPass.BACKWARD: 1.28e-4, PoolPass.AVERAGE_BACKWARD: 6e-5}  # that a thread reads
_GAPPED_STORE_SM_US = 6e-4  # for each element of a gradient whose stores fill little of a sector
_GENERAL_TAP_SM_US = 7e-5
_GENERAL_GRADIENT_SM_US = 6.5e-4  # for each element, to find its windows
_INDEX_SLOWDOWN = 3.2  # of both, in the gradient of maxima
_GENERAL_TAP_LATENCY_US = 0.15  # where one thread takes a whole window
_BANDWIDTH_FRACTION = 0.88
_MIN_TAPS = 10
MAX_POSITION = 2**30  # leaves room for a tile beyond a line's end


class Unsuited(Exception):
    """A kernel cannot do this pass."""


class TooLarge(Unsuited):
    """A pass needs more than its 32-bit positions."""


def memory_order(array: Array) -> list[int]:
    """Its axes from outermost to innermost. Those that it does not step along come first."""
    return sorted(range(array.ndim), key=lambda axis: -(abs(array.element_strides[axis]) or math.inf))


def parameter(value: float, dtype: str) -> float:
    """A value of `dtype` as a kernel is passed it. Integers keep their bits."""
    if is_float(dtype):
        return in_accumulator_type(value, compute_type(dtype))
    return int(value) if DTYPES[compute_type(dtype)].itemsize == 4 else Int64((int(value) + 2**63) % 2**64 - 2**63)


def scratch(program: Program, like: Array, axis: int, size: int, dtype: np.dtype, order: Sequence[int]) -> Array:
    """With the shape of `like`, but `size` along `axis`."""
    shape = (*like.shape[:axis], size, *like.shape[axis + 1 :])
    return replace(program.scratch(shape, dtype), strides=dense_strides(shape, dtype.itemsize, order))


@dataclass(frozen=True)
class LineSet:
    """The lines along one axis. Inner ones lie side by side in memory, and outer ones one after another."""

    first: Lines
    axes: tuple[LineAxis, ...]
    inner: int
    outer: int

    @classmethod
    def along(cls, axis: int, arrays: Sequence[Array], like: Array, reach: int) -> "LineSet":
        """For the four arrays of `Lines`, numbered in the memory order of `like`. No position exceeds `reach`."""
        order = memory_order(like)[::-1]
        merged: list[tuple[int, tuple[int, ...]]] = []
        for other in order:
            size, steps = like.shape[other], tuple(array.element_strides[other] for array in arrays)
            if other == axis or size == 1:
                continue
            if merged and steps == tuple(merged[-1][0] * step for step in merged[-1][1]):
                merged[-1] = merged[-1][0] * size, merged[-1][1]
            else:
                merged.append((size, steps))
        count, strides = like.size // like.shape[axis], [a.element_strides[axis] * a.itemsize for a in arrays]
        if max(count, reach) > MAX_POSITION or max(map(abs, strides)) > INT32_MAX:
            raise TooLarge
        merged += [(1, (0,) * len(arrays))] * ((2 if len(merged) <= 2 else 4) - len(merged))  # for fewer variants
        inner = math.prod(like.shape[other] for other in order[: order.index(axis)])
        return cls(
            Lines(*(Line(array.pointer, stride) for array, stride in zip(arrays, strides, strict=True))),
            tuple(LineAxis(fast_divmod(size), tuple(map(Int64, steps))) for size, steps in merged),
            inner,
            count // inner,
        )


def moving_us(gpu: Gpu, *arrays: Array) -> float:
    return sum(array.size * array.itemsize for array in arrays) / (gpu.bytes_per_us * _BANDWIDTH_FRACTION)


def _strips_sm_us(strips: plan_strips.StripPlan) -> float:
    problem, rows = strips.problem, strips.tiling.rows
    threads = math.prod((*problem.image.shape[:2], *problem.extents)) / rows
    if problem.direction.is_forward:
        share = _VECTOR_STEP_SHARE if strips.tiling.vector > 1 else 1
        return share * threads * problem.unrolled(rows, 1) * _STRIP_STEP_SM_US[problem.direction]
    cell = zip(problem.axes, (rows, 1, 1), strict=True)
    windows = math.prod(min(len(a.outputs_of(count * a.stride)), count * a.stride * a.kernel) for a, count in cell)
    reading = threads * windows * _STRIP_WINDOW_SM_US[problem.direction] * max(problem.image.itemsize // 4, 1)
    return max(reading, strips.leaves_gaps * problem.image.size * _GAPPED_STORE_SM_US)


def _strips_us(gpu: Gpu, strips: plan_strips.StripPlan, taps: int) -> float:
    """`hypot` stands for a maximum here and in the other estimates, since limits never overlap perfectly."""
    (rows, vector, _, _), working_us = strips.tiling, _strips_sm_us(strips) / gpu.multiprocessors
    if not strips.problem.direction.is_forward:
        return working_us
    steps = strips.problem.unrolled(rows, 1)
    if taps <= _TAPS_IN_FLIGHT:
        return max(working_us, steps * _STRIP_STEP_LATENCY_US)
    return math.hypot(working_us * _WAITING_SLOWDOWN, steps * math.sqrt(vector) * _WAITING_STEP_LATENCY_US)


def _general_us(gpu: Gpu, direction: PoolPass, window: Window, image: Array, pooled: Array) -> float:
    if direction.is_forward:
        taps = math.prod(min(axis.kernel, ceil_div(axis.size, axis.dilation)) for axis in window.axes)
        sm_us = pooled.size * taps * _GENERAL_TAP_SM_US
    else:
        taps = math.prod(min(ceil_div(axis.span, axis.stride), axis.output) for axis in window.axes)
        sm_us = image.size * (_GENERAL_GRADIENT_SM_US + taps * _GENERAL_TAP_SM_US)
        sm_us *= _INDEX_SLOWDOWN if direction is PoolPass.BACKWARD else 1
    if direction is PoolPass.AVERAGE:  # a group of threads takes each window, with coalesced loads
        return sm_us / gpu.multiprocessors
    if direction.is_forward and not channels_are_innermost(image):  # a warp's loads spread over several cache lines
        sm_us *= min(max(window.axes[-1].stride * image.itemsize / 16, 1), 8)
    return max(sm_us / gpu.multiprocessors, taps * _GENERAL_TAP_LATENCY_US)


def time_to_beat(gpu: Gpu, direction: PoolPass, window: Window, image: Array, pooled: Array, indices: Array) -> float:
    """The microseconds that one launch would take; 0 for windows that are small or that are plain bins."""
    are_bins = all(a.span == a.kernel and (a.span <= a.stride or a.output == 1) for a in window.axes)
    may_be_sparse = direction is PoolPass.BACKWARD and any(a.span > a.kernel for a in window.axes)
    if are_bins or (window.taps < _MIN_TAPS and not may_be_sparse):
        return 0
    converts = image.dtype != pooled.dtype or (direction is PoolPass.AVERAGE and not is_float(image.dtype.name))
    if not converts and (strips := plan_strips.fit(gpu, direction, window, image, pooled, indices)):
        working_us = _strips_us(gpu, strips, window.taps)
    else:
        working_us = _general_us(gpu, direction, window, image, pooled)
    return LAUNCH_US + max(working_us, moving_us(gpu, image, pooled))


def launch_if_faster(program: Program, plans: Sequence[Callable[[Program], float]], rival_us: float) -> bool:
    """Each of `plans` fills a program and returns its estimate."""
    best, best_us = None, rival_us
    for plan in plans if rival_us else ():
        with contextlib.suppress(Unsuited):
            if (microseconds := plan(Program(program.gpu, program.first_result))) < best_us:
                best, best_us = plan, microseconds
    if best:
        best(program)
        name_algorithm(program)
    return best is not None


def name_algorithm(program: Program) -> None:
    program.algorithm = "box" if program.launches[0].kernel.name == "slide_box" else "axis by axis"
    program.config = program.launches[-1].kernel.config
