"""Cases of repeat_interleave and its gradient."""

import math
from typing import NotRequired, TypedDict

import numpy as np
import torch

import numba_gems

from .case import TOLERANCES, Case, Operand, Row, Shape, by
from .internals import repeat_backward


class Spec(TypedDict):
    input: list[int]
    repeats: int | str  # one count, or a description of an array of them
    dim: NotRequired[int]
    repeats_only: NotRequired[bool]


def _counts(description: str, length: int) -> np.ndarray:
    if description.startswith("uniform"):
        low, high = map(int, description.split()[1].split(".."))
        return np.random.default_rng(0).integers(low, high + 1, length)
    counts = np.ones(length, np.int64)
    counts[length // 2] = int(description.split()[-1])
    return counts


def _backward(labels: Row, shape: Shape, repeats: int | str, dim: int | None) -> Case:
    """torch's side is what its autograd runs: a sum for one count, and `index_add_` for an array of them."""
    shape, dim, dtype = (math.prod(shape),) if dim is None else shape, dim or 0, labels["dtype"]
    outer, length, inner = math.prod(shape[:dim]), shape[dim], math.prod(shape[dim + 1 :])
    if isinstance(repeats, int):
        return Case(
            labels,
            (Operand((outer, length * repeats, inner), dtype),),
            repeat_backward,
            lambda gradient: ((gradient, None), (length,)),
            lambda gradient: gradient.view(outer, length, repeats, inner).sum(2),
            tolerance=TOLERANCES[dtype],
            with_inductor=True,
        )
    counts = _counts(repeats, length)
    sources = np.repeat(np.arange(length), counts)
    return Case(
        labels,
        (
            Operand((outer, len(sources), inner), dtype),
            *(Operand(a.shape, "int64", values=a) for a in (counts, sources)),
        ),
        repeat_backward,
        lambda gradient, counts, _: ((gradient, counts), (length,)),
        lambda gradient, _, sources: gradient.new_zeros(outer, length, inner).index_add_(1, sources, gradient),
        tolerance=TOLERANCES[dtype],
        unread=(2,),
        with_inductor=True,
    )


def case(op: str, dtype: str, layout: str, spec: Spec) -> Case:
    shape, repeats, dim = tuple(spec["input"]), spec["repeats"], spec.get("dim")
    described = f"{by(shape)} by {repeats}" + f" dim {dim}" * (dim is not None)
    labels = {"op": op, "dtype": dtype, "layout": layout, "case": described}
    if op.endswith("backward"):
        return _backward(labels, shape, repeats, dim)
    if isinstance(repeats, int):
        return Case(
            labels,
            (Operand(shape, dtype, layout),),
            numba_gems.repeat_interleave,
            lambda input: (input, repeats, dim),
            lambda input: torch.repeat_interleave(input, repeats, dim),
            with_inductor=True,
            cupy=(lambda input: input.repeat(repeats, dim)) if dtype != "bfloat16" else None,
        )

    counts = _counts(repeats, shape[dim or 0]).astype("int32" if dtype == "int32" else "int64")
    inputs = () if spec.get("repeats_only") else (Operand(shape, dtype, layout),)
    options: dict[str, object] = {"output_size": int(counts.sum())} | ({"dim": dim} if inputs else {})

    def with_cupy(*arrays: object) -> object:
        import cupy

        return cupy.repeat(arrays[0] if inputs else cupy.arange(len(counts), dtype=dtype), arrays[-1], dim)

    return Case(
        labels,
        (*inputs, Operand(counts.shape, counts.dtype.name, values=counts)),
        numba_gems.repeat_interleave,
        lambda *tensors: tensors,
        lambda *tensors: torch.repeat_interleave(*tensors, **options),
        keywords=options,
        with_inductor=True,
        cupy=with_cupy,
    )
