"""Cases of convolution, its gradients, and unfolding."""

import functools
import math
from typing import NotRequired, TypedDict

import torch
import torch.nn.functional as F
from torch import Tensor

import numba_gems

from .case import (
    TOLERANCES,
    Case,
    Function,
    Ints,
    Operand,
    by,
    flops_per_term,
    per_axis,
    storage_and_precision,
    window_counts,
)

_ALGORITHMS = {name: name for name in ("direct", "im2col", "implicit_gemm")}


class Spec(TypedDict):
    input: list[int]
    weight: list[int]
    stride: NotRequired[Ints]
    padding: NotRequired[Ints]
    dilation: NotRequired[Ints]
    groups: NotRequired[int]


def _deterministic(function: Function, *tensors: Tensor) -> Tensor:
    torch.backends.cudnn.deterministic = True
    try:
        return function(*tensors)
    finally:
        torch.backends.cudnn.deterministic = False


def case(op: str, dtype: str, layout: str, spec: Spec) -> Case:
    shape, filters, rank = tuple(spec["input"]), tuple(spec["weight"]), len(spec["input"]) - 2
    given, groups = (spec.get("stride", 1), spec.get("padding", 0), spec.get("dilation", 1)), spec.get("groups", 1)
    stride, padding, dilation = sliding = [per_axis(each, rank) for each in given]
    op = op.replace("{N}", str(rank))
    described = "{} by {} s{} p{} d{}".format(by(shape), by(filters), *given).removesuffix(" d1")
    group = f"{op.replace(f'{rank}d', '')} {dtype} {layout}"
    labels = {"op": op, "dtype": dtype, "layout": layout, "case": described, "group": group}
    stored, precision = storage_and_precision(dtype)
    image, weight = Operand(shape, stored, layout), Operand(filters, stored, layout)
    keywords: dict[str, object] = {"precision": precision}
    # Some of cuDNN's algorithms sum in the storage type.
    make = functools.partial(Case, labels, keywords=keywords, tolerance=5 * TOLERANCES[dtype])

    if "transpose" in op:
        window = None, stride, padding, 0, groups, dilation
        return make(
            (image, weight),
            getattr(numba_gems, op),
            lambda x, w: (x, w, *window),
            lambda x, w: getattr(F, op)(x, w, *window),
            flops=flops_per_term(dtype) * math.prod(shape) * math.prod(filters[1:]),
        )

    counts = window_counts(shape[2:], filters[2:], *sliding)
    if op in ("unfold", "fold"):
        sizes = (*[shape[2:]] * (op == "fold"), filters[2:], dilation, padding, stride)
        columns = Operand((shape[0], shape[1] * math.prod(filters[2:]), math.prod(counts)), stored)
        return Case(
            labels,
            (image if op == "unfold" else columns,),
            getattr(numba_gems, op),
            lambda x: (x, *sizes),
            lambda x: getattr(F, op)(x, *sizes),
            tolerance=TOLERANCES[dtype],
        )

    output, forward = Operand((shape[0], filters[0], *counts), stored, layout), getattr(F, f"conv{rank}d")
    flops = flops_per_term(dtype) * math.prod(output.shape) * math.prod(filters[1:])
    if op.endswith("_fused"):

        def fused(x: Tensor, w: Tensor, b: Tensor, r: Tensor) -> Tensor:
            return torch.cudnn_convolution_add_relu(x, w, r, 1, b, *sliding, groups)

        return make(
            (image, weight, Operand(filters[:1], stored), output),
            getattr(numba_gems, op.removesuffix("_fused")),
            lambda x, w, b, _: (x, w, b, *sliding, groups),
            lambda x, w, b, r: forward(x, w, b, *sliding, groups).add_(r).relu_(),
            keywords=keywords | {"activation": "relu"},
            keyword_operands={"residual": 3},
            flops=flops,
            peers={"fused torch": fused},
        )
    if op.endswith("d"):
        return make(
            (image, weight),
            getattr(numba_gems, op),
            lambda x, w: (x, w, None, *sliding, groups),
            lambda x, w: forward(x, w, None, *sliding, groups),
            flops=flops,
            forced=_ALGORITHMS,
        )

    which = ["input", "weight", "bias"].index(op.split("_")[1])
    rest = *sliding, False, [0] * rank, groups, [which == i for i in range(3)]

    def backward(x: Tensor, w: Tensor, g: Tensor) -> Tensor:
        return torch.ops.aten.convolution_backward(g, x, w, filters[:1], *rest)[which]

    operands = image, weight, output
    if op.endswith("bias"):
        ours = numba_gems.convolution_backward
        return make(operands, ours, lambda x, w, g: (g, x, w, filters[:1], *rest), backward, unread=(0, 1))
    return make(
        operands,
        getattr(numba_gems, op),
        lambda x, w, g: (*((x, filters) if which else (shape, w)), g, *sliding, groups),
        backward,
        flops=flops,
        unread=(which,),
        others={"deterministic torch": functools.partial(_deterministic, backward)},
    )
