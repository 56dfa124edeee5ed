"""A correlation of two arrays of one rank, which is computed directly or by an FFT."""

from dataclasses import dataclass
from typing import Generic

from .boundary import Mode
from .types import OperandT, Shape


@dataclass(frozen=True)
class Correlation(Generic[OperandT]):
    """`result[i] = sum(weights[k] * input[i + k - before])`, for a result of any shape.

    An integer result is truncated, as `boundary.store_truncated` does.
    """

    input: OperandT
    weights: OperandT  # at most three of its axes are longer than one
    before: Shape  # not negative
    accumulator_type: str  # a real type; int32 or int64 if all arrays are integers, whose sums then wrap around
    flips: bool = False  # the weights are reversed along every axis
    conjugates: bool = False  # the weights are conjugated
    conjugates_input: bool = False
    mode: Mode = Mode.CONSTANT
    cval: complex = 0.0
    skips_zeros: bool = False  # a NaN or an infinity under a weight of zero does not count
