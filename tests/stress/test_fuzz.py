"""100,000 random calls on the GPU, each with NaN around its operands and guard bytes around its result and workspace.

Compiling would take hours if every example needed new kernels. So each shard keeps to a few kinds of call and
its own share of their candidates, and draws the sizes, paddings and values.
"""

import os
import zlib
from unittest import mock

import numpy as np
import pytest
import scipy
from hypothesis import given, settings
from hypothesis import strategies as st

import numba_gems as ng
from numba_gems.ops.conv.as_gemm import AsGemmConfig
from numba_gems.runtime import dispatch, libraries
from reference.window import doubled
from tests import backends, oracle
from tests.backends import assert_equal, assert_gaps_untouched, configs_of
from tests.ops.gemm.test_kernels import cut_from_nans
from tests.strategies import FLOATS, arranged, seeds, small_integers

SHARDS, EXAMPLES, GUARD = 16, int(os.environ.get("NUMBA_GEMS_TEST_EXAMPLES", 5000)), 256


@pytest.fixture
def cupy(monkeypatch):
    """The backend, whose `guards` are the bytes around each workspace."""
    with backends.named("cupy") as backend, mock.patch.dict(dispatch.prepared_calls, clear=True):
        backend.guards = []

        def allocator(library, size, device):
            def guarded():
                whole = library.module.empty(size + 2 * GUARD, "uint8")
                whole.fill(0xFF)
                backend.guards += [whole[:GUARD], whole[-GUARD:]]
                return whole[GUARD:-GUARD].data

            return guarded

        monkeypatch.setattr(libraries.CuPy, "workspace_allocator", allocator)
        yield backend


def assert_guards_untouched(cupy):
    while cupy.guards:
        assert (cupy.guards.pop().get() == 0xFF).all()


def rank_of(shard):
    return [2, 1, 2, 3, 2][shard % 5]


