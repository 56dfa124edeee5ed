"""Threads, exhausted memory, interruptions, long runs and very large problems, on a GPU."""

import gc
import os
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import numba_gems as ng
from numba_gems.runtime import cache, compiling, stopwatch, tuning, tuning_cache

pytestmark = pytest.mark.gpu
large = pytest.mark.xdist_group("large")


@pytest.fixture(autouse=True)
def returning_memory():
    yield
    gc.collect()
    torch.cuda.empty_cache()


def bits(*shape):
    return torch.empty(shape, dtype=torch.float16, device="cuda").random_(0, 2)


def test_eight_threads_on_their_own_streams_from_their_first_call(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "folder", lambda: tmp_path)

    def work(number):
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(50):
                left, right = bits(2, 72 + 8 * number, 64).bfloat16()
                ours = ng.max_pool1d(ng.linear(left, right, activation="relu"), 2)
                assert torch.equal(ours, F.max_pool1d(left @ right.T, 2))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


def test_memory_runs_out_after_the_result_is_allocated():
    import cupy

    left, pool = cupy.ones((4096, 4095), "float16"), cupy.cuda.MemoryPool()
    pool.set_limit(2**20)
    with cupy.cuda.using_allocator(pool.malloc):
        with pytest.raises(cupy.cuda.memory.OutOfMemoryError):
            ng.mm(left, left.T[:, :8], pad=True)
        gc.collect()
        assert pool.used_bytes() == 0
    assert (ng.mm(left, left.T[:, :8], pad=True, out_dtype="float32").get() == 4095).all()


@pytest.mark.parametrize("place", [(compiling, "precompile"), (stopwatch, "_graph")], ids=lambda place: place[1])
def test_ctrl_c_while_tuning(place, tmp_path, monkeypatch):
    monkeypatch.setattr(tuning_cache, "path", lambda: tmp_path / "tuning.json")
    monkeypatch.setattr(tuning, "TRIED", 2)
    square = bits(*[256 + 8 * len(place[1])] * 2)
    held = torch.cuda.memory_allocated()
    with mock.patch.object(*place, side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt), ng.autotune():
        ng.mm(square, square)
    gc.collect()
    assert (torch.cuda.memory_allocated(), tuning.active) == (held, [])
    with ng.autotune():
        assert torch.equal(ng.mm(square, square), square @ square)


def test_100_000_calls_over_changing_shapes_leave_memory_flat():
    buffer, random, used = bits(2, 8, 400, 400), np.random.default_rng(0), []
    for _ in range(4):
        for height, width in random.integers(9, 60, (625, 2)).tolist():
            image, left = buffer[:, :, :height, :width], buffer[0, 0, :height, : 8 * width // 8 + 1]
            for _ in range(10):
                (
                    ng.max_pool2d(image, 2),
                    ng.avg_pool2d(image, 2),
                    ng.repeat_interleave(image, 2, 1),
                    ng.linear(left, left[:8]),
                )
        ng.synchronize()
        with open("/proc/self/statm") as pages:
            used.append((int(pages.read().split()[1]) * os.sysconf("SC_PAGESIZE"), torch.cuda.memory_allocated()))
    assert used[-1][0] - used[1][0] < 32 * 2**20
    assert used[-1][1] == used[0][1]


@large
def test_products_past_32_bits():
    left, right = bits(2**25 + 3, 72), bits(72, 72)
    result = ng.mm(left, right)
    assert all(torch.equal(result[part], left[part] @ right) for part in (slice(999), slice(-999, None)))
    long = torch.zeros(2**31 + 8, dtype=torch.float16, device="cuda")
    long[[0, 2**30, -1]] = 1
    assert ng.matmul(long, long).item() == 3


@large
@pytest.mark.parametrize("groups", [1, 8])
def test_convolution_past_32_bits_with_a_batch_beyond_a_grid_axis(groups):
    image, weight = bits(66000, 64, 64, 8).permute(0, 3, 1, 2), bits(8, 8 // groups, 3, 3)
    output = ng.conv2d(image, weight, padding=1, groups=groups)
    assert torch.equal(output[-2:], F.conv2d(image[-2:], weight, padding=1, groups=groups))
    output[:-1] = 0
    last = output[-1:].double(), 1, 1, 1, groups
    ours = ng.conv2d_input(image.shape, weight, output, 1, 1, 1, groups)[-1:]
    assert torch.equal(ours, torch.nn.grad.conv2d_input((1, 8, 64, 64), weight.double(), *last).round().half())
    ours = ng.conv2d_weight(image, weight.shape, output, 1, 1, 1, groups, out_dtype="float32")
    assert torch.equal(ours, torch.nn.grad.conv2d_weight(image[-1:].double(), weight.shape, *last).round().float())


@large
def test_unfold_fold_and_averages_past_32_bits():
    image = bits(66000, 2, 128, 128)
    columns = ng.unfold(image, 2, stride=2)
    assert torch.equal(columns[-1:], F.unfold(image[-1:], 2, stride=2))
    assert torch.equal(ng.fold(columns, 128, 2, stride=2)[-1], image[-1])
    pooled = ng.avg_pool2d(image, 2)
    assert torch.equal(pooled[-1], F.avg_pool2d(image[-1], 2))
    assert torch.equal(ng.adaptive_avg_pool2d_backward(pooled, image)[-1, :, ::2, ::2], pooled[-1] / 4)


@pytest.mark.parametrize("algorithm", ["direct", "im2col", "implicit_gemm"])
def test_more_groups_than_a_grid_axis_holds(algorithm):
    image, weight = bits(1, 70000, 5), bits(70000, 1, 3)
    expected = (image.unfold(2, 3, 1) * weight).sum(-1)
    assert torch.equal(ng.conv1d(image, weight, groups=70000, algorithm=algorithm), expected)
