"""Integers that keep their width, loops that unroll, and division by multiplication.

Numba widens `int32 + int32` to 64 bits, which costs a GPU twice the instructions. The integers that
kernels receive are instead of two types of our own, `i32` and `i64`. They keep their width, the wider
one wins, and plain Python integers adapt to them. `//` and `%` are for values that are not negative.
"""

from typing import TypeVar

import numpy as np

from numba_gems.core.params import FastDivmod

from .declare import builtin, device_function, ptx

ValueT = TypeVar("ValueT")


@builtin
def i32(value: int) -> int:
    return (int(value) + 2**31) % 2**32 - 2**31


@builtin
def i64(value: int) -> int:
    return (int(value) + 2**63) % 2**64 - 2**63


@builtin
def f32(value: float) -> np.float32:
    return np.float32(value)


@builtin
def unrolled(count: int) -> range:
    """`range(count)` for a loop that must unroll. `count` has to be known when the kernel is compiled."""
    return range(count)


@builtin
def inside(index: int, size: int) -> bool:
    """`0 <= index < size`, in one comparison."""
    return 0 <= index < size


@builtin
def select(condition: bool, if_true: ValueT, if_false: ValueT) -> ValueT:
    """A conditional expression that never becomes a branch, which would keep loads from overlapping."""
    return if_true if condition else if_false


@ptx(
    "{ .reg .b32 t; mad.hi.u32 t, $n, $magic, $n; shr.u32 $result, t, $shift; }",
    pure=True,
    result="r",
    n="r",
    magic="r",
    shift="r",
)
def _quotient(n: int, magic: int, shift: int) -> int:
    assert 0 <= n < 2**31
    return ((n * (magic % 2**32) >> 32) + n) >> shift


@ptx(
    "{ .reg .b64 t; mad.hi.u64 t, $n, $magic, $n; shr.u64 $result, t, $shift; }",
    pure=True,
    result="l",
    n="l",
    magic="l",
    shift="r",
)
def _quotient64(n: int, magic: int, shift: int) -> int:
    assert 0 <= n < 2**63
    return ((n * (magic % 2**64) >> 64) + n) >> shift


@device_function
def divide(n: int, by: FastDivmod) -> tuple[int, int]:
    """`divmod` of a non-negative i32 by a `fast_divmod`."""
    quotient = _quotient(n, by.magic, by.shift)
    return quotient, n - quotient * by.value


@device_function
def divide64(n: int, by: FastDivmod) -> tuple[int, int]:
    """`divmod` of a non-negative i64 by a `fast_divmod64`."""
    quotient = _quotient64(n, by.magic, by.shift)
    return quotient, n - quotient * by.value
