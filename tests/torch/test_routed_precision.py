"""Routed products and convolutions have torch's strides, and at least its precision."""

import contextlib
import random
from unittest import mock

import pytest
import torch
import torch.nn.functional as F

import numba_gems as ng
from numba_gems.ops.conv.spec import ConvSpec
from numba_gems.ops.gemm.spec import GemmSpec
from numba_gems.runtime import host
from numba_gems.torch import strides
from tests.transparency import assert_same, compiled, integers, setting, transparent

FINE = 1 + 2**-20  # which tf32 rounds to 1
cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul


@pytest.fixture
def set_flag():
    with contextlib.ExitStack() as stack:
        yield lambda *flag: stack.enter_context(setting(*flag))


@contextlib.contextmanager
def precisions(kind=ConvSpec | GemmSpec):
    """Those that the NumPy path is asked for. On the CPU, the result would not tell."""
    seen, compute = [], host._computed

    def spy(op, spec, *arrays):
        if isinstance(spec, kind):
            seen.append(spec.math.precision)
        return compute(op, spec, *arrays)

    with mock.patch.object(host, "_computed", spy):
        yield seen


def assert_precision(result, seen, expected):
    if result.is_cuda:
        assert result.max().item() == (1 if expected == "tf32" else FINE)
    else:
        assert seen[-1:] == [expected]


