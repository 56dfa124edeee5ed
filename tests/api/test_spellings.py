"""Arguments that are spelled as torch or NumPy would take them, with gradients, on meta tensors and compiled."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import numba_gems as ng
from tests.autograd.test_autograd import CALLS, prepared
from tests.backends import assert_equal

ARRAY_OPTIONS = {
    "conv2d_weight": lambda x, g, n: ng.conv2d_weight(x, n([4, 4, 3, 3]), g, n([1, 1]), n([0, 0])),
    "conv2d_input": lambda x, g, n: ng.conv2d_input(n([1, 4, 7, 7]), x.expand(4, -1, -1, -1), g),
    "conv_transpose2d": lambda x, g, n: ng.conv_transpose2d(x, g.expand(4, -1, -1, -1), None, n([2, 2]), 0, n([1, 0])),
    "max_unpool2d": lambda x, g, n: ng.max_unpool2d(
        *ng.max_pool2d_with_indices(x, n([2, 2])), 2, output_size=n([5, 5])
    ),
    "adaptive_avg_pool2d": lambda x, g, n: ng.adaptive_avg_pool2d(x, n([2, 3])),
    "fold": lambda x, g, n: ng.fold(ng.unfold(x, n([2, 2])), n([5, 5]), n([2, 2])),
    "convolution_backward": lambda x, g, n: ng.convolution_backward(
        g, x, g.expand(4, -1, -1, -1), n([4]), n([1, 1]), n([0, 0]), n([1, 1]), False, n([0, 0]), 1, n([True] * 3)
    ),
}


@pytest.mark.parametrize("name", ARRAY_OPTIONS)
def test_sizes_may_be_arrays_where_gradients_are_recorded(name):
    x, g = torch.rand(1, 4, 5, 5), torch.rand(1, 4, 3, 3)
    expected = ARRAY_OPTIONS[name](x, g, list)
    torch.testing.assert_close(ARRAY_OPTIONS[name](x.requires_grad_(), g, np.array), expected)


@pytest.mark.parametrize("scalar", [np.array, torch.tensor])
def test_a_scale_may_be_an_array_without_axes_and_may_change(anywhere, scalar):
    ones, beta = anywhere.put(np.ones((2, 2), "float32")), scalar(2.0)
    for expected in (8, 9):
        assert_equal(
            anywhere.get(ng.addmm(ones, ones, ones, beta=beta, alpha=scalar(3))), np.full((2, 2), expected, "f")
        )
        beta += 1


def test_a_scale_that_needs_a_gradient_is_refused():
    ones = torch.ones(2, 2)
    with pytest.raises(TypeError, match="beta"):
        ng.addmm(ones, ones, ones, beta=torch.tensor(2.0, requires_grad=True))


def test_unfold_takes_booleans(anywhere):
    image = np.array([[[True, False, True]]])
    assert_equal(anywhere.call(ng.unfold, image, (1, 2), padding=(0, 1)), np.array([[0, 1, 0, 1], [1, 0, 1, 0]], bool))


@pytest.mark.parametrize("name", CALLS)
def test_meta_tensors_give_the_layout_of_the_result(name):
    function, tensors = prepared(name, "cpu")
    results = (function(*(tensor.detach().to(device) for tensor in tensors)) for device in ("meta", "cpu"))
    for meta, real in zip(*(made if isinstance(made, tuple) else [made] for made in results), strict=True):
        assert meta.is_meta
        assert (meta.shape, meta.stride(), meta.dtype) == (real.shape, real.stride(), real.dtype)


def test_meta_tensors_are_checked_like_any_other():
    with pytest.raises(ValueError, match="channels"):
        ng.conv1d(torch.empty(1, 3, 8, device="meta"), torch.empty(2, 4, 3, device="meta"))


def test_a_size_that_depends_on_data_needs_no_graph_break():
    def function(x, counts, weight, bias):
        rows = ng.repeat_interleave(x, counts, 0)
        return ng.repeat_interleave(ng.addmm(rows, ng.linear(rows, weight, bias), weight), 2, 0)

    arguments = torch.rand(3, 4), torch.tensor([2, 0, 3]), torch.rand(4, 4), torch.rand(4)
    compiled = torch.compile(function, fullgraph=True, backend="eager")
    torch.testing.assert_close(compiled(*arguments), function(*arguments))


def test_the_first_call_of_a_process_may_be_compiled():
    script = (
        "import torch, numba_gems;"
        "f = torch.compile(lambda x: numba_gems.mm(x, x), fullgraph=True, backend='eager');"
        "print(f(torch.ones(2, 2)).sum().item())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=Path(__file__).parents[2], text=True) == "8.0\n"


@pytest.mark.parametrize("value", [np.array(2.0), np.array([[2, 2]]), torch.tensor(2.0), torch.tensor([2, 2])])
def test_an_array_that_is_no_integer_is_refused_by_name(value):
    with pytest.raises(TypeError, match="kernel_size must be an integer"):
        ng.max_pool2d(np.ones((1, 4, 4)), value)


def test_a_divisor_has_64_bits(anywhere):
    with pytest.raises(ValueError, match="divisor_override must be at least"):
        anywhere.call(ng.avg_pool1d, np.ones((1, 4), "float32"), 2, divisor_override=-(10**40))


@pytest.mark.parametrize("alpha", [1j, np.complex64(1j), np.clongdouble(1j), np.array(1j), torch.tensor(-1j).conj()])
def test_complex_scales(alpha):
    ones = np.ones((1, 1), complex)
    assert ng.addmm(ones, ones, ones, alpha=alpha).item() == 1 + 1j


def test_a_refusal_names_all_that_would_do():
    ones = np.ones((1, 1), complex)
    with pytest.raises(TypeError, match="alpha must be a real or complex number"):
        ng.addmm(ones, ones, ones, alpha=None)
    with pytest.raises(TypeError, match=r"input must have .*bool"):
        ng.max_pool1d(ones, 1)


def test_a_pooled_mask_can_be_unpooled(anywhere):
    mask = np.array([[0, 1, 0, 0, 1, 1]], bool)
    pooled, indices = anywhere.call(ng.max_pool1d_with_indices, mask, 2)
    assert_equal(anywhere.call(ng.max_unpool1d, pooled, indices, 2), np.array([[0, 1, 0, 0, 1, 0]], bool))
