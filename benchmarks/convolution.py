"""The convolution suites."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

import numba_gems
from numba_gems.core.window_arguments import conv_window

from .case import Case, Operand, within
from .products import TOLERANCES

_ALGORITHMS = {name: name for name in ("direct", "im2col", "implicit_gemm")}


def _deterministic(function: Callable[..., Any], *tensors: Any) -> Any:
    torch.backends.cudnn.deterministic = True
    try:
        return function(*tensors)
    finally:
        torch.backends.cudnn.deterministic = False


def case(op: str, dtype: str, layout: str, spec: dict[str, Any]) -> Case:
    shape, filters, rank = tuple(spec["input"]), tuple(spec["weight"]), len(spec["input"]) - 2
    sliding = (spec["stride"], spec["padding"], spec.get("dilation", 1))
    groups = spec.get("groups", 1)
    op = op.replace("{N}", str(rank))
    window, _ = conv_window(shape[2:], filters[2:], *sliding)
    described = "{} by {} s{} p{} d{}".format(*("x".join(map(str, s)) for s in (shape, filters)), *sliding)
    labels = {
        "op": op,
        "dtype": dtype,
        "layout": layout,
        "case": described.removesuffix(" d1"),
        "group": f"{op.replace(f'{rank}d', '')} {dtype} {layout}",
    }
    stored, last = dtype.replace("tf32", "float32"), layout == "channels_last"
    image, weight, output = (Operand(s, stored, last) for s in (shape, filters, (shape[0], filters[0], *window.output)))

    if op in ("unfold", "fold"):
        arguments = (*[shape[2:]] * (op == "fold"), filters[2:], *sliding[::-1])
        columns = Operand((shape[0], shape[1] * window.taps, math.prod(window.output)), stored)
        calls = [lambda input, module=module: getattr(module, op)(input, *arguments) for module in (numba_gems, F)]
        return Case(
            labels, (image if op == "unfold" else columns,), calls[0], calls[1], check=within(TOLERANCES[dtype])
        )

    ours = functools.partial(
        getattr(numba_gems, op.removesuffix("_fused")), precision="tf32" if dtype == "tf32" else "ieee"
    )
    forward, axes = getattr(F, f"conv{rank}d"), window.axes
    lists = [axis.stride for axis in axes], [axis.before for axis in axes], [axis.dilation for axis in axes]
    finish = functools.partial(
        Case,
        labels,
        check=within(TOLERANCES[dtype] * 5),  # some of cuDNN's algorithms sum in the storage type
        flops=2 * math.prod(output.shape) * math.prod(filters[1:]),
        tf32=dtype == "tf32",
    )
    if op.endswith("_fused"):
        return finish(
            (image, weight, Operand(filters[:1], stored), output),
            lambda x, w, b, r, **config: ours(x, w, b, *sliding, groups, residual=r, activation="relu", **config),
            lambda x, w, b, r: forward(x, w, b, *sliding, groups).add_(r).relu_(),
        )
    if op.endswith("d"):
        return finish(
            (image, weight),
            lambda x, w, **config: ours(x, w, None, *sliding, groups, **config),
            lambda x, w: forward(x, w, None, *sliding, groups),
            forced=_ALGORITHMS,
        )

    which = int(op.endswith("weight"))

    def backward(x: Any, w: Any, g: Any) -> Any:
        return torch.ops.aten.convolution_backward(
            g, x, w, None, *lists, False, [0] * rank, groups, [not which, bool(which), False]
        )[which]

    return finish(
        (image, weight, output),
        lambda x, w, g, **config: ours(*((x, filters) if which else (shape, w)), g, *sliding, groups, **config),
        backward,
        unread=(which,),
        others={"deterministic torch": functools.partial(_deterministic, backward)},
    )
