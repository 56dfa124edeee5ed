"""Absurd sizes are refused at once, and large ones cost in proportion."""

import tracemalloc

import numpy as np
import pytest

import numba_gems as ng

HUGE, IMAGE = 2**31 - 1, np.ones((1, 1, 4, 4), np.float32)
TALL = np.broadcast_to(np.float32(1), (2**40, 1))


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
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_refused_before_anything_is_allocated(anywhere, function, arguments):
    if function is ng.mm and anywhere.name not in ("numpy", "simulator"):
        pytest.skip("moving the operand would fill memory")
    with pytest.raises(ValueError, match=r"too large|at most"):
        anywhere.call(function, *arguments)


@pytest.mark.timeout(20)
def test_a_vast_window_over_a_small_image(anywhere):
    assert anywhere.call(ng.max_pool2d, IMAGE, HUGE, HUGE, HUGE // 2).ravel().tolist() == [1]
    assert anywhere.call(ng.avg_pool2d, IMAGE, HUGE, HUGE, HUGE // 2, False, False).ravel().tolist() == [1]
    assert anywhere.call(ng.conv2d, IMAGE, IMAGE, None, HUGE, 0).ravel().tolist() == [16]


@pytest.mark.parametrize(
    "call",
    [
        lambda x: ng.max_pool1d_with_indices(x, 3, 2),
        lambda x: ng.adaptive_avg_pool1d(x, x.shape[-1] // 3),
        lambda x: ng.repeat_interleave(x, 3),
        lambda x: ng.conv1d(x, x[:, :, :9]),
        lambda x: ng.conv1d_weight(x, (4, 4, 9), x, padding=4),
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
