"""Unchanged torch models on our kernels. Without a GPU, the same routing is pointed at CPU tensors."""

import doctest
import functools
import re
import typing
from importlib import metadata
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import numba_gems as ng
from numba_gems.runtime import dispatch, tuning
from numba_gems.torch import convolution, rewrites
from numba_gems.torch.compiler import calls
from tests.autograd.test_autograd import OurOps
from tests.torch.test_backend import fused_calls
from tests.transparency import setting


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    monkeypatch.setattr(rewrites, "DEVICE", request.param)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    torch.manual_seed(0)
    return request.param


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Conv2d(4, 8, 3, 1, 1)
        self.up = nn.ConvTranspose2d(8, 4, 2, 2, groups=2)
        self.head = nn.Linear(72, 5)

    def forward(self, x):
        x = F.avg_pool2d(self.up(F.max_pool2d(self.down(x).relu(), 3, 2, 1)), 2)
        x = self.head(F.adaptive_avg_pool2d(x, 3).repeat_interleave(2, dim=1).flatten(1))[:, None]
        return x.mT @ x


def step(model, x):
    result = model(x)
    return result, torch.autograd.grad(result.square().sum(), [x, *model.parameters()])


def test_a_model_forward_and_backward(device):
    model, x = Model().to(device), torch.randn(2, 4, 8, 8, device=device, requires_grad=True)
    with ng.torch.enable() as routed:
        ours = step(model, x)
    torch.testing.assert_close(ours, step(model, x), rtol=1e-4, atol=1e-5)
    pooling = {
        name + suffix
        for name in ("max_pool2d_with_indices", "avg_pool2d", "_adaptive_avg_pool2d")
        for suffix in ("", "_backward")
    }
    assert set(routed.calls) == pooling | {
        "convolution",
        "convolution_backward",
        "addmm",
        "mm",
        "bmm",
        "repeat_interleave",
    }
    assert not routed.fallbacks


LAYERS = {
    "conv": lambda x, rank: torch.convolution(
        x, x[:, :, :2, :2].contiguous(), None, [1] * rank, [0] * rank, [1] * rank, False, [0] * rank, 1
    ),
    "max": lambda x, rank: getattr(F, f"max_pool{rank}d")(x, 2),
    "unpool": lambda x, rank: getattr(F, f"max_unpool{rank}d")(*getattr(F, f"max_pool{rank}d_with_indices")(x, 2), 2),
    "average": lambda x, rank: getattr(F, f"avg_pool{rank}d")(x, 2),
    "adaptive": lambda x, rank: getattr(F, f"adaptive_avg_pool{rank}d")(x, 2),
    "adaptive max": lambda x, rank: getattr(F, f"adaptive_max_pool{rank}d")(x, 3),
    "repeat": lambda x, rank: x.repeat_interleave(2, 2),
}


@pytest.mark.gpu
@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("rank", [2, 3])
def test_results_have_torchs_strides(name, rank):
    x = torch.randint(-2, 3, (2, *[4] * rank, 8), device="cuda").half().movedim(-1, 1).requires_grad_()

    def both_ways():
        result = LAYERS[name](x, rank)
        return result, torch.autograd.grad(result, x, torch.ones_like(result))[0]

    with ng.torch.enable() as routed:
        ours = both_ways()
    assert routed.calls
    assert [tensor.stride() for tensor in ours] == [tensor.stride() for tensor in both_ways()]


