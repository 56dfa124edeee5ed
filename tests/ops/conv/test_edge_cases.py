"""Values that convolutions elsewhere have got wrong, layouts, and errors."""

import numpy as np
import pytest

import numba_gems as ng
from numba_gems.ops.conv.direct_weight import DirectWeightConfig
from tests import fake_cupy
from tests.backends import assert_equal, configs_of
from tests.fake_driver import on_fake_driver
from tests.ops.cases import GPUS, call, empty
from tests.ops.conv.test_kernels import case_of, check
from tests.strategies import arranged, small_integers

every_algorithm = pytest.mark.parametrize("algorithm", ["direct", "im2col", "implicit_gemm"])
SIXTEEN = np.arange(16.0).reshape(2, 4, 2)
IMAGE, WEIGHT, OUTPUT = np.ones((2, 4, 5, 5)), np.ones((6, 4, 3, 3)), np.ones((2, 6, 3, 3))


def signal(*values):
    return np.array([[values]], float)


@every_algorithm
@pytest.mark.parametrize(
    ("function", "arguments", "options", "expected"),
    [
        (ng.conv1d, (signal(*range(7)), signal(1, 10, 100)), {"dilation": 3}, [630]),
        (ng.conv1d, (signal(1, 2, 3, 4), signal(1, 10)), {"padding": "same"}, [21, 32, 43, 4]),
        (ng.conv1d, (signal(1, 2, 3, 4, 5), signal(1, 10)), {"padding": "same", "stride": 2}, [21, 43, 5]),
        (ng.conv1d, (signal(2), signal(1, 10, 100)), {"padding": 1}, [20]),
        (ng.conv1d_input, ((1, 1, 6), signal(1, 10), signal(1, 2)), {"stride": 3}, [1, 10, 0, 2, 20, 0]),
        (ng.conv1d_input, ((1, 1, 2), signal(3), signal(1, 2)), {"stride": 4, "padding": [(1, 2)]}, [0, 0]),
        (ng.conv1d_weight, (SIXTEEN, (4, 2, 1), SIXTEEN), {"groups": 2}, [146, 182, 182, 234, 354, 422, 422, 506]),
        (ng.conv1d_weight, (signal(1, 2, np.nan), (1, 1, 2), signal(3)), {"stride": 2}, [3, 6]),
        (ng.conv1d, (signal(1, 2)[:, :0], signal(1)[:, :0], np.array([7.0])), {}, [7, 7]),
    ],
)
def test_values(anywhere, algorithm, function, arguments, options, expected):
    assert anywhere.call(function, *arguments, **options, algorithm=algorithm).ravel().tolist() == expected


def test_an_empty_batch(anywhere):
    assert anywhere.call(ng.conv2d, IMAGE[:0], WEIGHT).shape == (0, 6, 3, 3)
    results = anywhere.call(
        ng.convolution_backward, OUTPUT[:0], IMAGE[:0], WEIGHT, [6], 1, 0, 1, False, 0, 1, [True] * 3
    )
    for result, expected in zip(results, (IMAGE[:0], 0 * WEIGHT, np.zeros(6)), strict=True):
        assert_equal(result, expected)


@every_algorithm
def test_a_weight_gradient_accumulates_in_place(anywhere, algorithm):
    total = anywhere.put(WEIGHT.copy())
    result = anywhere.call(
        ng.conv2d_weight, IMAGE, WEIGHT.shape, OUTPUT, residual=total, out=total, algorithm=algorithm
    )
    assert_equal(result, 19 * WEIGHT)


@every_algorithm
def test_a_uint8_image_meets_a_float32_filter(anywhere, algorithm):
    if "torch" in anywhere.name:
        pytest.skip("tensors do not promote")
    image, weight = np.full((5, 5, 3), 200, np.uint8), np.ones((2, 3, 3, 3), np.float32)
    result = anywhere.call(ng.conv2d, image, weight, data_format="channels_last", algorithm=algorithm)
    assert_equal(result, np.full((3, 3, 2), 5400, np.float32))


@pytest.mark.parametrize(
    "layouts", [("contiguous", "contiguous"), ("channels_last", "contiguous"), ("contiguous", "channels_last")]
)
def test_the_result_is_channels_last_if_either_operand_is(anywhere, layouts):
    result = anywhere.call(ng.conv2d, *map(arranged, (IMAGE, WEIGHT), layouts))
    assert (result.strides[1] == result.itemsize) == ("channels_last" in layouts)


def test_a_weight_changed_in_place_is_seen(on_gpu):
    image, weight = (on_gpu.put(small_integers(0, shape, "float16")) for shape in [(8, 64, 32, 32), (64, 64, 3, 3)])
    options = {"algorithm": "implicit_gemm"}
    assert "weight" in ng.explain(ng.conv2d, image, weight, **options).padding
    before = on_gpu.call(ng.conv2d, image, weight, **options)
    assert before.any()
    for factor in (2, 4):
        weight *= 2
        assert_equal(on_gpu.call(ng.conv2d, image, weight, **options), factor * before)


@on_fake_driver
def test_each_call_copies_the_weight_again(gpu):
    image, weight = fake_cupy.ndarray(IMAGE.shape, "float32"), fake_cupy.ndarray(WEIGHT.shape, "float16")
    for _ in range(3):
        gpu.launches.clear()
        ng.conv2d(image, weight, algorithm="implicit_gemm")
        assert [weight.data.ptr in launch.addresses for launch in gpu.launches] == [True, False]


