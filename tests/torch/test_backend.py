"""The compile backend: what it fuses, what it leaves to Inductor, and that the results are torch's."""

import contextlib
import copy
import math
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._dynamo.utils import counters
from torch._inductor.decomposition import select_decomp_table
from torch._inductor.utils import fresh_cache, run_and_get_code
from torch.utils.checkpoint import checkpoint

import numba_gems as ng
from numba_gems.runtime import compiling
from numba_gems.torch.compiler import calls, costs
from tests.transparency import assert_same, compiled, integers

pytestmark = pytest.mark.xdist_group("backend")  # Inductor's first graph in a process takes seconds


@pytest.fixture(autouse=True)
def exact_float32(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    torch.manual_seed(0)


@contextlib.contextmanager
def fused_calls():
    """For each of our calls from generated code: its settings, and its factors and result as meta tensors."""
    seen, call = [], calls.Fused.__call__

    def outline(tensor):
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")

    def spy(self, *operands, out):
        seen.append((self.settings, *map(outline, (*operands[:2], out))))
        call(self, *operands, out=out)

    with mock.patch.object(calls.Fused, "__call__", spy):
        yield seen


def quickly(f, device, **keywords):
    """On the CPU, what is not ours runs on torch's eager kernels, so that no C++ is compiled."""
    return compiled(f, fullgraph=True, options={"fallback_by_default": device == "cpu"}, **keywords)


def randoms(device, *shapes):
    return [torch.randn(shape, device=device) for shape in shapes]


def assert_close(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4, check_stride=True)


ACTIVATIONS = {
    ("relu",): F.relu,
    ("gelu",): F.gelu,
    ("silu",): F.silu,
    ("sigmoid",): torch.sigmoid,
    ("tanh",): torch.tanh,
    ("hardswish",): F.hardswish,
    ("leaky_relu", 0.2): lambda x: F.leaky_relu(x, 0.2),
    ("clamp", 0, 6): F.relu6,
    ("clamp", None, 0.5): lambda x: x.clamp(max=0.5),
    None: lambda x: F.gelu(x, approximate="tanh"),  # which is near ours, but not it
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_named_activations_are_fused(device, dtype):
    def f(x, weights, bias):
        return [activate(F.linear(x, w, bias)) for activate, w in zip(ACTIVATIONS.values(), weights, strict=True)]

    x, bias, *weights = (each.to(dtype) for each in randoms(device, (2, 3, 8), 16, *[(16, 8)] * len(ACTIVATIONS)))
    with fused_calls() as seen:
        ours = quickly(f, device)(x, weights, bias)
    torch.testing.assert_close(ours, f(x, weights, bias), rtol=1e-4 if dtype.itemsize == 4 else 0.03, atol=0.02)
    assert sorted(str(settings.activation and settings.activation[0]) for settings, *_ in seen) == sorted(
        str(name and name[0]) for name in ACTIVATIONS
    )


def statistics(v):
    return v[0], v[1].abs() + 0.5, v[2], v[3]


# Of a (6, 8) matrix or a (2, 8, 3, 3) image, an 8x8 weight, a tensor like the result, and four vectors.
EPILOGUES = {
    "scales": lambda x, w, r, v: (3 * F.linear(x, w, v[0]) / 4).relu(),
    "a scale for each column": lambda x, w, r, v: ((F.linear(x, w) - v[0]) / (v[1].abs() + 1) * v[2]).relu(),
    "bias and residual": lambda x, w, r, v: (r + F.linear(x, w, v[0])).relu(),
    "a residual that is taken off": lambda x, w, r, v: ((x @ w - r) * -2).relu(),
    "addmm's own scales": lambda x, w, r, v: (torch.addmm(v[0], x, w, alpha=2, beta=-3) + v[1]).relu(),
    "a residual behind views": lambda x, w, r, v: ((x @ w).view(2, 3, 8) + r.view(2, 3, 8)).relu(),
    "a transposed result": lambda x, w, r, v: ((x @ w).T + v[0][:, None] + r.T).relu(),
    "batches": lambda x, w, r, v: (torch.baddbmm(r[None], x[None], w[None]) * 2).relu(),
}
IMAGE_EPILOGUES = {
    "batch norm": lambda x, w, r, v: (F.batch_norm(F.conv2d(x, w, v[0]), *statistics(v)) + r).relu(),
    "transposed": lambda x, w, r, v: F.batch_norm(F.conv_transpose2d(x, w), *statistics(v)).relu(),
    "groups": lambda x, w, r, v: F.batch_norm(F.conv2d(x, w[:, :2], groups=4), *statistics(v)).relu(),
}
NOT_EPILOGUES = {
    "a sum after the activation": lambda x, w, r, v: (x @ w).relu() + r,
    "the product is taken off": lambda x, w, r, v: r - x @ w,
    "the product divides": lambda x, w, r, v: v[0] / (x.abs() @ w.abs()),
    "a scale after the residual": lambda x, w, r, v: (x @ w + r) * v[0],
    "a scale for each row": lambda x, w, r, v: x @ w * r[:, :1],
    "a bias along reshaped rows": lambda x, w, r, v: (x @ w).view(8, 6) + v[0][:6],
    "a cast to integers": lambda x, w, r, v: (x.round() @ w.round() / 2).int() + r,
    "a sum that scales the residual": lambda x, w, r, v: torch.add(x @ w, r, alpha=2),
    "a sum that scales the product": lambda x, w, r, v: torch.add(r, x @ w, alpha=-3),
    "a difference that scales the residual": lambda x, w, r, v: torch.sub(x @ w, r, alpha=2),
    "used twice": lambda x, w, r, v: (y := x @ w).relu() + y,
    "an infinite scale": lambda x, w, r, v: (x.abs() @ w.abs() + 1) * math.inf,
}


def all_of(table, device, shape):
    """One graph for a whole table. Each entry has its own weight, so that they share no product."""

    def f(x, weights, r, v):
        return {name: entry(x, w, r, v) for (name, entry), w in zip(table.items(), weights, strict=True)}

    x, r, *v = randoms(device, shape, shape, 8, 8, 8, 8)
    weights = randoms(device, *[(8, 8, *[1] * (len(shape) - 2))] * len(table))
    with fused_calls() as seen:
        assert_close(quickly(f, device)(x, weights, r, v), f(x, weights, r, v))
    assert len(seen) == len(table)
    return [settings for settings, *_ in seen]


@pytest.mark.parametrize(("table", "shape"), [(EPILOGUES, (6, 8)), (IMAGE_EPILOGUES, (2, 8, 3, 3))], ids=["mm", "conv"])
def test_all_up_to_the_activation_is_one_call(device, table, shape):
    assert all(settings.activation == ("relu",) for settings in all_of(table, device, shape))


def test_what_only_looks_like_an_epilogue(device):
    all_of(NOT_EPILOGUES, device, (6, 8))


def gradients(forward, model, *inputs):
    result = forward(*inputs)
    return result, torch.autograd.grad(result.square().sum(), list(model.parameters()))


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.down, self.up = nn.Conv2d(4, 8, 3, 2, 1, bias=False), nn.ConvTranspose2d(8, 4, 3, 2, 1, 1, 2, bias=False)
        self.head = nn.Linear(4, 8)

    def forward(self, x):
        x = x + checkpoint(lambda t: self.up(self.down(t).relu()), x, use_reentrant=False)
        return F.gelu(self.head(x.mean((2, 3))))


def test_training_with_sizes_that_vary(device):
    model = Layers().to(device)
    forward = quickly(model, device, dynamic=True)
    counters.clear()
    for batch, side in (3, 6), (5, 10):
        x = torch.randn(batch, 4, side, side + 2, device=device)
        with fused_calls() as seen:
            assert_close(gradients(forward, model, x), gradients(model, model, x))
        kinds = [settings.kind for settings, *_ in seen]
        assert set(kinds) == {"product", "conv", "conv_transpose", "conv_weight"}
        assert kinds.count("conv") == 3  # forward, again for the checkpoint, and the transposed layer's gradient
    assert counters["stats"]["unique_graphs"] == 1


def test_autocast_and_channels_last(device):
    """Gradients are stored as float32 at once. A contiguous model runs channels-last, but does not show it."""
    model = nn.Sequential(nn.Conv2d(16, 72, 3, bias=False), nn.ReLU(), nn.Conv2d(72, 72, 1, bias=False)).to(device)
    x = integers(2, 16, 5, 5, device=device)
    with fused_calls() as seen, torch.autocast(device, torch.bfloat16):
        ours, theirs = gradients(compiled(model), model, x), gradients(model, model, x)
    torch.testing.assert_close(ours, theirs, rtol=0.05, atol=0.2)
    assert ours[0].is_contiguous()
    assert [out.dtype for settings, *_, out in seen if settings.kind == "conv_weight"] == [torch.float32] * 2
    assert all(each.is_contiguous(memory_format=torch.channels_last) for _, a, b, _ in seen for each in (a, b))


@pytest.mark.parametrize("read", [lambda y: y.view(torch.int16), lambda y: y.as_strided((5, 5), (7, 3), 2)])
def test_layouts_stay_where_the_graph_counts_on_them(device, read):
    x, weight = integers(2, 16, 5, 5, device=device), integers(72, 16, 3, 3, device=device)
    with fused_calls() as seen:
        ours = quickly(lambda x, w: read(F.conv2d(x, w)), device)(x, weight)
    assert_same(ours, read(F.conv2d(x.cpu(), weight.cpu()).to(device)))
    assert [out.is_contiguous() for *_, out in seen] == [True]


def test_results_that_share_memory_keep_their_layout_and_still_share_it(device):
    def f(x, weight):
        y, z = F.conv2d(x, weight), F.conv2d(x, -weight)
        return y.view(2, -1), y[:, 1:], *z.chunk(2, 1)

    x, weight = integers(2, 16, 5, 5, device=device), integers(72, 16, 3, 3, device=device).requires_grad_()
    with fused_calls() as seen:
        ours = compiled(f)(x, weight)
    assert_same(ours, tuple(each.to(device) for each in f(x.cpu(), weight.cpu())), strides=False)
    assert [each.stride() for each in ours] == [(648, 1), *[(648, 9, 3, 1)] * 3]
    assert len({each.untyped_storage().data_ptr() for each in ours}) == 2
    assert [out.is_contiguous(memory_format=torch.channels_last) for *_, out in seen] == [True, True]


def test_a_convolution_that_reads_only_padding(device):
    x, weight = integers(1, 2, 1, device=device).requires_grad_(), integers(3, 2, 1, device=device)
    result = quickly(lambda x, w: F.conv1d(x, w, stride=2, padding=1), device)(x, weight)
    assert result.tolist() == [[[0, 0]] * 3]
    assert torch.autograd.grad(result.sum(), x)[0].tolist() == [[[0], [0]]]


@pytest.mark.parametrize(("depth", "count"), [(16, 2), (2048, 1)])
def test_a_value_that_backward_needs_is_computed_again_only_where_that_is_cheaper(device, depth, count):
    x, weight = (torch.empty(rows, depth, device=device, dtype=torch.float16) for rows in (32768, 256))
    with mock.patch.object(calls.Fused, "__call__", autospec=True) as called:
        quickly(lambda x, w: F.silu(F.linear(x, w)), device)(x, weight.requires_grad_())
    assert len(called.call_args_list) == count
    assert any(call.args[0].settings.activation for call in called.call_args_list) == (count == 2)


def test_ragged_rows_are_padded_unless_the_caller_sees_them(device):
    def f(x, hidden, shown):
        return F.linear(x, hidden).logsumexp(1), F.linear(x, shown)

    x, *weights = (each.requires_grad_() for each in randoms(device, (4, 8), (1027, 8), (1027, 8)))
    with fused_calls() as seen:
        ours, theirs = quickly(f, device)(x, *weights), f(x, *weights)
    assert_close(ours, theirs)
    assert_close(*(torch.autograd.grad(results[0].sum(), x) for results in (ours, theirs)))
    assert sorted(out.stride(0) for *_, out in seen) == [1027, 1056]


def test_a_product_that_we_would_lose_stays_with_inductor(device):
    a, b = integers(16, 24, device=device), integers(24, 8, device=device)
    with mock.patch.object(costs, "library_us", return_value=0), fresh_cache(), fused_calls() as seen:
        result, (code,) = run_and_get_code(compiled(torch.mm), a, b)
    assert_same(result, a @ b)
    assert not seen and "extern_kernels.mm(" in code


def test_the_branches_of_a_condition_stay_with_inductor(device):
    def f(flag, x):
        return torch.cond(flag, lambda x: x @ x, lambda x: x @ x @ x, (x @ x,))

    operands = torch.tensor(False, device=device), integers(4, 4, device=device)
    with fused_calls() as seen:
        assert_same(compiled(f, fullgraph=True)(*operands), operands[1].matrix_power(6))
    assert len(seen) == 1


def test_complex_products_stay_with_inductor(device):
    x = integers(4, 4, device=device)
    with fused_calls() as seen:
        assert_same(quickly(lambda x, z: (x @ x, z @ z), device)(x, x * 1j), (x @ x, (x * 1j) @ (x * 1j)))
    assert len(seen) == 1


def test_attention_is_still_fused(device):
    def attend(q, k, v, weight):
        return (q @ k.transpose(-2, -1) / math.sqrt(q.shape[-1])).softmax(-1) @ v @ weight

    dtype = torch.float16 if device == "cuda" else torch.float32  # which Inductor fuses there
    operands = [each.to(dtype) for each in randoms(device, *[(2, 2, 8, 16)] * 3, (16, 16))]
    with fused_calls() as seen:
        result, (code,) = run_and_get_code(compiled(attend), *operands)
    torch.testing.assert_close(result, attend(*operands), rtol=0.02, atol=0.02)
    assert "_scaled_dot_product" in code and len(seen) == 1 and "torch.ops.numba_gems" not in code


def test_pooling_that_inductor_cannot_generate_is_ours(device):
    x = integers(1, 2, 17, 17, device=device)
    with mock.patch.dict(ng.torch.rewrites.REWRITES) as rewrites:
        operation = torch.ops.aten.avg_pool2d_backward.default
        ours = rewrites[operation] = mock.Mock(wraps=rewrites[operation])
        arguments = x[..., :11, :11].clone(), x, [7, 7], [1, 1], [0, 0], False, True, None
        torch.testing.assert_close(compiled(lambda *given: operation(*given))(*arguments), operation(*arguments))
    assert ours.called


def test_the_gradient_of_overlapping_maxima_is_ours_but_not_the_maxima(device):
    if torch.ops.aten.max_pool2d_with_indices_backward.default in select_decomp_table():
        pytest.skip("this torch dissolves it into a scatter, which stays with Inductor")
    x, ones = torch.randn(2, 128, 128, 64, device=device).movedim(-1, 1).requires_grad_(), torch.ones(2, 64, 64, 64)
    forward = compiled(lambda x: F.max_pool2d(x, 3, 2, 1))
    ours, codes = run_and_get_code(lambda: torch.autograd.grad(forward(x), x, ones.to(device)))
    assert_close(ours, torch.autograd.grad(F.max_pool2d(x, 3, 2, 1), x, ones.to(device)))
    assert ["instead_of(" in code for code in codes] == [False, True]


def test_caches_serve_our_graphs_and_keep_them_apart_from_inductors(device):
    weight = integers(8, 8, device=device).requires_grad_()

    def run(backend):
        torch.compiler.reset()
        counters.clear()
        with fused_calls() as seen:
            result = torch.compile(lambda w: w @ w, backend=backend)(weight)
        assert_same(result.detach(), (weight @ weight).detach())
        return len(seen), counters["inductor"]["fxgraph_cache_hit"]

    with fresh_cache():
        assert [run(backend) for backend in [ng.torch.compiler.backend, "inductor"] * 2] == [
            *((1, 0), (0, 0)),
            *((1, 1), (0, 1)),
        ]


def test_the_callers_own_pass_still_runs(device):
    x, graphs = integers(4, 4, device=device), []
    with fused_calls() as seen:
        compiled(torch.mm, options={"post_grad_custom_post_pass": lambda graph: graphs.append(str(graph))})(x, x)
    assert len(seen) == 1 and "aten.mm" in graphs[0]


@pytest.mark.gpu
def test_a_graphs_kernels_are_handed_to_the_workers_before_it_runs():
    x = integers(64, 64, device="cuda").half()
    with (
        mock.patch.object(compiling, "missing", side_effect=list),
        mock.patch.object(compiling, "start") as start,
        mock.patch.object(calls.Fused, "__call__"),
        mock.patch.object(calls, "instead_of", lambda operation: operation),
        fresh_cache(),
    ):
        compiled(lambda x: (((x @ x).relu() @ x).tanh(), F.adaptive_max_pool2d(x[None], 7)))(x)
    assert len({call.args[0] for call in start.call_args_list}) >= 3


@pytest.mark.gpu
def test_reduce_overhead_replays_our_kernels():
    model = Layers().cuda()
    forward, eager = compiled(model, mode="reduce-overhead"), copy.deepcopy(model)
    counts = []
    for _ in range(4):
        x = torch.randn(2, 4, 8, 8, device="cuda")
        with fused_calls() as seen:
            assert_close(gradients(forward, model, x), gradients(eager, eager, x))
        counts.append(len(seen))
    assert counts[0] and not counts[-1]
