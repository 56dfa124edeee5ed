"""Clocks for the device and the host."""

import functools
import itertools
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch

Calls = Sequence[Callable[[], Any]]
REPLAYS = 7
ROTATED_BYTES = 200_000_000  # four times an H100's L2 cache


def copies(input_bytes: int, moved_bytes: int) -> int:
    """How many sets of inputs to rotate among, so that none is still in the L2 cache when its turn comes."""
    return 1 if moved_bytes > 10 * ROTATED_BYTES else max(2, min(64, ROTATED_BYTES // max(input_bytes, 1) + 1))


def _medians_us(works: Sequence[Callable[[], Any]]) -> list[float]:
    """They take turns, because the GPU's clock falls as it heats, which would favour whichever came first."""
    turns = [*works] * (1 + REPLAYS)
    events = [torch.cuda.Event(enable_timing=True) for _ in range(len(turns) + 1)]
    events[0].record()
    for work, event in zip(turns, events[1:], strict=True):
        work()
        event.record()
    events[-1].synchronize()
    times = [1e3 * start.elapsed_time(end) for start, end in itertools.pairwise(events)][len(works) :]
    return [statistics.median(times[i :: len(works)]) for i in range(len(works))]


def _captured(calls: Calls) -> tuple[Any, list[Any]]:
    """One CUDA graph of them all, and their results, which are kept so that they rotate too."""
    calls[0]()
    graph, stream = torch.cuda.CUDAGraph(), _capture_stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        graph.capture_begin()
        try:
            return graph, [call() for call in calls]
        finally:
            graph.capture_end()


def compared_us(peers: Sequence[Calls]) -> list[float]:
    """For each peer, the device's microseconds a call."""
    graphs = list(map(_captured, peers))
    totals = _medians_us([graph.replay for graph, _ in graphs])
    del graphs
    if torch.cuda.memory_reserved() > torch.cuda.get_device_properties().total_memory // 4:
        torch.cuda.empty_cache()
    return [total / len(calls) for total, calls in zip(totals, peers, strict=True)]


def device_us(calls: Calls) -> float:
    return compared_us([calls])[0]


@functools.cache
def _capture_stream() -> Any:
    return torch.cuda.Stream()


def eager_us(calls: Calls) -> float:
    """For calls that cannot be captured. On a small problem this is their host time."""
    return _medians_us([lambda: [call() is None for call in calls]])[0] / len(calls)


def floor_us(moved_bytes: int, sets: int) -> float:
    """The time of an elementwise kernel that moves as many bytes, half in and half out."""
    blocks = [torch.empty(max(moved_bytes // 32, 1) * 4, device="cuda").normal_() for _ in range(sets)]
    return device_us([block.neg for block in blocks])


def host_us(calls: Calls, count: int = 200) -> list[float]:
    """For each call, the median over batches too small to keep the GPU busy. The calls take turns."""
    batches = []
    for call in [*calls] * (4 * REPLAYS):
        torch.cuda.synchronize()
        began = time.perf_counter()
        for _ in range(count):
            call()
        batches.append((time.perf_counter() - began) / count * 1e6)
    return [statistics.median(batches[i :: len(calls)]) for i in range(len(calls))]


def peak_bytes(call: Callable[[], Any]) -> int:
    """The most device memory that `call` holds through torch, its result included."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    call()
    return torch.cuda.max_memory_allocated() - before
