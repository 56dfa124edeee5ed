"""The one hook by which the torch layer takes over a call that torch must see: for gradients, autocast or tracing."""

import sys
from collections.abc import Callable
from typing import Any

Function = Callable[..., Any]
unrecorded: dict[str, Function] = {}  # each recordable implementation without its hook, by name


def _concerns_torch(torch: Any, arrays: tuple[Any, ...]) -> bool:
    has_tensors = False
    for array in arrays:
        if isinstance(array, torch.Tensor):
            if (array.requires_grad and torch.is_grad_enabled()) or type(array) is not torch.Tensor:
                return True
            has_tensors = True
    return has_tensors and (is_traced(torch) or torch._C._is_any_autocast_enabled())


def is_traced(torch: Any) -> bool:
    return bool(
        torch.compiler.is_compiling()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
        or torch.autograd.forward_ad._current_level >= 0
    )


def recordable(operands: Callable[[tuple[Any, ...]], tuple[Any, ...]]) -> Callable[[Function], Function]:
    """`operands` picks the arrays from the arguments. The function of the same name in `torch.calls` takes over."""

    def decorate(implementation: Function) -> Function:
        name = implementation.__name__

        def hooked(*arguments: Any) -> Any:
            torch = sys.modules.get("torch")
            if torch is not None and _concerns_torch(torch, operands(arguments)):
                from ..torch import calls

                return calls.recorded(name, operands(arguments), arguments)
            return implementation(*arguments)

        hooked.__module__, unrecorded[name] = implementation.__module__, implementation
        return hooked

    return decorate
