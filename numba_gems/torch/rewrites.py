"""aten's operations in terms of ours, with the strides that torch gives their results.

A rewrite raises ValueError or TypeError for what we do not offer.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format

import numba_gems

from ..ops.shortcuts import with_shortcut

aten = torch.ops.aten
Rewrite = Callable[..., Any]


_layouts: dict[Any, bool] = {}


def _is_channels_last(tensor: Tensor) -> bool:
    """Remembered, since torch's own rule takes longer in Python than a launch does."""
    if type(tensor) not in (Tensor, torch.nn.Parameter):  # its sizes may be symbols
        return suggest_memory_format(tensor) != torch.contiguous_format
    key = tensor.shape, tensor.stride()
    if (known := _layouts.get(key)) is None:
        if len(_layouts) >= 4096:
            _layouts.clear()
        known = _layouts[key] = suggest_memory_format(tensor) != torch.contiguous_format
    return known


def _laid_out(result: Tensor, channels_last: bool) -> Tensor:
    last = torch.channels_last if result.ndim == 4 else torch.channels_last_3d
    return result.contiguous(memory_format=last if channels_last else torch.contiguous_format)


def _precision(tensor: Tensor, flags: Any) -> str:
    return "tf32" if tensor.dtype == torch.float32 and flags.fp32_precision == "tf32" else "ieee"


def _same_floats(*tensors: Tensor | None) -> None:
    dtypes = {tensor.dtype for tensor in tensors if tensor is not None}
    if len(dtypes) > 1 or not dtypes.pop().is_floating_point:
        raise TypeError("torch decides what becomes of these dtypes")


def _product(name: str, *tensors: Tensor, **scales: Any) -> Tensor:
    _same_floats(*tensors)
    if scales.get("alpha") == 0:
        raise ValueError("torch then ignores NaNs in the factors")
    return getattr(numba_gems, name)(*tensors, **scales, precision=_precision(tensors[0], torch.backends.cuda.matmul))


def _convolves_channels_last(input: Tensor, weight: Tensor) -> bool:
    has_layouts = input.dtype != torch.float64 or not input.is_cuda
    return has_layouts and (_is_channels_last(input) or _is_channels_last(weight))


def _convolution(input: Tensor, weight: Tensor, bias: Tensor | None, *window: Any) -> Tensor:
    stride, padding, dilation, transposed, output_padding, groups = window
    _same_floats(input, weight, bias)
    function = getattr(numba_gems, f"conv{'_transpose' * transposed}{weight.ndim - 2}d", None)
    if function is None or input.ndim != weight.ndim:
        raise ValueError("a convolution has one to three spatial axes and a batch")
    rest = (output_padding, groups, dilation) if transposed else (dilation, groups)
    result = function(
        input, weight, bias, stride, padding, *rest, precision=_precision(input, torch.backends.cudnn.conv)
    )
    return _laid_out(result, _convolves_channels_last(input, weight))


def _convolution_backward(grad_output: Tensor, input: Tensor, weight: Tensor, *arguments: Any) -> Any:
    _same_floats(grad_output, input, weight)
    precision, channels_last = _precision(input, torch.backends.cudnn.conv), _convolves_channels_last(input, weight)
    *images, bias = numba_gems.convolution_backward(grad_output, input, weight, *arguments, precision=precision)
    return *(None if image is None else _laid_out(image, channels_last) for image in images), bias


def _options(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """All but its tensors that decides what a convolution, or its gradients, will run."""
    return arguments[3:], _precision(arguments[0], torch.backends.cudnn.conv)


def _pooling(name: str, rank: int, image: int, keeps_layout: bool = True) -> Rewrite:
    """Argument number `image` decides the layout."""

    def rewrite(*arguments: Any, **keywords: Any) -> Any:
        _same_floats(*arguments[: image + 1])
        channels_last = keeps_layout and arguments[image].ndim == rank + 2 and _is_channels_last(arguments[image])
        if name.startswith("max_pool") and image:  # aten has the indices last
            arguments = *arguments[:2], arguments[-1], *arguments[2:-1]
        made = getattr(numba_gems, name)(*arguments, **keywords)
        return (
            tuple(_laid_out(each, channels_last) for each in made)
            if isinstance(made, tuple)
            else _laid_out(made, channels_last)
        )

    return rewrite


def _unpool(rank: int, input: Tensor, indices: Tensor, output_size: Sequence[int], *_: Any) -> Tensor:
    """aten knows no window here. One that gives this output size serves, since any index in the plane is taken."""
    sizes = list(zip(input.shape[-rank:], output_size, strict=True))
    stride = [max(1, (wanted + size // 2) // size) for size, wanted in sizes]
    kernel = [wanted - (size - 1) * step for (size, wanted), step in zip(sizes, stride, strict=True)]
    return getattr(numba_gems, f"max_unpool{rank}d")(input, indices, kernel, stride).contiguous()


def _repeat(input: Tensor, repeats: Any = None, dim: int | None = None, *, output_size: int | None = None) -> Tensor:
    return numba_gems.repeat_interleave(input, repeats, dim, output_size=output_size)


REWRITES: dict[Any, Rewrite] = {
    **{getattr(aten, name).default: functools.partial(_product, name) for name in ("mm", "addmm", "bmm", "baddbmm")},
    aten.convolution.default: with_shortcut(_convolution, lambda given: ((*given[:3], None), _options(given))),
    aten.convolution_backward.default: with_shortcut(_convolution_backward, lambda given: (given[:3], _options(given))),
    aten.im2col.default: lambda input, *window: numba_gems.unfold(input, *window),
    aten.col2im.default: lambda input, *window: numba_gems.fold(input, *window),
    aten.repeat_interleave.Tensor: _repeat,
    aten.repeat_interleave.self_int: _repeat,
    aten.repeat_interleave.self_Tensor: _repeat,
}
for _rank in (2, 3):
    REWRITES[getattr(aten, f"max_unpool{_rank}d").default] = functools.partial(_unpool, _rank)
    for _theirs, _ours in [
        ("max_pool{}d_with_indices", "max_pool{}d_with_indices"),
        ("max_pool{}d_with_indices_backward", "max_pool{}d_backward"),
        *(
            (name, name.removeprefix("_"))
            for stem in ("avg_pool{}d", "_adaptive_avg_pool{}d")
            for name in (stem, stem + "_backward")
        ),
    ]:
        _rewrite = _pooling(_ours.format(_rank), _rank, _ours.endswith("backward"), _rank == 2 or "max" in _ours)
        REWRITES[getattr(aten, _theirs.format(_rank)).default] = _rewrite

# torch dissolves these into other operations before autograd sees them.
COMPOSITE = aten.repeat_interleave.self_int, aten.repeat_interleave.self_Tensor
DEVICE = "cuda"
