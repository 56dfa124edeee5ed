"""Convolution, its gradients, unfold and fold."""

from collections.abc import Sequence
from typing import Any

from numba_gems.ops.conv import plan as passes
from numba_gems.ops.unfold import plan
from numba_gems.reference import conv_arguments
from numba_gems.reference import convolution as reference
from numba_gems.reference import unfolding as reference_unfolding
from numba_gems.runtime.dispatch import run
from numba_gems.runtime.operation import Operation

from .products import refuse_mixed_tensors
from .recording import recordable


def _operation(name: str) -> Operation:
    return Operation(
        (*conv_arguments.FORMS[name].names, "bias", "residual"),
        lambda program, *given: passes.convolve(program, name, given[:4], given[4], given[5:12], given[12:]),
        lambda *given: reference.convolve(name, given[:4], given[4], given[5:12], given[12:-1], given[-1]),
        in_place="residual",
        optional=2,
    )


_OPERATIONS = {name: _operation(name) for name in conv_arguments.FORMS}
_GRADIENT = Operation(
    ("grad_output", "input", "weight"),
    lambda program, *given: passes.gradient(program, given[:3], given[3], given[4], given[5:12], given[12:]),
    lambda *given: reference.gradient(given[:3], given[3], given[4], given[5:12], given[12:-1]),
)
_CHANNEL_SUMS = Operation(("input",), passes.sum_channels, lambda input, out: reference.sum_channels(input))
_UNFOLD = Operation(("input",), plan.unfold, reference_unfolding.unfold)
_FOLD = Operation(("input",), plan.fold, reference_unfolding.fold)


@recordable(lambda given: (given[1], (given[0], given[2:])))
def convolve(
    name: str, operands: tuple[Any, ...], size: Any, sliding: Sequence[Any], finish: Sequence[Any], out: Any
) -> Any:
    operation = _OPERATIONS[name]
    refuse_mixed_tensors(operation.operands, *operands[:2])
    return run(operation, operands, (size, *sliding, *finish), out)


@recordable(lambda given: (given[0], given[1:]))
def gradient(
    operands: tuple[Any, ...], wanted: str, transposed: bool, sliding: Sequence[Any], finish: Sequence[Any], out: None
) -> Any:
    name, other = ("weight", operands[2]) if wanted == "input" else ("input", operands[1])
    refuse_mixed_tensors(("grad_output", name), operands[0], other)
    return run(_GRADIENT, operands, (wanted, transposed, *sliding, *finish), out)


@recordable(1)
def unfold(input: Any, *arguments: Any) -> Any:
    return run(_UNFOLD, (input,), arguments[:-1], arguments[-1])


@recordable(1)
def fold(input: Any, *arguments: Any) -> Any:
    return run(_FOLD, (input,), arguments[:-1], arguments[-1])


def sum_channels(input: Any) -> Any:
    """Over the first and last of three axes, for the torch layer."""
    return run(_CHANNEL_SUMS, (input,), (), None)
