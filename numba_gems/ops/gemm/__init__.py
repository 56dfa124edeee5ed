"""The matrix products, which are one GEMM with different shapes."""

import functools

from numba_gems.core.op import Op
from numba_gems.core.types import Shaped

from . import on_numpy, plan
from .spec import GemmSpec, Variant, gemm

_op = functools.partial(Op, reads_conjugates=True)


def _product(variant: Variant) -> Op:
    def parse(a: Shaped, b: Shaped, *options: object) -> GemmSpec[Shaped]:
        return gemm(variant, a, b, None, *options)

    operands = variant.a, variant.b
    return _op(operands, parse, plan.gemm, on_numpy.gemm, autocasts=operands)


def _addend_and_product(variant: Variant) -> Op:
    def parse(addend: Shaped, a: Shaped, b: Shaped, *options: object) -> GemmSpec[Shaped]:
        return gemm(variant, a, b, addend, *options)

    operands = variant.a, variant.b
    return _op(
        (variant.addend, *operands), parse, plan.gemm, on_numpy.gemm, in_place=variant.addend, autocasts=operands
    )


def _product_and_bias(variant: Variant) -> Op:
    def parse(a: Shaped, b: Shaped, bias: Shaped | None, *options: object) -> GemmSpec[Shaped]:
        return gemm(variant, a, b, bias, *options)

    operands, bias = (variant.a, variant.b), variant.addend
    return _op((*operands, bias), parse, plan.gemm, on_numpy.gemm, optional=(bias,), in_place=bias, autocasts=operands)


MM = _product(Variant("mm", "input", "mat2", ndim=2))
BMM = _product(Variant("bmm", "input", "mat2", ndim=3))
MATMUL = _product(Variant("matmul", "input", "other"))
ADDMM = _addend_and_product(Variant("addmm", "mat1", "mat2", "input", ndim=2))
BADDBMM = _addend_and_product(Variant("baddbmm", "batch1", "batch2", "input", ndim=3))
LINEAR = _product_and_bias(Variant("linear", "input", "weight", "bias", transposes_b=True))
GENERAL = _product_and_bias(Variant("general", "input", "other", "bias"))  # covers the others, for the custom op
