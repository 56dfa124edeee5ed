"""Plans the linear filters."""

from dataclasses import replace

from numba_gems.core.array import Array
from numba_gems.core.correlation import Correlation
from numba_gems.core.program import Program
from numba_gems.ops.conv import correlate as direct
from numba_gems.ops.conv import separable
from numba_gems.ops.fft import correlate as fft

from .spec import CorrelateSpec, GaussianSpec


def correlate(program: Program, spec: CorrelateSpec[Array], result: Array) -> None:
    weights = spec.correlation.weights
    for axis in spec.unfiltered:
        weights = weights.with_axis(axis)
    correlation, gpu = replace(spec.correlation, weights=weights), program.gpu
    by_fft = spec.method == "fft" or (
        spec.method == "auto" and fft.beats(gpu, correlation, result, direct.estimate_us(gpu, correlation, result))
    )
    (fft if by_fft else direct).launch(program, correlation, result)


def gaussian(program: Program, spec: GaussianSpec[Array], result: Array) -> None:
    if spec.filters and result.size:
        shared = separable.Separable(spec.weights, spec.accumulator_type, complex(spec.cval))
        separable.launch(program, shared, spec.input, result, spec.filters, spec.commutes)
    else:  # a copy, by the weight of one
        one = replace(spec.weights, shape=(1,) * result.ndim, strides=(0,) * result.ndim)
        direct.launch(program, Correlation(spec.input, one, (0,) * result.ndim, spec.accumulator_type), result)
