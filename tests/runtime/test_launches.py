"""What public calls hand to the driver: keys, addresses, streams, contexts and lifetimes. It needs no GPU."""

import gc
import os
import struct
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from unittest import mock

import numpy as np
import pytest

import numba_gems as ng
from numba_gems.api.plans import inspected
from numba_gems.runtime import libraries
from tests import fake_cupy as cupy
from tests.fake_driver import (
    GREEN,
    GREEN_OF_SECOND_GPU,
    LARGE_ARRAY_FLAG,
    LEGACY,
    PRIMARY,
    UNRELATED,
    Result,
    on_fake_driver,
)

SIDE = 0x5000  # a stream
SCALE = 1234.5


def signal(length=64):
    return cupy.ndarray((1, 4, length))


def square():
    return cupy.ndarray((8, 8))


def long_product(**options):
    """It is split, and so has a workspace."""
    return ng.mm(cupy.ndarray((8, 8192)), cupy.ndarray((8192, 8)), **options)


def workspace_of(gpu, result):
    """The address that the last two launches share."""
    (address,) = {a for a in gpu.launches[-2].addresses & gpu.launches[-1].addresses if a >> 40 and not a % 2**40}
    assert address != result.data.ptr
    return address


def python_calls(function):
    events = []
    sys.setprofile(lambda frame, event, argument: events.append(event))
    try:
        function()
    finally:
        sys.setprofile(None)
    return events.count("call")


@on_fake_driver
def test_each_call_is_given_its_own_arrays(gpu):
    arrays = []
    for _ in range(3):
        arrays.append((input := signal(), ng.max_pool1d(input, 2)))
        arrays.append((input, ng.max_pool1d(input, 2, out=signal(32))))
    everything = {array.data.ptr for pair in arrays for array in pair}
    for launch, pair in zip(gpu.launches, arrays, strict=True):
        assert launch.addresses & everything == {array.data.ptr for array in pair}


@on_fake_driver
def test_a_repeated_call_is_not_planned_again(gpu):
    input = signal(128)
    first, second = (python_calls(lambda: ng.max_pool1d(input, 2)) for _ in range(2))
    assert second < 60 < 500 < first  # most of the second are the fakes'


@on_fake_driver
def test_tensor_maps_follow_their_arrays(gpu):
    left, right, other = (cupy.ndarray((1024, 1024), "float16") for _ in range(3))
    for factors in [(left, right), (other, right), (left, other)]:
        ng.mm(*factors)
        maps = gpu.launches[-1].parameters[0]
        assert set(struct.unpack_from("Q120xQ", maps)) == {factor.data.ptr for factor in factors}


@on_fake_driver
def test_only_a_large_arrays_tensor_map_says_that_it_is(gpu):
    small, large = cupy.ndarray((1024, 32), "float16"), cupy.ndarray((32, 4096), "float16")
    config = next(each for each in ng.candidates(ng.mm, small, large) if "wgmma" in str(each))
    ng.mm(small, large, config=config)
    flags = dict(struct.iter_unpack("2Q112x", gpu.launches[-1].parameters[0]))
    assert (flags[small.data.ptr], flags[large.data.ptr]) == (0, LARGE_ARRAY_FLAG)


@on_fake_driver
def test_a_launch_has_its_planned_grid(gpu):
    input = signal(2**16)
    ((planned,),) = (call.plan().launches for call in inspected(ng.max_pool1d, (input, 2), {}))
    ng.max_pool1d(input, 2)
    config = gpu.launches[-1].config
    assert (*config.grid, *config.block) == (planned.blocks, 1, 1, planned.kernel.threads, 1, 1)


@on_fake_driver
def test_threads_that_make_the_same_call_keep_their_own_arrays_and_streams(gpu):
    def work(stream):
        with cupy.using_stream(stream):
            return [(input := inputs[stream], ng.max_pool1d(input, 2)) for _ in range(100)]

    inputs, interval = {stream: signal() for stream in range(SIDE, SIDE + 4)}, sys.getswitchinterval()
    ng.max_pool1d(signal(), 2)
    sys.setswitchinterval(1e-6)
    with ThreadPoolExecutor(len(inputs)) as pool:
        made = dict(zip(inputs, pool.map(work, inputs), strict=True))
    sys.setswitchinterval(interval)
    for stream, pairs in made.items():
        for launch, pair in zip([each for each in gpu.launches if each.stream == stream], pairs, strict=True):
            assert {array.data.ptr for array in pair} <= launch.addresses


