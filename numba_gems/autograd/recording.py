"""Turns a call of one of our functions into its custom op. torch.compile traces this file."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.autograd import forward_ad

from numba_gems.core import checks
from numba_gems.core.errors import ArgumentTypeError, ArgumentValueError
from numba_gems.core.op import Op, Options, for_each
from numba_gems.runtime import torch_private
from numba_gems.runtime.call import is_explaining, refuse_missing, refuse_mixed_tensors
from numba_gems.runtime.dispatch import Operands

from . import repeat
from .custom_ops import RECORDERS, needs_dispatcher, needs_gradients
from .layouts import layout_of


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


def record(
    op: Op, operands: Operands, options: Options, out: object, run: Callable[[Op, Operands, Options, object], object]
) -> object:
    """Calls `run` after all, if autocast is all that torch has to add."""
    if out is None and op.autocasts and torch_private.is_autocasting():
        named = zip(op.operands, operands, strict=True)
        operands = tuple([_autocast(operand) if name in op.autocasts else operand for name, operand in named])
    given = [operand for operand in operands if isinstance(operand, Tensor)]
    is_differentiated = needs_gradients(given)
    if not torch.compiler.is_compiling():
        if not (is_differentiated or needs_dispatcher(given)):
            return run(op, operands, options, out)
        if is_explaining():
            with torch.no_grad():
                return run(op, operands, options, out)
        sees_tangents = torch_private.is_forward_mode() and not torch_private.is_below_autograd()
        if sees_tangents and any(forward_ad.unpack_dual(tensor).tangent is not None for tensor in given):
            raise NotImplementedError("numba_gems has no forward-mode derivatives; use reverse mode")
    if is_differentiated and out is not None:
        raise ArgumentValueError(
            "out cannot be given where an operand requires gradients; leave it out or use torch.no_grad()"
        )
    refuse_missing(op, operands)
    tensors = [_as_tensor(name, operand) for name, operand in zip(op.operands, operands, strict=True)]
    parsed = op.parse(*[layout_of(tensor) for tensor in tensors], *options)
    refuse_mixed_tensors(op, parsed, tensors)
    made = for_each(parsed, lambda spec: RECORDERS[type(spec)](spec))
    if out is None:
        return made
    _copy(made if isinstance(made, tuple) else (made,), out)
    return out
