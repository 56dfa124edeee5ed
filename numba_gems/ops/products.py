"""The matrix products."""

import functools
import sys
from typing import Any

from ..plan import matmul
from ..reference import products as reference
from ..runtime.dispatch import run
from ..runtime.operation import Operation
from .recording import recordable


def _operation(name: str) -> Operation:
    left, right, addend = reference.FORMS[name].names

    def in_one_order(function: Any, *arguments: Any) -> Any:
        """The addend comes first where it decides the kind of result, and three functions have none."""
        if addend == "input":
            return function(name, arguments[1], arguments[2], arguments[0], *arguments[3:])
        return function(name, *arguments) if addend else function(name, *arguments[:2], None, *arguments[2:])

    def planner(program: Any, *arguments: Any) -> None:
        in_one_order(functools.partial(matmul.multiply, program), *arguments)

    operands = (addend, left, right) if addend == "input" else (left, right, addend)[: 2 + bool(addend)]
    on_host = functools.partial(in_one_order, reference.multiply)
    return Operation(operands, planner, on_host, in_place=addend, optional=int(addend == "bias"))


_OPERATIONS = {name: _operation(name) for name in reference.FORMS}


def refuse_mixed_tensors(names: tuple[str, ...], left: Any, right: Any) -> None:
    """NumPy and CuPy arrays promote, but torch's do not."""
    tensor = getattr(sys.modules.get("torch"), "Tensor", ())
    if isinstance(left, tensor) and isinstance(right, tensor) and left.dtype != right.dtype:
        raise TypeError(f"{names[0]} and {names[1]} must have the same dtype, got {left.dtype} and {right.dtype}")


def _split(given: tuple[Any, ...]) -> tuple[tuple[Any, ...], Any]:
    name, left, right, addend = given[:4]
    if name in ("addmm", "baddbmm"):
        return (addend, left, right), (name, given[4:])
    return (left, right, addend) if name in ("linear", "general") else (left, right), (name, given[4:])


@recordable(_split)
def multiply(*arguments: Any) -> Any:
    operands, (name, options) = _split(arguments)
    refuse_mixed_tensors(reference.FORMS[name].names, *arguments[1:3])
    return run(_OPERATIONS[name], operands, options[:-1], options[-1])
