"""What native code has beyond Python's syntax. The translator knows these by name, and none is ever run."""

from collections.abc import Callable
from typing import TypeVar

Record = TypeVar("Record")


class _CPython:
    def __getattr__(self, name: str) -> Callable[..., int]:
        raise AttributeError(name)


python = _CPython()  # `python.PyTuple_New(2)` calls CPython's C API


def load(address: int, index: int) -> int:
    """The word at `address + 8 * index`."""
    raise NotImplementedError


def store(address: int, index: int, word: int) -> None:
    raise NotImplementedError


def stack(words: int) -> int:
    """The address, a multiple of 64, of a constant number of words that last until the function returns."""
    raise NotImplementedError


def invoke(function: int, *arguments: int) -> int:
    """Calls the C function at an address. It returns an `int`."""
    raise NotImplementedError


def int32(word: int) -> int:
    """The lower half, with its sign. The upper half is undefined where a C function returns an `int`."""
    raise NotImplementedError


def record(kind: type[Record], address: int) -> Record:
    """The words at an address, under the names of a NamedTuple's fields."""
    raise NotImplementedError
