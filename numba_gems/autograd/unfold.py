"""unfold and fold as custom ops. Each is the other's derivative."""

from typing import NamedTuple

from torch import Tensor

from numba_gems.ops.unfold import FOLD, UNFOLD
from numba_gems.ops.unfold.spec import FoldSpec, UnfoldSpec

from .custom_ops import (
    CustomOp,
    Gradients,
    Ints,
    Recording,
    Request,
    Saved,
    derivative_of,
    paired,
    recorder_of,
    window_lists,
)
from .layouts import TensorLayout


class Unfold(NamedTuple):
    input: Tensor
    kernel: Ints
    dilation: Ints
    padding: Ints
    stride: Ints

    def request(self) -> Request:
        return Request(UNFOLD, (self.input,), (self.kernel, self.dilation, paired(self.padding), self.stride))


class Fold(NamedTuple):
    input: Tensor
    output_size: Ints
    kernel: Ints
    dilation: Ints
    padding: Ints
    stride: Ints

    def request(self) -> Request:
        options = self.output_size, self.kernel, self.dilation, paired(self.padding), self.stride
        return Request(FOLD, (self.input,), options)


unfold = CustomOp("unfold", Unfold)
fold = CustomOp("fold", Fold)


@derivative_of(unfold, Unfold)
def _unfold_gradient(saved: Saved[Unfold], gradient: Tensor) -> Gradients:
    call = saved.arguments
    return {
        "input": fold(gradient, tuple(call.input.shape[-2:]), call.kernel, call.dilation, call.padding, call.stride)
    }


@derivative_of(fold, Fold)
def _fold_gradient(saved: Saved[Fold], gradient: Tensor) -> Gradients:
    call = saved.arguments
    return {"input": unfold(gradient, call.kernel, call.dilation, call.padding, call.stride)}


@recorder_of(UnfoldSpec)
def _record_unfold(spec: UnfoldSpec[TensorLayout]) -> Recording:
    kernel, stride, padding, dilation = window_lists(spec.window, spec.padding)
    return unfold.recording(spec.input.source, kernel, dilation, padding, stride)


@recorder_of(FoldSpec)
def _record_fold(spec: FoldSpec[TensorLayout]) -> Recording:
    kernel, stride, padding, dilation = window_lists(spec.window, spec.padding)
    return fold.recording(spec.input.source, spec.window.size, kernel, dilation, padding, stride)
