"""Values that pooling kernels are known to get wrong, and the errors, on every path."""

import numpy as np
import pytest

import numba_gems
from numba_gems import max_pool1d, max_pool2d, max_pool2d_backward, max_pool2d_with_indices, max_unpool2d
from numba_gems.core.dtypes import DTYPES
from tests.backends import assert_same
from tests.ops.pool.test_kernels import PATHS, forced

nan, inf = np.nan, np.inf


@pytest.fixture(params=PATHS)
def every_path(request, anywhere):
    with forced(request.param):
        yield anywhere


@pytest.mark.parametrize(
    ("input", "window", "values", "indices"),
    [
        ([[1, nan], [nan, 9]], (2,), [[nan]], [[2]]),
        ([[0, 4], [4, 4]], (2,), [[4]], [[1]]),
        ([[-0.0, 0.0], [0.0, 0.0]], (2,), [[-0.0]], [[0]]),
        ([[-inf] * 3] * 3, (2, 2, 1), [[-inf] * 2] * 2, [[0, 1], [3, 4]]),
        ([0, 1, 2], (2, 2, 1, 1, True), [0, 2], [0, 2]),
        ([0, 1], (3, 2, 0, 1, True), [1], [1]),
        ([9, 1, 5, 2, 7], (3, 1, 1, 2), [2, 9, 2], [3, 0, 3]),
        ([5], (2, 1, 1, 2), [-inf], [-1]),
    ],
)
def test_forward(every_path, input, window, values, indices):
    input = np.array([input], np.float16)
    function = max_pool1d if input.ndim == 2 else max_pool2d
    expected = np.array([values], np.float16), np.array([indices])
    assert_same(every_path.call(function, input, *window, return_indices=True), expected)
    assert_same(every_path.call(function, input, *window), expected[0])


def test_a_window_with_no_tap_has_no_gradient(every_path):
    ones = np.ones((1, 1), np.float32)
    assert every_path.call(numba_gems.max_pool1d_backward, ones, ones, np.array([[-1]]), 2, 1, 1, 2).item() == 0


def test_gradients_are_rounded_once(anywhere):
    ones = np.ones((1, 33, 33), DTYPES["bfloat16"])
    gradient = anywhere.call(max_pool2d_backward, ones, ones, np.full(ones.shape, 16 * 33 + 16), 33, 1, 16)
    assert gradient[0, 16, 16] == np.array(1089).astype(ones.dtype) == 1088
    assert np.count_nonzero(gradient) == 1


@pytest.mark.parametrize("index", [-1, 16, 2**32 + 1])
def test_an_unpooling_index_outside_the_plane_is_raised_once(every_path, index):
    values = np.ones((1, 2, 2), np.float32)
    with pytest.raises(ValueError, match="max_unpool2d"):
        every_path.call(max_unpool2d, values, np.array([[[0, 2], [8, index]]]), 2)
    assert every_path.call(max_unpool2d, values, np.array([[[0, 2], [8, 15]]]), 2).sum() == 4


def test_an_empty_batch_is_fine(anywhere):
    input = np.ones((0, 3, 4, 4), np.float32)
    values, indices = anywhere.call(max_pool2d_with_indices, input, 2)
    assert values.shape == indices.shape == (0, 3, 2, 2)
    assert anywhere.call(max_pool2d_backward, values, input, indices, 2).shape == input.shape
    assert anywhere.call(max_unpool2d, values, indices, 2).shape == input.shape


def test_a_huge_window_costs_only_its_taps_inside(anywhere):
    input = np.array([[3, 9, 4]], np.int16)
    assert anywhere.call(max_pool1d, input, 2**31 - 1, 1, 2**30 - 1).tolist() == [[9, 9, 9]]


IMAGE = np.zeros((1, 2, 4, 4), np.float32)
POOLED = np.zeros((1, 2, 2, 2), np.float32)
INDICES = np.zeros((1, 2, 2, 2), int)


@pytest.mark.parametrize(
    ("function", "arguments", "options", "error", "message"),
    [
        (max_pool1d, (np.zeros((1, 2)), 3, 2), {}, ValueError, "kernel_size"),
        (max_pool2d, (IMAGE, 3, 1, 2), {}, ValueError, "padding"),
        (max_pool2d, (IMAGE, 3, 1, [(0, 2), 0]), {}, ValueError, "padding"),
        (max_pool2d, (IMAGE[:, :0], 2), {}, ValueError, "empty"),
        (max_pool2d, (IMAGE[:, :, :0], 2), {}, ValueError, "empty"),
        (max_pool2d, (IMAGE[0, 0], 2), {}, ValueError, "input"),
        (max_pool2d, (IMAGE, 2.0), {}, TypeError, "kernel_size"),
        (max_pool2d, (IMAGE, (2, 2.0)), {}, TypeError, "kernel_size"),
        (max_pool2d, (IMAGE, 2, 0), {}, ValueError, "stride"),
        (max_pool2d, (IMAGE, 2), {"ceil_mode": "yes"}, TypeError, "ceil_mode"),
        (max_pool2d, (IMAGE, 2), {"data_format": "NHWC"}, ValueError, "data_format"),
        (max_pool2d, (IMAGE.astype(np.complex64), 2), {}, TypeError, "dtype"),
        (max_pool2d, (IMAGE.astype(complex), 2), {}, TypeError, "dtype"),
        (max_pool2d, (IMAGE, 2), {"out": IMAGE.copy()}, ValueError, "out"),
        (max_pool2d, (IMAGE, 2), {"out": INDICES}, TypeError, "out"),
        (max_pool2d_with_indices, (IMAGE, 2), {"out": POOLED}, TypeError, "tuple"),
        (max_pool2d_with_indices, (IMAGE, 2), {"index_dtype": "int16"}, TypeError, "index_dtype"),
        (max_pool2d_backward, (IMAGE, IMAGE, INDICES, 2), {}, ValueError, "grad_output"),
        (max_pool2d_backward, (POOLED, IMAGE, POOLED, 2), {}, TypeError, "indices"),
        (max_pool2d_backward, (POOLED, IMAGE, None, 2), {}, TypeError, "indices"),
        (max_unpool2d, (POOLED, INDICES[0], 2), {}, ValueError, "indices"),
        (max_unpool2d, (POOLED, INDICES, 2), {"output_size": (6, 4)}, ValueError, "output_size"),
        (max_unpool2d, (POOLED, INDICES, 2**31 - 1), {}, ValueError, "too large"),
    ],
)
def test_errors_name_the_argument(anywhere, function, arguments, options, error, message):
    anywhere.call(max_pool2d, IMAGE, 2)  # a valid call that differs only in types must not let a bad one through
    anywhere.call(max_pool2d, IMAGE, (2, 2))
    with pytest.raises(error, match=message):
        anywhere.call(function, *arguments, **options)