@on_fake_driver
def test_a_repeated_call_still_checks_for_overlap(gpu):
    input = signal()
    ng.max_pool1d(input, 2, out=signal(32))
    with pytest.raises(ValueError, match="overlaps"):
        ng.max_pool1d(input, 2, out=cupy.ndarray((1, 4, 32), "float32", input.data + 16))
    assert len(gpu.launches) == 1


@on_fake_driver
def test_a_repeated_call_still_checks_alignment(gpu):
    ng.max_pool1d(signal(), 2)
    with pytest.raises(ValueError, match="multiples of its element size"):
        ng.max_pool1d(cupy.ndarray((1, 4, 64), "float32", signal(65).data + 1), 2)


class Counter:
    """Like a tensor, it is hashed by its identity and changes in place."""

    def __init__(self, value):
        self.value = value

    def __index__(self):
        return self.value


@pytest.mark.parametrize("is_nested", [False, True])
@on_fake_driver
def test_an_option_that_changes_in_place(gpu, is_nested):
    for size in (Counter(2), np.array(2)):
        option = [size] if is_nested else size
        assert ng.max_pool1d(signal(), 2, option).shape == (1, 4, 32)
        size.__init__(4) if isinstance(size, Counter) else size.fill(4)
        assert ng.max_pool1d(signal(), 2, option).shape == (1, 4, 16)


@pytest.mark.parametrize("wrong", [(2.0,), [True], np.array([2.0]), np.float32(2), Fraction(2)])
@on_fake_driver
def test_an_option_that_equals_a_valid_one_is_still_refused(gpu, wrong):
    for valid in [(2,), [2], np.array([2]), np.int32(2)]:
        ng.max_pool1d(signal(), 2, valid)
    with pytest.raises(TypeError, match="stride"):
        ng.max_pool1d(signal(), 2, wrong)


@pytest.mark.parametrize("number", [float, np.float32, np.float64])
@on_fake_driver
def test_each_zero_keeps_its_sign(gpu, number):
    for alpha in (0.0, -0.0, 0.0, -0.0):
        ng.addmm(square(), square(), square(), alpha=number(alpha))
        assert (struct.pack("f", -0.0) in gpu.launches[-1].parameters) == np.signbit(alpha)


@on_fake_driver
def test_a_helper_is_compiled_with_its_globals_as_they_are_now(gpu):
    from numba import cuda

    global SCALE
    helper = cuda.jit(device=True)(lambda x: x * np.float32(SCALE))
    for SCALE in (1234.5, 6789.5):
        ng.mm(square(), square(), activation=lambda x: helper(x))
        assert struct.pack("f", SCALE) in gpu.launches[-1].cubin


@on_fake_driver
def test_a_call_runs_on_the_current_stream(gpu):
    for stream in (0, SIDE, 0, *range(SIDE, SIDE + 12), SIDE):
        with cupy.using_stream(stream):
            ng.max_pool1d(signal(), 2)
        assert gpu.launches[-1].stream == (stream or LEGACY)


@on_fake_driver
def test_threads_share_the_default_stream(gpu):
    pooled = ng.max_pool1d(signal(128), 2)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(ng.max_pool1d, pooled, 2).result()
    first, second = gpu.launches
    assert first in second.after


@pytest.mark.parametrize(
    ("current", "expected"),
    [(GREEN, GREEN), (GREEN_OF_SECOND_GPU, PRIMARY[0]), (PRIMARY[1], PRIMARY[0]), (UNRELATED, PRIMARY[0])],
)
@on_fake_driver
def test_the_context_of_a_call(gpu, current, expected):
    gpu.contexts.append(current)
    for _ in range(2):
        ng.max_pool1d(signal(), 2)
    assert [launch.context for launch in gpu.launches] == [expected] * 2
    assert gpu.contexts == [PRIMARY[0], current]


@on_fake_driver
def test_a_call_runs_on_its_arrays_gpu(gpu):
    there = cupy.ndarray((8, 8), "float32", cupy.Pointer(gpu.allocate(256, device=1)))
    ng.mm(square(), square())
    ng.mm(there, there)
    assert [launch.context for launch in gpu.launches] == list(PRIMARY)
    with pytest.raises(ValueError, match="is on GPU 1"):
        ng.mm(square(), there)


