"""The way into every operation: to autograd if torch must see the call, and otherwise to the runtime."""

from collections.abc import Callable, Sequence
from sys import modules
from typing import Any

from numba_gems.core.op import Op, Options
from numba_gems.runtime import dispatch
from numba_gems.runtime.dispatch import Operands
from numba_gems.runtime.libraries import torch as torch_library


def concerns_torch(operands: Sequence[Any]) -> bool:
    """For gradients, subclasses, meta tensors, autocast or tracing. Every warm call asks this."""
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
    if concerns_torch(operands):
        from numba_gems import autograd

        return autograd.record(op, operands, options, out, run)
    return run(op, operands, options, out)
