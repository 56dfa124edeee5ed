"""Times `numba_gems.ndimage` and `numba_gems.signal` beside `cupyx.scipy`, on CuPy arrays.

A suite is a module of this package with a function `cases()`. cupyx cannot be captured in a graph, so all calls
are eager. They are queued while the device spins, which keeps the host's time out unless a call waits.
"""

from __future__ import annotations

import functools
import importlib
import math
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

import numba_gems

from . import timing
from .case import Function, Row, Shape, by
from .prepare import described

if TYPE_CHECKING:
    from cupy import ndarray

SUITES = ["box_filters", "linear_filters", "signals"]
IMAGE, VOLUME, SIGNAL = (4096, 4096), (128, 512, 512), (16_000_000,)
_MOST_INPUTS = 3  # to rotate among; each is larger than half of an H100's L2 cache


@dataclass(frozen=True)
class FilterCase:
    """The functions take the input, and then a device copy of each of `weights`."""

    op: str
    case: str
    shape: Shape
    dtype: str
    ours: Function
    peers: dict[str, Function]  # cupyx's ways; the fastest is the column "cupyx", and the first gives the result
    weights: tuple[np.ndarray, ...] = ()
    layout: str = "C"  # or "F"
    variants: dict[str, Function] = field(default_factory=dict)  # further columns: other calls of ours
    tolerance: float = 1e-4  # as a fraction of the largest element; integers may be off by `steps`
    steps: int = 0

    @property
    def labels(self) -> Row:
        return {"op": self.op, "dtype": self.dtype, "layout": self.layout, "case": f"{by(self.shape)} {self.case}"}


def in_cupyx(name: str, *args: object, **kwargs: object) -> Function:
    """A function such as "ndimage.correlate", with these arguments after the arrays."""
    module, function = name.split(".")
    return lambda *arrays: getattr(importlib.import_module(f"cupyx.scipy.{module}"), function)(*arrays, *args, **kwargs)


@functools.lru_cache(2)
def _inputs(shape: Shape, dtype: str, layout: str) -> list[ndarray]:
    import cupy
    import torch

    def random() -> ndarray:  # by torch, whose kernels need no compiling
        size, kind = math.prod(shape), getattr(torch, dtype)
        values = torch.rand(size, dtype=kind if kind.is_complex else None, device="cuda")
        values = values.to(kind) if kind.is_floating_point or kind.is_complex else (values * 250).int().to(kind)
        return cupy.from_dlpack(values).reshape(shape, order=layout)

    return [random() for _ in range(_MOST_INPUTS)]


def _operands(case: FilterCase) -> list[tuple[ndarray, ...]]:
    import cupy

    weights = [cupy.asarray(each) for each in case.weights]
    return [(input, *weights) for input in _inputs(case.shape, case.dtype, case.layout)]


def _with_peak_mb(function: Function, operands: tuple[ndarray, ...]) -> tuple[ndarray, float]:
    import cupy

    pool = cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(pool.malloc):
        result = function(*operands)
    result, peak = result.copy(order="K"), pool.total_bytes() / 1e6
    pool.free_all_blocks()  # or a suite's pools would fill the GPU before they are collected
    return result, peak


def _mismatch(case: FilterCase, ours: ndarray, theirs: ndarray) -> Row:
    import torch

    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return {"error": f"gives {ours.dtype}{ours.shape}, and cupyx {theirs.dtype}{theirs.shape}"}
    a, b = (torch.from_dlpack(x).to(torch.complex128 if x.dtype.kind == "c" else torch.float64) for x in (ours, theirs))
    error = (a - b).abs().max().item()
    allowed = case.steps if ours.dtype.kind in "biu" else case.tolerance * b.abs().max().item()
    return {} if error <= allowed else {"error": f"differs from cupyx by {error:.1e}"}


def measure(case: FilterCase, with_cupyx: bool = True) -> Row:
    sets, peers = _operands(case), case.peers if with_cupyx else {}
    ours, peak = _with_peak_mb(case.ours, sets[0])
    row: Row = {"ours peak MB": peak}
    for name, peer in peers.items():
        theirs, row[f"{name} peak MB"] = _with_peak_mb(peer, sets[0])
        row |= _mismatch(case, ours, theirs) if name == next(iter(peers)) else {}
    for variant in case.variants.values():
        variant(*sets[0])
    functions = {"ours": case.ours, **peers, **case.variants}
    calls: dict[str, timing.Calls] = {
        name: [functools.partial(f, *operands) for operands in sets] for name, f in functions.items()
    }
    calls["floor"] = timing.floor_calls(sets[0][0].nbytes + ours.nbytes, len(sets))
    times = dict(zip(calls, timing.queued_us(list(calls.values())), strict=True))
    if peers:
        times["cupyx"] = min(times[name] for name in peers)
    return {f"{name} us": us for name, us in times.items()} | row


def measured(suite: str, match: str = "", with_cupyx: bool = True, deadline: float = math.inf) -> Iterator[Row]:
    """A case that fails gets an "error", and the run goes on."""
    cases: list[FilterCase] = list(importlib.import_module(f".{suite}", __package__).cases())
    cases = [case for case in cases if re.search(match, "{op} {dtype} {layout} {case}".format(**case.labels))]

    def rehearse() -> None:
        for case in cases:
            for function in (case.ours, *case.variants.values()):
                function(*_operands(case)[0])

    numba_gems.precompile(rehearse)
    for case in cases:
        if time.monotonic() > deadline:
            return
        try:
            yield case.labels | measure(case, with_cupyx)
        except Exception as error:
            yield case.labels | {"error": described(error)}
