"""What runs in plain torch runs inside `enable()` and under the backend, and nothing remains afterwards."""

import doctest
import math
import threading
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch import func
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

import numba_gems as ng
from numba_gems.runtime import dispatch
from tests.transparency import ROOT, assert_same, compiled, integers, python, transparent


def gradient(f, x):
    x = x.detach().requires_grad_()
    return torch.autograd.grad(f(x), x)[0]


def traced_operators(f, *arguments):
    """Those of the graphs that Inductor would get, and store on disk."""
    from torch._dynamo.backends.common import aot_autograd

    seen = []

    def note(graph, _):
        seen.extend(node.target for node in graph.graph.nodes if node.op == "call_function")
        return graph

    torch.compiler.reset()
    torch.compile(f, backend=aot_autograd(fw_compiler=note))(*arguments)
    return seen


def test_compiling_after_a_block_that_compiled(device):
    x = torch.ones(3, device=device)
    with ng.torch.enable():
        torch.compile(lambda t: t.repeat_interleave(2), backend="aot_eager")(x)
    later = torch.compile(lambda t: t.repeat_interleave(3).sum() + t.sum(), backend="aot_eager")
    assert gradient(later, x).tolist() == [4, 4, 4]


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_the_compiler_sees_the_same_graph_inside_a_block(device, mode):
    def f(x, counts):
        return x.repeat_interleave(2, 0).repeat_interleave(counts, 1, output_size=3) @ x.T[:1].expand(3, 2)

    with mode():
        operands = torch.ones(2, 2, device=device, requires_grad=True), torch.tensor([1, 2], device=device)
        with ng.torch.enable():
            inside = traced_operators(f, *operands)
        assert inside == traced_operators(f, *operands) != []


def test_what_the_compiler_itself_computes_is_torchs(device):
    x = integers(3, 3, device=device)

    def folding_backend(graph, _):
        with torch._subclasses.fake_tensor.unset_fake_temporarily():
            torch.mm(x, x)
        return graph

    torch.compiler.reset()
    with ng.torch.enable() as routed:
        torch.compile(lambda t: t + 1, backend=folding_backend)(x)
    assert (routed.calls, routed.fallbacks) == ({}, {"mm": 1})


def test_a_compiled_function_may_open_a_block_and_leave_its_graph(device):
    @torch.compiler.disable(recursive=False)
    def eager(x):
        return x @ x

    def f(x):
        with ng.torch.enable() as routed:
            return eager(x + 1), routed

    x, graphs = integers(3, 3, device=device), []
    torch.compiler.reset()
    result, routed = torch.compile(f, backend=lambda graph, _: graphs.append(graph.code) or graph)(x)
    assert_same(result, eager(x + 1))
    assert routed.calls == {"mm": 1}
    assert not any("numba_gems" in code for code in graphs)


def test_blocks_open_and_close_while_other_threads_compute(device):
    python(
        """
import sys
from concurrent.futures import ThreadPoolExecutor
sys.setswitchinterval(1e-4)
a, calls, done = torch.ones(4, 4, device=device), 0, False
def compute():
    while not done:
        assert (a @ a).repeat_interleave(2).sum() == 128
with ng.torch.enable():
    (a @ a).repeat_interleave(2)
with ThreadPoolExecutor(2) as pool:
    workers = [pool.submit(compute) for _ in range(2)]
    for _ in range(400):
        with ng.torch.enable() as routed:
            a + a
        calls += routed.calls["mm"]
    done = True
[worker.result() for worker in workers]
assert calls
""",
        device,
    )


def test_a_dual_level_in_another_thread(device):
    x, results = integers(3, 3, device=device), []
    with forward_ad.dual_level(), ng.torch.enable() as routed:
        thread = threading.Thread(target=lambda: results.append(x @ x))
        thread.start()
        thread.join()
    assert_same(results, [x @ x])
    assert routed.calls == {"mm": 1}


@pytest.mark.parametrize("error", [TypeError, ValueError, IndexError])
def test_our_own_bugs_surface(device, error):
    x = torch.ones(2, 2, device=device)
    with (
        mock.patch("numba_gems.torch.products.same_floats", side_effect=error("a bug")),
        mock.patch.dict(dispatch.prepared_calls, clear=True),
    ):
        with pytest.raises(error, match="a bug"), ng.torch.enable():
            torch.mm(x, x)
        with pytest.raises(error, match="a bug"):
            ng.torch.decompositions()[torch.ops.aten.mm.default](x, x)


