"""Our functions under autograd, autocast and torch.compile."""

import contextlib

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode

import numba_gems as ng
from numba_gems.autograd import gemm, recording
from numba_gems.runtime import dispatch
from tests.backends import assert_equal
from tools.replay.internals import sum_repeats

LAST = {"data_format": "channels_last"}


def unpooled(x):
    return ng.max_unpool2d(*ng.max_pool2d_with_indices(x, 2, index_dtype="int32"), 2, output_size=x.shape)


# Each function with the shapes of its arguments.
CALLS = {
    "max pooling": (lambda x: ng.max_pool2d(x, 3, 2, [(1, 0), 1], ceil_mode=True, **LAST), (1, 4, 5, 2)),
    "unpooling": (unpooled, (2, 5, 4)),
    "average": (lambda x: ng.avg_pool1d(x, 3, 2, 1, count_include_pad=False), (2, 6)),
    "adaptive average": (lambda x: ng.adaptive_avg_pool2d(x, (2, None)), (1, 2, 5, 2)),
    "adaptive maxima": (lambda x: ng.adaptive_max_pool2d(x, (3, None), **LAST), (1, 5, 2, 2)),
    "one count": (lambda x: ng.repeat_interleave(x, 2), (2, 3)),
    "counts": (lambda x: ng.repeat_interleave(x, [2, 0, 1], -1, output_size=3), (2, 3)),
    "addmm": (lambda c, a, b: ng.addmm(c, a, b, alpha=2, beta=-0.5, activation="gelu"), (2, 1), (2, 3), (3, 4)),
    "matmul": (lambda a, b: ng.matmul(a, b, activation="silu"), (3,), (2, 3, 2)),
    "linear": (lambda x, w, b: ng.linear(x, w, b, activation="relu"), (2, 2, 3), (4, 3), (4,)),
    "convolution": (
        lambda x, w, b, r: ng.conv2d(x, w, b, 2, "same", 1, 2, residual=r, beta=3, activation="tanh", **LAST),
        *((1, 4, 3, 2), (4, 2, 3, 1), (4,), (2, 2, 4)),
    ),
    "transposed": (
        lambda x, w, b: ng.conv_transpose1d(x, w, b, 1, 1, 2, 1, 3, activation=("leaky_relu", -0.3)),
        *((2, 3), (2, 3, 2), (3,)),
    ),
    "data gradient": (lambda w, g: ng.conv1d_input((1, 2, 6), w, g, 2, activation="sigmoid"), (3, 2, 3), (1, 3, 2)),
    "weight gradient": (
        lambda x, g: ng.conv1d_weight(x, (3, 2, 3), g, activation=("clamp", -1, 1)),
        (1, 2, 4),
        (1, 3, 2),
    ),
    "backward": (
        lambda g, x, w: ng.convolution_backward(g, x, w, [3], [1], [0], [2], True, [1], 1, [True] * 3),
        *((1, 3, 6), (1, 2, 3), (2, 3, 2)),
    ),
    "unfold and fold": (lambda x: ng.fold(ng.unfold(x, 2, 1, 1, 2), (3, 4), 2, 1, 1, 2), (1, 2, 3, 4)),
}


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


def prepared(name, device):
    function, *shapes = CALLS[name]
    random = np.random.default_rng(0)
    return function, [torch.tensor(random.normal(size=shape), device=device, requires_grad=True) for shape in shapes]


@pytest.mark.parametrize("name", CALLS)
def test_values_and_first_and_second_derivatives(name, device):
    function, tensors = prepared(name, device)
    torch.testing.assert_close(
        function(*tensors), function(*(tensor.detach() for tensor in tensors)), check_stride=True
    )
    assert torch.autograd.gradcheck(function, tensors)
    assert device == "cuda" or torch.autograd.gradgradcheck(function, tensors)


@pytest.mark.parametrize("name", sorted(set(CALLS) - {"backward", "counts"}))
def test_a_repeated_call_is_not_parsed_again(name, device, monkeypatch):
    function, tensors = prepared(name, device)

    def both_ways():
        return (result := function(*tensors)), torch.autograd.grad(result, tensors, result.detach())

    dispatch.recorded_calls.clear()
    first = both_ways()
    monkeypatch.setattr(recording, "layouts_of", lambda _: pytest.fail("it was parsed again"))
    torch.testing.assert_close(both_ways(), first, rtol=0, atol=0, check_stride=True)


@pytest.mark.gpu
def test_a_repeated_backward_goes_straight_to_its_launches(monkeypatch):
    function, tensors = prepared("linear", "cuda")
    first = torch.autograd.grad(function(*tensors).sum(), tensors)
    monkeypatch.setattr(gemm.Product, "request", lambda _: pytest.fail("the arguments were translated again"))
    torch.testing.assert_close(torch.autograd.grad(function(*tensors).sum(), tensors), first, rtol=0, atol=0)


def test_a_repeated_call_follows_its_own_tensors_and_torchs_state(device):
    a, b = (torch.tensor([[1.0, n], [0, 1]], device=device, requires_grad=True) for n in (2, 3))
    for left, right in (a, a), (a, b.detach()), (b.detach(), a):
        ours, theirs = (torch.autograd.grad(f(left, right).square().sum(), a) for f in (ng.mm, torch.mm))
        torch.testing.assert_close(ours, theirs)
    with torch.autocast(device, enabled=True, dtype=torch.bfloat16):
        assert [ng.mm(x, x).requires_grad for x in (a, a, a.detach())] == [True, True, False]
    with OurOps() as ops:
        ng.mm(a, b)
    assert ops.seen
    product = ng.mm(a, changed := b.detach().clone())
    changed.zero_()
    with pytest.raises(RuntimeError, match="inplace"):
        product.sum().backward()


