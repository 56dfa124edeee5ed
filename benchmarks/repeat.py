"""The repeat_interleave suites."""

from typing import Any

import numpy as np
import torch

import numba_gems

from .case import Case, Operand


def _counts(description: str, length: int) -> np.ndarray:
    if description.startswith("uniform"):
        low, high = map(int, description.split()[1].split(".."))
        return np.random.default_rng(0).integers(low, high + 1, length)
    counts = np.ones(length, np.int64)
    counts[length // 2] = int(description.split()[-1])
    return counts


def case(op: str, dtype: str, layout: str, spec: dict[str, Any]) -> Case:
    shape, repeats, dim = tuple(spec["input"]), spec["repeats"], spec.get("dim")
    labels = {
        "op": op,
        "dtype": dtype,
        "case": f"{'x'.join(map(str, shape))} by {repeats}" + f" dim {dim}" * (dim is not None),
    }
    if isinstance(repeats, int):
        return Case(
            labels,
            (Operand(shape, dtype),),
            lambda input: numba_gems.repeat_interleave(input, repeats, dim),
            lambda input: torch.repeat_interleave(input, repeats, dim),
            cupy=(lambda input: input.repeat(repeats, dim)) if dtype != "bfloat16" else None,
        )

    counts = _counts(repeats, shape[dim or 0])
    options: dict[str, Any] = {"output_size": int(counts.sum())} | ({} if spec.get("repeats_only") else {"dim": dim})
    inputs = () if spec.get("repeats_only") else (Operand(shape, dtype),)

    def with_cupy(*arrays: Any) -> Any:
        import cupy

        return cupy.repeat(arrays[0] if inputs else cupy.arange(len(counts), dtype=dtype), arrays[-1], dim)

    return Case(
        labels,
        (*inputs, Operand(counts.shape, dtype, values=counts.astype(dtype))),
        lambda *tensors: numba_gems.repeat_interleave(*tensors, **options),
        lambda *tensors: torch.repeat_interleave(*tensors, **options),
        cupy=with_cupy,
    )
