"""Blur a photograph, restore it by Richardson-Lucy deconvolution, and save the three pictures side by side.

The same code runs on NumPy, and on a GPU if CuPy finds one.
"""

import argparse

import numpy as np
from arrays import array_module, to_numpy
from skimage import data, io, metrics

from numba_gems import ndimage  # in place of scipy's or cupyx's

PHOTONS = 20_000  # in a white pixel


def defocus(radius: int) -> np.ndarray:
    """The point spread function of a lens that is out of focus."""
    y, x = np.ogrid[-radius : radius + 1, -radius : radius + 1]
    disc = np.float32(np.hypot(y, x) <= radius)
    return disc / disc.sum()


def richardson_lucy(observed: np.ndarray, psf: np.ndarray, iterations: int) -> np.ndarray:
    estimate = ndimage.gaussian_filter(observed, 1, axes=(0, 1))
    for _ in range(iterations):
        ratio = observed / (ndimage.convolve(estimate, psf, axes=(0, 1)) + 1e-6)
        estimate *= ndimage.correlate(ratio, psf, axes=(0, 1))
    return estimate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", nargs="?", default="deconvolve.png", help="the file to write")
    parser.add_argument("--radius", type=int, default=4, help="of the blur, in pixels")
    parser.add_argument("--iterations", type=int, default=30)
    options = parser.parse_args()

    xp, psf = array_module(), defocus(options.radius)  # weights may stay on the host
    sharp = np.float32(data.astronaut()[:256, 96:352] / 255)  # (height, width, colour)
    blurred = to_numpy(ndimage.convolve(xp.asarray(sharp), psf, axes=(0, 1)))
    observed = np.float32(np.random.default_rng(0).poisson(blurred * PHOTONS) / PHOTONS)
    restored = to_numpy(richardson_lucy(xp.asarray(observed), psf, options.iterations))

    io.imsave(options.picture, np.uint8(np.hstack([sharp, observed, restored]).clip(0, 1) * 255 + 0.5))
    before, after = (metrics.peak_signal_noise_ratio(sharp, each, data_range=1) for each in (observed, restored))
    print(f"PSNR went from {before:.1f} dB to {after:.1f} dB on {xp.__name__}; wrote {options.picture}")


if __name__ == "__main__":
    main()
