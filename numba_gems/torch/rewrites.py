"""aten's operations in terms of ours, with torch's strides and at least its precision.

A rewrite raises an `ArgumentError` for what we do not offer.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

import numba_gems
from numba_gems.api.shortcuts import with_shortcut
from numba_gems.core.errors import ArgumentTypeError, ArgumentValueError
from numba_gems.runtime import torch_private
from numba_gems.runtime.torch_private import Operator

from . import precision, strides
from .strides import is_channels_last, laid_out

aten = torch.ops.aten
Rewrite = Callable[..., Any]
Ints = Sequence[int]

_FLOAT32 = torch.finfo(torch.float32)
_has_names = getattr(Tensor, "has_names", None)  # torch 2.13 has no named tensors


def _same_floats(first: Tensor, *others: Tensor | None) -> None:
    dtype = first.dtype
    for tensor in (first, *others):
        if tensor is not None and (tensor.dtype is not dtype or (_has_names and _has_names(tensor))):
            raise ArgumentTypeError("torch decides what becomes of mixed dtypes, and of names")
    if not dtype.is_floating_point:
        raise ArgumentTypeError("torch decides what becomes of other dtypes than floats")


def _row_major(result: Tensor) -> Tensor:
    """For results that always are. Only the strides of an empty one can differ from torch's."""
    return result if type(result) is not Tensor or result.numel() else laid_out(result)


def _product(name: str, *tensors: Tensor, **scales: complex) -> Tensor:
    _same_floats(*tensors)
    for keyword, scale in scales.items():
        if not _FLOAT32.tiny <= abs(scale) <= _FLOAT32.max and (keyword, scale) != ("beta", 0):
            raise ArgumentValueError("torch skips a term that is empty or scaled by zero, and with it its NaNs")
    chosen = precision.of_product(tensors[-2], tensors[-1])
    return _row_major(getattr(numba_gems, name)(*tensors, **scales, precision=chosen))


def _check_convolution(input: Tensor, weight: Tensor, other: Tensor | None) -> None:
    _same_floats(input, weight, other)
    if not 3 <= input.ndim == weight.ndim <= 5:
        raise ArgumentValueError("a convolution has one to three spatial axes and a batch")
    if 0 in input.shape or 0 in weight.shape:
        raise ArgumentValueError("torch has shapes and strides of its own for empty convolutions")


def _windows(input: Tensor, stride: Ints, transposed: bool) -> int:
    """About how often the filter is applied to each image."""
    return math.prod(input.shape[2:]) // (1 if transposed else max(math.prod(stride), 1))


def _convolution(input: Tensor, weight: Tensor, bias: Tensor | None, *window: Any) -> Tensor:
    stride, padding, dilation, transposed, output_padding, groups = window
    _check_convolution(input, weight, bias)
    with_cudnn = strides.uses_cudnn(stride, output_padding)
    (channels_last,) = strides.convolution_formats(with_cudnn, transposed, input, weight)
    windows = _windows(input, stride, transposed)
    chosen = precision.of_convolution(input, weight, windows, groups, with_cudnn, channels_last)
    function = getattr(numba_gems, f"conv{'_transpose' * transposed}{weight.ndim - 2}d")
    rest = (output_padding, groups, dilation) if transposed else (dilation, groups)
    return laid_out(function(input, weight, bias, stride, padding, *rest, precision=chosen), channels_last)


def _convolution_backward(
    grad_output: Tensor, input: Tensor, weight: Tensor, *arguments: Any
) -> tuple[Tensor | None, ...]:
    _, stride, _, _, transposed, output_padding, groups, _ = arguments
    _check_convolution(input, weight, grad_output)
    with_cudnn = strides.uses_cudnn(stride, output_padding)
    chosen = precision.of_convolution(input, weight, _windows(input, stride, transposed), groups, with_cudnn)
    *images, bias = numba_gems.convolution_backward(grad_output, input, weight, *arguments, precision=chosen)
    formats = strides.convolution_formats(with_cudnn, transposed, input, weight, grad_output)
    return *(
        None if image is None else laid_out(image, last) for image, last in zip(images, formats, strict=True)
    ), bias


def _options(arguments: tuple[Any, ...]) -> tuple[object, ...]:
    """All but its tensors that decides what a convolution, or its gradients, will run."""
    first = arguments[0]
    return (
        arguments[3:],
        torch_private.is_cudnn_enabled(),
        first.dtype is torch.float32 and (precision.allows_tf32(first), precision.allows_tf32(first, True)),
    )


