"""Times a model's step in several columns. Each has a process of its own, so that they compile side by side."""

import contextlib
import copy
import functools
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from typing import Any

import torch

import numba_gems.torch
from numba_gems.torch.compiler import backend

from . import models
from .case import Row, Tensors
from .prepare import described

COLUMNS: dict[str, tuple[object, str] | None] = {  # torch.compile's backend and mode
    "torch": None,
    "enable": None,
    "inductor": ("inductor", "default"),
    "backend": (backend, "default"),
    "inductor-graphs": ("inductor", "reduce-overhead"),
    "backend-graphs": (backend, "reduce-overhead"),
}
TURNS, TURN_SECONDS = 5, 0.06
MOST_ERROR = 1.5  # times torch's own
_CACHES = "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "NUMBA_GEMS_CACHE_DIR"


def _seconds(call: Callable[[], object], count: int = 1) -> float:
    torch.cuda.synchronize()
    began = time.perf_counter()
    for _ in range(count):
        call()
    torch.cuda.synchronize()
    return (time.perf_counter() - began) / count


def _error(found: Tensors, exact: Tensors) -> float:
    """In the Euclidean norm over all of them, relative to that of `exact`."""
    differences = [a - b for a, b in zip(found, exact, strict=True)]
    return float(torch.nn.utils.get_total_norm(differences) / torch.nn.utils.get_total_norm(exact))


class Column:
    """One way to run one model."""

    def __init__(self, model: str, name: str) -> None:
        self.name, self.workload = name, models.workload(model)
        self.forward = self.workload.model
        if compiler := COLUMNS[name]:
            self.forward = torch.compile(self.forward, backend=compiler[0], mode=compiler[1])

    def step(self) -> Tensors:
        torch.compiler.cudagraph_mark_step_begin()
        return self.workload.step(self.forward)

    def warm_up(self) -> Row:
        first = _seconds(self.step)
        self.workload.model.zero_grad()
        torch.cuda.reset_peak_memory_stats()
        _seconds(self.step, 3)  # in which reduce-overhead records its graphs
        row = {"first step s": first, "peak MB": torch.cuda.max_memory_allocated() / 1e6}
        row["rounding %"] = 100 * _error(self.step(), self._in_float32())
        torch.cuda.empty_cache()
        return row

    def _in_float32(self) -> Tensors:
        exact = copy.deepcopy(self.workload)
        exact.model.float()
        exact.inputs = [each.float() if each.is_floating_point() else each for each in exact.inputs]
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False), numba_gems.torch.enable(include=[]):
            return exact.step(exactly=True)

    def turn_us(self) -> float:
        return 1e6 * _seconds(self.step, max(3, int(TURN_SECONDS / _seconds(self.step))))

    def kernels_us(self) -> dict[str, tuple[float, int]]:
        """The time and the launches of each kernel in a step. Profiling slows later launches."""
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            _seconds(self.step)
        events = sorted(profile.key_averages(), key=lambda event: -event.self_device_time_total)
        return {each.key: (each.self_device_time_total, each.count) for each in events if each.self_device_time_total}


_column = functools.cache(Column)


def _ask(model: str, name: str, method: str) -> object:
    column = _column(model, name)
    with numba_gems.torch.enable() if name == "enable" else contextlib.nullcontext():  # opening it takes a millisecond
        return getattr(column, method)()


def _configure(cache: str | None, cudnn_benchmark: bool) -> None:
    torch.backends.cudnn.benchmark = cudnn_benchmark
    if cache:
        os.environ.update({variable: f"{cache}/{variable}" for variable in _CACHES})


class Comparison(contextlib.ExitStack):
    """The columns of one model. They begin to compile at once, with empty caches if `cold`."""

    def __init__(self, model: str, columns: Sequence[str], cold: bool, cudnn_benchmark: bool) -> None:
        super().__init__()
        self.model, self.processes = model, {}
        for name in columns:
            cache = self.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)) if cold else None
            process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _configure, (cache, cudnn_benchmark))
            self.processes[name] = self.enter_context(process)
        self.warming = {name: self.ask(name, "warm_up") for name in columns}

    def ask(self, name: str, method: str) -> Future[Any]:
        """Calls a method of that `Column`, in its process."""
        return self.processes[name].submit(_ask, self.model, name, method)

    def rows(self, with_kernels: bool = False) -> list[Row]:
        """The columns take turns, because a step's time follows the host's load and the GPU's heat."""
        rows: dict[str, Row] = {name: {"op": self.model, "case": name} for name in self.warming}
        for name, warming in self.warming.items():
            try:
                rows[name] |= warming.result()
            except Exception as error:
                rows[name]["error"] = described(error)
        ready = [name for name in rows if "error" not in rows[name]]
        turns = [[self.ask(name, "turn_us").result() for name in ready] for _ in range(TURNS)]
        for name, times in zip(ready, zip(*turns, strict=True), strict=True):
            rows[name]["ms"] = statistics.median(times) / 1e3
            if "torch" in ready and not rows[name]["rounding %"] <= MOST_ERROR * rows["torch"]["rounding %"]:
                rows[name]["error"] = f"over {MOST_ERROR} times as far from float32 as torch is"
            if with_kernels:
                rows[name]["kernels us"] = self.ask(name, "kernels_us").result()
        return list(rows.values())


def compare(
    names: Sequence[str], columns: Sequence[str], cold: bool, cudnn_benchmark: bool, with_kernels: bool
) -> Iterator[list[Row]]:
    """The rows of each model. As many compile together as there are cores for, and none is timed meanwhile."""
    together = max(1, len(os.sched_getaffinity(0)) // len(columns))
    for start in range(0, len(names), together):
        with contextlib.ExitStack() as stack:
            some = [Comparison(name, columns, cold, cudnn_benchmark) for name in names[start : start + together]]
            for comparison in map(stack.enter_context, some):
                for warming in comparison.warming.values():
                    warming.exception()
            yield from (comparison.rows(with_kernels) for comparison in some)
