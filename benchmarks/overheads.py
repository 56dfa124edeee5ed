"""The `host` suite: what a warm call costs the CPU."""

import functools
from collections.abc import Callable

import torch
import torch.nn.functional as F

import numba_gems

from . import timing
from .case import Row


def _small_calls() -> list[tuple[str, Callable[..., object], tuple[object, ...]]]:
    """The name of our function, torch's, and the arguments."""
    image = torch.randn(1, 4, 8, 8, device="cuda").half()
    matrix, deep, ragged = (torch.randn(size, device="cuda").half() for size in ((64, 64), (64, 8192), (256, 8191)))
    pooled, indices = F.max_pool2d_with_indices(image, 2)
    backward = torch.ops.aten.max_pool2d_with_indices_backward
    return [
        ("max_pool2d", F.max_pool2d, (image, 3, 2, 1)),
        ("max_pool2d_with_indices", F.max_pool2d_with_indices, (image, 3, 2, 1)),
        ("max_pool2d_backward", lambda g, x, i, k: backward(g, x, k, k, 0, 1, False, i), (pooled, image, indices, 2)),
        ("max_unpool2d", F.max_unpool2d, (pooled, indices, 2)),
        ("repeat_interleave", torch.repeat_interleave, (image, 3)),
        ("conv2d", F.conv2d, (image, image[:, :, :3, :3].contiguous())),
        ("mm", torch.mm, (matrix, matrix)),
        ("mm", torch.mm, (deep, deep.T)),  # split
        ("mm", torch.mm, (ragged, ragged.T)),  # padded and split
        ("addmm", torch.addmm, (matrix[0], matrix, matrix)),
    ]


def warm_calls() -> list[Row]:
    import cupy

    rows = []
    for name, theirs, arguments in _small_calls():
        ours, as_cupy = getattr(numba_gems, name), [cupy.from_dlpack(a) if torch.is_tensor(a) else a for a in arguments]
        for library, given in {"torch": arguments, "cupy": as_cupy}.items():
            row: Row = {"op": name, "kernels": len(numba_gems.explain(ours, *given).kernels), "arrays": library}
            ours_us, torch_us = timing.host_us((functools.partial(ours, *given), functools.partial(theirs, *arguments)))
            rows.append(row | {"ours us": ours_us, "torch us": torch_us})
    return rows
