"""Streams, graphs, foreign arrays and sizes past 32 bits. All of this needs a GPU."""

import gc
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import numba_gems as ng
from numba_gems.runtime import error_flag, tuning, tuning_cache

pytestmark = pytest.mark.gpu
SLOW_CYCLES = 200_000_000  # a tenth of a second, so that work on the wrong stream overtakes it


@pytest.fixture
def cupy():
    import cupy

    yield cupy
    cupy.get_default_memory_pool().free_all_blocks()
    torch.cuda.empty_cache()


def image():
    return torch.randn(2, 4, 16, 16, device="cuda")


class Interface:
    def __init__(self, tensor, **fields):
        self.tensor = tensor
        self.__cuda_array_interface__ = tensor.__cuda_array_interface__ | {"version": 3} | fields


class DLPack:
    def __init__(self, tensor):
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_runs_on_the_current_stream(cupy, library):
    late, input, side = image(), image(), cupy.cuda.Stream(non_blocking=True)
    given = input if library == "torch" else cupy.from_dlpack(input)
    ng.max_pool2d(given, 2)
    torch.cuda.synchronize()
    stream = torch.cuda.ExternalStream(side.ptr)
    with torch.cuda.stream(stream):
        torch.cuda._sleep(SLOW_CYCLES)
        input.copy_(late)
    with torch.cuda.stream(stream) if library == "torch" else side:
        pooled = ng.max_pool2d(given, 2)
    torch.cuda.synchronize()
    assert torch.equal(torch.from_dlpack(pooled), F.max_pool2d(late, 2))


def test_torch_graph_capture():
    input, counts = image(), torch.tensor([3, 1], device="cuda")

    def job(module):
        pooled, indices = module.max_pool2d_with_indices(input, 2)
        repeat = ng.repeat_interleave if module is ng else torch.repeat_interleave
        return repeat(module.max_unpool2d(pooled, indices, 2), counts, 0, output_size=4)

    job(ng)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = job(ng)
    input.normal_()
    counts.copy_(counts.flip(0))
    graph.replay()
    assert torch.equal(result, job(F))


def test_cupy_graph_capture(cupy):
    with cupy.cuda.Stream(non_blocking=True) as stream:
        input = cupy.zeros((2, 4, 16, 16), "float32")
        ng.max_pool2d(input, 3, 2, 1)
        stream.begin_capture()
        result = ng.max_pool2d(input, 3, 2, 1)
        graph = stream.end_capture()
        input[...] = cupy.arange(16)
        graph.launch()
        np.testing.assert_array_equal(result.get(), ng.max_pool2d(input.get(), 3, 2, 1))


def test_a_cupy_graph_keeps_its_workspace_for_as_long_as_it_lives(cupy):
    left, pool = cupy.ones((64, 8192), "float16"), cupy.cuda.MemoryPool()
    result, size = ng.mm(left, left.T), ng.explain(ng.mm, left, left.T).workspace_bytes
    ng.synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream, cupy.cuda.using_allocator(pool.malloc):
        stream.begin_capture()
        for _ in range(3):
            ng.mm(left, left.T, out=result)
        graph = stream.end_capture()
        ng.synchronize()
        assert 0 < size <= pool.used_bytes() < 2 * size
        bystander = cupy.zeros(size, "uint8")
        result.fill(0)
        graph.launch()
        assert not bystander.get().any()
        assert (result.get() == 8192).all()
    del graph, bystander
    deadline = time.monotonic() + 10  # the driver lets go of a graph in a thread of its own
    while pool.used_bytes() and time.monotonic() < deadline:
        ng.synchronize()
    assert pool.used_bytes() == 0


def test_a_threads_first_call_may_be_captured_or_run_beside_a_capture(monkeypatch):
    pooled, indices = F.max_pool2d_with_indices(image(), 2)
    expected, out = F.max_unpool2d(pooled, indices, 2), image()
    ng.max_unpool2d(pooled, indices, 2)
    square, side = torch.ones(96, 96, dtype=torch.float16, device="cuda"), torch.cuda.Stream()
    monkeypatch.setattr(error_flag, "_unused", [])
    monkeypatch.setattr(tuning, "TRIED", 2)
    monkeypatch.setattr(tuning_cache, "keep", lambda *winner: kept.append(winner))
    monkeypatch.setattr(tuning_cache, "lookup", lambda *problem: None)
    kept = []

    def tune():
        with torch.cuda.stream(side), ng.autotune():
            ng.mm(square, square, out=product)

    def capture():
        with torch.cuda.graph(graph):
            ng.max_unpool2d(pooled, indices, 2, out=out)
            pool.submit(tune).result()

    graph, product = torch.cuda.CUDAGraph(), torch.zeros_like(square)
    with ThreadPoolExecutor(2) as pool:
        pool.submit(capture).result()
    graph.replay()
    ng.synchronize()
    assert torch.equal(out, expected)
    assert (len(kept), product.unique().tolist()) == (1, [96])


def test_an_interface_may_name_pinned_memory_but_no_other_of_the_host(cupy):
    input = image()
    pinned, pageable = input.cpu().pin_memory(), input.cpu()
    pooled = ng.max_pool2d(Interface(input, data=(pinned.data_ptr(), False)), 2)
    assert torch.equal(torch.from_dlpack(pooled), F.max_pool2d(input, 2))
    with pytest.raises(ValueError, match="can reach"):
        ng.max_pool2d(Interface(input, data=(pageable.data_ptr(), False)), 2)


