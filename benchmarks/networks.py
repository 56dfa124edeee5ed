"""The `networks` suite: steps of torch models, and ResNet-50 written with our functions on CuPy arrays."""

import argparse
from collections.abc import Iterator

import numpy as np
import torch
from torch.fx.experimental.optimization import fuse

import numba_gems
from examples.resnet import ResNet

from . import models, steps, timing
from .case import Row, relative_error

JOBS = [*models.MODELS, "cupy"]


def _resnet50() -> torch.nn.Module:
    import torchvision

    return torchvision.models.resnet50().cuda().to(memory_format=torch.channels_last)


def _weights(model: torch.nn.Module) -> dict[str, np.ndarray]:
    return {name: tensor.cpu().numpy() for name, tensor in model.state_dict().items()}


def _images(batch: int) -> torch.Tensor:
    return torch.randn(batch, 224, 224, 3, device="cuda").half().permute(0, 3, 1, 2)


@torch.no_grad()
def inference(batch: int, with_compile: bool) -> Row:
    import cupy

    model, images = _resnet50(), _images(batch)
    model(images.float())  # so that batch norm has statistics
    network = ResNet(_weights(model), cupy, "float16")
    folded = fuse(model.eval()).half().to(memory_format=torch.channels_last)
    untuned = network.graph(given := cupy.from_dlpack(images.permute(0, 2, 3, 1)))
    with numba_gems.autotune():
        tuned = network.graph(given)
    if (error := relative_error([torch.from_dlpack(tuned())], [folded(images).float()])) > 0.02:
        raise AssertionError(f"the result differs from torch's by {error:.1e} of its largest element")
    row: Row = {"op": f"ResNet-50 inference, batch {batch}"}
    row |= {"ours us": timing.eager_us([tuned] * 5), "untuned us": timing.eager_us([untuned] * 5)}
    row["torch us"] = timing.jobs_us([lambda: folded(images)], 5)[0]
    if with_compile:
        compiled = torch.compile(folded, dynamic=False)
        row["torch.compile us"] = timing.jobs_us([lambda: compiled(images)], 5)[0]
    return row


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("networks").add_argument
    add("--model", nargs="+", default=JOBS, choices=JOBS, metavar="MODEL", help="%(choices)s")
    add("--column", nargs="+", default=list(steps.COLUMNS), choices=steps.COLUMNS, metavar="COLUMN", help="%(choices)s")
    add("--cold", action="store_true", help="each column starts with empty caches, so that its first step counts")
    add("--kernels", action="store_true", help="also record the time of each kernel in a step")


def jobs(options: argparse.Namespace) -> Iterator[list[Row]]:
    """The rows of one model at a time."""
    names = [name for name in options.model if name in models.MODELS]
    columns = [name for name in options.column if not (options.no_compile and steps.COLUMNS[name])]
    yield from steps.compare(names, columns, options.cold, not options.no_cudnn_benchmark, options.kernels)
    if "cupy" in options.model:
        yield [inference(batch, not options.no_compile) for batch in (1, 64)]
