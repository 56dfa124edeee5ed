"""upfirdn against SciPy."""

from unittest import mock

import numpy as np
import pytest
import scipy.signal
from hypothesis import given
from hypothesis import strategies as st

import numba_gems as ng
from numba_gems.ops.signal import numpy_resample
from tests.ops.signal.drawing import arrays, assert_close, noise, type_pairs, widened

factors = st.sampled_from([1, 2, 3, 4, 7, 8, 12, 50])


def check(backend, h, x, *options, cval=0):
    dtype = np.result_type(h, x, np.float32)
    actual = backend.call(ng.signal.upfirdn, h, x, *options, cval=cval)
    exact = scipy.signal.upfirdn(widened(h), widened(x), *options, cval=cval)
    assert_close(actual, exact, dtype, h.astype(dtype), np.full(1, abs(x).max(initial=0) + abs(cval), dtype))


@given(data=st.data(), up=factors, down=factors, cval=st.sampled_from([0, 0, -2.5]))
def test_matches_scipy(anywhere, data, up, down, cval):
    longest = 100 * min(down, 4) // max(up, 4) if anywhere.name == "simulator" else 2000
    shape = data.draw(st.lists(st.sampled_from([1, 2, 3, 0]), max_size=2))
    axis = data.draw(st.integers(0, len(shape)))
    shape.insert(axis, data.draw(st.integers(1, longest)))
    x_type, h_type = data.draw(type_pairs(anywhere))
    h, x = data.draw(arrays((data.draw(st.integers(1, 40)),), h_type)), data.draw(arrays(tuple(shape), x_type))
    with mock.patch.multiple(numpy_resample, _MOST_SAMPLES=300, _LEAST_PER_PHASE=20):
        check(anywhere, h, x, up, down, axis - x.ndim * data.draw(st.booleans()), cval=cval)


@pytest.mark.parametrize(
    ("taps", "shape", "up", "down", "axis"),
    [
        pytest.param(150, (20,), 1, 9, 0, id="several chunks of taps"),
        pytest.param(300, (900,), 1, 200, 0, id="a block shares each sum"),
        pytest.param(3, (3000,), 1, 500, 0, id="most samples are skipped"),
        pytest.param(200, (30,), 101, 30, 0, id="a period longer than the rows"),
        pytest.param(9, (10, 37), 2, 3, 0, id="more neighbours than a block takes"),
        pytest.param(5, (131, 3), 3, 2, 1, id="rows from the batch"),
        pytest.param(5, (133, 4, 2), 1, 2, 1, id="rows from the outer axis of the batch"),
        pytest.param(4, (0,), 1, 1, 0, id="no samples"),
    ],
)
def test_unusual_proportions(anywhere, taps, shape, up, down, axis):
    check(anywhere, noise(0, taps, "float32"), noise(1, shape, "float32"), up, down, axis)


def test_a_complex_cval(anywhere):
    check(anywhere, noise(0, 5, "complex64"), noise(1, 9, "float32"), 2, 3, cval=1 - 2j)


def test_no_inserted_zero_is_multiplied(anywhere):
    h, x = np.array([1, np.inf, 3], "float32"), np.array([1, 2, 4], "float32")
    expected = np.array([1, np.inf, 5, np.inf, 10, np.inf, 12], "float32")
    np.testing.assert_array_equal(anywhere.call(ng.signal.upfirdn, h, x, 2), expected)


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.parametrize(("up", "down"), [(1, 8), (4, 1), (160, 147), (1, 1000), (1, 1), (48_000, 44_101)])
def test_long_signals(on_gpu, up, down, dtype):
    h, x = noise(0, 20 * max(up, down) + 1, "float32"), noise(1, (2, 300_001), dtype)
    assert on_gpu.explain(ng.signal.upfirdn, h, x, up, down).algorithm == "polyphase"
    check(on_gpu, h, x, up, down)
