"""repeat_interleave."""

import numpy as np


def repeat_indices(repeats: np.ndarray) -> np.ndarray:
    """Each index `i`, `repeats[i]` times over. This is `repeat_interleave(repeats)`."""
    return np.array([i for i, count in enumerate(repeats) for _ in range(count)], repeats.dtype)


def repeat_interleave(input: np.ndarray, repeats: int | np.ndarray, dim: int | None = None) -> np.ndarray:
    """Each slice along `dim`, as many times as its count says. Without `dim`, the input is flattened."""
    if dim is None:
        input, dim = input.reshape(-1), 0
    counts = np.broadcast_to(repeats, input.shape[dim]).astype(np.int64)
    return input.take(repeat_indices(counts), dim)
