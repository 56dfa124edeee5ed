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
from numba_gems.ops.gemm import ADDMM, BADDBMM, BMM, MM
from numba_gems.ops.unfold import FOLD, UNFOLD
from numba_gems.runtime import torch_private
from numba_gems.runtime.torch_private import Operator

from . import convolution, pooling, products, strides
from .translation import Split, Translation, Translator, leading

aten = torch.ops.aten
Rewrite = Callable[..., Any]


def repeat(
    input: Tensor, repeats: Tensor | int | None = None, dim: int | None = None, *, output_size: int | None = None
) -> Tensor:
    if dim is not None and not -(ndim := input.ndim) <= dim < ndim:
        raise ArgumentValueError("torch has its own error for a dim out of range")
    if type(repeats) is not int and isinstance(counts := input if repeats is None else repeats, Tensor):
        _check_counts(counts, input)
    return strides.row_major(api.repeat_interleave(input, repeats, dim, output_size=output_size))


def _check_counts(counts: Tensor, input: Tensor) -> None:
    if counts.device != input.device or counts.dtype not in (torch.int32, torch.int64):
        raise ArgumentTypeError("torch decides what becomes of such counts")
    if type(counts) not in strides.PLAIN and not torch_private.is_fake(counts):
        raise ArgumentTypeError("torch decides what becomes of counts of a subclass")


def _pooling(name: str, split: Split, translate: Callable[..., Translation]) -> dict[Operator, Translator]:
    return {getattr(aten, name.format(rank)).default: Translator(split, partial(translate, rank)) for rank in (2, 3)}


_MATRIX_OPS = {aten.mm: MM, aten.addmm: ADDMM, aten.bmm: BMM, aten.baddbmm: BADDBMM}
PRODUCTS = {packet.default: products.of_matrices(op) for packet, op in _MATRIX_OPS.items()}
_TRANSLATORS: dict[Operator, Translator] = {
    **PRODUCTS,
    aten.convolution.default: convolution.convolution,
    aten.convolution_backward.default: convolution.convolution_backward,
    aten.im2col.default: Translator(leading(1), lambda input, *window: Translation(UNFOLD, window)),
    aten.col2im.default: Translator(leading(1), lambda input, *window: Translation(FOLD, window)),
    **_pooling("max_pool{}d_with_indices", leading(1), pooling.max_pool),
    **_pooling("max_pool{}d_with_indices_backward", pooling.INDICES_LAST, pooling.max_pool_backward),
    **_pooling("adaptive_max_pool{}d", leading(1), pooling.adaptive_max_pool),
    **_pooling("adaptive_max_pool{}d_backward", leading(3), pooling.adaptive_max_pool_backward),
    **_pooling("max_unpool{}d", leading(2), pooling.max_unpool),
    **_pooling("avg_pool{}d", leading(1), pooling.avg_pool),
    **_pooling("avg_pool{}d_backward", leading(2), pooling.avg_pool_backward),
    **_pooling("_adaptive_avg_pool{}d", leading(1), pooling.adaptive_avg_pool),
    **_pooling("_adaptive_avg_pool{}d_backward", leading(2), pooling.adaptive_avg_pool_backward),
}
# torch dissolves these into other operations before autograd sees them.
COMPOSITE = aten.repeat_interleave.self_int, aten.repeat_interleave.self_Tensor
DEVICE = "cuda"

REWRITES: dict[Operator, Rewrite] = {
    **_TRANSLATORS,
    **dict.fromkeys((aten.repeat_interleave.Tensor, *COMPOSITE), repeat),
}


def _with_outs(translators: dict[Operator, Translator]) -> dict[Operator, Translator]:
    """Adds the forms that write into given tensors. torch itself makes those of some from the plain form."""
    found = dict(translators)
    for operation, translator in translators.items():
        packet = operation.overloadpacket
        for name in ["out", "grad_input"] if operation is packet.default else ["dtype_out"]:
            if name in packet.overloads() and not torch_private.is_composite(form := getattr(packet, name)):
                found[form] = translator
    return found


# All that is routed in eager mode, but for the repeats.
EAGER = _with_outs(
    _TRANSLATORS
    | {packet.dtype: products.with_out_dtype(op) for packet, op in _MATRIX_OPS.items()}
    | {aten.dot.default: products.dot, aten.mv.default: products.mv, aten.addmv.default: products.addmv}
) | {
    aten.mv.out: products.mv,
    aten.addmm_.default: PRODUCTS[aten.addmm.default],
    aten.baddbmm_.default: PRODUCTS[aten.baddbmm.default],
    aten.addmv_.default: products.addmv,
    aten.adaptive_avg_pool2d.out: _TRANSLATORS[aten._adaptive_avg_pool2d.default],
    aten.adaptive_avg_pool3d.out: _TRANSLATORS[aten._adaptive_avg_pool3d.default],
}
