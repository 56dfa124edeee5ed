"""aten's matrix products in terms of ours."""

from functools import partial
from operator import itemgetter

import torch
from torch import Tensor

from numba_gems.autograd.layouts import dtype_name
from numba_gems.core.errors import ArgumentTypeError, ArgumentValueError
from numba_gems.core.op import Op
from numba_gems.ops.gemm import GENERAL, MATMUL

from . import precision
from .operands import same_floats
from .translation import Split, Translation, Translator, leading

_FLOAT32 = torch.finfo(torch.float32)


def _translation(
    op: Op, chosen_precision: str, out_dtype: str | None, beta: complex = 1, alpha: complex = 1
) -> Translation:
    if not all(_FLOAT32.tiny <= abs(scale) <= _FLOAT32.max for scale in (alpha, beta or 1)):
        raise ArgumentValueError("torch skips a term that is empty or scaled by zero, and with it its NaNs")
    return Translation(op, (alpha, beta, None, chosen_precision, out_dtype, "auto", None, None))


def _of_matrices(op: Op, *tensors: Tensor, **scales: complex) -> Translation:
    same_floats(*tensors, or_complex=True)
    return _translation(op, precision.of_product(*tensors[-2:]), None, **scales)


def _with_out_dtype(op: Op, *arguments: Tensor, **scales: complex) -> Translation:
    *addends, left, right, out_dtype = arguments
    same_floats(left, right)
    if out_dtype not in (left.dtype, torch.float32 if left.dtype.itemsize == 2 else None):
        raise ArgumentTypeError("torch has its own error for such an out_dtype")
    for addend in addends:
        same_floats(addend)
        if addend.ndim != left.ndim or addend.dtype not in (out_dtype, left.dtype):
            raise ArgumentTypeError("torch decides what becomes of such an addend beside out_dtype")
    return _translation(op, precision.of_product(left, right), dtype_name(out_dtype), **scales)


def _of_vector(op: Op, ndim: int, left: Tensor, vector: Tensor, *addend: Tensor, **scales: complex) -> Translation:
    same_floats(left, vector, *addend, or_complex=True)
    if (left.ndim, vector.ndim) != (ndim, 1):
        raise ArgumentValueError("torch has its own error for operands with other axes")
    if addend and not left.numel():
        raise ArgumentValueError("torch has rules of its own for the addend of an empty matrix")
    return _translation(op, "ieee", None, **scales)


def of_matrices(op: Op) -> Translator:
    return Translator(leading(len(op.operands)), partial(_of_matrices, op), precision.allows_tf32)


def with_out_dtype(op: Op) -> Translator:
    return Translator(leading(len(op.operands)), partial(_with_out_dtype, op), precision.allows_tf32)


dot = Translator(leading(2), partial(_of_vector, MATMUL, 1))
mv = Translator(leading(2), partial(_of_vector, MATMUL, 2))
addmv = Translator(Split(itemgetter(1, 2, 0), itemgetter(slice(0))), partial(_of_vector, GENERAL, 2))
