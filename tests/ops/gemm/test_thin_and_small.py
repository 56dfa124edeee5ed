"""The kernels for GEMMs with a short side and for batches of small matrices, against the specification."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import numba_gems as ng
from tests import oracle
from tests.backends import assert_equal, assert_gaps_untouched, configs_of
from tests.ops.cases import HOPPER, call
from tests.ops.gemm.test_kernels import cut_from_nans
from tests.strategies import ACTIVATIONS, FLOATS, LAYOUTS, arranged, seeds, small_integers

_LAYOUTS = ["contiguous", "channels_last", *LAYOUTS]  # for a batch, channels-last transposes each matrix
operand_layouts, out_layouts = st.sampled_from([*_LAYOUTS, "broadcast"]), st.sampled_from(_LAYOUTS)
short, side = st.integers(1, 8), st.sampled_from([3, 8, 1, 2, 4, 6, 9, 16, 17, 24])


def shapes(*sizes):
    """Of the batch, M, N and K."""
    return st.tuples(*(st.sampled_from(size) if isinstance(size, list) else size for size in sizes))


THIN = (
    shapes([1, 3], short, [40, 1, 37], [264, 67, 20])
    | shapes([1, 2], [40, 37], short, [72, 3, 33])
    | shapes([1, 2], [20, 13], [24, 33], [1, 2, 5, 8])
    | shapes([1], [1, 3], [1, 2], [2501, 4104])
)
SMALL = shapes([5, 2], side, side, side) | shapes([70], short, short, short) | shapes([1, 2], [200, 333], short, short)
SKINNY = shapes([1, 2], [40, 3, 17, 72], [24, 5, 36, 64], [72, 33, 8, 134]) | shapes([1], [5], [8], [1100])
SHALLOW = shapes([1, 2], [40, 9, 70], [24, 9, 38, 140], [8, 3, 21])


@st.composite
def cases(draw, shapes, dtypes=FLOATS):
    (batch, m, n, k), dtype, seed = draw(shapes), draw(st.sampled_from(dtypes)), draw(seeds)
    addend = draw(st.sampled_from([(batch, m, n), (n,), (m, 1)]))
    arrays = [
        arranged(small_integers(seed + i, shape, dtype), draw(operand_layouts))
        for i, shape in enumerate([addend, (batch, m, k), (batch, k, n)])
    ]
    options = {
        "alpha": draw(st.sampled_from([1, -2])),
        "beta": draw(st.sampled_from([0, 0.5])),
        "activation": draw(st.sampled_from(ACTIVATIONS)),
        "out_dtype": draw(st.sampled_from([None, None, *FLOATS])),
    }
    return arrays, options, draw(out_layouts)


def configs_for(kernels, loop, function, *arrays, **options):
    return [config for config in configs_of(kernels, function, *arrays, **options) if config.loop == loop]


def check(kernels, loop, case, pick):
    arrays, options, out_layout = case
    expected = oracle.baddbmm(*arrays, **options)
    options = options | {"out": arranged(np.full_like(expected, 99), out_layout)}
    options["config"] = pick(configs_for(kernels, loop, ng.baddbmm, *arrays, **options))
    assert kernels.explain(ng.baddbmm, *arrays, **options).kernels[0].name == f"gemm_{loop}"
    result = kernels.call(ng.baddbmm, *arrays, **options)
    assert_equal(result, expected)
    assert_gaps_untouched(result)


@settings(max_examples=settings.default.max_examples // 3 + 1)  # its blocks are slow to simulate
@given(cases(THIN), st.data())
def test_thin_against_reference(kernels, case, data):
    check(kernels, "thin", case, lambda configs: data.draw(st.sampled_from(configs)))


@settings(max_examples=settings.default.max_examples // 3 + 1)
@given(cases(SKINNY), st.data())
def test_skinny_against_reference(kernels, case, data):
    arrays, options, out_layout = case
    case = arrays, options | {"precision": "tf32"}, out_layout
    check(kernels, "skinny", case, lambda configs: data.draw(st.sampled_from(configs)))


@settings(max_examples=settings.default.max_examples // 3 + 1)
@given(cases(SHALLOW, ["float32"]), st.data())
def test_shallow_against_reference(kernels, case, data):
    check(kernels, "shallow", case, lambda configs: data.draw(st.sampled_from(configs)))


@pytest.mark.parametrize(
    ("loop", "dtype", "k", "transposed"),
    [("skinny", "float16", 42, False), ("skinny", "bfloat16", 37, True), ("shallow", "float32", 13, True)],
)
def test_nothing_beyond_an_operand_reaches_a_sum(kernels, loop, dtype, k, transposed):
    left, right = cut_from_nans((1, 20, k), dtype, transposed), cut_from_nans((1, k, 12), dtype, not transposed)
    left[0, -1, -1] = np.nan
    check(kernels, loop, ([small_integers(0, (12,), dtype), left, right], {}, "contiguous"), lambda configs: configs[0])


@settings(max_examples=settings.default.max_examples * 2 // 3 + 1)
@given(cases(SMALL), st.data())
def test_small_against_reference(kernels, case, data):
    (_, left, right), options, out_layout = case
    if len(left) > 1 and right.strides[0] == 0:  # which would make it one tall matrix
        case = (*case[0][:2], right.copy()), options, out_layout
    check(kernels, "small", case, lambda configs: data.draw(st.sampled_from(configs)))


@pytest.mark.parametrize(
    ("dtype", "sizes", "layouts"),
    [
        ("float16", (3, 49, 17, 32), ("contiguous", "channels_last")),
        ("bfloat16", (5, 9, 23, 19), ("misaligned", "contiguous")),
        ("float16", (2, 16, 8, 18), ("channels_last", "reversed")),
    ],
)
def test_small_on_the_tensor_cores_keeps_a_nan_in_its_row(kernels, dtype, sizes, layouts):
    batch, m, n, k = sizes
    shapes = (n,), (batch, m, k), (batch, k, n)
    arrays = [
        arranged(small_integers(m, *pair), layout)
        for *pair, layout in zip(shapes, [dtype] * 3, ("sliced", *layouts), strict=True)
    ]
    arrays[1][1, -1, -1] = np.nan
    check(kernels, "small", (arrays, {}, "contiguous"), lambda configs: next(c for c in configs if c.tile.uses_mma))


def test_rows_with_an_odd_pitch_are_spread_over_the_banks(kernels):
    arrays = [small_integers(i, shape, "float16") for i, shape in enumerate([(61,), (2, 63, 31), (2, 31, 61)])]

    def spread(configs):
        planned = call(ng.baddbmm, *arrays).planned(HOPPER)
        config = next(c for c in configs if c.tile.uses_mma)
        assert planned.plan(config).launches[0].arguments[-1].row_maps[0].group == 8
        return config

    check(kernels, "small", (arrays, {}, "contiguous"), spread)


def test_a_long_dot_product_is_compensated(kernels):
    length = 2**15 if kernels.name == "simulator" else 2**22
    left, right = np.full(length, 0.1, np.float32), np.ones(length, np.float32)
    assert [kernel.name for kernel in kernels.explain(ng.matmul, left, right, split_k=1).kernels] == ["gemm_thin"]
    np.testing.assert_allclose(kernels.call(ng.matmul, left, right, split_k=1), length * np.float64(left[0]), 3e-7)


@pytest.mark.parametrize(("dtype", "transposed"), [("float16", False), ("float32", True)])
def test_aligned_rows_that_end_within_a_vector(kernels, dtype, transposed):
    left, right = cut_from_nans((1, 2, 263), dtype), cut_from_nans((1, 263, 8), dtype, not transposed)
    case = [small_integers(0, (8,), dtype), left, right], {}, "contiguous"
    check(kernels, "thin", case, lambda configs: next(config for config in configs if config.tile.chunk > 1))


@pytest.mark.parametrize(("loop", "dtype"), [("thin", "float32"), ("skinny", "float64")])
def test_a_split_sum_takes_the_epilogue_once(kernels, loop, dtype):
    k = 4099 if kernels.name == "simulator" else 1_000_003
    arrays = [small_integers(0, shape, dtype, 1) for shape in [(1, 2, 3), (1, 2, k), (1, k, 3)]]
    case = arrays, {"alpha": -2, "beta": 0.5, "activation": "relu"}, "sliced"
    check(kernels, loop, case, lambda configs: next(config for config in configs if config.splits > 1))


@pytest.mark.parametrize("loop", ["thin", "small", "skinny", "shallow"])
def test_a_convolution_of_single_pixels_with_both_terms(kernels, loop):
    shapes = (2, 3, 9, 11), (9, 3, 1, 1), (9,), (2, 9, 9, 11)
    *arrays, residual = (arranged(small_integers(0, shape, "float32"), "channels_last") for shape in shapes)
    options = {"residual": residual, "beta": -2, "algorithm": "implicit_gemm", "precision": "tf32"}
    config = next(c for c in configs_of(kernels, ng.conv2d, *arrays, **options) if c.config.loop == loop)
    assert_equal(kernels.call(ng.conv2d, *arrays, **options, config=config), oracle.conv2d(*arrays, **options))
