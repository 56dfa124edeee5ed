"""Plans a separable filter, with two axes in one pass where that is cheaper."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from numba_gems.core.array import Array, dense_strides
from numba_gems.core.boundary import Mode
from numba_gems.core.filter_arguments import memory_order
from numba_gems.core.gpu import Gpu
from numba_gems.core.program import Program

from . import filter_image
from .correlate import Pass, real_pass, with_real_weights
from .filter_axes import Filtering, dims_of


class AxisFilter(NamedTuple):
    """A filter along one axis, whose taps are `weights[start : start + taps]`, and centred."""

    axis: int
    start: int
    taps: int
    mode: Mode


class Separable(NamedTuple):
    weights: Array
    accumulator_type: str
    cval: complex

    def passes(self, gpu: Gpu, source: Array, result: Array, filters: Sequence[AxisFilter]) -> list[Pass] | None:
        """Of one or two axes at once. There are several only for the parts of complex numbers."""
        (step,), ndim = self.weights.strides, source.ndim
        weights = self.weights.sliced(0, filters[0].start, 1).broadcast_to((1,) * ndim)
        dims = list(dims_of(source, weights, result, (0,) * ndim, Mode.CONSTANT))
        for axis, start, taps, mode in filters:
            offset = (start - filters[0].start) * step
            dims[axis] = dims[axis]._replace(taps=taps, tap_stride=step, before=taps // 2, mode=mode, tap_offset=offset)
        parts = with_real_weights(Filtering(source, weights, result, tuple(dims), self.accumulator_type, self.cval))
        if len(filters) == 1:
            return [real_pass(gpu, part) for part in parts]
        fused = [filter_image.best(gpu, part.arranged(), True) for part in parts]
        return [Pass(each.microseconds, each.launch) for each in fused if each] if all(fused) else None


def _grouped(
    gpu: Gpu, separable: Separable, input: Array, result: Array, filters: Sequence[AxisFilter]
) -> list[Sequence[AxisFilter]]:
    """The pair that gains most from sharing a pass, and then the others."""

    def microseconds(group: Sequence[AxisFilter]) -> float:
        passes = separable.passes(gpu, input, result, group)
        return sum(each.microseconds for each in passes) if passes else float("inf")

    pairs = itertools.combinations([each for each in filters if each.taps > 1], 2)
    fused = {pair: time for pair in pairs if (time := microseconds(pair)) < float("inf")}
    alone = {each: microseconds([each]) for each in set(itertools.chain(*fused))}
    gains = {pair: sum(map(alone.__getitem__, pair)) - time for pair, time in fused.items()}
    pair = max(gains, key=gains.__getitem__, default=None)
    if pair is None or gains[pair] <= 0:
        return [[each] for each in filters]
    return [pair, *([each] for each in filters if each not in pair)]


def launch(
    program: Program,
    separable: Separable,
    input: Array,
    result: Array,
    filters: Sequence[AxisFilter],
    commutes: bool,
) -> None:
    """Between passes the values have the result's type, as in SciPy, so one more array of that size is enough."""
    groups = _grouped(program.gpu, separable, input, result, filters) if commutes else [[each] for each in filters]
    targets = [result]
    if len(groups) > 1:
        strides = dense_strides(result.shape, result.itemsize, memory_order(result))
        targets.append(replace(program.scratch(result.shape, result.dtype), strides=strides))
    program.algorithm, source = "separable", input
    for number, group in enumerate(groups):
        target = targets[(len(groups) - 1 - number) % 2]
        for each in separable.passes(program.gpu, source, target, group) or ():
            each.launch(program)
        source = target
