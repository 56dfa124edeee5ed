"""Under `enable()`: the `out=`, in-place and `out_dtype` forms, products of vectors, and deterministic mode."""

import math

import pytest
import torch
import torch.nn.functional as F

import numba_gems as ng
from numba_gems.torch import eager, rewrites
from tests.transparency import assert_same, integers, transparent

aten = torch.ops.aten


def maker(device, dtype=torch.float32):
    torch.manual_seed(0)
    return lambda *shape: integers(*shape, device=device, dtype=dtype)


# By the name under which each is counted. They take a function that makes operands.
CALLS = [
    ("mm", lambda t: torch.mm(t(4, 3), t(3, 2), out=t(4, 2))),
    ("mm", lambda t: torch.mm(t(4, 3), t(3, 2), out=t(2, 8)[:, ::2].T)),
    ("mm", lambda t: torch.mm(t(4, 3), t(3, 2), out=t(0))),
    ("addmm", lambda t: torch.addmm(t(2), t(4, 3), t(3, 2), alpha=2, out=t(4, 2))),
    ("addmm", lambda t: torch.addmm(c := t(4, 2), t(4, 3), t(3, 2), out=c)),
    ("bmm", lambda t: torch.bmm(t(2, 4, 3), t(2, 3, 2), out=t(2, 4, 2))),
    ("baddbmm", lambda t: torch.baddbmm(t(4, 1), t(2, 4, 3), t(2, 3, 2), beta=-1, out=t(0))),
    ("addmm_", lambda t: t(4, 2).addmm_(t(4, 3), t(3, 2), beta=3, alpha=-1)),
    ("addmm_", lambda t: (t(4, 2) * math.nan).addmm_(t(4, 3), t(3, 2), beta=0)),
    ("baddbmm_", lambda t: t(2, 4, 2).baddbmm_(t(2, 4, 3), t(2, 3, 2))),
    ("dot", lambda t: torch.dot(t(5), t(10)[::2])),
    ("dot", lambda t: torch.dot(t(5), t(5), out=t())),
    ("dot", lambda t: t(0) @ t(0)),
    ("mv", lambda t: t(4, 5) @ t(5)),
    ("mv", lambda t: torch.mv(t(5, 4).T, t(5), out=t(4))),
    ("addmv", lambda t: torch.addmv(t(1), t(4, 5), t(5), beta=2, alpha=3)),
    ("addmv", lambda t: torch.addmv(t(4), t(4, 5), t(5), out=t(0))),
    ("addmv_", lambda t: t(4).addmv_(t(4, 5), t(5))),
    ("avg_pool2d", lambda t: aten.avg_pool2d.out(t(1, 2, 4, 4), [2], out=t(0))),
    ("adaptive_avg_pool2d", lambda t: aten.adaptive_avg_pool2d.out(t(1, 2, 4, 4), [2, 2], out=t(1, 2, 2, 2))),
    ("im2col", lambda t: aten.im2col.out(t(1, 2, 3, 3), [2, 2], [1, 1], [0, 0], [1, 1], out=t(0))),
    (
        "max_pool2d_with_indices",
        lambda t: aten.max_pool2d_with_indices.out(t(1, 2, 4, 4), [2], out=t(0), indices=t(0).long()),
    ),
    (
        "avg_pool2d_backward",
        lambda t: aten.avg_pool2d_backward.grad_input(
            t(1, 2, 2, 2), t(1, 2, 4, 4), [2], [2], [0], False, True, None, grad_input=t(1, 2, 4, 4)
        ),
    ),
]


@pytest.mark.parametrize(("name", "call"), CALLS)
def test_a_form_is_routed_and_counted(device, name, call):
    for _ in range(2):
        routed = transparent(lambda: call(maker(device)))
        assert (routed.calls, routed.fallbacks) == ({name: 1}, {})
    with ng.torch.enable(exclude=["products", "pooling", "convolution"]) as routed:
        call(maker(device))
    assert not routed.calls


def test_out_is_what_is_returned_and_autograd_follows(device):
    def program():
        t = maker(device)
        leaves, out = [t(2, 2).requires_grad_() for _ in range(2)], t(2, 2)
        assert torch.mm(t(2, 2), t(2, 2), out=out) is out
        changed = (leaves[0] * 2).addmm_(*leaves)
        return out, changed, torch.autograd.grad(changed.square().sum() + leaves[0][0] @ leaves[1] @ out[0], leaves)

    assert {"mm", "addmm_", "dot"} <= set(transparent(program).calls)


