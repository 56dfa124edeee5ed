"""Pooling as custom ops."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from numba_gems.core.op import Options
from numba_gems.ops import pool
from numba_gems.ops.pool.spec import (
    AdaptiveMaxPoolBackwardSpec,
    AdaptiveMaxPoolSpec,
    AvgPoolBackwardSpec,
    AvgPoolSpec,
    MaxPoolBackwardSpec,
    MaxPoolSpec,
    MaxUnpoolSpec,
)

from .custom_ops import (
    CustomOp,
    Gradients,
    Ints,
    Recording,
    Request,
    Results,
    Saved,
    derivative_of,
    paired,
    recorder_of,
    window_lists,
)
from .layouts import TensorLayout, channels_first, dtype_name

_FORMAT = "channels_first"


class MaxPool(NamedTuple):
    input: Tensor
    kernel: Ints
    stride: Ints
    padding: Ints
    dilation: Ints
    ceil_mode: bool
    index_dtype: torch.dtype

    def request(self) -> Request:
        window = len(self.kernel), self.kernel, self.stride, paired(self.padding), self.dilation, self.ceil_mode
        return Request(pool.MAX_POOL, (self.input,), (*window, True, dtype_name(self.index_dtype), _FORMAT))


class MaxPoolBackward(NamedTuple):
    grad_output: Tensor
    input: Tensor
    indices: Tensor
    kernel: Ints
    stride: Ints
    padding: Ints
    dilation: Ints
    ceil_mode: bool

    def request(self) -> Request:
        window = len(self.kernel), self.kernel, self.stride, paired(self.padding), self.dilation, self.ceil_mode
        return Request(pool.MAX_POOL_BACKWARD, (self.grad_output, self.input, self.indices), (*window, _FORMAT))


class AdaptiveMaxPool(NamedTuple):
    input: Tensor
    output_size: Ints
    index_dtype: torch.dtype

    def request(self) -> Request:
        options = len(self.output_size), self.output_size, True, dtype_name(self.index_dtype), _FORMAT
        return Request(pool.ADAPTIVE_MAX_POOL, (self.input,), options)


class AdaptiveMaxPoolBackward(NamedTuple):
    grad_output: Tensor
    input: Tensor
    indices: Tensor
    rank: int

    def request(self) -> Request:
        operands = self.grad_output, self.input, self.indices
        return Request(pool.ADAPTIVE_MAX_POOL_BACKWARD, operands, (self.rank, _FORMAT))


class MaxUnpool(NamedTuple):
    input: Tensor
    indices: Tensor
    kernel: Ints
    stride: Ints
    padding: Ints
    output_size: Ints | None

    def request(self) -> Request:
        options = len(self.kernel), self.kernel, self.stride, paired(self.padding), self.output_size, _FORMAT
        return Request(pool.MAX_UNPOOL, (self.input, self.indices), options)


class AvgPool(NamedTuple):
    input: Tensor
    sizes: Ints  # of the kernel or, without a stride, of an adaptive output
    stride: Ints | None
    padding: Ints
    ceil_mode: bool
    count_include_pad: bool
    divisor_override: int | None

    def request(self) -> Request:
        if self.stride is None:
            return Request(pool.ADAPTIVE_AVG_POOL, (self.input,), (len(self.sizes), _FORMAT, self.sizes))
        return Request(pool.AVG_POOL, (self.input,), _avg_options(self))


class AvgPoolAs(NamedTuple):
    """`AvgPool`, whose schema is released, with a dtype for its result."""

    input: Tensor
    sizes: Ints
    stride: Ints | None
    padding: Ints
    ceil_mode: bool
    count_include_pad: bool
    divisor_override: int | None
    out_dtype: torch.dtype

    def request(self) -> Request:
        op, operands, options = AvgPool(*self[:-1]).request()
        return Request(op, operands, (*options, dtype_name(self.out_dtype)))


class AvgPoolBackward(NamedTuple):
    grad_output: Tensor
    input: Tensor
    sizes: Ints
    stride: Ints | None
    padding: Ints
    ceil_mode: bool
    count_include_pad: bool
    divisor_override: int | None

    def request(self) -> Request:
        if self.stride is None:
            return Request(pool.ADAPTIVE_AVG_POOL_BACKWARD, (self.grad_output, self.input), (len(self.sizes), _FORMAT))
        return Request(pool.AVG_POOL_BACKWARD, (self.grad_output, self.input), _avg_options(self))


def _avg_options(call: AvgPool | AvgPoolBackward) -> Options:
    window = (
        call.sizes,
        call.stride,
        paired(call.padding),
        call.ceil_mode,
        call.count_include_pad,
        call.divisor_override,
    )
    return len(call.sizes), _FORMAT, window


max_pool = CustomOp("max_pool", MaxPool, returns=tuple[Tensor, Tensor])
max_pool_backward = CustomOp("max_pool_backward", MaxPoolBackward)
adaptive_max_pool = CustomOp("adaptive_max_pool", AdaptiveMaxPool, returns=tuple[Tensor, Tensor])
adaptive_max_pool_backward = CustomOp("adaptive_max_pool_backward", AdaptiveMaxPoolBackward)
max_unpool = CustomOp("max_unpool", MaxUnpool)
avg_pool = CustomOp("avg_pool", AvgPool)
avg_pool_as = CustomOp("avg_pool_as", AvgPoolAs)
avg_pool_backward = CustomOp("avg_pool_backward", AvgPoolBackward)


def _gathered(image: Tensor, indices: Tensor, rank: int) -> Tensor:
    flat = indices.flatten(-rank).long()
    planes = image.reshape(*image.shape[:-rank], math.prod(image.shape[-rank:]))  # `is_grads_batched` cannot flatten
    return planes.gather(-1, flat.clamp(min=0)).masked_fill(flat < 0, 0).reshape(indices.shape)


def _indices(call: MaxPool | AdaptiveMaxPool, results: Results) -> Tensor:
    _, indices = results
    return indices


@derivative_of(max_pool, MaxPool, saves=["input"], saves_result=_indices)
def _max_pool_gradient(saved: Saved[MaxPool], gradient: Tensor) -> Gradients:
    call = saved.arguments
    window = call.kernel, call.stride, call.padding, call.dilation, call.ceil_mode
    return {"input": max_pool_backward(gradient, call.input.detach(), saved.result, *window)}


@derivative_of(max_pool_backward, MaxPoolBackward, saves=["indices"])
def _max_pool_backward_gradient(saved: Saved[MaxPoolBackward], gradient: Tensor) -> Gradients:
    return {"grad_output": _gathered(gradient, saved.arguments.indices, len(saved.arguments.kernel))}


@derivative_of(adaptive_max_pool, AdaptiveMaxPool, saves=["input"], saves_result=_indices)
def _adaptive_max_pool_gradient(saved: Saved[AdaptiveMaxPool], gradient: Tensor) -> Gradients:
    call = saved.arguments
    return {"input": adaptive_max_pool_backward(gradient, call.input.detach(), saved.result, len(call.output_size))}


@derivative_of(adaptive_max_pool_backward, AdaptiveMaxPoolBackward, saves=["indices"])
def _adaptive_max_pool_backward_gradient(saved: Saved[AdaptiveMaxPoolBackward], gradient: Tensor) -> Gradients:
    return {"grad_output": _gathered(gradient, saved.arguments.indices, saved.arguments.rank)}


@derivative_of(max_unpool, MaxUnpool, saves=["indices"])
def _max_unpool_gradient(saved: Saved[MaxUnpool], gradient: Tensor) -> Gradients:
    return {"input": _gathered(gradient, saved.arguments.indices, len(saved.arguments.kernel))}


@derivative_of(avg_pool, AvgPool, saves=["input"])
def _avg_pool_gradient(saved: Saved[AvgPool], gradient: Tensor) -> Gradients:
    _input, *window = saved.arguments
    return {"input": avg_pool_backward(gradient, saved.arguments.input.detach(), *window)}


@derivative_of(avg_pool_as, AvgPoolAs, saves=["input"])
def _avg_pool_as_gradient(saved: Saved[AvgPoolAs], gradient: Tensor) -> Gradients:
    input, window = saved.arguments.input, saved.arguments[1:-1]
    widened = gradient.to(torch.promote_types(gradient.dtype, input.dtype))
    return {"input": avg_pool_backward(widened, input.detach(), *window).to(input.dtype)}


@derivative_of(avg_pool_backward, AvgPoolBackward)
def _avg_pool_backward_gradient(saved: Saved[AvgPoolBackward], gradient: Tensor) -> Gradients:
    _grad_output, _input, *window = saved.arguments
    return {"grad_output": avg_pool(gradient, *window)}


@recorder_of(MaxPoolSpec)
def _record_max_pool(spec: MaxPoolSpec[TensorLayout]) -> Recording:
    format, window = spec.format, window_lists(spec.window, spec.padding)
    arguments = channels_first(spec.input, format), *window, spec.ceil_mode, getattr(torch, spec.index_dtype)
    return max_pool.recording(*arguments, format=format, drops_indices=not spec.return_indices)


@recorder_of(MaxPoolBackwardSpec)
def _record_max_pool_backward(spec: MaxPoolBackwardSpec[TensorLayout]) -> Recording:
    grad_output, input, indices = (channels_first(x, spec.format) for x in (spec.grad_output, spec.input, spec.indices))
    window = window_lists(spec.window, spec.padding)
    return max_pool_backward.recording(
        grad_output, input.detached(), indices, *window, spec.ceil_mode, format=spec.format
    )


@recorder_of(AdaptiveMaxPoolSpec)
def _record_adaptive_max_pool(spec: AdaptiveMaxPoolSpec[TensorLayout]) -> Recording:
    format, index_dtype = spec.format, getattr(torch, spec.index_dtype)
    arguments = channels_first(spec.input, format), spec.output_size, index_dtype
    return adaptive_max_pool.recording(*arguments, format=format, drops_indices=not spec.return_indices)


@recorder_of(AdaptiveMaxPoolBackwardSpec)
def _record_adaptive_max_pool_backward(spec: AdaptiveMaxPoolBackwardSpec[TensorLayout]) -> Recording:
    grad_output, input, indices = (channels_first(x, spec.format) for x in (spec.grad_output, spec.input, spec.indices))
    return adaptive_max_pool_backward.recording(
        grad_output, input.detached(), indices, spec.format.rank, format=spec.format
    )


@recorder_of(MaxUnpoolSpec)
def _record_max_unpool(spec: MaxUnpoolSpec[TensorLayout]) -> Recording:
    input, indices = channels_first(spec.input, spec.format), channels_first(spec.indices, spec.format)
    kernel, stride, padding, _ = window_lists(spec.window, spec.padding)
    return max_unpool.recording(input, indices, kernel, stride, padding, spec.window.size, format=spec.format)


def _avg_arguments(spec: AvgPoolSpec[TensorLayout]) -> Options:
    if (fixed := spec.fixed) is None:
        return spec.output_size, None, [], False, False, None
    kernel, stride, padding, _ = window_lists(fixed.window, fixed.padding)
    return kernel, stride, padding, fixed.ceil_mode, fixed.count_include_pad, fixed.divisor_override


@recorder_of(AvgPoolSpec)
def _record_avg_pool(spec: AvgPoolSpec[TensorLayout]) -> Recording:
    arguments = channels_first(spec.input, spec.format), *_avg_arguments(spec)
    if spec.out_dtype:
        return avg_pool_as.recording(*arguments, getattr(torch, spec.out_dtype), format=spec.format)
    return avg_pool.recording(*arguments, format=spec.format)


@recorder_of(AvgPoolBackwardSpec)
def _record_avg_pool_backward(spec: AvgPoolBackwardSpec[TensorLayout]) -> Recording:
    grad_output, input = channels_first(spec.grad_output, spec.format), channels_first(spec.input, spec.format)
    return avg_pool_backward.recording(grad_output, input.detached(), *_avg_arguments(spec), format=spec.format)
