"""Matrix products. `mm` and `bmm` are `matmul` on two and three axes, and `baddbmm` is `addmm` on three."""

import numpy as np

from .epilogue import Activation, epilogue
from .window import doubled


def matmul(input: np.ndarray, other: np.ndarray, *, activation: Activation = None) -> np.ndarray:
    """Leading axes broadcast, and a vector is a row on the left or a column on the right, as in NumPy."""
    return addmm(None, input, other, activation=activation)


def addmm(
    input: np.ndarray | None,
    mat1: np.ndarray,
    mat2: np.ndarray,
    *,
    beta: complex = 1,
    alpha: complex = 1,
    activation: Activation = None,
) -> np.ndarray:
    """`activation(alpha * mat1 @ mat2 + beta * input)`. With an inner size of 0, `alpha` has nothing to scale."""
    sums = doubled(mat1) @ doubled(mat2)
    return epilogue(sums, alpha if mat1.shape[-1] else 1, None, beta, input, activation)


def linear(
    input: np.ndarray, weight: np.ndarray, bias: np.ndarray | None = None, *, activation: Activation = None
) -> np.ndarray:
    """`weight` is (out, in)."""
    return addmm(bias, input, weight.T, activation=activation)
