"""The specification of max pooling against torch on the CPU."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

import numba_gems as ng
from tests import oracle
from tests.backends import assert_same
from tests.strategies import FLOATS, pool_cases, small_integers

many = settings(max_examples=300)


def as_tensor(array):
    return torch.from_numpy(np.array(array, np.float64 if "float" in array.dtype.name else np.int64, order="C"))


@many
@given(pool_cases(dtypes=[*FLOATS, "int8", "uint8", "int32", "int64"], like_torch=True))
def test_forward(case):
    # torch's max_pool1d and 3d refuse some integer types, and small integers are exact as floats too.
    input = as_tensor(case.input.astype(np.float64) if case.input.dtype != np.int64 else case.input // 2**32)
    ours = case.input if case.input.dtype != np.int64 else case.input // 2**32
    values, indices = case.function(F, "max_pool{}d_with_indices")(input.double(), **case.window)
    expected = values.numpy().astype(case.input.dtype), indices.numpy()
    assert_same(case.function(oracle, "max_pool{}d_with_indices")(ours, **case.window), expected)
    assert_same(case.function(oracle, "max_pool{}d")(ours, **case.window), expected[0])


@many
@given(pool_cases(dtypes=FLOATS, like_torch=True))
def test_backward(case):
    input = as_tensor(case.input).requires_grad_()
    values, indices = case.function(F, "max_pool{}d_with_indices")(input, **case.window)
    gradient = small_integers(case.seed, values.shape, case.input.dtype.name, 100)
    values.backward(as_tensor(gradient))
    ours = case.function(oracle, "max_pool{}d_backward")(gradient, case.input, indices.numpy(), **case.window)
    assert_same(ours, input.grad.numpy().astype(gradient.dtype))


@many
@given(pool_cases(dtypes=["float64"], like_torch=True, dilated=False))
def test_unpool(case):
    values, indices = case.function(F, "max_pool{}d_with_indices")(as_tensor(case.input), **case.window)
    arguments = [case.window[name] for name in ("kernel_size", "stride", "padding")] + [case.input.shape[-case.rank :]]
    expected = case.function(F, "max_unpool{}d")(values, indices, *arguments)
    assert_same(case.function(oracle, "max_unpool{}d")(values.numpy(), indices.numpy(), *arguments), expected.numpy())


@many
@given(pool_cases(dtypes=["float32"]))
def test_one_sided_padding_is_padding_with_minus_infinity(case):
    window = case.window | {"ceil_mode": False}
    pairs = [p if isinstance(p, tuple) else (p, p) for p in window["padding"]]
    padded = np.pad(case.input, [(0, 0)] * (case.input.ndim - case.rank) + pairs, constant_values=-np.inf)
    expected = case.function(F, "max_pool{}d_with_indices")(as_tensor(padded), **window | {"padding": 0})[0]
    assert_same(case.function(oracle, "max_pool{}d")(case.input, **window), expected.float().numpy())


sizes = st.integers(-1, 4) | st.lists(st.integers(0, 4), min_size=1, max_size=3)


@settings(max_examples=1500)
@given(st.lists(st.integers(0, 5), min_size=2, max_size=5), sizes, sizes, sizes, st.integers(0, 2), st.booleans())
def test_refuses_what_torch_refuses(shape, kernel_size, stride, padding, dilation, ceil_mode):
    arguments = kernel_size, stride, padding, dilation, ceil_mode
    try:
        expected = F.max_pool2d_with_indices(torch.zeros(shape), *arguments)[0].shape
    except RuntimeError:
        with pytest.raises(ValueError, match=r"must|may"):
            ng.max_pool2d(np.zeros(shape), *arguments)
    else:
        assert ng.max_pool2d(np.zeros(shape), *arguments).shape == expected
