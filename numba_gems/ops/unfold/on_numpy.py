"""unfold and fold of arrays on the host."""

import numpy as np

from . import numpy_unfold
from .spec import FoldSpec, UnfoldSpec


def _batched(array: np.ndarray, ndim: int) -> np.ndarray:
    return array if array.ndim == ndim else array[None]


def unfold(spec: UnfoldSpec[np.ndarray], result: np.ndarray) -> None:
    numpy_unfold.unfold(_batched(spec.input, 4), spec.window.axes, _batched(result, 3))


def fold(spec: FoldSpec[np.ndarray], result: np.ndarray) -> None:
    numpy_unfold.fold(_batched(spec.input, 3), spec.window.axes, _batched(result, 4))