def _pooling(name: str, rank: int) -> Rewrite:
    image = int(name.endswith("backward"))  # the number of the argument that decides the layout
    is_max = name.startswith("max")
    prefers_contiguous = name == "adaptive_avg_pool2d_backward"  # where both formats are the same memory

    def rewrite(*arguments: Any, **keywords: Any) -> Tensor | tuple[Tensor, ...]:
        _same_floats(*arguments[: image + 1])
        input = arguments[image]
        channel_axis = input.ndim - rank - 1
        if channel_axis == 1:
            channels_last = (is_max or rank == 2) and is_channels_last(input)
            if channels_last and prefers_contiguous:
                channels_last = input.shape[1] > 1 and input.shape[2] * input.shape[3] > 1
        else:
            channels_last = is_max and input.ndim == 4 and _is_unbatched_channels_last(input)
        if is_max and image:  # aten has the indices last
            arguments = *arguments[:2], arguments[-1], *arguments[2:-1]
        made = getattr(numba_gems, name)(*arguments, **keywords)
        if type(made) is tuple:
            return tuple([laid_out(each, channels_last, channel_axis) for each in made])
        return laid_out(made, channels_last, channel_axis)

    return rewrite


def _is_unbatched_channels_last(volume: Tensor) -> bool:
    return not volume.is_contiguous() and volume.movedim(0, -1).is_contiguous()


def _unpool(rank: int, input: Tensor, indices: Tensor, output_size: Ints, *_: Ints) -> Tensor:
    """aten knows no window here. Any that gives this output size serves, since any index in the plane is taken."""
    if input.ndim <= rank or len(output_size) != rank or 0 in input.shape[-rank:] or 0 in output_size:
        raise ArgumentValueError("no window unpools from or to an empty plane")
    kernel, stride, padding = zip(*map(_unpooling_window, input.shape[-rank:], output_size), strict=True)
    return laid_out(getattr(numba_gems, f"max_unpool{rank}d")(input, indices, kernel, stride, padding))


def _unpooling_window(size: int, wanted: int) -> tuple[int, int, int]:
    """The kernel, stride and padding of one axis. The true ones are fastest, so these are the likeliest."""
    stride = max(1, min((wanted + size // 2) // size, wanted // max(size - 1, 1)))
    if kernel := wanted - (size - 1) * stride:
        return kernel, stride, 0
    padding = (stride + 1) // 2
    return 2 * padding, stride, padding


def repeat(
    input: Tensor, repeats: Tensor | int | None = None, dim: int | None = None, *, output_size: int | None = None
) -> Tensor:
    if dim is not None and not -(ndim := input.ndim) <= dim < ndim:
        raise ArgumentValueError("torch has its own error for a dim out of range")
    if type(repeats) is not int and isinstance(counts := input if repeats is None else repeats, Tensor):
        _check_counts(counts, input)
    return _row_major(numba_gems.repeat_interleave(input, repeats, dim, output_size=output_size))


def _check_counts(counts: Tensor, input: Tensor) -> None:
    if counts.device != input.device or counts.dtype not in (torch.int32, torch.int64):
        raise ArgumentTypeError("torch decides what becomes of such counts")
    if type(counts) not in strides.PLAIN and not torch_private.is_fake(counts):
        raise ArgumentTypeError("torch decides what becomes of counts of a subclass")


PRODUCTS = tuple(getattr(aten, name).default for name in ("mm", "addmm", "bmm", "baddbmm"))
# torch dissolves these into other operations before autograd sees them.
COMPOSITE = aten.repeat_interleave.self_int, aten.repeat_interleave.self_Tensor
DEVICE = "cuda"

REWRITES: dict[Operator, Rewrite] = {
    **{product: functools.partial(_product, product.overloadpacket.__name__) for product in PRODUCTS},
    aten.convolution.default: with_shortcut(_convolution, lambda given: ((*given[:3], None), _options(given))),
    aten.convolution_backward.default: with_shortcut(_convolution_backward, lambda given: (given[:3], _options(given))),
    aten.im2col.default: lambda input, *window: _row_major(numba_gems.unfold(input, *window)),
    aten.col2im.default: lambda input, *window: _row_major(numba_gems.fold(input, *window)),
    **dict.fromkeys((aten.repeat_interleave.Tensor, *COMPOSITE), repeat),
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
        REWRITES[getattr(aten, _theirs.format(_rank)).default] = _pooling(_ours.format(_rank), _rank)
