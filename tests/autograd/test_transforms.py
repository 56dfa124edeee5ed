"""Our functions under torch.func and the FLOP counter."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from torch import func
from torch.autograd import forward_ad
from torch.autograd.functional import jacobian
from torch.utils.flop_counter import FlopCounterMode

import numba_gems as ng
from tests.autograd.test_autograd import CALLS, OurOps, prepared

MORE = {
    "matrix by vector": (lambda a, b: ng.matmul(a, b), (2, 2, 3), (3,)),
    "dot with a bias": (lambda a, b, c: ng.linear(a, b, c), (3,), (3,), ()),
    "vector with a bias": (lambda a, b, c: ng.linear(a, b, c), (3,), (2, 3), (2,)),
    "grouped": (lambda x, w, b: ng.conv1d(x, w, b, 2, 1, 1, 2), (2, 4, 5), (6, 2, 3), (6,)),
    "without a batch": (lambda x, w: ng.conv1d(x, w), (2, 4), (3, 2, 2)),
    "last axis": (lambda x: ng.repeat_interleave(x, 2, -1), (2, 3)),
}


def case(name, device):
    if name in CALLS:
        function, tensors = prepared(name, device)
        return function, [tensor.detach() for tensor in tensors]
    function, *shapes = MORE[name]
    return function, [torch.randn(shape, dtype=torch.float64, device=device) for shape in shapes]


def first_result(function):
    return lambda *tensors: made[0] if isinstance(made := function(*tensors), tuple) else made


@pytest.mark.parametrize("name", [*CALLS, *MORE])
def test_vmap_over_any_operands(name, device):
    function, tensors = case(name, device)
    function = first_result(function)
    for axes in list(itertools.product((-1, None), repeat=len(tensors)))[:-1]:
        given = [
            x if axis is None else torch.stack([x, 1 - 2 * x], axis) for x, axis in zip(tensors, axes, strict=True)
        ]
        samples = ([x if axis is None else x[..., i] for x, axis in zip(given, axes, strict=True)] for i in range(2))
        expected = torch.stack([function(*sample) for sample in samples])
        torch.testing.assert_close(func.vmap(function, axes)(*given), expected)


@pytest.mark.parametrize("name", [*CALLS, *MORE])
def test_jacobians_and_per_sample_gradients(name, device):
    function, tensors = case(name, device)
    function, every = first_result(function), tuple(range(len(tensors)))
    torch.testing.assert_close(func.jacrev(function, every)(*tensors), jacobian(function, tuple(tensors)))
    gradient, samples = func.grad(lambda *x: function(*x).square().sum(), every), [tensors[0], 1 - tensors[0]]
    mapped = func.vmap(gradient, (0, *[None] * (len(tensors) - 1)))(torch.stack(samples), *tensors[1:])
    expected = zip(*(gradient(sample, *tensors[1:]) for sample in samples), strict=True)
    torch.testing.assert_close(mapped, tuple(map(torch.stack, expected)))


def test_vmap_makes_one_call(device):
    with OurOps() as ops:
        func.vmap(ng.conv1d)(torch.ones(5, 1, 2, 4, device=device), torch.ones(5, 3, 2, 2, device=device))
    ((image, weight, *_),) = ops.seen.values()
    assert (image.shape, weight.shape) == ((1, 10, 4), (15, 2, 2))


def test_vmap_over_counts(device):
    values, counts = torch.tensor([5, 6], device=device), torch.tensor([[1, 2], [3, 0]], device=device)
    repeated = func.vmap(lambda each: ng.repeat_interleave(values, each, output_size=3))(counts)
    assert repeated.tolist() == [[5, 6, 6], [5, 5, 5]]


def test_flops_are_counted_like_torchs(device):
    def counted(library):
        x, w, m = (torch.ones(shape, device=device, requires_grad=True) for shape in ((2, 4, 9), (4, 4, 3), (5, 9)))
        with FlopCounterMode(display=False) as counter:
            library.linear(library.conv_transpose1d(library.conv1d(x, w, stride=2), w, stride=2), m).sum().backward()
        return counter.get_total_flops()

    assert counted(ng) == counted(F) > 0


@pytest.mark.parametrize("name", [*CALLS, *MORE])
def test_batched_gradients(name, device):
    """`is_grads_batched` maps backward with an older vmap than torch.func's."""
    function, tensors = case(name, device)
    ours, expected = (jacobian(function, tuple(tensors), vectorize=vectorize) for vectorize in (True, False))
    torch.testing.assert_close(ours, expected)


@pytest.mark.parametrize("name", [*CALLS, *MORE])
def test_vmap_over_no_samples(name, device):
    function, tensors = case(name, device)
    function, nothing = first_result(function), [x.new_empty(0, *x.shape) for x in tensors]
    assert func.vmap(function)(*nothing).shape == (0, *function(*tensors).shape)
    assert func.vmap(func.grad(lambda *x: function(*x).sum()))(*nothing).shape == nothing[0].shape


def test_transforms_inside_a_compiled_function():
    def transforms(library, x, w):
        def loss(x, w):
            return library.linear(library.max_pool1d(library.conv1d(x, w), 2), w[0]).sin().sum()

        return func.vmap(func.grad(loss, 1), (0, None))(x, w), func.vmap(library.conv1d, (0, None))(x, w)

    x, w = torch.randn(3, 2, 5, dtype=torch.float64), torch.randn(4, 2, 2, dtype=torch.float64, requires_grad=True)
    torch.compiler.reset()
    ours = torch.compile(lambda x, w: transforms(ng, x, w), fullgraph=True, backend="aot_eager")(x, w)
    theirs = transforms(F, x, w)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(a.sum() + b.sum(), w) for a, b in (ours, theirs)))


def with_a_dual_level(x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(ng.mm(forward_ad.make_dual(x, x), x)).tangent


@pytest.mark.parametrize("tangent", [lambda x: func.jvp(ng.mm, (x, x), (x, x))[1], with_a_dual_level])
def test_a_compiled_function_refuses_forward_mode_too(tangent):
    torch.compiler.reset()
    with pytest.raises(NotImplementedError, match="forward-mode"):
        torch.compile(tangent, backend="aot_eager")(torch.ones(2, 2))
