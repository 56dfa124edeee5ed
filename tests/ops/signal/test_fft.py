"""fftconvolve against SciPy, and every way to tile and split a transform."""

import itertools
import math
from unittest import mock

import numpy as np
import pytest
import scipy.signal
from hypothesis import given
from hypothesis import strategies as st

import numba_gems as ng
from numba_gems.core import chunks
from numba_gems.core.program import Candidate
from numba_gems.ops.fft import costs, plan
from numba_gems.ops.fft.tiling import FftConfig, splits
from numba_gems.runtime import dispatch
from tests.ops.cases import GPUS, HOPPER, call, empty
from tests.ops.signal.drawing import arrays, assert_close, modes, noise, type_pairs, widened


@st.composite
def shapes_and_axes(draw, longest):
    ndim = draw(st.sampled_from([1, 2, 2, 3, 4, 0]))
    axes = draw(st.lists(st.integers(0, ndim - 1), min_size=1, max_size=3, unique=True)) if ndim else []
    size = st.integers(1, max(2, round(longest ** (1 / max(ndim, 1)))))
    sizes = [
        (draw(size), draw(size)) if a in axes else draw(st.sampled_from([(3, 1), (2, 2), (1, 3), (1, 1)]))
        for a in range(ndim)
    ]
    spelled = None if len(axes) == ndim else [a - ndim * draw(st.booleans()) for a in axes]
    return tuple(n for n, _ in sizes), tuple(k for _, k in sizes), spelled


@given(data=st.data(), mode=modes)
def test_fftconvolve_matches_scipy(anywhere, data, mode):
    *shapes, axes = data.draw(shapes_and_axes(30 if anywhere.name == "simulator" else 3000))
    a, b = (data.draw(arrays(*each)) for each in zip(shapes, data.draw(type_pairs(anywhere)), strict=True))
    try:
        dtype = scipy.signal.fftconvolve(a, b, mode, axes).dtype
    except ValueError:
        with pytest.raises(ValueError, match="at least as long"):
            anywhere.call(ng.signal.fftconvolve, a, b, mode, axes)
        return
    with mock.patch.object(chunks, "PIECE", 64):
        actual = anywhere.call(ng.signal.fftconvolve, a, b, mode, axes)
    assert_close(actual, scipy.signal.fftconvolve(widened(a), widened(b), mode, axes), dtype, a, b)


# The two shapes, the axes, the dtype, the tiling, and the radices of the stages in each of its passes.
TILINGS = {
    "one pass": ((500,), (90,), None, "float32", FftConfig((512,), 1, False, 512), [[2, 16]]),
    "three passes": ((300,), (90,), None, "float32", FftConfig((320,), 1, False, 160), [[5, 2], [2]]),
    "five passes": ((130,), (50,), None, "complex64", FftConfig((192,), 1, False, 48), [[3], [2], [2]]),
    "odd count of tiles": ((17, 12), (4, 5), None, "float64", FftConfig((16, 10), 1, False, 256), [[5, 2]]),
    "an axis in two passes": ((2, 50), (3, 9), None, "complex128", FftConfig((64, 4), 1, False, 128), [[4, 2], [2]]),
    "volume": ((3, 4, 20), (2, 3, 4), None, "float32", FftConfig((16, 6, 4), 1, False, 192), [[4], [3, 2]]),
    "rows in a tile": ((5, 30), (5, 7), 1, "float32", FftConfig((32,), 4, False, 128), [[2]]),
    "columns in a tile": ((12, 19), (5, 1), 0, "float32", FftConfig((12,), 16, True, 96), [[3], [4]]),
    "a filter for each column": ((4, 19), (5, 19), 0, "complex64", FftConfig((8,), 16, True, 128), [[8]]),
    "colours": ((2, 3, 40, 2), (2, 2, 3, 1), (1, 2), "float32", FftConfig((16, 4), 1, False, 64), [[4]]),
}


def force(monkeypatch, config):
    monkeypatch.setattr(plan, "options", lambda *_: [Candidate(1, config)])
    monkeypatch.setattr(dispatch, "prepared_calls", {})


@pytest.mark.parametrize("name", TILINGS)
def test_each_kind_of_tiling(kernels, name, monkeypatch):
    shape, taps, axes, dtype, config, radices = TILINGS[name]
    (passes,) = (each for each in splits(config) if [[s.radix for s in p.stages] for p in each] == radices)
    force(monkeypatch, config)
    monkeypatch.setattr(costs, "best_split", lambda *_: (1, passes))
    monkeypatch.setattr(costs, "CHUNK_BYTES", 8 * config.points)
    a, b = noise(0, shape, dtype), noise(1, taps, dtype)
    assert kernels.explain(ng.signal.fftconvolve, a, b, "full", axes).config == config
    exact = scipy.signal.fftconvolve(widened(a), widened(b), "full", axes)
    assert_close(kernels.call(ng.signal.fftconvolve, a, b, "full", axes), exact, a.dtype, a, b)


