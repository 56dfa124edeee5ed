"""`convolve`, `correlate` and `fftconvolve`, by an FFT or as a direct correlation."""

import math

import numpy as np

from numba_gems.core.array import Array
from numba_gems.core.correlation import Correlation
from numba_gems.core.filter_arguments import MOST_FILTERED_AXES
from numba_gems.core.program import Program
from numba_gems.ops.conv import correlate as direct
from numba_gems.ops.conv import numpy_correlate
from numba_gems.ops.fft import numpy_fft
from numba_gems.ops.fft import plan as fft_plan
from numba_gems.ops.fft.problem import FftProblem, Line, OperandT, cropped, flipped

from .spec import ConvolveSpec

_EXACT_BY_FFT = 2**44  # the product of the operands' norms below which an error in float64 stays under a half


def _as_fft(spec: ConvolveSpec[OperandT], result: OperandT) -> FftProblem[OperandT]:
    source, filter = spec.in1, flipped(spec.in2) if spec.correlates else spec.in2
    for axis, (start, size) in enumerate(zip(spec.starts, result.shape, strict=True)):
        if axis not in spec.axes:
            source, filter = (cropped(a, axis, start, size) if a.shape[axis] > 1 else a for a in (source, filter))
    lines = tuple(Line(axis, spec.starts[axis]) for axis in spec.axes)
    return FftProblem(source, filter, result, lines, spec.value_type, conjugates_filter=spec.correlates)


def _as_correlation(spec: ConvolveSpec[OperandT]) -> Correlation[OperandT]:
    in1, in2, correlates = spec.in1, spec.in2, spec.correlates
    accumulator_type = spec.value_type
    if spec.is_integer:
        accumulator_type = "int64" if spec.result.dtype.itemsize == 8 else "int32"
    weights = in1 if spec.commutes else in2
    before = [taps - 1 - start for taps, start in zip(weights.shape, spec.starts, strict=True)]
    if not spec.commutes:
        return Correlation(in1, in2, tuple(before), accumulator_type, flips=not correlates, conjugates=correlates)
    input = flipped(in2) if correlates else in2
    for axis, count in enumerate(before):
        if count < 0:  # the first elements reach no result
            input, before[axis] = cropped(input, axis, -count, input.shape[axis] + count), 0
    # The kernels count an axis as filtered if its length changes, even under one tap.
    sizes = list(zip(in1.shape, input.shape, spec.result.shape, strict=True))
    if sum(taps > 1 or size != results for taps, size, results in sizes) > MOST_FILTERED_AXES:
        for axis, (taps, size, results) in enumerate(sizes):
            input = cropped(input, axis, 0, results if taps == 1 else size)
    return Correlation(input, in1, tuple(before), accumulator_type, flips=True, conjugates_input=correlates)


def plan(program: Program, spec: ConvolveSpec[Array], result: Array) -> None:
    if not result.size:
        return
    problem, is_direct = _as_fft(spec, result), spec.method == "direct"
    if spec.method == "auto":
        is_direct = spec.is_integer or not fft_plan.beats(
            program.gpu, problem, direct.estimate_us(program.gpu, _as_correlation(spec), result)
        )
    if is_direct:
        direct.launch(program, _as_correlation(spec), result)
    else:
        fft_plan.launch(program, problem)


def _largest_norm(integers: np.ndarray) -> float:
    return max(int(integers.max()), -int(integers.min())) * math.sqrt(integers.size)


def on_numpy(spec: ConvolveSpec[np.ndarray], result: np.ndarray) -> None:
    if not result.size:
        return
    problem, multiplications = _as_fft(spec, result), result.size * min(spec.in1.size, spec.in2.size)
    by_fft = spec.method == "fft"
    if spec.method == "auto" and numpy_fft.beats(problem, multiplications):
        by_fft = not spec.is_integer or _largest_norm(spec.in1) * _largest_norm(spec.in2) < _EXACT_BY_FFT
    if by_fft:
        numpy_fft.convolve(problem)
    else:
        numpy_correlate.correlate(_as_correlation(spec), result)
