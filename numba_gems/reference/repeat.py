"""repeat_interleave."""

import functools
import math
from typing import Any

import numpy as np

from numba_gems.core import checks
from numba_gems.core.errors import ArgumentTypeError, ArgumentValueError
from numba_gems.ops.repeat import numpy_repeat

from . import host


def chosen_axis(input: checks.Shaped, dim: Any) -> int | None:
    if not 1 <= input.dtype.itemsize <= 16:
        raise ArgumentTypeError(f"input must have a dtype of 1 to 16 bytes, got {input.dtype}")
    return (
        None
        if dim is None
        else int(np.lib.array_utils.normalize_axis_index(checks.integer("dim", dim), len(input.shape), "dim"))
    )


def length_along(input: checks.Shaped, axis: int | None) -> int:
    return math.prod(input.shape) if axis is None else input.shape[axis]


def repeated_shape(input: checks.Shaped, axis: int | None, total: int) -> tuple[int, ...]:
    return (total,) if axis is None else (*input.shape[:axis], total, *input.shape[axis + 1 :])


def counts_for(counts: checks.Shaped, length: int | None) -> None:
    """Check an array of counts for an axis of `length`, or for no input at all."""
    if not checks.is_integer(counts):
        raise ArgumentTypeError(f"repeats must be an integer or an array of integers, got dtype {counts.dtype}")
    if length is None:
        if len(counts.shape) != 1:
            raise ArgumentValueError(f"repeats must have one axis when it is given alone, got shape {counts.shape}")
        if counts.shape[0] - 1 > np.iinfo(counts.dtype).max:
            raise ArgumentValueError(
                f"the indices of {counts.shape[0]} counts do not fit their dtype {counts.dtype}; widen repeats"
            )
    elif counts.shape not in ((), (1,), (length,)):
        raise ArgumentValueError(
            f"repeats must be one count or {length}, one for each element to repeat; got shape {counts.shape}"
        )


def _as_counts(repeats: Any) -> np.ndarray:
    if isinstance(repeats, int):
        repeats = checks.integer("repeats", repeats, 0)
    counts = host.as_array("repeats", repeats)
    return counts.astype(np.int64) if isinstance(repeats, list | tuple) and counts.size == 0 else counts


def host_counts(repeats: Any) -> np.ndarray:
    """In this machine's byte order, for the kernels."""
    counts = _as_counts(repeats)
    return counts if counts.dtype.isnative else counts.astype(counts.dtype.newbyteorder("="))


def total_of(counts: np.ndarray, length: int) -> int:
    if counts.min(initial=0) < 0:
        raise ArgumentValueError(f"repeat_interleave: repeats must not be negative, got {counts.min()}")
    if counts.size == 1:
        return int(counts.item()) * length
    if counts.sum(dtype=np.float64) >= 2**62:
        raise ArgumentValueError("repeat_interleave: the sum of repeats must be below 2**62")
    return int(counts.sum(dtype=np.int64))


def matches_output_size(total: int, output_size: Any) -> None:
    if output_size is not None and checks.integer("output_size", output_size, 0) != total:
        raise ArgumentValueError(
            f"repeat_interleave: output_size must be {total}, the sum of repeats; got {output_size}"
        )


def repeat(input: Any, repeats: Any, dim: Any, output_size: Any, out: Any) -> Any:
    """Without `input`, repeats the indices of the counts."""
    counts = _as_counts(repeats)
    if input is None:
        counts_for(counts, None)
    else:
        input = host.as_array("input", input)
    like = counts if input is None else input
    axis = chosen_axis(like, dim)
    length = length_along(like, axis)
    counts_for(counts, length)
    total = total_of(counts, length)
    matches_output_size(total, output_size)
    compute = functools.partial(numpy_repeat.repeat, input, counts, axis)
    return host.deliver(compute, repeated_shape(like, axis, total), [like.dtype], out, (input, counts))


def sum_repeats(repeated: np.ndarray, counts: np.ndarray | None, length: int, out: None) -> np.ndarray:
    """The gradient, along the middle one of three axes. Without `counts`, all are equal."""
    compute = functools.partial(numpy_repeat.sum_repeats, repeated, counts)
    return host.deliver(compute, (repeated.shape[0], length, repeated.shape[2]), [repeated.dtype], None, ())
