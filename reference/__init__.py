"""Every operation of numba_gems in pure NumPy, under the same names. Arrays on the host run on these."""

from . import pooling, product_signatures, repeat, signatures
from .products import multiply

_RANKS = (1, 2, 3)

max_pool1d, max_pool2d, max_pool3d = (signatures.max_pool(pooling.max_pool, n) for n in _RANKS)
max_pool1d_with_indices, max_pool2d_with_indices, max_pool3d_with_indices = (
    signatures.max_pool_with_indices(pooling.max_pool, n) for n in _RANKS
)
max_pool1d_backward, max_pool2d_backward, max_pool3d_backward = (
    signatures.max_pool_backward(pooling.max_pool_backward, n) for n in _RANKS
)
max_unpool1d, max_unpool2d, max_unpool3d = (signatures.max_unpool(pooling.max_unpool, n) for n in _RANKS)
repeat_interleave = signatures.repeat_interleave(repeat.repeat)
mm = product_signatures.mm(multiply)
addmm = product_signatures.addmm(multiply)
bmm = product_signatures.bmm(multiply)
baddbmm = product_signatures.baddbmm(multiply)
matmul = product_signatures.matmul(multiply)
linear = product_signatures.linear(multiply)

__all__ = [
    "addmm",
    "baddbmm",
    "bmm",
    "linear",
    "matmul",
    "max_pool1d",
    "max_pool1d_backward",
    "max_pool1d_with_indices",
    "max_pool2d",
    "max_pool2d_backward",
    "max_pool2d_with_indices",
    "max_pool3d",
    "max_pool3d_backward",
    "max_pool3d_with_indices",
    "max_unpool1d",
    "max_unpool2d",
    "max_unpool3d",
    "mm",
    "repeat_interleave",
]
