"""Every operation of numba_gems in pure NumPy, under the same names. Arrays on the host run on these."""

from . import (
    average_signatures,
    averaging,
    conv_signatures,
    convolution,
    pooling,
    product_signatures,
    repeat,
    signatures,
    unfolding,
)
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
avg_pool1d, avg_pool2d, avg_pool3d = (average_signatures.avg_pool(averaging.avg_pool, n) for n in _RANKS)
avg_pool1d_backward, avg_pool2d_backward, avg_pool3d_backward = (
    average_signatures.avg_pool_backward(averaging.avg_pool_backward, n) for n in _RANKS
)
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = (
    average_signatures.adaptive_avg_pool(averaging.avg_pool, n) for n in _RANKS
)
adaptive_avg_pool1d_backward, adaptive_avg_pool2d_backward, adaptive_avg_pool3d_backward = (
    average_signatures.adaptive_avg_pool_backward(averaging.avg_pool_backward, n) for n in _RANKS
)
repeat_interleave = signatures.repeat_interleave(repeat.repeat)
mm = product_signatures.mm(multiply)
addmm = product_signatures.addmm(multiply)
bmm = product_signatures.bmm(multiply)
baddbmm = product_signatures.baddbmm(multiply)
matmul = product_signatures.matmul(multiply)
linear = product_signatures.linear(multiply)
conv1d, conv2d, conv3d = (conv_signatures.conv(convolution.convolve, n) for n in _RANKS)
conv1d_input, conv2d_input, conv3d_input = (conv_signatures.conv_input(convolution.convolve, n) for n in _RANKS)
conv1d_weight, conv2d_weight, conv3d_weight = (conv_signatures.conv_weight(convolution.convolve, n) for n in _RANKS)
conv_transpose1d, conv_transpose2d, conv_transpose3d = (
    conv_signatures.conv_transpose(convolution.convolve, n) for n in _RANKS
)
convolution_backward = conv_signatures.convolution_backward(convolution.gradient)
unfold = conv_signatures.unfold(unfolding.unfold)
fold = conv_signatures.fold(unfolding.fold)

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool1d_backward",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool2d_backward",
    "adaptive_avg_pool3d",
    "adaptive_avg_pool3d_backward",
    "addmm",
    "avg_pool1d",
    "avg_pool1d_backward",
    "avg_pool2d",
    "avg_pool2d_backward",
    "avg_pool3d",
    "avg_pool3d_backward",
    "baddbmm",
    "bmm",
    "conv1d",
    "conv1d_input",
    "conv1d_weight",
    "conv2d",
    "conv2d_input",
    "conv2d_weight",
    "conv3d",
    "conv3d_input",
    "conv3d_weight",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "convolution_backward",
    "fold",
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
    "unfold",
]
