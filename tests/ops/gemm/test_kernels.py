"""Matrix products: the specification against torch, and the kernels against the specification."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import numba_gems as ng
from numba_gems.core.array import Array
from numba_gems.core.dtypes import DTYPES
from numba_gems.core.matrix import Matrix
from numba_gems.ops.gemm import pieces
from numba_gems.runtime import dispatch
from tests import oracle
from tests.backends import assert_equal, assert_gaps_untouched, configs_of
from tests.ops.cases import HOPPER, call
from tests.strategies import FLOATS, arranged, layouts, product_cases, small_integers


@settings(max_examples=300)
@given(product_cases(["float64"]))
def test_reference_against_torch(case):
    name, arrays, options = case
    options = {key: value for key, value in options.items() if key != "activation"}
    theirs = torch.nn.functional.linear if name == "linear" else getattr(torch, name)
    expected = theirs(*(torch.from_numpy(array.copy()) for array in arrays), **options)
    assert_equal(getattr(oracle, name)(*arrays, **options), expected.numpy())


@given(product_cases(), st.none() | st.sampled_from(FLOATS), st.none() | layouts, st.sampled_from([None, 2]), st.data())
def test_kernels_against_reference(kernels, case, out_dtype, out_layout, split_k, data):
    name, arrays, options = case
    options |= {"out_dtype": out_dtype, "split_k": split_k, "precision": data.draw(st.sampled_from(["ieee", "tf32"]))}
    expected = getattr(oracle, name)(*arrays, **options)
    if out_layout:
        options["out"] = arranged(np.zeros_like(expected), out_layout)
    config = data.draw(st.sampled_from(configs_of(kernels, getattr(ng, name), *arrays, **options) or [None]))
    result = kernels.call(getattr(ng, name), *arrays, **options, config=config)
    assert_equal(result, expected)
    if out_layout:
        assert_gaps_untouched(result)


def cut_from_nans(shape, dtype, transposed=False):
    """With aligned rows whose padding is NaN."""
    rows, columns = shape[:-3:-1] if transposed else shape[-2:]
    part = np.full((*shape[:-2], rows + 2, columns // 8 * 8 + 16), np.nan, DTYPES[dtype])[..., 1:-1, 8 : 8 + columns]
    part[...] = small_integers(rows * columns, part.shape, dtype)
    return part.swapaxes(-1, -2) if transposed else part


# The dtype, the sizes on a GPU and in the simulator, and which factors are transposed.
EDGES = [
    ("float16", (257, 264, 129), (33, 8, 33), (False, False)),
    ("bfloat16", (127, 255, 191), (9, 31, 31), (True, True)),
    ("float32", (129, 72, 33), (8, 33, 17), (False, True)),
    ("float64", (65, 129, 47), (17, 15, 17), (True, False)),
]


@pytest.mark.parametrize("share", range(4))
@pytest.mark.parametrize(("dtype", "sizes", "small_sizes", "transposed"), EDGES)
def test_every_candidate_around_tile_edges(kernels, dtype, sizes, small_sizes, transposed, share):
    rows, columns, depth = small_sizes if kernels.name == "simulator" else sizes
    arrays = list(map(cut_from_nans, [(rows, columns), (rows, depth), (depth, columns)], [dtype] * 3, [0, *transposed]))
    options = {"beta": 0.5, "activation": "relu", "precision": "tf32"}
    expected = oracle.addmm(*arrays, **options)
    options["out"] = arranged(np.zeros_like(expected), "contiguous")
    configs = configs_of(kernels, ng.addmm, *arrays, **options)
    assert {config.loop for config in configs} >= {"fma", "mma"}
    for config in configs[share::4]:
        options["out"][...] = 99
        result = kernels.call(ng.addmm, *arrays, **options, config=config)
        assert_equal(result, expected)
        assert_gaps_untouched(result)


@pytest.mark.parametrize(("dtype", "precision"), [*((dtype, "ieee") for dtype in FLOATS), ("float32", "tf32")])
def test_errors_on_random_reals_are_bounded(kernels, dtype, precision):
    size, depth = (16, 70) if kernels.name == "simulator" else (200, 3000)
    left, right = np.random.default_rng(0).normal(size=(2, size, depth)).astype(DTYPES[dtype])
    result = kernels.call(ng.linear, left, right, precision=precision).astype(np.float64)
    left, right = left.astype(np.float64), right.astype(np.float64)
    stored = {"float16": 2**-11, "bfloat16": 2**-8, "float32": 2**-24, "float64": 2**-53}[dtype]
    summed = min(stored, 2**-24) * 4 * depth**0.5 + 2**-10 * (precision == "tf32")
    assert (abs(result - left @ right.T) <= stored * abs(left @ right.T) + summed * (abs(left) @ abs(right).T)).all()


@pytest.mark.parametrize("activation", ["relu", "gelu", "silu", "sigmoid", "tanh", "hardswish", "leaky_relu"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_activations_against_torch(anywhere, activation, dtype):
    values = np.array([*np.linspace(-9, 9, 28), -1000, 1000, 0, np.nan], dtype)
    result = anywhere.call(ng.mm, values[:, None], np.ones((1, 1), dtype), activation=activation)
    expected = getattr(torch.nn.functional, activation)(torch.from_numpy(values).double())
    specified = oracle.mm(values[:, None], np.ones((1, 1)), activation=activation, out_dtype="float64")
    np.testing.assert_allclose(specified[:, 0], expected, 1e-12, 1e-14)
    np.testing.assert_allclose(result[:, 0], expected, *((2e-6, 1e-6) if dtype == "float32" else (1e-12, 1e-14)))


def test_a_ragged_product_pads_only_what_needs_it(kernels):
    left, right = small_integers(0, (16, 33), "float16"), small_integers(1, (33, 16), "float16")
    padded, in_place = (kernels.explain(ng.mm, left, right, pad=pad, split_k=1) for pad in (True, False))
    assert (padded.padding, padded.workspace_bytes) == ({"input": (16, 40)}, 16 * 40 * 2)
    assert (in_place.padding, in_place.workspace_bytes) == ({}, 0)


def test_a_single_row_is_not_loaded_past_its_end():
    row = Array((1, 13), (32, 2), DTYPES["float16"])
    assert Matrix.of(row, (), (0,), (1,)).vector(partial=True) == 1
    assert Matrix.of(replace(row, shape=(2, 13)), (), (0,), (1,)).vector(partial=True) == 8


@pytest.mark.parametrize("shapes", [((8, 16), (16, 8)), ((3, 8, 16), (16, 8)), ((2, 1, 8, 16), (3, 16, 8))])
@pytest.mark.parametrize("transposed", [False, True])
def test_transposed_and_broadcast_operands_need_no_copy(kernels, shapes, transposed):
    arrays = [np.zeros((*s[:-2], s[-1], s[-2]), "float16").mT if transposed else np.zeros(s, "float16") for s in shapes]
    on_hopper = [option.config for option in call(ng.matmul, *arrays).planned(HOPPER).plan().options]
    assert not any(any(config.copies) for config in configs_of(kernels, ng.matmul, *arrays) + on_hopper)


def test_a_split_sum_gives_the_same_bits_every_time(kernels):
    depth = 200 if kernels.name == "simulator" else 50000
    left, right = np.random.default_rng(0).normal(size=(2, 8, depth)).astype(np.float32)
    config = max(configs_of(kernels, ng.linear, left, right, split_k=3), key=lambda config: config.splits)
    options = {"split_k": 3, "config": config}
    assert (config.splits, kernels.explain(ng.linear, left, right, **options).kernels[-1].name) == (3, "sum_parts")
    assert len({kernels.call(ng.linear, left, right, **options).tobytes() for _ in range(3)}) == 1


def test_sizes_beyond_the_largest_index_go_in_pieces(kernels):
    arrays = [small_integers(i, shape, "float32") for i, shape in enumerate([(24, 8), (24, 40), (40, 8)])]
    with mock.patch.object(pieces, "LARGEST_INDEX", 16), mock.patch.dict(dispatch.prepared_calls, clear=True):
        assert len(kernels.explain(ng.addmm, *arrays).kernels) > 4
        assert_equal(kernels.call(ng.addmm, *arrays, activation="relu"), oracle.addmm(*arrays, activation="relu"))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_a_batch_beyond_a_grid_axis(dtype):
    left, right = torch.randint(-3, 4, (2, 65537, 8, 8), device="cuda").to(dtype)
    assert torch.equal(ng.bmm(left, right), torch.bmm(left.double(), right.double()).to(dtype))
