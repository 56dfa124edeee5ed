"""Gaussian filters and their derivatives."""

import math
import numbers
from collections.abc import Callable, Hashable, Sequence
from typing import SupportsComplex, SupportsIndex

import numpy as np

from numba_gems.api.filtering import call_with_output, layout_of
from numba_gems.core import checks, filter_arguments
from numba_gems.core.errors import ArgumentValueError
from numba_gems.core.filter_arguments import MOST_REACH
from numba_gems.core.types import ArrayT, Ints, ModeName, Nested, OutputLike, Scalar
from numba_gems.ops.ndimage import GAUSSIAN
from numba_gems.runtime.option_keys import frozen

_SMALLEST_SIGMA = 1e-15  # `gaussian_filter` leaves an axis alone up to this, as SciPy's does
_HIGHEST_ORDER = 128  # not far beyond, the polynomial overflows
_MOST_KEPT = 64

Gaussian = tuple[float, int, int]  # sigma, order and radius
Filters = tuple[np.ndarray, tuple[object, ...]]  # the weights, and the options that describe them
_kept: dict[Hashable, Filters] = {}


def _gaussian(sigma: object, order: object, truncate: object, radius: object) -> Gaussian:
    deviation = checks.scalar("sigma", sigma)
    if deviation == 0 or not math.isfinite(deviation):
        raise ArgumentValueError(f"sigma must be finite and not zero, got {sigma!r}")
    if radius is None:
        if not abs(reach := checks.scalar("truncate", truncate) * deviation) <= MOST_REACH:
            raise ArgumentValueError(f"truncate * sigma must be at most {MOST_REACH}, got {reach}")
        radius = int(reach + 0.5)
    if not isinstance(radius, int | numbers.Integral) or radius < 0:
        raise ArgumentValueError(f"the radius must be an integer that is not negative, got {radius!r}")
    degree = checks.integer("order", int(order) if isinstance(order, bool) else order, 0, _HIGHEST_ORDER)
    return deviation, degree, checks.integer("radius", int(radius), maximum=MOST_REACH)


def _taps(sigma: float, order: int, radius: int) -> np.ndarray:
    """To correlate with. The Gaussian's samples sum to one, and its derivative is a Hermite polynomial times those."""
    x = np.arange(-radius, radius + 1) / sigma
    bell = np.exp(-0.5 * x * x)
    lower, hermite = np.zeros_like(x), np.ones_like(x)
    for degree in range(order):
        lower, hermite = hermite, x * hermite - degree * lower
    return hermite / sigma**order * (bell / bell.sum())


def _filters(axes: Sequence[int], gaussians: Sequence[Gaussian | None]) -> Filters:
    weights = np.concatenate([_taps(*each) for each in gaussians if each] or [np.ones(1)])
    lengths = tuple(2 * each[2] + 1 if each else 0 for each in gaussians)
    return weights, (tuple(axes), lengths, not any(each and each[1] for each in gaussians))


def _along_axes(ndim: int, axes: object, sigma: object, order: object, truncate: object, radius: object) -> Filters:
    filtered = filter_arguments.axes(axes, ndim)
    named = {"sigma": sigma, "order": order, "radius": radius}
    columns = [filter_arguments.one_per_axis(name, value, len(filtered)) for name, value in named.items()]
    gaussians = [
        _gaussian(deviation, degree, truncate, reach) if checks.scalar("sigma", deviation) > _SMALLEST_SIGMA else None
        for deviation, degree, reach in zip(*columns, strict=True)
    ]
    return _filters(filtered, gaussians)


def _along_one_axis(ndim: int, axis: object, sigma: object, order: object, truncate: object, radius: object) -> Filters:
    return _filters([filter_arguments.axis(axis, ndim)], [_gaussian(sigma, order, truncate, radius)])


def _sampled(sample: Callable[..., Filters], input: object, *arguments: object) -> Filters:
    """Kept for the next call, since sampling takes longer than filtering a large image."""
    ndim = input.ndim if hasattr(input, "ndim") else len(layout_of("input", input).shape)
    listed = [each.tolist() if type(each) is np.ndarray else each for each in arguments]  # a float array has no key
    if (filters := _kept.get(key := (sample, ndim, frozen(listed)))) is None:
        if len(_kept) >= _MOST_KEPT:
            _kept.clear()
        filters = _kept[key] = sample(ndim, *arguments)
    return filters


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
    weights, options = _sampled(_along_axes, input, axes, sigma, order, truncate, radius)
    return call_with_output(GAUSSIAN, (input, weights), (*options, mode, cval), output)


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
    weights, options = _sampled(_along_one_axis, input, axis, sigma, order, truncate, radius)
    return call_with_output(GAUSSIAN, (input, weights), (*options, [mode], cval), output)
