"""Cases of `ndimage.correlate` and `gaussian_filter`."""

import functools
import itertools
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator

import numpy as np

from numba_gems import ndimage

from .case import Shape, by
from .filtering import IMAGE, SIGNAL, VOLUME, FilterCase, in_cupyx

COLOUR = (2364, 2364, 3)  # as many elements as IMAGE
_SIDES = {IMAGE: (3, 5, 7, 9, 15, 31, 63), VOLUME: (3, 5, 9, 15), SIGNAL: (3, 15, 63)}
_SIGMAS = {IMAGE: (1, 2, 4, 8, 16), VOLUME: (1, 2, 4, 16), SIGNAL: (1, 4, 16)}
_TRYING = """
import time, cupy, numpy
from {package} import ndimage
images = [cupy.asarray(numpy.ones((n, n), "float32")) for n in range(1000, 4000, 300)]
weights = cupy.asarray(numpy.ones((5, 5), "float32"))
began = time.perf_counter()
for number, image in enumerate(images, 1):
    ndimage.{call}
cupy.cuda.Device().synchronize()
print(time.perf_counter() - began)
"""
_TRIALS = {
    "ten sigmas": "gaussian_filter(images[0], number)",
    "ten sizes, Gaussian": "gaussian_filter(image, 2)",
    "ten sizes, 5x5": "correlate(image, weights)",
    "ten windows, maximum": "maximum_filter(images[0], 2 + number**2)",
}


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


def waiting() -> dict[str, float]:
    """The seconds of ten calls in a new process, with an empty cache of kernels."""
    seconds = {}
    for (trial, call), package in itertools.product(_TRIALS.items(), ("numba_gems", "cupyx.scipy")):
        with tempfile.TemporaryDirectory() as cache:
            environment = os.environ | dict.fromkeys(
                ("NUMBA_GEMS_CACHE_DIR", "CUPY_CACHE_DIR", "CUDA_CACHE_PATH"), cache
            )
            script = _TRYING.format(package=package, call=call)
            seconds[f"{trial}, {package}"] = float(
                subprocess.check_output([sys.executable, "-c", script], env=environment)
            )
    return seconds
