"""The kernels for windows that hardly overlap. Each case asserts its path, and is checked against the specification."""

import contextlib
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import numba_gems as ng
from numba_gems.ops.pool import plan_gradients, plan_reductions, plan_strips
from numba_gems.runtime import dispatch
from numba_gems.runtime.simulator import simulating
from tests import oracle
from tests.backends import assert_equal, assert_gaps_untouched, assert_same
from tests.ops.pool.test_avg import assert_close
from tests.ops.pool.test_kernels import without_single_launches
from tests.strategies import arranged, awkward_values, layouts, seeds, small_integers

FIRST, LAST = "contiguous", "channels_last"


@contextlib.contextmanager
def as_if_large():
    """Small problems take the paths of large ones, in several tiles."""
    with (
        mock.patch.object(plan_strips, "LARGE", 0),
        mock.patch.multiple(plan_reductions, beats_strips=lambda *_: True, _MIN_BAND_THREADS_PER_SM=0),
        mock.patch.multiple(plan_gradients, beats_strips=lambda *_: True, _MIN_TAPS=0, _TILE_BYTES=600),
        without_single_launches(),
    ):
        yield


def function_and_window(kind, shape, window):
    """A tuple holds the arguments of fixed windows, and a list is an adaptive output size."""
    is_adaptive = isinstance(window, list)
    return f"{'adaptive_' * is_adaptive}{kind}_pool{len(shape) - 2}d", (window,) if is_adaptive else window


def check(backend, algorithm, name, compare, *arguments, **options):
    function, expected = getattr(ng, name), getattr(oracle, name)(*arguments, **options)
    with as_if_large():
        assert algorithm in (None, backend.explain(function, *arguments, **options).algorithm)
        compare(backend.call(function, *arguments, **options), expected)


def check_maxima(backend, algorithm, shape, window, dtype, layout, seed=0):
    name, window = function_and_window("max", shape, window)
    values = awkward_values(seed, shape, dtype)
    values[0, 0] = small_integers(seed, shape[2:], dtype, 100)
    check(backend, algorithm, name + "_with_indices", assert_same, arranged(values, layout), *window)


def check_means(backend, algorithm, shape, window, dtype, layout, seed=0, **options):
    name, window = function_and_window("avg", shape, window)
    image = arranged(small_integers(seed, shape, dtype, 2**16 - 1 if dtype == "uint16" else 3), layout)
    check(backend, algorithm, name, assert_close if "float" in dtype else assert_equal, image, *window, **options)


def check_gradient(backend, algorithm, kind, shape, window, dtype, layout, seed=0):
    name, arguments = function_and_window(kind, shape, window)
    image = arranged(small_integers(seed, shape, dtype, 20), layout)
    pooled, *indices = (
        getattr(oracle, name + "_with_indices")(image, *arguments)
        if kind == "max"
        else [getattr(oracle, name)(image, *arguments)]
    )
    for each in indices:
        each.reshape(-1)[1::5] -= 7  # some leave their windows, or the plane
    operands = (
        arranged(small_integers(seed, pooled.shape, dtype), layout),
        image,
        *(arranged(each, layout) for each in indices),
    )
    compare = assert_same if indices else assert_close
    check(backend, algorithm, name + "_backward", compare, *operands, *(() if isinstance(window, list) else window))


REDUCTIONS = [
    ("bands", (1, 2, 5, 6, 32), (2,), "float16", FIRST),
    ("bands", (1, 2, 5, 19), (3,), "float16", "misaligned"),
    ("bands", (2, 2, 23, 40), [5, 9], "float32", FIRST),
    ("bands", (2, 3, 13, 24), (5, 5, 2), "float16", LAST),
    ("bands", (1, 2, 2100), (3,), "float64", "misaligned"),
    ("general", (2, 8, 9, 7), [2, 3], "bfloat16", LAST),
    ("general in parts", (1, 2, 67, 131), [1, 1], "float32", "misaligned"),
    ("general in parts", (1, 3, 40, 440), [1, 1], "float32", LAST),
]


@pytest.mark.parametrize(("algorithm", "shape", "window", "dtype", "layout"), REDUCTIONS)
@pytest.mark.parametrize("checker", [check_maxima, check_means])
def test_reductions(kernels, checker, algorithm, shape, window, dtype, layout):
    with mock.patch.multiple("numba_gems.core.reduction", _MIN_LOADS_TO_SPLIT=8, _THREADS_TO_FILL_SM=400):
        checker(kernels, algorithm, shape, window, dtype, layout)


@pytest.mark.parametrize(("size", "out_dtype"), [(2, None), (4, "uint16"), (3, "uint8")])
def test_binning_a_volume(kernels, size, out_dtype):
    check_means(kernels, "bands", (1, 1, 5, 9, 48), (size,), "uint16", FIRST, out_dtype=out_dtype)


