"""Programs that time their own waiting, each in a fresh process. They use only what release 0.1.0 has too.

`python -P fresh.py NAME ARGUMENT...` prints a line for each figure: its seconds, and what it is.
"""

import functools
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cupy import ndarray

Figures = Iterator[tuple[str, float]]
# Batches and sides of the images that follow one of 224 pixels.
FURTHER_SIZES = (2, 224), (4, 224), (8, 224), (17, 224), (32, 224), (64, 224), (1, 256), (1, 320), (8, 160), (3, 384)
_PROMPT, _TOKENS = 21, 100


def _seconds(function: Callable[[], object]) -> float:
    began = time.perf_counter()
    function()
    return time.perf_counter() - began


def _zeros(*shape: int, dtype: str = "float16") -> "ndarray":
    import cupy

    return cupy.zeros(shape, dtype)


def importing() -> Figures:
    yield "import numba_gems", _seconds(lambda: __import__("numba_gems"))


def first_call(name: str, state: str) -> Figures:
    import numba_gems as ng

    image, square, ragged = _zeros(16, 64, 56, 56), _zeros(1024, 1024), _zeros(4095, 4095)
    calls: dict[str, Callable[[], object]] = {
        "pooling": lambda: ng.max_pool2d_with_indices(image, 3, 2, 1),
        "repeat": lambda: ng.repeat_interleave(square, 3),
        "ragged mm": lambda: ng.mm(ragged, ragged),
    }
    yield f"first {name}, {state} cache", _seconds(calls[name]) + _seconds(ng.synchronize)


def kernels() -> Figures:
    """Calls of one kernel each, after the first has paid for importing Numba."""
    import numba_gems as ng

    square, single, planes = _zeros(4096, 4096), _zeros(2048, 2048, dtype="float32"), _zeros(16, 64, 56, 56)
    layer, last = _zeros(64, 28, 28, 128), {"padding": 1, "data_format": "channels_last"}
    calls: list[tuple[Callable[..., object], tuple[object, ...], Mapping[str, object]]] = [
        (ng.mm, (square, square), {}),
        (ng.mm, (single, single), {}),
        (ng.conv2d, (layer, _zeros(128, 3, 3, 128), _zeros(128)), last | {"activation": "relu"}),
        (ng.conv2d, (layer, _zeros(128, 3, 3, 1)), last | {"groups": 128}),
        (ng.conv2d, (_zeros(8, 3, 224, 224), _zeros(64, 3, 7, 7), None, 2, 3), {}),
        (ng.max_pool2d_with_indices, (planes, 3, 2, 1), {}),
        (ng.avg_pool2d, (planes, 3, 1, 1), {}),
    ]
    ng.explain(ng.repeat_interleave, square, 3)
    times = [_seconds(functools.partial(ng.explain, function, *args, **options)) for function, args, options in calls]
    yield "compiling one kernel", statistics.mean(times)


def resnet(weights: str, state: str) -> Figures:
    """`state` is that of the cache: empty, full or prebuilt. It is empty too if it is `precompile`."""
    import cupy
    import numpy as np

    import numba_gems as ng
    from examples.resnet import ResNet

    network = ResNet(dict(np.load(weights)), cupy, "float16")
    first, *further = (_zeros(batch, side, side, 3) for batch, side in [(1, 224), *FURTHER_SIZES])

    def result(images: "ndarray") -> object:
        return network(images).get()

    if state == "precompile":
        yield (
            "ResNet-50's first result, with precompile()",
            _seconds(lambda: (ng.precompile(network, first), result(first))),
        )
        return
    yield f"ResNet-50's first result, {state} cache", _seconds(lambda: result(first))
    stalls = [_seconds(run := functools.partial(result, images)) - _seconds(run) for images in further]
    if state == "full":
        yield "planning and loading a new size of ResNet-50", statistics.mean(stalls)
    else:
        yield f"stalls over ten further sizes, {state} cache", sum(stalls)
    if hasattr(ng, "precompile"):  # waits for the workers, so that the cache is full
        ng.precompile(lambda: list(map(network, [first, *further])))


def training() -> Figures:
    import torch
    import torchvision

    import numba_gems as ng

    model = torchvision.models.resnet50().cuda().to(memory_format=torch.channels_last)
    images = torch.randn(32, 224, 224, 3, device="cuda").permute(0, 3, 1, 2)
    optimiser, labels = torch.optim.SGD(model.parameters(), 1e-4), torch.randint(1000, (32,), device="cuda")

    def step() -> float:
        optimiser.zero_grad()
        with torch.autocast("cuda", torch.float16):
            loss = torch.nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimiser.step()
        return loss.item()

    with ng.torch.enable():
        yield "ResNet-50's first training step, with precompile()", _seconds(lambda: (ng.precompile(step), step()))


def tokens(attention: str) -> Figures:
    """A Llama of two layers generates greedily, after torch alone has done so once and loaded its own kernels."""
    import torch
    import transformers

    import numba_gems as ng

    sizes = {"hidden_size": 512, "intermediate_size": 1376, "num_hidden_layers": 2, "num_attention_heads": 8}
    config = transformers.LlamaConfig(**sizes, attn_implementation=attention)
    model = transformers.LlamaForCausalLM(config).to("cuda", torch.bfloat16).eval()

    @torch.no_grad()
    def generate() -> Iterator[float]:
        given, past = torch.randint(config.vocab_size, (1, _PROMPT), device="cuda"), None
        for _ in range(1 + _TOKENS):
            began = time.perf_counter()
            output = model(given, past_key_values=past, use_cache=True)
            given, past = output.logits[:, -1:].argmax(-1), output.past_key_values
            given.item()
            yield time.perf_counter() - began

    list(generate())
    with ng.torch.enable():
        first, *later = generate()
    yield f"Llama's first token, {attention} attention", first
    yield f"the slowest of its next {_TOKENS} tokens, {attention} attention", max(later)


if __name__ == "__main__":
    for what, seconds in globals()[sys.argv[1]](*sys.argv[2:]):
        print(f"{seconds:.4f} {what}", flush=True)
