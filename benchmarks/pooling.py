"""The pooling suites."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

import numba_gems
from numba_gems.core.window import Window
from numba_gems.ops.pool.spec import pool_window

from .case import Case, Operand, within


def _maximum_filter(window: Window) -> Any:
    """Maxima at every position, then a slice. Returns no indices."""
    footprint = np.zeros([1, 1, *(axis.span for axis in window.axes)], bool)
    taps: Any = (..., *(slice(None, None, axis.dilation) for axis in window.axes))
    footprint[taps] = True
    picked = (..., *(slice(axis.span // 2 - axis.before, None, axis.stride) for axis in window.axes))

    def call(input: Any) -> Any:
        import cupy
        from cupyx.scipy.ndimage import maximum_filter

        shape = {"size": footprint.shape} if footprint.all() else {"footprint": cupy.asarray(footprint)}
        return maximum_filter(input, mode="nearest", **shape)[picked]

    return call


def case(op: str, dtype: str, layout: str, spec: dict[str, Any]) -> Case:
    shape, ceil_mode = tuple(spec["input"]), spec.get("ceil_mode", False)
    rank, sizes = len(shape) - 2, (spec["kernel_size"], spec["stride"], spec["padding"], spec.get("dilation", 1))
    window, arguments = pool_window(shape[2:], *sizes, ceil_mode)[0], (*sizes, ceil_mode)
    op = op.replace("{N}", str(rank))
    described = "k{} s{} p{} d{}".format(*sizes).replace(", ", ",").removesuffix(" d1") + " ceil" * ceil_mode
    labels = {"op": op, "dtype": dtype, "layout": layout, "case": f"{'x'.join(map(str, shape))} {described}"}
    image = Operand(shape, dtype, layout == "channels_last")
    pooled, indices = (Operand((*shape[:2], *window.output), kind, image.channels_last) for kind in (dtype, "int64"))
    ours, with_indices = getattr(numba_gems, op), getattr(F, f"max_pool{rank}d_with_indices")

    if op == "avg_pool2d_backward":
        counting = *sizes[:3], ceil_mode, True, None
        theirs = torch.ops.aten.avg_pool2d_backward
        calls: list[Any] = [
            lambda *tensors, function=function: function(*tensors, *counting) for function in (ours, theirs)
        ]

        def oracle(*tensors: Any) -> Any:
            """With padding, torch 2.11's channels-last gradient is wrong."""
            return calls[1](*(tensor.contiguous() for tensor in tensors))

        return Case(labels, (pooled, image), calls[0], calls[1], check=within(0.003), oracle=oracle, unread=(1,))
    if op == "avg_pool2d":
        calls = [
            lambda input, function=function: function(input, *sizes[:3], ceil_mode) for function in (ours, F.avg_pool2d)
        ]
        return Case(labels, (image,), calls[0], calls[1], check=within(0.003))
    if op.endswith("backward"):
        # torch pools one axis as two, of which the first has length 1.
        aten = getattr(torch.ops.aten, f"max_pool{max(rank, 2)}d_with_indices_backward")
        axes = window.in_three_axes[-max(rank, 2) :]
        lists = [[getattr(axis, name) for axis in axes] for name in ("kernel", "stride", "before", "dilation")]

        def torch_backward(*tensors: Any) -> Any:
            gradient, input, chosen = (tensor.unsqueeze(2) if rank == 1 else tensor for tensor in tensors)
            return aten(gradient, input, *lists, ceil_mode, chosen).view_as(tensors[1])

        return Case(
            labels,
            (pooled, image, indices),
            lambda *tensors: ours(*tensors, *arguments),
            torch_backward,
            fill=lambda gradient, input, _: (gradient, input, with_indices(input, *arguments)[1]),
            check=within(0.03),  # torch sums in the storage type
            unread=(1,),
        )
    if "unpool" in op:
        return Case(
            labels,
            (pooled, indices),
            lambda *tensors: ours(*tensors, *sizes[:3], shape[2:]),
            lambda *tensors: getattr(F, op)(*tensors, *sizes[:3], shape[2:]),
            fill=lambda *_: with_indices(image.random(), *arguments),
        )
    return Case(
        labels,
        (image,),
        lambda input: ours(input, *arguments),
        lambda input: getattr(F, op)(input, *arguments),
        cupy=_maximum_filter(window) if dtype == "float32" else None,
    )
