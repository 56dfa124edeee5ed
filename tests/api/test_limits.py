"""Absurd sizes are refused at once, and large ones cost in proportion."""

import tracemalloc

import numpy as np
import pytest

import numba_gems as ng

HUGE, IMAGE = 2**31 - 1, np.ones((1, 1, 4, 4), np.float32)
TALL, VAST = (np.broadcast_to(np.float32(1), shape) for shape in ((2**40, 1), (2**20, 2**20)))
PLANE = IMAGE[0, 0]


@pytest.mark.timeout(20)
@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (ng.max_pool2d, (IMAGE, 2**31)),
        (ng.max_unpool2d, (IMAGE, IMAGE.astype(int), HUGE)),
        (ng.adaptive_avg_pool2d, (IMAGE, HUGE)),
        (ng.repeat_interleave, (IMAGE, 2**62)),
        (ng.mm, (TALL, TALL.T)),
        (ng.conv2d, (IMAGE, IMAGE, None, 1, HUGE)),
        (ng.conv_transpose2d, (IMAGE, IMAGE, None, HUGE)),
        (ng.unfold, (IMAGE, HUGE, 1, HUGE)),
        (ng.fold, (IMAGE[0, 0, :1], HUGE, 1, 1, 0, HUGE - 1)),
        (ng.adaptive_max_pool2d, (IMAGE, HUGE)),
        (ng.ndimage.gaussian_filter, (PLANE, 1e7)),
        (ng.ndimage.gaussian_filter, (PLANE, 1e308)),
        (ng.ndimage.gaussian_filter, (PLANE, 1, 10**9)),
        (ng.ndimage.gaussian_filter, (PLANE, 1, 0, None, "reflect", 0, np.inf)),
        (ng.ndimage.gaussian_filter1d, (PLANE, 1, 0, 0, None, "reflect", 0, 1e8)),
        (ng.ndimage.uniform_filter, (PLANE, 10**7)),
        (ng.ndimage.uniform_filter1d, (PLANE, 2**70)),
        (ng.ndimage.correlate, (PLANE, VAST)),
        (ng.ndimage.convolve1d, (PLANE, TALL[:, 0])),
        (ng.ndimage.maximum_filter, (PLANE, None, VAST)),
        (ng.signal.fftconvolve, (TALL, TALL.T)),
        (ng.signal.upfirdn, (TALL[:, 0], PLANE)),
        (ng.signal.upfirdn, (PLANE[0], PLANE, 2**40)),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_refused_before_anything_is_allocated(anywhere, function, arguments):
    if max(map(np.size, arguments)) > HUGE and anywhere.name not in ("numpy", "simulator"):
        pytest.skip("moving the operand would fill memory")
    with pytest.raises(ValueError, match=r"too large|at most"):
        anywhere.call(function, *arguments)


@pytest.mark.timeout(20)
def test_a_vast_window_over_a_small_image(anywhere):
    assert anywhere.call(ng.max_pool2d, IMAGE, HUGE, HUGE, HUGE // 2).ravel().tolist() == [1]
    assert anywhere.call(ng.avg_pool2d, IMAGE, HUGE, HUGE, HUGE // 2, False, False).ravel().tolist() == [1]
    assert anywhere.call(ng.conv2d, IMAGE, IMAGE, None, HUGE, 0).ravel().tolist() == [16]
    assert anywhere.call(ng.ndimage.maximum_filter, np.eye(2, dtype="uint8"), 2**70).tolist() == [[1, 1], [1, 1]]


@pytest.mark.parametrize(
    "call",
    [
        lambda x: ng.max_pool1d_with_indices(x, 3, 2),
        lambda x: ng.adaptive_avg_pool1d(x, x.shape[-1] // 3),
        lambda x: ng.repeat_interleave(x, 3),
        lambda x: ng.conv1d(x, x[:, :, :9]),
        lambda x: ng.conv1d_weight(x, (4, 4, 9), x, padding=4),
        lambda x: ng.adaptive_max_pool1d(x, x.shape[-1] // 3),
        lambda x: ng.conv1d(x * 1j, x[:, :, :9] * 1j),
        lambda x: ng.ndimage.gaussian_filter(x, 3),
        lambda x: ng.ndimage.correlate1d(x, np.ones(9)),
        lambda x: ng.ndimage.maximum_filter1d(x, x.shape[-1] // 10),
        lambda x: ng.ndimage.uniform_filter1d(x, x.shape[-1] // 10),
        lambda x: ng.signal.fftconvolve(x, x[:, :1, : x.shape[-1] // 10]),
        lambda x: ng.signal.upfirdn(np.ones(31), x, 3, 2),
    ],
)
def test_memory_on_numpy_grows_in_proportion(call):
    peaks = []
    for length in (10_000, 100_000):
        signal = np.ones((1, 4, length), np.float32)
        tracemalloc.start()
        call(signal)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 12 * peaks[0]
