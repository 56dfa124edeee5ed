"""repeat_interleave: the specification against torch, and the kernels against the specification."""

import contextlib
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from numba_gems import repeat_interleave
from numba_gems.ops.repeat import plan
from numba_gems.runtime import dispatch
from tests import oracle
from tests.backends import assert_gaps_untouched, assert_same
from tests.strategies import arranged, layouts, repeat_cases


@contextlib.contextmanager
def planned_with(**patches):
    with mock.patch.multiple(plan, **patches), mock.patch.dict(dispatch.prepared_calls, clear=True):
        yield


@settings(max_examples=400)
@given(repeat_cases())
def test_reference_against_torch(arguments):
    def tensor(value):
        return torch.from_numpy(value.copy()) if isinstance(value, np.ndarray) else value

    tensors = list(map(tensor, arguments))
    if len(tensors) > 1 and torch.is_tensor(tensors[1]):
        tensors[1] = tensors[1].long()
    assert_same(oracle.repeat_interleave(*arguments), torch.repeat_interleave(*tensors).numpy())


PATHS = {
    "as planned": {"THREADS": plan.THREADS},
    "separate scan": {
        "FUSED_ITEMS": (),
        "choose_tile": lambda program, stores, searches, short_rows: (2, 1 + searches),
    },
    "64-bit positions": {"MAX_32_BIT_COUNT": 0},
}


@pytest.mark.parametrize("path", PATHS)
@given(repeat_cases(), st.booleans(), st.none() | layouts)
def test_kernels_against_reference(kernels, path, arguments, give_size, out_layout):
    expected = oracle.repeat_interleave(*arguments)
    dim = arguments[2] if len(arguments) == 3 else None
    options = {"output_size": expected.shape[dim or 0]} if give_size else {}
    if out_layout:
        options["out"] = arranged(np.zeros_like(expected), out_layout)
    with planned_with(**PATHS[path]):
        result = kernels.call(repeat_interleave, *arguments, **options)
    assert_same(result, expected)
    if out_layout:
        assert_gaps_untouched(result)


@pytest.mark.parametrize(("length", "scan"), [(200, []), (3000, []), (4400, ["sum_segments", "scan_segments"])])
def test_runs_of_zeros_and_a_large_count(kernels, length, scan):
    counts = np.random.default_rng(length).integers(0, 3, length).astype(np.int32) * (np.arange(length) % 1000 < 50)
    counts[length // 2] = 2500
    planned = kernels.explain(repeat_interleave, counts, output_size=counts.sum())
    assert [kernel.name for kernel in planned.kernels] == [*scan, "repeat_by_counts"]
    assert planned.workspace_bytes <= 8 * length
    assert_same(kernels.call(repeat_interleave, counts), np.repeat(np.arange(length, dtype=np.int32), counts))


@pytest.mark.parametrize(("shape", "most"), [((9, 100), 8), ((700, 3), 3), ((2, 40, 3), 300), ((1, 900, 1), 30)])
def test_short_rows_along_an_inner_axis(kernels, shape, most):
    input = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
    counts = np.random.default_rng(1).integers(0, most, shape[1])
    assert_same(kernels.call(repeat_interleave, input, counts, 1), np.repeat(input, counts, 1))


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "float64"])
def test_one_count_stores_whole_vectors_and_needs_no_workspace(kernels, dtype):
    input = np.arange(1501).astype(dtype)
    planned = kernels.explain(repeat_interleave, input, 3)
    assert (planned.config.vector_units * input.itemsize, planned.workspace_bytes) == (16, 0)
    assert_same(kernels.call(repeat_interleave, input, 3), np.repeat(input, 3))


@pytest.mark.parametrize(("repeats", "dim"), [(3, 0), (2, 1), (5, None), (np.arange(20) % 7, 0)])
def test_a_transposed_input_is_gathered_once(kernels, repeats, dim, monkeypatch):
    monkeypatch.setattr("numba_gems.ops.repeat.plan._GATHERS_PER_LAUNCH", 0)
    input = np.arange(340, dtype="int16").reshape(17, 20).T
    planned = kernels.explain(repeat_interleave, input, repeats, dim)
    assert (len(planned.kernels), planned.workspace_bytes, planned.config.source_axes) == (2, input.nbytes, 0)
    assert_same(kernels.call(repeat_interleave, input, repeats, dim), np.repeat(input, repeats, dim))


