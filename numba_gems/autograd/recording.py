"""Turns a call of one of our functions into its custom op. torch.compile traces through this file."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from numba_gems.api.products import refuse_mixed_tensors
from numba_gems.api.recording import unrecorded
from numba_gems.core import checks
from numba_gems.core.errors import ArgumentTypeError, ArgumentValueError
from numba_gems.reference import conv_arguments, epilogue, pool_arguments
from numba_gems.reference import products as product_arguments
from numba_gems.reference.conv_arguments import FORMS, IMAGE, WEIGHT, Finish
from numba_gems.runtime import torch_private
from numba_gems.runtime.operation import inspector
from numba_gems.runtime.torch_library import is_traced

from . import conv, gemm, pool, repeat
from .custom_ops import pairs


def _first(tensor: Any, rank: int, data_format: str) -> Any:
    """With channels-first shape."""
    is_last = checks.choice("data_format", data_format, ("channels_first", "channels_last")) == "channels_last"
    if is_last and tensor is not None and tensor.ndim <= rank:
        tensor = tensor[(None,) * (rank + 1 - tensor.ndim)]
    return tensor.movedim(-1, -rank - 1) if is_last and tensor is not None else tensor


def _back(tensor: Tensor, rank: int, data_format: str) -> Tensor:
    return tensor.movedim(-rank - 1, -1).contiguous() if data_format == "channels_last" else tensor


def _flat(axes: Sequence[pool_arguments.WindowAxis]) -> tuple[list[int], ...]:
    """Kernel, stride, padding and dilation."""
    padding = [side for axis in axes for side in (axis.before, axis.after)]
    return [axis.kernel for axis in axes], [axis.stride for axis in axes], padding, [axis.dilation for axis in axes]


def _pool_window(rank: int, *sizes: Any) -> tuple[list[int], ...]:
    return _flat(pool_arguments.pool_axes((1,) * rank, *sizes))


def _dtype(name: str, given: Any, options: Sequence[str]) -> torch.dtype:
    return (
        given
        if isinstance(given, torch.dtype)
        else getattr(torch, given if given in options else checks.named_dtype(name, given, options).name)
    )


def max_pool(input: Tensor, rank: int, *arguments: Any) -> Any:
    *sizes, ceil_mode, return_indices, index_dtype, data_format = arguments
    options = checks.flag("ceil_mode", ceil_mode), _dtype("index_dtype", index_dtype, ("int32", "int64"))
    pooled, indices = pool.max_pool(_first(input, rank, data_format), *_pool_window(rank, *sizes), *options)
    pooled = _back(pooled, rank, data_format)
    return (pooled, _back(indices, rank, data_format)) if checks.flag("return_indices", return_indices) else pooled


def max_pool_backward(grad_output: Tensor, input: Tensor, indices: Tensor, rank: int, *arguments: Any) -> Tensor:
    *sizes, ceil_mode, data_format = arguments
    tensors = [_first(tensor, rank, data_format) for tensor in (grad_output, input.detach(), indices)]
    return _back(
        pool.max_pool_backward(*tensors, *_pool_window(rank, *sizes), checks.flag("ceil_mode", ceil_mode)),
        rank,
        data_format,
    )


def max_unpool(input: Tensor, indices: Tensor, rank: int, *arguments: Any) -> Tensor:
    *sizes, output_size, data_format = arguments
    if output_size is not None:
        output_size = list(output_size) if checks.is_sequence(output_size) else [output_size]
        output_size = output_size[:-1] if data_format == "channels_last" and len(output_size) > rank else output_size
    tensors = [_first(tensor, rank, data_format) for tensor in (input, indices)]
    return _back(
        pool.max_unpool(*tensors, *_pool_window(rank, *sizes, 1)[:3], output_size and output_size[-rank:]),
        rank,
        data_format,
    )


def _average_window(image: Tensor, rank: int, window: Sequence[Any]) -> tuple[Any, ...]:
    if len(window) == 1:
        return pool_arguments.adaptive_sizes(window[0], image.shape[-rank:]), None, [], False, False, None
    return (
        *_pool_window(rank, *window[:3], 1)[:3],
        checks.flag("ceil_mode", window[3]),
        *pool_arguments.divisor_choice(*window[4:]),
    )


def avg_pool(input: Tensor, rank: int, data_format: str, window: Sequence[Any]) -> Tensor:
    image = _first(input, rank, data_format)
    return _back(pool.avg_pool(image, *_average_window(image, rank, window)), rank, data_format)


def avg_pool_backward(grad_output: Tensor, input: Tensor, rank: int, data_format: str, window: Sequence[Any]) -> Tensor:
    pooled, image = _first(grad_output, rank, data_format), _first(input.detach(), rank, data_format)
    arguments = _average_window(image, rank, window or (pooled.shape[-rank:],))
    return _back(pool.avg_pool_backward(pooled, image, *arguments), rank, data_format)


def repeat_interleave(input: Any, repeats: Any, dim: Any, output_size: Any) -> Tensor:
    if isinstance(repeats, Tensor) or checks.is_sequence(repeats):
        counts = torch.as_tensor(repeats, dtype=None if hasattr(repeats, "dtype") or repeats else torch.int64)
        return repeat.repeat_interleave(input, counts, 0, dim, output_size)
    count = repeats if isinstance(repeats, torch.SymInt) else checks.integer("repeats", repeats, 0)
    return repeat.repeat_interleave(input, None, count, dim, output_size)


def _ending(activation: epilogue.Activation, out_dtype: Any, like: Tensor) -> tuple[Any, ...]:
    if callable(activation.kind):
        raise ArgumentTypeError(
            "activation must be a name here: torch can neither differentiate nor trace a function that Numba "
            "compiles. Apply it to the result in torch, or call under torch.no_grad() and outside torch.compile"
        )
    return *activation, like.dtype if out_dtype is None else _dtype("out_dtype", out_dtype, checks.FLOATS)


def multiply(name: str, left: Tensor, right: Tensor, addend: Any, beta: Any, alpha: Any, *arguments: Any) -> Tensor:
    activation, precision, out_dtype, pad, split_k, config = arguments
    form, scales = product_arguments.FORMS[name], (epilogue.scalar("beta", beta), epilogue.scalar("alpha", alpha))
    refuse_mixed_tensors(form.names, left, right)
    product_arguments.factors_suit(form, left, right)
    kind, parameters, dtype = _ending(epilogue.activation_of(activation), out_dtype, left)
    limits = product_arguments.padding_choice(pad), epilogue.most_parts(split_k), config and str(config)
    return gemm.product(
        left, right.t() if form.transposes else right, addend, *scales, kind, parameters, precision, dtype, *limits
    )


def convolve(name: str, operands: Sequence[Any], size: Any, sliding: Sequence[Any], keywords: Sequence[Any]) -> Tensor:
    rank, stride, padding, dilation, groups, output_padding, data_format = sliding
    finish = conv_arguments.checked_finish(Finish(*keywords))
    refuse_mixed_tensors(FORMS[name].names, *operands[:2])
    first, second, residual = [_first(tensor, rank, data_format) for tensor in (operands[0], operands[1], operands[3])]
    if size is not None and data_format == "channels_last":
        size = [*size[: -rank - 1], size[-1], *size[-rank - 1 : -1]]
    shapes = {FORMS[name].roles[0]: first.shape, FORMS[name].roles[1]: second.shape}
    image, weight = shapes.get(IMAGE, size or first.shape), shapes.get(WEIGHT, size)
    if min(len(image) - 1, len(weight) - 2) < rank or (isinstance(padding, str) and name == "conv_transpose"):
        raise ArgumentValueError(
            f"shapes {tuple(image)} and {tuple(weight)} with padding={padding!r} make no {name} in {rank} axes"
        )
    window = _flat(conv_arguments.window_axes(tuple(image[-rank:]), tuple(weight[-rank:]), stride, padding, dilation))[
        1:
    ]
    counts = checks.integer("groups", groups, 1), checks.per_axis("output_padding", output_padding, rank, 0)
    kind, parameters, dtype = _ending(finish.activation, finish.out_dtype, first)
    ending = finish.alpha, finish.beta, kind, parameters, finish.algorithm, finish.precision, dtype
    limits = finish.split_k, finish.config and str(finish.config), finish.workspace_limit
    return _back(
        conv.convolution(first, second, operands[2], residual, name, size, *window, *counts, *ending, *limits),
        rank,
        data_format,
    )


def gradient(
    operands: Sequence[Tensor], wanted: str, transposed: bool, sliding: Sequence[Any], keywords: Sequence[Any]
) -> Tensor:
    (grad_output, input, weight), rank, data_format = operands, sliding[0], sliding[-1]
    if wanted == "bias":
        return conv.sum_channels(grad_output, grad_output.ndim - (1 if data_format == "channels_last" else rank + 1))
    window = *sliding[:5], 0, data_format
    if not transposed:
        name, first, like = ("conv_input", weight, input) if wanted == "input" else ("conv_weight", input, weight)
        return convolve(name, (first, grad_output, None, None), like.shape, window, keywords)
    image = _first(grad_output, rank, data_format)
    extras, steps = checks.per_axis("output_padding", sliding[5], rank, 0), checks.per_axis("stride", sliding[1], rank)
    cropped, padding = conv.without_extra_windows(
        image, _flat(conv_arguments.window_axes(steps, steps, *sliding[1:4]))[2], extras, steps
    )
    window = rank, steps, pairs(padding), *window[3:]
    if wanted == "input":
        return convolve("conv", (_back(cropped, rank, data_format), weight, None, None), None, window, keywords)
    return convolve(
        "conv_weight", (_back(cropped, rank, data_format), input, None, None), weight.shape, window, keywords
    )


def _unfolding_window(
    sizes: Sequence[int], kernel_size: Any, dilation: Any, padding: Any, stride: Any
) -> tuple[Any, ...]:
    axes = conv_arguments.window_axes(
        tuple(sizes), checks.per_axis("kernel_size", kernel_size, 2), stride, padding, dilation
    )
    kernel, strides, sides, dilations = _flat(axes)
    return kernel, dilations, sides, strides


def unfold(input: Tensor, *window: Any) -> Tensor:
    return conv.unfold(input, *_unfolding_window(input.shape[-2:], *window))


def fold(input: Tensor, output_size: Any, *window: Any) -> Tensor:
    sizes = (
        output_size
        if checks.is_sequence(output_size) and len(output_size) == 2
        else checks.per_axis("output_size", output_size, 2)
    )
    return conv.fold(input, sizes, *_unfolding_window(sizes, *window))


_CALLS: dict[str, Any] = {
    "max_pool": max_pool,
    "max_pool_backward": max_pool_backward,
    "max_unpool": max_unpool,
    "avg_pool": avg_pool,
    "avg_pool_backward": avg_pool_backward,
    "repeat": repeat_interleave,
    "multiply": multiply,
    "convolve": convolve,
    "gradient": gradient,
    "unfold": unfold,
    "fold": fold,
}


def _autocast(tensor: Any) -> Any:
    is_eligible = isinstance(tensor, Tensor) and tensor.is_floating_point() and tensor.dtype != torch.float64
    return (
        tensor.to(torch.get_autocast_dtype(tensor.device.type))
        if is_eligible and torch.is_autocast_enabled(tensor.device.type)
        else tensor
    )


def recorded(name: str, operands: tuple[Any, ...], arguments: tuple[Any, ...]) -> Any:
    """The last argument is `out`."""
    out, tensors = arguments[-1], [operand for operand in operands if isinstance(operand, Tensor)]
    if name == "multiply" and out is None:
        arguments = arguments[0], _autocast(arguments[1]), _autocast(arguments[2]), *arguments[3:]
    elif name == "convolve" and out is None:
        first, second, *terms = arguments[1]
        arguments = arguments[0], (_autocast(first), _autocast(second), *terms), *arguments[2:]
    needs_gradients = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
    is_subclass = any(type(tensor) not in (Tensor, torch.nn.Parameter) for tensor in tensors)
    if not torch.compiler.is_compiling():
        if not (needs_gradients or is_subclass or is_traced(torch)):
            return unrecorded[name](*arguments)
        if inspector.get():
            with torch.no_grad():
                return unrecorded[name](*arguments)
        sees_tangents = torch_private.is_forward_mode() and not torch_private.is_below_autograd()
        if sees_tangents and any(forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors):
            raise NotImplementedError("numba_gems has no forward-mode derivatives; use reverse mode")
    if needs_gradients and out is not None:
        raise ArgumentValueError(
            "out cannot be given where an operand requires gradients; leave it out or use torch.no_grad()"
        )
    if name != "repeat" and len(tensors) < sum(operand is not None for operand in operands):
        raise ArgumentTypeError(
            "where torch records a call, as it does for gradients, every array must be a torch tensor"
        )
    made = _CALLS[name](*arguments[:-1])
    if out is None:
        return made
    results = made if isinstance(made, tuple) else (made,)
    for target, result in zip(checks.out_tuple(out, len(results)), results, strict=True):
        if (target.shape, target.dtype) != (result.shape, result.dtype):
            wanted, given = (f"shape {tuple(tensor.shape)} and dtype {tensor.dtype}" for tensor in (result, target))
            raise ArgumentValueError(f"out must have {wanted}, got {given}")
        target.copy_(result)
    return out
