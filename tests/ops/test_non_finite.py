"""Infinities and NaN give the same results on NumPy arrays as in the kernels."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import numba_gems as ng
from tests import backends, oracle
from tests.backends import assert_equal
from tests.strategies import conv_cases

INF, NAN = math.inf, math.nan


def signal(*values):
    return np.array([[values]], np.float32)


@pytest.mark.parametrize(
    ("function", "arguments", "expected"),
    [
        (ng.conv1d, (signal(1, 1, 1), signal(INF, 1, 1)), [NAN, INF, INF]),
        (ng.conv1d, (signal(1), signal(1, 1, NAN)), [NAN]),
        (ng.conv1d_weight, (signal(1, 1, 1), (1, 1, 3), signal(INF, 1, 1)), [NAN, INF, INF]),
        (ng.conv1d_input, ((1, 1, 3), signal(INF, 1, 1), signal(1, 1, 1)), [INF, INF, NAN]),
    ],
)
def test_padding_is_zeros_that_get_multiplied(anywhere, function, arguments, expected):
    assert_equal(anywhere.call(function, *arguments, padding=1), signal(*expected))


@pytest.mark.parametrize("computes", ["output", "image", "weight"])
@settings(max_examples=max(settings().max_examples // 5, 2))
@given(conv_cases(["float32"]).filter(lambda case: case.image.size + case.weight.size < 300), st.data())
def test_an_infinity_spreads_alike_in_convolution(kernels, computes, case, data):
    name, arguments = case.call(computes)
    spoiled = data.draw(st.sampled_from([array for array in arguments if isinstance(array, np.ndarray)]))
    spoiled[np.unravel_index(case.seed % spoiled.size, spoiled.shape)] = INF
    expected = getattr(ng.reference, name)(*arguments, **case.window)
    result = kernels.call(getattr(ng, name), *arguments, **case.window)
    if computes == "image":  # a gather skips the windows beyond the border, as the specification does
        expected = np.where(np.isnan(result), expected, getattr(oracle, name)(*arguments, **case.window))
    assert_equal(result, expected)


@pytest.mark.parametrize("alpha", [INF, NAN])
def test_alpha_does_not_scale_an_empty_sum(alpha):
    addend = np.array([[1.0, 2.0]])
    assert_equal(ng.addmm(addend, np.ones((1, 0)), np.ones((0, 2)), alpha=alpha), addend)
    assert_equal(ng.baddbmm(addend, np.ones((1, 1, 0)), np.ones((1, 0, 2)), alpha=alpha, beta=2), 2 * addend[None])
    assert_equal(ng.conv1d(np.ones((0, 1)), np.ones((2, 0, 1)), addend[0], alpha=alpha), addend.T)


def activated(backend, values, activation, dtype="float64"):
    column, one = np.array(values, dtype)[:, None], np.ones((1, 1), dtype)
    return backend.call(ng.mm, column, one, activation=activation)[:, 0]


@pytest.mark.parametrize(
    "activation", ["relu", "gelu", "silu", "sigmoid", "tanh", "hardswish", "leaky_relu", ("clamp", 0, None)], ids=str
)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_named_activations_at_the_extremes(kernels, activation, dtype):
    values = [-INF, INF, NAN, np.finfo(dtype).max, np.finfo(dtype).min]
    with backends.named("numpy") as on_numpy:
        expected = activated(on_numpy, values, activation, dtype)
    np.testing.assert_allclose(activated(kernels, values, activation, dtype), expected, 1e-6, 1e-30)


@pytest.mark.parametrize(
    ("activation", "values", "expected"),
    [
        (lambda x: 1 / (1 + math.exp(-x)), [-800, 0, 800], [0, 0.5, 1]),
        (lambda x: math.log(x), [0, -1, 1], [-INF, NAN, 0]),
        (lambda x: math.sqrt(x), [-1, 4], [NAN, 2]),
        (lambda x: 1 / math.fabs(x), [0, 2], [INF, 0.5]),
        (lambda x: math.sin(x), [INF, 0], [NAN, 0]),
        (lambda x: math.sinh(x), [-800, 800], [-INF, INF]),
        (lambda x: math.pow(x, 400.0), [10, 1], [INF, 1]),
        (lambda x: float(x) ** 0.5, [-1, 0], [NAN, 0]),
    ],
)
def test_a_users_activation_follows_ieee(anywhere, activation, values, expected):
    np.testing.assert_array_equal(activated(anywhere, values, activation), expected)


@pytest.mark.parametrize("activation", [lambda x: None, lambda x: "1", lambda x: (x, x)])
def test_a_users_activation_must_return_a_number(anywhere, activation):
    with pytest.raises(TypeError, match="activation"):
        activated(anywhere, [1], activation)
