"""The table of decompositions, for torch.export and other compilers."""

import contextlib
from typing import Any

import torch
from torch import Tensor

from numba_gems.core.dtypes import FLOATS
from numba_gems.core.errors import ArgumentError
from numba_gems.runtime.torch_private import Operator

from .. import by_flags, rewrites

_FLOATS = tuple(getattr(torch, name) for name in FLOATS)
# torch.export keeps a composite operation whole unless the table names it. These dissolve into those that we rewrite.
_COMPOSITES = (
    *("linear", "matmul", "linalg_matmul", "inner", "einsum", "tensordot", "_convolution_mode"),
    *("max_pool2d", "max_pool3d", "avg_pool1d", "max_pool1d", "max_pool1d_with_indices", "adaptive_max_pool1d"),
    *(f"{name}{rank}d" for name in ("conv", "conv_transpose", "adaptive_avg_pool") for rank in (1, 2, 3)),
)


def _decomposition(operation: Operator) -> rewrites.Rewrite:
    def decompose(*arguments: Any, **keywords: object) -> object:
        first = arguments[0]
        is_dense = all(each.layout == torch.strided for each in arguments if isinstance(each, Tensor))
        if (
            is_dense
            and first.device.type == rewrites.DEVICE
            and (first.dtype in _FLOATS or "repeat" in operation.name())
        ):
            with contextlib.suppress(ArgumentError):
                return by_flags.traced(operation, arguments, keywords)
        return operation.decompose(*arguments, **keywords) if operation in rewrites.COMPOSITE else NotImplemented

    return decompose


def decompositions() -> dict[Operator, rewrites.Rewrite]:
    """For each aten operation that we offer, a function that rewrites it on CUDA tensors to our custom ops.

    >>> torch.ops.aten.convolution.default in decompositions()
    True
    """
    dissolved = {
        operation: decompose
        for operation, decompose in torch.export.default_decompositions().items()
        if operation.overloadpacket.__name__ in _COMPOSITES
    }
    return dissolved | {operation: _decomposition(operation) for operation in rewrites.REWRITES}
