"""Checks and times one case."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from . import timing
from .case import Case, Tensors

Row = dict[str, Any]


def as_tuple(returned: Any) -> Tensors:
    return returned if isinstance(returned, tuple) else (returned,)


def rotating_inputs(case: Case) -> tuple[list[Tensors], int]:
    """Check the result, and return sets of inputs to time and the bytes that one call must move."""
    first = case.tensors()
    results = as_tuple(case.ours(*first))
    case.check(results, as_tuple(case.torch(*first)))
    read = sum(tensor.nbytes for i, tensor in enumerate(first) if i not in case.unread)
    moved = read + sum(result.nbytes for result in results)
    del results
    copies = timing.copies(read, moved) - 1
    return [first, *([t if i in case.unread else t.clone() for i, t in enumerate(first)] for _ in range(copies))], moved


def bound(function: Callable[..., Any], sets: list[Tensors]) -> timing.Calls:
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
    sets, moved = rotating_inputs(case)
    row: Row = dict(case.labels)
    for name, function in {"ours": case.ours, "torch": case.torch, **case.others}.items():
        row[f"{name} us"] = timing.device_us(bound(function, sets))
    row["floor us"] = timing.floor_us(moved, len(sets))
    for name, function in {"ours": case.ours, "torch": case.torch}.items():
        row[f"{name} peak MB"] = timing.peak_bytes(bound(function, sets)[0]) / 1e6
    if with_cupy and case.cupy:
        row |= _cupy_columns(case.cupy, sets)
    return row
