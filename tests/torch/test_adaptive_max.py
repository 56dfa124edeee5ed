"""Adaptive max pooling under `enable()` and the backend, and `out_dtype` under torch.compile."""

import pytest
import torch
import torch.nn.functional as F
from torch.fx.experimental.proxy_tensor import make_fx

import numba_gems as ng


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_routed_results_are_torchs(device, rank):
    image = torch.randint(-9, 9, (2, *[7] * rank, 3), device=device).float().movedim(-1, 1).requires_grad_()

    def both_ways():
        maxima, indices = getattr(F, f"adaptive_max_pool{rank}d")(image, 3, True)
        return maxima, indices, torch.autograd.grad(maxima, image, torch.ones_like(maxima))[0]

    with ng.torch.enable(include=["pooling"]) as routed:
        ours = both_ways()
    name = f"adaptive_max_pool{max(rank, 2)}d"
    assert set(routed.calls) == {name, name + "_backward"}
    # For three axes, torch's CPU kernels keep the memory format and its CUDA kernels do not.
    torch.testing.assert_close(ours, both_ways(), rtol=0, atol=0, check_stride=device == "cuda" or rank < 3)


def test_the_backends_table_rewrites_it(device):
    image = torch.randn(1, 2, 7, 5, device=device)
    graph = make_fx(lambda x: F.adaptive_max_pool2d(x, 3), ng.torch.decompositions(), "fake")(image)
    assert torch.ops.numba_gems.adaptive_max_pool.default in {node.target for node in graph.graph.nodes}
    assert torch.equal(graph(image), F.adaptive_max_pool2d(image, 3))


def test_integers_and_bools_are_traced():
    def pooled(x):
        return ng.avg_pool1d(x, 2), ng.adaptive_avg_pool1d(x, 3, out_dtype=torch.uint8), ng.max_pool1d(x > 3, 2)

    image = torch.arange(8, dtype=torch.int16)[None]
    torch.testing.assert_close(torch.compile(pooled, backend="aot_eager", fullgraph=True)(image), pooled(image))
