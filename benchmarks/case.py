"""What a benchmark case consists of."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from numba_gems.core.dtypes import DTYPES

Tensors = Sequence[Any]


@dataclass(frozen=True)
class Operand:
    shape: tuple[int, ...]
    dtype: str
    channels_last: bool = False
    values: np.ndarray | None = None  # in place of random ones

    def _in_memory_order(self, make: Callable[[tuple[int, ...]], Any], move_axis: Callable[..., Any]) -> Any:
        if not self.channels_last:
            return make(self.shape)
        return move_axis(make((self.shape[0], *self.shape[2:], self.shape[1])), -1, 1)

    def random(self) -> Any:
        def make(shape: tuple[int, ...]) -> Any:
            tensor = torch.empty(shape, dtype=getattr(torch, self.dtype), device="cuda")
            return tensor.normal_() if tensor.is_floating_point() else tensor.random_(0, 100)

        return self._in_memory_order(make, torch.movedim) if self.values is None else torch.tensor(self.values).cuda()

    def stand_in(self) -> np.ndarray:
        """Enough to plan a call with. Its pages are never touched."""
        if self.values is not None:
            return self.values
        return self._in_memory_order(lambda shape: np.empty(shape, DTYPES[self.dtype]), np.moveaxis)


def exactly_equal(ours: Tensors, theirs: Tensors) -> None:
    if not all(torch.equal(a, b) for a, b in zip(ours, theirs, strict=True)):
        raise AssertionError("the result differs from torch's")


def within(fraction: float) -> Callable[[Tensors, Tensors], None]:
    """No element may be further from torch's than `fraction` of the largest."""

    def check(ours: Tensors, theirs: Tensors) -> None:
        for a, b in zip(ours, theirs, strict=True):
            error = ((a - b).abs().max() / b.abs().max()).item()
            if not error <= fraction:
                raise AssertionError(f"the result differs from torch's by {error:.1e} of its largest element")

    return check


@dataclass(frozen=True)
class Case:
    labels: dict[str, str]
    operands: tuple[Operand, ...]
    ours: Callable[..., Any]  # of the operands and, if the case is tuned, of `config`
    torch: Callable[..., Any]
    fill: Callable[..., Tensors] | None = None  # turns random operands into meaningful ones
    check: Callable[[Tensors, Tensors], None] = exactly_equal
    oracle: Callable[..., Any] | None = None  # where `torch` is none
    unread: tuple[int, ...] = ()  # operands that do not count towards the floor
    flops: int = 0  # if not 0, the case has no floor
    is_tuned: bool = True
    tf32: bool = False
    forced: dict[str, str] = field(default_factory=dict)  # further columns: our best candidate whose name begins so
    others: dict[str, Callable[..., Any]] = field(default_factory=dict)  # further calls on the same tensors
    cupy: Callable[..., Any] | None = None  # what CuPy users write today

    def tensors(self) -> Tensors:
        tensors = [operand.random() for operand in self.operands]
        return self.fill(*tensors) if self.fill else tensors
