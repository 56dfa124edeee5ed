"""What a kernel can be passed: `int` (as i32), `Int64` (as i64), NumPy floats, `Address`, and tuples of these."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol, Self, SupportsFloat, TypeAlias, cast

import numpy as np

from .errors import ArgumentValueError

INT32_MAX = 2**31 - 1
_FLOAT_PARAMETERS: dict[type, str] = {np.float32: "f32", np.float64: "f64"}


class Int64(int):
    """An integer that the kernel receives as i64."""


class Pointer(Protocol):
    """Global or shared memory as a kernel sees it: `p + n` steps by elements, and `p[n]` reads or writes one."""

    def __add__(self, count: int, /) -> Self: ...
    def __sub__(self, count: int, /) -> Self: ...
    def __getitem__(self, index: int, /) -> Any: ...
    def __setitem__(self, index: int, value: SupportsFloat, /) -> None: ...


class Registers(Pointer, Protocol):
    """A thread's private array, from `device.memory.registers`. Its indices must be constants."""


class Address(NamedTuple):
    """A place in one of a call's buffers, which the kernel receives as a pointer."""

    buffer: int
    offset: int  # in bytes
    dtype: str

    @property
    def pointer(self) -> Pointer:
        """Itself, as a field of a parameter, whose types are those that the kernel sees."""
        return cast(Pointer, self)


Parameter: TypeAlias = int | np.float32 | np.float64 | Address
# A scalar's or pointer's name, such as "i32" or "float16*", or a tuple's class followed by its fields' types.
ParameterType: TypeAlias = "str | tuple[type, *tuple[ParameterType, ...]]"


class Span(NamedTuple):
    """Memory for a kernel to prefetch."""

    start: Address
    lines: int  # of 128 bytes


class TensorMap(NamedTuple):
    """An array as Hopper's TMA sees it, innermost axis first. A launch passes these before its arguments."""

    address: Address
    sizes: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes, from the second axis on
    box: tuple[
        int, int
    ]  # what one copy moves: a row, which is swizzled if it has up to 128 bytes, and the number of rows
    traversal: tuple[int, ...] = (1, 1, 1)
    corners: tuple[tuple[int, ...], ...] = ()  # im2col mode: how far the first and last window lie from the edges


class FastDivmod(NamedTuple):
    """A number to divide by, with the constants that make the division a multiplication and a shift."""

    value: int
    magic: int
    shift: int


def _magic_and_shift(value: int, bits: int) -> tuple[int, int]:
    shift = (value - 1).bit_length()
    magic = 2**bits * (2**shift - value) // value + 1
    return (magic + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1), shift


@functools.lru_cache(1024, typed=True)
def fast_divmod(value: int) -> FastDivmod:
    return FastDivmod(value, *_magic_and_shift(value, 32))


def fast_divmod64(value: int) -> FastDivmod:
    magic, shift = _magic_and_shift(value, 64)
    return FastDivmod(Int64(value), Int64(magic), shift)


def number(dtype: str, value: float) -> float:
    """`value` as a parameter of the type that a kernel computes in."""
    if dtype.startswith("int"):
        return Int64(value) if dtype == "int64" else int(value)
    with np.errstate(over="ignore"):
        return np.dtype(dtype).type(value)


def ceil_div(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple


def balanced(total: int, most: int) -> int:
    """The size of the fewest equal pieces of at most `most`."""
    return ceil_div(total, ceil_div(total, most))


def type_of(argument: object) -> ParameterType:
    """A description that is hashable, can be pickled and has a stable `repr`."""
    if isinstance(argument, Address):
        return argument.dtype + "*"
    if isinstance(argument, tuple):
        return (type(argument), *map(type_of, argument))
    if isinstance(argument, int):
        if isinstance(argument, Int64):
            return "i64"
        if not -INT32_MAX - 1 <= argument <= INT32_MAX:
            raise ArgumentValueError(f"a size or step of {argument} is more than this operation's limit of {INT32_MAX}")
        return "i32"
    return _FLOAT_PARAMETERS[type(argument)]


def flattened(arguments: tuple[object, ...]) -> Iterator[Parameter]:
    """The scalars and addresses in the order of the compiled kernel's parameters."""
    for argument in arguments:
        if isinstance(argument, tuple) and not isinstance(argument, Address):
            yield from flattened(argument)
        else:
            yield cast(Parameter, argument)