@pytest.mark.parametrize(
    "call",
    [
        lambda t: torch.mm(t(2, 2), t(2, 2), out=t(2, 2).double()),
        lambda t: torch.mm(t(2, 2), t(2, 2), out=t(1, 2).expand(2, 2)).sum().backward(),
        lambda t: t(2).addmm_(t(2, 2), t(2, 2)),
        lambda t: t(0).addmv_(t(2, 2), t(2)),
        lambda t: torch.mv(t(2, 2), t(2, 2)),
        lambda t: torch.dot(t(2, 2), t(2)),
        lambda t: torch.dot(t(2), t(3)),
    ],
)
def test_torch_gives_its_own_errors(device, call):
    with pytest.raises(RuntimeError) as theirs:
        call(maker(device))
    with pytest.raises(RuntimeError) as ours, ng.torch.enable() as routed:
        call(maker(device))
    assert str(ours.value) == str(theirs.value)
    assert not routed.calls


def test_torch_resizes_an_out_that_has_elements(device):
    t = maker(device)
    with pytest.warns(UserWarning, match="resized"), ng.torch.enable() as routed:
        assert torch.mm(t(2, 2), t(2, 2), out=t(3)).shape == (2, 2)
    assert routed.fallbacks == {"mm": 1}


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("mm", [(4, 8), (8, 2)]),
        ("addmm", [(4, 2), (4, 8), (8, 2)]),
        ("bmm", [(2, 4, 8), (2, 8, 2)]),
        ("baddbmm", [(2, 4, 2), (2, 4, 8), (2, 8, 2)]),
    ],
)
def test_out_dtype(device, name, shapes):
    operands = [maker(device, torch.float16)(*shape) * 1001 for shape in shapes]  # past the range of float16
    expected, function = getattr(torch, name)(*(each.float() for each in operands)), getattr(torch, name)
    if device == "cpu":  # where torch has no kernel to replace
        assert_same(rewrites.EAGER[getattr(aten, name).dtype](*operands, torch.float32), expected)
        return
    with ng.torch.enable() as routed:
        found = function(*operands, torch.float32), function(*operands, torch.float32, out=torch.empty_like(expected))
        with pytest.raises(RuntimeError):
            function(*operands, torch.float64)
    assert_same(found, (expected, expected))
    assert (routed.calls, routed.fallbacks) == ({name: 2}, {name: 1})


@pytest.mark.gpu
def test_a_repeated_call_is_not_translated_again(monkeypatch):
    def program():
        t = maker("cuda")
        image = t(2, 2, 4, 4).contiguous(memory_format=torch.channels_last).requires_grad_()
        pooled = F.max_pool2d(image, 2) + F.avg_pool2d(image, 2)
        return t(4, 3) @ t(3, 2), t(4, 2).addmm_(t(4, 3), t(3, 2), beta=3), torch.autograd.grad(pooled, image, pooled)

    for _ in range(2):  # the very first call only finds out that torch is in use
        transparent(program)
    monkeypatch.setattr(eager, "_run_cold", lambda *_: pytest.fail("it was translated again"))
    assert transparent(program).calls.total() == 6


@pytest.fixture
def deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


# torch 2.11 has no deterministic CUDA kernel for these, or for their gradients.
REFUSED = {
    "max_unpool2d": lambda x: F.max_unpool2d(*F.max_pool2d_with_indices(x[0], 2), 2),
    "max_unpool3d": lambda x: F.max_unpool3d(*F.max_pool3d_with_indices(x, 2), 2),
    "max_pool3d_with_indices_backward": lambda x: F.max_pool3d(x, 3, 1),
    "avg_pool3d_backward": lambda x: F.avg_pool3d(x, 2, 1),
    "_adaptive_avg_pool2d_backward": lambda x: F.adaptive_avg_pool2d(x[0], 3),
    "_adaptive_avg_pool3d_backward": lambda x: F.adaptive_avg_pool3d(x, 3),
    "adaptive_max_pool2d_backward": lambda x: F.adaptive_max_pool2d(x[0], 3),
    "adaptive_max_pool3d_backward": lambda x: F.adaptive_max_pool3d(x, 3),
}


@pytest.mark.parametrize("name", REFUSED)
def test_deterministic_mode_runs_what_torch_refuses(device, name, request):
    def both_ways():
        return (y := REFUSED[name](x)), torch.autograd.grad(y, x, y.detach())

    x = torch.randn(1, 2, 4, 4, 4, device=device, requires_grad=True)
    expected = both_ways()
    request.getfixturevalue("deterministic")
    with ng.torch.enable() as routed:
        first, second = both_ways(), both_ways()
    assert_same(first, expected)
    assert_same(first, second, rtol=0, atol=0)
    assert (routed.calls[name], routed.fallbacks) == (2, {})
