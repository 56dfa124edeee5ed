"""What NumPy arrays, lists and CPU tensors may be like."""

import collections
import operator

import dask.array
import numpy as np
import pytest

import numba_gems as ng
from tests import backends
from tests.backends import assert_same

IMAGE = np.arange(48, dtype=np.float32).reshape(2, 4, 6) % 7
POOLED = IMAGE.reshape(2, 2, 2, 3, 2).max((2, 4))


@pytest.fixture(params=["numpy", "simulator"], autouse=True)
def on_host(request):
    with backends.named(request.param):
        yield


@pytest.mark.parametrize(
    "given",
    [
        np.asfortranarray(IMAGE),
        IMAGE.astype(">f4"),
        np.frombuffer(b"." + IMAGE.tobytes(), "f4", offset=1).reshape(2, 4, 6),
    ],
)
def test_fortran_order_big_endian_and_read_only_unaligned(given):
    assert_same(ng.max_pool2d(given, 2), POOLED)


def test_big_endian_operands_of_every_family():
    counts, weight, indices = np.array([2, 1]), IMAGE[:, :, :3], ng.max_pool2d_with_indices(IMAGE, 2)[1]
    for function, *arguments in [
        (ng.avg_pool2d, IMAGE, 2),
        (ng.max_unpool2d, POOLED, indices, 2),
        (ng.max_pool2d_backward, POOLED, IMAGE, indices, 2),
        (ng.repeat_interleave, IMAGE, counts, 0),
        (ng.repeat_interleave, counts),
        (ng.linear, IMAGE[0], IMAGE[1], IMAGE[0, 0, :4]),
        (ng.conv1d, IMAGE[0], weight),
        (ng.unfold, IMAGE, 2),
        (ng.fold, IMAGE[0], (3, 4), 2),
    ]:
        swapped = [a.astype(a.dtype.newbyteorder()) if isinstance(a, np.ndarray) else a for a in arguments]
        assert_same(function(*swapped), getattr(ng.reference, function.__name__)(*arguments))


def test_a_big_endian_out():
    out = np.zeros(POOLED.shape, ">f4")
    assert ng.max_pool2d(IMAGE, 2, out=out) is out
    np.testing.assert_array_equal(out, POOLED)


def test_an_out_that_overlaps_the_input_is_right_or_refused():
    image = IMAGE.copy()
    try:
        expected = POOLED
        result = ng.max_pool2d(image, 2, out=image[:, :2, :3])
    except ValueError:
        result, expected = image, IMAGE
    assert_same(result, expected)


def test_a_read_only_out_is_refused():
    with pytest.raises(ValueError, match="read-only"):
        ng.max_pool2d(IMAGE, 2, out=np.frombuffer(POOLED.tobytes(), "f4").reshape(POOLED.shape))


MASKED = np.ma.masked_greater(IMAGE[0], 5)


class Wrapper:
    def __array__(self, dtype=None, copy=None):
        return MASKED


@pytest.mark.parametrize(
    "masked",
    [
        MASKED,
        list(MASKED),
        (IMAGE[0, 0], *MASKED[1:]),
        [list(row) for row in MASKED],
        collections.deque(MASKED),
        Wrapper(),
        dask.array.from_array(MASKED, 2),
        list(dask.array.from_array(MASKED, 2)),
        dask.array.concatenate([IMAGE[0, :2], dask.array.from_array(MASKED[2:])]),
    ],
    ids=lambda masked: type(masked).__name__,
)
def test_masked_data_is_refused_however_it_is_wrapped(masked):
    for call in [
        (ng.max_pool1d, masked, 2),
        (ng.avg_pool1d, masked, 2),
        (ng.repeat_interleave, masked, 2),
        (ng.mm, IMAGE[0].T, masked),
        (ng.addmm, masked, IMAGE[0, :, :4], IMAGE[0]),
        (ng.conv1d, masked, np.ones((1, 4, 1))),
    ]:
        with pytest.raises(TypeError, match="mask"):
            operator.call(*call)


def test_a_plain_dask_array_is_computed():
    assert_same(ng.max_pool2d(dask.array.from_array(IMAGE, 2), 2), POOLED)
