"""Cases of `ndimage.correlate` and `gaussian_filter`."""

import functools
import itertools
from collections.abc import Iterator

import numpy as np

from numba_gems import ndimage

from .case import Shape, by
from .filtering import IMAGE, SIGNAL, VOLUME, FilterCase, in_cupyx

COLOUR = (2364, 2364, 3)  # as many elements as IMAGE
_SIDES = {IMAGE: (3, 5, 7, 9, 15, 31, 63), VOLUME: (3, 5, 9, 15), SIGNAL: (3, 15, 63)}
_SIGMAS = {IMAGE: (1, 2, 4, 8, 16), VOLUME: (1, 2, 4, 16), SIGNAL: (1, 4, 16)}


def correlation(shape: Shape, dtype: str, side: int, layout: str = "C") -> FilterCase:
    taps = (side, side, 1) if shape == COLOUR else (side,) * len(shape)
    weights = np.random.default_rng(0).random(taps)
    return FilterCase(
        "correlate",
        by(taps),
        shape,
        dtype,
        ndimage.correlate,
        {"cupyx": in_cupyx("ndimage.correlate")},
        ((weights / weights.sum()).astype(np.float32),),
        layout,
        {"constant": functools.partial(ndimage.correlate, mode="constant")},
        steps=1,
    )


def gaussian(shape: Shape, dtype: str, sigma: float, layout: str = "C") -> FilterCase:
    sigmas = (sigma, sigma, 0) if shape == COLOUR else sigma
    ours, peer = functools.partial(ndimage.gaussian_filter, sigma=sigmas), in_cupyx("ndimage.gaussian_filter", sigmas)
    return FilterCase("gaussian_filter", f"sigma {sigma}", shape, dtype, ours, {"cupyx": peer}, (), layout, steps=3)


def cases() -> Iterator[FilterCase]:
    for shape, dtype in itertools.product((IMAGE, VOLUME, SIGNAL), ("float32", "uint16")):
        yield from (correlation(shape, dtype, side) for side in _SIDES[shape])
        yield from (gaussian(shape, dtype, sigma) for sigma in _SIGMAS[shape])
    for shape, layout in ((IMAGE, "F"), (COLOUR, "C")):
        yield from (correlation(shape, "float32", side, layout) for side in (5, 31))
        yield from (gaussian(shape, "float32", sigma, layout) for sigma in (2, 16))
