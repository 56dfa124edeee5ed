"""The `host` suite: what a warm call costs the CPU."""

import contextlib
import functools
import statistics
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
import torch.nn.functional as F

import numba_gems
import numba_gems.torch

from .case import Row

TURNS, BATCH = 15, 100  # a batch is too small to keep the GPU busy
# The most time that ours may take, as a multiple of torch's.
ONE_KERNEL, MORE_KERNELS, ROUTED, GRADIENTS = 0.75, 1.1, 0.95, 1.3


class Pair(NamedTuple):
    row: Row
    ours: Callable[[], object]
    theirs: Callable[[], object]


def _small_calls() -> list[tuple[str, Callable[..., object], tuple[torch.Tensor | int, ...]]]:
    """The name of our function, torch's, and the arguments."""
    image = torch.randn(1, 4, 8, 8, device="cuda").half()
    matrix, deep, ragged = (torch.randn(size, device="cuda").half() for size in ((64, 64), (64, 8192), (256, 8191)))
    wide = torch.randn(64, 64, 8, 8, device="cuda").half().contiguous(memory_format=torch.channels_last)
    pooled, indices = F.max_pool2d_with_indices(image, 2)
    backward = torch.ops.aten.max_pool2d_with_indices_backward
    return [
        ("max_pool2d", F.max_pool2d, (image, 3, 2, 1)),
        ("max_pool2d_with_indices", F.max_pool2d_with_indices, (image, 3, 2, 1)),
        ("max_pool2d_backward", lambda g, x, i, k: backward(g, x, k, k, 0, 1, False, i), (pooled, image, indices, 2)),
        ("max_unpool2d", F.max_unpool2d, (pooled, indices, 2)),
        ("repeat_interleave", torch.repeat_interleave, (image, 3)),
        ("conv2d", F.conv2d, (image, image[:, :, :3, :3].contiguous())),
        ("conv2d", F.conv2d, (wide, wide[:, :, :3, :3].contiguous(memory_format=torch.channels_last))),
        ("mm", torch.mm, (matrix, matrix)),
        ("mm", torch.mm, (deep, deep.T)),  # split
        ("mm", torch.mm, (ragged, ragged.T)),  # padded and split
        ("addmm", torch.addmm, (matrix[0], matrix, matrix)),
        ("linear", F.linear, (matrix, matrix, matrix[0])),
    ]


def _requiring_gradients(argument: torch.Tensor | int) -> torch.Tensor | int:
    if isinstance(argument, torch.Tensor):
        return argument.detach().requires_grad_(argument.is_floating_point())
    return argument


def pairs() -> Iterator[Pair]:
    import cupy

    for name, theirs, arguments in _small_calls():
        ours = getattr(numba_gems, name)
        kernels = len(numba_gems.explain(ours, *arguments).kernels)
        direct = ONE_KERNEL if kernels == 1 else MORE_KERNELS
        as_cupy = [cupy.from_dlpack(each) if torch.is_tensor(each) else each for each in arguments]
        tracked = list(map(_requiring_gradients, arguments))
        ways = {
            "torch": (direct, ours, arguments, arguments),
            "cupy": (direct, ours, as_cupy, arguments),
            "routed": (max(direct, ROUTED), theirs, arguments, arguments),
            "gradients": (GRADIENTS, ours, tracked, tracked),
        }
        for way, (most, function, given, torchs) in ways.items():
            row: Row = {"op": name, "group": way, "kernels": kernels, "most": most}
            yield Pair(row, functools.partial(function, *given), functools.partial(theirs, *torchs))


def batch_us(call: Callable[[], object], is_routed: bool = False) -> float:
    with numba_gems.torch.enable() if is_routed else contextlib.nullcontext():
        call()
        torch.cuda.synchronize()
        began = time.perf_counter()
        for _ in range(BATCH):
            call()
        return (time.perf_counter() - began) / BATCH * 1e6


def measured(pair: Pair) -> Row:
    """The medians of batches that take turns."""
    turns = [(batch_us(pair.ours, pair.row["group"] == "routed"), batch_us(pair.theirs)) for _ in range(TURNS)]
    ours, theirs = map(statistics.median, zip(*turns, strict=True))
    return pair.row | {"ours us": ours, "torch us": theirs}


def warm_calls() -> list[Row]:
    return list(map(measured, pairs()))
