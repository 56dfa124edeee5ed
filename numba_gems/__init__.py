"""Deep-learning array operations as Numba CUDA kernels, for NumPy, CuPy and torch arrays."""

import importlib
from types import ModuleType

from . import reference
from .api import convolution as _convolution
from .api import pooling as _pooling
from .api import products as _products
from .api import repeat as _repeat
from .api.plans import Plan, autotune, candidates, explain, synchronize
from .reference import average_signatures as _average_signatures
from .reference import conv_signatures as _conv_signatures
from .reference import product_signatures as _product_signatures
from .reference import signatures as _signatures

__version__ = "0.1.0"

_RANKS = (1, 2, 3)

max_pool1d, max_pool2d, max_pool3d = (_signatures.max_pool(_pooling.max_pool, n) for n in _RANKS)
max_pool1d_with_indices, max_pool2d_with_indices, max_pool3d_with_indices = (
    _signatures.max_pool_with_indices(_pooling.max_pool, n) for n in _RANKS
)
max_pool1d_backward, max_pool2d_backward, max_pool3d_backward = (
    _signatures.max_pool_backward(_pooling.max_pool_backward, n) for n in _RANKS
)
max_unpool1d, max_unpool2d, max_unpool3d = (_signatures.max_unpool(_pooling.max_unpool, n) for n in _RANKS)
avg_pool1d, avg_pool2d, avg_pool3d = (_average_signatures.avg_pool(_pooling.avg_pool, n) for n in _RANKS)
avg_pool1d_backward, avg_pool2d_backward, avg_pool3d_backward = (
    _average_signatures.avg_pool_backward(_pooling.avg_pool_backward, n) for n in _RANKS
)
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = (
    _average_signatures.adaptive_avg_pool(_pooling.avg_pool, n) for n in _RANKS
)
adaptive_avg_pool1d_backward, adaptive_avg_pool2d_backward, adaptive_avg_pool3d_backward = (
    _average_signatures.adaptive_avg_pool_backward(_pooling.avg_pool_backward, n) for n in _RANKS
)
repeat_interleave = _signatures.repeat_interleave(_repeat.repeat)
mm = _product_signatures.mm(_products.multiply)
addmm = _product_signatures.addmm(_products.multiply)
bmm = _product_signatures.bmm(_products.multiply)
baddbmm = _product_signatures.baddbmm(_products.multiply)
matmul = _product_signatures.matmul(_products.multiply)
linear = _product_signatures.linear(_products.multiply)
conv1d, conv2d, conv3d = (_conv_signatures.conv(_convolution.convolve, n) for n in _RANKS)
conv1d_input, conv2d_input, conv3d_input = (_conv_signatures.conv_input(_convolution.convolve, n) for n in _RANKS)
conv1d_weight, conv2d_weight, conv3d_weight = (_conv_signatures.conv_weight(_convolution.convolve, n) for n in _RANKS)
conv_transpose1d, conv_transpose2d, conv_transpose3d = (
    _conv_signatures.conv_transpose(_convolution.convolve, n) for n in _RANKS
)
convolution_backward = _conv_signatures.convolution_backward(_convolution.gradient)
unfold = _conv_signatures.unfold(_convolution.unfold)
fold = _conv_signatures.fold(_convolution.fold)

__all__ = ["Plan", "autotune", "candidates", "explain", "reference", "synchronize"]
__all__ += reference.__all__


def __getattr__(name: str) -> ModuleType:
    """`numba_gems.torch` is imported on first use, since it imports torch."""
    if name != "torch":
        raise AttributeError(f"module 'numba_gems' has no attribute {name!r}")
    return importlib.import_module(".torch", __name__)
