"""Cases of `ndimage`'s maximum, minimum and uniform filters."""

import functools
import itertools
from collections.abc import Iterator

import numpy as np

from numba_gems import ndimage

from .case import Shape
from .filtering import IMAGE, SIGNAL, VOLUME, FilterCase, in_cupyx

SIZES = (3, 5, 9, 15, 31, 101)
DTYPES = ("float32", "uint16")


def box(name: str, shape: Shape, dtype: str, size: int | Shape, layout: str = "C") -> FilterCase:
    ours, peers = functools.partial(getattr(ndimage, name), size=size), {"ndimage": in_cupyx(f"ndimage.{name}", size)}
    steps = len(shape) * (name == "uniform_filter")
    return FilterCase(name, f"size {size}", shape, dtype, ours, peers, layout=layout, steps=steps)


def disk(radius: int, dtype: str) -> FilterCase:
    footprint = np.hypot(*np.ogrid[-radius : radius + 1, -radius : radius + 1]) <= radius
    peers = {"ndimage": lambda input, taps: in_cupyx("ndimage.maximum_filter", footprint=taps)(input)}

    def ours(input: np.ndarray, _: np.ndarray) -> np.ndarray:
        return ndimage.maximum_filter(input, footprint=footprint)

    return FilterCase("maximum_filter", f"disk of radius {radius}", IMAGE, dtype, ours, peers, (footprint,))


def cases() -> Iterator[FilterCase]:
    for shape, dtype in itertools.product((IMAGE, VOLUME), DTYPES):
        for name, size in itertools.product(("maximum_filter", "uniform_filter"), SIZES):
            yield box(name, shape, dtype, size)
        yield box("minimum_filter", shape, dtype, 5)
    for dtype in DTYPES:
        yield box("maximum_filter", IMAGE, dtype, 5, "F")
        yield box("maximum_filter", (2048, 2730, 3), dtype, (5, 5, 1))
        yield box("maximum_filter", SIGNAL, dtype, 31)
        yield from (disk(radius, dtype) for radius in (1, 7))
