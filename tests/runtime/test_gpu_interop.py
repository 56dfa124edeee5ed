"""Real producers, contexts and pools, where the fake driver has only our reading of them. All of this needs a GPU."""

import os

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import numba_gems as ng
from tests.runtime.test_gpu_runtime import SLOW_CYCLES, DLPack, image
from tests.test_package import python

pytestmark = pytest.mark.gpu


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture
def jax():
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    return pytest.importorskip("jax")


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_jax_array_that_is_still_being_computed(jax, cupy, dtype):
    @jax.jit
    def slowly(identity, value):
        product = identity
        for _ in range(8):
            product = product @ identity
        return (product[:8, :8] * value).astype(dtype)

    identity, ones = jax.numpy.eye(4096), torch.ones(8, 8, device="cuda", dtype=getattr(torch, dtype))
    for value in range(1, 9):
        assert torch.equal(ng.mm(ones, slowly(identity, value)), value * ones)
        with cupy.cuda.Stream(non_blocking=True):
            assert torch.equal(torch.from_dlpack(ng.mm(slowly(identity, -value), ones)), -value * ones)
    with pytest.raises(ValueError, match="read-only"):
        ng.mm(ones, ones, out=slowly(identity, 1))


@pytest.mark.parametrize("has_stream", [False, True])
def test_a_numba_array_that_is_still_being_computed(cupy, has_stream):
    from numba import cuda

    late, stream = image(), torch.cuda.Stream() if has_stream else torch.cuda.default_stream()
    input = torch.zeros_like(late)
    array = cuda.as_cuda_array(input).bind(cuda.external_stream(stream.cuda_stream) if has_stream else 0)
    with cupy.cuda.Stream(non_blocking=True):
        ng.max_pool2d(array, 2)
        ng.synchronize()
        with torch.cuda.stream(stream):
            torch.cuda._sleep(SLOW_CYCLES)
            input.copy_(late)
        pooled = ng.max_pool2d(array, 2)
    ng.synchronize()
    assert torch.equal(torch.from_dlpack(pooled), F.max_pool2d(late, 2))


def test_dlpack_with_a_negative_stride_beside_a_tensor(cupy):
    left, right = torch.randint(-3, 4, (2, 8, 8), device="cuda").float()
    assert torch.equal(ng.mm(left, DLPack(cupy.from_dlpack(right)[::-1])), left @ right.flip(0))


def test_a_tensor_whose_storage_was_freed():
    ng.max_pool2d(input := image(), 2)
    input.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="storage"):
        ng.max_pool2d(input, 2)


def test_a_tensor_as_an_option_changes_in_place():
    input, size = image(), torch.tensor(2)
    for expected in (2, 3):
        assert torch.equal(ng.max_pool2d(input, size), F.max_pool2d(input, expected))
        size += 1


def test_an_activation_reads_its_own_device_array(cupy):
    def reading(table):
        return ng.mm(one, one, activation=lambda x: x * table[0]).item()

    one, first, second = cupy.ones((1, 1), "float32"), cupy.full(1, 5, "float32"), cupy.full(1, 5, "float32")
    assert reading(first) == 5
    first[0] = 7
    assert [reading(second), reading(first)] == [5, 7]


def test_a_graph_on_a_stream_ordered_pool_replays(cupy):
    left = cupy.ones((64, 8192), "float16")
    result = ng.mm(left, left.T)
    assert ng.explain(ng.mm, left, left.T).workspace_bytes
    ng.synchronize()
    pool = cupy.cuda.MemoryAsyncPool()
    with cupy.cuda.Stream(non_blocking=True) as stream, cupy.cuda.using_allocator(pool.malloc):
        stream.begin_capture()
        for _ in range(2):
            ng.mm(left, left.T, out=result)
        graph = stream.end_capture()
        for _ in range(3):
            result.fill(0)
            graph.launch()
            np.testing.assert_array_equal(result.get(), 8192)


def in_a_new_process(function, **environment):
    python("-c", f"from {__name__} import *; {function.__name__}()", **environment)


def pool_behind_slow_work(pool):
    late, input = image(), image()
    pool(input)
    torch.cuda._sleep(SLOW_CYCLES)
    input.copy_(late)
    assert torch.equal(pool(input), F.max_pool2d(late, 2))


def repeat_in_a_second_thread():
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1) as thread:
        first = ng.repeat_interleave(values := torch.ones(1024, device="cuda"), 2**18)
        thread.submit(ng.repeat_interleave, first[-8:], 2).result()
        for value in range(20):
            first = ng.repeat_interleave(values.fill_(value), 2**18)
            assert thread.submit(ng.repeat_interleave, first[-8:], 2).result().eq(value).all()


def test_threads_share_the_default_stream_whatever_the_bindings_prefer():
    in_a_new_process(repeat_in_a_second_thread, CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM="1")


def pool_in_a_green_context():
    import cupy

    pooled, indices = F.max_pool2d_with_indices(image(), 2)
    expected, green = F.max_unpool2d(pooled, indices, 2), torch.cuda.GreenContext.create(num_sms=16, device_id=0)
    side, indices_in_cupy = cupy.cuda.Stream(non_blocking=True), cupy.from_dlpack(indices)
    green.set_context()
    pool_behind_slow_work(lambda input: ng.max_pool2d(input, 2))
    with side:  # of the primary context
        assert torch.equal(ng.max_unpool2d(pooled, indices_in_cupy, 2), expected)
    green.pop_context()
    del green
    assert torch.equal(ng.max_unpool2d(pooled, indices, 2), expected)
    ng.synchronize()


def test_a_green_context():
    in_a_new_process(pool_in_a_green_context)


def first_call_without_the_collector():
    import gc
    import weakref

    gc.disable()
    alive = weakref.ref(input := image())
    ng.max_pool2d(input, 2)
    del input
    assert alive() is None


def test_the_first_call_of_a_process_frees_its_operands(tmp_path):
    in_a_new_process(first_call_without_the_collector, NUMBA_GEMS_CACHE_DIR=str(tmp_path))


def pool_after_a_fork():
    import cupy

    input, indices = ng.max_pool1d_with_indices(cupy.ones((1, 1, 8), "float32"), 2)
    ng.max_unpool1d(input, indices, 2)
    if not (child := os.fork()):
        try:
            with pytest.raises(RuntimeError, match="forked"):
                ng.max_unpool1d(input, indices, 2)
            os._exit(ng.max_pool1d([[1, 2]], 2).item())
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2


def test_a_forked_child():
    in_a_new_process(pool_after_a_fork)
