"""Shapes on which the usual choice of kernel or tile would leave the GPU idle, or waste most of each sector."""

import pytest

import numba_gems as ng
from tests.ops.cases import HOPPER, call, empty


def gradient_of_maxima(shape, *window, **layout):
    pooled = ng.max_pool3d(empty(1, 1, *shape[2:]), *window).shape[2:]
    gradient, indices = (empty(*shape[:2], *pooled, dtype=dtype, **layout) for dtype in ("float16", "int64"))
    return call(ng.max_pool3d_backward, gradient, empty(*shape, **layout), indices, *window).planned(HOPPER).plan()


def test_the_boxes_of_a_small_gradient_fill_the_gpu():
    program = gradient_of_maxima((121, 11, 4, 28, 4), 3, 1, channels_last=True)
    assert program.algorithm == "scatter in boxes"
    assert program.launches[0].blocks > 0.9 * HOPPER.multiprocessors


def test_a_dilated_window_as_large_as_its_plane_is_scattered():
    assert gradient_of_maxima((3, 200, 19, 19, 19), 4, 1, 0, 6, channels_last=True).algorithm == "scatter in boxes"


def test_large_windows_on_small_volumes_are_scattered():
    assert gradient_of_maxima((64, 512, 6, 6, 6), 5, 1, 2, channels_last=True).algorithm == "scatter in boxes"


def test_strips_whose_stores_leave_gaps_give_way():
    assert gradient_of_maxima((2, 160, 22, 22, 22), (4, 5, 5), (4, 3, 5)).algorithm == "scatter in boxes"


def test_a_signal_of_few_channels_takes_short_strips():
    signal = empty(4, 3, 230264, dtype="float32", channels_last=True)
    assert call(ng.max_pool1d_with_indices, signal, 5, 1, 2).planned(HOPPER).plan().config.rows == 2


def test_few_large_planes_of_many_channels_are_split():
    image = empty(3, 848, 57, 57, dtype="float64", channels_last=True)
    assert call(ng.adaptive_avg_pool2d, image, 1).planned(HOPPER).plan().algorithm == "general in parts"


def test_a_5x5_maximum_of_many_channels_stays_in_one_pass():
    image = empty(64, 256, 40, 40, channels_last=True)
    assert call(ng.max_pool2d, image, 5, 1, 2).planned(HOPPER).plan().algorithm == "strips"


def test_few_strips_of_large_windows_give_way():
    image = empty(85, 32, 22, 41, dtype="float32", channels_last=True)
    assert call(ng.avg_pool2d, image, (13, 8), (13, 1), (6, 0)).planned(HOPPER).plan().algorithm != "strips"


def test_the_gradient_of_a_single_window_ignores_its_stride():
    short, long = (gradient_of_maxima((5, 794, 3, 3, 3), 3, stride, channels_last=True) for stride in (1, 3))
    assert short.launches == long.launches


def test_a_small_gradient_of_disjoint_windows_is_scattered_on_the_whole_gpu():
    gradient, indices = (empty(1, 1, 40000, dtype=dtype) for dtype in ("float16", "int64"))
    program = call(ng.max_pool1d_backward, gradient, empty(1, 1, 200000), indices, 5).planned(HOPPER).plan()
    assert program.algorithm == "scatter"
    assert program.launches[0].blocks > HOPPER.multiprocessors


@pytest.mark.parametrize(
    ("batch", "window", "algorithm", "rows"),
    [(56, (2, 2), "staged strips", 3), (56, (6, 5, 2), "staged strips", 1), (4, (6, 5, 2), "strips", 1)],
)
def test_narrow_planes_take_short_or_staged_strips(batch, window, algorithm, rows):
    program = call(ng.max_pool2d, empty(batch, 48, 2208, 6), *window).planned(HOPPER).plan()
    assert (program.algorithm, program.config.rows) == (algorithm, rows)


@pytest.mark.parametrize(("channels", "algorithm"), [(1001, "strips"), (1024, "general")])
def test_tall_means_take_strips_where_a_load_holds_few_channels(channels, algorithm):
    signal = empty(1, channels, 9000, channels_last=True)
    assert call(ng.avg_pool1d, signal, 9).planned(HOPPER).plan().algorithm == algorithm


def test_a_few_colour_images_are_split():
    image = empty(3, 3, 152, 152, channels_last=True)
    assert call(ng.adaptive_avg_pool2d, image, 1).planned(HOPPER).plan().algorithm == "general in parts"
