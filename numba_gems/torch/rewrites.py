"""aten's operations in terms of ours, with torch's strides and at least its precision.

A rewrite raises an `ArgumentError` for what we do not offer.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from numba_gems import api
from numba_gems.core.errors import ArgumentTypeError, ArgumentValueError
from numba_gems.runtime import torch_private
from numba_gems.runtime.torch_private import Operator

from . import convolution, pooling, precision, strides
from .operands import same_floats
from .strides import laid_out

aten = torch.ops.aten
Rewrite = Callable[..., Any]

_FLOAT32 = torch.finfo(torch.float32)


def _row_major(result: Tensor) -> Tensor:
    """For results that always are. Only the strides of an empty one can differ from torch's."""
    return result if type(result) is not Tensor or result.numel() else laid_out(result)


def _product(function: Rewrite, *tensors: Tensor, **scales: complex) -> Tensor:
    same_floats(*tensors)
    for keyword, scale in scales.items():
        if not _FLOAT32.tiny <= abs(scale) <= _FLOAT32.max and (keyword, scale) != ("beta", 0):
            raise ArgumentValueError("torch skips a term that is empty or scaled by zero, and with it its NaNs")
    chosen = precision.of_product(tensors[-2], tensors[-1])
    return _row_major(function(*tensors, **scales, precision=chosen))


def repeat(
    input: Tensor, repeats: Tensor | int | None = None, dim: int | None = None, *, output_size: int | None = None
) -> Tensor:
    if dim is not None and not -(ndim := input.ndim) <= dim < ndim:
        raise ArgumentValueError("torch has its own error for a dim out of range")
    if type(repeats) is not int and isinstance(counts := input if repeats is None else repeats, Tensor):
        _check_counts(counts, input)
    return _row_major(api.repeat_interleave(input, repeats, dim, output_size=output_size))


def _check_counts(counts: Tensor, input: Tensor) -> None:
    if counts.device != input.device or counts.dtype not in (torch.int32, torch.int64):
        raise ArgumentTypeError("torch decides what becomes of such counts")
    if type(counts) not in strides.PLAIN and not torch_private.is_fake(counts):
        raise ArgumentTypeError("torch decides what becomes of counts of a subclass")


PRODUCTS: dict[Operator, Rewrite] = {
    aten.mm.default: api.mm,
    aten.addmm.default: api.addmm,
    aten.bmm.default: api.bmm,
    aten.baddbmm.default: api.baddbmm,
}
# torch dissolves these into other operations before autograd sees them.
COMPOSITE = aten.repeat_interleave.self_int, aten.repeat_interleave.self_Tensor
DEVICE = "cuda"

REWRITES: dict[Operator, Rewrite] = {
    **{product: partial(_product, function) for product, function in PRODUCTS.items()},
    aten.convolution.default: convolution.convolution,
    aten.convolution_backward.default: convolution.convolution_backward,
    aten.im2col.default: lambda input, *window: _row_major(api.unfold(input, *window)),
    aten.col2im.default: lambda input, *window: _row_major(api.fold(input, *window)),
    **dict.fromkeys((aten.repeat_interleave.Tensor, *COMPOSITE), repeat),
    aten.max_pool2d_with_indices.default: partial(pooling.max_pool, api.max_pool2d_with_indices, 2),
    aten.max_pool3d_with_indices.default: partial(pooling.max_pool, api.max_pool3d_with_indices, 3),
    aten.max_pool2d_with_indices_backward.default: partial(pooling.max_pool_backward, api.max_pool2d_backward, 2),
    aten.max_pool3d_with_indices_backward.default: partial(pooling.max_pool_backward, api.max_pool3d_backward, 3),
    aten.adaptive_max_pool2d.default: partial(pooling.adaptive_max_pool, api.adaptive_max_pool2d_with_indices, 2),
    aten.adaptive_max_pool3d.default: partial(pooling.adaptive_max_pool, api.adaptive_max_pool3d_with_indices, 3),
    aten.adaptive_max_pool2d_backward.default: partial(
        pooling.adaptive_max_pool_backward, api.adaptive_max_pool2d_backward, 2
    ),
    aten.adaptive_max_pool3d_backward.default: partial(
        pooling.adaptive_max_pool_backward, api.adaptive_max_pool3d_backward, 3
    ),
    aten.max_unpool2d.default: partial(pooling.max_unpool, api.max_unpool2d, 2),
    aten.max_unpool3d.default: partial(pooling.max_unpool, api.max_unpool3d, 3),
    aten.avg_pool2d.default: partial(pooling.avg_pool, api.avg_pool2d, 2),
    aten.avg_pool3d.default: partial(pooling.avg_pool, api.avg_pool3d, 3),
    aten.avg_pool2d_backward.default: partial(pooling.avg_pool_backward, api.avg_pool2d_backward, 2),
    aten.avg_pool3d_backward.default: partial(pooling.avg_pool_backward, api.avg_pool3d_backward, 3),
    aten._adaptive_avg_pool2d.default: partial(pooling.avg_pool, api.adaptive_avg_pool2d, 2),
    aten._adaptive_avg_pool3d.default: partial(pooling.avg_pool, api.adaptive_avg_pool3d, 3),
    aten._adaptive_avg_pool2d_backward.default: partial(
        pooling.adaptive_avg_pool_backward, api.adaptive_avg_pool2d_backward, 2
    ),
    aten._adaptive_avg_pool3d_backward.default: partial(
        pooling.adaptive_avg_pool_backward, api.adaptive_avg_pool3d_backward, 3
    ),
}
