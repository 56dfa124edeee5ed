"""What NumPy arrays, lists and CPU tensors may be like."""

import numpy as np
import pytest

import numba_gems as ng

from . import backends
from .backends import assert_same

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
