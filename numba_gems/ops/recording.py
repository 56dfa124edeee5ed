"""The way into every operation: a shortcut for a repeated call, and the one hook for calls that torch must see."""

import marshal
import sys
from collections.abc import Callable
from typing import Any

from ..runtime import dispatch, foreign, libraries, mailbox, tuning
from ..runtime.operation import inspector
from ..runtime.torch_library import is_traced

Function = Callable[..., Any]
Split = Callable[[tuple[Any, ...]], tuple[tuple[Any, ...], Any]]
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


def recordable(split: Split | int) -> Callable[[Function], Function]:
    """`split` parts the arguments into the arrays, in the order of the operation's operands, and all the rest.

    A number says how many arrays come first.
    """

    def decorate(implementation: Function) -> Function:
        name, modules, by_type, known = implementation.__name__, sys.modules, libraries.by_type, dispatch.prepared_calls

        def entry(*arguments: Any) -> Any:
            arrays, options = (arguments[:split], arguments[split:]) if isinstance(split, int) else split(arguments)
            torch, key = modules.get("torch"), None
            library = None if torch and torch.compiler.is_dynamo_compiling() else by_type.get(type(arrays[0]))
            if library and not library.is_watched():
                addresses = [0, 0]
                try:  # marshal tells 1 from 1.0 and True, at any depth, faster than Python could
                    key = library.key([name, marshal.dumps(options, 2)], arrays, addresses)
                except ValueError:  # an option that is no plain value
                    key = None
                prepared = known.get(key)
                if prepared and not (foreign.in_use or inspector.get() or (tuning.active and prepared.is_untuned)):
                    if mailbox.mine.all:
                        mailbox.raise_pending_fault()
                    return prepared(addresses)
                dispatch.trace.calls = []
            if torch is not None and _concerns_torch(torch, arrays):
                from ..torch import calls

                result = calls.recorded(name, arrays, arguments)
            else:
                result = implementation(*arguments)
            if key and arguments[-1] is None:
                dispatch.keep_shortcut(key, arrays, options)
            return result

        entry.__module__, unrecorded[name] = implementation.__module__, implementation
        return entry

    return decorate