def identity_layer(device, channels=64, groups=1, size=16, kernel=1):
    x = torch.full((4, size, size, channels), FINE, device=device).movedim(-1, 1)
    eye = torch.eye(channels // groups, device=device).repeat(groups, 1)
    return x, F.pad(eye[..., None, None], [kernel // 2] * 4)


@pytest.mark.parametrize(
    ("layer", "flags", "expected"),
    [
        ({}, [], "tf32"),
        ({}, [(cudnn, "allow_tf32", False)], "ieee"),
        ({}, [(cudnn.conv, "fp32_precision", "ieee")], "ieee"),
        ({}, [(cudnn, "enabled", False)], "ieee"),
        ({"channels": 32, "groups": 32, "kernel": 3, "size": 64}, [], "ieee"),
        ({"channels": 64, "groups": 16, "kernel": 3, "size": 32}, [], "ieee"),
        ({"channels": 1, "kernel": 3, "size": 512}, [], "ieee"),
        ({"size": 2}, [], "ieee"),
    ],
)
def test_convolutions(device, set_flag, layer, flags, expected):
    x, weight = identity_layer(device, **layer)
    with ng.torch.enable() as routed, precisions() as seen:
        for _ in range(2):  # so that a remembered call would be found
            F.conv2d(x, weight, groups=layer.get("groups", 1))
        for flag in flags:
            set_flag(*flag)
        assert_precision(F.conv2d(x, weight, groups=layer.get("groups", 1)), seen, expected)
    assert routed.calls == {"convolution": 3}


@pytest.mark.parametrize(
    ("batch", "m", "n", "k", "expected"),
    [((), 256, 256, 256, "tf32"), ((), 1, 256, 256, "ieee"), ((), 64, 64, 1, "ieee"), ((4,), 16, 16, 16, "ieee")],
)
def test_products(device, set_flag, batch, m, n, k, expected):
    set_flag(matmul, "allow_tf32", True)
    left, right = torch.full((*batch, m, k), FINE, device=device), torch.eye(k, n, device=device).repeat(*batch, 1, 1)
    with ng.torch.enable() as routed, precisions() as seen:
        assert_precision(left @ right, seen, expected)
    assert routed.calls


def test_the_environment_overrides_the_flags(device, set_flag, monkeypatch):
    set_flag(matmul, "allow_tf32", True)
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
    x, weight = identity_layer(device)
    try:
        with ng.torch.enable() as routed, precisions(ConvSpec) as convolved, precisions(GemmSpec) as multiplied:
            assert_precision(F.conv2d(x, weight), convolved, "ieee")
            assert_precision(x[0].flatten(1).T @ weight[..., 0, 0], multiplied, "ieee")
    finally:
        ng.torch.precision.is_overridden.cache_clear()
    assert routed.calls == {"convolution": 1, "mm": 1}


class Layers(torch.nn.Module):
    def forward(self, x, weight):
        return F.conv2d(x, weight), x[0].flatten(1).T @ weight[..., 0, 0]


def exported(module, *operands):
    table = dict(torch.export.default_decompositions().items()) | ng.torch.decompositions()
    return torch.export.export(module, operands).run_decompositions(table).module()


@pytest.mark.parametrize("tracer", ["backend", "export"])
def test_a_graph_reads_the_flags_when_it_runs(device, set_flag, tracer):
    set_flag(matmul, "allow_tf32", True)
    x, weight = identity_layer(device)
    graph = compiled(Layers()) if tracer == "backend" else exported(Layers(), x, weight)
    with precisions(ConvSpec) as convolved, precisions(GemmSpec) as multiplied:
        for allowed, expected in (True, "tf32"), (False, "ieee"):
            set_flag(cudnn, "allow_tf32", allowed)
            set_flag(matmul, "allow_tf32", allowed or tracer == "backend")  # which would compile again
            image, matrix = graph(x, weight)
            assert_precision(image, convolved, expected)
            assert_precision(matrix, multiplied, "tf32" if matmul.allow_tf32 else "ieee")


@pytest.mark.parametrize("tracer", ["backend", "export"])
def test_a_graph_that_may_use_tf32_is_differentiable(device, set_flag, tracer):
    set_flag(matmul, "allow_tf32", True)
    operands = [integers(*shape, device=device).requires_grad_() for shape in ((2, 4, 3, 3), (4, 4, 1, 1))]
    graph = compiled(Layers()) if tracer == "backend" else exported(Layers(), *operands)
    ours, theirs = (torch.autograd.grad(sum(map(torch.sum, f(*operands))), operands) for f in (graph, Layers()))
    assert_same(ours, theirs, strides=False)


def all_passes(x, weight, *window):
    y = torch.convolution(x, weight, None, *window)
    return y, torch.ops.aten.convolution_backward(y, x, weight, None, *window, [True, True, False])[:2]


PLAIN = [1, 1], [0, 0], [1, 1], False, [0, 0], 1
# The shapes of a contiguous image and a channels-last weight, the window, and which of the output, the image's
# gradient and the weight's were channels-last in torch 2.11 on CUDA.
FORMATS = [
    ((2, 4, 5, 5), (4, 4, 3, 3), PLAIN, True, [True, True, True]),
    ((2, 4, 5, 5), (4, 4, 3, 3), PLAIN, False, [False, False, False]),
    ((2, 1, 5, 5), (4, 1, 3, 3), PLAIN, True, [True, True, False]),
    ((2, 4, 5, 5), (4, 2, 3, 3), ([3, 2], [0, 0], [4, 4], True, [2, 3], 2), True, [False, False, False]),
    ((2, 4, 5), (4, 4, 3), ([1], [0], [1], False, [0], 1), True, [True, True, True]),
]


@pytest.mark.parametrize(("image", "filter", "window", "has_cudnn", "expected"), FORMATS)
def test_memory_formats(device, set_flag, image, filter, window, has_cudnn, expected):
    def dense(shape, channels_last):
        order = [0, *range(2, len(shape)), 1] if channels_last else [*range(len(shape))]
        return torch.empty_permuted(shape, order, device=device).copy_(integers(*shape, device=device))

    set_flag(cudnn, "enabled", has_cudnn)
    x, weight = dense(image, False), dense(filter, True)
    if device == "cuda":
        assert not transparent(lambda: all_passes(x, weight, *window)).fallbacks
    x, weight = x.to("meta"), weight.to("meta")  # for which the rule is CUDA's
    way = strides.uses_cudnn(window[0], window[4]), window[3]
    (forward,) = strides.convolution_formats(*way, x, weight)
    y = dense(torch.convolution(x, weight, None, *window).shape, forward).to("meta")
    assert [forward, *strides.convolution_formats(*way, x, weight, y)] == expected


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(16))
def test_strides_of_random_layers(seed, set_flag):
    choose = random.Random(seed).choice
    rank, groups, transposed = choose([1, 2, 2, 3]), choose([1, 1, 2]), choose([False, True])
    set_flag(cudnn, "enabled", choose([True, True, True, False]))

    def operand(*shape):
        order = choose([[*range(rank + 2)], [0, *range(2, rank + 2), 1]])
        return torch.empty_permuted(shape, order, device="cuda").copy_(integers(*shape, device="cuda"))

    inputs, outputs = choose([1, 4]), choose([1, 4])
    x = operand(2, groups * inputs, *[5] * rank)
    weight = operand(
        *((groups * inputs, outputs) if transposed else (groups * outputs, inputs)), *[choose([1, 2])] * rank
    )
    window = [2] * rank, [0] * rank, [3] * rank, transposed, [choose([0, 1, 2]) * transposed] * rank, groups

    def program():
        leaf = x.detach().requires_grad_()
        pooled = [getattr(F, f"{kind}_pool{rank}d")(leaf, 2) for kind in ("max", "avg", "adaptive_avg")]
        return all_passes(x, weight, *window), pooled, [torch.autograd.grad(y, leaf, y) for y in pooled]

    assert not transparent(program, rtol=1e-3, atol=1e-3).fallbacks
