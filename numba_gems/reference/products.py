"""Matrix products."""

import functools
from typing import Any, NamedTuple

import numpy as np

from numba_gems.core import checks
from numba_gems.core.errors import ArgumentValueError
from numba_gems.ops.gemm import numpy_gemm

from . import epilogue, host


class Form(NamedTuple):
    """What tells the six functions apart."""

    names: tuple[str, str, str]  # of the two factors and the addend
    ndim: int = 0  # of both factors; 0 if they broadcast
    transposes: bool = False  # the second factor is (out, in)


FORMS = {
    "mm": Form(("input", "mat2", ""), 2),
    "addmm": Form(("mat1", "mat2", "input"), 2),
    "bmm": Form(("input", "mat2", ""), 3),
    "baddbmm": Form(("batch1", "batch2", "input"), 3),
    "matmul": Form(("input", "other", "")),
    "linear": Form(("input", "weight", "bias"), transposes=True),
    "general": Form(("input", "other", "bias")),  # for the torch layer
}


def _both(form: Form, left: checks.Shaped, right: checks.Shaped) -> str:
    return f"{form.names[0]} has shape {tuple(left.shape)} and {form.names[1]} has shape {tuple(right.shape)}"


def factors_suit(form: Form, left: checks.Shaped, right: checks.Shaped) -> None:
    if form.ndim and (len(left.shape), len(right.shape)) != (form.ndim, form.ndim):
        raise ArgumentValueError(f"both factors must have {form.ndim} axes, but {_both(form, left, right)}")
    if not left.shape or not right.shape or (form.transposes and len(right.shape) > 2):
        raise ArgumentValueError(f"factors need an axis, and a weight has at most two, but {_both(form, left, right)}")
    shape = right.shape[::-1] if form.transposes else right.shape
    if left.shape[-1] != shape[-2:][0]:
        raise ArgumentValueError(f"the inner dimensions must be equal, but {_both(form, left, right)}")
    if form.ndim == 3 and left.shape[0] != shape[0]:
        raise ArgumentValueError(f"the batch sizes must be equal, but {_both(form, left, right)}")


def result_shape(
    form: Form, left: checks.Shaped, right: checks.Shaped, addend: checks.Shaped | None
) -> tuple[int, ...]:
    """Also checks that the three shapes fit."""
    factors_suit(form, left, right)
    shape = right.shape[::-1] if form.transposes else right.shape
    try:
        batch = np.broadcast_shapes(left.shape[:-2], shape[:-2])
    except ValueError:
        raise ArgumentValueError(f"the batch axes must broadcast, but {_both(form, left, right)}") from None
    result = (*batch, *left.shape[-2:-1], *shape[1:][-1:])
    if addend is not None:
        epilogue.addend_for(form.names[2], addend, result)
    return result


def padding_choice(pad: Any) -> bool | None:
    """None leaves it to the plan."""
    if isinstance(pad, str):
        checks.choice("pad, unless it is True or False,", pad, ("auto",))
        return None
    return checks.flag("pad", pad)


def multiply(
    name: str,
    left: Any,
    right: Any,
    addend: Any,
    beta: Any,
    alpha: Any,
    activation: Any,
    precision: Any,
    out_dtype: Any,
    pad: Any,
    split_k: Any,
    config: Any,
    out: Any,
) -> Any:
    form = FORMS[name]
    left, right = host.as_array(form.names[0], left), host.as_array(form.names[1], right)
    addend = None if addend is None and form.names[2] != "input" else host.as_array(form.names[2], addend)
    product = epilogue.product_type({form.names[0]: left, form.names[1]: right})
    dtype = epilogue.result_type(out_dtype, product)
    checks.fits_in_memory(shape := result_shape(form, left, right, addend), dtype)
    beta = epilogue.scalar("beta", beta)
    alpha = epilogue.scalar("alpha", alpha)
    activation = epilogue.activation_of(activation)
    epilogue.is_tf32(precision, product), padding_choice(pad), epilogue.most_parts(split_k)
    epilogue.no_config(config)
    ending = epilogue.on_numpy(alpha, [(addend, beta)], activation)
    compute = functools.partial(numpy_gemm.matmul, left, right.T if form.transposes else right, ending)
    return host.deliver(compute, shape, [dtype], out, (left, right), None, addend, callable(activation.kind))
