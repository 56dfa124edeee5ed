"""Cases of matrix products."""

import functools

import torch
import torch.nn.functional as F
from torch import Tensor

import numba_gems

from .case import TOLERANCES, Case, Function, Operand, by, flops_per_term, storage_and_precision

ACTIVATIONS = "relu", "gelu", "silu", "sigmoid", "tanh", "hardswish", "leaky_relu"


def _padded_by_hand(*tensors: Tensor) -> Tensor:
    """Pads to multiples of 8 what is not one, multiplies, and copies the result out of its padding."""
    *addends, left, right = tensors
    n = right.shape[-1]
    more_k, more_n = -left.shape[-1] % 8, -n % 8
    left = F.pad(left, (0, more_k)) if more_k else left
    right = F.pad(right, (0, more_n, 0, more_k)) if more_k or more_n else right
    if not addends:
        return (left @ right)[..., :n].contiguous()
    addend = F.pad(addends[0], (0, more_n)) if more_n else addends[0]
    return (torch.addmm if left.ndim == 2 else torch.baddbmm)(addend, left, right)[..., :n].contiguous()


def case(op: str, dtype: str, layout: str, spec: list[int]) -> Case:
    """`op` is mm or addmm, or the latter with an activation, as in addmm_gelu. In `layout`, t marks a transposed
    operand, as in nt.
    """
    (batch, m, n, k), (plain, _, activation) = spec, op.partition("_")
    stack, (stored, precision) = (batch,) * (batch > 1), storage_and_precision(dtype)
    labels = {"op": op, "dtype": dtype, "layout": layout, "case": by(spec)}
    left, right = ("transposed" if letter == "t" else "contiguous" for letter in layout.replace("contiguous", "nn"))
    operands = (Operand((n,), stored),) * (plain == "addmm")
    operands += (Operand((*stack, m, k), stored, left), Operand((*stack, k, n), stored, right))
    name = {"mm": "bmm", "addmm": "baddbmm"}[plain] if stack else plain
    keywords: dict[str, object] = {"precision": precision}
    make = functools.partial(
        Case,
        labels | ({} if "float16" in dtype else {"group": dtype}),
        operands,
        getattr(numba_gems, name),
        lambda *tensors: tensors,
        tolerance=TOLERANCES[dtype],
        flops=flops_per_term(dtype) * batch * m * n * k,
    )
    if activation:
        fused: Function = functools.partial(torch._addmm_activation, use_gelu=activation == "gelu")
        return make(
            lambda *tensors: getattr(F, activation)(getattr(torch, name)(*tensors)),
            keywords=keywords | {"activation": activation},
            peers={"fused torch": fused} if activation in ("relu", "gelu") and not stack else {},
        )
    is_ragged, variants = "float16" in dtype and bool(n % 8 or k % 8), dict[str, dict[str, object]]()
    if op == "addmm" and dtype == "float16" and not is_ragged:
        variants["ours, no addend"] = {"beta": 0}
        variants |= {f"ours, {kind}": {"activation": kind} for kind in ACTIVATIONS}
    return make(
        getattr(torch, name),
        keywords=keywords,
        peers={"padded torch": _padded_by_hand} if is_ragged else {},
        with_inductor=is_ragged,
        forced={"mma.sync": "mma"} if op == "mm" and "float16" in dtype and spec == [1, 4096, 4096, 4096] else {},
        variants=variants,
        cupy=(lambda left, right: left @ right) if op == "mm" and dtype not in ("bfloat16", "tf32") else None,
    )
