"""Signals of more than 2**31 samples, checked at both ends and where the FFT's pieces meet."""

import numpy as np
import pytest
import scipy.signal

import numba_gems as ng

pytestmark = pytest.mark.gpu
SAMPLES, CHECKED = 2**31 + 10_000, 4000
STARTS = 0, 2**29 - 2000, 2**31 - 2000, SAMPLES - CHECKED


@pytest.mark.parametrize("down", [None, 8])
def test_every_position_has_64_bits(down):
    import torch

    x, h = torch.randn(SAMPLES, dtype=torch.float16, device="cuda"), np.linspace(-1, 2, 161, dtype="float32")
    result = ng.signal.upfirdn(h, x, 1, down) if down else ng.signal.fftconvolve(x, h)
    step = down or 1
    assert len(result) == (SAMPLES + 159) // step + 1
    for start in STARTS:
        expected = scipy.signal.upfirdn(h, x[start : start + CHECKED].double().cpu().numpy(), 1, step)
        first, stop = 160 // step * (start > 0), None if start == STARTS[-1] else CHECKED // step
        actual = result[start // step :][: len(expected)].cpu().numpy()
        np.testing.assert_allclose(actual[first:stop], expected[first:stop], atol=1e-4)
