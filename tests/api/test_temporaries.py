"""The memory that the NumPy path takes where a temporary could outgrow both the operands and the result."""

import tracemalloc

import numpy as np
import pytest

import numba_gems as ng
from numba_gems.core import chunks


def with_peak(function, *arguments):
    tracemalloc.start()
    try:
        return function(*arguments), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_adaptive_maxima_that_shrink_one_axis_and_stretch_the_next():
    column = np.arange(2.0**13).reshape(1, -1, 1)
    (maxima, indices), peak = with_peak(ng.adaptive_max_pool2d_with_indices, column, (1, 2**10))
    assert (maxima == 2**13 - 1).all() and (indices == 2**13 - 1).all()
    assert peak <= 2**26


@pytest.mark.parametrize("real_is_left", [True, False])
def test_a_real_factor_is_made_complex_only_in_pieces(real_is_left, monkeypatch):
    monkeypatch.setattr(chunks, "PRODUCT_PIECE", 2**14)
    real, vector = np.ones((512, 512)), np.full(512, 1j)
    product, peak = with_peak(ng.matmul, *((real, vector) if real_is_left else (vector, real)))
    assert (product == 512j).all()
    assert peak < real.nbytes // 4
