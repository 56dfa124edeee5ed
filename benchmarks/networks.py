"""The `networks` suite: whole jobs in float16 and channels-last."""

import statistics
from collections.abc import Callable
from typing import TypeVar

import numpy as np
import torch
from torch.fx.experimental.optimization import fuse

import numba_gems
import numba_gems.torch
from examples.resnet import ResNet

from . import timing
from .case import Row, relative_error

ResultT = TypeVar("ResultT")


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


def _routed(function: Callable[..., ResultT], *arguments: object) -> ResultT:
    with numba_gems.torch.enable() as routed:
        result = function(*arguments)
    if routed.fallbacks:
        raise AssertionError(f"fell back to torch for {dict(routed.fallbacks)}")
    return result


def _with_and_without(name: str, step: timing.Call) -> Row:
    """They take turns, because an eager step's time follows the CPU's load."""
    with numba_gems.autotune():
        _routed(step)
    turns = [(_routed(timing.eager_us, [step]), timing.eager_us([step])) for _ in range(timing.REPLAYS)]
    ours, theirs = map(statistics.median, zip(*turns, strict=True))
    return {"op": name, "ours us": ours, "torch us": theirs}


def _as_graphs(name: str, step: timing.Call) -> Row:
    ours, theirs = timing.jobs_us([lambda: _routed(step), step], 1)
    return {"op": f"{name}, as a graph", "ours us": ours, "torch us": theirs}


def _training_step(batch: int) -> Callable[[], None]:
    model, images, labels = _resnet50(), _images(batch), torch.randint(1000, (batch,), device="cuda")
    optimiser = torch.optim.SGD(model.parameters(), 1e-4, 0.9)

    def step() -> None:
        optimiser.zero_grad()
        with torch.autocast("cuda", torch.float16):
            loss = torch.nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimiser.step()

    return step


def training(batch: int) -> list[Row]:
    name, step = f"ResNet-50 training step, batch {batch}", _training_step(batch)
    return [_with_and_without(name, step), _as_graphs(name, step)]


def vocabulary_layer() -> Row:
    layer, gradient = torch.nn.Linear(768, 50257).cuda().half(), torch.randn(8192, 50257, device="cuda").half()
    rows = torch.randn(8192, 768, device="cuda").half().requires_grad_()
    name = "linear 8192x768 to 50257, both ways"
    return _with_and_without(name, lambda: torch.autograd.grad(layer(rows), [rows, *layer.parameters()], gradient))


def jobs(with_compile: bool) -> list[Row]:
    return [*(inference(batch, with_compile) for batch in (1, 64)), *training(256), *training(64), vocabulary_layer()]
