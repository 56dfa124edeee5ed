"""The GEMM suites."""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

import numba_gems

from .case import Case, Operand, within

ACTIVATIONS = "relu", "gelu", "silu", "sigmoid", "tanh", "hardswish", "leaky_relu"
TOLERANCES = {"float16": 4e-3, "bfloat16": 3e-2, "tf32": 4e-3, "float32": 1e-4, "float64": 1e-12}


def _padded_by_hand(*tensors: Any) -> Any:
    """Pads to multiples of 8 what is not one, multiplies, and copies the result out of its padding."""
    *addends, left, right = tensors
    columns = right.shape[-1]
    more_depth, more_columns = -left.shape[-1] % 8, -columns % 8
    left = F.pad(left, (0, more_depth)) if more_depth else left
    right = F.pad(right, (0, more_columns, 0, more_depth)) if more_depth or more_columns else right
    if not addends:
        return (left @ right)[..., :columns].contiguous()
    addend = F.pad(addends[0], (0, more_columns)) if more_columns else addends[0]
    return (torch.addmm if left.ndim == 2 else torch.baddbmm)(addend, left, right)[..., :columns].contiguous()


def case(op: str, dtype: str, layout: str, spec: list[int]) -> Case:
    batch, rows, columns, depth = spec
    stack, stored = (batch,) * (batch > 1), dtype.replace("tf32", "float32")
    labels = {"op": op, "dtype": dtype, "case": "x".join(map(str, spec))}
    operands = (Operand((columns,), stored),) * (op == "addmm")
    operands += (Operand((*stack, rows, depth), stored), Operand((*stack, depth, columns), stored))
    name, precision = {"mm": "bmm", "addmm": "baddbmm"}[op] if stack else op, "tf32" if dtype == "tf32" else "ieee"
    ours = functools.partial(getattr(numba_gems, name), precision=precision)
    others: dict[str, Callable[..., Any]] = {}
    if "16" in dtype and (columns % 8 or depth % 8):
        others["padded torch"] = _padded_by_hand
    elif op == "addmm" and dtype == "float16":
        others["ours, no addend"] = lambda _, left, right: numba_gems.matmul(left, right)
        others |= {f"ours, {kind}": functools.partial(ours, activation=kind) for kind in ACTIVATIONS}
    return Case(
        labels | ({} if "16" in dtype else {"group": dtype}),
        operands,
        ours,
        getattr(torch, name),
        check=within(TOLERANCES[dtype]),
        flops=2 * batch * rows * columns * depth,
        tf32=dtype == "tf32",
        forced={"mma.sync": "mma"} if op == "mm" and "16" in dtype and spec == [1, 4096, 4096, 4096] else {},
        others=others,
        cupy=(lambda left, right: left @ right) if op == "mm" and dtype not in ("bfloat16", "tf32") else None,
    )
