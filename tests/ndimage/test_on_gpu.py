"""Weights from the host beside an array on a GPU, and arrays that are too large for the simulator."""

import numpy as np
import pytest
import scipy.ndimage

from numba_gems import ndimage
from numba_gems.runtime import uploads
from tests import fake_cupy
from tests.fake_driver import on_fake_driver
from tests.ndimage.test_linear import assert_identical, kernel_names, values

SIDE = 0x5000  # a stream


@on_fake_driver
def test_host_weights_are_uploaded_once_for_each_value_and_stream(gpu):
    image, weights = fake_cupy.ndarray((8, 8)), np.ones((3, 3))
    output = fake_cupy.ndarray((8, 8))

    def address():
        ndimage.correlate(image, weights, output)
        (found,) = {a for a in gpu.launches[-1].addresses if a >> 40 and not a % 2**40} - {
            image.data.ptr,
            output.data.ptr,
        }
        return found

    first = address()
    assert address() == first
    with fake_cupy.using_stream(SIDE):
        assert address() != first
    weights[1, 1] = 2
    assert address() != first
    for value in range(3 * uploads._MOST_KEPT):
        weights[0, 0] = value
        address()
    assert len(uploads._copies) == uploads._MOST_KEPT


@pytest.mark.gpu
def test_a_graph_keeps_its_host_weights():
    import cupy

    image, weights = values(0, (40, 50, 60), "float32"), values(1, (3, 3, 3), "float32")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        input = cupy.asarray(np.zeros_like(image))
        ndimage.correlate(ndimage.gaussian_filter(input, 1.25), weights)
        stream.begin_capture()
        result = ndimage.correlate(ndimage.gaussian_filter(input, 1.25), weights)
        with pytest.raises(ValueError, match="once beforehand"):
            ndimage.correlate(input, weights + 0.5)
        graph = stream.end_capture()
        for value in range(2 * uploads._MOST_KEPT):
            ndimage.correlate(input, weights + np.float32(value))
        input.set(image)
        graph.launch()
        expected = scipy.ndimage.correlate(scipy.ndimage.gaussian_filter(image, 1.25), weights)
        np.testing.assert_allclose(result.get(), expected, atol=1e-2)


@pytest.mark.parametrize("mode", ["mirror", "constant"])
@pytest.mark.parametrize(
    ("shape", "taps", "kernel"),
    [
        ((1001, 777), (5, 4), "filter_image"),
        ((301, 777, 3), (3, 7, 1), "filter_image"),
        ((50, 201, 99), (3, 2, 5), "filter_image"),
        ((401, 577), (33, 35), "filter_planes"),
        ((20, 91, 199), (3, 4, 70), "filter_planes"),
        ((3_000_001,), (45,), "filter_planes"),
    ],
)
def test_many_tiles(on_gpu, shape, taps, kernel, mode):
    arguments = values(0, shape, "float32"), values(1, taps, "float32", 4), None, mode, 7
    assert kernel_names(on_gpu, ndimage.convolve, *arguments)[0] == kernel
    assert_identical(on_gpu.call(ndimage.convolve, *arguments), scipy.ndimage.convolve(*arguments))


@pytest.mark.parametrize("sigma", [1, 3.5, 14])
@pytest.mark.parametrize("shape", [(1001, 777), (40, 151, 99), (301, 277, 3)])
def test_gaussians_on_many_tiles(on_gpu, shape, sigma):
    image = values(0, shape, "uint16", 65536)
    actual = on_gpu.call(ndimage.gaussian_filter, image, sigma)
    np.testing.assert_allclose(actual.astype(int), scipy.ndimage.gaussian_filter(image, sigma), atol=len(shape))


@pytest.mark.gpu
@pytest.mark.parametrize("side", [3, 21])
def test_more_than_2_to_the_31_elements(side):
    import cupy

    corner, weights = values(0, (64, 64), "uint8"), values(1, (side, side), "float32", 2)
    image = cupy.zeros((50_000, 50_000), "uint8")
    image[-64:, -64:] = cupy.asarray(corner)
    actual = ndimage.correlate(image, weights)[-40:, -40:].get()
    assert_identical(actual, scipy.ndimage.correlate(corner, weights)[-40:, -40:])


@pytest.mark.gpu
def test_lazily_conjugated_tensors():
    import torch

    image, weights = values(0, (40, 50), "complex64"), values(1, (3, 4), "complex64", 4)
    tensors = [torch.from_numpy(array).cuda().conj() for array in (image, weights)]
    actual = ndimage.correlate(*tensors, mode="constant", cval=1 + 2j).cpu().numpy()
    assert_identical(actual, scipy.ndimage.correlate(image.conj(), weights.conj(), mode="constant", cval=1 + 2j))


@pytest.mark.parametrize("side", [22, 32, 63])
def test_a_flat_image_stays_flat_within_one(on_gpu, side):
    levels = np.arange(33000, 65535, 97, dtype="uint16")
    images = np.broadcast_to(levels[:, None, None], (len(levels), 64, 64)).copy()
    means = on_gpu.call(ndimage.correlate, images, np.full((side, side), side**-2, "float32"), axes=(1, 2))
    np.testing.assert_allclose(means.astype(int), images, atol=1)
