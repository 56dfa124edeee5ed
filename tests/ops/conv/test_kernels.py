"""The convolution kernels against the specification, exactly."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import numba_gems as ng
from numba_gems.ops.conv import direct, direct_problem
from numba_gems.runtime import dispatch
from tests import oracle
from tests.backends import assert_equal, assert_gaps_untouched, configs_of
from tests.ops.cases import HOPPER, call
from tests.strategies import ACTIVATIONS, ConvCase, arranged, conv_cases, layouts, small_integers

PASSES, ALGORITHMS = ["output", "image", "weight"], ["direct", "im2col", "implicit_gemm"]
few = settings(max_examples=max(settings().max_examples // 3, 2))  # each takes seconds to simulate or compile


def case_of(image, weight, dtype="float16", layout="channels_last", **window):
    arrays = [arranged(small_integers(i, shape, dtype, 1), layout) for i, shape in enumerate((image, weight))]
    shape = getattr(oracle, f"conv{len(weight) - 2}d")(*arrays, **window).shape
    return ConvCase(*arrays, arranged(small_integers(2, shape, dtype, 1), layout), window, 0)


def check(kernels, case, computes, pick=lambda configs: configs[:1], **options):
    """Runs the configs that `pick` takes from the candidates, and returns their plans."""
    name, arguments = case.call(computes)
    options |= case.window
    expected, function, plans = getattr(oracle, name)(*arguments, **options), getattr(ng, name), []
    for config in pick(configs_of(kernels, function, *arguments, **options) or [None]):
        result = kernels.call(function, *arguments, **options, config=config)
        assert_equal(result, expected)
        if "out" in options:
            assert_gaps_untouched(result)
        plans.append(kernels.explain(function, *arguments, **options, config=config))
    return plans


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("computes", PASSES)
@few
@given(
    conv_cases(),
    st.sampled_from(ACTIVATIONS),
    st.none() | layouts,
    st.none() | layouts,
    st.booleans(),
    st.integers(0, 99),
)
def test_against_reference(
    kernels, computes, algorithm, case, activation, residual_layout, out_layout, has_bias, choice
):
    like = getattr(case, computes)
    options = {"algorithm": algorithm, "activation": activation, "beta": 0.5, "precision": ["ieee", "tf32"][choice % 2]}
    if residual_layout:
        options["residual"] = arranged(small_integers(case.seed, like.shape, like.dtype.name), residual_layout)
    if has_bias and computes == "output":
        options["bias"] = small_integers(case.seed, like.shape[1], "float32")
    name, arguments = case.call(computes)
    expected, function = getattr(oracle, name)(*arguments, **options, **case.window), getattr(ng, name)
    options |= case.window | ({"out": arranged(np.full_like(expected, 99), out_layout)} if out_layout else {})
    configs = configs_of(kernels, function, *arguments, **options) or [None]
    result = kernels.call(function, *arguments, **options, config=configs[choice % len(configs)])
    assert_equal(result, expected)
    assert all(config is None or config.algorithm == algorithm for config in configs)
    if out_layout:
        assert_gaps_untouched(result)


@pytest.mark.parametrize("layout", ["channels_last", "contiguous"])
@pytest.mark.parametrize("computes", PASSES)
@pytest.mark.parametrize(("weight", "groups", "stride"), [((8, 1, 3, 3), 8, 2), ((8, 4, 3, 3), 2, 1)])
def test_every_direct_candidate(kernels, weight, groups, stride, computes, layout):
    case = case_of((2, 8, 7, 8), weight, layout=layout, groups=groups, stride=stride, padding=1)

    def pick(configs):
        """The simulator is slow at matrix instructions, and meets that kernel below."""
        return [config for config in configs if kernels.name != "simulator" or "mma" not in str(config)]

    plans = check(kernels, case, computes, pick, algorithm="direct")
    assert computes == "weight" or {plan.workspace_bytes for plan in plans} == {0}


@pytest.mark.gpu
@pytest.mark.parametrize("computes", PASSES)
@pytest.mark.parametrize(
    ("image", "weight", "options"),
    [
        ((3, 64, 13, 11), (72, 64, 3, 3), {"padding": 1, "stride": (1, 2)}),
        ((2, 14, 9, 20), (98, 14, 2, 3), {"padding": [(0, 3), 1], "dilation": 2, "layout": "contiguous"}),
        ((2, 48, 5, 6, 7), (32, 24, 3, 1, 2), {"padding": 1, "groups": 2, "dtype": "bfloat16"}),
        ((2, 40, 300), (24, 40, 5), {"stride": 3, "dtype": "float32"}),
    ],
)
def test_one_candidate_of_each_kind(on_gpu, image, weight, options, computes):
    def pick(configs):
        return {config.kind: config for config in configs[::-1]}.values()

    plans = check(
        on_gpu, case_of(image, weight, **options), computes, pick, algorithm="implicit_gemm", precision="tf32"
    )
    assert any("mma" in kernel.ptx for plan in plans for kernel in plan.kernels)


@pytest.mark.parametrize("computes", PASSES)
def test_im2col_goes_in_chunks_within_one_image(kernels, computes):
    case = case_of((1, 4, 12, 12), (4, 4, 3, 3), "float32", padding=1)
    (plan,) = check(kernels, case, computes, algorithm="im2col", workspace_limit=8000, activation="relu")
    assert 0 < plan.workspace_bytes <= 8000
    assert [kernel.name for kernel in plan.kernels].count("unfold_windows") > 2


@pytest.mark.parametrize("gradient_layout", ["contiguous", "sliced", "reversed", "broadcast"])
@pytest.mark.parametrize(("dtype", "groups"), [("float16", 1), ("float32", 2)])
def test_a_weight_gradient_by_planes_joins_odd_ones_and_copies_no_patches(kernels, dtype, groups, gradient_layout):
    case = case_of((3, 6, 5, 3), (4, 6 // groups, 3, 2), dtype, "contiguous", padding=(1, (1, 0)), groups=groups)
    case.output = arranged(case.output, gradient_layout)

    def pick(configs):
        return {c.config.loop: c for c in configs[::-1] if c.config.by_planes and not any(c.config.copies)}.values()

    options = {"residual": case.weight, "out": arranged(case.weight, "contiguous"), "precision": "tf32"}
    plans = check(kernels, case, "weight", pick, algorithm="im2col", **options)
    assert plans
    assert gradient_layout == "broadcast" or {plan.padding["grad_output"][-1] for plan in plans} == {48}


@pytest.mark.parametrize("algorithm", ["auto", "direct", "implicit_gemm"])
@pytest.mark.parametrize("computes", PASSES)
def test_no_workspace_at_all(kernels, computes, algorithm):
    case = case_of((2, 3, 6, 6), (5, 3, 3, 3), layout="contiguous", stride=2)
    assert check(kernels, case, computes, algorithm=algorithm, workspace_limit=0)[0].workspace_bytes == 0


@pytest.mark.parametrize("computes", PASSES)
def test_direct_with_64_bit_positions_and_weights_in_rounds(kernels, computes):
    case = case_of((1, 6, 5, 5), (6, 6, 3, 3), "float32", "contiguous", stride=2, padding=1)
    with (
        mock.patch.object(direct_problem, "INT32_MAX", 0),
        mock.patch.object(direct, "_WEIGHT_BYTES", 64),
        mock.patch.dict(dispatch.prepared_calls, clear=True),
    ):
        check(kernels, case, computes, algorithm="direct")


@pytest.mark.parametrize("computes", PASSES)
def test_same_padding_covers_a_dilated_filter(kernels, computes):
    check(kernels, case_of((1, 2, 5, 6), (2, 2, 2, 3), "float32", stride=(1, 2), padding="same", dilation=3), computes)


def test_a_1x1_filter_is_a_plain_product_and_blocks_are_one(kernels):
    (plan,) = check(kernels, case_of((2, 8, 4, 4), (8, 8, 1, 1)), "output", algorithm="implicit_gemm")
    assert plan.config.form == "pixels"
    (plan,) = check(kernels, case_of((2, 3, 8, 8), (8, 3, 4, 4), stride=4), "image", algorithm="implicit_gemm")
    assert plan.config.form == "blocks"


@few
@given(conv_cases(["float64"]))
def test_the_passes_are_adjoint(kernels, case):
    calls = {computes: case.call(computes) for computes in PASSES}
    results = {computes: kernels.call(getattr(ng, name), *a, **case.window) for computes, (name, a) in calls.items()}
    assert len({np.vdot(result, getattr(case, computes)) for computes, result in results.items()}) == 1


@few
@given(conv_cases(like_torch=True), st.booleans(), st.lists(st.booleans(), min_size=3, max_size=3))
def test_convolution_backward(kernels, case, transposed, mask):
    stride, padding, dilation, groups = case.window.values()
    gradient, input = (case.image, case.output) if transposed else (case.output, case.image)
    axes = zip(case.image.shape[2:], case.weight.shape[2:], stride, padding, dilation, strict=True)
    extras = [(size + 2 * pad - (taps - 1) * spread - 1) % step for size, taps, step, pad, spread in axes]
    arguments = gradient, input, case.weight, None, stride, padding, dilation, transposed, extras, groups, mask
    results = kernels.call(ng.convolution_backward, *arguments)
    assert [result is not None for result in results] == mask
    for result, expected in zip(results, oracle.convolution_backward(*arguments), strict=True):
        if expected is not None:
            assert_equal(result, expected)


@few
@given(conv_cases(["float16", "float64", "uint8"]).filter(lambda case: case.image.ndim == 4), layouts)
def test_unfold_and_fold(kernels, case, layout):
    window = {"kernel_size": case.weight.shape[2:], **case.window}
    del window["groups"]
    columns = arranged(oracle.unfold(case.image, **window), layout)
    assert_equal(kernels.call(ng.unfold, case.image, **window, out=arranged(np.ones_like(columns), layout)), columns)
    sizes = case.image.shape[2:]
    assert_equal(kernels.call(ng.fold, columns, sizes, **window), oracle.fold(columns, sizes, **window))


@pytest.mark.parametrize("layout", ["channels_last", "contiguous"])
@pytest.mark.parametrize("computes", ["output", "weight"])
def test_windows_with_long_rows_are_unfolded_along_them(kernels, computes, layout):
    case = case_of((2, 3, 4, 34), (5, 3, 2, 17), layout=layout, stride=(2, 17), padding=(1, 0))
    (plan,) = check(kernels, case, computes, algorithm="im2col")
    assert plan.padding["patches"] == (2 * 3 * 2, 104)


@pytest.mark.parametrize("computes", ["output", "weight"])
@pytest.mark.parametrize("taps", [(1, 20), (2, 18)], ids=str)
def test_long_rows_are_stored_in_vectors_of_taps(kernels, computes, taps):
    case = case_of((2, 3, 4, 75), (5, 3, *taps), layout="contiguous", stride=(2, 17), padding=(1, 5), dilation=(2, 1))
    name, arguments = case.call(computes)
    planned = call(getattr(ng, name), *arguments, **case.window, algorithm="im2col").planned(HOPPER)
    configs = [option.config for option in planned.plan().options]
    config = next(each for each in configs if computes == "output" or each.config.by_planes)
    assert planned.plan(config).launches[0].kernel.config.windows == 4
    by_planes = config.config.by_planes
    check(
        kernels, case, computes, lambda all: [c for c in all if c.config.by_planes == by_planes][:1], algorithm="im2col"
    )


@pytest.mark.parametrize(("stride", "windows"), [(1, 4), (3, 2), (20, 1)])
def test_a_thread_takes_fewer_windows_that_lie_apart(kernels, stride, windows):
    image, window = small_integers(0, (1, 2, 3, 7 * stride + 2), "float32"), {"kernel_size": 2, "stride": (1, stride)}
    assert call(ng.unfold, image, **window).planned(HOPPER).plan().launches[0].kernel.config.windows == windows
    assert_equal(kernels.call(ng.unfold, image, **window), oracle.unfold(image, **window))


@pytest.mark.parametrize(
    ("image", "weight", "layout", "window"),
    [
        ((2, 3, 200), (3, 1, 23), "contiguous", {"stride": 23, "padding": 11, "groups": 3}),
        ((2, 1, 90), (2, 1, 19), "reversed", {"stride": 4, "padding": 20, "dilation": 2}),
        ((3, 4, 61), (3, 4, 9), "channels_last", {"stride": 5, "padding": 6}),
    ],
)
def test_the_thin_kernel_reads_the_windows_of_a_signal_in_place(kernels, image, weight, layout, window):
    case = case_of(image, weight, "float32", layout, **window)
    case.image[0, 0, -1] = case.image[1, 0, 0] = np.nan

    def thin(configs):
        return [each for each in configs if each.config.loop == "thin"][:2]

    plans = check(kernels, case, "output", thin, algorithm="implicit_gemm", split_k=1)
    assert {tuple(kernel.name for kernel in plan.kernels) for plan in plans} == {("gemm_thin",)}


@pytest.mark.parametrize(("size", "interleaves"), [(7, True), (11, False)])
def test_threads_share_the_taps_of_few_windows(kernels, size, interleaves):
    image, window = small_integers(0, (2, 3, size, 14 if size > 7 else 8), "float32"), {"kernel_size": 7}
    (launch,) = call(ng.unfold, image, **window).planned(HOPPER).plan().launches
    assert (launch.arguments[-1].each, launch.arguments[-1].step > 1) == (5, interleaves)
    columns = oracle.unfold(image, **window)
    assert_equal(kernels.call(ng.unfold, image, **window), columns)
    sizes = image.shape[2:]
    assert_equal(kernels.call(ng.fold, columns, sizes, **window), oracle.fold(columns, sizes, **window))


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_split_weight_gradient_gives_the_same_bits_every_time(on_gpu, algorithm):
    image, gradient = map(on_gpu.put, np.random.default_rng(0).normal(size=(2, 16, 8, 32, 32)).astype(np.float32))
    arguments, options = (image, (8, 8, 3, 3), gradient, 1, 1), {"algorithm": algorithm}
    assert ng.explain(ng.conv2d_weight, *arguments, **options).kernels[-1].name == "sum_parts"
    assert len({on_gpu.call(ng.conv2d_weight, *arguments, **options).tobytes() for _ in range(100)}) == 1


@pytest.mark.parametrize("layout", ["channels_last", "contiguous"])
@pytest.mark.parametrize(("channels", "outs", "stride"), [(1, 8, 1), (3, 40, 2), (4, 12, 1)])
def test_few_channels_reach_the_tensor_cores_and_a_nan_stays_in_its_windows(kernels, channels, outs, stride, layout):
    case = case_of((1, channels, 6, 20), (outs, channels, 3, 3), layout=layout, stride=stride, padding=1)
    case.image[0, 0, 2, 4] = np.nan

    def pick(configs):
        return [config for config in configs if "mma" in str(config)][:2]

    plans = check(kernels, case, "output", pick, algorithm="direct", bias=small_integers(0, outs, "float16"))
    assert {kernel.name for plan in plans for kernel in plan.kernels} == {"convolve_few_channels"}


@pytest.mark.parametrize("width", [5, 8])
def test_a_strided_channels_first_gradient_is_transposed_into_place(kernels, width):
    case = case_of((1, 16, 5, width), (8, 16, 2, 1), layout="contiguous", stride=2)
    options = {"residual": case.image, "out": arranged(case.image, "misaligned" if width == 5 else "contiguous")}

    def pick(configs):
        return [config for config in configs if config.form in ("pixels", "images", "patches")][:1]

    (plan,) = check(kernels, case, "image", pick, algorithm="implicit_gemm", **options)
    assert plan.kernels[-1].name == "copy_padded"


def test_a_small_bias_gradient_takes_one_launch(kernels):
    image, weight = np.zeros((171, 1, 2, 1), "float32"), np.zeros((2, 1, 1, 1), "float32")
    gradient = small_integers(0, (171, 2, 2, 1), "float32")
    arguments = gradient, image, weight, [2], 1, 0, 1, False, 0, 1, [False, False, True]
    assert len(kernels.explain(ng.convolution_backward, *arguments).kernels) == 1
    assert_equal(kernels.call(ng.convolution_backward, *arguments)[2], gradient.sum((0, 2, 3)))


@pytest.mark.parametrize("computes", PASSES)
@pytest.mark.parametrize(
    ("channels", "groups", "dtype", "layout"),
    [
        (7, 1, "float16", "contiguous"),
        (6, 2, "bfloat16", "channels_last"),
        (9, 1, "float32", "sliced"),
        (5, 2, "float64", "contiguous"),
    ],
)
def test_channels_of_zero_that_fill_a_vector_change_no_result(kernels, channels, groups, dtype, layout, computes):
    shapes = (2, groups * channels, 5, 6), (groups * channels, channels, 2, 3)
    case = case_of(*shapes, dtype, layout, groups=groups, padding=(0, 1))
    case.image[0, 0, 2, 2] = case.output[1, -1, 1, 3] = np.nan
    like = getattr(case, computes)

    def pick(configs):
        return {c.config.swapped: c for c in configs[::-1] if "vectors" in c.config.copies}.values()

    assert check(kernels, case, computes, pick, algorithm="implicit_gemm", residual=np.ones_like(like))


@pytest.mark.parametrize("residual_layout", ["contiguous", "sliced", "reversed"])
@pytest.mark.parametrize(
    ("computes", "kind"),
    [
        ("output", "direct 1x"),
        ("output", "direct mma"),
        ("image", "polyphase"),
        ("image", "by rows"),
        ("image", "columns,"),
    ],
)
def test_a_residual_in_another_layout_than_three_channels_last(kernels, computes, kind, residual_layout):
    case = case_of((1, 3, 5, 9), (3, 3, 3, 3), stride=2)
    like = getattr(case, computes)

    def pick(configs):
        return [config for config in configs if kind in str(config)][:2]

    residual = arranged(np.arange(like.size, dtype=like.dtype).reshape(like.shape), residual_layout)
    assert check(kernels, case, computes, pick, algorithm="im2col" if "," in kind else "direct", residual=residual)
