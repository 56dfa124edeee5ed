"""Matrix products in NumPy, summed in double precision."""

import math

import numpy as np

from numba_gems.core import chunks
from numba_gems.core.chunks import Box, boxes, piece_within, widest_type

from .numpy_epilogue import NumpyEpilogue, finish


def product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """`left @ right` for stacks of matrices, in the form that NumPy is fast at."""
    if left.shape[-1] == 1:
        return left * right
    if left.ndim > 2 and math.prod(right.shape[:-2]) == 1 and left.flags.c_contiguous:  # one tall matrix
        tall = left.reshape(-1, left.shape[-1]) @ right.reshape(right.shape[-2:])
        return tall.reshape(*left.shape[:-1], -1)
    return left @ right


def _once(factor: np.ndarray, ndim: int) -> np.ndarray:
    """With `ndim` axes, and length 1 along the batch axes that only repeat a matrix."""
    factor = factor[(None,) * (ndim - factor.ndim)]
    return factor[tuple(slice(None) if stride else slice(1) for stride in factor.strides[:-2])]


def _suits_blas(factor: np.ndarray, dtype: np.dtype) -> bool:
    """Whether NumPy can hand its matrices to BLAS as `dtype` without a copy."""
    (inner, length), (outer, _) = sorted(zip(factor.strides[-2:], factor.shape[-2:], strict=True))
    is_dense = inner == factor.itemsize and outer >= inner * length
    return factor.dtype == dtype and factor.flags.aligned and is_dense


def _piece(factor: np.ndarray, box: Box, dtype: np.dtype) -> np.ndarray:
    part = factor[tuple(cut if n > 1 else slice(None) for cut, n in zip(box, factor.shape, strict=True))]
    return part if _suits_blas(factor, dtype) else part.astype(dtype)


@np.errstate(all="ignore")
def matmul(left: np.ndarray, right: np.ndarray, epilogue: NumpyEpilogue, result: np.ndarray) -> None:
    """`left @ right`, by NumPy's rules for vectors and batches."""
    missing = (..., None if left.ndim == 1 else slice(None), None if right.ndim == 1 else slice(None))
    epilogue, result = epilogue.viewed(result, lambda array: array[missing]), result[missing]
    left, right = _once(left, result.ndim), _once(right[:, None] if right.ndim == 1 else right, result.ndim)
    depth, dtype = left.shape[-1], widest_type(result)  # BLAS has no product of a real and a complex matrix
    if depth == 0 or result.size == 0:
        finish(None, epilogue, result)
        return

    def elements(piece: list[int]) -> int:
        *batch, m, n, k = piece
        lefts, rights = (
            0 if _suits_blas(each, dtype) else math.prod(map(min, batch, each.shape)) for each in (left, right)
        )
        return lefts * m * k + rights * k * n + (2 if k < depth or batch else 1) * math.prod(batch) * m * n

    *piece, step = piece_within((*result.shape, depth), chunks.PRODUCT_PIECE, elements)
    for box in boxes(result.shape, piece):
        *batch, rows, columns = box
        parts = (
            product(_piece(left, (*batch, rows, k), dtype), _piece(right, (*batch, k, columns), dtype))
            for (k,) in boxes((depth,), (step,))
        )
        sums = next(parts)
        for part in parts:
            sums += part
            del part
        if sums.shape != result[box].shape:  # both factors repeat
            sums = np.broadcast_to(sums, result[box].shape).copy()
        finish(sums, epilogue, result, box)
        del sums
