"""Checks and times one case."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

import numba_gems
from numba_gems.runtime import tuning

from . import timing
from .case import Case, Tensors
from .suites import alternatives, inspect

Row = dict[str, Any]


def as_tuple(returned: Any) -> Tensors:
    return returned if isinstance(returned, tuple) else (returned,)


def rotating_inputs(case: Case) -> tuple[list[Tensors], int]:
    """Check the result, and return sets of inputs to time and the bytes that one call must move."""
    first = case.tensors()
    results = as_tuple(case.ours(*first))
    case.check(results, as_tuple((case.oracle or case.torch)(*first)))
    read = sum(tensor.nbytes for i, tensor in enumerate(first) if i not in case.unread)
    moved = read + sum(result.nbytes for result in results)
    del results
    copies = timing.copies(read, moved) - 1
    return [first, *([t if i in case.unread else t.clone() for i, t in enumerate(first)] for _ in range(copies))], moved


def bound(function: Callable[..., Any], sets: Sequence[Tensors]) -> timing.Calls:
    return [functools.partial(function, *tensors) for tensors in sets]


def _cupy_columns(function: Callable[..., Any], sets: list[Tensors]) -> Row:
    import cupy

    arrays = [[cupy.from_dlpack(tensor) for tensor in tensors] for tensors in sets[:8]]
    pool = cupy.get_default_memory_pool()
    torch.cuda.empty_cache()
    try:
        function(*arrays[0])
        return {"cupy peak MB": pool.total_bytes() / 1e6, "cupy us": timing.eager_us(bound(function, arrays))}
    except cupy.cuda.memory.OutOfMemoryError:
        return {}
    finally:
        pool.free_all_blocks()


def measure(case: Case, with_cupy: bool) -> Row:
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = case.tf32
    row: Row = dict(case.labels)
    with numba_gems.autotune() if case.is_tuned else contextlib.nullcontext():
        sets, moved = rotating_inputs(case)
        call = inspect(case.ours, *sets[0])
        configs = alternatives(case, call.plan())
        chosen = tuning.planned(call)
        forced = {name: functools.partial(case.ours, config=c) for name, c in configs.items() if c != chosen.config}
        peers = {"ours": case.ours, "torch": case.torch, **forced, **case.others}
        times = dict(zip(peers, timing.compared_us([bound(peer, sets) for peer in peers.values()]), strict=True))
        row |= {f"{name} us": times.get(name, times["ours"]) for name in ["ours", "torch", *configs, *case.others]}
    if case.flops:
        row |= {
            "TFLOP/s": case.flops / row["ours us"] / 1e6,
            "config": str(chosen.config),
            "workspace MB": chosen.workspace_bytes / 1e6,
        }
        row |= {f"{name} MB": call.plan(configs[name]).workspace_bytes / 1e6 for name in case.forced if name in configs}
    else:
        row["floor us"] = timing.floor_us(moved, len(sets))
        for name, function in {"ours": case.ours, "torch": case.torch}.items():
            row[f"{name} peak MB"] = timing.peak_bytes(bound(function, sets)[0]) / 1e6
    if with_cupy and case.cupy:
        row |= _cupy_columns(case.cupy, sets)
    return row
