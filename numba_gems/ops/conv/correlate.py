"""Plans a direct correlation of arrays of any rank and type, on the image filter kernel or the long filter kernel."""

import cmath
import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from numba_gems.core import checks
from numba_gems.core.array import Array
from numba_gems.core.boundary import Mode
from numba_gems.core.correlation import Correlation
from numba_gems.core.dtypes import DTYPES, is_float
from numba_gems.core.errors import ArgumentValueError
from numba_gems.core.gpu import Gpu
from numba_gems.core.program import Program
from numba_gems.core.window import Axis, Window
from numba_gems.ops.complex.parts import parts

from . import filter_image, filters
from .filter_axes import Dim, Filtering, dims_of, split_off_smallest
from .problem import Convolution
from .spec import OUTPUT

_WIDTHS = {4: (16,), 8: (12,)}  # one for each accumulator, so that a new size needs no new kernel
_WORKSPACE_LIMIT = 2**24  # bytes, for the parts of long sums with few results
_SHORT_US = 12  # a call this short gains too little from the long filter kernel to pay for compiling it
_WORTH_ANOTHER_KERNEL = 1.1  # how much faster that kernel must be estimated
_SKIPPING_SLOWDOWN = 1.12  # of the long filter kernel, which looks at each tap for a zero


class Pass(NamedTuple):
    microseconds: float
    launch: Callable[[Program], None]


def _as_convolution(filtering: Filtering, spatial: list[Dim], batch: Dim, groups: Dim) -> Convolution:
    dims = groups, batch, *spatial, Dim()
    weights = Dim(taps=groups.size), Dim(), *spatial, Dim()  # all groups read the same taps
    source, result = filtering.source, filtering.result
    result = replace(result, shape=tuple(d.results for d in dims), strides=tuple(d.result_stride for d in dims))
    return Convolution(
        replace(source, shape=tuple(d.size for d in dims), strides=tuple(d.source_stride for d in dims)),
        replace(filtering.weights, shape=tuple(d.taps for d in weights), strides=tuple(d.tap_stride for d in weights)),
        result,
        OUTPUT,
        Window(tuple(Axis(d.size, d.taps, 1, d.before, 1, d.results) for d in spatial)),
        DTYPES[filtering.accumulator_type],
        alpha=filtering.scale,
        terms=((result, 1.0),) * filtering.adds,
    )


def _long_filter(gpu: Gpu, filtering: Filtering) -> Pass | None:
    """Axes that are not filtered become the groups, the batch, or spatial axes with one tap."""
    dims = list(filtering.dims)
    is_colour = len(dims) > 1 and not dims[-1].is_filtered and dims[-1].size < 32
    groups = dims.pop() if is_colour else Dim()
    spare = [dim for dim in dims if not dim.is_filtered]
    kept, looped = split_off_smallest(spare, 4 - len(filtering.filtered))
    for dim in looped:
        dims.remove(dim)
    batch = kept[0] if len(dims) > 3 else Dim()
    if len(dims) > 3:
        dims.remove(batch)
    problems = [_as_convolution(part, dims or [Dim()], batch, groups) for part in filtering.along(looped)]
    limit = _WORKSPACE_LIMIT * is_float(filtering.result.dtype.name)  # the kernel that adds parts cannot truncate
    found = filters.cheapest(gpu, problems[0], None, limit, _WIDTHS[problems[0].dtype.itemsize])
    if not found:
        return None
    mode = next((dim.mode for dim in filtering.filtered), Mode.CONSTANT)
    rules = filters.ScipyRules(mode, filtering.cval.real, filtering.skips_zeros)

    def launch(program: Program) -> None:
        for problem in problems:
            with program.lending_scratch():
                found[0].config.launch(program, problem, rules)

    return Pass(len(problems) * found[0].microseconds * _SKIPPING_SLOWDOWN**filtering.skips_zeros, launch)


def _launch_all(program: Program, passes: list[Pass]) -> None:
    for each in passes:
        each.launch(program)


