"""The arguments of `ndimage`'s linear filters, checked and named."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, get_args

import numpy as np

from numba_gems.core import checks, filter_arguments
from numba_gems.core.boundary import Mode
from numba_gems.core.correlation import Correlation
from numba_gems.core.errors import ArgumentRuntimeError, ArgumentValueError
from numba_gems.core.filter_arguments import MOST_FILTERED_AXES, Output
from numba_gems.core.op import Result, Spec
from numba_gems.core.types import Method, OperandT, Shaped
from numba_gems.ops.conv.separable import AxisFilter


@dataclass(frozen=True)
class CorrelateSpec(Spec, Generic[OperandT]):
    correlation: Correlation[OperandT]  # but its weights lack the axes in `unfiltered`
    unfiltered: tuple[int, ...]
    method: str
    result: Result

    @property
    def results(self) -> tuple[Result, ...]:
        return (self.result,)


@dataclass(frozen=True)
class GaussianSpec(Spec, Generic[OperandT]):
    input: OperandT
    weights: OperandT
    filters: tuple[AxisFilter, ...]
    cval: complex
    commutes: bool  # whether the axes may be taken in any order
    accumulator_type: str
    result: Result

    @property
    def results(self) -> tuple[Result, ...]:
        return (self.result,)


def _result(input: Shaped, weights: Shaped, output: Output) -> Result:
    filter_arguments.element_type("weights", weights.dtype)
    filter_arguments.refuse_vast("weights", weights)
    is_complex = "c" in (input.dtype.kind, weights.dtype.kind)
    result = filter_arguments.result(input, output, is_complex)
    if result.dtype.kind == "c" and not is_complex:
        raise ArgumentRuntimeError(f"output must be real, since the input and the weights are; got {result.dtype}")
    return result


def _accumulator_type(input: Shaped, weights: Shaped, result: Result, cval: complex, method: str) -> str:
    """float32 would round the large sums of integer weights, which must be exact."""
    if method == "fft" and result.dtype.kind in "biu":
        return "float64"
    usual = filter_arguments.accumulator_type(input.dtype, result.dtype)
    are_whole = all(dtype.kind in "biu" for dtype in (input.dtype, weights.dtype)) and result.dtype.kind in "iu"
    return "int32" if usual == "float32" and are_whole and cval.real.is_integer() and abs(cval) < 2**31 else usual


def _correlation(
    input: OperandT,
    weights: OperandT,
    axes: Sequence[int],
    origins: Sequence[object],
    flips: bool,
    mode: Mode,
    cval: object,
    skips_zeros: bool,
    method: str,
    output: Output,
) -> CorrelateSpec[OperandT]:
    """As in SciPy, the weights' axes are in rising order, whatever that of `axes`."""
    ndim, result, constant = len(input.shape), _result(input, weights, output), filter_arguments.cval(cval, input)
    lengths, before = dict(zip(sorted(axes), weights.shape, strict=True)), [0] * ndim
    for axis, origin in zip(axes if len(axes) < ndim else range(ndim), origins, strict=True):
        count = filter_arguments.before(origin, lengths[axis])
        before[axis] = lengths[axis] - 1 - count if flips else count
    if sum(length > 1 for length in weights.shape) > MOST_FILTERED_AXES:
        raise ArgumentValueError(f"weights must span at most {MOST_FILTERED_AXES} axes, got shape {weights.shape}")
    constant = constant if mode is Mode.CONSTANT else 0.0
    if method == "auto" and (input.dtype.kind in "biu" or result.dtype.kind in "biu"):
        method = "direct"
    correlation = Correlation(
        input,
        weights,
        tuple(before),
        _accumulator_type(input, weights, result, constant, method),
        flips=flips,
        conjugates=not flips,
        mode=mode,
        cval=constant,
        skips_zeros=skips_zeros,
    )
    return CorrelateSpec(correlation, tuple(axis for axis in range(ndim) if axis not in axes), method, result)


def correlate(
    input: OperandT,
    weights: OperandT,
    flips: bool,
    mode: object,
    cval: object,
    origin: object,
    axes: object,
    method: object,
    output: Output,
) -> CorrelateSpec[OperandT]:
    filtered = filter_arguments.axes(axes, len(input.shape))
    if len(weights.shape) != len(filtered) or 0 in weights.shape:
        raise ArgumentRuntimeError(
            f"weights must have {len(filtered)} axes, one for each that is filtered, and not be empty; "
            f"got shape {weights.shape}"
        )
    origins = filter_arguments.one_per_axis("origin", origin, len(filtered))
    chosen = checks.choice("method", method, get_args(Method))
    return _correlation(
        input, weights, filtered, origins, flips, filter_arguments.mode(mode), cval, True, chosen, output
    )


def correlate1d(
    input: OperandT,
    weights: OperandT,
    flips: bool,
    axis: object,
    mode: object,
    cval: object,
    origin: object,
    output: Output,
) -> CorrelateSpec[OperandT]:
    if len(weights.shape) != 1 or 0 in weights.shape:
        raise ArgumentRuntimeError(f"weights must have one axis, and not be empty; got shape {weights.shape}")
    axes = [filter_arguments.axis(axis, len(input.shape))]
    return _correlation(
        input, weights, axes, [origin], flips, filter_arguments.mode(mode), cval, False, "direct", output
    )


def gaussian(
    input: OperandT,
    weights: OperandT,
    axes: Sequence[int],
    lengths: Sequence[int],
    is_smoothing: bool,
    mode: object,
    cval: object,
    output: Output,
) -> GaussianSpec[OperandT]:
    """`weights` holds the filters one after another. An axis with a length of zero is left alone."""
    result, constant = _result(input, weights, output), filter_arguments.cval(cval, input)
    modes, starts = filter_arguments.modes(mode, len(axes)), np.cumsum([0, *lengths]).tolist()
    filters = tuple(each for each in map(AxisFilter, axes, starts, lengths, modes) if each.taps)
    # After a derivative, the order of the axes shows in how the constant enters, and in how integers wrap around.
    has_constant = constant != 0 and Mode.CONSTANT in modes
    commutes = result.dtype.kind != "b" and (is_smoothing or not (has_constant or result.dtype.kind in "iu"))
    accumulator_type = filter_arguments.accumulator_type(input.dtype, result.dtype)
    return GaussianSpec(input, weights, filters, constant, commutes, accumulator_type, result)