class OurOps(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = {}

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "numba_gems":
            self.seen.setdefault(op, args)
        return op(*args, **kwargs or {})


@pytest.mark.parametrize(
    "name", ["max pooling", "unpooling", "average", "counts", "linear", "convolution", "unfold and fold"]
)
def test_opcheck(name, device):
    function, tensors = prepared(name, device)
    with OurOps() as ops:
        function(*tensors).sum().backward()
    assert len(ops.seen) > 1
    for op, args in ops.seen.items():
        torch.library.opcheck(
            op, [a.detach().clone().requires_grad_(a.requires_grad) if torch.is_tensor(a) else a for a in args]
        )


@pytest.mark.parametrize("name", CALLS)
def test_compiles_as_one_graph(name):
    function, tensors = prepared(name, "cpu")
    torch.compiler.reset()
    results = [f(*tensors) for f in (torch.compile(function, fullgraph=True, backend="aot_eager"), function)]
    torch.testing.assert_close(*results)
    losses = (sum(each.square().sum() for each in result) for result in results)
    torch.testing.assert_close(*(torch.autograd.grad(loss, tensors) for loss in losses))


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("name", CALLS)
def test_jit_trace(name):
    function, tensors = prepared(name, "cpu")
    others = [1 - tensor for tensor in tensors]
    torch.testing.assert_close(torch.jit.trace(function, tuple(tensors))(*others), function(*others))


def test_one_graph_serves_every_batch_size():
    graphs, weight = [], torch.ones(2, 3, 3, 3)

    def network(x):
        return ng.linear(ng.max_pool2d(ng.conv2d(x, weight), 2).flatten(1), weight.flatten(1)[:, :8])

    compiled = torch.compile(
        network, fullgraph=True, dynamic=True, backend=lambda graph, _: graphs.append(graph) or graph
    )
    for batch in (4, 5, 7):
        torch.testing.assert_close(compiled(x := torch.rand(batch, 3, 6, 6)), network(x))
    assert len(graphs) == 1


def test_bias_sizes_meet_a_symbolic_number_of_channels():
    function, tensors = prepared("backward", "cpu")
    torch.compiler.reset()
    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend="eager")
    torch.testing.assert_close(compiled(*tensors), function(*tensors))


def test_a_scale_that_varies_between_compiled_calls():
    def scaled(x, scale):
        return ng.addmm(x, x, x, alpha=scale), ng.conv1d(x * 1j, x[..., None] * 1j, residual=x, beta=scale).real

    x = torch.ones(2, 2)
    torch.compiler.reset()
    compiled = torch.compile(scaled, fullgraph=True, dynamic=True, backend="eager")
    assert [each[0, 0] for scale in (0.5, 2.5) for each in compiled(x, scale)] == [2, -1.5, 6, 0.5]


def test_what_cannot_be_differentiated_raises():
    x = torch.ones(2, 2, requires_grad=True)
    with pytest.raises(TypeError, match="activation"):
        ng.mm(x, x, activation=lambda value: value * value)
    with pytest.raises(ValueError, match="out"):
        ng.mm(x, x, out=torch.empty(2, 2))
    with pytest.raises(TypeError, match="tensor"):
        ng.mm(np.ones((2, 2), "float32"), x)
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="forward-mode"):
        ng.max_pool1d(forward_ad.make_dual(x.detach(), torch.ones(2, 2)), 2)
    with pytest.raises(NotImplementedError, match="forward-mode"):
        torch.func.jvp(lambda x: ng.mm(x, x), (x.detach(),), (x.detach(),))


@pytest.mark.parametrize("requires_grad", [False, True])
def test_autocast(device, requires_grad):
    x = torch.ones(1, 8, 8, device=device, requires_grad=requires_grad)
    with torch.autocast(device, torch.bfloat16):
        dtypes = [ng.bmm(x, x.bfloat16()).dtype, ng.conv1d(x, x).dtype, ng.max_pool1d(x, 2).dtype]
    assert dtypes == [torch.bfloat16, torch.bfloat16, torch.float32]


@pytest.mark.parametrize("activation", [None, "relu"])
@pytest.mark.parametrize("mode", [contextlib.nullcontext, OurOps])
def test_an_addend_may_change_before_backward(device, activation, mode):
    x = torch.ones(1, 2, 2, device=device, requires_grad=True)
    for _ in range(2):  # a repeated call takes another path
        total = x * 1
        with mode():
            total += ng.baddbmm(total, x, x, activation=activation)  # 2 x + x @ x
            total += ng.conv1d(x, x[0, :, :, None], residual=total, activation=activation)  # 4 x + 3 x @ x
        assert torch.autograd.grad(total.sum(), x)[0].tolist() == [[[16, 16], [16, 16]]]


def test_writing_to_out_bumps_its_version(device):
    saved, x = torch.ones(2, 2, device=device), torch.ones(2, 2, device=device, requires_grad=True)
    loss = (x * saved).sum()
    ng.mm(x.detach(), x.detach(), out=saved)
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


@pytest.mark.parametrize(("counts", "expected"), [(None, [3, 12]), (np.array([0, 5, 1]), [0, 10, 5])])
def test_the_kernel_for_the_gradient_of_repeats(kernels, counts, expected):
    result = kernels.call(sum_repeats, np.arange(6.0).reshape(1, 6, 1), counts, len(expected))
    assert_equal(result.ravel(), np.array(expected, float))
