"""Adaptive max pooling and the maxima of bools: the specification against torch, and each path against that."""

from unittest import mock

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

import numba_gems as ng
from numba_gems.core import chunks
from tests import oracle
from tests.backends import NumPy, assert_same
from tests.strategies import arranged, layouts, pool_cases, small_integers

sizes = st.lists(st.none() | st.integers(1, 5), min_size=3, max_size=3)


def check(backend, case, output_size, layout):
    name, wanted = f"adaptive_max_pool{case.rank}d", output_size[: case.rank]
    maxima, indices = getattr(oracle, name)(case.input, wanted, True, index_dtype="int32")
    assert_same(backend.call(getattr(ng, name), case.input, wanted, True, index_dtype="int32"), (maxima, indices))
    assert_same(backend.call(getattr(ng, name), case.input, wanted), maxima)
    strays = small_integers(case.seed, indices.shape, "int32", 40) * (small_integers(1, indices.shape, "int32") == 0)
    gradient = arranged(small_integers(case.seed, maxima.shape, maxima.dtype.name), layout)
    arguments = gradient, case.input, indices + strays
    assert_same(
        backend.call(getattr(ng, name + "_backward"), *arguments), getattr(oracle, name + "_backward")(*arguments)
    )


@settings(max_examples=100)
@given(pool_cases(["float64"], like_torch=True), sizes)
def test_the_specification_against_torch(case, output_size):
    name, tensor = f"adaptive_max_pool{case.rank}d", torch.tensor(case.input.copy(), requires_grad=True)
    wanted = [count or size for count, size in zip(output_size, case.input.shape[-case.rank :], strict=False)]
    maxima, indices = getattr(F, name)(tensor, wanted, True)
    assert_same(getattr(oracle, name)(case.input, wanted, True), (maxima.detach().numpy(), indices.numpy()))
    gradient = small_integers(0, maxima.shape, "float64")
    maxima.backward(torch.tensor(gradient))
    assert_same(getattr(oracle, name + "_backward")(gradient, case.input, indices.numpy()), tensor.grad.numpy())


@settings(max_examples=100)
@given(case=pool_cases(), output_size=sizes, layout=layouts, piece=st.sampled_from([1, 5, 2**17]))
def test_numpy_in_pieces(case, output_size, layout, piece):
    with mock.patch.object(chunks, "PIECE", piece):
        check(NumPy("numpy"), case, output_size, layout)


@settings(max_examples=max(settings().max_examples // 3, 2))
@given(case=pool_cases(), output_size=sizes, layout=layouts)
def test_kernels(kernels, case, output_size, layout):
    check(kernels, case, output_size, layout)


@pytest.mark.parametrize(("name", "size"), [("max_pool2d", 2), ("max_pool2d", (4, 5)), ("adaptive_max_pool2d", 3)])
def test_bools(anywhere, name, size):
    mask = small_integers(0, (1, 2, 8, 10), "int8", 6) == 0
    assert_same(anywhere.call(getattr(ng, name), mask, size), getattr(oracle, name)(mask, size))
    assert_same(
        anywhere.call(getattr(ng, name + "_with_indices"), mask, size),
        getattr(oracle, name + "_with_indices")(mask, size),
    )


def test_channels_last_shapes(anywhere):
    image = small_integers(0, (2, 3, 7, 5), "float32", 50)
    expected = tuple(np.moveaxis(each, 1, -1) for each in oracle.adaptive_max_pool2d(image, (3, 2), True))
    last = np.moveaxis(image, 1, -1).copy()
    assert_same(anywhere.call(ng.adaptive_max_pool2d, last, (3, 2), True, data_format="channels_last"), expected)


@pytest.mark.parametrize(
    ("function", "arguments", "error", "message"),
    [
        (ng.adaptive_max_pool1d, (np.ones((1, 4), complex), 2), TypeError, "input"),
        (ng.adaptive_max_pool1d, (np.ones((1, 4)), 0), ValueError, "output_size"),
        (ng.adaptive_max_pool2d, (np.ones((1, 4, 4)), (1, 2, 3)), ValueError, "output_size"),
        (ng.adaptive_max_pool1d, (np.ones((1, 0)), 1), ValueError, "empty"),
        (ng.adaptive_max_pool1d_backward, (np.ones((1, 2)), np.ones((1, 4)), np.ones((1, 2))), TypeError, "indices"),
        (ng.adaptive_max_pool1d_backward, (np.ones((1, 2)), np.ones((1, 4)), np.int32([[1]])), ValueError, "indices"),
        (ng.adaptive_max_pool1d_backward, (np.ones((2, 1)), np.ones((1, 4)), np.int32([[1]])), ValueError, "grad_out"),
    ],
)
def test_errors(anywhere, function, arguments, error, message):
    with pytest.raises(error, match=message):
        anywhere.call(function, *arguments)
