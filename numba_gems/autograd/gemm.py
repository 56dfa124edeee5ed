"""The matrix products as one custom op, which broadcasts as `matmul` does."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from numba_gems.ops.gemm import GENERAL
from numba_gems.ops.gemm.spec import GemmSpec

from . import epilogue
from .custom_ops import CustomOp, Gradients, Recording, Request, Saved, derivative_of, recorder_of
from .layouts import TensorLayout, dtype_name


class Product(NamedTuple):
    left: Tensor
    right: Tensor
    addend: Tensor | None
    beta: float
    alpha: float
    activation: str | None
    parameters: Sequence[float]
    precision: str
    out_dtype: torch.dtype
    pad: bool | None
    split_k: int | None
    config: str | None

    def request(self) -> Request:
        options = (
            *epilogue.scales(self),
            epilogue.activation_argument(self),
            self.precision,
            dtype_name(self.out_dtype),
            "auto" if self.pad is None else self.pad,
            self.split_k,
            epilogue.config_argument(self.config),
        )
        return Request(GENERAL, (self.left, self.right, self.addend), options)


product = CustomOp("product", Product)


def _fitted(gradient: Tensor, matrices: Tensor, operand: Tensor) -> Tensor:
    """From the gradient of `matrices`, which stood for `operand` and were broadcast."""
    if gradient.ndim == operand.ndim == 2:
        return gradient
    return gradient.sum_to_size(matrices.shape).reshape(operand.shape)


@derivative_of(
    product,
    Product,
    saves=epilogue.factors_and_terms(["left", "right"], ["addend"]),
    saves_result=epilogue.result_if_needed,
)
def _product_gradients(saved: Saved[Product], gradient: Tensor) -> Gradients:
    call = saved.arguments
    a, b = call.left.conj(), call.right.conj()
    parameters = epilogue.conjugated_parameters(call)

    def times(left: Tensor, right: Tensor) -> Tensor:
        return product(
            left, right, None, call.beta, call.alpha, None, parameters, call.precision, a.dtype, None, None, None
        )

    def before_activation() -> Tensor:
        wide = epilogue.accumulator_type(call.left)
        return product(*call._replace(activation=None, out_dtype=wide, pad=None, split_k=None, config=None))

    gradient = epilogue.before_activation(call, gradient, saved.result, before_activation)
    found = {}
    if call.addend is not None and "addend" in saved.needed:
        found["addend"] = epilogue.addend_gradient(gradient, call.addend, epilogue.scales(call)[1])
    gradient = gradient.to(a.dtype)
    if b.ndim == 1:
        b, gradient = b[:, None], gradient.unsqueeze(-1)
    if a.ndim == 1:
        a, gradient = a[None], gradient.unsqueeze(-2)
    if b.ndim == 2 and a.ndim > 2:  # so that the product sums over the batch too
        a = a.flatten(0, -2)
        gradient = gradient.reshape(a.shape[0], b.shape[1])  # `is_grads_batched` cannot flatten
    if "left" in saved.needed:
        found["left"] = _fitted(times(gradient, b.mT), a, call.left)
    if "right" in saved.needed:
        whole = times(gradient.mT, a).mT if b.stride(-2) == 1 else times(a.mT, gradient)
        found["right"] = _fitted(whole, b, call.right)
    return found


@recorder_of(GemmSpec)
def _record_gemm(spec: GemmSpec[TensorLayout]) -> Recording:
    math = spec.math
    alpha, beta, parameters = epilogue.scales_and_parameters(math)
    call = Product(
        left=spec.a.source,
        right=spec.b.source.viewed(lambda weight: weight.t()) if spec.variant.transposes_b else spec.b.source,
        addend=None if spec.addend is None else spec.addend.source,
        beta=beta,
        alpha=alpha,
        activation=epilogue.activation_name(math.activation),
        parameters=parameters,
        precision=math.precision,
        out_dtype=getattr(torch, math.out_dtype),
        pad=spec.pad,
        split_k=math.split_k,
        config=None if math.config is None else str(math.config),
    )
    return product.recording(*call)
