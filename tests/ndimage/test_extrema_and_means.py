"""The maximum, minimum and uniform filters against SciPy's."""

import contextlib
import math
from unittest import mock

import numpy as np
import pytest
import scipy.ndimage
from hypothesis import given, settings
from hypothesis import strategies as st

from numba_gems import ndimage
from numba_gems.core import chunks
from numba_gems.core.dtypes import DTYPES, TABLE
from numba_gems.core.errors import ArgumentError
from numba_gems.ops.pool import plan_box, plan_sliding
from numba_gems.runtime import dispatch
from tests import backends
from tests.backends import assert_equal, assert_gaps_untouched
from tests.ops.cases import GPUS, call, empty
from tests.strategies import LAYOUTS, arranged, seeds

MODES = ["reflect", "constant", "nearest", "mirror", "wrap", "grid-mirror", "grid-constant", "grid-wrap"]
REALS = ["bool", *(name for name in TABLE if "float16" not in name)]
EXTREMA = ["maximum_filter", "minimum_filter"]
few = settings(max_examples=max(settings().max_examples // 3, 2))


@contextlib.contextmanager
def in_small_tiles(backend, way=None):
    """Small arrays get several pieces or blocks. `way` is the algorithm to take where there is a choice."""
    with contextlib.ExitStack() as stack:
        patches = [mock.patch.dict(dispatch.prepared_calls, clear=True), mock.patch.object(chunks, "PIECE", 300)]
        if backend.name == "simulator":
            patches += [
                mock.patch.object(plan_box, "THREADS", 16),
                mock.patch.object(plan_sliding, "BLOCK_SIZES", (32,)),
            ]
        if way:
            patches += [
                mock.patch.object(plan_box.BoxPlan, "microseconds", lambda *_: 1e-3 if way == "box" else math.inf),
                mock.patch.object(plan_sliding, "MAX_KERNEL", 20 if way != "box" else 100),
            ]
        for patch in patches:
            stack.enter_context(patch)
        yield


def values_of(random, shape, dtype):
    if dtype == "bool":
        return random.random(shape) < random.choice([0.1, 0.9])
    if "int" in dtype:  # SciPy works in float64
        limits = np.iinfo(dtype)
        return random.integers(max(limits.min, -(2**40)), min(limits.max, 2**40), shape, endpoint=True).astype(dtype)
    return (random.normal(size=shape) + (1j * random.normal(size=shape) if "complex" in dtype else 0)).astype(dtype)


def random_call(seed, dtype, most_axes=4):
    """An array of a few hundred elements at most, the window's sides, and the other options."""
    random = np.random.default_rng(seed)
    rank = random.choice([1, 2, 2, 3, 3, 4, 5])
    shape = random.integers(1, (200, 30, 11, 6, 5)[rank - 1], rank)
    input = arranged(values_of(random, shape, dtype), random.choice([*LAYOUTS, "broadcast"]))
    count = min(rank if random.random() < 0.5 else random.integers(1, rank + 1), most_axes)
    axes = [int(axis - rank * random.integers(2)) for axis in random.permutation(rank)[:count]]
    sizes = [int(random.integers(1, 8 if count > 2 else 11)) for _ in axes]
    if random.random() < 0.3:
        sizes[0] = int(random.integers(11, 30))
    origin = [int(random.integers(n) - n // 2) * int(random.integers(2)) for n in sizes]
    modes = [str(random.choice(MODES)) for _ in axes]
    cval = float(random.choice([0, 1] if dtype == "bool" else [0, 1, 2.5, 100, -3]))
    return input, sizes, {"mode": modes, "cval": cval, "origin": origin, "axes": axes}


def assert_like_scipys_mean(actual, expected, passes):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind in "biu":
        assert abs(actual.astype(float) - expected.astype(float)).max(initial=0) <= passes * (passes > 1)
    else:
        tolerance = 20 * np.finfo(expected.dtype).eps * max(abs(expected).max(initial=0), 1)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


ways = st.sampled_from(["box", "box", "axis by axis"])


@few
@given(seeds, st.sampled_from(REALS), st.sampled_from(EXTREMA), ways)
def test_extrema(anywhere, seed, dtype, name, way):
    input, sizes, options = random_call(seed, dtype)
    options["cval"] = abs(options["cval"]) if dtype.startswith("u") else options["cval"]
    with in_small_tiles(anywhere, way):
        actual = anywhere.call(getattr(ndimage, name), input, sizes, **options)
    assert_equal(actual, getattr(scipy.ndimage, name)(input, sizes, **options))


@few
@given(seeds, st.sampled_from([*REALS, "complex64", "complex128"]), ways)
def test_means(anywhere, seed, dtype, way):
    input, sizes, options = random_call(seed, dtype)
    options["cval"] = abs(options["cval"]) * (1 + 2j * (seed % 2) if "complex" in dtype else 1)
    with in_small_tiles(anywhere, way):
        actual = anywhere.call(ndimage.uniform_filter, input, sizes, **options)
    assert_like_scipys_mean(actual, scipy.ndimage.uniform_filter(input, sizes, **options), len(sizes))


@few
@given(seeds, st.sampled_from(REALS), st.sampled_from(EXTREMA))
def test_footprints(anywhere, seed, dtype, name):
    input, sizes, options = random_call(seed, dtype, most_axes=3)
    sizes = [sizes[0], *(min(size, 3) for size in sizes[1:])]
    footprint = np.random.default_rng(seed).random(sizes) < (0.5, 0.95)[seed % 2]
    footprint.flat[0] = True
    options |= {"mode": options["mode"][0], "origin": -(min(sizes) // 2) * (seed % 3 == 0)}
    options["cval"] = abs(options["cval"]) if dtype.startswith("u") else options["cval"]
    # SciPy's own reflection goes wrong under a footprint that is several times as long as the array.
    pad = {"reflect": "symmetric", "grid-mirror": "symmetric"}.get(options["mode"])
    margins = [
        (30 * (pad is not None and any(a % input.ndim == n for a in options["axes"])),) * 2 for n in range(input.ndim)
    ]
    expected = getattr(scipy.ndimage, name)(np.pad(input, margins, pad or "edge"), None, footprint, **options)
    with in_small_tiles(anywhere):
        actual = anywhere.call(getattr(ndimage, name), input, None, footprint, **options)
    assert_equal(actual, expected[tuple(slice(m, m + n) for (m, _), n in zip(margins, input.shape, strict=True))])


@few
@given(seeds, st.sampled_from([*EXTREMA, "uniform_filter"]), st.sampled_from(["int16", "float32"]), ways)
def test_one_axis_into_another_dtype(anywhere, seed, name, dtype, way):
    input, (size,), options = random_call(seed, dtype, most_axes=1)
    arguments = size, options["axes"][0], ["float64", "int32", "int8"][seed % 3], options["mode"][0], options["cval"]
    with in_small_tiles(anywhere, way):
        actual = anywhere.call(getattr(ndimage, name + "1d"), input, *arguments, *options["origin"])
    expected = getattr(scipy.ndimage, name + "1d")(input, *arguments, *options["origin"])
    if name in EXTREMA:
        assert_equal(actual, expected)
    elif expected.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, atol=1e-10)
    else:
        assert abs((actual - expected).astype(int)).max() <= (dtype == "float32")


@pytest.mark.parametrize(("sizes", "way"), [((3, 12, 1), "box"), ((3, 2, 4), "box"), ((3, 2, 4), "axis by axis")])
def test_each_way_is_taken_and_writes_only_its_output(kernels, sizes, way):
    input = values_of(np.random.default_rng(0), (9, 21, 3), "float32")
    output = arranged(np.zeros_like(input), "sliced")
    with in_small_tiles(kernels, way):
        assert kernels.explain(ndimage.maximum_filter, input, sizes).algorithm == way
        result = kernels.call(ndimage.maximum_filter, input, sizes, output=output)
    assert_equal(result, scipy.ndimage.maximum_filter(input, sizes))
    assert_gaps_untouched(result)


@pytest.mark.parametrize("window", [{"size": 3}, {"footprint": [[0, 1], [1, 1]]}])
def test_output_may_be_the_input(anywhere, window):
    values = values_of(np.random.default_rng(0), (10, 13), "float32")
    array = anywhere.put(values.copy())
    with in_small_tiles(anywhere):
        assert ndimage.maximum_filter(array, output=array, **window) is array
    assert_equal(anywhere.get(array), scipy.ndimage.maximum_filter(values, **window))


@pytest.mark.parametrize("name", ["maximum_filter", "uniform_filter"])
def test_a_nan_reaches_only_its_windows(anywhere, name):
    input = np.ones((12, 30), np.float32)
    input[4, 11] = np.nan
    with in_small_tiles(anywhere, "box"):
        result = anywhere.call(getattr(ndimage, name), input, (3, 11))
    assert_equal(result, np.where(scipy.ndimage.maximum_filter(np.isnan(input), (3, 11)), np.nan, input))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "uint64"])
def test_types_beyond_scipys(anywhere, dtype):
    small = np.random.default_rng(0).integers(0, 100, (9, 12))
    offset = np.array(2**63 + 1 if dtype == "uint64" else 0, DTYPES[dtype])
    with in_small_tiles(anywhere, "box"):
        result = anywhere.call(ndimage.minimum_filter, small.astype(offset.dtype) + offset, 3)
    assert_equal(result - offset, scipy.ndimage.minimum_filter(small, 3).astype(offset.dtype))


@pytest.mark.gpu
def test_a_lazily_conjugated_tensor():
    import torch

    input, options = values_of(np.random.default_rng(0), (9, 12), "complex64"), {"mode": "constant", "cval": 1 + 2j}
    actual = ndimage.uniform_filter(torch.tensor(input, device="cuda").conj(), 3, **options).cpu().numpy()
    assert_like_scipys_mean(actual, scipy.ndimage.uniform_filter(input.conj(), 3, **options), 2)


@pytest.mark.gpu
@pytest.mark.parametrize("footprint", [np.ones((3, 3)), np.eye(3)])
def test_a_plane_past_32_bits(footprint):
    import cupy

    corner = values_of(np.random.default_rng(0), (20, 30), "uint8")
    input = cupy.zeros((47_000, 47_000), "uint8")
    input[-20:, -30:] = cupy.asarray(corner)
    result = ndimage.maximum_filter(input, footprint=cupy.asarray(footprint))[-20:, -30:].get()
    assert_equal(result, scipy.ndimage.maximum_filter(np.pad(corner, (1, 0)), footprint=footprint)[1:, 1:])


def test_a_constant_image_keeps_its_mean(anywhere):
    input = np.full((9, 12), 65535, np.uint16)
    with in_small_tiles(anywhere, "box"):
        assert_equal(anywhere.call(ndimage.uniform_filter, input, (19, 21)), input)


@pytest.mark.parametrize("cval", [np.inf, 1000, -1.5])
def test_cval_beyond_the_dtype(anywhere, cval):
    input = values_of(np.random.default_rng(0), (5, 6), "uint8")
    with in_small_tiles(anywhere, "box"):
        result = anywhere.call(ndimage.minimum_filter, input, 3, mode="constant", cval=cval)
    exact = scipy.ndimage.minimum_filter(input.astype(float), 3, mode="constant", cval=cval)
    assert_equal(result, exact.astype(np.int64).astype(np.uint8))


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), (1, 1)])
@pytest.mark.parametrize("name", ["maximum_filter", "uniform_filter"])
def test_arrays_with_at_most_one_element(anywhere, name, shape):
    input = np.full(shape, 7, np.float32)
    with in_small_tiles(anywhere):
        assert_equal(anywhere.call(getattr(ndimage, name), input, 4), input)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("maximum_filter", {}),
        ("maximum_filter", {"size": (3, 3, 3)}),
        ("maximum_filter", {"size": 3, "origin": 2}),
        ("maximum_filter", {"size": 3, "mode": "edge"}),
        ("maximum_filter", {"size": 3, "axes": (0, 0)}),
        ("maximum_filter", {"size": 3, "output": np.empty(3)}),
        ("maximum_filter", {"size": 3, "output": np.complex64}),
        ("minimum_filter", {"footprint": np.zeros((2, 2))}),
        ("minimum_filter", {"footprint": [1, 0, 1]}),
        ("minimum_filter", {"footprint": np.eye(2), "mode": ["wrap", "wrap"]}),
        ("minimum_filter", {"footprint": np.eye(2), "origin": 1}),
        ("minimum_filter", {"size": 2, "input": np.zeros(3, complex)}),
        ("minimum_filter1d", {"size": 0}),
        ("minimum_filter1d", {"size": 2.5}),
        ("uniform_filter1d", {"size": 3, "axis": 2}),
        ("uniform_filter1d", {"size": 1, "mode": "edge"}),
        ("uniform_filter", {"size": None}),
    ],
)
def test_errors_have_scipys_classes(name, options):
    options = {"input": np.zeros((4, 5))} | options
    with pytest.raises(Exception) as theirs:
        getattr(scipy.ndimage, name)(**options)
    with pytest.raises(theirs.type) as ours:
        getattr(ndimage, name)(**options)
    assert isinstance(ours.value, ArgumentError)


