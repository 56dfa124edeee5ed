"""repeat_interleave and its gradient as custom ops."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from numba_gems.core.op import Op, Options
from numba_gems.ops.repeat import REPEAT_BACKWARD, REPEAT_BY_COUNTS, REPEAT_EVENLY, REPEAT_INDICES
from numba_gems.ops.repeat.spec import RepeatSpec
from numba_gems.runtime import counts

from .custom_ops import (
    CustomOp,
    Gradients,
    Recording,
    Request,
    Results,
    Saved,
    derivative_of,
    empty_results,
    recorder_of,
)
from .layouts import TensorLayout


class Repeat(NamedTuple):
    input: Tensor | None
    counts: Tensor | None
    count: int  # type: ignore[assignment]  # for all elements, if there are no `counts`
    dim: int | None
    output_size: int | None

    def request(self) -> Request:
        if self.counts is None:
            return Request(REPEAT_EVENLY, (self.input,), (self.count, self.dim, self.output_size))
        if self.input is None:
            return Request(REPEAT_INDICES, (self.counts,), (self.dim, self.output_size))
        return Request(REPEAT_BY_COUNTS, (self.input, self.counts), (self.dim, self.output_size))


class SumRepeats(NamedTuple):
    repeated: Tensor  # (outer, repeated, inner)
    counts: Tensor | None
    length: int

    def request(self) -> Request:
        return Request(REPEAT_BACKWARD, (self.repeated, self.counts), (self.length,))


def _empty_result(op: Op, operands: tuple[Tensor | None, ...], options: Options) -> Results:
    *others, output_size = options
    if output_size is None and op is not REPEAT_EVENLY:
        output_size = torch.library.get_ctx().new_dynamic_size()
    return empty_results(op, operands, (*others, output_size))


repeat_interleave = CustomOp("repeat_interleave", Repeat, run=counts.run, fake=_empty_result)
sum_repeats = CustomOp("sum_repeats", SumRepeats)


def sum_copies(repeated: Tensor, counts: Tensor | None, length: int) -> Tensor:
    """`sum_repeats`, of complex numbers too."""
    if not repeated.is_complex():
        return sum_repeats(repeated, counts, length)
    outer, total, inner = repeated.shape
    parts = sum_repeats(torch.view_as_real(repeated.resolve_conj()).reshape(outer, total, 2 * inner), counts, length)
    return torch.view_as_complex(parts.view(outer, length, inner, 2))


@derivative_of(repeat_interleave, Repeat, saves=["counts"])
def _repeat_gradient(saved: Saved[Repeat], gradient: Tensor) -> Gradients:
    call = saved.arguments
    assert call.input is not None
    shape = call.input.shape
    axis, length = (0, math.prod(shape)) if call.dim is None else (call.dim % len(shape), shape[call.dim])
    sizes = math.prod(gradient.shape[:axis]), gradient.shape[axis], math.prod(gradient.shape[axis + 1 :])
    counts = None if call.counts is None or call.counts.numel() == 1 else call.counts.to(gradient.device)
    return {"input": sum_copies(gradient.reshape(sizes), counts, length).view(shape)}


@derivative_of(sum_repeats, SumRepeats, saves=["counts"])
def _sum_repeats_gradient(saved: Saved[SumRepeats], gradient: Tensor) -> Gradients:
    call = saved.arguments
    total = call.repeated.shape[1]
    return {"repeated": repeat_interleave(gradient, call.counts, total // max(call.length, 1), 1, total)}


def as_tensor(repeats: object) -> Tensor:
    """Counts need no gradient, so they may be any array on the host."""
    return torch.as_tensor(repeats, dtype=None if hasattr(repeats, "dtype") or repeats else torch.int64)


@recorder_of(RepeatSpec)
def _record_repeat(spec: RepeatSpec[TensorLayout]) -> Recording:
    input = None if spec.gives_indices else spec.input.source
    if isinstance(spec.counts, TensorLayout):
        return repeat_interleave.recording(input, spec.counts.source, 0, spec.axis, spec.total)
    return repeat_interleave.recording(input, None, spec.counts, spec.axis, None)
