"""Products and convolutions on which the plainest plan is slow, although it moves and multiplies no more."""

import pytest

import numba_gems as ng
from tests.ops.cases import HOPPER, call, empty


def planned(function, *arguments, **options):
    return call(function, *arguments, **options).planned(HOPPER).plan()


def test_a_narrow_operand_that_every_block_loads_is_offered_transposed_and_ranks_higher_so():
    options = planned(ng.mm, empty(8000, 4000), empty(4000, 16), split_k=1).options
    names = [str(option.config) for option in options]
    assert names.index("wgmma 64x32x64 in 64x32, right by depth") < names.index("wgmma 64x32x64 in 64x32")


def test_a_stem_stores_whole_sectors_of_channels():
    image, weight = (empty(*shape, dtype="float32", channels_last=True) for shape in [(48, 3, 200, 200), (64, 3, 7, 7)])
    (launch,) = planned(ng.conv2d, image, weight, None, 2, 3, algorithm="direct").launches
    assert launch.kernel.config.tile.other.channels == 4


def test_a_long_filter_with_a_short_stride_is_unfolded_along_its_taps():
    plan = planned(ng.conv1d_weight, empty(3, 300, 2000), (90, 300, 400), empty(3, 90, 267), 6, algorithm="im2col")
    assert plan.padding["patches"][0] == 3 * 267
    assert plan.launches[0].kernel.config.windows == 4


def test_a_channels_first_weight_gradient_does_not_add_a_few_partial_sums_transposed():
    arguments = empty(64, 320, 17, 17), (192, 320, 3, 3), empty(64, 192, 17, 17)
    chosen = planned(ng.conv2d_weight, *arguments, padding=1).config.config
    assert chosen.splits > 1
    assert not chosen.swapped


def test_hundreds_of_blocks_do_not_gather_the_same_short_rows():
    arguments = empty(6, 392, 168, 16, channels_last=True), (18, 392, 7, 7), empty(6, 18, 54, 4, channels_last=True)
    assert planned(ng.conv2d_weight, *arguments, 3).config.config.copies == ("", "")


@pytest.mark.parametrize("computes_weight", [False, True])
def test_a_long_filter_does_not_gather_seven_channels_one_by_one(computes_weight):
    image, weight = empty(32, 7, 3000), empty(16, 7, 500)
    arguments = (
        (ng.conv1d_weight, image, weight.shape, empty(32, 16, 2501)) if computes_weight else (ng.conv1d, image, weight)
    )
    loop = planned(*arguments).launches[1].kernel.config
    assert [side.vector for side in (loop.left, loop.right) if side.rank] == [8]


def test_a_stem_does_not_multiply_a_fourth_channel_of_zero():
    image, weight = (empty(*shape, dtype="float32", channels_last=True) for shape in [(40, 3, 200, 200), (64, 3, 7, 7)])
    plan = planned(ng.conv2d, image, weight, None, 2, 3, precision="tf32")
    assert any("vectors" in str(option.config) for option in plan.options)
    assert plan.config.config.copies == ("", "")
