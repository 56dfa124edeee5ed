"""The keywords that GEMM and convolution share, and their dtypes."""

import math
from collections.abc import Callable
from typing import NamedTuple, get_args

import numpy as np

from numba_gems.core import checks
from numba_gems.core.dtypes import COMPLEX, DTYPES, FLOATS, compute_type, real_type
from numba_gems.core.errors import ArgumentTypeError, ArgumentValueError
from numba_gems.core.types import ActivationName, Precision, Shape, Shaped

_ACTIVATIONS, _PRECISIONS = get_args(ActivationName), get_args(Precision)


class Activation(NamedTuple):
    kind: str | Callable[[float], float] | None = None
    parameters: tuple[float, float] = (0.0, 0.0)


class MathOptions(NamedTuple):
    """How `activation(alpha * product + beta * addend)` is computed."""

    dtype: str  # to which the multiplied operands are promoted
    out_dtype: str
    alpha: complex  # a float, unless the dtype is complex
    beta: complex
    activation: Activation
    precision: str
    split_k: int | None
    config: object  # checked against the candidates when the call is planned

    @property
    def tf32(self) -> bool:
        return self.precision == "tf32" and self.dtype == "float32"

    @property
    def bf16x6(self) -> bool:
        return self.precision == "bf16x6" and self.dtype == "float32"

    @property
    def is_complex(self) -> bool:
        return self.dtype in COMPLEX

    def of_parts(self, alpha: float) -> "MathOptions":
        """For one of the real passes that make up a complex call."""
        return self._replace(dtype=real_type(self.dtype), out_dtype=real_type(self.out_dtype), alpha=alpha)


def _activation(given: object) -> Activation:
    if given is None or callable(given):
        return Activation(given)
    name, *parameters = given if isinstance(given, tuple | list) and given else [given]
    if isinstance(name, str):
        if name == "leaky_relu" and len(parameters) < 2:
            return Activation(name, (checks.scalar("leaky_relu's slope", *(parameters or [0.01])), 0.0))
        if name in _ACTIVATIONS and not parameters:
            return Activation(name)
        if name == "clamp" and len(parameters) == 2:
            bounds = zip(parameters, (-math.inf, math.inf), strict=True)
            low, high = (no if bound is None else checks.scalar("each bound of clamp", bound) for bound, no in bounds)
            if not low <= high:
                raise ArgumentValueError(f"activation must clamp to low <= high, got {given!r}")
            return Activation(name, (low, high))
    raise ArgumentValueError(
        f"activation must be one of {', '.join(_ACTIVATIONS)}, ('leaky_relu', slope), "
        f"('clamp', low, high) or a function of one number; got {given!r}"
    )


def _promoted(operands: dict[str, Shaped]) -> str:
    for name, operand in operands.items():
        checks.any_numbers(name, operand, or_bool=True)
    first, second = (operand.dtype.name for operand in operands.values())
    if not any(name in FLOATS or name in COMPLEX for name in (first, second)):
        raise ArgumentTypeError(f"{' or '.join(operands)} must have a float or complex dtype; got {first} and {second}")
    if first == second:
        return first
    try:
        return np.result_type(DTYPES.get(first, first), DTYPES.get(second, second)).name
    except np.exceptions.DTypePromotionError:  # bfloat16 with a type that it cannot hold
        return np.result_type(*(compute_type(name) if name in FLOATS else name for name in (first, second))).name


def math_options(
    operands: dict[str, Shaped],
    alpha: object,
    beta: object,
    activation: object,
    precision: object,
    out_dtype: object,
    split_k: object,
    config: object,
) -> MathOptions:
    """`operands` are the two that are multiplied, by name."""
    dtype = _promoted(operands)
    scale, out_dtypes = (checks.complex_scalar, tuple(COMPLEX)) if dtype in COMPLEX else (checks.scalar, FLOATS)
    if dtype in COMPLEX and activation is not None:
        raise ArgumentTypeError(f"activation must be None for a complex result, got {activation!r}")
    return MathOptions(
        dtype,
        dtype if out_dtype is None else checks.dtype_name("out_dtype", out_dtype, out_dtypes),
        scale("alpha", alpha),
        scale("beta", beta),
        _activation(activation),
        checks.choice("precision", precision, _PRECISIONS),
        None if split_k is None else checks.integer("split_k", split_k, 1),
        config,
    )


def check_addend_dtype(name: str, addend: Shaped, math: MathOptions) -> None:
    (checks.floats_or_complex if math.is_complex else checks.floats)(name, addend)


def check_addend(name: str, addend: Shaped, shape: Shape, math: MathOptions) -> None:
    check_addend_dtype(name, addend, math)
    # `|` lets torch settle this for a size that depends on data, where `or` would not.
    fits = all((n == m) | (n == 1) for n, m in zip(addend.shape[::-1], shape[::-1], strict=False))
    if len(addend.shape) > len(shape) or not fits:
        raise ArgumentValueError(f"{name} must broadcast to the result's shape {shape}, got shape {addend.shape}")
