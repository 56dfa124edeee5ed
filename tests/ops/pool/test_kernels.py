"""The pooling kernels against the specification, in the simulator and on a GPU."""

import contextlib
from unittest import mock

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import numba_gems
from numba_gems.ops.pool import plan_box_scatter, plan_reductions, plan_strips, plan_unpool
from numba_gems.runtime import dispatch
from tests import oracle
from tests.backends import assert_gaps_untouched, assert_same
from tests.ops import cases
from tests.strategies import arranged, awkward_values, layouts, pool_cases, small_integers

PATHS = ["general", "strips", "staged strips"]


@contextlib.contextmanager
def without_single_launches():
    """The kernels that would take most small problems."""
    with (
        mock.patch.object(plan_box_scatter.BoxScatter, "of", lambda *_: None),
        mock.patch.object(plan_unpool, "timed_tiles", lambda *_: []),
        mock.patch.object(plan_reductions, "suits_few_windows", lambda *_: False),
        mock.patch.dict(dispatch.prepared_calls, clear=True),
    ):
        yield


@contextlib.contextmanager
def forced(path, rows=2, staged_bytes=4096):
    """Send problems of any size down one path, where it can take them."""

    def tiling(gpu, problem):
        return plan_strips.StripTiling(rows, problem.max_vector, 32, staged_bytes * (path == "staged strips"))

    patches = {"fit": lambda *_: None} if path == "general" else {"LARGE": 0, "choose_tiling": tiling}
    with mock.patch.multiple(plan_strips, **patches), without_single_launches():
        yield


def cases_for(path, **options):
    favoured = {
        "staged strips": ["contiguous", "misaligned"],
        "strips": ["channels_last", "contiguous", "sliced", "reversed"],
    }
    return pool_cases(**options, **({"layouts": favoured[path]} if path in favoured else {}))


def check(kernels, data, path, name, *arguments, **options):
    function = getattr(numba_gems, name)
    with forced(path, data.draw(st.sampled_from([2, 1, 4])), data.draw(st.sampled_from([4096, 1, 600]))):
        assume(kernels.explain(function, *arguments, **options).algorithm == path)
        assert_same(kernels.call(function, *arguments, **options), getattr(oracle, name)(*arguments, **options))


@pytest.mark.parametrize("path", PATHS)
@given(data=st.data())
def test_forward(kernels, path, data):
    case = data.draw(cases_for(path))
    options = {
        "return_indices": data.draw(st.integers(0, 3)) < 3,
        "index_dtype": data.draw(st.sampled_from(["int64", "int32"])),
    }
    check(kernels, data, path, f"max_pool{case.rank}d", case.input, **case.window, **options)


@pytest.mark.parametrize("path", PATHS)
@given(data=st.data())
def test_backward(kernels, path, data):
    case = data.draw(cases_for(path))
    index_dtype = data.draw(st.sampled_from(["int64", "int32"]))
    gradient, indices = case.function(oracle, "max_pool{}d_with_indices")(
        case.input, **case.window, index_dtype=index_dtype
    )
    gradient[...] = small_integers(case.seed, gradient.shape, gradient.dtype.name, 100)
    random = np.random.default_rng(case.seed)
    strays = random.random(indices.shape) < 0.2
    indices[strays] += random.choice([-100, -2, -1, 1, 2, 7, 2**32 if index_dtype == "int64" else 2**30], strays.sum())
    if path != "staged strips" and data.draw(st.booleans()):
        gradient = arranged(gradient, data.draw(layouts))
    check(kernels, data, path, f"max_pool{case.rank}d_backward", gradient, case.input, indices, **case.window)


@pytest.mark.parametrize("path", PATHS)
@given(data=st.data())
def test_unpool(kernels, path, data):
    case = data.draw(cases_for(path, dilated=False))
    values, indices = case.function(oracle, "max_pool{}d_with_indices")(case.input, **case.window)
    values[...] = small_integers(case.seed, values.shape, values.dtype.name, 100)  # so that duplicates differ
    sizes = case.input.shape[-case.rank :]
    random = np.random.default_rng(case.seed)
    for _ in range(data.draw(st.sampled_from([0, 0, 1, 20]))):
        indices[tuple(random.integers(indices.shape))] = random.integers(np.prod(sizes))
    window = [case.window[name] for name in ("kernel_size", "stride", "padding")]
    check(kernels, data, path, f"max_unpool{case.rank}d", values, indices, *window, sizes)


