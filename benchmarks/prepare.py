"""Plans every case and compiles all that it will run, on all cores, before anything is timed."""

import contextlib
import multiprocessing
import os
import signal
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field

import torch
from torch import Tensor
from tqdm import tqdm

from . import internals, suites
from .case import Case, Function, Problem, Row
from .internals import Candidate, Gpu, Kernel, Planned


@dataclass
class Prepared:
    case: Case
    row: Row  # what is known before timing; with an "error" there is nothing to time
    untuned: Candidate | None = None
    columns: dict[str, Candidate] = field(default_factory=dict)  # timed beside our choice
    candidates: list[Candidate] = field(default_factory=list)  # timed for fitting the cost models
    kernels: set[Kernel] = field(default_factory=set)


class PlanningTooSlowError(Exception):
    pass


def described(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".splitlines()[0][:200]


@contextlib.contextmanager
def _cpu_limit(seconds: float) -> Iterator[None]:
    def stop(*_: object) -> None:
        raise PlanningTooSlowError(f"over {seconds} s")

    before = signal.signal(signal.SIGVTALRM, stop)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


def plan(case: Case, gpu: Gpu, candidates: int = 0, limit_s: float = 1) -> Prepared:
    row, began = case.labels | {"problem": case.problem}, time.thread_time()
    try:
        with _cpu_limit(limit_s):
            planned = Planned(case, gpu)
    except Exception as error:  # one case must not cost the run
        return Prepared(case, row | {"error": described(error)})
    row |= {"plan ms": 1e3 * (time.thread_time() - began), "launches": planned.launches}
    prepared = Prepared(case, row, next(iter(planned.candidates), None), candidates=planned.varied(candidates))
    for name, start in (({"untuned": ""} if case.is_tuned else {}) | case.forced).items():
        if found := next((each for each in planned.candidates if each.name.startswith(start)), None):
            prepared.columns[name] = found
    prepared.kernels = planned.kernels([*prepared.columns.values(), *prepared.candidates])
    for each in [planned, *(Planned(case, gpu, **keywords) for keywords in case.variants.values())]:
        prepared.kernels |= each.kernels(each.tried_in_tuning() if case.is_tuned else ())
    return prepared


def inductor(case: Case) -> Function:
    """torch's call, compiled. Inductor may pad a product's result, so that is made dense as ours is."""
    torch.compiler.reset()  # the cases share their code, which Dynamo compiles only so many times
    compiled = torch.compile(case.torch, dynamic=False, fullgraph=True)

    def dense(*tensors: Tensor) -> Tensor:
        return compiled(*tensors).contiguous()

    return dense if case.flops else compiled


def _fill_inductors_cache(problem: Problem) -> None:
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # or else each worker starts workers of its own
    with contextlib.suppress(Exception):  # measuring meets the error again, and records it
        case = suites.build(problem)
        case.set_torch_precision()
        inductor(case)(*case.tensors())
    torch.cuda.empty_cache()


def compile_ahead(prepared: Sequence[Prepared], gpu: Gpu) -> None:
    kernels = set().union(*(each.kernels for each in prepared))
    with tqdm(desc="compiling", total=len(kernels), leave=False, mininterval=5) as bar:
        internals.compile_on_all_cores(kernels, gpu, bar.update)
    if problems := [each.case.problem for each in prepared if each.case.with_inductor]:
        workers = min(len(problems), len(os.sched_getaffinity(0)), 16)
        with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
            for problem in problems:
                pool.submit(_fill_inductors_cache, problem)