@pytest.mark.parametrize("dtype", ["bool", "S3", "U3", "datetime64[s]", "V16", [("a", "i1"), ("b", "i4")]])
def test_any_dtype_of_up_to_16_bytes(kernels, dtype):
    if kernels.name != "simulator" and dtype != "bool":
        pytest.skip("CuPy and torch have no such dtype")
    input = (np.arange(6 * np.dtype(dtype).itemsize, dtype=np.uint8) % 2).view(dtype).reshape(2, 3)
    assert kernels.call(repeat_interleave, input.T, [2, 1], 1).tobytes() == np.repeat(input.T, [2, 1], 1).tobytes()


FIVE = np.array([5, 6, 7, 8, 9])


@pytest.mark.parametrize(
    ("arguments", "options", "expected"),
    [
        ((FIVE, np.array([0, 2, 0, 1, 0])), {}, np.array([6, 6, 8])),
        ((FIVE, [0, 2, 0, 1, 0]), {"output_size": 3}, np.array([6, 6, 8])),
        ((np.array([0, 2, 1], np.int32),), {}, np.array([1, 1, 2], np.int32)),
        ((), {"repeats": np.array([0, 2, 1], np.int32)}, np.array([1, 1, 2], np.int32)),
        ((np.array([], np.int32),), {}, np.array([], np.int32)),
        ((FIVE[:2], np.array(2)), {}, np.array([5, 5, 6, 6])),
        ((FIVE[:2], np.array([2])), {"output_size": 4}, np.array([5, 5, 6, 6])),
        ((FIVE[:2], np.int8(2)), {"axis": -1}, np.array([5, 5, 6, 6])),
        ((FIVE[:0], []), {}, FIVE[:0]),
        ((FIVE[:3], np.array([100, 100, 100], np.int8)), {}, np.repeat(FIVE[:3], 100)),
    ],
)
def test_edge_cases(anywhere, arguments, options, expected):
    assert_same(anywhere.call(repeat_interleave, *arguments, **options), expected)


@pytest.mark.parametrize(
    ("arguments", "options", "error", "message"),
    [
        ((FIVE[:2], np.array([-1, 3])), {"output_size": 2}, ValueError, "negative"),
        ((FIVE[:2], np.array([-1, 3])), {}, ValueError, "negative"),
        ((FIVE[:2], np.array([1, 300])), {"output_size": 2}, ValueError, "output_size"),
        ((FIVE[:2], np.array([1, 1])), {"output_size": 300}, ValueError, "output_size"),
        ((FIVE[:2], np.array([1, 1])), {"output_size": 0}, ValueError, "output_size"),
        ((FIVE[:2], np.array([3])), {"output_size": 4}, ValueError, "output_size"),
        ((FIVE[:2], 3), {"output_size": 4}, ValueError, "output_size"),
        ((FIVE, np.array([2**62] * 4 + [2])), {}, ValueError, "sum"),
        ((FIVE, np.array([2**62] * 4 + [2])), {"output_size": 2}, ValueError, "sum"),
        ((FIVE[:2], np.array([2**64 - 1, 3], np.uint64)), {"output_size": 2}, ValueError, "sum"),
        ((FIVE, 2**61), {}, ValueError, "too large"),
        ((FIVE, -1), {}, ValueError, "repeats"),
        ((FIVE, np.array([1, 2])), {}, ValueError, "repeats"),
        ((FIVE, np.ones(5)), {}, TypeError, "repeats"),
        ((FIVE, 2.0), {}, TypeError, "repeats"),
        ((np.ones((2, 2), int),), {}, ValueError, "repeats"),
        ((np.ones(200, np.int8),), {}, ValueError, "dtype"),
        ((FIVE, 2, 1), {}, np.exceptions.AxisError, "dim"),
        ((FIVE, 2, 0), {"axis": 0}, TypeError, "axis"),
        ((), {}, TypeError, "repeats"),
    ],
)
def test_errors_are_raised_once(anywhere, arguments, options, error, message):
    with pytest.raises(error, match=message):
        anywhere.call(repeat_interleave, *arguments, **options)
    assert anywhere.call(repeat_interleave, FIVE[:2], np.array([1, 2])).tolist() == [5, 6, 6]


@pytest.mark.gpu
@pytest.mark.parametrize("counts", [[-1, 3], [1, 5000], [1, 0]])
def test_bad_counts_write_nothing_outside_the_result(counts):
    buffer = torch.zeros(8192, dtype=torch.int64, device="cuda")
    input, counts = torch.tensor([5, 6], device="cuda"), torch.tensor(counts, device="cuda")
    repeat_interleave(input, counts, output_size=2, out=buffer[64:66])
    torch.cuda.synchronize()
    with pytest.raises(ValueError, match="repeat_interleave"):
        repeat_interleave(input, 2)
    assert not buffer[:64].any()
    assert not buffer[66:].any()
