"""Cases of `numba_gems.signal`."""

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from numba_gems import signal

from .case import Function, Shape, by
from .filtering import IMAGE, SIGNAL, VOLUME, FilterCase, in_cupyx

if TYPE_CHECKING:
    from cupy import ndarray

_SIDES = {SIGNAL: (129, 1025, 4097, 65537, 1_000_001), IMAGE: (15, 31, 63, 255, 1023), VOLUME: (7, 15, 31, 63)}
_CROSSOVER_SIDES = {SIGNAL: (9, 33, 65, 129, 257), IMAGE: (5, 9, 13, 17, 25), VOLUME: (3, 5, 7, 9)}
_RATES = (1, 8), (4, 1), (160, 147)


def _weights(shape: Shape, dtype: str = "float32") -> tuple[np.ndarray]:
    return (np.random.default_rng(0).random(shape, np.float32).astype(dtype),)


def _fft(shape: Shape, dtype: str, taps: Shape, layout: str = "C") -> FilterCase:
    ours = functools.partial(signal.fftconvolve, mode="same")
    peers = {name: in_cupyx(f"signal.{name}", "same") for name in ("fftconvolve", "oaconvolve")}
    weights = _weights(taps, "float32" if dtype == "uint16" else dtype)
    return FilterCase("fftconvolve", f"by {by(taps)}", shape, dtype, ours, peers, weights, layout)


def _auto(shape: Shape, taps: Shape) -> FilterCase:
    ours = functools.partial(signal.convolve, mode="same")
    forced: dict[str, Function] = {method: functools.partial(ours, method=method) for method in ("direct", "fft")}
    peers = {
        "fftconvolve": in_cupyx("signal.fftconvolve", "same"),
        "convolve": in_cupyx("signal.convolve", "same", "direct"),
    }
    return FilterCase("convolve", f"by {by(taps)}", shape, "float32", ours, peers, _weights(taps), variants=forced)


def _resampling(dtype: str, up: int, down: int) -> FilterCase:
    """With as many taps as `scipy.signal.resample_poly` takes."""

    def swapped(function: Function, x: "ndarray", h: "ndarray") -> "ndarray":
        return function(h, x, up, down)

    ours, peer = (functools.partial(swapped, each) for each in (signal.upfirdn, in_cupyx("signal.upfirdn")))
    taps = (20 * max(up, down) + 1,)
    return FilterCase("upfirdn", f"at {up}/{down}", SIGNAL, dtype, ours, {"upfirdn": peer}, _weights(taps))


def cases() -> Iterator[FilterCase]:
    for dtype in ("float32", "uint16"):
        for shape, sides in _SIDES.items():
            yield from (_fft(shape, dtype, (side,) * len(shape)) for side in sides)
        yield from (_resampling(dtype, *rate) for rate in _RATES)
    for shape, sides in _CROSSOVER_SIDES.items():
        yield from (_auto(shape, (side,) * len(shape)) for side in sides)
    yield from (_fft(IMAGE, dtype, (63, 63)) for dtype in ("complex64", "float64"))
    yield _fft(IMAGE, "float32", (63, 63), "F")
    yield _fft((2048, 2048, 3), "float32", (63, 63, 1))
    yield _fft((2100, 2100), "float32", (2100, 2100))
