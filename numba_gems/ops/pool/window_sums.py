"""Chooses the kernels for the averages of windows and their gradient."""

import numpy as np

from numba_gems.core.array import Array
from numba_gems.core.dtypes import compute_type, is_float
from numba_gems.core.params import INT32_MAX, ceil_div
from numba_gems.core.program import Program

from . import plan_gradients, plan_reductions, plan_sliding, plan_strips
from .kernels.divisor import AvgDivisor, in_accumulator_type
from .kernels.results import Reduction
from .kernels.strip_layout import PoolPass
from .windows import Windows

_MAX_STRIP_TERMS = 64  # terms along an axis, which strips add without compensation
_NARROW_WINDOW, _SHORT_ROW = 5, 128
_MAX_FLOAT32_SUM = 2**23  # below this, a float32 quotient of integers rounds to the same integer as the exact one


def _mean(windows: Windows, image: Array, pooled: Array) -> Reduction:
    """Integers of up to 32 bits are summed exactly."""
    source, target = image.dtype.name, pooled.dtype.name
    rounded_type = "" if is_float(target) else target
    if is_float(source):
        accumulator_type = "float64" if target == "float64" else compute_type(source)
        return Reduction(accumulator_type, accumulator_type, rounded_type)
    largest = windows.taps * max(np.iinfo(source).max, -np.iinfo(source).min)
    counted = max(windows.taps << windows.rank, abs(windows.override))  # with the padding
    is_small = max(largest, counted) < _MAX_FLOAT32_SUM and target != "float64"
    accumulator_type = "int32" if largest <= INT32_MAX else "int64" if largest < 2**63 else "float64"
    return Reduction(accumulator_type, "float32" if is_small else "float64", rounded_type)


def _suits_strips(direction: PoolPass, windows: Windows, image: Array, pooled: Array) -> bool:
    if not direction.is_forward:
        if windows.are_disjoint and plan_gradients.beats_strips(windows, image, pooled):
            return False
        return max(ceil_div(axis.reach, axis.step) for axis in windows.ranges) <= _MAX_STRIP_TERMS
    if image.dtype != pooled.dtype or not is_float(image.dtype.name):
        return False
    if windows.are_disjoint:
        return not plan_reductions.beats_strips(_mean(windows, image, pooled), windows, image, pooled)
    return max(axis.reach for axis in windows.ranges) <= _MAX_STRIP_TERMS


def _gives_way_to_rows(strips: plan_strips.StripPlan, windows: Windows, image: Array) -> bool:
    """For a gradient. Without vectors, the other kernel is still the slower one on long rows of narrow windows."""
    if strips.problem.direction.is_forward or not (windows.are_disjoint and strips.leaves_gaps):
        return False
    suits_rows = windows.box[-1] > _NARROW_WINDOW or image.shape[-1] <= _SHORT_ROW
    return plan_gradients.stores_vectors(image) or (suits_rows and plan_strips.is_large(image))


def launch(program: Program, direction: PoolPass, windows: Windows, image: Array, pooled: Array) -> None:
    """For standard images, and a result that is not empty."""
    if direction.is_forward and plan_reductions.suits_few_windows(program.gpu, windows, image, pooled):
        windows = windows._replace(fixed=None)
    if plan_sliding.means(program, direction, _mean(windows, image, pooled), windows, image, pooled):
        return
    if (
        windows.fixed
        and _suits_strips(direction, windows, image, pooled)
        and (strips := plan_strips.fit(program.gpu, direction, windows.fixed, image, pooled, pooled))
        and not _gives_way_to_rows(strips, windows, image)
    ):
        real, override = iter(windows.counted), in_accumulator_type(windows.override, compute_type(image.dtype.name))
        counted = [next(real) if is_real else (0, INT32_MAX) for is_real in strips.problem.window_axes]
        strips.launch(program, AvgDivisor(override, *zip(*counted, strict=True)))
    elif direction.is_forward:
        plan_reductions.launch(program, _mean(windows, image, pooled), windows, image, pooled, pooled)
    else:
        plan_gradients.average(program, windows, image, pooled)