@pytest.mark.gpu
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_repeated_convolution_goes_straight_to_its_launches(layout, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    window = [1, 1], [1, 1], [1, 1], False, [0, 0], 1
    masks = [True, True, True], [False, True, False], [True, False, True]

    def all_passes(x, gradient, weight, bias):
        backward = functools.partial(torch.ops.aten.convolution_backward, gradient, x, weight, [8], *window)
        return [torch.convolution(x, weight, bias, *window), *map(backward, masks)]

    dispatch.prepared_calls.clear()  # so that it cannot overflow between the rounds
    for is_repeated in (False, False, True):  # the very first call only finds out that torch is in use
        shapes = (2, 8, 5, 5), (2, 8, 5, 5), (8, 8, 3, 3)
        tensors = [torch.randint(-2, 3, shape).float().contiguous(memory_format=layout) for shape in shapes]
        tensors.append(torch.randint(-2, 3, (8,)).float())
        if is_repeated:
            monkeypatch.setattr(convolution, "same_floats", lambda *_: pytest.fail("the rewrite ran again"))
        with ng.torch.enable() as routed:
            forward, *ours = all_passes(*(tensor.cuda() for tensor in tensors))
        expected, gradients, *_ = all_passes(*tensors)
        assert routed.calls == {"convolution": 1, "convolution_backward": 3}
        assert torch.equal(forward.cpu(), expected) and forward.is_contiguous(memory_format=layout)
        for found, mask in zip(ours, masks, strict=True):
            wanted = [gradient if flag else None for gradient, flag in zip(gradients, mask, strict=True)]
            torch.testing.assert_close(list(found), wanted, check_device=False)


@pytest.mark.gpu
def test_a_repeated_convolution_follows_the_tf32_flag_and_is_tuned(monkeypatch):
    fine = torch.full((4, 16, 16, 64), 1 + 2**-20, device="cuda").movedim(-1, 1)
    identity = torch.eye(64, device="cuda")[..., None, None]
    with ng.torch.enable():
        for allowed in (False, False, True, True, False):
            monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", allowed)
            assert torch.equal(F.conv2d(fine, identity), fine) != allowed
        with mock.patch.object(tuning, "tuned", side_effect=lambda call, program, *_: program) as tuned, ng.autotune():
            F.conv2d(fine, identity)
    assert tuned.call_count == 1


def test_fallbacks_nesting_and_exceptions(device):
    real = torch.ones(2, 2, device=device)
    with pytest.raises(RuntimeError, match="cannot be multiplied"), ng.torch.enable() as outer:
        with ng.torch.enable() as inner:
            assert real.addmm(real, real, alpha=0).tolist() == [[1, 1], [1, 1]]
        real @ real
        real @ real[:1]
    real @ real
    assert (inner.calls, inner.fallbacks, outer.calls, outer.fallbacks["mm"] > 0) == ({}, {"addmm": 1}, {"mm": 1}, True)


@pytest.mark.gpu
@pytest.mark.parametrize("allowed", [False, True])
def test_follows_the_tf32_flags(allowed):
    fine, identity = torch.full((512, 512), 1 + 2**-20, device="cuda"), torch.eye(512, device="cuda")
    with setting(torch.backends.cuda.matmul, "allow_tf32", allowed), ng.torch.enable():
        assert torch.equal(fine @ identity, fine) != allowed


def test_the_compile_backend(device):
    model, x = Model().to(device), torch.randn(2, 4, 8, 8, device=device, requires_grad=True)
    torch.compiler.reset()
    compiled = torch.compile(model, backend=ng.torch.compiler.backend, fullgraph=True)
    torch.testing.assert_close(step(compiled, x), step(model, x), rtol=1e-4, atol=1e-5)
    with fused_calls() as seen:
        step(compiled, x)
    assert {settings.kind for settings, *_ in seen} == set(typing.get_args(calls.Kind))


def test_the_backend_is_registered_by_name():
    if not any(metadata.distributions(name="numba-gems")):
        pytest.skip("entry points need the package installed")
    assert torch._dynamo.lookup_backend("numba_gems") is ng.torch.compiler.backend


@pytest.mark.parametrize("with_defaults", [False, True])
def test_the_decompositions_serve_export(device, with_defaults):
    model, x = Model().to(device), torch.randn(2, 4, 8, 8, device=device)
    table = (dict(torch.export.default_decompositions().items()) if with_defaults else {}) | ng.torch.decompositions()
    exported = torch.export.export(model, (x,)).run_decompositions(table).module()
    with OurOps() as ops:
        torch.testing.assert_close(exported(x), model(x), rtol=1e-4, atol=1e-5)
    wanted = "convolution", "product", "max_pool", "avg_pool", "repeat_interleave"
    assert {op.name() for op in ops.seen} >= {f"numba_gems::{name}" for name in wanted}
    assert not re.search(r"aten\.\w*(conv|pool|linear|matmul|mm|repeat)", exported.code)


def test_the_decompositions_alone_reach_every_spelling(device):
    class Spellings(nn.Module):
        def forward(self, x, w):
            pooled = F.max_pool1d(x, 2), F.avg_pool1d(x, 2), F.adaptive_avg_pool1d(x, 3), F.adaptive_max_pool1d(x, 3)
            products = torch.einsum("bcl,ock->bolk", x, w), torch.tensordot(x, w, ([1], [1])), x @ x.mT
            products += torch.inner(x, x), torch.linalg.matmul(x.mT, x)
            convolved = F.conv1d(x, w, padding="same"), F.conv_transpose1d(x, w), F.max_pool3d(x[None], 2)
            return pooled, products, convolved, F.layer_norm(x, [8])

    operands = torch.randn(2, 4, 8, device=device), torch.randn(4, 4, 3, device=device)
    exported = torch.export.export(Spellings(), operands).run_decompositions(ng.torch.decompositions()).module()
    torch.testing.assert_close(exported(*operands), Spellings()(*operands), rtol=1e-4, atol=1e-5)
    assert not re.search(r"aten\.\w*(conv|pool|einsum|dot|inner|mm|matmul)", exported.code)
    assert "aten.layer_norm" in exported.code  # all else stays whole


def test_the_example_of_decompositions():
    names = vars(ng.torch) | {"torch": torch}
    example = doctest.DocTestParser().get_doctest(ng.torch.decompositions.__doc__, names, "", None, 0)
    assert doctest.DocTestRunner().run(example) == (0, 1)