# Each takes a function that makes operands.
UNUSUAL = {
    "no inner axis, alpha=inf": lambda t: torch.addmm(t(2, 3), t(2, 0), t(0, 3), alpha=math.inf),
    "no inner axis, alpha=nan": lambda t: torch.baddbmm(t(2, 3), t(2, 2, 0), t(2, 0, 3), beta=2, alpha=math.nan),
    "no inner axis": lambda t: torch.addmm(t(2, 3), t(2, 0), t(0, 3), beta=2),
    "no rows": lambda t: t(0, 3) @ t(3, 2),
    "no columns": lambda t: t(2, 3, 3) @ t(2, 3, 0),
    "alpha=0": lambda t: torch.addmm(t(2, 2), t(2, 2) * math.nan, t(2, 2), alpha=0),
    "alpha rounds to 0": lambda t: torch.addmm(t(2, 2), t(2, 2) * math.nan, t(2, 2), alpha=1e-60),
    "beta=0": lambda t: torch.addmm(t(2, 2) * math.nan, t(2, 2), t(2, 2), beta=0),
    "a tensor as beta": lambda t: torch.addmm(t(2, 2), t(2, 2), t(2, 2), beta=torch.tensor(2.0)),
    "a bool as alpha": lambda t: torch.addmm(t(2, 2), t(2, 2), t(2, 2), alpha=True),
    "a negated view": lambda t: t(2, 2).cfloat().mul(1j).conj().imag @ t(2, 2),
    "an empty batch": lambda t: F.conv2d(t(0, 2, 4, 4), t(3, 2, 3, 3)),
    "no channels": lambda t: F.conv2d(t(2, 0, 4, 4), t(3, 0, 3, 3)),
    "one stride for all axes": lambda t: torch.convolution(
        t(1, 2, 5, 5), t(3, 2, 2, 2), None, [2], [0], [1], False, [0], 1
    ),
    "adaptive to nothing": lambda t: F.adaptive_avg_pool2d(t(1, 2, 4, 4), (0, 2)),
    "a negative divisor": lambda t: F.avg_pool2d(t(1, 2, 4, 4), 2, divisor_override=-2),
    "unpooling nothing": lambda t: F.max_unpool2d(t(0, 2, 3, 3), t(0, 2, 3, 3).long(), 2),
    "unpooling an empty axis": lambda t: F.max_unpool2d(t(1, 1, 0, 3), t(1, 1, 0, 3).long(), 2, output_size=(1, 6)),
    "unfolding bools": lambda t: F.unfold(t(1, 2, 4, 4) > 0, 2),
    "folding complex numbers": lambda t: F.fold(t(1, 4, 4).cfloat(), 3, 2),
    "repeating a scalar": lambda t: t().repeat_interleave(3),
    "repeating no times": lambda t: t(2, 3).repeat_interleave(0, 1),
    "repeating a conjugate view": lambda t: t(3).cfloat().mul(1j).conj().repeat_interleave(2),
    "repeating by one count": lambda t: t(2, 3).repeat_interleave(t().long() + 3, -1),
    "counts alone": lambda t: torch.repeat_interleave(t(4).int() + 2),
}


@pytest.mark.parametrize("name", UNUSUAL)
def test_unusual_calls(device, name):
    def program():
        torch.manual_seed(0)
        return UNUSUAL[name](lambda *shape: integers(*shape, device=device))

    try:
        program()
    except RuntimeError:  # on this device, or in this version
        with pytest.raises(RuntimeError), ng.torch.enable():
            program()
    else:
        routed = transparent(program)
        assert routed.calls or routed.fallbacks


def test_calls_that_reach_no_routed_kernel(device):
    x = integers(2, 2, device=device)
    nested = torch.nested.nested_tensor([x, x[:1]], layout=torch.jagged)

    def program():
        with torch._subclasses.FakeTensorMode():
            fake = torch.ones(2, 3, device=device).repeat_interleave(2, 1)
        shapes = fake.shape, x.to("meta").repeat_interleave(3).shape, (x.to("meta") @ x.to("meta")).shape
        widened = torch.mm(x.half(), x.half(), torch.float32) if device == "cuda" else x
        return torch.tensor(sum(shapes, ())), x.to_sparse() @ x, F.linear(nested, x).values(), widened

    assert transparent(program).calls["mm"]  # that of the nested tensor's values


@pytest.mark.skipif(not hasattr(torch.Tensor, "names"), reason="this torch has no named tensors")
@pytest.mark.filterwarnings("ignore:Named tensors")
def test_names_are_kept(device):
    x = torch.ones(2, 2, device=device)
    with ng.torch.enable():
        assert (x.refine_names("a", "b") @ x.refine_names("b", "c")).names == ("a", "c")


def test_torchs_errors_are_kept(device):
    x = torch.ones(2, 2, device=device)
    with ng.torch.enable(), pytest.raises(IndexError, match="Dimension out of range"):
        x.repeat_interleave(2, 2)


