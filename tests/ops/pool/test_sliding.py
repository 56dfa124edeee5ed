"""Pooling one axis at a time, against the specification."""

import contextlib
import math
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import numba_gems as ng
from numba_gems.core.dtypes import TABLE
from numba_gems.core.program import Program
from numba_gems.ops.pool import passes, plan_box, plan_reductions, plan_sliding, plan_strips
from numba_gems.ops.pool.plan_box_scatter import BoxScatter
from numba_gems.runtime import dispatch
from tests import oracle
from tests.backends import assert_equal, assert_gaps_untouched, assert_same
from tests.ops.cases import GPUS, call, empty
from tests.ops.pool.test_avg import assert_close, countings, window_of
from tests.ops.pool.test_kernels import without_single_launches
from tests.strategies import FLOATS, LAYOUTS, PoolCase, arranged, awkward_values, layouts, seeds, small_integers

ALGORITHM = "axis by axis"
few = settings(max_examples=max(settings().max_examples // 4, 2))


@contextlib.contextmanager
def by_axes(kernels, max_kernel=plan_sliding.MAX_KERNEL):
    """Any problem takes the passes. In the simulator, small blocks give short lines several tiles."""
    sizes = (32,) if kernels.name == "simulator" else plan_sliding.BLOCK_SIZES
    with (
        mock.patch.object(passes, "time_to_beat", lambda *_: math.inf),
        mock.patch.multiple(plan_sliding, MAX_KERNEL=max_kernel, BLOCK_SIZES=sizes, FUSED_AXES=(0,)),
        without_single_launches(),
    ):
        yield


def run(kernels, name, *arguments, max_kernel=100, **options):
    with by_axes(kernels, max_kernel):
        assert kernels.explain(getattr(ng, name), *arguments, **options).algorithm == ALGORITHM
        return kernels.call(getattr(ng, name), *arguments, **options)


@st.composite
def sliding_cases(draw, dtypes=tuple(TABLE), dilated=True):
    """One axis is long, with a window on either side of the chunks' lengths."""
    rank, seed = draw(st.integers(1, 3)), draw(seeds)
    random = np.random.default_rng(seed)
    long, shape, window = random.integers(rank), [random.integers(1, 3), random.choice([1, 2, 3])], []
    for axis in range(rank):
        kernel = int(random.choice([3, 7, 8, 14, 15, 16, 30, 37] if axis == long else [1, 2, 3]))
        dilation = int(random.choice([1, 1, 2, 3])) if dilated else 1
        before, after = map(int, random.integers(0, kernel // 2 + 1, 2))
        smallest = max((kernel - 1) * dilation + 1 - before - after, 1)
        shape.append(smallest + random.integers((600, 70, 20)[rank - 1] if axis == long else 4))
        window.append((kernel, int(random.choice([1, 1, 2, 5])), (before, after), dilation))
    values = awkward_values(seed, shape, draw(st.sampled_from(dtypes)))
    options = dict(
        zip(["kernel_size", "stride", "padding", "dilation"], map(list, zip(*window, strict=True)), strict=True)
    )
    input = arranged(values, draw(st.sampled_from([*LAYOUTS, "broadcast"])), 1)
    return PoolCase(input, options | {"ceil_mode": draw(st.booleans())}, seed)


longest = st.sampled_from([100, 9])  # the shorter cuts windows into pieces


@few
@given(sliding_cases(), st.booleans(), longest)
def test_maxima(kernels, case, with_indices, max_kernel):
    name, options = f"max_pool{case.rank}d", case.window | {"return_indices": with_indices}
    expected = getattr(oracle, name)(case.input, **options)
    assert_same(run(kernels, name, case.input, max_kernel=max_kernel, **options), expected)


@few
@given(sliding_cases(["float32"]), layouts, layouts)
def test_out_takes_any_strides(kernels, case, values_layout, indices_layout):
    name, options = f"max_pool{case.rank}d_with_indices", case.window | {"index_dtype": "int32"}
    expected = getattr(oracle, name)(case.input, **options)
    outs = arranged(np.ones_like(expected[0]), values_layout), arranged(np.ones_like(expected[1]), indices_layout)
    results = run(kernels, name, case.input, **options, out=outs)
    assert_same(results, expected)
    for result in results:
        assert_gaps_untouched(result)


@pytest.mark.parametrize("backward", [False, True])
@few
@given(sliding_cases(FLOATS, dilated=False), countings, longest)
def test_means(kernels, backward, case, counting, max_kernel):
    name, arrays, options = f"avg_pool{case.rank}d", [case.input], window_of(case) | counting
    if backward:
        shape = getattr(oracle, name)(case.input, **options).shape
        name, arrays = name + "_backward", [small_integers(case.seed, shape, case.input.dtype.name), case.input]
    expected = getattr(oracle, name)(*arrays, **options)
    assert_close(run(kernels, name, *arrays, max_kernel=max_kernel, **options), expected)


@few
@given(sliding_cases(["uint8", "int16", "uint32"], dilated=False), countings, st.sampled_from(["uint8", "int32", None]))
def test_means_of_integers_are_exact(kernels, case, counting, out_dtype):
    name, options = f"avg_pool{case.rank}d", window_of(case) | counting | {"out_dtype": out_dtype}
    assert_equal(run(kernels, name, case.input, **options), getattr(oracle, name)(case.input, **options))


@few
@given(sliding_cases(dilated=False), st.booleans())
def test_maxima_of_few_windows_are_reduced_whole(kernels, case, as_if_large):
    name = f"max_pool{case.rank}d_with_indices"
    with (
        mock.patch.multiple(plan_reductions, _MIN_TAPS_OF_FEW_WINDOWS=0, _FEW_WINDOWS_PER_SM=2**20),
        mock.patch.object(plan_strips, "LARGE", 0 if as_if_large else plan_strips.LARGE),
        mock.patch.dict(dispatch.prepared_calls, clear=True),
    ):
        assert kernels.explain(getattr(ng, name), case.input, **case.window).kernels[0].name.startswith("reduce_")
        actual = kernels.call(getattr(ng, name), case.input, **case.window)
    assert_same(actual, getattr(oracle, name)(case.input, **case.window))


def gradient_arguments(case, strays, index_dtype, layout):
    name = f"max_pool{case.rank}d"
    pooled, indices = getattr(oracle, name + "_with_indices")(case.input, **case.window, index_dtype=index_dtype)
    gradient = arranged(small_integers(case.seed, pooled.shape, pooled.dtype.name, 100), layout)
    if strays:
        moves = [0, 0, 0, -100, -1, 1, 2, 2**32 if index_dtype == "int64" else 2**30]
        indices += np.random.default_rng(case.seed).choice(moves, indices.shape).astype(index_dtype)
    return name + "_backward", (gradient, case.input, indices)


@pytest.mark.parametrize("strays", [False, True])
@few
@given(sliding_cases(), st.sampled_from(["int64", "int32"]), layouts)
def test_gradient_of_maxima(kernels, strays, case, index_dtype, layout):
    name, arguments = gradient_arguments(case, strays, index_dtype, layout)
    assert_equal(run(kernels, name, *arguments, **case.window), getattr(oracle, name)(*arguments, **case.window))


@pytest.mark.parametrize("strays", [False, True])
@few
@given(sliding_cases(FLOATS), st.sampled_from(["int64", "int32"]), layouts)
def test_gradient_of_maxima_in_boxes(kernels, strays, case, index_dtype, layout):
    name, arguments = gradient_arguments(case, strays, index_dtype, layout)
    with (
        mock.patch.object(passes, "time_to_beat", lambda *_: math.inf),
        mock.patch.object(BoxScatter, "microseconds", lambda _, box: 1e-9 * (hash((case.seed, box)) % 999)),
        mock.patch.dict(dispatch.prepared_calls, clear=True),
    ):
        assert kernels.explain(getattr(ng, name), *arguments, **case.window).algorithm == "scatter in boxes"
        actual = kernels.call(getattr(ng, name), *arguments, **case.window)
    assert_equal(actual, getattr(oracle, name)(*arguments, **case.window))


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_dilated_windows_that_lie_apart_are_scattered_and_ignore_an_index_in_a_gap(kernels, layout):
    image, window = small_integers(0, (1, 3, 13, 7), "float32", 100), ((2, 3), (6, 1), (1, 0), (4, 3))
    values, indices = (arranged(each, layout) for each in oracle.max_pool2d_with_indices(image, *window))
    indices[0, 0, 0, 0], indices[0, 1, 1, 0] = 3 * 7 + 1, 6 * 7
    arguments = values + 101, arranged(image, layout), indices, *window
    with mock.patch.object(passes, "time_to_beat", lambda *_: 5), mock.patch.dict(dispatch.prepared_calls, clear=True):
        assert kernels.explain(ng.max_pool2d_backward, *arguments).algorithm == "scatter in boxes"
        assert_equal(kernels.call(ng.max_pool2d_backward, *arguments), oracle.max_pool2d_backward(*arguments))


@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint16", "int16", "float16", "bfloat16"])
def test_narrow_maxima_share_a_word(kernels, dtype):
    random = np.random.default_rng(0)
    input = awkward_values(3, (1, 1, 40, 8), dtype)
    input[..., 4:] = random.integers(-128, 128, (40, 4)).astype(input.dtype)
    if dtype in FLOATS:
        input[..., :2] = random.choice([0.0, -0.0, -1.0, np.nan], (40, 2), p=[0.3, 0.3, 0.37, 0.03])
    window = (9, 1), 1, (4, 0)
    with by_axes(kernels):
        assert kernels.explain(ng.max_pool2d, input, *window).config.packed_type == dtype
    assert_same(run(kernels, "max_pool2d", input, *window), oracle.max_pool2d(input, *window))


@pytest.mark.parametrize(
    ("name", "dtype", "layout"),
    [
        ("max_pool3d", "int16", "contiguous"),
        ("avg_pool3d", "uint8", "channels_last"),
        ("avg_pool3d_backward", "float16", "reversed"),
    ],
)
def test_a_box_takes_two_axes(kernels, name, dtype, layout):
    input, window = small_integers(0, (1, 2, 3, 10, 14), dtype, 100), ((2, 3, 10), 1, (0, 1, (2, 4)))
    arrays, options = [arranged(input, layout)], {"out_dtype": dtype} if dtype == "uint8" else {}
    if "backward" in name:
        arrays.insert(0, arranged(small_integers(1, (1, 2, 2, 10, 11), dtype), layout))
    threads = 16 if kernels.name == "simulator" else plan_box.THREADS
    with (
        by_axes(kernels),
        mock.patch.object(plan_sliding, "FUSED_AXES", [2]),
        mock.patch.object(plan_box, "THREADS", threads),
    ):
        plan = kernels.explain(getattr(ng, name), *arrays, *window, **options)
        actual = kernels.call(getattr(ng, name), *arrays, *window, **options)
    assert (plan.algorithm, len(plan.kernels)) == ("box", 2)
    (assert_close if dtype in FLOATS else assert_equal)(actual, getattr(oracle, name)(*arrays, *window, **options))


def test_indices_from_pooling_need_no_second_try(kernels):
    input = awkward_values(1, (1, 2, 5, 9, 40), "float32")
    gradient, indices = oracle.max_pool3d_with_indices(input, (3, 4, 9), 1, 1)
    arguments = np.ones_like(gradient), input, indices, (3, 4, 9), 1, 1
    launch = Program.launch

    def all_but_the_second_try(program, kernel, *rest, **options):
        if kernel.name != "gather_after_conflict":
            launch(program, kernel, *rest, **options)

    with mock.patch.object(Program, "launch", all_but_the_second_try):
        assert_equal(run(kernels, "max_pool3d_backward", *arguments), oracle.max_pool3d_backward(*arguments))


def test_equal_values_keep_their_order(kernels):
    """Zeros of both signs, and planes of the value that padding has."""
    input = np.random.default_rng(0).choice(np.float32([0.0, -0.0, -np.inf]), (1, 2, 18, 40))
    input[0, 1] = -np.inf
    for name in ("max_pool2d", "max_pool2d_with_indices"):
        assert_same(run(kernels, name, input, (7, 17), 1, 3), getattr(oracle, name)(input, (7, 17), 1, 3))


def test_a_large_or_infinite_value_spoils_no_other_mean(kernels):
    input = np.full((1, 1, 900), 0.7, np.float32)
    input[0, 0, [100, 400, 700]] = 1e12, np.inf, np.nan
    assert_close(run(kernels, "avg_pool1d", input, 47, 1), oracle.avg_pool1d(input, 47, 1))


@pytest.mark.parametrize("sm", GPUS)
@pytest.mark.parametrize(
    ("shape", "kernel"), [((4096, 4096), 31), ((700, 900), 101), ((90, 300, 300), 21), ((10**7,), 300_001)]
)
def test_large_windows_take_no_pass_over_their_taps_on_any_gpu(sm, shape, kernel):
    input, rank, window = empty(1, 1, *shape, dtype="float64"), len(shape), (kernel, 1, kernel // 2)
    indices = empty(1, 1, *shape, dtype="int64")
    for name, *arrays in [
        ("max_pool{}d_with_indices", input),
        ("max_pool{}d_backward", input, input, indices),
        ("avg_pool{}d", input),
        ("avg_pool{}d_backward", input, input),
    ]:
        program = call(getattr(ng, name.format(rank)), *arrays, *window).planned(GPUS[sm]).plan()
        assert program.algorithm in (ALGORITHM, "box", "scatter in boxes")
        assert all(launch.shared_bytes <= GPUS[sm].shared_bytes for launch in program.launches)