@pytest.mark.parametrize("name", ["maximum_filter", "uniform_filter", "minimum_filter1d"])
def test_a_size_may_be_an_array_without_axes(name):
    input = np.arange(12.0).reshape(3, 4)
    assert_equal(getattr(ndimage, name)(input, np.array(2)), getattr(scipy.ndimage, name)(input, np.array(2)))


def test_a_footprint_spans_three_axes_at_most():
    with pytest.raises(ValueError, match="3 axes at most"):
        ndimage.maximum_filter(np.zeros((3,) * 4), footprint=np.arange(16).reshape((2,) * 4))


def test_a_footprint_overrides_size():
    with pytest.warns(UserWarning, match="size is ignored"):
        assert ndimage.maximum_filter([1, 0, 0, 0], 9, [1, 1]).tolist() == [1, 1, 0, 0]


@pytest.mark.parametrize("sm", [75, 90])
@pytest.mark.parametrize("size", [3, 9, 101])
@pytest.mark.parametrize("shape", [(4096, 4096), (128, 512, 512)])
def test_workspace_is_one_result_at_most(sm, size, shape):
    input = empty(*shape, dtype="uint16")
    for array in (input, input.T):
        program = call(ndimage.uniform_filter, array, size).planned(GPUS[sm]).plan()
        assert program.workspace_bytes <= input.nbytes
        assert all(launch.shared_bytes <= GPUS[sm].shared_bytes for launch in program.launches)
        assert len(program.launches) < len(shape) or size > 9


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["maximum_filter", "uniform_filter"])
@pytest.mark.parametrize("dtype", ["float32", "uint16"])
def test_arrays_of_many_tiles(name, dtype):
    random = np.random.default_rng(0)
    windows = [((700, 901), size) for size in (2, 8, 9, 19, 101)] + [((300, 500, 3), (5, 7, 1))]
    with backends.named("cupy") as backend:
        for shape, size in [*windows, ((40, 90, 150), 3), ((40, 90, 150), 11), ((60, 70, 100), (3, 4, 1))]:
            input, mode = values_of(random, shape, dtype), str(random.choice(MODES))
            actual = backend.call(getattr(ndimage, name), input, size, mode=mode, cval=3)
            expected = getattr(scipy.ndimage, name)(input, size, mode=mode, cval=3)
            assert_like_scipys_mean(actual, expected, len(shape) * (name == "uniform_filter"))
