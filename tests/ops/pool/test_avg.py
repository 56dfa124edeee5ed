"""Average pooling: the specification against torch, and the kernels against the specification."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import numba_gems as ng
from tests import oracle
from tests.ops.pool.test_kernels import PATHS, cases_for, forced
from tests.strategies import FLOATS, arranged, pool_cases, small_integers

countings = st.fixed_dictionaries(
    {"count_include_pad": st.booleans(), "divisor_override": st.sampled_from([None, None, -3])}
)
TOLERANCES = {"float16": 1e-3, "bfloat16": 8e-3, "float32": 1e-6, "float64": 1e-14}


def assert_close(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    tolerance = TOLERANCES[expected.dtype.name]
    np.testing.assert_allclose(
        actual.astype(np.float64), expected.astype(np.float64), tolerance, min(tolerance, 1e-6) * 9
    )


def window_of(case):
    return {name: value for name, value in case.window.items() if name != "dilation"}


@settings(max_examples=200)
@given(pool_cases(["float64"], like_torch=True, dilated=False), countings, st.none() | st.integers(1, 7))
def test_references_against_torch(case, counting, output_size):
    name = f"{'adaptive_' * bool(output_size)}avg_pool{case.rank}d"
    options = {"output_size": output_size} if output_size else window_of(case) | counting
    if case.rank == 1:
        options.pop("divisor_override", None)
    input = small_integers(case.seed, case.input.shape, "float64")
    assume(case.rank < 3 or all(np.array(input.shape[-3:]) >= case.window["kernel_size"]))  # or torch refuses
    expected = getattr(F, name)(tensor := torch.tensor(input, requires_grad=True), **options)
    assert_close(getattr(oracle, name)(input, **options), expected.detach().numpy())
    gradient = small_integers(0, expected.shape, "float64")
    expected.backward(torch.tensor(gradient))
    options.pop("output_size", None)
    assert_close(getattr(oracle, name + "_backward")(gradient, input, **options), tensor.grad.numpy())


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("path", PATHS)
@settings(max_examples=max(settings().max_examples // 2, 2))
@given(data=st.data())
def test_fixed_windows(kernels, path, backward, data):
    case = data.draw(cases_for(path, dtypes=FLOATS, dilated=False))
    name, arrays, options = f"avg_pool{case.rank}d", [case.input], window_of(case) | data.draw(countings)
    if backward:
        pooled = getattr(oracle, name)(case.input, **options)
        name, arrays = name + "_backward", [small_integers(case.seed, pooled.shape, pooled.dtype.name), case.input]
    with forced(path):
        assume(kernels.explain(getattr(ng, name), *arrays, **options).algorithm == path)
        assert_close(kernels.call(getattr(ng, name), *arrays, **options), getattr(oracle, name)(*arrays, **options))


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
@pytest.mark.parametrize(
    ("sizes", "output_size"), [((7, 7), 1), ((21, 30), (2, None)), ((3, 5, 4), (4, 2, 2)), ((1500,), 1)]
)
def test_adaptive_windows(kernels, sizes, output_size, layout):
    input, name = arranged(small_integers(0, (1, 3, *sizes), "float32"), layout), f"adaptive_avg_pool{len(sizes)}d"
    pooled = getattr(oracle, name)(input, output_size)
    assert_close(kernels.call(getattr(ng, name), input, output_size), pooled)
    assert_close(
        kernels.call(getattr(ng, name + "_backward"), pooled, input),
        getattr(oracle, name + "_backward")(pooled, input),
    )


@pytest.mark.parametrize(
    ("function", "arguments", "error", "message"),
    [
        (ng.avg_pool1d, (np.ones((1, 4), bool), 2), TypeError, "input"),
        (ng.avg_pool1d, (np.ones((1, 4)), 2, 2, 2), ValueError, "padding"),
        (ng.avg_pool1d, (np.ones((1, 4)), 2, 2, 0, False, True, 0), ValueError, "divisor_override"),
        (ng.adaptive_avg_pool1d, (np.ones((1, 4)), 0), ValueError, "output_size"),
        (ng.adaptive_avg_pool1d_backward, (np.ones((2, 2)), np.ones((1, 4))), ValueError, "grad_output"),
    ],
)
def test_errors(anywhere, function, arguments, error, message):
    with pytest.raises(error, match=message):
        anywhere.call(function, *arguments)
