"""20,000 random calls on the GPU, each with NaN around its operands and guard bytes around its result and workspace.

Compiling would take hours if every example needed new kernels. So each shard keeps to a few kinds of call and
its own share of their candidates, and draws the sizes, paddings and values.
"""

import os
import zlib
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import numba_gems as ng
from numba_gems import reference
from numba_gems.runtime import dispatch, libraries

from .. import backends
from ..backends import assert_equal, assert_gaps_untouched, configs_of
from ..strategies import arranged, seeds, small_integers
from ..test_products import cut_from_nans

pytestmark = pytest.mark.gpu
SHARDS, EXAMPLES, GUARD = 16, int(os.environ.get("NUMBA_GEMS_TEST_EXAMPLES", 1250)), 256


@pytest.fixture
def cupy(monkeypatch):
    """The backend, whose `guards` are the bytes around each workspace."""
    with backends.named("cupy") as backend, mock.patch.dict(dispatch.prepared_calls, clear=True):
        backend.guards, plain = [], libraries.CuPy.workspace_allocator

        def allocator(library, size, device):
            def guarded():
                whole = plain(library, size + 2 * GUARD, device)()
                whole.fill(0xFF)
                backend.guards += [whole[:GUARD], whole[-GUARD:]]
                return whole[GUARD:-GUARD]

            return guarded

        monkeypatch.setattr(libraries.CuPy, "workspace_allocator", allocator)
        yield backend


def product(draw, shard):
    dtype = ["float16", "bfloat16", "float32", "float64"][shard % 4]
    rows, columns, depth = draw(st.integers(2, 270)), 2 * draw(st.integers(1, 135)) + 1, draw(st.integers(2, 600))
    arrays = cut_from_nans((rows, depth), dtype), cut_from_nans((depth, columns), dtype, shard % 2)
    return "matmul", arrays, {"activation": "relu", "precision": "tf32"}, "contiguous"


def convolution(draw, shard):
    groups, ins, outs = [(1, 16, 24), (8, 1, 1), (1, 3, 8), (2, 8, 8)][shard % 4]
    layout, stride = ["channels_last", "contiguous"][shard // 4 % 2], 1 + shard // 8
    image = draw(st.integers(2, 3)), groups * ins, draw(st.integers(7, 15)), 8 * draw(st.integers(2, 3))
    weight, window = (groups * outs, ins, 3, 3), {"stride": stride, "padding": 1, "groups": groups}
    output = image[0], weight[0], *((size - 1) // stride + 1 for size in image[2:])
    x, w, g = (arranged(small_integers(draw(seeds), shape, "float16", 1), layout) for shape in (image, weight, output))
    return (
        *draw(
            st.sampled_from([("conv2d", (x, w)), ("conv2d_input", (image, w, g)), ("conv2d_weight", (x, weight, g))])
        ),
        window,
        layout,
    )


def memory_bound(draw, shard):
    dtype, layout = ["float16", "float32"][shard % 2], ["contiguous", "channels_last"][shard // 2 % 2]
    shape = draw(st.integers(2, 3)), 8, draw(st.integers(5, 30)), draw(st.integers(5, 30))
    image, window = arranged(small_integers(draw(seeds), shape, dtype), layout), (3, 2, 1)
    if shard // 4 % 2:
        window = draw(st.integers(4, 5)), draw(st.integers(1, 3)), draw(st.integers(0, 2))
    pooled, indices = reference.max_pool2d_with_indices(image, *window)
    columns, sums = reference.unfold(image, 3, 1, 1, 2), (*window, False, True, 4)
    calls = [
        ("max_pool2d", (image, *window)),
        ("max_pool2d_backward", (pooled, image, indices, *window)),
        ("max_unpool2d", (pooled, indices, *window, shape[2:] if window[1] > 1 else None)),
        ("avg_pool2d", (image, *sums)),
        ("avg_pool2d_backward", (pooled, image, *sums)),
        ("repeat_interleave", (image, small_integers(draw(seeds), shape[2], "uint32").astype(np.int64) + 1, 2)),
        ("unfold", (image, 3, 1, 1, 2)),
        ("fold", (columns, shape[2:], 3, 1, 1, 2)),
    ]
    name, arguments = draw(st.sampled_from(calls))
    return name, arguments, {}, "contiguous" if name in ("repeat_interleave", "unfold", "fold") else layout


@pytest.mark.parametrize("shard", range(SHARDS))
@settings(max_examples=EXAMPLES, phases=["generate"])
@given(data=st.data())
def test_random_calls(cupy, shard, data):
    name, arguments, options, layout = data.draw(st.sampled_from([memory_bound, product, convolution]))(
        data.draw, shard
    )
    function, expected = getattr(ng, name), getattr(reference, name)(*arguments, **options)
    options = options | {"out": arranged(np.full_like(expected, 99), layout)}
    if name == "matmul" or "conv" in name:
        configs, shares = configs_of(cupy, function, *arguments, **options), 4 if name == "matmul" else 16
        own = [
            c for c in configs if zlib.crc32(str(c).split(", ")[int(" of " in str(c))].encode()) % shares == shard // 4
        ]
        options["config"] = data.draw(st.sampled_from(own or configs[:1]))
    result = cupy.call(function, *arguments, **options)
    assert_equal(result, expected)
    assert_gaps_untouched(result)
    while cupy.guards:
        assert (cupy.guards.pop().get() == 0xFF).all()
