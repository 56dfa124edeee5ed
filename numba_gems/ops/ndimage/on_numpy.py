"""The linear filters on NumPy arrays."""

from dataclasses import replace

import numpy as np

from numba_gems.core.boundary import store_truncated, view_of
from numba_gems.core.chunks import pieces
from numba_gems.core.correlation import Correlation
from numba_gems.ops.conv import numpy_correlate
from numba_gems.ops.fft import correlate as fft

from .spec import CorrelateSpec, GaussianSpec


def correlate(spec: CorrelateSpec[np.ndarray], result: np.ndarray) -> None:
    weights = np.expand_dims(spec.correlation.weights, spec.unfiltered)
    correlation = replace(spec.correlation, weights=weights)
    by_fft = spec.method == "fft" or (spec.method == "auto" and fft.beats_on_numpy(correlation, result))
    (fft.on_numpy if by_fft else numpy_correlate.correlate)(correlation, result)


def gaussian(spec: GaussianSpec[np.ndarray], result: np.ndarray) -> None:
    if not spec.filters:
        for box in pieces(result.shape, like=result):
            store_truncated(view_of(spec.input, box), view_of(result, box))
    source, targets = spec.input, [result, np.empty_like(result) if len(spec.filters) > 1 else result]
    for number, (axis, start, taps, mode) in enumerate(spec.filters):
        shape = [taps if other == axis else 1 for other in range(result.ndim)]
        weights, before = spec.weights[start : start + taps].reshape(shape), tuple(n // 2 for n in shape)
        target = targets[(len(spec.filters) - 1 - number) % 2]
        numpy_correlate.correlate(Correlation(source, weights, before, "float64", mode=mode, cval=spec.cval), target)
        source = target
