"""convolve and correlate against SciPy, the choice of method, and what the module refuses."""

import inspect
from unittest import mock

import numpy as np
import pytest
import scipy.signal
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import numba_gems as ng
from numba_gems.ops.fft import numpy_fft
from tests.ops.cases import HOPPER, call, empty
from tests.ops.signal.drawing import arrays, assert_close, modes, noise, type_pairs, widened

names = st.sampled_from(["convolve", "correlate"])


@settings(max_examples=settings().max_examples // 2 + 1)  # the simulator is slow on direct sums
@given(data=st.data(), name=names, mode=modes, method=st.sampled_from(["direct", "fft", "auto"]))
def test_matches_scipy(anywhere, data, name, mode, method):
    ndim = data.draw(st.sampled_from([1, 2, 3, 0]))
    size = st.integers(1, [1, 14, 4, 2][ndim] * (1 if anywhere.name == "simulator" else 5))
    shapes = [data.draw(st.tuples(*[size] * ndim)) for _ in range(2)]
    a, b = (data.draw(arrays(*each)) for each in zip(shapes, data.draw(type_pairs(anywhere)), strict=True))
    try:
        exact = getattr(scipy.signal, name)(widened(a), widened(b), mode, "direct")
    except ValueError:
        with pytest.raises(ValueError, match="at least as long"):
            anywhere.call(getattr(ng.signal, name), a, b, mode, method)
        return
    assert_close(anywhere.call(getattr(ng.signal, name), a, b, mode, method), exact, np.result_type(a, b), a, b)


@pytest.mark.parametrize(("mode", "method"), [("same", "direct"), ("valid", "direct"), ("same", "fft")])
def test_correlating_with_a_longer_complex_array(anywhere, mode, method):
    a, b = noise(0, 4, "complex64"), noise(1, 14, "complex64")
    exact = scipy.signal.correlate(widened(a), widened(b), mode)
    assert_close(anywhere.call(ng.signal.correlate, a, b, mode, method), exact, a.dtype, a, b)


@pytest.mark.parametrize(("dtype", "method"), [("int64", "auto"), ("int16", "auto"), ("int16", "fft"), ("bool", "fft")])
def test_integers_are_exact_and_wrap_around(anywhere, dtype, method):
    a, b = (np.random.default_rng(n).integers(-(2**62), 2**62, n).astype(dtype) for n in (30, 9))
    if dtype == "bool":
        a[5:25] = False
    actual = anywhere.call(ng.signal.convolve, a, b, method=method)
    np.testing.assert_array_equal(actual, np.convolve(a, b), strict=True)


def test_a_sum_of_256_bools_is_true(anywhere):
    mask = np.ones(256, bool)
    assert anywhere.call(ng.signal.convolve, mask, mask, "valid").tolist() == [True]


@pytest.mark.parametrize("name", ["convolve", "correlate"])
def test_the_middle_of_an_operand_that_spans_four_axes(anywhere, name):
    a, b = noise(0, (2, 1, 1, 4), "float32"), noise(1, (3, 2, 4, 4), "float32")
    exact = getattr(scipy.signal, name)(widened(a), widened(b), "same")
    assert_close(anywhere.call(getattr(ng.signal, name), a, b, "same", "direct"), exact, a.dtype, a, b)


@pytest.mark.parametrize(("largest", "is_by_fft"), [(2**16, True), (-(2**27), False)])
def test_auto_on_numpy_takes_the_fft_for_integers_if_that_is_exact(largest, is_by_fft):
    a = np.full(3000, largest) - noise(0, 3000, "uint8")
    with mock.patch.object(numpy_fft, "convolve", wraps=numpy_fft.convolve) as by_fft:
        np.testing.assert_array_equal(ng.signal.convolve(a, a), np.convolve(a, a), strict=True)
    assert by_fft.called == is_by_fft


@pytest.mark.parametrize(
    ("shape", "taps", "dtype", "algorithm"),
    [
        ((16_000_000,), (9,), "float32", "direct"),
        ((16_000_000,), (999,), "float32", "fft"),
        ((16_000_000,), (999,), "int16", "direct"),
        ((2**28,), (2**28,), "float32", "fft"),  # too long for the direct kernels
        ((4096, 4096), (5, 5), "float32", "direct"),
        ((41, 41), (4096, 4096), "float32", "fft"),
        ((9, 9, 9, 9, 1), (1, 9, 9, 9, 9), "int16", "fft"),
    ],
)
def test_auto_on_hopper(shape, taps, dtype, algorithm):
    planned = call(ng.signal.convolve, empty(*shape, dtype=dtype), empty(*taps, dtype=dtype)).planned(HOPPER)
    assert planned.plan().algorithm == algorithm


def test_a_filter_on_the_host_follows_the_signal(on_gpu):
    x, h = noise(0, 999, "float32"), noise(1, 9, "float32")
    assert_close(on_gpu.get(ng.signal.fftconvolve(on_gpu.put(x), h)), np.convolve(widened(x), h), x.dtype, x, h)
    assert_close(on_gpu.get(ng.signal.upfirdn(h, on_gpu.put(x))), np.convolve(widened(x), h), x.dtype, x, h)


@pytest.mark.parametrize("name", ng.signal.__all__)
def test_signatures_are_scipys(name):
    ours, theirs = (
        inspect.signature(getattr(module, name)).parameters.values() for module in (ng.signal, scipy.signal)
    )
    assert [(each.name, each.default, each.kind) for each in ours] == [(e.name, e.default, e.kind) for e in theirs]


ROW, SQUARE = np.ones(3), np.ones((2, 2))
REFUSED = [
    ("convolve", (ROW, SQUARE), {}),
    ("convolve", (ROW, ROW), {"mode": "wide"}),
    ("convolve", (ROW, ROW), {"method": "fast"}),
    ("convolve", (ROW[:0], ROW), {}),
    ("correlate", (np.ones((3, 1)), np.ones((2, 2))), {"mode": "valid"}),
    ("fftconvolve", (ROW, SQUARE), {}),
    ("fftconvolve", (np.ones((3, 2)), SQUARE), {"axes": 1}),
    *[("fftconvolve", (SQUARE, SQUARE), {"axes": axes}) for axes in ((), (0, -2), 2, 0.5)],
    ("upfirdn", (SQUARE, ROW), {}),
    ("upfirdn", (ROW[:0], ROW), {}),
    ("upfirdn", (ROW, ROW[:0], 5), {}),
    *[("upfirdn", (ROW, ROW), options) for options in ({"up": 0}, {"down": -1}, {"up": None}, {"axis": 1})],
    *[("upfirdn", (ROW, ROW), options) for options in ({"mode": "wide"}, {"cval": 1j})],
]


@pytest.mark.parametrize(("name", "arguments", "options"), REFUSED)
def test_errors_are_scipys(anywhere, name, arguments, options):
    with pytest.raises((ValueError, TypeError, IndexError)) as theirs:
        getattr(scipy.signal, name)(*arguments, **options)
    with pytest.raises(theirs.type):
        anywhere.call(getattr(ng.signal, name), *arguments, **options)


def test_what_only_scipy_offers_is_refused():
    for function in (ng.signal.convolve, ng.signal.fftconvolve):
        with pytest.raises(ValueError, match="at most 3 axes"):
            function(*[np.ones((2,) * 4)] * 2)
    with pytest.raises(ValueError, match="'constant'"):
        ng.signal.upfirdn(ROW, ROW, mode="reflect")


@pytest.mark.parametrize("name", ng.signal.__all__)
def test_a_tensor_that_requires_gradients_is_refused(name):
    with pytest.raises(TypeError, match="conv1d"):
        getattr(ng.signal, name)(torch.ones(3), torch.ones(3, requires_grad=True))