def real_pass(gpu: Gpu, filtering: Filtering) -> Pass:
    filtering = filtering.arranged()
    if halves := filtering.halved():
        passes = [real_pass(gpu, half) for half in halves]
        return Pass(sum(each.microseconds for each in passes), lambda program: _launch_all(program, passes))
    has_one_axis = [dim.taps > 1 for dim in filtering.filtered] == [True]
    image = filter_image.best(gpu, filtering, has_one_axis)
    if image and image.microseconds < _SHORT_US:
        return Pass(image.microseconds, image.launch)
    long = _long_filter(gpu, filtering)
    if image and (not long or image.microseconds < _WORTH_ANOTHER_KERNEL * long.microseconds):
        return Pass(image.microseconds, image.launch)
    if not long:
        raise ArgumentValueError(
            "the filter, or an axis that wraps around, is too long: the limits are about 2**28 and 2**30"
        )
    return long


def _with_part_axis(whole: Filtering) -> Filtering:
    source, result = parts(whole.source)[0], parts(whole.result)[0]
    return replace(whole, source=source, result=result, dims=(*whole.dims, Dim(2, 2, source.itemsize, result.itemsize)))


def _by_part(whole: Filtering) -> list[Filtering]:
    """The source's real and imaginary part, each into that of the result."""
    signs, cvals = (1.0, -1.0 if whole.source.is_conjugated else 1.0), (whole.cval.real, whole.cval.imag)
    return [
        replace(whole, source=source, result=result, cval=cval * sign, scale=sign)
        for source, result, cval, sign in zip(parts(whole.source), parts(whole.result), cvals, signs, strict=False)
    ]


def with_real_weights(whole: Filtering) -> list[Filtering]:
    """A complex source is one of two channels, unless its parts need different constants or signs."""
    has_constant = any(dim.mode is Mode.CONSTANT for dim in whole.filtered)
    are_alike = not (whole.source.is_conjugated or (has_constant and whole.cval.real != whole.cval.imag))
    if checks.is_complex(whole.source) and are_alike:
        return [_with_part_axis(replace(whole, cval=whole.cval.real))]
    return _by_part(whole)


def _with_complex_weights(gpu: Gpu, whole: Filtering) -> list[Pass]:
    (real, imaginary), sign = parts(whole.weights), -1.0 if whole.weights.is_conjugated else 1.0
    is_complex = checks.is_complex(whole.source)
    image = None
    if is_complex and not whole.source.is_conjugated:
        joint = replace(_with_part_axis(whole), scale=sign).arranged()
        # The kernel needs the parts in adjacent columns, but a filtered axis of one element sorts behind theirs.
        image = None if joint.dims[-1].is_filtered else filter_image.best(gpu, joint, False)
    if image and image.microseconds < _SHORT_US:
        return [Pass(image.microseconds, image.launch)]
    filterings = with_real_weights(replace(whole, weights=real))
    for part, result, unit in zip(_by_part(whole), parts(whole.result)[::-1], (sign, -sign), strict=False):
        filterings.append(replace(part, weights=imaginary, result=result, scale=part.scale * unit, adds=is_complex))
    passes = [real_pass(gpu, each) for each in filterings]
    if image and image.microseconds < _WORTH_ANOTHER_KERNEL * sum(each.microseconds for each in passes):
        return [Pass(image.microseconds, image.launch)]
    return passes


def _passes(gpu: Gpu, correlation: Correlation[Array], result: Array) -> list[Pass]:
    input, weights, cval = correlation.input, correlation.weights, complex(correlation.cval)
    if result.size == 0:
        return []
    if correlation.conjugates:
        weights = replace(weights, is_conjugated=not weights.is_conjugated)
    if correlation.conjugates_input:
        input, cval = replace(input, is_conjugated=not input.is_conjugated), cval.conjugate()
    for axis, length in enumerate(weights.shape if correlation.flips else ()):
        weights = weights.sliced(axis, length - 1, length, -1)
    dims = dims_of(input, weights, result, correlation.before, correlation.mode)
    skips_zeros = correlation.skips_zeros and (input.dtype.kind not in "biu" or not cmath.isfinite(cval))
    whole = Filtering(input, weights, result, dims, correlation.accumulator_type, cval, skips_zeros)
    if checks.is_complex(weights):
        return _with_complex_weights(gpu, whole)
    return [real_pass(gpu, each) for each in with_real_weights(whole)]


def estimate_us(gpu: Gpu, correlation: Correlation[Array], result: Array) -> float:
    """Infinite if the kernels cannot take it, so that an FFT may."""
    try:
        return sum(each.microseconds for each in _passes(gpu, correlation, result))
    except ArgumentValueError:
        return math.inf


def launch(program: Program, correlation: Correlation[Array], result: Array) -> None:
    program.algorithm = "direct"
    _launch_all(program, _passes(program.gpu, correlation, result))