def check_unpooling_of_shared_planes(backend, shape, first_launches):
    values = small_integers(0, shape, "float32", 100)
    indices = np.random.default_rng(0).integers(4 * shape[2] * shape[3], size=shape)
    with without_single_launches():
        program = cases.call(numba_gems.max_unpool2d, values, indices, 2).planned(cases.HOPPER).plan()
        *first, last = (launch.kernel for launch in program.launches)
        assert [kernel.name for kernel in first] == first_launches
        assert last.config.splits_planes
        assert_same(backend.call(numba_gems.max_unpool2d, values, indices, 2), oracle.max_unpool2d(values, indices, 2))


def test_unpool_shares_a_large_plane_among_blocks(kernels):
    check_unpooling_of_shared_planes(kernels, (1, 1, 64, 70), ["clear_words"])


@pytest.mark.parametrize("shape", [(1, 1, 1500, 1000), (2, 3, 200, 300)])
def test_blocks_that_share_a_plane_wait_for_each_other(on_gpu, shape):
    check_unpooling_of_shared_planes(on_gpu, shape, ["clear_words", "pool_strips"])


@given(data=st.data())
def test_unpool_by_tiles(kernels, data):
    case = data.draw(pool_cases(dilated=False))
    shape, sizes = case.function(oracle, "max_pool{}d")(case.input, **case.window).shape, case.input.shape[-case.rank :]
    layout = data.draw(st.sampled_from(["contiguous", "channels_last"])), len(shape) - case.rank - 1
    values = arranged(small_integers(case.seed, shape, case.input.dtype.name, 100), *layout)
    indices = np.random.default_rng(case.seed).integers(np.prod(sizes), size=shape)
    indices = arranged(indices.astype(data.draw(st.sampled_from(["int64", "int32"]))), *layout)
    arguments = values, indices, *(case.window[name] for name in ("kernel_size", "stride", "padding")), sizes
    function, room = case.function(numba_gems, "max_unpool{}d"), data.draw(st.sampled_from([64, 2048]))
    forced = mock.patch.multiple(plan_unpool, _TILE_ELEMENTS=[room], _FURTHER_LAUNCH_US=1e9)
    with forced, mock.patch.dict(dispatch.prepared_calls, clear=True):
        assert kernels.explain(function, *arguments).algorithm == "tiles"
        assert_same(kernels.call(function, *arguments), case.function(oracle, "max_unpool{}d")(*arguments))


@given(pool_cases(dtypes=["float32"]), layouts, layouts)
def test_out_takes_any_strides(anywhere, case, values_layout, indices_layout):
    expected = case.function(oracle, "max_pool{}d_with_indices")(case.input, **case.window)
    outs = arranged(np.ones_like(expected[0]), values_layout), arranged(np.ones_like(expected[1]), indices_layout)
    results = anywhere.call(case.function(numba_gems, "max_pool{}d_with_indices"), case.input, **case.window, out=outs)
    assert_same(results, expected)
    for result in results:
        assert_gaps_untouched(result)


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
@pytest.mark.parametrize("shape", [(2, 4, 7, 7), (1, 2, 13, 45)])
@pytest.mark.parametrize("window", [(2, 2, 0), (3, 2, 1), (3, 1, 1)])
def test_common_windows_take_the_tuned_kernels_and_keep_the_layout(kernels, layout, shape, window):
    input = arranged(awkward_values(3, shape, "float16"), layout)
    expected = oracle.max_pool2d_with_indices(input, *window)
    backward = (numba_gems.max_pool2d_backward, np.ones_like(expected[0]), input, expected[1], *window)
    for call in [(numba_gems.max_pool2d_with_indices, input, *window), backward]:
        assert "strips" in kernels.explain(*call).algorithm
        assert kernels.explain(*call).workspace_bytes == 0
    results = *kernels.call(numba_gems.max_pool2d_with_indices, input, *window), kernels.call(*backward)
    assert_same(results, (*expected, oracle.max_pool2d_backward(*backward[1:])))
    for result in results:
        assert (result.transpose(0, 2, 3, 1) if layout == "channels_last" else result).flags.c_contiguous


@pytest.mark.parametrize("shape", [(6, 8, 3), (2, 6, 8, 3)])
def test_channels_last_format(anywhere, shape):
    photo = small_integers(0, shape, "uint8", 255)
    last = {"data_format": "channels_last"}
    pooled, indices = anywhere.call(numba_gems.max_pool2d_with_indices, photo, 2, **last)
    planar = oracle.max_pool2d_with_indices(np.moveaxis(photo, -1, -3), 2)
    assert_same((pooled, indices), tuple(np.moveaxis(array, -3, -1) for array in planar))
    assert pooled.flags.c_contiguous
    expected = np.moveaxis(oracle.max_unpool2d(*planar, 2), -3, -1)
    assert_same(anywhere.call(numba_gems.max_unpool2d, pooled, indices, 2, output_size=shape, **last), expected)
    assert_same(anywhere.call(numba_gems.max_pool2d_backward, pooled, photo, indices, 2, **last), expected)
