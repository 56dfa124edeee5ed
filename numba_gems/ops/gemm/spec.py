"""The arguments of the matrix products, checked and named."""

import itertools
from dataclasses import dataclass
from typing import Generic, NamedTuple

from numba_gems.core import checks
from numba_gems.core.dtypes import DTYPES
from numba_gems.core.errors import ArgumentValueError
from numba_gems.core.op import Result, Spec
from numba_gems.core.types import OperandT, Shape, Shaped

from .options import MathOptions, check_addend, math_options


class Variant(NamedTuple):
    """What tells the functions apart."""

    name: str  # begins its keys in the tuning file
    a: str  # these three name its arguments
    b: str
    addend: str = ""
    ndim: int = 0  # of both `a` and `b`; 0 if they broadcast
    transposes_b: bool = False


@dataclass(frozen=True)
class GemmSpec(Spec, Generic[OperandT]):
    variant: Variant
    a: OperandT
    b: OperandT
    addend: OperandT | None
    shape: Shape
    math: MathOptions
    pad: bool | None  # None leaves it to the planner

    @property
    def results(self) -> tuple[Result, ...]:
        return (Result(self.shape, DTYPES[self.math.out_dtype]),)

    @property
    def multiplied(self) -> tuple[str, ...]:
        return self.variant.a, self.variant.b

    @property
    def runs_user_code(self) -> bool:
        return callable(self.math.activation.kind)


def _result_shape(variant: Variant, a: Shaped, b: Shaped) -> Shape:
    def refused(rule: str) -> ArgumentValueError:
        return ArgumentValueError(f"{rule}, but {variant.a} has shape {a.shape} and {variant.b} has shape {b.shape}")

    left, right = a.shape, b.shape[::-1] if variant.transposes_b else b.shape
    if variant.ndim and (len(left), len(right)) != (variant.ndim, variant.ndim):
        raise refused(f"both factors must have {variant.ndim} axes")
    if not left or not right or (variant.transposes_b and len(right) > 2):
        raise refused("factors need an axis, and a weight has at most two")
    if left[-1] != right[-2:][0]:
        raise refused("the inner dimensions must be equal")
    if variant.ndim == 3 and left[0] != right[0]:
        raise refused("the batch sizes must be equal")
    batch: Shape = ()
    for n, m in itertools.zip_longest(left[:-2][::-1], right[:-2][::-1], fillvalue=1):
        if not (n == m) | (n == 1) | (m == 1):
            raise refused("the batch axes must broadcast")
        batch = (n if (n == m) | (m == 1) else m, *batch)
    return (*batch, *left[-2:-1], *right[1:][-1:])


def gemm(
    variant: Variant,
    a: OperandT,
    b: OperandT,
    addend: OperandT | None,
    alpha: object,
    beta: object,
    activation: object,
    precision: object,
    out_dtype: object,
    pad: object,
    split_k: object,
    config: object,
) -> GemmSpec[OperandT]:
    math = math_options({variant.a: a, variant.b: b}, alpha, beta, activation, precision, out_dtype, split_k, config)
    shape = _result_shape(variant, a, b)
    if addend is not None:
        check_addend(variant.addend, addend, shape, math)
    if isinstance(pad, str):
        checks.choice("pad, unless it is True or False,", pad, ("auto",))
    return GemmSpec(variant, a, b, addend, shape, math, None if isinstance(pad, str) else checks.flag("pad", pad))