@pytest.mark.parametrize("mode", ["full", "valid"])
def test_an_axis_that_is_too_long_goes_in_pieces(kernels, mode, monkeypatch):
    force(monkeypatch, FftConfig((32,), 1, False, 32))
    monkeypatch.setattr(plan, "_LONGEST_LINE", 80)
    a, b = noise(0, 100, "float32"), noise(1, 9, "float32")
    assert len(kernels.explain(ng.signal.fftconvolve, a, b, mode).kernels) == 6
    exact = scipy.signal.fftconvolve(widened(a), widened(b), mode)
    assert_close(kernels.call(ng.signal.fftconvolve, a, b, mode), exact, a.dtype, a, b)


@pytest.mark.parametrize("types", [("float32", "float32"), ("float32", "complex64"), ("complex64", "complex64")])
def test_correlating_with_a_longer_array_of_several_tiles(kernels, types, monkeypatch):
    """Two real tiles travel as one complex tile, which must not be conjugated."""
    force(monkeypatch, FftConfig((32,), 1, False, 32))
    a, b = map(noise, (0, 1), (5, 40), types)
    exact = scipy.signal.correlate(widened(a), widened(b))
    assert_close(kernels.call(ng.signal.correlate, a, b, method="fft"), exact, b.dtype, a, b)


def test_a_nan_or_a_huge_value_stays_in_its_entry_of_the_batch(anywhere):
    a, b = noise(0, (4, 20), "float32"), noise(1, (1, 5), "float32")
    a[0, 3], a[2] = np.nan, 1e20
    actual = anywhere.call(ng.signal.fftconvolve, a, b, axes=1)
    assert np.isnan(actual[0, 3:8]).all()
    assert_close(actual[1::2], scipy.signal.fftconvolve(widened(a[1::2]), widened(b), axes=1), a.dtype, a[1::2], b)


@pytest.mark.parametrize(("shape", "other"), [((0,), (3,)), ((2, 3), (4, 0))])
def test_an_empty_operand_gives_scipys_empty_result(anywhere, shape, other):
    actual = anywhere.call(ng.signal.fftconvolve, np.ones(shape, "float32"), np.ones(other, "float32"))
    assert (actual.shape, actual.dtype) == ((0,), np.float64)


@pytest.mark.parametrize("sm", [75, 90])
def test_one_kernel_serves_all_sizes_ranks_and_complex_numbers(sm):
    shapes = [((n,), (k,)) for n, k in itertools.product((100, 16_000_000), (5, 4097, 1_000_000))]
    shapes += [((4096, 4096), (k, k)) for k in (9, 255)] + [((128, 512, 512), (31, 31, 31)), ((9, 999, 3), (1, 99, 1))]
    launches = [
        launch
        for pair, dtype in itertools.product(shapes, ("float32", "complex64"))
        for launch in call(ng.signal.fftconvolve, *(np.empty(s, dtype) for s in pair)).planned(GPUS[sm]).plan().launches
    ]
    assert len({launch.kernel for launch in launches}) == 1
    assert max(launch.shared_bytes for launch in launches) <= GPUS[sm].shared_bytes


def test_a_short_filter_needs_one_pass_and_only_its_spectrum_as_workspace():
    program = (
        call(ng.signal.fftconvolve, *(empty(n, dtype="float32") for n in (16_000_000, 500))).planned(HOPPER).plan()
    )
    assert (len(program.launches), program.workspace_bytes) == (2, 8 * math.prod(program.config.lengths))


def test_a_filter_that_fills_the_largest_tile_is_refused():
    """Each tile would give one result."""
    signal = np.broadcast_to(np.float32(1), costs.MOST_POINTS)
    with pytest.raises(ValueError, match="too large for an FFT"):
        call(ng.signal.fftconvolve, signal, signal).planned(HOPPER).plan()


LARGE = [
    ((3_000_000,), (1000,)),
    ((3_000_000,), (30_001,)),
    ((2_500_000,), (2_400_001,)),
    ((1500, 1700), (17, 31)),
    ((1500, 1700), (300, 1100)),
    ((60, 130, 170), (9, 31, 20)),
    ((300, 200, 3), (31, 31, 1)),
    ((5000, 100), (700, 1)),
    ((5000, 100), (1, 30)),
]


@pytest.mark.parametrize("dtype", ["float32", "complex64", "float64"])
@pytest.mark.parametrize(("shape", "taps"), LARGE, ids=str)
def test_every_candidate_is_accurate_and_repeats_its_bits(on_gpu, shape, taps, dtype, monkeypatch):
    a, b = noise(0, shape, dtype), noise(1, taps, dtype)
    exact, operands = scipy.signal.fftconvolve(widened(a), widened(b), "same"), (on_gpu.put(a), on_gpu.put(b), "same")
    for config in {config.kind: config for config in ng.candidates(ng.signal.fftconvolve, *operands)[::-1]}.values():
        force(monkeypatch, config)
        first, second = (on_gpu.get(ng.signal.fftconvolve(*operands)) for _ in range(2))
        assert np.linalg.norm(first - exact) < 6 * np.finfo(dtype).eps * np.linalg.norm(exact), config
        np.testing.assert_array_equal(first, second)
