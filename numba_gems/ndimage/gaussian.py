"""Gaussian filters and their derivatives."""

import functools
import math
import numbers
from collections.abc import Sequence
from typing import SupportsComplex, SupportsIndex

import numpy as np

from numba_gems.api.filtering import call_with_output, layout_of
from numba_gems.core import checks, filter_arguments
from numba_gems.core.errors import ArgumentValueError
from numba_gems.core.types import ArrayT, Ints, ModeName, Nested, OutputLike, Scalar
from numba_gems.ops.ndimage import GAUSSIAN

_SMALLEST_SIGMA = 1e-15  # `gaussian_filter` leaves an axis alone up to this, as SciPy's does

Gaussian = tuple[float, int, int]  # sigma, order and radius


def _gaussian(sigma: object, order: object, truncate: object, radius: object) -> Gaussian:
    deviation = checks.scalar("sigma", sigma)
    if deviation == 0 or not math.isfinite(deviation):
        raise ArgumentValueError(f"sigma must be finite and not zero, got {sigma!r}")
    if radius is None:
        radius = int(checks.scalar("truncate", truncate) * deviation + 0.5)
    if not isinstance(radius, int | numbers.Integral) or radius < 0:
        raise ArgumentValueError(f"the radius must be an integer that is not negative, got {radius!r}")
    return deviation, checks.integer("order", int(order) if isinstance(order, bool) else order, 0), int(radius)


def _taps(sigma: float, order: int, radius: int) -> np.ndarray:
    """To correlate with. The Gaussian's samples sum to one, and its derivative is a Hermite polynomial times those."""
    x = np.arange(-radius, radius + 1) / sigma
    bell = np.exp(-0.5 * x * x)
    lower, hermite = np.zeros_like(x), np.ones_like(x)
    for degree in range(order):
        lower, hermite = hermite, x * hermite - degree * lower
    return hermite / sigma**order * (bell / bell.sum())


@functools.lru_cache(64)
def _weights(gaussians: tuple[Gaussian | None, ...]) -> np.ndarray:
    return np.concatenate([_taps(*each) for each in gaussians if each] or [np.ones(1)])


def _rank(input: object) -> int:
    return input.ndim if hasattr(input, "ndim") else len(layout_of("input", input).shape)


def _filter(
    input: object, axes: Sequence[int], gaussians: Sequence[Gaussian | None], mode: object, cval: object, output: object
) -> object:
    lengths = [2 * each[2] + 1 if each else 0 for each in gaussians]
    is_smoothing = not any(each and each[1] for each in gaussians)
    options = axes, lengths, is_smoothing, mode, cval
    return call_with_output(GAUSSIAN, (input, _weights(tuple(gaussians))), options, output)


def gaussian_filter(
    input: ArrayT | Nested,
    sigma: Scalar | Sequence[Scalar],
    order: Ints = 0,
    output: OutputLike | None = None,
    mode: ModeName | Sequence[ModeName] = "reflect",
    cval: Scalar | SupportsComplex = 0.0,
    truncate: Scalar = 4.0,
    *,
    radius: SupportsIndex | Sequence[SupportsIndex | None] | None = None,
    axes: Ints | None = None,
) -> ArrayT:
    """Convolve with a Gaussian, or with its derivative of `order`, which ends at `radius` or at `truncate` sigmas.

    A sigma of zero leaves its axis alone.

    >>> gaussian_filter([[0, 0, 0], [0, 1000, 0], [0, 0, 0]], 0.5, mode="constant")
    array([[ 11,  83,  11],
           [ 83, 618,  83],
           [ 11,  83,  11]])
    """
    filtered = filter_arguments.axes(axes, _rank(input))
    named = {"sigma": sigma, "order": order, "radius": radius}
    columns = [filter_arguments.one_per_axis(name, value, len(filtered)) for name, value in named.items()]
    gaussians = [
        _gaussian(deviation, degree, truncate, reach) if checks.scalar("sigma", deviation) > _SMALLEST_SIGMA else None
        for deviation, degree, reach in zip(*columns, strict=True)
    ]
    return _filter(input, filtered, gaussians, mode, cval, output)  # type: ignore[return-value]


def gaussian_filter1d(
    input: ArrayT | Nested,
    sigma: Scalar,
    axis: SupportsIndex = -1,
    order: SupportsIndex = 0,
    output: OutputLike | None = None,
    mode: ModeName = "reflect",
    cval: Scalar | SupportsComplex = 0.0,
    truncate: Scalar = 4.0,
    *,
    radius: SupportsIndex | None = None,
) -> ArrayT:
    """`gaussian_filter` along one axis.

    >>> gaussian_filter1d(np.arange(9.0) ** 2, 1, order=1)[4].round(2)
    np.float64(8.0)
    """
    axes, gaussians = [filter_arguments.axis(axis, _rank(input))], [_gaussian(sigma, order, truncate, radius)]
    return _filter(input, axes, gaussians, [mode], cval, output)  # type: ignore[return-value]
