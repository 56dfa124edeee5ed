"""The way into every operation: the warm path, or else autograd if torch must see the call, or else the runtime."""

from collections.abc import Callable, Sequence
from sys import modules
from typing import Any

from numba_gems.core.op import Op, Options
from numba_gems.runtime import dispatch, native
from numba_gems.runtime.dispatch import Operands
from numba_gems.runtime.libraries import torch as torch_library


def concerns_torch(operands: Sequence[Any]) -> bool:
    """For gradients, subclasses, meta tensors, autocast or tracing."""
    if (torch := modules.get("torch")) is None:
        return False
    tensor, last = torch.Tensor, None
    for array in operands:
        if type(array) is not tensor:
            if array is None or not isinstance(array, tensor):
                continue
            if type(array) is not torch.nn.Parameter:
                return True
        if array.requires_grad and torch.is_grad_enabled():
            return True
        last = array
    return last is not None and (torch.compiler.is_dynamo_compiling() or last.is_meta or torch_library().is_watched())


def call(
    op: Op,
    operands: Operands,
    options: Options,
    out: object,
    run: Callable[[Op, Operands, Options, object], object] = dispatch.run,
) -> Any:
    is_traced = (torch := modules.get("torch")) is not None and torch.compiler.is_dynamo_compiling()
    if not is_traced and (made := native.run_direct(op, operands, options, out)) is not None:
        return made
    if concerns_torch(operands):
        from numba_gems import autograd

        return autograd.record(op, operands, options, out, run)
    return run(op, operands, options, out)
