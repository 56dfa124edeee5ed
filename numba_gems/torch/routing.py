"""Our rewrites as the kernels of torch's own operations."""

import functools
import warnings
from collections import deque
from collections.abc import Callable
from typing import Any

import torch

from numba_gems.core.errors import ArgumentError, ArgumentTypeError
from numba_gems.runtime import torch_private
from numba_gems.runtime.call import inspection
from numba_gems.runtime.compiling import logger
from numba_gems.runtime.preparing import may_wait
from numba_gems.runtime.torch_private import Operator, is_tracing_or_compiling

from . import eager, precision, rewrites, routed_repeat, strides
from .blocks import count_fallback, open_blocks

_libraries: list[torch.library.Library] = []
# A thread that has looked up a kernel holds no reference to it while it waits for the GIL. So the kernels of the
# latest blocks outlive them.
_recent_kernels: deque[list[object]] = deque(maxlen=256)


def _below_autograd(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> object:
    """Of counts alone. Autograd has seen the call, and a subclass must not see what we do."""
    with torch_private.without_torch_function():
        return rewrites.repeat(arguments[0].detach(), **keywords)


def _above_autograd(keys_and_arguments: tuple[Any, ...], keywords: dict[str, Any]) -> object:
    keys, input, *others = keys_and_arguments
    if type(input) not in strides.PLAIN or not torch_private.is_ordinary(keys):
        raise ArgumentTypeError("torch dissolves it for subclasses, modes and transforms")
    if input.requires_grad and torch.is_grad_enabled():
        return routed_repeat.differentiable(input, *others, **keywords)
    return rewrites.repeat(input, *others, **keywords)


_ATTEMPTS: dict[Operator, eager.Attempt] = {
    **{operation: eager.attempt_of(operation, translator) for operation, translator in rewrites.EAGER.items()},
    torch.ops.aten.repeat_interleave.Tensor: _below_autograd,
    **dict.fromkeys(rewrites.COMPOSITE, _above_autograd),
}
OPERATIONS = tuple(_ATTEMPTS)


def _without_waiting(attempt: Callable[[], object]) -> object:
    token = may_wait.set(torch.are_deterministic_algorithms_enabled())
    try:
        return attempt()
    finally:
        may_wait.reset(token)


def name_of(operation: Operator) -> str:
    return operation.overloadpacket.__name__


class _Place:
    """An operation at one dispatch key. All that can be is made once, since a program may open a block in each step."""

    def __init__(self, operation: Operator, key: str) -> None:
        self.name, self.key, self.with_keyset = operation.name(), key, operation in rewrites.COMPOSITE
        self.look_up = torch_private.kernel_getter(operation, key)
        self.original = self.look_up()
        self.kernel = _kernel(operation, self)


@functools.cache
def _places(device: str) -> list[_Place]:
    places = [_Place(operation, device) for operation in OPERATIONS if torch_private.has_kernel(operation, device)]
    return places + [_Place(operation, f"Autograd{device}") for operation in rewrites.COMPOSITE]


def _kernel(operation: Operator, place: _Place) -> Callable[..., object]:
    name, attempt = name_of(operation), _ATTEMPTS[operation]
    keys = () if place.with_keyset else (torch_private.keys_named(place.key),)

    @torch_private.hidden_from_dynamo
    def kernel(*arguments: object, **keywords: object) -> object:
        blocks = tuple(open_blocks)
        if blocks and name in (last := blocks[-1]).names:
            try:
                # jit.trace records what torch's kernel calls, and Inductor stores on disk what it computes or times.
                if is_tracing_or_compiling():
                    raise ArgumentError("torch is tracing or compiling")
                if last.waits:
                    result = attempt(arguments, keywords)
                else:
                    result = _without_waiting(functools.partial(attempt, arguments, keywords))
            except ArgumentError as error:
                logger.debug("%s falls back to torch: %s", name, str(error))
                count_fallback(name, str(error))
            else:
                if not inspection.get():  # a rehearsal has only learned the kernels
                    for block in blocks:
                        block.routed.calls[name] += 1
                    return result
        return place.original.call_boxed(*keys, *arguments, **keywords)

    return kernel


@torch_private.hidden_from_dynamo
def register_kernels() -> None:
    library, device = torch.library.Library("aten", "IMPL"), rewrites.DEVICE.upper()
    _libraries.append(library)
    precision.is_overridden.cache_clear()
    if device == "CUDA" and not torch.backends.cuda.is_built():  # there is nothing to route
        return
    places = _places(device)
    for place in places:  # all of torch's kernels are looked up before any is replaced
        place.original = place.look_up()
    for operation in rewrites.COMPOSITE:
        torch_private.pin_python_dispatch(operation, (device, f"Autograd{device}"))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about overriding a kernel, which is the point
        for place in places:
            torch_private.override(library, place.name, place.key, place.kernel, place.with_keyset)
    _recent_kernels.append([place.look_up() for place in places])


@torch_private.hidden_from_dynamo
def unregister_kernels() -> None:
    torch_private.unregister(_libraries.pop())
    for operation in OPERATIONS:
        torch_private.forget_python_dispatch(operation)
