"""The matrix products."""

import functools
import sys
from typing import Any

from numba_gems.core.errors import ArgumentTypeError
from numba_gems.ops.gemm import plan
from numba_gems.reference import products as reference
from numba_gems.runtime.dispatch import run
from numba_gems.runtime.operation import Operation

from .recording import recordable


def _order(addend: str) -> tuple[int, ...]:
    """Of the left factor, the right one and the addend, as operands. The first decides the kind of result."""
    return (2, 0, 1) if addend == "input" else (0, 1, 2) if addend else (0, 1)


def _operation(name: str) -> Operation:
    names = reference.FORMS[name].names
    order = _order(addend := names[2])

    def in_one_order(function: Any, *arguments: Any) -> Any:
        arrays = dict(zip(order, arguments, strict=False))
        return function(name, *map(arrays.get, range(3)), *arguments[len(order) :])

    def planner(program: Any, *arguments: Any) -> None:
        in_one_order(functools.partial(plan.multiply, program), *arguments)

    on_host = functools.partial(in_one_order, reference.multiply)
    return Operation(tuple(names[i] for i in order), planner, on_host, in_place=addend, optional=int(addend == "bias"))


_ORDERS = {name: _order(form.names[2]) for name, form in reference.FORMS.items()}
_OPERATIONS = {name: _operation(name) for name in reference.FORMS}


def refuse_mixed_tensors(names: tuple[str, ...], left: Any, right: Any) -> None:
    """NumPy and CuPy arrays promote, but torch's do not."""
    tensor = getattr(sys.modules.get("torch"), "Tensor", ())
    if isinstance(left, tensor) and isinstance(right, tensor) and left.dtype != right.dtype:
        raise ArgumentTypeError(
            f"{names[0]} and {names[1]} must have the same dtype, got {left.dtype} and {right.dtype}"
        )


def _split(given: tuple[Any, ...]) -> tuple[tuple[Any, ...], Any]:
    return tuple([given[1 + i] for i in _ORDERS[given[0]]]), (given[0], given[4:])


@recordable(_split)
def multiply(*arguments: Any) -> Any:
    operands, (name, options) = _split(arguments)
    refuse_mixed_tensors(reference.FORMS[name].names, *arguments[1:3])
    return run(_OPERATIONS[name], operands, options[:-1], options[-1])
