"""`precompile` and `enable(wait=False)` around torch programs."""

import time
from unittest import mock

import pytest
import torch

import numba_gems as ng
from numba_gems.runtime import compiling, dispatch, launching
from tests.transparency import integers


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_GEMS_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("NUMBA_GEMS_COMPILE_WORKERS", "2")
    monkeypatch.delenv("NUMBA_GEMS_KERNEL_PATH", raising=False)
    monkeypatch.setattr(launching, "_functions", {})
    dispatch.prepared_calls.clear()


def test_a_rehearsed_step_sees_true_values_and_learns_backward_too(device, empty_cache):
    def step(x):
        results.append(torch.autograd.grad(torch.nn.functional.max_pool2d(x, 2).sum(), x)[0])

    results, x = [], integers(1, 2, 6, 6, device=device).requires_grad_()
    step(x)
    with ng.torch.enable() as routed:
        assert ng.precompile(step, x) == (2 if device == "cuda" else 0)
        assert not routed.calls
        with mock.patch.object(compiling, "recompile", side_effect=AssertionError):
            step(x)
    assert routed.calls == {"max_pool2d_with_indices": 1, "max_pool2d_with_indices_backward": 1}
    assert all(torch.equal(results[0], each) for each in results)


@pytest.mark.gpu
def test_a_direct_call_gives_zeros_while_it_is_rehearsed(on_gpu):
    results, ones = [], on_gpu.put(torch.ones(1, 8).numpy())
    ng.precompile(lambda: results.extend(ng.max_pool1d_with_indices(ones, 2)))
    assert [on_gpu.get(each).tolist() for each in results] == [[[0] * 4]] * 2


@pytest.mark.gpu
def test_without_waiting_torch_stands_in(empty_cache):
    x, deadline = integers(7, 3, device="cuda"), time.monotonic() + 120
    expected = x.repeat_interleave(5)
    with ng.torch.enable(wait=False) as routed:
        while not routed.calls and time.monotonic() < deadline:
            assert torch.equal(x.repeat_interleave(5), expected)
            time.sleep(0.05)
    assert routed.fallbacks["repeat_interleave"] > 0
    assert routed.calls["repeat_interleave"] == 1
