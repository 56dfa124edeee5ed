"""Average pooling of integers, and `out_dtype`."""

import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import numba_gems as ng
from numba_gems.core.dtypes import DTYPES
from tests import oracle
from tests.backends import assert_equal
from tests.ops.pool.test_avg import assert_close, countings, window_of
from tests.strategies import pool_cases, small_integers

EXACT = ["uint16", "uint8", "int8", "int16", "int32", "uint32"]


@settings(max_examples=max(settings().max_examples // 2, 2))
@given(
    case=pool_cases(EXACT, dilated=False),
    counting=countings,
    output_size=st.none() | st.integers(1, 4),
    out_dtype=st.sampled_from([None, "uint16", "int8", "int64", "uint32", "float64"]),
)
def test_integers(anywhere, case, counting, output_size, out_dtype):
    name = f"{'adaptive_' * bool(output_size)}avg_pool{case.rank}d"
    options = ({"output_size": output_size} if output_size else window_of(case) | counting) | {"out_dtype": out_dtype}
    assert_equal(anywhere.call(getattr(ng, name), case.input, **options), getattr(oracle, name)(case.input, **options))


@pytest.mark.parametrize(
    ("dtype", "out_dtype"),
    [("float32", "uint8"), ("float32", "int32"), ("float64", "int8"), ("float64", "uint64"), ("float32", "int64")],
)
def test_integer_results_round_to_even_and_saturate(anywhere, dtype, out_dtype):
    means, (low, high) = (
        [0.5, 1.5, 2.5, -1.5, 2.75, 1e30, -1e30, np.inf, np.nan],
        (np.iinfo(out_dtype).min, np.iinfo(out_dtype).max),
    )
    actual = anywhere.call(ng.avg_pool1d, np.array([means], dtype).repeat(2, 1), 2, out_dtype=out_dtype)
    assert (actual.dtype, actual.tolist()) == (out_dtype, [[0, 2, 2, max(-2, low), 3, high, low, high, 0]])


@pytest.mark.parametrize(("dtype", "expected"), [("int16", "float32"), ("uint32", "float64"), ("uint64", "float64")])
def test_the_largest_integers_do_not_wrap(anywhere, dtype, expected):
    largest = np.full((1, 1, 6), np.iinfo(dtype).max, dtype)
    assert_close(anywhere.call(ng.adaptive_avg_pool1d, largest, 1), largest[..., :1].astype(expected))


def test_a_sum_beyond_32_bits(anywhere):
    image = np.full((1, 1, 2**15 + 2**12), 2**16 - 1, np.uint16)
    assert anywhere.call(ng.adaptive_avg_pool1d, image, 1, out_dtype=np.uint16).item() == 2**16 - 1


@pytest.mark.parametrize(
    ("dtype", "out_dtype"), [("float16", "float32"), ("float32", "float64"), ("float64", "bfloat16")]
)
def test_other_floats(anywhere, dtype, out_dtype):
    image = small_integers(0, (1, 2, 6, 9), dtype, 200)
    expected = oracle.avg_pool2d(image, 3, out_dtype=DTYPES[out_dtype].name)
    assert_close(anywhere.call(ng.avg_pool2d, image, 3, out_dtype=out_dtype), expected)


def test_numpy_makes_no_float_copy():
    volume = np.ones((1, 64, 512, 512), np.uint16)
    tracemalloc.start()
    binned = ng.avg_pool3d(volume, 4, out_dtype="uint16")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (binned == 1).all() and peak < volume.nbytes // 4


def test_gradients_keep_the_dtype_of_the_input():
    image = torch.ones(1, 2, 4, dtype=torch.float16, requires_grad=True)
    means = ng.avg_pool1d(image, 2, out_dtype=torch.float32)
    means.backward(torch.full_like(means, 1e5))  # more than float16 holds
    assert (means.dtype, image.grad.dtype) == (torch.float32, torch.float16)
    assert torch.equal(image.grad, torch.full_like(image, 5e4))
    assert not ng.avg_pool1d(image, 2, out_dtype=torch.uint8).requires_grad


@pytest.mark.parametrize("out_dtype", ["bool", "no type", 3])
def test_bad_out_dtype(out_dtype):
    with pytest.raises(TypeError, match="out_dtype"):
        ng.avg_pool1d(np.ones((1, 4)), 2, out_dtype=out_dtype)
