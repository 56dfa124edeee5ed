"""Values that products elsewhere have got wrong, callers' own activations, and errors."""

import math

import numpy as np
import pytest
import torch

import numba_gems as ng
from numba_gems.api.plans import inspected
from numba_gems.core.gpu import SIMULATOR
from numba_gems.runtime import compiling, simulator
from tests.backends import assert_equal
from tests.strategies import small_integers

A, B = np.arange(6, dtype=np.float32).reshape(2, 3), np.arange(6, dtype=np.float32).reshape(3, 2)


@pytest.mark.parametrize("pad", [True, False])
def test_alpha_and_beta_padded_or_not(anywhere, pad):
    result = anywhere.call(ng.addmm, np.float32([100, 200]), A, B, beta=0.5, alpha=-2, pad=pad)
    assert_equal(result, np.float32([[30, 74], [-6, 20]]))


@pytest.mark.parametrize("shape", [(), (1,), (2, 1), (1, 2)])
def test_an_addend_broadcasts_over_a_padded_product(anywhere, shape):
    addend = np.arange(1.0, 1 + math.prod(shape)).reshape(shape)  # and its type does not change the result's
    assert_equal(anywhere.call(ng.addmm, addend, A, B, pad=True), (addend + A @ B).astype(np.float32))


def test_beta_zero_does_not_read_the_addend(anywhere):
    assert_equal(anywhere.call(ng.addmm, np.full((2, 2), np.nan, np.float32), A, B, beta=0), A @ B)


def test_an_inner_dimension_of_zero(anywhere):
    assert_equal(anywhere.call(ng.addmm, A, A[:, :0], B.T[:0], beta=2), 2 * A)
    assert_equal(anywhere.call(ng.mm, A[:, :0], B.T[:0]), 0 * A)


def test_scaled_before_rounding(anywhere):
    row = np.float16([[300, 300]])
    assert anywhere.call(ng.addmm, row[0, :1], row, row.T, alpha=0.125, beta=0).item() == 22496


def test_out_may_be_the_addend(anywhere):
    left, right, addend = (small_integers(i, (16, 16), "float16") for i in range(3))
    expected, placed = addend + left @ right, anywhere.put(addend)
    assert_equal(anywhere.call(ng.addmm, placed, left, right, out=placed), expected)


@pytest.mark.parametrize(
    ("dtypes", "promoted"),
    [(("uint8", "float32"), "float32"), (("float16", "int32"), "float64"), (("bool", "float16"), "float16")],
)
def test_arrays_promote_and_tensors_do_not(anywhere, dtypes, promoted):
    left, right = A.astype(dtypes[0]), B.astype(dtypes[1])
    if "torch" in anywhere.name:
        with pytest.raises(TypeError, match="same dtype"):
            anywhere.call(ng.mm, left, right)
    else:
        assert_equal(anywhere.call(ng.mm, left, right), left.astype(promoted) @ right.astype(promoted))
        assert not anywhere.runs_kernels or anywhere.explain(ng.mm, left, right, pad=False).padding


def test_closures_that_differ_only_in_their_values(anywhere):
    def capped(limit):
        return lambda x: min(x, limit)

    for limit in (12.0, 30.0):
        assert_equal(anywhere.call(ng.mm, A, B, activation=capped(limit)), np.minimum(A @ B, limit))


@pytest.mark.parametrize(("function", "why"), [(lambda x: torch.relu(x), "cannot compile"), (lambda x: (x, x), "real")])
def test_an_activation_that_does_not_compile(function, why):
    with simulator.simulating(), pytest.raises(TypeError, match=why):
        (launch,) = inspected(ng.mm, (A, B), {"activation": function, "pad": False})[0].plan().launches
        compiling.binary_for(launch.kernel, SIMULATOR.target)


@pytest.mark.parametrize(
    ("function", "arguments", "options", "error", "message"),
    [
        (ng.mm, (A, A), {}, ValueError, r"\(2, 3\).*\(2, 3\)"),
        (ng.mm, (A[0], B), {}, ValueError, "2 axes"),
        (ng.bmm, (A[None], np.stack([B, B])), {}, ValueError, "batch"),
        (ng.matmul, (np.stack([A] * 3), np.stack([B] * 2)), {}, ValueError, "broadcast"),
        (ng.addmm, (A, A, B), {}, ValueError, "input must broadcast"),
        (ng.addmm, (None, A, B), {}, TypeError, "input"),
        (ng.mm, (A.astype(int), B.astype(int)), {}, TypeError, "float"),
        (ng.mm, (A, B), {"activation": "swish"}, ValueError, "activation"),
        (ng.mm, (A, B), {"precision": "fast"}, ValueError, "precision"),
        (ng.mm, (A, B), {"out_dtype": "int32"}, TypeError, "out_dtype"),
        (ng.mm, (A, B), {"pad": "yes"}, ValueError, "pad"),
        (ng.mm, (A, B), {"split_k": 0}, ValueError, "split_k"),
        (ng.mm, (A, B), {"config": (128, 128)}, ValueError, "config"),
        (ng.mm, (A, B), {"out": A}, ValueError, "out must have shape"),
    ],
)
def test_errors(anywhere, function, arguments, options, error, message):
    with pytest.raises(error, match=message):
        anywhere.call(function, *arguments, **options)
