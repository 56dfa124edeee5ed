"""Pooling of arrays on the host."""

import math

import numpy as np

from numba_gems.core.errors import ArgumentValueError
from numba_gems.core.formats import ImageFormat

from . import numpy_adaptive_max, numpy_avg, numpy_max
from .spec import (
    AdaptiveMaxPoolBackwardSpec,
    AdaptiveMaxPoolSpec,
    AvgPoolBackwardSpec,
    AvgPoolSpec,
    MaxPoolBackwardSpec,
    MaxPoolSpec,
    MaxUnpoolSpec,
)


def _as_numbers(format: ImageFormat, *arrays: np.ndarray) -> list[np.ndarray]:
    return [format.standard_view(array.view(np.uint8) if array.dtype == bool else array) for array in arrays]


def max_pool(spec: MaxPoolSpec[np.ndarray], *results: np.ndarray) -> None:
    image, *pooled = _as_numbers(spec.format, spec.input, *results)
    numpy_max.max_pool(image, spec.window.axes, *pooled)


def adaptive_max_pool(spec: AdaptiveMaxPoolSpec[np.ndarray], *results: np.ndarray) -> None:
    numpy_adaptive_max.max_pool(*_as_numbers(spec.format, spec.input, *results))


def adaptive_max_pool_backward(spec: AdaptiveMaxPoolBackwardSpec[np.ndarray], result: np.ndarray) -> None:
    numpy_adaptive_max.max_pool_backward(*map(spec.format.standard_view, (spec.grad_output, spec.indices, result)))


def max_pool_backward(spec: MaxPoolBackwardSpec[np.ndarray], result: np.ndarray) -> None:
    standard = spec.format.standard_view
    numpy_max.max_pool_backward(standard(spec.grad_output), standard(spec.indices), spec.window.axes, standard(result))


def max_unpool(spec: MaxUnpoolSpec[np.ndarray], result: np.ndarray) -> None:
    plane = math.prod(spec.window.size)
    for index in (int(spec.indices.min(initial=0)), int(spec.indices.max(initial=0))):
        if not 0 <= index < plane:
            raise ArgumentValueError(
                f"max_unpool{spec.format.rank}d: indices must lie in 0..{plane - 1}, the output's plane; got {index}"
            )
    numpy_max.max_unpool(*map(spec.format.standard_view, (spec.input, spec.indices, result)))


def avg_pool(spec: AvgPoolSpec[np.ndarray], result: np.ndarray) -> None:
    numpy_avg.avg_pool(spec.format.standard_view(spec.input), spec.fixed, spec.format.standard_view(result))


def avg_pool_backward(spec: AvgPoolBackwardSpec[np.ndarray], result: np.ndarray) -> None:
    standard = spec.format.standard_view
    numpy_avg.avg_pool_backward(standard(spec.grad_output), spec.fixed, standard(result))
