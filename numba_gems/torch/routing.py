"""`enable()`: our rewrites as the kernels of torch's own operations."""

import contextlib
import threading
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from ..runtime.mailbox import DeviceFault
from . import rewrites


@dataclass(eq=False)
class Routed:
    """By aten's name for an operation: how often it ran on our kernels, and how often it fell back to torch's."""

    calls: Counter[str] = field(default_factory=Counter)
    fallbacks: Counter[str] = field(default_factory=Counter)


_open: list[Routed] = []
_libraries: list[Any] = []
_lock = threading.Lock()


def _kernel(operation: Any, key: str) -> Any:
    name = operation.overloadpacket.__name__
    rewrite = rewrites.REWRITES[operation]
    is_composite = operation in rewrites.COMPOSITE
    original = None if is_composite else torch.library.get_kernel(operation, key)

    def kernel(keys: Any, *arguments: Any, **keywords: Any) -> Any:
        records = torch.is_grad_enabled()
        torch._C._set_grad_enabled(records and is_composite)  # autograd has already seen the others
        try:
            result = rewrite(*arguments, **keywords)
        except DeviceFault:
            raise
        except (ValueError, TypeError, IndexError):
            result = None
        finally:
            torch._C._set_grad_enabled(records)
        for routed in tuple(_open):
            (routed.fallbacks if result is None else routed.calls)[name] += 1
        if result is not None:
            return result
        return (
            original.call_boxed(keys, *arguments, **keywords)
            if original
            else operation.decompose(*arguments, **keywords)
        )

    return kernel


def _install() -> Any:
    library, key = torch.library.Library("aten", "IMPL"), rewrites.DEVICE.upper()
    if key == "CUDA" and not torch.backends.cuda.is_built():  # there is nothing to route
        return library
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about overriding a kernel, which is the point
        for operation in rewrites.REWRITES:
            for each in (key, f"Autograd{key}")[: 1 + (operation in rewrites.COMPOSITE)]:
                library.impl(operation, _kernel(operation, key), each, with_keyset=True, allow_override=True)
    return library


@contextlib.contextmanager
def enable() -> Iterator[Routed]:
    """Inside, in every thread, torch's pooling, convolutions, products and repeats of CUDA tensors run on our kernels.

    >>> with enable() as routed:
    ...     product = torch.ones(2, 2) @ torch.ones(2, 2)  # on the CPU, which stays torch's
    >>> routed.calls["mm"]
    0
    """
    routed = Routed()
    with _lock:
        if not _libraries:
            _libraries.append(_install())
        _open.append(routed)
    try:
        yield routed
    finally:
        with _lock:
            _open.remove(routed)
            if not _open:
                _libraries.pop()._destroy()
