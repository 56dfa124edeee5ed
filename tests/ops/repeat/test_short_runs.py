"""The gradient of repeats by small counts, which blocks scan for themselves."""

from unittest import mock

import numpy as np
import pytest

from numba_gems.ops.repeat import plan_backward
from numba_gems.runtime import dispatch
from tests.backends import assert_equal
from tests.strategies import arranged, small_integers
from tools.replay.internals import sum_repeats


def check(backend, names, counts, outer, inner, dtype, layout="contiguous"):
    gradient = arranged(small_integers(0, (outer, counts.sum(), inner), dtype), layout)
    sums = np.pad(gradient.cumsum(1, np.float64), [(0, 0), (1, 0), (0, 0)])
    expected = np.diff(sums[:, np.pad(counts.cumsum(), (1, 0))], axis=1).astype(dtype)
    assert [kernel.name for kernel in backend.explain(sum_repeats, gradient, counts, len(counts)).kernels] == names
    assert_equal(backend.call(sum_repeats, gradient, counts, len(counts)), expected)


def uneven(length, most, long=()):
    counts = np.random.default_rng(0).integers(0, most + 1, length)
    counts[length // 2 :][: len(long)] = long
    return counts


def test_a_few_threads_share_each_run(kernels):
    check(kernels, ["sum_short_runs"], uneven(11, 36), 2, 1, "float64", "reversed")


@pytest.mark.parametrize(
    ("counts", "outer", "inner", "dtype", "layout"),
    [(uneven(3000, 9, [70]), 3, 5, "float64", "sliced"), (uneven(150, 1, [70, 2100]), 1, 1, "float16", "transposed")],
)
def test_threads_warps_and_blocks_take_the_runs_that_suit_them(on_gpu, counts, outer, inner, dtype, layout):
    check(on_gpu, ["sum_segments"] * (len(counts) > 1024) + ["sum_short_runs"], counts, outer, inner, dtype, layout)


def test_a_heavy_segment_reads_the_sums_of_chunks(on_gpu):
    counts = uneven(1030, 1)
    counts[-4] = 1500
    with (
        mock.patch.multiple(plan_backward, _MAX_UNCHUNKED_COPIES=0, _MIN_HEAVY_SHARE=1),
        mock.patch.dict(dispatch.prepared_calls, clear=True),
    ):
        check(on_gpu, ["sum_segments", "sum_chunks", "sum_short_runs"], counts, 1, 1, "float32")


@pytest.mark.parametrize(("most", "outer"), [(1, 2), (10, 1)])
def test_a_million_counts_with_a_few_large_ones(on_gpu, most, outer):
    counts = uneven(1_200_003 if most == 1 else 200_003, most, [65, 600, 3000, 2_000_001])
    check(on_gpu, ["sum_segments", "sum_chunks", "sum_short_runs"], counts, outer, 1, "float32")
