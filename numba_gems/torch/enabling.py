"""`enable()` and `install()`, which open and close the blocks in which torch's operations are routed."""

import functools
import threading
import warnings
from collections.abc import Callable, Iterable
from typing import ParamSpec, TypeVar

from numba_gems.core import checks
from numba_gems.core.errors import ArgumentTypeError, ArgumentValueError

from . import routing
from .blocks import Block, Routed, open_blocks

P = ParamSpec("P")
T = TypeVar("T")
Names = str | Iterable[str] | None

_ALL = frozenset(map(routing.name_of, routing.OPERATIONS))
_FAMILIES = {
    "pooling": {name for name in _ALL if "pool" in name},
    "convolution": {"convolution", "convolution_backward", "im2col", "col2im"},
    "products": {name for name in _ALL if name.rstrip("_").endswith(("mm", "mv", "dot"))},
    "repeats": {"repeat_interleave"},
}
_lock = threading.RLock()
_installed: list[Block] = []


def _named(keyword: str, given: str | Iterable[str]) -> set[str]:
    if not isinstance(given, Iterable):
        raise ArgumentTypeError(f"{keyword} must be a name or a list of names, got {given!r}")
    found: set[str] = set()
    for name in [given] if isinstance(given, str) else given:
        if not isinstance(name, str) or (name not in _FAMILIES and name not in _ALL):
            known = ", ".join([*_FAMILIES, *sorted(_ALL - {*_FAMILIES})])
            raise ArgumentValueError(f"{keyword} takes these names: {known}; got {name!r}")
        found |= _FAMILIES.get(name, {name})
    return found


def _block(include: Names, exclude: Names, wait: bool) -> Block:
    names = _ALL if include is None else frozenset(_named("include", include))
    return Block(names - _named("exclude", () if exclude is None else exclude), checks.flag("wait", wait), Routed())


def _open(block: Block) -> Block:
    with _lock:
        open_blocks.append(block)
        try:
            if len(open_blocks) == 1:
                routing.register_kernels()
        except BaseException:
            _close(block)
            raise
    return block


def _close(block: Block) -> None:
    with _lock:
        open_blocks.remove(block)
        if not open_blocks:
            routing.unregister_kernels()


class Enabling:
    """A context manager and a decorator."""

    def __init__(self, block: Block) -> None:
        self._block, self._is_used = block, False
        self._entered: list[Block] = []

    def __enter__(self) -> Routed:
        self._is_used = True
        self._entered.append(block := _open(self._block._replace(routed=Routed())))
        return block.routed

    def __exit__(self, *exception: object) -> None:
        _close(self._entered.pop())

    def __call__(self, function: Callable[P, T]) -> Callable[P, T]:
        @functools.wraps(function)
        def enabled(*args: P.args, **kwargs: P.kwargs) -> T:
            with Enabling(self._block):
                return function(*args, **kwargs)

        self._is_used = True
        return enabled

    def __del__(self) -> None:
        if not self._is_used:
            message = "enable() does nothing outside a `with` or a decorator; numba_gems.torch.install() needs neither"
            warnings.warn(message, stacklevel=2)


def enable(include: Names = None, exclude: Names = None, wait: bool = True) -> Enabling:
    """Inside, in every thread, torch's pooling, convolutions, products and repeats of CUDA tensors run on our kernels.

    `include` and `exclude` take the names in `routed.calls`, and "pooling", "convolution", "products" and "repeats".
    With `wait=False`, an operation whose kernels are not compiled yet falls back to torch while they are.

    >>> x = torch.ones(2, 2, device="cuda")  # doctest: +SKIP
    >>> with enable() as routed:  # doctest: +SKIP
    ...     product, addend = x @ x, torch.addmm(x, x, x, alpha=0)
    >>> product.tolist(), routed.calls["mm"], routed.fallbacks["addmm"]  # doctest: +SKIP
    ([[2.0, 2.0], [2.0, 2.0]], 1, 1)
    """
    return Enabling(_block(include, exclude, wait))


def install(include: Names = None, exclude: Names = None, wait: bool = True) -> Routed:
    """`enable()` until `uninstall()`, or until the next `install()` takes its place."""
    with _lock:
        block = _open(_block(include, exclude, wait))
        uninstall()
        _installed.append(block)
    return block.routed


def uninstall() -> None:
    """Undoes `install()`, if it was called. Open `enable()` blocks stay open."""
    with _lock:
        if _installed:
            _close(_installed.pop())