def test_out_through_dlpack_must_be_writable():
    input, out = image(), DLPack(pooled := torch.zeros(2, 4, 8, 8, device="cuda"))
    ng.max_pool2d(input, 2, out=out)
    assert torch.equal(pooled, F.max_pool2d(input, 2))
    host = np.broadcast_to(np.float32(0), pooled.shape)
    out.__dlpack__ = host.__dlpack__  # torch sets no flags
    with pytest.raises(ValueError, match="read-only"):
        ng.max_pool2d(input, 2, out=out)


@pytest.mark.parametrize("kind", [Interface, DLPack])
def test_a_foreign_array_gives_a_cupy_result(cupy, kind):
    input = image().transpose(2, 3)[:, 1:]
    pooled = ng.max_pool2d(kind(input), 2)
    assert type(pooled) is cupy.ndarray
    assert torch.equal(torch.from_dlpack(pooled), F.max_pool2d(input, 2))


def test_waits_for_the_producer_and_keeps_its_memory(cupy):
    late, input, stream = image(), image(), torch.cuda.Stream()
    ng.max_pool2d(Interface(input), 2)
    ng.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(10 * SLOW_CYCLES)
        input.copy_(late)
    foreign = Interface(input, stream=stream.cuda_stream)
    alive = weakref.ref(foreign)
    with cupy.cuda.Stream(non_blocking=True):
        pooled = ng.max_pool2d(foreign, 2)
    del foreign
    assert alive() is not None
    ng.synchronize()
    gc.collect()
    assert alive() is None
    assert torch.equal(torch.from_dlpack(pooled), F.max_pool2d(late, 2))


def test_the_first_operand_decides_the_kind_of_result(cupy):
    pooled, indices = F.max_pool2d_with_indices(image(), 2)
    expected = F.max_unpool2d(pooled, indices, 2)
    assert torch.equal(ng.max_unpool2d(pooled, cupy.from_dlpack(indices), 2), expected)
    np.testing.assert_array_equal(ng.max_unpool2d(cupy.from_dlpack(pooled), indices, 2).get(), expected.cpu())


def test_a_lazily_negated_tensor():
    input = image()
    assert torch.equal(ng.max_pool2d(input._neg_view(), 2), F.max_pool2d(-input, 2))


def test_refusals():
    pooled, indices = F.max_pool2d_with_indices(input := image(), 2)
    for operands in [(pooled, indices.cpu()), (pooled.cpu().numpy(), indices)]:
        with pytest.raises(TypeError, match="host"):
            ng.max_unpool2d(*operands, 2)
    with pytest.raises(ValueError, match="out overlaps input"):
        ng.max_pool2d(input, 2, out=input[..., :8, :8])
    with pytest.raises(ValueError, match="read-only"):
        ng.max_pool2d(input, 2, out=Interface(pooled, data=(pooled.data_ptr(), True)))


def test_out_of_memory_is_the_librarys_own_error(cupy):
    for input, error in [(image(), torch.OutOfMemoryError), (cupy.ones(2048), cupy.cuda.memory.OutOfMemoryError)]:
        with pytest.raises(error):
            ng.repeat_interleave(input, 2**26)
        assert len(ng.repeat_interleave(input, 2)) == 4096


def random_bytes(*shape):
    return torch.empty(shape, dtype=torch.uint8, device="cuda").random_()


@pytest.mark.xdist_group("large")
@pytest.mark.parametrize("shape", [(66000, 2, 128, 128), (1, 1, 46400, 46400)])
def test_pooling_past_32_bits(cupy, shape):
    input = random_bytes(*shape)
    pooled, indices = ng.max_pool2d_with_indices(input, 2)
    assert torch.equal(pooled, input.view(shape[0], shape[1], shape[2] // 2, 2, -1, 2).amax((3, 5)))
    assert torch.equal(input[-1, -1].flatten()[indices[-1, -1, -1]], pooled[-1, -1, -1])
    gradient = ng.max_pool2d_backward(pooled, input, indices, 2)
    assert torch.equal(ng.max_pool2d(gradient, 2), pooled)
    assert torch.equal(ng.max_unpool2d(pooled, indices, 2), gradient)


@pytest.mark.xdist_group("large")
def test_repeats_past_32_bits(cupy):
    input = random_bytes(1024, 1024, 1024)
    for count in (3, 5):
        assert torch.equal(ng.repeat_interleave(input, count).view(-1, count), input.view(-1, 1).expand(-1, count))
    values = torch.tensor([1, 2, 3], dtype=torch.uint8, device="cuda")
    result = ng.repeat_interleave(values, torch.tensor([1, 2**32, 2], device="cuda"))
    assert (result[:2].tolist(), result[-3:].tolist()) == ([1, 2], [2, 3, 3])
    assert [bound.item() for bound in result[1:-2].aminmax()] == [2, 2]


def test_a_repeated_call_sees_new_arrays_and_tells_like_options_apart():
    for _ in range(3):
        addend, left, right = torch.randint(-3, 4, (3, 8, 8), device="cuda").float()
        assert torch.equal(ng.addmm(left, left, left), left + left @ left)
        assert torch.equal(ng.addmm(addend, left, right), addend + left @ right)
        assert torch.equal(ng.mm(left._neg_view(), right), -left @ right)
        assert torch.equal(ng.max_pool2d(left[None], (2, 2)), F.max_pool2d(left[None], 2))
        with pytest.raises(TypeError, match="kernel_size"):
            ng.max_pool2d(left[None], (2, 2.0))
        for last in (1, 2):
            counts = torch.tensor([1] * 7 + [last], device="cuda")
            assert torch.equal(ng.repeat_interleave(left, counts, 0), left.repeat_interleave(counts, 0))
    assert ng.addmm(addend.requires_grad_(), left, right).requires_grad
