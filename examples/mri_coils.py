"""Reconstruct an undersampled MRI scan with a complex multi-coil convolution and its two adjoints.

A coil's sensitivity is smooth, so in k-space it is a small filter: `samples = conv2d(spectrum, coils)`. That is
linear in each argument. `conv2d_weight` gives the adjoint that calibrates the coils, and `conv2d_input` the one that
reconstructs the image. Runs on a GPU if CuPy finds one.
"""

import argparse
from collections.abc import Callable

import numpy as np
from arrays import array_module, to_numpy
from skimage import data, io, transform

from numba_gems import conv2d, conv2d_input, conv2d_weight

COILS, TAPS = 8, 5
Operator = Callable[[np.ndarray], np.ndarray]


def encode(spectrum: np.ndarray, coils: np.ndarray) -> np.ndarray:
    """From (1, height, width) and (coils, 1, taps, taps) to (coils, height, width)."""
    return conv2d(spectrum, coils, padding=TAPS // 2)


def adjoint_in_spectrum(samples: np.ndarray, coils: np.ndarray) -> np.ndarray:
    return conv2d_input((1, *samples.shape[1:]), coils.conj(), samples, padding=TAPS // 2)


def adjoint_in_coils(samples: np.ndarray, spectrum: np.ndarray) -> np.ndarray:
    return conv2d_weight(spectrum.conj(), (COILS, 1, TAPS, TAPS), samples, padding=TAPS // 2)


def dot(a: np.ndarray, b: np.ndarray) -> complex:
    return complex((a.conj() * b).sum())


def least_squares(forward: Operator, adjoint: Operator, observed: np.ndarray, iterations: int) -> np.ndarray:
    """By conjugate gradients on the normal equations."""
    direction = residual = adjoint(observed)
    solution, error = 0 * residual, dot(residual, residual).real
    for _ in range(iterations):
        change = adjoint(forward(direction))
        step = error / dot(direction, change).real
        solution, residual = solution + step * direction, residual - step * change
        error, before = dot(residual, residual).real, error
        direction = residual + error / before * direction
    return solution


def ring_of_coils() -> np.ndarray:
    """Each sees mostly its own side of the image."""
    y, x = np.ogrid[-(TAPS // 2) : TAPS // 2 + 1, -(TAPS // 2) : TAPS // 2 + 1]
    angles = np.linspace(0, 2 * np.pi, COILS, endpoint=False).reshape(-1, 1, 1, 1)
    return np.complex64(np.exp(-(y**2 + x**2) / 1.5 + 2j * (y * np.sin(angles) + x * np.cos(angles)) + 1j * angles))


def to_picture(spectrum: np.ndarray) -> np.ndarray:
    """The root of the sum of squares over the first axis."""
    images = np.fft.fftshift(np.fft.ifft2(to_numpy(spectrum), norm="ortho"), (1, 2))
    return np.linalg.norm(images, axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", nargs="?", default="mri_coils.png", help="the file to write")
    parser.add_argument("--size", type=int, default=200, help="the image's side")
    options, xp = parser.parse_args(), array_module()

    phantom = transform.resize(data.shepp_logan_phantom(), (options.size,) * 2)
    spectrum = np.fft.fftshift(np.fft.fft2(np.fft.ifftshift(phantom), norm="ortho"))
    spectrum, true_coils = xp.asarray(spectrum[None], np.complex64), xp.asarray(ring_of_coils())
    samples = encode(spectrum, true_coils)

    # For an adjoint, <A x, y> = <x, A' y>.
    other = xp.asarray(np.complex64(np.random.default_rng(0).normal(size=(*samples.shape, 2)) @ [1, 1j])) + samples
    sides = dot(spectrum, adjoint_in_spectrum(other, true_coils)), dot(true_coils, adjoint_in_coils(other, spectrum))
    print("the adjoints are off by {:.0e} and {:.0e}".format(*(abs(side / dot(samples, other) - 1) for side in sides)))

    # A reference scan of a known object calibrates the coils. The scan itself then skips every other line.
    coils = least_squares(lambda c: encode(spectrum, c), lambda y: adjoint_in_coils(y, spectrum), samples, 15)
    lines = xp.asarray(np.float32(np.arange(options.size) % 2 == 0)[:, None])
    found = least_squares(
        lambda x: lines * encode(x, coils), lambda y: adjoint_in_spectrum(y, coils), lines * samples, 30
    )

    aliased, restored = to_picture(lines * samples), to_picture(found)
    io.imsave(options.picture, np.uint8(np.hstack([phantom, aliased / aliased.max(), restored]).clip(0, 1) * 255))
    error = np.linalg.norm(restored - phantom) / np.linalg.norm(phantom)
    print(f"from half of the lines, the image is off by {error:.1%} on {xp.__name__}; wrote {options.picture}")


if __name__ == "__main__":
    main()