@pytest.mark.parametrize(
    ("algorithm", "kind", "shape", "window", "dtype", "layout"),
    [
        ("flat", "avg", (3, 5, 7, 7), [1, 1], "float16", FIRST),
        ("rows", "avg", (1, 2, 23, 40), [5, 9], "float32", FIRST),
        ("rows", "avg", (1, 2, 5, 14, 16), (3, 4, 1, True, False), "float16", FIRST),
        ("rows", "avg", (2, 8, 9, 11), [1, 1], "bfloat16", LAST),
        ("rows", "avg", (3, 1, 36), [7], "float64", FIRST),
        ("rows", "max", (2, 8, 7, 7), [1, 1], "float16", LAST),
        ("rows", "max", (1, 4, 5, 17, 7), [2, 3, 2], "float32", LAST),
        ("rows", "max", (1, 4, 19, 9), (3, 4, 1), "int32", LAST),
        ("rows", "avg", (1, 3, 20, 30), [1, 1], "float16", LAST),
        ("scatter", "max", (2, 2, 19, 21), (6,), "float16", FIRST),
        ("scatter", "max", (1, 2, 7, 9, 10), [3, 2, 4], "float32", FIRST),
        ("scatter", "max", (2, 5, 11, 9), [3, 2], "int16", LAST),
    ],
)
def test_gradients(kernels, algorithm, kind, shape, window, dtype, layout):
    check_gradient(kernels, algorithm, kind, shape, window, dtype, layout)


@pytest.mark.parametrize("stray", [None, 0, 150])
@pytest.mark.parametrize("layout", [FIRST, LAST])
def test_unpooling_by_scatter(kernels, layout, stray):
    image, window = small_integers(0, (1, 3, 13, 17), "float16", 100), (3, 3, 1)
    values, indices = (arranged(each, layout) for each in oracle.max_pool2d_with_indices(image, *window))
    if stray is not None:
        indices[0, 1, 4, 5] = stray
    check(kernels, "scatter", "max_unpool2d", assert_same, values, indices, *window, image.shape[2:])


@pytest.mark.parametrize(
    ("shape", "count", "dtype", "layout"),
    [((2, 1, 77300), 60180, "float32", FIRST), ((1, 2, 10979960), 454, "float16", LAST)],
)
def test_adaptive_windows_whose_bounds_pass_32_bits(on_gpu, shape, count, dtype, layout):
    image = arranged(small_integers(0, shape, dtype, 100), layout)
    starts, stops = np.arange(count) * shape[2] // count, -(-np.arange(1, count + 1) * shape[2] // count)
    sums = np.pad(image.cumsum(2, np.float64), [(0, 0), (0, 0), (1, 0)])
    expected = (sums[..., stops] - sums[..., starts]) / (stops - starts)
    assert_close(on_gpu.call(ng.adaptive_avg_pool1d, image, count), expected.astype(dtype))


@st.composite
def problems(draw):
    rank = draw(st.integers(1, 3))
    sizes = [*(draw(st.integers(1, 7)) for _ in range(rank - 1)), draw(st.sampled_from([16, 24, 13, 34]))]
    shape = draw(st.integers(1, 2)), draw(st.sampled_from([1, 2, 3, 4])), *sizes
    if draw(st.booleans()):
        return shape, [draw(st.integers(1, min(size + 1, 6))) for size in sizes]
    kernel = [draw(st.integers(1, min(size, 8))) for size in sizes]
    return shape, (
        kernel,
        [k + draw(st.sampled_from([0, 0, 1])) for k in kernel],
        [draw(st.integers(0, k // 2)) for k in kernel],
    )


@settings(max_examples=max(settings().max_examples // 8, 2))
@given(problem=problems(), dtype=st.sampled_from(["float16", "float32"]), layout=layouts, seed=seeds)
def test_any_layout(kernels, problem, dtype, layout, seed):
    check_maxima(kernels, None, *problem, dtype, layout, seed)
    check_means(kernels, None, *problem, dtype, layout, seed)
    for kind in ("max", "avg"):
        check_gradient(kernels, None, kind, *problem, dtype, layout, seed)


@pytest.mark.parametrize("layout", ["misaligned", "sliced"])
def test_out_in_other_strides(layout):
    image = small_integers(0, (1, 2, 8, 32), "float32")
    pooled, indices = oracle.max_pool2d_with_indices(image, 2)
    for name, arguments in [("avg_pool2d", (image, 2)), ("max_pool2d_backward", (pooled, image, indices, 2))]:
        expected = getattr(oracle, name)(*arguments)
        with as_if_large(), simulating():
            out = getattr(ng, name)(*arguments, out=arranged(np.full_like(expected, 9), layout))
        assert_equal(out, expected)
        assert_gaps_untouched(out)


@pytest.mark.parametrize("layout", [FIRST, LAST])
@pytest.mark.parametrize(("name", "compare"), [("max_pool2d_with_indices", assert_same), ("avg_pool2d", assert_close)])
def test_threads_share_few_large_windows_that_overlap(kernels, layout, name, compare):
    image, window = arranged(small_integers(0, (1, 3, 20, 23), "float16", 100), layout), ((11, 10), (5, 4), (3, 1))
    assert [kernel.name for kernel in kernels.explain(getattr(ng, name), image, *window).kernels] == ["reduce_windows"]
    compare(kernels.call(getattr(ng, name), image, *window), getattr(oracle, name)(image, *window))


@pytest.mark.parametrize(("width", "algorithm"), [(300, "rows"), (99, "rows"), (301, "strips")])
def test_a_gradient_whose_strips_would_leave_gaps_goes_by_rows(kernels, width, algorithm):
    image = small_integers(0, (1, 2, 6, width), "float32")
    gradient = small_integers(1, (1, 2, 2, width // 3), "float32")
    with mock.patch.object(plan_strips, "LARGE", 0), mock.patch.dict(dispatch.prepared_calls, clear=True):
        assert kernels.explain(ng.avg_pool2d_backward, gradient, image, 3).algorithm == algorithm
        actual = kernels.call(ng.avg_pool2d_backward, gradient, image, 3)
    assert_close(actual, oracle.avg_pool2d_backward(gradient, image, 3))
