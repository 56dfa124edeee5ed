"""`precision="bf16x6"`: float32 factors in three bfloat16 pieces each, and the six largest products of pieces."""

import ml_dtypes
import numpy as np

_LARGEST = (2 - 2**-7) * 2.0**127  # of bfloat16


def pieces(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The high piece is truncated, and the others are rounded. Only the low one may be infinite."""
    high = (np.clip(values, -_LARGEST, _LARGEST).view(np.int32) & -(2**16)).view(np.float32)
    middle = np.clip(values - high, -_LARGEST, _LARGEST).astype(ml_dtypes.bfloat16).astype(np.float32)
    low = (values - high - middle).astype(ml_dtypes.bfloat16)
    return high.astype(np.float64), middle.astype(np.float64), low.astype(np.float64)


def matmul(input: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Left out are the products of a low piece with a middle or a low one."""
    left, right = pieces(input), pieces(other)
    return sum((left[i] @ right[j] for i in range(3) for j in range(3 - i)), np.zeros(()))
