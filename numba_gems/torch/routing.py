"""Our rewrites as the kernels of torch's own operations."""

import functools
import warnings
from collections import deque
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from numba_gems.core.errors import ArgumentError, ArgumentTypeError
from numba_gems.runtime import torch_private
from numba_gems.runtime.call import inspection
from numba_gems.runtime.compiling import logger
from numba_gems.runtime.preparing import may_wait
from numba_gems.runtime.torch_private import Keys, Operator, is_tracing_or_compiling, set_grad_enabled

from . import precision, rewrites, routed_repeat, strides
from .blocks import count_fallback, open_blocks

_PLAIN_TYPES = frozenset({*strides.PLAIN, list, int, bool, type(None)})
_libraries: list[torch.library.Library] = []
# A thread that has looked up a kernel holds no reference to it while it waits for the GIL. So the kernels of the
# latest blocks outlive them.
_recent_kernels: deque[list[object]] = deque(maxlen=256)


def _without_subclasses(rewrite: rewrites.Rewrite, *arguments: object, **keywords: object) -> object:
    """A subclass that only has `__torch_function__` reaches the kernels. It must not see what we do with it."""
    with torch_private.without_torch_function():
        return rewrite(*[each.detach() if isinstance(each, Tensor) else each for each in arguments], **keywords)


def _below_autograd(rewrite: rewrites.Rewrite) -> Callable[[Keys, tuple[Any, ...], dict[str, Any]], object]:
    def attempt(keys: Keys, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> object:
        records = torch.is_grad_enabled()
        set_grad_enabled(False)  # autograd has already seen the call
        try:
            if _PLAIN_TYPES.issuperset(map(type, arguments)):
                return rewrite(*arguments, **keywords)
            return _without_subclasses(rewrite, *arguments, **keywords)
        finally:
            set_grad_enabled(records)

    return attempt


def _above_autograd(keys: Keys, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> object:
    input = arguments[0]
    if type(input) not in strides.PLAIN or not torch_private.is_ordinary(keys):
        raise ArgumentTypeError("torch dissolves it for subclasses, modes and transforms")
    if input.requires_grad and torch.is_grad_enabled():
        return routed_repeat.differentiable(*arguments, **keywords)
    return rewrites.repeat(*arguments, **keywords)


def _without_waiting(attempt: Callable[[], object]) -> object:
    token = may_wait.set(torch.are_deterministic_algorithms_enabled())
    try:
        return attempt()
    finally:
        may_wait.reset(token)


def name_of(operation: Operator) -> str:
    return operation.overloadpacket.__name__


def _kernel(operation: Operator, key: str) -> Callable[..., object]:
    name, original = name_of(operation), torch.library.get_kernel(operation, key)
    attempt = _above_autograd if operation in rewrites.COMPOSITE else _below_autograd(rewrites.REWRITES[operation])

    @torch_private.hidden_from_dynamo
    def kernel(keys: Keys, *arguments: object, **keywords: object) -> object:
        blocks = tuple(open_blocks)
        if blocks and name in (last := blocks[-1]).names:
            try:
                # jit.trace records what torch's kernel calls, and Inductor stores on disk what it computes or times.
                if is_tracing_or_compiling():
                    raise ArgumentError("torch is tracing or compiling")
                if last.waits:
                    result = attempt(keys, arguments, keywords)
                else:
                    result = _without_waiting(functools.partial(attempt, keys, arguments, keywords))
            except ArgumentError as error:
                logger.debug("%s falls back to torch: %s", name, str(error))
                count_fallback(name, str(error))
            else:
                if not inspection.get():  # a rehearsal has only learned the kernels
                    for block in blocks:
                        block.routed.calls[name] += 1
                    return result
        return original.call_boxed(keys, *arguments, **keywords)

    return kernel


@torch_private.hidden_from_dynamo
def register_kernels() -> None:
    library, device = torch.library.Library("aten", "IMPL"), rewrites.DEVICE.upper()
    _libraries.append(library)
    precision.is_overridden.cache_clear()
    if device == "CUDA" and not torch.backends.cuda.is_built():  # there is nothing to route
        return
    places = [(operation, device) for operation in rewrites.REWRITES]
    places += [(operation, f"Autograd{device}") for operation in rewrites.COMPOSITE]
    kernels = [_kernel(*place) for place in places]  # all of torch's are looked up before any is replaced
    for operation in rewrites.COMPOSITE:
        torch_private.pin_python_dispatch(operation, (device, f"Autograd{device}"))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about overriding a kernel, which is the point
        for (operation, key), kernel in zip(places, kernels, strict=True):
            library.impl(operation, kernel, key, with_keyset=True, allow_override=True)
    _recent_kernels.append([torch.library.get_kernel(*place) for place in places])


@torch_private.hidden_from_dynamo
def unregister_kernels() -> None:
    torch_private.unregister(_libraries.pop())
    for operation in rewrites.REWRITES:
        torch_private.forget_python_dispatch(operation)
