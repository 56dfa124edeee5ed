"""Cases of pooling, its gradients, and unpooling."""

import functools
import math
from dataclasses import replace
from types import EllipsisType
from typing import TypedDict

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

import numba_gems

from .case import TOLERANCES, Case, Function, Ints, Operand, Row, by, per_axis, window_counts


class Spec(TypedDict, total=False):
    """Adaptive pooling has `output_size`, and the others a window."""

    input: list[int]
    output_size: Ints
    kernel_size: Ints
    stride: Ints
    padding: Ints
    dilation: Ints
    ceil_mode: bool


def _maximum_filter(kernel: list[int], stride: list[int], padding: list[int], dilation: list[int]) -> Function:
    """Maxima at every position, then a slice. Returns no indices."""
    spans = [(k - 1) * d + 1 for k, d in zip(kernel, dilation, strict=True)]
    taps: tuple[EllipsisType | slice, ...] = (..., *(slice(None, None, d) for d in dilation))
    picked = (..., *(slice(span // 2 - p, None, s) for span, p, s in zip(spans, padding, stride, strict=True)))

    def call(input: object) -> object:
        import cupy
        from cupyx.scipy.ndimage import maximum_filter

        footprint = np.zeros([1, 1, *spans], bool)
        footprint[taps] = True
        shape = {"size": footprint.shape} if footprint.all() else {"footprint": cupy.asarray(footprint)}
        return maximum_filter(input, mode="nearest", **shape)[picked]

    return call


def _aten_backward(name: str, rank: int, window: list[list[int]], *options: object) -> Function:
    """aten's gradient, of the tensors (gradient, input, *indices). It pools one axis as two, the first of length 1."""
    aten = getattr(torch.ops.aten, name.format(max(rank, 2)))
    if rank == 1:
        window = [[first, *sizes] for first, sizes in zip((1, 1, 0, 1), window, strict=False)]

    def backward(*tensors: Tensor) -> Tensor:
        gradient, input, *indices = (tensor.unsqueeze(2) if rank == 1 else tensor for tensor in tensors)
        result = aten(gradient, input, *window, *options, *indices)
        return result.squeeze(2) if rank == 1 else result

    return backward


def _global_backward(gradient: Tensor, input: Tensor) -> Tensor:
    """torch pools a whole plane as a mean, whose gradient is this."""
    return gradient.expand_as(input) / math.prod(input.shape[2:])


def _adaptive(labels: Row, image: Operand, sizes: list[int]) -> Case:
    op, pooled = labels["op"], Operand((*image.shape[:2], *sizes), image.dtype, image.layout)
    make = functools.partial(Case, labels, tolerance=TOLERANCES[image.dtype], with_inductor=True)
    if not op.endswith("backward"):
        return make((image,), getattr(numba_gems, op), lambda x: (x, sizes), lambda x: getattr(F, op)(x, sizes))
    if "max" in op:
        with_indices = getattr(F, op.replace("backward", "with_indices"))
        return make(
            (pooled, image, replace(pooled, dtype="int64")),
            getattr(numba_gems, op),
            lambda *tensors: tensors,
            _aten_backward("adaptive_max_pool{}d_backward", len(sizes), []),
            fill=lambda gradient, input, _: (gradient, input, with_indices(input, sizes)[1]),
            unread=(1,),
        )
    theirs = _global_backward if max(sizes) == 1 else _aten_backward("_adaptive_avg_pool{}d_backward", len(sizes), [])
    return make((pooled, image), getattr(numba_gems, op), lambda *tensors: tensors, theirs, unread=(1,))


def case(op: str, dtype: str, layout: str, spec: Spec) -> Case:
    shape, ceil_mode, rank = tuple(spec["input"]), spec.get("ceil_mode", False), len(spec["input"]) - 2
    op, image = op.replace("{N}", str(rank)), Operand(shape, dtype, layout)
    labels = {"op": op, "dtype": dtype, "layout": layout}
    if "adaptive" in op:
        sizes = per_axis(spec["output_size"], rank)
        return _adaptive(labels | {"case": f"{by(shape)} to {by(sizes)}"}, image, sizes)

    given = spec["kernel_size"], spec["stride"], spec.get("padding", 0), spec.get("dilation", 1)
    window = [per_axis(each, rank) for each in given]
    described = "k{} s{} p{} d{}".format(*given).replace(", ", ",").removesuffix(" d1") + " ceil" * ceil_mode
    counts = window_counts(shape[2:], *window, ceil_mode=ceil_mode)
    pooled, indices = (Operand((*shape[:2], *counts), kind, layout) for kind in (dtype, "int64"))
    options = (*window[: 3 if "avg" in op else 4], ceil_mode)
    ours, with_indices = getattr(numba_gems, op), getattr(F, f"max_pool{rank}d_with_indices")
    make = functools.partial(Case, labels | {"case": f"{by(shape)} {described}"}, with_inductor=True)

    if "unpool" in op:
        return make(
            (pooled, indices),
            ours,
            lambda *tensors: (*tensors, *window[:3], shape[2:]),
            lambda *tensors: getattr(F, op)(*tensors, *window[:3], shape[2:]),
            fill=lambda *_: with_indices(image.random(), *options),
        )
    if "avg" in op and dtype not in TOLERANCES:  # torch takes the mean of integers only by way of a float copy
        return make(
            (image,),
            ours,
            lambda x: (x, *options),
            lambda x: getattr(F, op)(x.float(), *options),
            tolerance=TOLERANCES["float32"],
        )
    if not op.endswith("backward"):
        return make(
            (image,),
            ours,
            lambda x: (x, *options),
            lambda x: getattr(F, op)(x, *options),
            tolerance=TOLERANCES[dtype] * ("avg" in op),
            cupy=_maximum_filter(*window) if dtype == "float32" and "max" in op else None,
        )
    make = functools.partial(make, tolerance=TOLERANCES[dtype], unread=(1,))
    if "avg" in op:
        theirs = _aten_backward("avg_pool{}d_backward", rank, window[:3], ceil_mode, True, None)
        return make((pooled, image), ours, lambda *tensors: (*tensors, *options), theirs)
    return make(
        (pooled, image, indices),
        ours,
        lambda *tensors: (*tensors, *options),
        _aten_backward("max_pool{}d_with_indices_backward", rank, window, ceil_mode),
        fill=lambda gradient, input, _: (gradient, input, with_indices(input, *options)[1]),
    )
