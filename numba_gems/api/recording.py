"""The way into every operation, with the one hook for calls that torch must see."""

import sys
from collections.abc import Callable
from typing import Any

from numba_gems.runtime.torch_library import is_traced

from .shortcuts import Function, Split, with_shortcut

unrecorded: dict[str, Function] = {}  # each implementation without its hook, by name


def _concerns_torch(torch: Any, arrays: tuple[Any, ...]) -> bool:
    """For gradients, autocast or tracing."""
    has_tensors = False
    for array in arrays:
        if isinstance(array, torch.Tensor):
            if (array.requires_grad and torch.is_grad_enabled()) or type(array) is not torch.Tensor:
                return True
            has_tensors = True
    return has_tensors and (is_traced(torch) or torch._C._is_any_autocast_enabled())


def recordable(arrays: Split | int) -> Callable[[Function], Function]:
    """`arrays` is how many arrays come first among the arguments, or a `split` as `with_shortcut` takes it."""
    split: Split = (lambda given: (given[:arrays], given[arrays:])) if isinstance(arrays, int) else arrays

    def decorate(implementation: Function) -> Function:
        name, modules = implementation.__name__, sys.modules

        def hooked(*arguments: Any) -> Any:
            torch, operands = modules.get("torch"), split(arguments)[0]
            if torch is not None and _concerns_torch(torch, operands):
                from numba_gems.autograd import recording

                return recording.recorded(name, operands, arguments)
            return implementation(*arguments)

        entry = with_shortcut(hooked, split)
        entry.__module__, unrecorded[name] = implementation.__module__, implementation
        return entry

    return decorate
