"""Plans SciPy's maximum, minimum and uniform filters, as passes over one or two axes each.

As in SciPy, what lies between the passes has the result's dtype. They take turns at the result and one scratch array.
"""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from numba_gems.core import checks
from numba_gems.core.array import Array
from numba_gems.core.boundary import Mode
from numba_gems.core.dtypes import compute_type, is_float
from numba_gems.core.errors import ArgumentValueError
from numba_gems.core.filter_arguments import accumulator_type
from numba_gems.core.params import INT32_MAX
from numba_gems.core.program import Program
from numba_gems.core.window import Axis
from numba_gems.ops.complex.parts import with_part_axis

from . import passes, plan_box, plan_sliding
from .filter_spec import FilterSpec, FootprintSpec, Side, Statistic, exact_fill
from .kernels.sliding_layout import SlidingOp
from .plan_sliding import Divisor, Operand, SlidingPlanner

_OPS = {"maximum": SlidingOp.MAX, "minimum": SlidingOp.MIN, "mean": SlidingOp.MEAN}
_MAX_FLOAT32_SUM = 2**23  # of integers; below this, a float32 quotient has the exact one's integer part


@contextlib.contextmanager
def _within_32_bits(input: Array) -> Iterator[None]:
    try:
        yield
    except passes.TooLarge:
        raise ArgumentValueError(
            f"input of shape {input.shape} is too large to filter: an axis with its window, and the number of lines "
            f"along it, must stay below {passes.MAX_POSITION}, and its stride below {INT32_MAX} bytes"
        ) from None


def _largest(dtype: np.dtype) -> int:
    return 1 if dtype.kind == "b" else max(np.iinfo(dtype).max, -np.iinfo(dtype).min)


@dataclass(frozen=True)
class FilterPass:
    statistic: Statistic
    cval: float
    source: Array
    target: Array
    sides: Sequence[Side]

    def arithmetic(self, may_sum_integers: bool) -> plan_box.Statistic:
        op, source, taps = _OPS[self.statistic], self.source.dtype, math.prod(side.kernel for side in self.sides)
        keeps_type, floats = source == self.target.dtype, accumulator_type(source, self.target.dtype)
        if not op.is_sum:
            fill = exact_fill(self.statistic, self.cval, source) if keeps_type else None
            own = compute_type(self.source.as_numbers().dtype.name)
            return plan_box.Statistic(op, floats, self.cval) if fill is None else plan_box.Statistic(op, own, fill)
        if is_float(source.name) or is_float(self.target.dtype.name):
            return plan_box.Statistic(op, floats, self.cval, taps)
        holds_cval = exact_fill("maximum", self.cval, source) == self.cval
        if may_sum_integers and keeps_type and holds_cval and taps * _largest(source) <= INT32_MAX:
            return plan_box.Statistic(op, "int32", self.cval, taps)
        return plan_box.Statistic(
            op, floats if taps * _largest(source) < _MAX_FLOAT32_SUM else "float64", self.cval, taps
        )

    def along_one_axis(self, program: Program) -> float:
        (side,), (op, value_type, fill, *_) = self.sides, self.arithmetic(may_sum_integers=False)
        source, size = self.source.as_numbers(), self.source.shape[side.axis]
        planner = SlidingPlanner(program, op, value_type, source, source.shape, side.mode, fill)
        axis = Axis(size, side.kernel, 1, side.before, 1, size)
        planner.along(side.axis, axis, Operand(source), Operand(self.target), Divisor(side.kernel))
        return planner.microseconds

    def box(self, program: Program) -> plan_box.BoxPlan | None:
        """For two sides, if that is faster than a pass for each."""
        if len(self.sides) < 2 or any(side.kernel > plan_sliding.MAX_KERNEL for side in self.sides):
            return None
        box = plan_box.fastest(program.gpu, self.arithmetic(True), self.source, self.target, self.sides)
        with contextlib.suppress(passes.TooLarge):
            trial = Program(program.gpu, program.first_result)
            apart_us = sum(replace(self, sides=[side]).along_one_axis(trial) for side in self.sides)
            return box if box and box.microseconds(program.gpu) <= apart_us else None
        return box


def _groups(program: Program, whole: FilterPass) -> list[Sequence[Side]]:
    """The sides of each pass, from the innermost on."""
    order = passes.memory_order(whole.source)
    sides, groups = sorted(whole.sides, key=lambda side: -order.index(side.axis)), list[Sequence[Side]]()
    while sides:
        pair = replace(whole, source=whole.target if groups else whole.source, sides=sides[:2])
        groups.append(sides[: 2 if pair.box(program) else 1])
        del sides[: len(groups[-1])]
    return groups


def _launch(program: Program, whole: FilterPass) -> None:
    groups, result = _groups(program, whole), whole.target
    source, targets = whole.source, [result]
    if len(groups) > 1:
        targets.append(passes.scratch(program, result, 0, result.shape[0], result.dtype, passes.memory_order(result)))
    for number, sides in enumerate(groups):
        one = replace(whole, source=source, target=targets[(len(groups) - 1 - number) % 2], sides=sides)
        if len(sides) == 1:
            with program.lending_scratch():
                one.along_one_axis(program)
        elif box := plan_box.fastest(program.gpu, one.arithmetic(True), one.source, one.target, sides):
            box.launch(program)
        else:
            raise passes.TooLarge
        source = one.target


def box_filter(program: Program, spec: FilterSpec[Array], result: Array) -> None:
    if not result.size:
        return
    source, target, sides, cval = spec.input, result, spec.sides, complex(spec.cval)
    if not sides:  # a copy
        source, target = source.with_axis(source.ndim), target.with_axis(target.ndim)
        sides = (Side(passes.memory_order(source)[-1], 1, 0, Mode.NEAREST),)
    if is_complex := checks.is_complex(source):
        source, target = with_part_axis(source), with_part_axis(target)
    parts, last = [(cval.real, source, target)], source.ndim - 1
    if is_complex and cval.real != cval.imag:
        fills = enumerate((cval.real, cval.imag))
        parts = [(fill, source.sliced(last, i, 1), target.sliced(last, i, 1)) for i, fill in fills]
    for part in parts:
        with _within_32_bits(spec.input), program.lending_scratch():
            _launch(program, FilterPass(spec.statistic, *part, sides))
    passes.name_algorithm(program)


def footprint_filter(program: Program, spec: FootprintSpec[Array], result: Array) -> None:
    if result.size:
        statistic = FilterPass(spec.statistic, spec.cval.real, spec.input, result, spec.sides).arithmetic(False)
        with _within_32_bits(spec.input):
            plan_box.launch_footprint(program, statistic, spec.input, result, spec.sides, spec.footprint)
