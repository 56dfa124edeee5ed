"""What happens to the sums of a product or convolution in NumPy: scale, add, activate and round once."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from numba_gems.core import chunks
from numba_gems.core.chunks import Box, pieces, store, widest_type
from numba_gems.core.ieee_function import UserActivation, apply


class NumpyEpilogue(NamedTuple):
    """`activation(alpha * sums + scaled terms)`. A term broadcasts to the result, and may be the result itself.

    A user's function can fail when part of the result has been written.
    """

    alpha: complex = 1.0
    terms: tuple[tuple[np.ndarray, complex], ...] = ()  # each with its scale; it is not read if that is 0
    activation: str | UserActivation | None = None
    parameters: tuple[float, float] = (0.0, 0.0)

    def viewed(self, result: np.ndarray, view: Callable[[np.ndarray], np.ndarray]) -> "NumpyEpilogue":
        """The epilogue of `view(result)`."""
        terms = tuple((view(np.broadcast_to(term, result.shape)), scale) for term, scale in self.terms if scale != 0)
        return self._replace(terms=terms)


def _erfc(x: np.ndarray) -> np.ndarray:
    """NumPy has no error function."""
    return np.fromiter(map(math.erfc, x.ravel().tolist()), np.float64, x.size).reshape(x.shape)


_ACTIVATIONS: dict[str | None, Callable[[np.ndarray, float, float], np.ndarray]] = {
    None: lambda x, *_: x,
    "relu": lambda x, *_: np.maximum(x, 0),
    "gelu": lambda x, *_: x / 2 * _erfc(-x / math.sqrt(2)),
    "silu": lambda x, *_: x / (1 + np.exp(-x)),
    "sigmoid": lambda x, *_: 1 / (1 + np.exp(-x)),
    "tanh": lambda x, *_: np.tanh(x),
    "hardswish": lambda x, *_: x * (np.clip(x + 3, 0, 6) / 6),
    "leaky_relu": lambda x, slope, _: np.where(x < 0, x * slope, x),
    "clamp": lambda x, low, high: np.clip(x, low, high),
}


def finish(sums: np.ndarray | None, epilogue: NumpyEpilogue, result: np.ndarray, box: Box = ()) -> None:
    """Writes `result[box]` and spoils `sums`. None stands for sums of nothing, which `alpha` does not scale.

    The epilogue's terms have the result's shape, as `NumpyEpilogue.viewed` leaves them.
    """
    target, activation = result[box], epilogue.activation
    for part in pieces(target.shape, chunks.PIECE // 2 + 1, sums):
        exact = np.zeros(target[part].shape, widest_type(result)) if sums is None else sums[part]
        if sums is not None and epilogue.alpha != 1:
            exact *= epilogue.alpha
        for term, scale in epilogue.terms:
            exact += term[box][part] if scale == 1 else scale * term[box][part].astype(widest_type(term))
        if activation == "gelu" and result.itemsize < 8:  # the float32 kernels give 0 at -inf, and float64 ones NaN
            np.maximum(exact, -40, out=exact)
        if callable(activation):
            store(apply(activation, exact), target[part])
        else:
            store(_ACTIVATIONS[activation](exact, *epilogue.parameters), target[part])
