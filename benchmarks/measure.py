"""Checks and times one case."""

import contextlib
import functools
import re
from collections.abc import Sequence

import torch

import numba_gems

from . import timing
from .case import Case, Function, Row, Tensors, relative_error
from .prepare import Prepared, described, inductor

_CANDIDATES_AT_ONCE = 8  # each graph holds its own results and workspace


def _results(returned: object) -> Tensors:
    return [each for each in (returned if isinstance(returned, tuple) else (returned,)) if each is not None]


def _bound(function: Function, sets: Sequence[Tensors]) -> timing.Calls:
    return [functools.partial(function, *tensors) for tensors in sets]


def _mismatch(case: Case, tensors: Tensors, ours: Tensors, theirs: Tensors) -> Row:
    """Where torch disagrees, its result for contiguous float64 operands decides. It sums some 16-bit gradients in
    16 bits, and in 2.11 its channels-last gradient of padded average pooling is wrong.
    """
    if relative_error(ours, theirs) <= case.tolerance:
        return {}
    doubled = (each.double() if each.is_floating_point() else each for each in tensors)
    exact = case.torch(*(each.clone(memory_format=torch.contiguous_format) for each in doubled))
    error = relative_error(ours, _results(exact))
    return {} if error <= case.tolerance else {"error": f"differs from torch by {error:.1e} of the largest element"}


def _checked(case: Case, ours: Function) -> tuple[Row, list[Tensors], int]:
    """Runs both sides once. Returns what that shows, sets of inputs to time, and the bytes that a call must move."""
    first = case.tensors()
    mine, my_peak = timing.with_peak_bytes(lambda: _results(ours(*first)))
    theirs, their_peak = timing.with_peak_bytes(lambda: _results(case.torch(*first)))
    row = {} if case.flops else {"ours peak MB": my_peak / 1e6, "torch peak MB": their_peak / 1e6}
    moved = sum(each.nbytes for each in [*mine, *(t for i, t in enumerate(first) if i not in case.unread)])
    copies = (
        [t if i in case.unread else t.clone() for i, t in enumerate(first)] for _ in range(1, timing.copies(moved))
    )
    return row | _mismatch(case, first, mine, theirs), [first, *copies], moved


def _cupy_columns(function: Function, sets: list[Tensors]) -> Row:
    import cupy

    arrays = [[cupy.from_dlpack(tensor) for tensor in tensors] for tensors in sets[:8]]
    pool = cupy.get_default_memory_pool()
    torch.cuda.empty_cache()
    try:
        function(*arrays[0])
        peak = pool.total_bytes() / 1e6
        return {"cupy peak MB": peak, "cupy us": timing.eager_us(_bound(function, arrays), timing.REPLAYS_US)}
    except cupy.cuda.memory.OutOfMemoryError:
        return {}
    finally:
        pool.free_all_blocks()


def _candidate_rows(prepared: Prepared, sets: list[Tensors]) -> list[Row]:
    rows = []
    for start in range(0, len(prepared.candidates), _CANDIDATES_AT_ONCE):
        some = prepared.candidates[start : start + _CANDIDATES_AT_ONCE]
        peers = [_bound(functools.partial(prepared.case.ours, config=each.config), sets) for each in some]
        for calls in peers:
            calls[0]()
        for each, us in zip(some, timing.apart_us(peers), strict=True):
            rows.append({"config": each.name, "estimate us": round(each.estimate_us, 2), "us": round(us, 2)})
        timing.release_memory()
    return rows


def _measured(prepared: Prepared) -> Row:
    case, untuned = prepared.case, prepared.untuned
    case.set_torch_precision()
    # Naming the config keeps an untuned case from finding a winner that an earlier run stored.
    keywords: dict[str, object] = {"config": untuned.config} if untuned and not case.is_tuned else {}
    ours = functools.partial(case.ours, **keywords)
    peers = case.peers | ({"Inductor": inductor(case)} if case.with_inductor else {})
    extras = {name: functools.partial(case.ours, **variant) for name, variant in case.variants.items()}
    extras |= {name: functools.partial(case.ours, config=each.config) for name, each in prepared.columns.items()}
    functions: dict[str, Function] = {"ours": ours, "torch": case.torch}
    with numba_gems.autotune() if case.is_tuned else contextlib.nullcontext():
        row, sets, moved = _checked(case, ours)
        for name, function in (peers | case.others | extras).items():
            try:
                function(*sets[0])
                functions[name] = function
            except Exception as error:  # a peer need not support every case
                row[f"no {name}"] = described(error)
    calls = {name: _bound(function, sets) for name, function in functions.items()}
    calls["floor"] = timing.floor_calls(moved, len(sets))
    times = dict(zip(calls, timing.apart_us(list(calls.values())), strict=True))
    if peers:
        times["best peer"] = min(times[name] for name in ["torch", *peers] if name in times)
    times["roofline"] = max(times["floor"], case.flops and case.flops / timing.peak_flops_per_us(case.problem.dtype))
    row = {f"{name} us": us for name, us in times.items()} | row

    args, kwargs = case.bound(sets[0], keywords)
    plan = numba_gems.explain(case.function, *args, **kwargs)
    row["config"] = str(plan.config) if untuned else plan.algorithm
    if case.flops:
        row |= {"TFLOP/s": case.flops / times["ours"] / 1e6, "workspace MB": plan.workspace_bytes / 1e6}
        row |= {
            f"{name} MB": each.workspace_bytes / 1e6 for name, each in prepared.columns.items() if name in case.forced
        }
    if prepared.candidates:
        row["candidates"] = _candidate_rows(prepared, sets)
    return row | (_cupy_columns(case.cupy, sets) if case.cupy else {})


def measure(prepared: Prepared) -> Row:
    """A case that fails gets an "error", and the run goes on."""
    if "error" in prepared.row:
        return prepared.row
    try:
        return prepared.row | _measured(prepared)
    except Exception as error:
        return prepared.row | {"error": described(error)}


def transform_in_cudnn(case: Case) -> str:
    """The name of torch's Winograd or FFT kernel for this case, if it runs one. Profiling slows later launches."""
    case.set_torch_precision()
    tensors = case.tensors()
    with torch.profiler.profile() as profile:
        case.torch(*tensors)
        torch.cuda.synchronize()
    found = re.search(r"\w*(winograd|fft)\w*", " ".join(event.name for event in profile.events()), re.IGNORECASE)
    return found[0] if found else ""
