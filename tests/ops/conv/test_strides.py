"""Data gradients at any stride, and the weight gradient of a few channels, against the specification."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import numba_gems as ng
from numba_gems.ops.conv import plan as conv_plan
from numba_gems.ops.conv import polyphase
from numba_gems.ops.gemm import choosing
from numba_gems.runtime import dispatch
from tests.ops.cases import GPUS, call, empty
from tests.ops.conv.test_kernels import case_of, check
from tests.strategies import arranged, layouts, small_integers

few = settings(max_examples=max(settings().max_examples // 5, 2))
MMA_DTYPES = ["float16", "bfloat16", "float32"]
FORMS = {"direct polyphase": "direct", "of columns,": "im2col", "of sub-pixels,": "implicit_gemm"}

H200 = replace(GPUS[90], bytes_per_us=4_800_000)


def named(part, count=1):
    def pick(configs):
        found = [config for config in configs if part in str(config)]
        assert found
        return found[:count]

    return pick


def kernel_names(plan):
    return [kernel.name for kernel in plan.kernels]


@st.composite
def strided_cases(draw, last_phases):
    rank = draw(st.integers(1, 3))
    longest, groups, axes = (9, 4, 2)[rank - 1], draw(st.integers(1, 2)), []
    for number in range(rank):
        is_strided = number == rank - 1
        stride, dilation = draw(st.integers(1 + is_strided, longest)), draw(st.sampled_from([1, 1, 2, 3]))
        taps = draw(st.integers(1, 2 * stride + 1))
        if is_strided and last_phases == "equal":
            taps, dilation = 2 * stride, dilation if dilation % stride else 1
        elif is_strided and last_phases == "unequal":
            stride = draw(st.sampled_from([3, 5][: 1 + (rank < 3)]))
            taps = stride * draw(st.integers(1, 2)) + draw(st.integers(1, stride - 1))
            dilation = min(dilation, 2)
        span = (taps - 1) * dilation + 1
        padding = draw(st.integers(0, span - 1)), draw(st.integers(0, 2))
        axes.append((span - padding[0] + draw(st.integers(0, 2 * stride)), taps, stride, padding, dilation))
    sizes, taps, stride, padding, dilation = zip(*axes, strict=True)
    channels, outs = draw(st.sampled_from([1, 2, 3, 8][: 5 - rank])), draw(st.integers(1, 3))
    image, weight = (draw(st.integers(1, 2)), groups * channels, *sizes), (groups * outs, channels, *taps)
    dtype = draw(st.sampled_from(["float16", "float32", "float64"]))
    window = {"stride": stride, "padding": list(padding), "dilation": dilation, "groups": groups}
    return case_of(image, weight, dtype, draw(layouts), **window)


@pytest.mark.parametrize("form", FORMS)
@few
@given(st.data(), layouts, st.sampled_from(["plain", "bias", "residual"]))
def test_one_gather_finishes_a_data_gradient(kernels, form, data, out_layout, epilogue):
    case = data.draw(strided_cases("equal" if "sub-pixels" in form else "any"))
    case.output = arranged(case.output, "contiguous")
    case.output.flat[data.draw(st.integers(0, case.output.size - 1))] = np.nan
    options = {"algorithm": FORMS[form], "out": arranged(np.full(case.image.shape, 99, case.image.dtype), out_layout)}
    if epilogue != "plain":
        residual = (
            case.image
            if epilogue == "residual"
            else case.image[(slice(1), slice(None), *[slice(1)] * 3)[: case.image.ndim]]
        )
        options |= {"residual": residual, "alpha": 2.0, "beta": 0.5, "activation": "relu"}
    (plan,) = check(kernels, case, "image", named(form), **options)
    assert kernel_names(plan)[-1] == "gather_phases"
    assert len(plan.kernels) <= (1 if "direct" in form else 4)


@few
@given(st.data(), layouts, st.booleans())
def test_unequal_phases_take_two_products_along_each_axis(kernels, data, out_layout, has_residual):
    case = data.draw(strided_cases("unequal"))
    case.output = arranged(case.output, "contiguous")
    case.output.flat[data.draw(st.integers(0, case.output.size - 1))] = np.nan
    options = {"out": arranged(np.full(case.image.shape, 99, case.image.dtype), out_layout)}
    options |= {"residual": case.image, "activation": "relu"} if has_residual else {}
    with mock.patch.multiple(conv_plan, _WORTH_A_GEMM_US=1e-9, _WORTH_TUNING=1e9):
        (plan,) = check(kernels, case, "image", named("in parts"), **options)
    products = sum(name.startswith("gemm") for name in kernel_names(plan))
    assert 2 <= products <= 2 ** (case.image.ndim - 2)


def test_unequal_phases_are_summed_where_the_columns_would_be_sixteen_times_the_result():
    arrays = (empty(*shape, channels_last=True) for shape in [(200, 12, 2, 2, 2), (12, 900, 6, 6, 6)])
    assert call(ng.conv_transpose3d, *arrays, None, 4, 2).planned(H200).plan().config.form == "sub-pixels in parts"


def test_parts_are_not_planned_again_for_each_of_many_pieces():
    arrays = (empty(*shape, channels_last=True) for shape in [(200, 12, 2, 2, 2), (12, 900, 6, 6, 6)])
    options = call(ng.conv_transpose3d, *arrays, None, 4, 2, workspace_limit=2**25).planned(H200).plan().options
    assert not any("in parts" in str(option.config) for option in options)


@pytest.mark.parametrize("form", ["of columns by images", "of sub-pixels"])
def test_interleaved_columns_take_the_bias_and_the_type_of_the_result(kernels, form):
    taps, padding = (2, 0) if "images" in form else (4, 1)
    case = case_of((2, 4, 4, 8), (8, 4, taps, taps), layout="contiguous", stride=2, padding=padding)
    options = {"algorithm": "implicit_gemm", "activation": "relu"}
    (with_bias,) = check(
        kernels, case, "image", named(form), **options, residual=small_integers(0, (4, 1, 1), "float16")
    )
    (with_residual,) = check(kernels, case, "image", named(form), **options, residual=case.image)
    assert with_bias.workspace_bytes < with_residual.workspace_bytes


@pytest.mark.parametrize("form", ["of columns,", "of sub-pixels"])
def test_columns_go_in_pieces_within_the_workspace_limit(kernels, form):
    case = case_of((1, 2, 160), (2, 2, 10), "float32", "contiguous", stride=5, padding=3)
    options = {"algorithm": "implicit_gemm", "workspace_limit": 1400, "residual": case.image}
    (plan,) = check(kernels, case, "image", named(form), **options)
    assert 0 < plan.workspace_bytes <= 1400
    assert kernel_names(plan).count("gather_phases") > 1


@pytest.mark.parametrize("form", ["direct polyphase", "of columns,"])
def test_the_gather_with_64_bit_positions_and_compensation(kernels, form):
    case = case_of((1, 2, 9, 12), (3, 2, 3, 4), "float32", stride=(2, 3), dilation=(3, 2), padding=1)
    with (
        mock.patch.multiple(polyphase, INT32_MAX=0, _LONGEST_SUM=0),
        mock.patch.dict(dispatch.prepared_calls, clear=True),
    ):
        (plan,) = check(kernels, case, "image", named(form), algorithm=FORMS[form])
    assert kernel_names(plan)[-1] == "gather_phases"


@pytest.mark.parametrize("algorithm", ["auto", "direct", "im2col", "implicit_gemm"])
@pytest.mark.parametrize(
    ("image", "weight", "stride"),
    [
        ((1, 1026, 224), (1026, 1, 1024), 256),
        ((1, 21, 16, 16), (21, 21, 64, 64), 32),
        ((1, 4, 6, 6, 6), (4, 4, 33, 33, 33), 17),
        ((1, 2, 9), (2, 2, 3_000_001), 1_000_000),
    ],
)
def test_launches_do_not_grow_with_the_stride(image, weight, stride, algorithm):
    case = call(
        getattr(ng, f"conv_transpose{len(image) - 2}d"),
        empty(*image),
        empty(*weight),
        None,
        stride,
        algorithm=algorithm,
    )
    for sm in (75, 90):
        assert len(case.planned(GPUS[sm]).plan().launches) <= 4


@pytest.mark.parametrize("algorithm", ["im2col", "implicit_gemm"])
def test_thousands_of_phases_without_a_workspace_are_gathered(algorithm):
    arrays = empty(1, 4, 6, 6, 6), empty(4, 4, 33, 33, 33)
    case = call(ng.conv_transpose3d, *arrays, None, 17, algorithm=algorithm, workspace_limit=0)
    assert [launch.kernel.name for launch in case.planned(GPUS[90]).plan().launches] == ["gather_phases"]


def test_patches_are_not_unfolded_in_thousands_of_pieces():
    case = call(ng.conv2d, empty(32, 64, 56, 56), empty(64, 64, 3, 3), algorithm="im2col", workspace_limit=100_000)
    program = case.planned(GPUS[90]).plan()
    assert (program.algorithm, program.workspace_bytes <= 100_000, len(program.launches) <= 4) == (
        "implicit_gemm",
        True,
        True,
    )


def test_padded_phases_are_not_unfolded_in_thousands_of_pieces():
    arguments = (64, 64, 56, 56), empty(64, 64, 3, 3), empty(64, 64, 14, 14), 4, 1
    program = call(ng.conv2d_input, *arguments, algorithm="im2col", workspace_limit=2**14).planned(GPUS[90]).plan()
    assert program.algorithm == "implicit_gemm"
    assert len(program.launches) < 64


def test_pieces_of_one_shape_rank_their_configs_once():
    case = call(ng.conv1d, empty(64, 16, 500), empty(16, 16, 9), algorithm="im2col", workspace_limit=200_000)
    with mock.patch.object(choosing, "ranked", wraps=choosing.ranked) as ranked:
        launches = case.planned(GPUS[90]).plan().launches
    assert len(launches) >= 128
    assert sum(limits.like is None for (_, _, limits), _ in ranked.call_args_list) <= 2


def test_unfolded_pieces_of_one_shape_are_estimated_once():
    case = call(ng.conv1d, empty(64, 16, 504), empty(24, 16, 9), algorithm="im2col", workspace_limit=200_000)
    with mock.patch.object(choosing, "_options", wraps=choosing._options) as estimated:
        launches = case.planned(GPUS[90]).plan().launches
    assert len(launches) >= 128
    assert estimated.call_count < len(launches) // 2


@pytest.mark.gpu
@few
@given(
    st.integers(1, 3),
    st.integers(1, 4),
    st.sampled_from([(1, 3), (1, 16), (2, 8), (1, 72)]),
    st.sampled_from(MMA_DTYPES),
    st.data(),
)
def test_the_weight_gradient_of_few_channels_on_the_tensor_cores(on_gpu, rank, channels, filters, dtype, data):
    (groups, outs), each_axis = filters, st.lists(st.integers(1, 2), min_size=rank, max_size=rank)
    sizes, taps = (3, 5, data.draw(st.integers(7, 35)))[-rank:], (2, 2, data.draw(st.integers(1, 4)))[-rank:]
    window = {name: data.draw(each_axis) for name in ("stride", "padding", "dilation")}
    case = case_of(
        (1, groups * channels, *sizes), (groups * outs, channels, *taps), dtype, "contiguous", groups=groups, **window
    )
    case.image[..., 0, -1] = np.nan
    case.image, case.output = (arranged(array, data.draw(layouts)) for array in (case.image, case.output))
    (plan,) = check(on_gpu, case, "weight", named("mma"), algorithm="direct", precision="tf32", residual=case.weight)
    assert kernel_names(plan) == ["correlate_few_channels", "sum_parts"]


@pytest.mark.parametrize(
    ("image", "weight", "options"),
    [
        ((1, 3, 3, 23), (16, 3, 2, 2), {"stride": (1, 2)}),
        ((1, 1, 2, 1, 10), (3, 1, 2, 1, 3), {"stride": 2, "dtype": "bfloat16", "layout": "contiguous"}),
        ((1, 2, 13), (16, 1, 2), {"dilation": 2, "groups": 2, "dtype": "float32"}),
    ],
)
def test_a_nan_beyond_the_last_window_of_a_tap_stays_out_of_its_gradient(kernels, image, weight, options):
    case = case_of(image, weight, **options)
    case.image[..., 0, -1] = np.nan
    (plan,) = check(kernels, case, "weight", named("mma"), algorithm="direct", precision="tf32", split_k=2)
    assert kernel_names(plan) == ["correlate_few_channels", "sum_parts"]


def check_rows(backend, case, **options):
    case.output = arranged(case.output, "contiguous") if not case.output.flags.writeable else case.output
    case.output[(-1,) * case.output.ndim] = np.nan
    options |= {"algorithm": "direct", "precision": "tf32", "residual": case.image, "activation": "relu"}
    plans = check(backend, case, "image", named("by rows", 1 if backend.name == "simulator" else 2), **options)
    assert {kernel_names(plan)[-1] for plan in plans} == {"fold_few_channels"}


@pytest.mark.gpu
@few
@given(st.integers(1, 3), st.integers(1, 4), st.sampled_from([3, 8, 40]), st.sampled_from(MMA_DTYPES), st.data())
def test_the_data_gradient_of_few_channels_on_the_tensor_cores(on_gpu, rank, channels, outs, dtype, data):
    sizes, taps = (4, 7, data.draw(st.integers(25, 150)))[-rank:], (2, 3, data.draw(st.integers(1, 8)))[-rank:]
    each_axis = st.lists(st.integers(1, 3), min_size=rank, max_size=rank)
    window = {name: data.draw(each_axis) for name in ("stride", "padding", "dilation")}
    case = case_of((2, channels, *sizes), (outs, channels, *taps), dtype, data.draw(layouts), **window)
    check_rows(on_gpu, case, out=arranged(np.full(case.image.shape, 99, case.image.dtype), data.draw(layouts)))


@pytest.mark.parametrize(
    ("image", "weight", "options"),
    [
        ((1, 3, 2, 9), (8, 3, 3, 3), {"stride": 2, "padding": 1}),
        ((1, 1, 70), (3, 1, 3), {"dilation": 2, "dtype": "float32", "layout": "contiguous"}),
    ],
)
def test_a_warp_folds_the_columns_of_its_row(kernels, image, weight, options):
    check_rows(kernels, case_of(image, weight, **options))


@pytest.mark.gpu
@pytest.mark.parametrize("layout", ["channels_last", "contiguous"])
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_both_gradients_of_a_first_layer(on_gpu, dtype, layout):
    case = case_of((3, 3, 40, 72), (64, 3, 7, 7), dtype, layout, stride=2, padding=3)
    check(on_gpu, case, "weight", named("direct mma", 2), precision="tf32")
    check(on_gpu, case, "image", named("of columns"), algorithm="implicit_gemm", precision="tf32")
    check(on_gpu, case, "image", named("by rows", 2), precision="tf32")


def test_25_phases_beat_columns_that_are_mostly_cropped():
    case = call(ng.conv_transpose2d, empty(100, 6, 3, 93), empty(6, 83, 14, 14), None, 5, 6)
    assert case.planned(GPUS[90]).plan().config.form == "patches"


def test_columns_whose_gather_would_jump_between_taps_give_way():
    arguments = empty(25, 392, 31, 2), empty(392, 28, 32, 3), None, 1, (15, 0), 0, 14, (2, 1)
    assert call(ng.conv_transpose2d, *arguments).planned(H200).plan().config.form == "patches"


@pytest.mark.parametrize(
    ("image", "weight", "stride", "form"),
    [
        ((100, 500, 18, 11), (48, 500, 11, 11), 7, "columns by windows"),
        ((4, 200, 20, 66), (96, 200, 19, 65), 1, "columns by windows"),
        ((8, 4, 200, 200), (900, 4, 7, 7), 3, "columns"),
    ],
)
def test_the_columns_lie_as_neighbouring_pixels_read_them(image, weight, stride, form):
    windows = ((size - taps) // stride + 1 for size, taps in zip(image[2:], weight[2:], strict=True))
    arrays = (empty(*shape, dtype="float32") for shape in (weight, (image[0], weight[0], *windows)))
    chosen = call(ng.conv2d_input, image, *arrays, stride, precision="tf32").planned(H200).plan().config
    assert chosen.form.removesuffix(" by images") == form


@pytest.mark.parametrize("form", ["of columns by windows", "of sub-pixels by windows"])
def test_the_taps_of_a_window_can_lie_together_in_the_columns(kernels, form):
    case = case_of((2, 6, 5, 19), (4, 3, 3, 6), "float32", "contiguous", stride=(2, 3), padding=1, groups=2)
    with mock.patch.object(polyphase.Gather, "of_columns", wraps=polyphase.Gather.of_columns) as gather:
        check(kernels, case, "image", named(form), algorithm="im2col", residual=case.image)
    *_, tap_step, _ = gather.call_args.args[1].element_strides
    assert tap_step == 1
