"""The arguments of repeat_interleave and its gradient, checked and named."""

import math
from dataclasses import dataclass
from typing import Generic

from numba_gems.core import checks
from numba_gems.core.errors import ArgumentAxisError, ArgumentTypeError, ArgumentValueError
from numba_gems.core.op import Result, Spec
from numba_gems.core.types import OperandT, Shaped


@dataclass(frozen=True)
class RepeatSpec(Spec, Generic[OperandT]):
    input: OperandT  # the counts, if they repeat their own indices
    axis: int | None  # None for the flattened input
    length: int  # how many elements there are to repeat
    counts: OperandT | int
    total: int | None  # the sum of the counts, if it is known without reading them
    gives_indices: bool = False

    @property
    def results(self) -> tuple[Result, ...]:
        assert self.total is not None, "the counts must be summed first"
        shape, axis = self.input.shape, self.axis
        repeated = (self.total,) if axis is None else (*shape[:axis], self.total, *shape[axis + 1 :])
        return (Result(repeated, self.input.dtype),)


@dataclass(frozen=True)
class SumCountsSpec(Spec, Generic[OperandT]):
    """The sum goes to the host, and not into a result."""

    counts: OperandT

    @property
    def results(self) -> tuple[Result, ...]:
        return ()


@dataclass(frozen=True)
class RepeatBackwardSpec(Spec, Generic[OperandT]):
    grad_output: OperandT  # (outer, repeated, inner)
    counts: OperandT | None  # None if all are equal
    length: int

    @property
    def results(self) -> tuple[Result, ...]:
        outer, _, inner = self.grad_output.shape
        return (Result((outer, self.length, inner), self.grad_output.dtype),)


def _axis_and_length(input: Shaped, dim: object) -> tuple[int | None, int]:
    if not 1 <= input.dtype.itemsize <= 16:
        raise ArgumentTypeError(f"input must have a dtype of 1 to 16 bytes, got {input.dtype}")
    if dim is None:
        return None, math.prod(input.shape)
    axis, ndim = checks.integer("dim", dim), len(input.shape)
    if not -ndim <= axis < ndim:
        raise ArgumentAxisError(axis, ndim, "dim")
    return axis % ndim, input.shape[axis]


def _total(output_size: object) -> int | None:
    return None if output_size is None else checks.integer("output_size", output_size, 0)


def _check_integers(counts: Shaped) -> None:
    if not checks.is_integer(counts):
        raise ArgumentTypeError(f"repeats must be an integer or an array of integers, got dtype {counts.dtype}")


def check_total(total: int, output_size: int | None) -> None:
    if output_size is not None and checks.is_certain(output_size != total):
        raise ArgumentValueError(
            f"repeat_interleave: output_size must be {total}, the sum of repeats; got {output_size}"
        )


def repeat_evenly(input: OperandT, repeats: object, dim: object, output_size: object) -> RepeatSpec[OperandT]:
    axis, length = _axis_and_length(input, dim)
    count = checks.integer("repeats", repeats, 0)
    check_total(count * length, _total(output_size))
    return RepeatSpec(input, axis, length, count, count * length)


def repeat_by_counts(input: OperandT, repeats: OperandT, dim: object, output_size: object) -> RepeatSpec[OperandT]:
    axis, length = _axis_and_length(input, dim)
    _check_integers(repeats)
    if len(repeats.shape) > 1 or any(
        checks.is_certain(n != 1) and checks.is_certain(n != length) for n in repeats.shape
    ):
        raise ArgumentValueError(
            f"repeats must be one count or {length}, one for each element to repeat; got shape {repeats.shape}"
        )
    return RepeatSpec(input, axis, length, repeats, _total(output_size))


def repeat_indices(repeats: OperandT, dim: object, output_size: object) -> RepeatSpec[OperandT]:
    _check_integers(repeats)
    if len(repeats.shape) != 1:
        raise ArgumentValueError(f"repeats must have one axis when it is given alone, got shape {repeats.shape}")
    axis, length = _axis_and_length(repeats, dim)
    if checks.is_certain(length > 2 ** min(8 * repeats.dtype.itemsize - (repeats.dtype.kind == "i"), 62)):
        raise ArgumentValueError(
            f"the indices of {length} counts do not fit their dtype {repeats.dtype}; widen repeats"
        )
    return RepeatSpec(repeats, axis, length, repeats, _total(output_size), gives_indices=True)


def repeat_backward(gradient: OperandT, repeats: OperandT | None, length: int) -> RepeatBackwardSpec[OperandT]:
    checks.floats("the gradient", gradient)
    return RepeatBackwardSpec(gradient, repeats, length)
