"""What an operation consists of, and the steps that every way of running one shares."""

import contextvars
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from numba_gems.core import checks
from numba_gems.core.array import Array
from numba_gems.core.errors import ArgumentValueError
from numba_gems.core.gpu import Gpu
from numba_gems.core.program import FIRST_OPERAND, Program


@dataclass(frozen=True, eq=False)
class Operation:
    operands: tuple[str, ...]  # the names of its array arguments, for messages
    planner: Callable[..., None]  # (program, *operands, *options)
    reference: Callable[..., Any]  # (*operands, *options, out)
    unread: str = ""  # an operand of which only the layout counts
    in_place: str = ""  # an operand that may be `out` itself
    optional: int = 0  # how many of the last operands may be None

    @property
    def required(self) -> int:
        return len(self.operands) - self.optional


@dataclass(frozen=True)
class Call:
    """A call without its data."""

    operation: Operation
    gpu: Gpu
    layouts: tuple[Array | None, ...]  # of the operands, then of the arrays in `out`
    options: tuple[Any, ...]

    def plan(self, preferred: Any = None) -> Program:
        arrays = [array and replace(array, buffer=FIRST_OPERAND + i) for i, array in enumerate(self.layouts)]
        count = len(self.operation.operands)
        program = Program(self.gpu, FIRST_OPERAND + count, [out for out in arrays[count:] if out], preferred)
        self.operation.planner(program, *arrays[:count], *self.options)
        return program

    def overlap_check(self) -> Callable[[Sequence[int]], None]:
        """A function of the call's buffer addresses, which refuses an `out` that meets another array."""
        count = len(self.operation.operands)
        names = [*self.operation.operands, *["the other array in out"] * (len(self.layouts) - count)]
        arrays = [
            (FIRST_OPERAND + i, name, array, *array.extent)
            for i, (name, array) in enumerate(zip(names, self.layouts, strict=True))
            if array and array.size and name != self.operation.unread
        ]
        pairs = [(one, out) for one, out in itertools.combinations(arrays, 2) if out[0] >= FIRST_OPERAND + count]

        def check(addresses: Sequence[int]) -> None:
            for (i, name, array, low, high), (j, _, out, out_low, out_high) in pairs:
                at, out_at = addresses[i], addresses[j]
                if at + low >= out_at + out_high or out_at + out_low >= at + high:
                    continue
                same = at == out_at and array.itemsize == out.itemsize and array.shape == out.shape
                if name == self.operation.in_place and same and array.steps == out.steps:
                    continue
                if np.shares_memory(_outline(at, array), _outline(out_at, out)):
                    raise ArgumentValueError(f"out overlaps {name}; give it memory of its own")

        return check


def _outline(address: int, array: Array) -> np.ndarray:
    return checks.outline(address, array.shape, array.strides, array.itemsize)


# While this is set, a call hands it the Call, or None on the CPU, and returns its answer in place of running.
inspector: contextvars.ContextVar[Callable[[Call | None], Any] | None] = contextvars.ContextVar(
    "inspector", default=None
)
