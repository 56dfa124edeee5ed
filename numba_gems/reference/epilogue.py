"""What products and convolutions share: their types, and what happens to a sum before it is stored."""

import math
import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from numba_gems.core import checks
from numba_gems.core.errors import ArgumentTypeError, ArgumentValueError
from numba_gems.ops.gemm.numpy_epilogue import Epilogue

_WITHOUT_PARAMETERS = ("relu", "gelu", "silu", "sigmoid", "tanh", "hardswish")


class Activation(NamedTuple):
    kind: Any  # a name, the caller's function, or None
    parameters: tuple[float, float] = (0.0, 0.0)


def scalar(name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real) and not (isinstance(value, np.generic) and "float" in value.dtype.name):
        raise ArgumentTypeError(f"{name} must be a real number, got {value!r}")
    return float(value)


def activation_of(given: Any) -> Activation:
    if given is None or callable(given):
        return Activation(given)
    match list(given) if isinstance(given, tuple | list) else [given]:
        case [str(name)] if name in _WITHOUT_PARAMETERS:
            return Activation(name)
        case ["leaky_relu"]:
            return Activation("leaky_relu", (0.01, 0.0))
        case ["leaky_relu", slope]:
            return Activation("leaky_relu", (scalar("leaky_relu's slope", slope), 0.0))
        case ["clamp", low, high]:
            bounds = (-math.inf if low is None else low, math.inf if high is None else high)
            low, high = (scalar("each bound of clamp", bound) for bound in bounds)
            if not low <= high:
                raise ArgumentValueError(f"activation must clamp to low <= high, got {given!r}")
            return Activation("clamp", (low, high))
    raise ArgumentValueError(
        f"activation must be one of {', '.join(_WITHOUT_PARAMETERS)}, leaky_relu, ('leaky_relu', slope), "
        f"('clamp', low, high) or a function of one number; got {given!r}"
    )


def product_type(operands: dict[str, checks.Shaped]) -> np.dtype:
    """The type to which the two multiplied operands are promoted."""
    for name, operand in operands.items():
        if operand.dtype.kind != "b":
            checks.real_numbers(name, operand)
    dtypes = [operand.dtype for operand in operands.values()]
    if not any(dtype.name in checks.FLOATS for dtype in dtypes):
        raise ArgumentTypeError(f"{' or '.join(operands)} must have a float dtype; got {dtypes[0]} and {dtypes[1]}")
    try:
        return np.result_type(*dtypes)
    except np.exceptions.DTypePromotionError:  # bfloat16 with a type that it cannot hold
        return np.result_type(*(np.float32 if dtype.name == "bfloat16" else dtype for dtype in dtypes))


def result_type(out_dtype: Any, product: np.dtype) -> np.dtype:
    return product if out_dtype is None else checks.named_dtype("out_dtype", out_dtype, checks.FLOATS)


def addend_for(name: str, addend: checks.Shaped, shape: Sequence[int]) -> None:
    checks.floats(name, addend)
    if len(addend.shape) > len(shape) or any(
        n not in (1, m) for n, m in zip(addend.shape[::-1], shape[::-1], strict=False)
    ):
        raise ArgumentValueError(
            f"{name} must broadcast to the result's shape {tuple(shape)}, got shape {addend.shape}"
        )


def most_parts(split_k: Any) -> int | None:
    return None if split_k is None else checks.integer("split_k", split_k, 1)


def is_tf32(precision: Any, product: np.dtype) -> bool:
    return checks.choice("precision", precision, ("ieee", "tf32")) == "tf32" and product == np.float32


def no_config(config: Any) -> None:
    if config is not None:
        raise ArgumentValueError(
            f"config must be None for arrays on the host, where there are no candidates; got {config!r}"
        )


def on_numpy(alpha: float, terms: list[tuple[np.ndarray | None, float]], activation: Activation) -> Epilogue:
    return Epilogue(alpha, tuple((term, scale) for term, scale in terms if term is not None), *activation)