def products(draw, shard):
    dtype = ["complex64", "complex128"][shard % 2] if shard >= 14 else FLOATS[shard % 4]
    name = ["mm", "addmm", "linear", "matmul", "bmm", "baddbmm"][shard % 6]
    rows, columns, depth = draw(st.integers(2, 270)), 2 * draw(st.integers(1, 135)) + 1, draw(st.integers(2, 600))
    batch, bias = (2,) * ("b" in name), small_integers(draw(seeds), columns, dtype)
    left, right = cut_from_nans((*batch, rows, depth), dtype), cut_from_nans((*batch, depth, columns), dtype, shard % 2)
    arrays = (left, right.T, bias) if name == "linear" else (bias, left, right) if "add" in name else (left, right)
    options = {"precision": ["tf32", "bf16x6"][shard // 4 % 2]} | ({} if "complex" in dtype else {"activation": "relu"})
    return {name: arrays}, options, "contiguous"


def convolutions(draw, shard):
    (groups, ins, outs), rank = [(1, 16, 24), (8, 1, 1), (1, 3, 8), (2, 8, 8)][shard % 4], rank_of(shard)
    layout, stride = ["channels_last", "contiguous"][shard // 4 % 2], 1 + shard // 8
    spatial = [draw(st.integers(*bounds)) for bounds in [(), [(7, 15)], [(3, 4), (3, 5)]][rank - 1]]
    image = draw(st.integers(2, 3)), groups * ins, *spatial, 8 * draw(st.integers(2, 3))
    weight, window = (groups * outs, ins, *[3] * rank), (stride, 1, 1, groups)
    output = image[0], weight[0], *((size - 1) // stride + 1 for size in image[2:])
    extras = [(size - 1) % stride for size in image[2:]]
    dtype, precision = {8: ("float32", "bf16x6"), 3: ("complex64", "ieee"), 6: ("complex64", "ieee")}.get(
        shard, ("float16", "ieee")
    )
    x, w, g = (arranged(small_integers(draw(seeds), shape, dtype, 1), layout) for shape in (image, weight, output))
    calls = {
        f"conv{rank}d": (x, w, None, *window),
        f"conv{rank}d_input": (image, w, g, *window),
        f"conv{rank}d_weight": (x, weight, g, *window),
        f"conv_transpose{rank}d": (g, w, None, stride, 1, extras, groups),
        "convolution_backward": (g, x, w, weight[:1], stride, 1, 1, False, 0, groups, [True] * 3),
    }
    return calls, {} if precision == "ieee" else {"precision": precision}, layout


def image_of(draw, shard, rank):
    dtype, layout = ["float16", "float32"][shard % 2], ["contiguous", "channels_last"][shard // 2 % 2]
    shape = draw(st.integers(2, 3)), 8, *(draw(st.integers(5, [300, 30, 9][rank - 1])) for _ in range(rank))
    return arranged(small_integers(draw(seeds), shape, dtype), layout), layout


def poolings(draw, shard):
    rank, window = rank_of(shard), (3, 2, 1)
    image, layout = image_of(draw, shard, rank)
    if shard // 4 % 2:
        window = draw(st.integers(4, 5)), draw(st.integers(1, 3)), draw(st.integers(0, 2))
    pooled, indices = getattr(oracle, f"max_pool{rank}d_with_indices")(image, *window)
    # Quotients are exact only if the divisor is a power of two.
    sums, even = (*window, False, True, 4), image[(..., *(slice(size // 2 * 2) for size in image.shape[2:]))]
    halved = image[(..., *(slice(size // 2) for size in image.shape[2:]))]
    calls = {
        f"max_pool{rank}d": (image, *window),
        f"max_pool{rank}d_with_indices": (image, *window),
        f"max_pool{rank}d_backward": (pooled, image, indices, *window),
        f"max_unpool{rank}d": (pooled, indices, *window, image.shape[2:] if window[1] > 1 else None),
        f"avg_pool{rank}d": (image, *sums),
        f"avg_pool{rank}d_backward": (pooled, image, *sums),
        f"adaptive_avg_pool{rank}d": (even, halved.shape[2:]),
        f"adaptive_avg_pool{rank}d_backward": (halved, even),
        f"adaptive_max_pool{rank}d": (image, pooled.shape[2:]),
        f"adaptive_max_pool{rank}d_with_indices": (image, pooled.shape[2:]),
        f"adaptive_max_pool{rank}d_backward": (pooled, image, indices),
    }
    return calls, {}, layout


def rearrangements(draw, shard):
    image, _ = image_of(draw, shard, 2)
    counts = small_integers(draw(seeds), image.shape[2], "uint32").astype(np.int64) + 1
    calls = {
        "repeat_interleave": (image, counts if draw(st.booleans()) else draw(st.integers(2, 3)), 2),
        "unfold": (image, 3, 1, 1, 2),
        "fold": (oracle.unfold(image, 3, 1, 1, 2), image.shape[2:], 3, 1, 1, 2),
    }
    return calls, {}, "contiguous"


FAMILIES = products, convolutions, poolings, rearrangements


def as_tuple(returned):
    return returned if isinstance(returned, tuple) else (returned,)


def own_share(configs, shard, shares):
    """By their tiles, so that two shards seldom compile one kernel."""
    tiles = [str(config).split(", ")[int(isinstance(config, AsGemmConfig))] for config in configs]
    return [c for c, tile in zip(configs, tiles, strict=True) if zlib.crc32(tile.encode()) % shares == shard // 4]


@settings(max_examples=1)
@given(data=st.data())
def test_the_shards_reach_every_operation(data):
    names = {name for shard in range(SHARDS) for family in FAMILIES for name in family(data.draw, shard)[0]}
    assert names == set(ng.reference.__all__)


@pytest.mark.gpu
@pytest.mark.timeout(1800)  # from an empty cache, a shard compiles up to 300 kernels one after another
@pytest.mark.parametrize("shard", range(SHARDS))
@settings(max_examples=EXAMPLES, phases=["generate"])
@given(data=st.data())
def test_random_calls(cupy, shard, data):
    family = data.draw(st.sampled_from(FAMILIES))
    calls, options, layout = family(data.draw, shard)
    name, arguments = data.draw(st.sampled_from(list(calls.items())))
    function, expected = getattr(ng, name), as_tuple(getattr(oracle, name)(*arguments, **options))
    if name != "convolution_backward":  # which takes neither `out` nor `config`
        outs = tuple(arranged(np.full_like(array, 99), layout) for array in expected)
        options["out"] = outs if len(outs) > 1 else outs[0]
        if family in (products, convolutions):
            configs = configs_of(cupy, function, *arguments, **options)
            own = own_share(configs, shard, 4 if family is products else 16)
            options["config"] = data.draw(st.sampled_from(own or configs[:1]))
    for result, right in zip(as_tuple(cupy.call(function, *arguments, **options)), expected, strict=True):
        assert_equal(result, right)
        if "out" in options:
            assert_gaps_untouched(result)
    assert_guards_untouched(cupy)


def filter_call(draw, shard):
    """A module, the name of a function in it, its arguments and its keywords."""
    rank, dtype = rank_of(shard), ["float32", "uint16", "float64", "complex64"][shard % 4]
    layout = ["contiguous", "transposed", "sliced"][shard % 3]
    shape = [draw(st.integers(2, [5000, 150, 24][rank - 1])) for _ in range(rank)]
    # SciPy reads outside an axis that is far shorter than the filter.
    sizes = [draw(st.integers(1, min([200, 17, 5][rank - 1], 4 * n))) for n in shape]
    image = arranged(small_integers(draw(seeds), shape, dtype), layout)
    weights = small_integers(draw(seeds), sizes, "uint8").astype(np.float32)
    mode = {"mode": draw(st.sampled_from(["reflect", "constant", "nearest", "mirror", "wrap"]))}
    calls = [("ndimage", name, (image, weights), mode) for name in ("correlate", "convolve")]
    calls += [("ndimage", name, (image, weights.ravel()), mode) for name in ("correlate1d", "convolve1d")]
    calls += [
        ("ndimage", "gaussian_filter", (image, sizes[0] / 8), mode),
        ("ndimage", "uniform_filter", (image, sizes), mode),
    ]
    if dtype != "complex64":
        calls += [("ndimage", name, (image, sizes), mode) for name in ("maximum_filter", "minimum_filter")]
    if dtype != "uint16":
        calls += [("signal", name, (image, weights), {}) for name in ("convolve", "correlate", "fftconvolve")]
        calls += [("signal", "upfirdn", (weights.ravel(), image, 1 + shard % 3, 1 + shard % 5), {})]
    return draw(st.sampled_from(calls))


@pytest.mark.gpu
@pytest.mark.parametrize("shard", range(SHARDS))
@settings(max_examples=max(EXAMPLES // 4, 1), phases=["generate"])
@given(data=st.data())
def test_random_filters(cupy, shard, data):
    module, name, arguments, options = filter_call(data.draw, shard)
    expected = getattr(getattr(scipy, module), name)(*arguments, **options)
    if module == "ndimage":
        options = options | {"output": arranged(np.full_like(expected, 99), "contiguous")}
    result = cupy.call(getattr(getattr(ng, module), name), *arguments, **options)
    truncations = result.ndim if result.dtype.kind == "u" else 0  # SciPy's, between its passes
    tolerance = truncations + 1e-5 * max(abs(expected).max(), 3)
    np.testing.assert_allclose(doubled(result), doubled(expected), rtol=0, atol=tolerance)
    if "output" in options:
        assert_gaps_untouched(result)
    assert_guards_untouched(cupy)
