"""A parsed call on its way to the kernels."""

import contextvars
import itertools
import sys
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from numba_gems.core import checks
from numba_gems.core.array import Array
from numba_gems.core.errors import ArgumentTypeError, OverlapError
from numba_gems.core.gpu import Gpu
from numba_gems.core.op import Op, Options, Parsed, Parts, Spec, parts_of
from numba_gems.core.program import FIRST_OPERAND, Program
from numba_gems.core.types import Config

from .workers import Job

Layouts = tuple[Array | None, ...]  # of the operands, then of the arrays in `out`


@dataclass(frozen=True)
class Call:
    """All of a call but its data."""

    op: Op
    spec: Spec
    gpu: Gpu
    layouts: Layouts

    def plan(self, preferred: Config | None = None, lists_losers: bool = True) -> Program:
        count, results = len(self.op.operands), self.spec.results
        outs = [out for out in self.layouts[count:] if out]
        checks.out_count(outs, len(results))
        program = Program(self.gpu, FIRST_OPERAND + count, outs, preferred, lists_losers)
        self.op.plan(program, self.spec, *map(program.result, results))
        return program

    def neighbours(self) -> list["Neighbours"]:
        """Each `out` with each array that it must not meet."""
        count = len(self.op.operands)
        names = [*self.op.operands, *["the other array in out"] * (len(self.layouts) - count)]
        arrays = [
            (name, array, *array.extent)
            for name, array in zip(names, self.layouts, strict=True)
            if array and array.size and name != self.op.unread
        ]
        return [
            Neighbours(name, array, out, out_low - high, out_high - low, name == self.op.in_place)
            for (name, array, low, high), (_, out, out_low, out_high) in itertools.combinations(arrays, 2)
            if out.buffer >= FIRST_OPERAND + count
        ]


class Neighbours(NamedTuple):
    name: str
    array: Array
    out: Array
    lower: int  # their extents meet if the array's address less that of `out` lies strictly between these
    upper: int
    may_be_same: bool

    def refuse_overlap(self, addresses: Sequence[int]) -> None:
        name, array, out, lower, upper, may_be_same = self
        at, out_at = addresses[array.buffer], addresses[out.buffer]
        if not lower < at - out_at < upper:
            return
        is_same = at == out_at and array.itemsize == out.itemsize and array.shape == out.shape
        if may_be_same and is_same and array.element_strides == out.element_strides:
            return
        if np.shares_memory(_outline(at, array), _outline(out_at, out)):
            raise OverlapError(f"out overlaps {name}; give it memory of its own")


def _outline(address: int, array: Array) -> np.ndarray:
    return checks.outline(address, array.shape, array.strides, array.itemsize)


def parse_layouts(op: Op, layouts: Sequence[Array | None], options: Options) -> tuple[Parsed, Layouts]:
    """Also gives each layout the number of its buffer."""
    numbered = tuple(array and replace(array, buffer=FIRST_OPERAND + i) for i, array in enumerate(layouts))
    return op.parse(*numbered[: len(op.operands)], *options), numbered


def refuse_missing(op: Op, arrays: Sequence[object]) -> None:
    for position, array in enumerate(arrays):
        if array is None and op.name_of(position) not in op.optional:
            raise ArgumentTypeError(f"{op.name_of(position)} must be an array, got None")


def refuse_mixed_tensors(op: Op, parsed: Parsed, operands: Sequence[object]) -> None:
    """NumPy and CuPy arrays promote, but torch's do not."""
    if (torch := sys.modules.get("torch")) is None:
        return
    dtypes = {name: x.dtype for name, x in zip(op.operands, operands, strict=True) if isinstance(x, torch.Tensor)}
    for spec in parts_of(parsed):
        names = [name for name in spec.multiplied if name in dtypes]
        if len(names) == 2 and dtypes[names[0]] != dtypes[names[1]]:
            raise ArgumentTypeError(
                f"{names[0]} and {names[1]} must have the same dtype, got {dtypes[names[0]]} and {dtypes[names[1]]}"
            )


@dataclass
class Inspection:
    """While one is under way, calls for the kernels are collected and not launched."""

    is_rehearsal: bool  # they then return zeros, and calls on the host run, so that a whole program can go on
    calls: list[Call] = field(default_factory=list)  # unless it is a rehearsal, which has the next two
    programs: dict[Hashable, Parts[Program]] = field(default_factory=dict)  # by the key of the call
    missing: list[Job] = field(default_factory=list)


inspection: contextvars.ContextVar[Inspection | None] = contextvars.ContextVar("inspection", default=None)


def is_explaining() -> bool:
    return (current := inspection.get()) is not None and not current.is_rehearsal