@on_fake_driver
def test_a_failed_launch_is_raised(gpu):
    ng.max_pool1d(signal(), 2)
    gpu.launch_result = Result.CUDA_ERROR_LAUNCH_FAILED
    with pytest.raises(RuntimeError, match="LAUNCH_FAILED"):
        ng.max_pool1d(signal(), 2)


@pytest.mark.parametrize("is_a_node", [False, True])
@on_fake_driver
def test_a_graph_keeps_a_workspace_unless_it_allocates_that_itself(gpu, is_a_node):
    out = square()
    assert not gpu.block_at(workspace_of(gpu, long_product(out=out)))
    graph, cupy.current.allocates_in_stream_order = gpu.begin_capture(SIDE), is_a_node
    with cupy.using_stream(SIDE):
        workspace = workspace_of(gpu, long_product(out=out))
    del gpu.captures[SIDE], cupy.current.allocates_in_stream_order
    ng.synchronize()
    assert bool(gpu.block_at(workspace)) != is_a_node
    graph.destroy()
    ng.synchronize()
    assert not gpu.block_at(workspace)


@on_fake_driver
def test_the_calls_of_a_graph_share_a_workspace_that_is_large_enough(gpu):
    def workspace(side):
        operands = cupy.ndarray((side, 8192)), cupy.ndarray((8192, side))
        block = gpu.block_at(workspace_of(gpu, ng.mm(*operands)))
        assert block.size >= ng.explain(ng.mm, *operands).workspace_bytes
        return block

    graph = gpu.begin_capture(SIDE)
    with cupy.using_stream(SIDE):
        small, again, large, later = map(workspace, (8, 8, 128, 8))
    del gpu.captures[SIDE]
    graph.destroy()
    assert small is again is not large is later


@pytest.mark.parametrize("compiles", [True, False])
@on_fake_driver
def test_a_call_that_compiles_frees_its_operands_without_the_collector(gpu, compiles):
    salt = np.float32(int.from_bytes(os.urandom(3)))  # so that no cache has it
    gc.disable()
    try:
        alive = weakref.ref(input := square())
        try:
            ng.mm(input, input, activation=(lambda x: min(x, salt)) if compiles else lambda x: x.missing)
        except TypeError:
            assert not compiles
        assert len(gpu.launches) == compiles
        del input
        assert alive() is None
    finally:
        gc.enable()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@on_fake_driver
def test_a_forked_child_is_told_so_and_may_use_the_host(gpu):
    def child():
        for array in (signal(), signal(256)):
            with pytest.raises(RuntimeError, match="forked"):
                ng.max_pool1d(array, 2)
        ng.synchronize()
        return ng.max_pool1d([[1, 2]], 2).item()

    ng.max_pool1d(signal(), 2)
    ng.repeat_interleave(cupy.ndarray((4,), "int64"), output_size=8)  # it reports faults through mapped memory
    if not (process := os.fork()):
        try:
            os._exit(child())
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(process, 0)[1]) == 2


@on_fake_driver
def test_routed_calls_launch_on_their_own_tensors_and_translate_once(gpu):
    import torch

    from numba_gems.torch import eager, rewrites

    def assert_launched_on(*tensors):
        assert {tensor.data_ptr() for tensor in tensors} <= gpu.launches[-1].addresses

    with (  # CPU tensors pose as those of the first GPU
        mock.patch.object(rewrites, "DEVICE", "cpu"),
        mock.patch.multiple(libraries.torch(), device=lambda tensor: 0, stream=lambda device: SIDE),
        mock.patch.object(libraries.torch(), "_empty_strided_cuda", lambda *given: torch.empty_strided(*given[:2])),
        mock.patch("torch.cuda.device_count", return_value=1),
        mock.patch.object(eager, "_run_cold", wraps=eager._run_cold) as translated,
        ng.torch.enable() as routed,
    ):
        for _ in range(3):
            a, b, out = (torch.empty(8, 8) for _ in range(3))
            assert_launched_on(a, b, a @ b)
            assert_launched_on(a, b, torch.mm(a, b, out=out))
        with pytest.raises(RuntimeError, match="cannot be multiplied"):
            a @ b[1:]
        torch.mm(a, b, out=a)
    assert (routed.calls, routed.fallbacks, translated.call_count) == ({"mm": 6}, {"mm": 2}, 3)
    assert [launch.stream for launch in gpu.launches] == [SIDE] * 6
