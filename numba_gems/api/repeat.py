"""repeat_interleave."""

import numpy as np

from numba_gems.core import checks
from numba_gems.core.errors import ArgumentTypeError
from numba_gems.core.types import ArrayLike, ArrayT, Nested
from numba_gems.ops.repeat import REPEAT_BY_COUNTS, REPEAT_EVENLY, REPEAT_INDICES
from numba_gems.runtime import counts

from .dispatching import call

_INTEGERS = int, np.integer


def repeat_interleave(
    input: ArrayT | Nested | None = None,
    repeats: int | ArrayLike | None = None,
    dim: int | None = None,
    *,
    output_size: int | None = None,
    out: ArrayLike | None = None,
    axis: int | None = None,
) -> ArrayT:
    """Repeat each element along `dim`, or of the flattened input, `repeats` times.

    `repeats` is one count or one for each element. Given alone, it repeats its own indices.
    `output_size`, the sum of the counts, saves waiting for counts that are on the device.

    >>> repeat_interleave([5, 6, 7], [2, 0, 1])
    array([5, 5, 7])
    >>> repeat_interleave([2, 0, 1])
    array([0, 0, 2])
    """
    if axis is not None:
        if dim is not None:
            raise ArgumentTypeError("give either dim or axis, not both")
        dim = axis
    if input is None or repeats is None:
        if (alone := input if repeats is None else repeats) is None:
            raise ArgumentTypeError("repeat_interleave needs repeats")
        return call(REPEAT_INDICES, (alone,), (dim, output_size), out, counts.run)
    if type(repeats) is not type(input) and (isinstance(repeats, _INTEGERS) or checks.is_symbol(repeats)):
        return call(REPEAT_EVENLY, (input,), (repeats, dim, output_size), out)
    return call(REPEAT_BY_COUNTS, (input, repeats), (dim, output_size), out, counts.run)