def test_nothing_is_launched_for_a_masked_gradient(kernels):
    plan = kernels.explain(
        ng.convolution_backward, OUTPUT, IMAGE, WEIGHT, [6], 1, 0, 1, False, 0, 1, [False, False, True]
    )
    assert [kernel.name for kernel in plan.kernels] == ["correlate_directly"]


def test_a_config_of_another_call_is_refused(kernels):
    config = configs_of(kernels, ng.conv2d, IMAGE, WEIGHT, algorithm="im2col")[0]
    with pytest.raises(ValueError, match="algorithm=direct"):
        kernels.call(ng.conv2d, IMAGE, WEIGHT, algorithm="direct", config=config)


@pytest.mark.parametrize(
    ("function", "arguments", "options", "error", "message"),
    [
        (ng.conv2d, (IMAGE[:, :3], WEIGHT), {}, ValueError, r"4 channels.*\(2, 3, 5, 5\).*\(6, 4, 3, 3\)"),
        (ng.conv2d, (IMAGE, WEIGHT), {"groups": 4}, ValueError, r"groups=4.*\(2, 4, 5, 5\).*\(6, 4, 3, 3\)"),
        (ng.conv2d, (IMAGE, WEIGHT), {"dilation": 3}, ValueError, r"fit.*\(2, 4, 5, 5\).*\(6, 4, 3, 3\)"),
        (ng.conv2d, (IMAGE, WEIGHT[0]), {}, ValueError, "4 axes"),
        (ng.conv2d, (IMAGE, WEIGHT, np.ones(4)), {}, ValueError, "bias"),
        (ng.conv2d, (IMAGE, WEIGHT), {"residual": IMAGE}, ValueError, "residual"),
        (ng.conv2d, (IMAGE, WEIGHT), {"padding": "full"}, ValueError, "padding"),
        (ng.conv2d, (IMAGE, WEIGHT), {"stride": 0}, ValueError, "stride"),
        (ng.conv2d, (IMAGE, WEIGHT), {"algorithm": "fft"}, ValueError, "algorithm"),
        (ng.conv2d, (IMAGE, WEIGHT), {"workspace_limit": -1}, ValueError, "workspace_limit"),
        (ng.conv2d, (IMAGE, WEIGHT), {"padding": 2**31 - 1}, ValueError, "too large"),
        (ng.conv2d, (IMAGE.astype(int), WEIGHT.astype(int)), {}, TypeError, "float"),
        (ng.conv_transpose2d, (OUTPUT, WEIGHT), {"padding": "same"}, ValueError, "padding"),
        (ng.conv_transpose2d, (OUTPUT, WEIGHT), {"output_padding": 1}, ValueError, "output_padding"),
        (ng.conv2d_input, ((2, 4, 6, 6), WEIGHT, OUTPUT), {}, ValueError, r"shape \(2, 6, 4, 4\)"),
        (ng.conv2d_weight, (IMAGE, (6, 4, 2, 2), OUTPUT), {}, ValueError, r"shape \(2, 6, 4, 4\)"),
        (
            ng.convolution_backward,
            (OUTPUT, IMAGE, WEIGHT, [5], 1, 0, 1, False, 0, 1, [True] * 3),
            {},
            ValueError,
            "bias",
        ),
        (ng.unfold, (IMAGE, 6), {}, ValueError, "kernel_size"),
        (ng.fold, (IMAGE[0], 3, 2), {}, ValueError, r"channels \* 4, 4"),
    ],
)
def test_errors(anywhere, function, arguments, options, error, message):
    with pytest.raises(error, match=message):
        anywhere.call(function, *arguments, **options)


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_a_nan_at_the_edge_reaches_only_the_taps_that_meet_it(kernels, layout):
    def overhanging(configs):
        found = [each for each in configs if isinstance(each, DirectWeightConfig) and each.shape.columns > 1]
        assert found
        return found[:1]

    case = case_of((1, 4, 6, 13), (4, 2, 3, 3), "float32", layout, groups=2, stride=(2, 1), padding=(1, 0))
    case.image[0, 1, -1, -1], case.image[0, 2, 2, -2] = np.nan, np.inf
    with np.errstate(invalid="ignore"):
        check(kernels, case, "weight", overhanging, algorithm="direct")


def test_copies_that_phases_share_keep_to_the_workspace_limit():
    """Each begins on a boundary of 256 bytes."""
    image, weight = empty(2, 1, 1, dtype="float32"), empty(1, 8, 3)
    planned = call(ng.conv_transpose1d, image, weight, None, 4, 0, 1, workspace_limit=300).planned(GPUS[80])
    assert 0 < max(planned.plan(option.config).workspace_bytes for option in planned.plan().options) <= 300


def test_no_candidate_needs_more_pieces_than_are_allowed():
    arguments = empty(4, 16, 24, 24), (16, 4, 21, 21), empty(4, 16, 12, 12), 2, 10, 1, 4
    planned = call(ng.conv2d_weight, *arguments, workspace_limit=1000).planned(GPUS[80])
    configs = {option.config.algorithm: option.config for option in reversed(planned.plan().options)}
    assert len(configs) > 1
    assert all(planned.plan(config).workspace_bytes <= 1000 for config in configs.values())
