"""Turns a call of one of our functions into its custom op. torch.compile traces this file."""

import operator
from collections.abc import Callable, Hashable

import torch
from torch import Tensor

from numba_gems.core import checks
from numba_gems.core.errors import ArgumentTypeError, ArgumentValueError
from numba_gems.core.op import Op, Options, Spec, for_each
from numba_gems.runtime import libraries, torch_private
from numba_gems.runtime.call import inspection, is_explaining, refuse_missing, refuse_mixed_tensors
from numba_gems.runtime.dispatch import Operands, key_of, recorded_calls

from . import repeat
from .custom_ops import RECORDERS, Recording, Results, needs_dispatcher, needs_gradients, refuse_tangents
from .layouts import Source, layouts_of

_MAX_RECORDED = 2048


def _autocast(tensor: object) -> object:
    if not isinstance(tensor, Tensor) or not tensor.is_floating_point() or tensor.dtype == torch.float64:
        return tensor
    device = tensor.device.type
    is_on = device != "meta" and torch.is_autocast_enabled(device)
    return tensor.to(torch.get_autocast_dtype(device)) if is_on else tensor


def _as_tensor(name: str, operand: object) -> Tensor | None:
    if operand is None or isinstance(operand, Tensor):
        return operand
    if name == "repeats":
        return repeat.as_tensor(operand)
    raise ArgumentTypeError("where torch records a call, as it does for gradients, every array must be a torch tensor")


def _copy(results: tuple[Tensor, ...], out: object) -> None:
    outs: tuple[Tensor, ...] = checks.out_tuple(out)
    checks.out_count(outs, len(results))
    for target, result in zip(outs, results, strict=True):
        if not isinstance(target, Tensor):
            raise ArgumentTypeError(
                f"out must be a torch tensor where torch records a call, got {type(target).__name__}"
            )
        if (target.shape, target.dtype) != (result.shape, result.dtype):
            wanted, given = (f"shape {tuple(tensor.shape)} and dtype {tensor.dtype}" for tensor in (result, target))
            raise ArgumentValueError(f"out must have {wanted}, got {given}")
    for target, result in zip(outs, results, strict=True):
        target.copy_(result)


def _remember(key: Hashable, recording: Recording, operands: list[Tensor]) -> None:
    """A repeated call then skips the parser and the custom op's arguments, which take longer than its launch."""
    known = recording.op.known(recording.values_for(operands))
    # The function's inputs are picked from the operands, followed by None and `known`.
    given = recording.values[: recording.op.tensor_count]
    sources = [each if isinstance(each, Source) else Source(-2) for each in given]
    pick = operator.itemgetter(*[source.position for source in sources], -1)
    views = [(i, view) for i, source in enumerate(sources) for view in source.views]
    apply, last = torch_private.plain_apply(recording.op.function), (None, known)
    needs_finishing = recording.drops_indices or (recording.format is not None and recording.format.channels_last)

    def run(*operands: Tensor | None) -> Results:
        inputs = pick(operands + last)
        if views:
            inputs = list(inputs)
            for i, view in views:
                inputs[i] = view(inputs[i])
        return recording.finished(apply(*inputs)) if needs_finishing else apply(*inputs)

    if len(recorded_calls) >= _MAX_RECORDED:
        recorded_calls.clear()
    recorded_calls[key] = run


def record(
    op: Op, operands: Operands, options: Options, out: object, run: Callable[[Op, Operands, Options, object], object]
) -> object:
    """Calls `run` after all, if autocast is all that torch has to add."""
    if out is None and op.autocasts and torch_private.is_autocasting():
        named = zip(op.operands, operands, strict=True)
        operands = tuple([_autocast(operand) if name in op.autocasts else operand for name, operand in named])
    key, is_compiling = None, torch.compiler.is_compiling()
    if not (is_compiling or out is not None or torch_private.is_traced() or inspection.get()):
        libraries.torch()  # which tells the native code about tensors
        key = key_of(op, operands, options, [])
        if (recorded := recorded_calls.get(key)) and needs_gradients(operands):
            return recorded(*operands)
    given = [operand for operand in operands if isinstance(operand, Tensor)]
    is_differentiated = needs_gradients(given)
    if not is_compiling:
        if not (is_differentiated or needs_dispatcher(given)):
            return run(op, operands, options, out)
        if is_explaining():
            with torch.no_grad():
                return run(op, operands, options, out)
        refuse_tangents(given)
    if is_differentiated and out is not None:
        raise ArgumentValueError(
            "out cannot be given where an operand requires gradients; leave it out or use torch.no_grad()"
        )
    refuse_missing(op, operands)
    tensors = [_as_tensor(name, operand) for name, operand in zip(op.operands, operands, strict=True)]
    parsed = op.parse(*layouts_of(tensors), *options)
    refuse_mixed_tensors(op, parsed, tensors)

    def run_recorded(spec: Spec) -> Results:
        recording = RECORDERS[type(spec)](spec)
        made = recording.finished(recording.op(*recording.values_for(tensors)))
        if key and spec is parsed:
            _remember(key, recording, tensors)
        return made

    made = for_each(parsed, run_recorded)
    if out is None:
        return made
    _copy(made if isinstance(made, tuple) else (made,), out)
    return out