@pytest.mark.parametrize(
    ("size", "kernel", "stride", "padding"), [(112, 2, 2, 1), (6, 2, 2, 1), (9, 3, 3, 1), (12, 4, 4, 2), (7, 2, 2, 0)]
)
def test_unpooling_is_routed_whatever_the_window(device, size, kernel, stride, padding):
    x = torch.randn(1, 2, size, size, device=device)
    pooled = F.max_pool2d(x, kernel, stride, padding, return_indices=True)
    routed = transparent(lambda: F.max_unpool2d(*pooled, kernel, stride, padding, x.shape))
    assert routed.calls == {"max_unpool2d": 1}


@pytest.mark.parametrize("by_counts", [False, True])
def test_complex_gradients_of_repeats(device, by_counts):
    x = torch.ones(3, dtype=torch.complex64, device=device, requires_grad=True)
    repeats = torch.full((3,), 2, device=device) if by_counts else 2
    cotangent = torch.full((6,), 1 - 2j, device=device).conj()
    with ng.torch.enable() as routed:
        for repeat in (ng.repeat_interleave, torch.repeat_interleave):
            assert torch.autograd.grad(repeat(x, repeats), x, cotangent)[0].tolist() == [2 + 4j] * 3
    assert routed.calls["repeat_interleave"] and not routed.fallbacks


def test_a_repeats_backward_after_the_block_and_after_its_counts_changed(device):
    x, counts = torch.ones(3, device=device, requires_grad=True), torch.tensor([1, 2, 3], device=device)
    with ng.torch.enable():
        checkpointed = checkpoint(lambda x: x.repeat_interleave(counts).square(), x, use_reentrant=False)
        repeated = x.repeat_interleave(counts).mul_(2)
    assert torch.autograd.grad(checkpointed.sum(), x)[0].tolist() == [2, 4, 6]
    counts.zero_()
    assert torch.autograd.grad(repeated.sum(), x, retain_graph=True)[0].tolist() == [2, 4, 6]
    with ng.torch.enable():
        assert torch.autograd.grad(repeated.sum(), x)[0].tolist() == [2, 4, 6]


@pytest.fixture
def mesh(device):
    import torch.testing._internal.distributed.fake_pg  # a process group that opens no connection

    torch.distributed.init_process_group("fake", rank=0, world_size=1, store=torch.distributed.HashStore())
    yield torch.distributed.device_mesh.init_device_mesh(device, (1,))
    torch.distributed.destroy_process_group()


def test_dtensors(device, mesh):
    from torch.distributed.tensor import DTensor, Replicate

    x = DTensor.from_local(integers(4, 4, device=device), mesh, [Replicate()])

    def f(x):
        return (x @ x).repeat_interleave(2, 1)

    assert transparent(lambda: (f(x).to_local(), gradient(lambda x: f(x).sum(), x).to_local())).calls["mm"]
    assert_same(compiled(f)(x).to_local(), f(x).to_local())


def test_the_backend_takes_what_torch_takes(device):
    def f(x, counts):
        repeats = (
            x.repeat_interleave(2, axis=1),
            torch.repeat_interleave(input=x, repeats=2, dim=-1),
            torch.repeat_interleave(counts, output_size=3),
            x.repeat_interleave(counts, 0, output_size=3),
            func.grad(lambda t: t.repeat_interleave(2).square().sum())(x),
            func.vmap(lambda t: t.repeat_interleave(2))(x),
        )
        forward_mode = func.jvp(lambda t: (t @ t).repeat_interleave(2), (x,), (x,))
        image = x[None, None]
        return repeats, forward_mode, F.unfold(image > 0, 1), F.adaptive_avg_pool2d(image, 0), x[:, :0] @ x[:0]

    operands = integers(2, 2, device=device), torch.tensor([1, 2], device=device)
    assert_same(compiled(f, fullgraph=True)(*operands), f(*operands), strides=False)


def test_the_backend_with_sizes_that_vary(device):
    def f(x, weight, counts):
        return F.max_pool2d(F.conv2d(x, weight), 2).repeat_interleave(x.shape[0], 1).repeat_interleave(counts, 0)

    graph = compiled(f, fullgraph=True, dynamic=True)
    for batch in (2, 3):
        shapes = (batch, 2, 4 + batch, 6), (4, 2, 2, 2)
        operands = *(integers(*shape, device=device) for shape in shapes), torch.arange(batch, device=device)
        assert_same(graph(*operands), f(*operands))


def test_the_examples_that_need_a_gpu(device):
    for text in (ng.torch.enable.__doc__, (ROOT / "docs/torch.md").read_text().replace("```", "\n")):
        names = {"torch": torch, "enable": ng.torch.enable}
        runnable = text.replace('"cuda"', repr(device)).replace("# doctest: +SKIP", "")
        example = doctest.DocTestParser().get_doctest(runnable, names, "", None, 0)
        failed, attempted = doctest.DocTestRunner().run(example)
        assert attempted and not failed
