"""The benchmarks' workloads as calls. They are read from their files, since the benchmarks' code needs torch."""

import itertools
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .calls import Call, Counts, Operand, windows

FOLDER = Path(__file__).parents[2] / "benchmarks"


def _conv(op: str, dtype: str, layout: str, spec: dict[str, Any], precision: str) -> Call:
    shape, filters = tuple(spec["input"]), tuple(spec["weight"])
    sliding = spec.get("stride", 1), spec.get("padding", 0), spec.get("dilation", 1)
    groups, sizes = spec.get("groups", 1), windows(shape[2:], filters[2:], *sliding)
    x, w, y = (Operand(each, dtype, layout) for each in (shape, filters, (shape[0], filters[0], *sizes)))
    if op == "unfold":
        return Call(op, x, filters[2:], *sliding[::-1])
    if op == "fold":
        columns = Operand((shape[0], math.prod(filters[1:]), math.prod(sizes)), dtype)
        return Call(op, columns, shape[2:], filters[2:], *sliding[::-1])
    if op == "conv2d_fused":
        return Call("conv2d", x, w, Operand(filters[:1], dtype), *sliding, residual=y, activation="relu")
    if "transpose" in op:
        return Call(op, x, w, None, *sliding[:2], 0, groups, sliding[2], precision=precision)
    arrays = (shape, w, y) if op.endswith("input") else (x, filters, y) if op.endswith("weight") else (x, w, None)
    return Call(op, *arrays, *sliding, groups, precision=precision)


def _pool(op: str, dtype: str, layout: str, spec: dict[str, Any]) -> Call:
    shape, ceil_mode = tuple(spec["input"]), spec.get("ceil_mode", False)
    window = spec["kernel_size"], spec["stride"], spec["padding"], spec.get("dilation", 1)
    pooled = *shape[:2], *windows(shape[2:], *window, ceil_mode=ceil_mode)
    x, y, indices = Operand(shape, dtype, layout), Operand(pooled, dtype, layout), Operand(pooled, "int64", layout)
    if "unpool" in op:
        return Call(op, y, indices, *window[:3], shape[2:])
    if "avg" in op:
        return Call(op, *((y, x) if "backward" in op else (x,)), *window[:3], ceil_mode)
    return Call(op, *((y, x, indices) if "backward" in op else (x,)), *window, ceil_mode)


def _repeat(op: str, dtype: str, spec: dict[str, Any]) -> Call:
    repeats, dim = spec["repeats"], spec.get("dim")
    if isinstance(repeats, str):  # a plan depends only on their mean
        repeats = Counts(spec["input"][dim or 0], 15 if repeats.startswith("uniform") else 101, dtype)
    if spec.get("repeats_only"):
        return Call(op, repeats)
    return Call(op, Operand(tuple(spec["input"]), dtype), repeats, dim)


def _gemm(op: str, dtype: str, layout: str, spec: list[int], precision: str) -> Call:
    batch, m, n, k = spec
    stack = (batch,) * (batch > 1)
    left, right = ("transposed" if letter == "t" else "contiguous" for letter in layout.replace("contiguous", "nn"))
    operands = [Operand((n,), dtype), Operand((*stack, m, k), dtype, left), Operand((*stack, k, n), dtype, right)]
    name = {"mm": "bmm", "addmm": "baddbmm"}[op] if stack else op
    return Call(name, *operands[op == "mm" :], precision=precision)


def _call(op: str, dtype: str, layout: str, spec: Any) -> Call:
    dtype, precision, *_ = ["float32", dtype] if dtype in ("tf32", "bf16x6") else [*dtype.split(), "ieee"]
    if isinstance(spec, list):
        return _gemm(op, dtype, layout, spec, precision)
    op = op.replace("{N}", str(len(spec["input"]) - 2))
    if "weight" in spec:
        return _conv(op, dtype, layout, spec, precision)
    return _pool(op, dtype, layout, spec) if "pool" in op else _repeat(op, dtype, spec)


def calls() -> Iterator[Call]:
    suites = json.loads((FOLDER / "workloads.json").read_text())
    for suite in suites.values():
        specs = suite.get("cases") or suites[suite["cases_of"]]["cases"]
        specs = [spec for spec in specs if "taps" not in suite or spec["weight"][2:] == suite["taps"]]
        rows = itertools.product(suite["ops"], suite["dtypes"], suite.get("layouts", ["contiguous"]), specs)
        yield from itertools.starmap(_call, rows)
    for _network, *row in json.loads((FOLDER / "survey.json").read_text()):
        yield _call(*row)
