"""A `Correlation` by FFT. Unlike the direct one, it rounds an integer result to the nearest."""

import numpy as np

from numba_gems.core.array import Array
from numba_gems.core.correlation import Correlation
from numba_gems.core.gpu import Gpu
from numba_gems.core.program import Program

from . import numpy_fft, plan
from .problem import FftProblem, Line, OperandT, flipped


def _problem(correlation: Correlation[OperandT], result: OperandT) -> FftProblem[OperandT]:
    input, weights = correlation.input, correlation.weights
    sizes = zip(weights.shape, correlation.before, result.shape, input.shape, strict=True)
    lines = [Line(a, taps - 1 - before) for a, (taps, before, m, n) in enumerate(sizes) if taps > 1 or before or m > n]
    return FftProblem(
        input,
        weights if correlation.flips else flipped(weights),
        result,
        tuple(lines),
        correlation.accumulator_type,
        correlation.mode,
        correlation.cval,
        correlation.conjugates_input,
        correlation.conjugates,
    )


def beats(gpu: Gpu, correlation: Correlation[Array], result: Array, rival_us: float) -> bool:
    return result.size > 0 and plan.beats(gpu, _problem(correlation, result), rival_us)


def beats_on_numpy(correlation: Correlation[np.ndarray], result: np.ndarray) -> bool:
    return numpy_fft.beats(_problem(correlation, result), result.size * correlation.weights.size)


def launch(program: Program, correlation: Correlation[Array], result: Array) -> None:
    if result.size:
        plan.launch(program, _problem(correlation, result))


def on_numpy(correlation: Correlation[np.ndarray], result: np.ndarray) -> None:
    if result.size:
        numpy_fft.convolve(_problem(correlation, result))
