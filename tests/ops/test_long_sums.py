"""Long sums keep the accuracy of float32. Equal terms are the hard case, because they all round the same way."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import numba_gems as ng
from numba_gems import reference
from numba_gems.core.dtypes import DTYPES
from tests.backends import assert_equal, assert_same
from tests.strategies import FLOATS, arranged, layouts, seeds, small_integers
from tools.replay.internals import sum_repeats

TERM = float(np.float32(0.7))


def full(*shape, dtype="float32", layout="contiguous", value=TERM):
    return arranged(np.full(shape, value, DTYPES[dtype]), layout)


def assert_accurate(actual, expected, tolerance=1e-6):
    np.testing.assert_allclose(actual.astype(np.float64), np.broadcast_to(expected, actual.shape), tolerance)


def sums_of_runs(gradient, counts):
    runs = np.split(gradient.astype(np.float64), np.cumsum(counts)[:-1], axis=1)
    return np.stack([run.sum(1) for run in runs], 1).astype(gradient.dtype)


def check_average(backend, shape, size, dtype, layout, algorithm):
    function, input = getattr(ng, f"adaptive_avg_pool{len(shape) - 2}d"), full(*shape, dtype=dtype, layout=layout)
    assert backend.explain(function, input, size).algorithm == algorithm
    assert_accurate(backend.call(function, input, size), float(input.flat[0]), 1e-15 if dtype == "float64" else 1e-6)


@pytest.mark.parametrize(
    ("shape", "size", "layout"),
    [
        ((1, 1, 129, 131), 1, "misaligned"),
        ((1, 4, 4200), 1, "channels_last"),
        ((1, 1, 2, 40, 56), 1, "sliced"),
    ],
)
def test_averages_in_parts(kernels, shape, size, layout):
    check_average(kernels, shape, size, "float32", layout, "general in parts")


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
@pytest.mark.parametrize(
    ("shape", "size"), [((1, 1, 4096, 4096), 1), ((1, 3, 2**22 + 1), 1), ((1, 8, 127, 128, 129), (2, 1, 3))]
)
def test_large_averages(on_gpu, shape, size, dtype, layout):
    check_average(on_gpu, shape, size, dtype, layout, "general in parts")


def test_long_windows_in_many_planes(on_gpu):
    input = np.broadcast_to(full(1, 1, 2**16), (2**11, 2**7, 2**16))
    assert on_gpu.explain(ng.avg_pool1d, input, 2**16).algorithm == "general"
    assert_accurate(on_gpu.call(ng.avg_pool1d, input, 2**16), TERM)


@settings(max_examples=max(settings().max_examples // 3, 2))
@given(
    st.lists(st.tuples(st.integers(1, 3), st.integers(1, 2)), max_size=2),
    st.tuples(st.sampled_from([1, 16, 37, 48, 70]), st.integers(1, 3)),
    st.sampled_from([1, 1, 3, 4]),
    st.sampled_from(FLOATS),
    layouts,
    seeds,
)
def test_loads_of_several_taps_keep_to_their_window(kernels, outer, last, channels, dtype, layout, seed):
    sizes, outputs = zip(*outer, last, strict=True)
    input, name = (
        arranged(small_integers(seed, (1, channels, *sizes), dtype), layout),
        f"adaptive_avg_pool{len(sizes)}d",
    )
    pooled = getattr(reference, name)(input, outputs)
    tolerance = 1e-2 if input.itemsize == 2 else 1e-6
    for function, arguments in [(name, (input, outputs)), (name + "_backward", (pooled, input))]:
        actual, expected = kernels.call(getattr(ng, function), *arguments), getattr(reference, function)(*arguments)
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), tolerance, tolerance / 100)


@pytest.mark.parametrize("values", [[np.inf], [np.inf, -np.inf], [np.nan]])
def test_a_long_sum_keeps_infinities(kernels, values):
    input = full(1, 1, 600)
    input[0, 0, 5 : 5 + len(values)] = values
    assert_equal(kernels.call(ng.adaptive_avg_pool1d, input, 1), full(1, 1, 1, value=sum(values)))


def test_gradients_where_many_windows_meet(kernels):
    count = 400
    assert_accurate(kernels.call(ng.adaptive_avg_pool1d_backward, full(1, 1, count), full(1, 1, 1)), count * TERM)
    side, indices = 17, np.full((1, 1, 17, 17), 17 * 17 // 2)
    arguments = full(1, 1, side, side), full(1, 1, side, side), indices, side, 1, side // 2
    assert_accurate(kernels.call(ng.max_pool2d_backward, *arguments).max(), side**2 * TERM)
    assert_accurate(kernels.call(ng.fold, full(1, count, count), 1, (1, count), 1, (0, count - 1)), count * TERM)


@pytest.mark.parametrize(
    ("counts", "algorithm"), [([17000], "general in parts"), ([3, 8000, 0, 997], "runs in chunks")]
)
def test_gradient_of_many_repeats(kernels, counts, algorithm):
    arguments = full(1, sum(counts), 1), np.array(counts) if len(counts) > 1 else None, len(counts)
    assert kernels.explain(sum_repeats, *arguments).algorithm == algorithm
    assert_accurate(kernels.call(sum_repeats, *arguments), np.array(counts)[:, None] * TERM)


@settings(max_examples=max(settings().max_examples // 3, 2))
@given(
    st.lists(st.sampled_from([0, 1, 3, 40, 700]), min_size=1, max_size=4),
    st.sampled_from([None, 0]),
    st.sampled_from([1, 1, 3, 8]),
    st.sampled_from(["float32", "float64", "float16"]),
    layouts,
    seeds,
)
def test_each_copy_is_added_once(kernels, counts, last, inner, dtype, layout, seed):
    counts = np.array([counts[0]] * len(counts) if last is None else [*counts, last])
    gradient = arranged(small_integers(seed, (2, counts.sum(), inner), dtype), layout)
    expected = sums_of_runs(gradient, counts)
    assert_equal(kernels.call(sum_repeats, gradient, None if last is None else counts, len(counts)), expected)


@pytest.mark.parametrize(("inner", "dtype"), [(1, "float16"), (8, "float16"), (3, "float32"), (4, "float64")])
def test_chunks_are_added_once(on_gpu, inner, dtype):
    counts = np.array([5, 2043, 2048, 0, 9001, 1, 30000, 2])
    gradient = small_integers(0, (2, counts.sum(), inner), dtype)
    assert on_gpu.explain(sum_repeats, gradient, counts, 8).algorithm == "runs in chunks"
    assert_equal(on_gpu.call(sum_repeats, gradient, counts, 8), sums_of_runs(gradient, counts))


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("shape", "repeats"),
    [
        ((8,), 10**6),
        ((1,), 2**25),
        ((3, 5), 10**6),
        ((2**20,), 3),
        ((4,), [1, 2**25, 0, 7]),
        ((2, 8), [10**6, 3 * 10**6]),
    ],
)
def test_gradient_of_the_mean_of_repeats(shape, repeats):
    import torch

    input, counts = torch.ones(shape, device="cuda", requires_grad=True), torch.tensor(repeats, device="cuda")
    repeated = ng.repeat_interleave(input, counts if counts.ndim else repeats, 0)
    expected = np.reshape(repeats, (-1, *[1] * (len(shape) - 1))) / repeated.numel()
    for loss in (repeated.mean(), (repeated * torch.full_like(repeated, 1 / repeated.numel())).sum()):
        assert_accurate(torch.autograd.grad(loss, input, retain_graph=True)[0].cpu().numpy(), expected)


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
@pytest.mark.parametrize("workspace_limit", [0, 2**30])
def test_bias_and_weight_gradients(on_gpu, layout, workspace_limit):
    gradient, input = (full(4, 4, 1024, 1024, layout=layout, value=value) for value in (TERM, 1))
    sliding = [1, 1], [0, 0], [1, 1], False, [0, 0], 4, [False, True, True]
    arguments = gradient, input, full(4, 1, 1, 1), [4], *sliding
    _, weight, bias = on_gpu.call(ng.convolution_backward, *arguments, workspace_limit=workspace_limit)
    assert_accurate(bias, 2**22 * TERM, 2e-6)
    assert_accurate(weight, 2**22 * TERM, 1e-5)


def test_a_bias_gradient_without_workspace(kernels):
    gradient, sliding = full(1, 32, 1200, layout="channels_last"), ([1], [0], [1], False, [0], 32)
    arguments = gradient, gradient, full(32, 1, 1), [32], *sliding, [False, False, True]
    assert_accurate(kernels.call(ng.convolution_backward, *arguments, workspace_limit=0)[2], 1200 * TERM, 3e-7)


@pytest.mark.parametrize("algorithm", ["direct", "implicit_gemm", "im2col"])
def test_a_long_filter(on_gpu, algorithm):
    actual = on_gpu.call(ng.conv1d, full(1, 1, 2**20 + 2, value=1), full(1, 1, 2**20), algorithm=algorithm)
    assert_accurate(actual, 2**20 * TERM, 1e-4)


def test_a_direct_filter_is_compensated(kernels):
    arguments = full(1, 625, 8, value=1), full(1, 625, 8)
    assert kernels.explain(ng.conv1d, *arguments, algorithm="direct").kernels[0].name == "convolve_directly"
    assert_accurate(kernels.call(ng.conv1d, *arguments, algorithm="direct"), 5000 * TERM, 2e-6)


@pytest.mark.parametrize("split_k", [None, 1])
def test_a_long_dot_product(on_gpu, split_k):
    depth = 2**24 if split_k is None else 2**21
    assert_accurate(on_gpu.call(ng.mm, full(1, depth, value=1), full(depth, 1), split_k=split_k), depth * TERM, 2e-6)


@pytest.mark.parametrize(("dtype", "longest"), [("float32", 2**14), ("float16", 2**16)])
def test_no_accumulator_of_a_large_product_takes_an_unbounded_sum(kernels, dtype, longest):
    factor = np.broadcast_to(full(1, 2**19, dtype=dtype), (4096, 2**19))
    config = kernels.explain(ng.mm, factor, factor.T).config
    assert math.ceil(2**19 / config.splits) <= 1.1 * longest


def test_long_sums_repeat_to_the_bit(on_gpu):
    input = np.random.default_rng(0).standard_normal((1, 2, 2**22 + 5), np.float32)
    first = on_gpu.call(ng.adaptive_avg_pool1d, input, 1)
    np.testing.assert_allclose(first, input.mean(2, np.float64, keepdims=True), atol=1e-9)
    for _ in range(3):
        assert_same(on_gpu.call(ng.adaptive_avg_pool1d, input, 1), first)


@pytest.mark.parametrize("alpha", [np.inf, np.nan])
def test_an_empty_sum_is_not_scaled(kernels, alpha):
    addend = small_integers(0, (2, 3), "float32")
    assert_equal(kernels.call(ng.addmm, addend, full(2, 0), full(0, 3), alpha=alpha), addend)
    assert_equal(kernels.call(ng.baddbmm, addend, full(1, 2, 0), full(1, 0, 3), beta=2, alpha=alpha), 2 * addend[None])
    biased = kernels.call(ng.conv1d, full(1, 0, 3), full(2, 0, 1), addend[:, 0].copy(), alpha=alpha)
    assert_equal(biased, np.broadcast_to(addend[:, :1], (1, 2, 3)))
