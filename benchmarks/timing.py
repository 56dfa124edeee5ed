"""Clocks for the device and the host."""

import functools
import itertools
import statistics
from collections.abc import Callable, Sequence
from typing import TypeVar

import torch

from . import case

Call = Callable[[], object]
Calls = Sequence[Call]
ResultT = TypeVar("ResultT")
REPLAYS = 7
ROTATED_BYTES = 200_000_000  # four times an H100's L2 cache
GRAPH_US = 3_000  # a graph holds fewer calls than there are inputs if they would take longer
REPLAYS_US = 14_000  # for all replays of a graph after its first
_HEAD_START_CYCLES = 100_000  # for each replay; about 50 us, which is more than the host needs to launch one


def copies(moved_bytes: int) -> int:
    """How many sets of inputs to rotate among, so that none is still in the L2 cache when its turn comes."""
    return 1 if moved_bytes > 10 * ROTATED_BYTES else max(2, min(64, ROTATED_BYTES // max(moved_bytes, 1) + 1))


def _times_us(works: Calls, head_start: int = 1) -> list[float]:
    """The device's time for each. With a head start the host queues them while the device spins, and leaves no gap."""
    events = [torch.cuda.Event(enable_timing=True) for _ in range(len(works) + 1)]
    if head_start:
        torch.cuda._sleep(_HEAD_START_CYCLES * len(events) * head_start)
    events[0].record()
    for work, event in zip(works, events[1:], strict=True):
        work()
        event.record()
    events[-1].synchronize()
    return [1e3 * start.elapsed_time(end) for start, end in itertools.pairwise(events)]


def _medians_us(works: Calls, budget_us: float, head_start: int = 1) -> list[float]:
    """They take turns, because the GPU's clock falls as it heats, which would favour whichever came first.

    A turn is two runs, of which the second counts. The first would find in the L2 cache what the peer before it left
    there: their common inputs, which is a gain, or results that are still to be written back, which is a loss.
    The very first run of each only warms up. If the budget allows no turn, the faster of two runs counts.
    """
    firsts = _times_us(works, head_start)
    for i, us in enumerate(firsts):
        if 2 * us > budget_us:  # a stall of the host would pass for a slow call
            firsts[i] = min(us, *_times_us([works[i]], head_start))
    # Each turn starts one further on, or another process's time slice would always fall on the same one.
    order = [(turn, (turn + i) % len(works)) for turn in range(1, REPLAYS + 1) for i in range(len(works))]
    turns = [i for turn, i in order if 2 * turn * firsts[i] <= budget_us]
    times: list[list[float]] = [[] for _ in works]
    runs = _times_us([works[i] for i in turns for _ in range(2)], head_start)
    for i, taken in zip(turns, runs[1::2], strict=True):
        times[i].append(taken)
    return [statistics.median(later or [first]) for first, later in zip(firsts, times, strict=True)]


@functools.cache
def _capture_stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()


def _captured(calls: Calls) -> Call:
    """Replays one CUDA graph of them all. Their results are kept, so that they rotate too."""
    graph, stream = torch.cuda.CUDAGraph(), _capture_stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        graph.capture_begin()
        try:
            results = [call() for call in calls]
        finally:
            graph.capture_end()
    return lambda: (graph.replay(), results)


@functools.cache
def _foreign_kernel() -> Call:
    """A small kernel of torch's. Ours overlap each other in a chain, which they cannot do in a model."""
    return torch.zeros(1024, device=case.DEVICE).neg_().neg_


def apart_us(peers: Sequence[Calls]) -> list[float]:
    """For each peer, the device's microseconds a call, with a foreign kernel between the calls and its time taken off.

    Every peer must have been called before, so that it has nothing left to compile or tune.
    """
    foreign = _foreign_kernel()
    rough = _times_us([calls[0] for calls in peers])
    peers = [calls[: max(1, int(GRAPH_US / max(us, 1)))] for calls, us in zip(peers, rough, strict=True)]
    counts = sorted({len(calls) for calls in peers})
    graphs = [_captured([foreign, *(each for call in calls for each in (call, foreign))]) for calls in peers]
    graphs += [_captured([foreign] * (count + 1)) for count in counts]
    totals = _medians_us(graphs, REPLAYS_US)
    foreign_us = dict(zip(counts, totals[len(peers) :], strict=True))
    return [(total - foreign_us[len(calls)]) / len(calls) for total, calls in zip(totals, peers, strict=False)]


def jobs_us(jobs: Calls, count: int) -> list[float]:
    """For each job of many kernels, the device's microseconds in a graph that runs it `count` times."""
    for job in jobs:
        job()
    totals = _medians_us([_captured([job] * count) for job in jobs], float("inf"))
    release_memory()
    return [total / count for total in totals]


def eager_us(calls: Calls, budget_us: float = float("inf")) -> float:
    """For calls that cannot be captured. On a small problem this is their host time."""
    return _medians_us([lambda: [call() is None for call in calls]], budget_us, head_start=False)[0] / len(calls)


def queued_us(peers: Sequence[Calls]) -> list[float]:
    """For each peer that cannot be captured, the device's microseconds a call. A slow one is called less often."""
    rough = _times_us([calls[0] for calls in peers])
    peers = [calls[: max(1, int(GRAPH_US / max(us, 1)))] for calls, us in zip(peers, rough, strict=True)]
    works = [functools.partial(lambda calls: [call() is None for call in calls], calls) for calls in peers]
    totals = _medians_us(works, REPLAYS_US, head_start=4 * max(map(len, peers)))
    return [total / len(calls) for total, calls in zip(totals, peers, strict=True)]


def floor_calls(moved_bytes: int, sets: int) -> Calls:
    """An elementwise kernel that moves as many bytes, half in and half out."""
    blocks = torch.empty(sets, max(moved_bytes // 1024, 1) * 128, device=case.DEVICE).normal_()
    blocks[0].neg()
    return [block.neg for block in blocks]


@functools.cache
def peak_flops_per_us(dtype: str) -> float:
    """That of torch's product of two large matrices. The caller sets torch's tf32 flag to suit `dtype`."""
    square = case.Operand((4096, 4096), case.storage_and_precision(dtype)[0]).random()
    product = functools.partial(torch.mm, square, square.T)
    product()
    return case.flops_per_term(dtype) * len(square) ** 3 / apart_us([[product]])[0]


def release_memory() -> None:
    """The pools of dead graphs are never reused, and torch cannot free them in the middle of a later capture."""
    if torch.cuda.memory_reserved() > torch.cuda.get_device_properties().total_memory // 4:
        torch.cuda.empty_cache()


def with_peak_bytes(call: Callable[[], ResultT]) -> tuple[ResultT, int]:
    """The result of `call`, and the most device memory that it holds through torch, that result included."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    return call(), torch.cuda.max_memory_allocated() - before
