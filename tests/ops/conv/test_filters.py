"""The filter kernel against the specification, exactly."""

import contextlib
import math
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import numba_gems as ng
from numba_gems.ops.conv import filters
from numba_gems.runtime import dispatch
from tests import oracle
from tests.backends import assert_equal, assert_gaps_untouched, configs_of
from tests.ops.conv.test_kernels import PASSES, case_of, check
from tests.strategies import ACTIVATIONS, LAYOUTS, ConvCase, arranged, layouts, seeds, small_integers


def of_filters(configs):
    found = [config for config in configs if isinstance(config, filters.FilterConfig)]
    assert found
    return found


def best(configs):
    return of_filters(configs)[:1]


@contextlib.contextmanager
def planning_with(**constants):
    with (
        mock.patch.multiple(filters, options=filters.options.__wrapped__, **constants),
        mock.patch.dict(dispatch.prepared_calls, clear=True),
    ):
        yield


@st.composite
def filter_cases(draw):
    kernel = draw(st.sampled_from([(19,), (13,), (42,), (3, 5), (14, 1), (2, 9), (2, 3, 2), (12, 1, 1)]))
    groups, ins, outs = draw(st.sampled_from([(1, 1, 1), (3, 1, 1), (1, 2, 1), (2, 1, 2)]))
    window, sizes = {"stride": [], "padding": [], "dilation": [], "groups": groups}, []
    for taps in kernel:
        stride, dilation = (draw(st.sampled_from([1, 2, 3, 4] if len(kernel) < 3 else [1, 2])) for _ in range(2))
        padding = draw(st.integers(0, taps)), draw(st.integers(0, 2))
        spare = draw(st.integers(0, (40, 6, 2)[len(kernel) - 1]))
        sizes.append(max((taps - 1) * dilation + 1 - sum(padding), 1) + spare)
        for name, value in zip(window, (stride, padding, dilation), strict=False):
            window[name].append(value)
    dtype, batch = draw(st.sampled_from(["float32", "float16", "float64"])), draw(st.integers(1, 2))
    case = case_of((batch, groups * ins, *sizes), (groups * outs, ins, *kernel), dtype, **window)
    arrangements, seed = st.sampled_from(["contiguous", "channels_last", *LAYOUTS]), draw(seeds)
    shapes = case.image.shape, case.weight.shape, case.output.shape
    arrays = (arranged(small_integers(seed + i, shape, dtype), draw(arrangements)) for i, shape in enumerate(shapes))
    return ConvCase(*arrays, window, seed)


@pytest.mark.parametrize("computes", PASSES)
@settings(max_examples=max(settings().max_examples // 6, 2))
@given(filter_cases(), st.sampled_from(ACTIVATIONS), st.none() | layouts, st.booleans(), st.integers(0, 99))
def test_against_reference(kernels, computes, case, activation, layout, has_bias, choice):
    like, options = getattr(case, computes), {"algorithm": "direct", "activation": activation}
    if layout:
        options["residual"] = arranged(small_integers(case.seed, like.shape, like.dtype.name), layout)
    if has_bias and computes == "output":
        options["bias"] = small_integers(case.seed, like.shape[1], "float32")
    name, arguments = case.call(computes)
    expected, function = getattr(oracle, name)(*arguments, **options, **case.window), getattr(ng, name)
    options |= case.window | {"out": arranged(np.full_like(expected, 99), layout or "contiguous")}
    configs = configs_of(kernels, function, *arguments, **options)
    if not configs:  # no window reaches the image
        return
    options["config"] = of_filters(configs)[choice % len(of_filters(configs))]
    assert kernels.explain(function, *arguments, **options).kernels[0].name == "filter_planes"
    result = kernels.call(function, *arguments, **options)
    assert_equal(result, expected)
    assert_gaps_untouched(result)


@pytest.mark.parametrize("computes", PASSES)
def test_taps_in_several_chunks_and_parts(kernels, computes):
    case = case_of((1, 1, 4, 24), (1, 1, 3, 19), "float32", "contiguous", padding=(1, 3))
    with planning_with(_MOST_CHUNK_ROWS=2, _MOST_CHUNK_COLUMNS=8):
        plans = check(kernels, case, computes, lambda configs: {c.splits > 1: c for c in of_filters(configs)}.values())
    assert ["filter_planes", "sum_parts"] in [[kernel.name for kernel in plan.kernels] for plan in plans]


@pytest.mark.parametrize("stride", [1, 3])
@pytest.mark.parametrize("computes", PASSES)
def test_a_nan_stays_in_its_windows(kernels, computes, stride):
    case = case_of((1, 1, 61), (1, 1, 17), "float32", "contiguous", stride=stride)
    (case.output if computes == "image" else case.image)[0, 0, [1, -3]] = np.nan, np.inf
    with np.errstate(invalid="ignore"):
        name, arguments = case.call(computes)
        assert 0 < np.isfinite(getattr(oracle, name)(*arguments, **case.window)).mean() < 1
        check(kernels, case, computes, best)


def test_a_long_sum_is_compensated(kernels):
    arguments = np.ones((1, 1, 5000), np.float32), np.full((1, 1, 5000), 0.1, np.float32)
    with planning_with(_OFFERED=99):
        configs = of_filters(configs_of(kernels, ng.conv1d, *arguments, split_k=1))
        in_one_thread = next(config for config in configs if config.block.merged == 1)
        result = kernels.call(ng.conv1d, *arguments, split_k=1, config=in_one_thread)
    assert math.isclose(result.item(), 5000 * float(np.float32(0.1)), rel_tol=2e-6)


@pytest.mark.gpu
@pytest.mark.parametrize("computes", PASSES)
@pytest.mark.parametrize(
    ("image", "weight", "options"),
    [
        ((1, 1, 150, 170), (1, 1, 33, 35), {"padding": 16}),
        ((3, 1, 9001), (2, 1, 255), {"stride": 4, "padding": 100}),
        ((3, 20, 28, 28), (20, 1, 13, 13), {"padding": 6, "groups": 20, "layout": "channels_last", "dtype": "float16"}),
        ((1, 2, 40, 20, 70), (1, 2, 17, 3, 2), {"dilation": (2, 1, 3), "stride": (1, 2, 1)}),
    ],
)
def test_many_tiles(on_gpu, image, weight, options, computes):
    check(on_gpu, case_of(image, weight, **{"dtype": "float32", "layout": "contiguous"} | options), computes, best)
