"""correlate, convolve and the Gaussian filters give SciPy's results."""

import contextlib
from unittest import mock

import numpy as np
import pytest
import scipy.ndimage
from hypothesis import given, settings
from hypothesis import strategies as st

from numba_gems import ndimage
from numba_gems.ops.conv import filter_image
from numba_gems.runtime import dispatch
from tests.backends import assert_gaps_untouched
from tests.strategies import LAYOUTS, arranged, seeds

MODES = ["reflect", "constant", "nearest", "mirror", "wrap", "grid-mirror", "grid-constant", "grid-wrap"]
REAL = ["float32", "uint16", "float64", "uint8", "int16", "int8", "bool", "int32", "uint32", "int64", "uint64"]
COMPLEX = ["complex64", "complex128"]
ON_GPU = [("float32", None), ("uint16", None), ("complex64", None), ("int32", None), ("bool", "float32")]
EXAMPLES = settings().max_examples
SHAPES = {  # by rank
    False: [[()], [(1,), (2,), (7,), (300,), (0,)], [(1, 5), (6, 2), (19, 37), (70, 90), (0, 4), (3, 130)]],
    True: [[()], [(1,), (2,), (40,), (0,)], [(1, 5), (6, 2), (19, 21), (3, 35), (0, 4)]],
}
SHAPES[False] += [[(5, 1, 6), (21, 35, 3), (9, 18, 40)], [(2, 3, 9, 20), (4, 7, 6, 2)], [(2, 3, 4, 3, 2)]]
SHAPES[True] += [[(2, 1, 6), (18, 5, 3), (3, 4, 17)], [(2, 2, 3, 2)]]


def values(seed, shape, dtype, bound=50):
    """Whole numbers, so that sums are exact."""
    low = 0 if np.dtype(dtype).kind in "bu" else -bound
    real, imaginary = np.random.default_rng(seed).integers(low, 2 if dtype == "bool" else bound, (2, *shape))
    return np.asarray(real + 1j * imaginary if dtype in COMPLEX else real).astype(dtype)


@contextlib.contextmanager
def planning(backend, kernel="either"):
    """Small blocks let the simulator cross the borders of tiles in little time."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.dict(dispatch.prepared_calls, clear=True))
        if backend.name == "simulator":
            stack.enter_context(mock.patch.multiple(filter_image, THREADS=32, _MOST_CHANNELS=2))
        if kernel == "filter_planes":
            stack.enter_context(mock.patch.object(filter_image, "best", lambda *arguments: None))
        yield


def kernel_names(backend, function, *args, **kwargs):
    return [kernel.name for kernel in backend.explain(function, *args, **kwargs).kernels]


def draw_input(data, backend, least_rank=0):
    """An array and the dtype for `output`. On a GPU the types are few, since each needs kernels of its own."""
    shapes = SHAPES[backend.name == "simulator"][least_rank:]
    shape = data.draw(st.sampled_from(shapes[2 - least_rank :] + shapes).flatmap(st.sampled_from))
    if backend.name in ("cupy", "torch"):
        dtype, output = data.draw(st.sampled_from(ON_GPU))
    else:
        dtype = data.draw(st.sampled_from(REAL + COMPLEX))
        output = data.draw(st.none() | st.sampled_from(COMPLEX if dtype in COMPLEX else REAL))
    layout = data.draw(st.sampled_from([*LAYOUTS, "broadcast"] if shape else ["contiguous"]))
    return arranged(values(data.draw(seeds), shape, dtype), layout), output and np.dtype(output)


def draw_axes(data, ndim, most):
    axes = data.draw(st.permutations(range(ndim)))[: data.draw(st.sampled_from([most, most, 2, 1]))]
    return [axis - ndim * data.draw(st.booleans()) for axis in axes]


def draw_cval(data, input):
    return data.draw(st.sampled_from([0.0, 3, 2 - 5j] if input.dtype.kind == "c" else [0.0, 3]))


def called(data, backend, name, input, *args, output, **kwargs):
    """Ours, with `output` as a dtype or as an array."""
    function = getattr(ndimage, name)
    if output is None or data.draw(st.booleans()):
        return backend.call(function, input, *args, output=output, **kwargs)
    out = arranged(np.zeros(input.shape, output), data.draw(st.sampled_from(LAYOUTS)))
    result = backend.call(function, input, *args, output=out, **kwargs)
    assert_gaps_untouched(result)
    return result


def in_scipy(name, input, weights, axes, mode, **kwargs):
    """SciPy reflects wrongly under weights that are many times as long as the array, so that is reflected first.

    It also misreads a broadcast array.
    """
    lengths = dict(zip(sorted(axis % input.ndim for axis in axes), weights.shape, strict=True))
    widths = [lengths.get(axis, 0) * (mode in ("reflect", "grid-mirror")) for axis in range(input.ndim)]
    widths = [width * (0 < 2 * n < width) for width, n in zip(widths, input.shape, strict=True)]
    padded = np.pad(input, [(n, n) for n in widths], "symmetric") if any(widths) else input.copy()
    result = getattr(scipy.ndimage, name)(padded, weights, axes=axes, mode=mode, **kwargs)
    return result[(*(slice(width, width + n) for width, n in zip(widths, input.shape, strict=True)), ...)]


def assert_identical(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    np.testing.assert_array_equal(actual, expected.view(np.uint8) != 0 if expected.dtype == bool else expected)


def check_correlation(data, backend, kernel, method="direct"):
    input, output = draw_input(data, backend)
    axes, name = draw_axes(data, input.ndim, 3), data.draw(st.sampled_from(["correlate", "convolve"]))
    lengths = [(3, 2, 1, 17, 40), (3, 2, 1, 5, 18), (3, 2, 1)][len(axes) - 1]
    shape = {axis % input.ndim: data.draw(st.sampled_from(lengths)) for axis in axes}
    is_complex = (output or input.dtype).kind == "c" or output is None
    types = ["float32", "int64", "complex64"][: 2 + is_complex]
    types = types[::2] if backend.name in ("cupy", "torch") else types
    weights = values(data.draw(seeds), [shape[axis] for axis in sorted(shape)], data.draw(st.sampled_from(types)), 4)
    order = [axis % input.ndim for axis in axes] if len(axes) < input.ndim else range(input.ndim)
    options = {
        "origin": [data.draw(st.integers(-(shape[axis] // 2), (shape[axis] - 1) // 2)) for axis in order],
        "mode": data.draw(st.sampled_from(MODES)),
        "cval": draw_cval(data, input),
        "output": output,
        "axes": axes,
    }
    weights = arranged(weights, data.draw(st.sampled_from(["contiguous", "transposed", "reversed"])))
    with planning(backend, kernel):
        actual = called(data, backend, name, input, weights, method=method, **options)
    expected = in_scipy(name, input, weights, **options)
    if method == "fft" and actual.dtype == bool:  # a multiple of 256 does not wrap around to False
        expected = in_scipy(name, input, weights, **options | {"output": float}) != 0
    if method == "fft" and actual.dtype.kind in "fc":
        assert actual.dtype == expected.dtype
        np.testing.assert_allclose(actual, expected, atol=1e-4 * abs(weights).sum())
    else:
        assert_identical(actual, expected)


@given(data=st.data())
def test_correlate_and_convolve(anywhere, data):
    check_correlation(data, anywhere, "either")


def check_correlations(backend, kernel, method):
    """Fewer in the simulator, where these kernels take a second each."""

    @settings(max_examples=max(EXAMPLES // (5 if backend.name == "simulator" else 2), 1))
    @given(data=st.data())
    def check(data):
        check_correlation(data, backend, kernel, method)

    check()


def test_the_kernel_for_long_filters(kernels):
    check_correlations(kernels, "filter_planes", "direct")


def test_by_fft(anywhere):
    check_correlations(anywhere, "either", "fft")


@settings(max_examples=max(EXAMPLES // 2, 1))
@given(data=st.data())
def test_along_one_axis(anywhere, data):
    input, output = draw_input(data, anywhere, 1)
    name, length = data.draw(st.sampled_from(["correlate1d", "convolve1d"])), data.draw(st.integers(1, 35))
    weights = values(data.draw(seeds), [length], "float32", 4)
    options = {
        "axis": data.draw(st.integers(-input.ndim, input.ndim - 1)),
        "origin": data.draw(st.integers(-(length // 2), (length - 1) // 2)),
        "mode": data.draw(st.sampled_from(MODES)),
        "cval": draw_cval(data, input),
        "output": output,
    }
    with planning(anywhere):
        actual = called(data, anywhere, name, input, weights, **options)
    assert_identical(actual, getattr(scipy.ndimage, name)(input, weights, **options))


@given(data=st.data())
def test_gaussian_filter(anywhere, data):
    input, output = draw_input(data, anywhere)
    if input.dtype.kind == "c" and output is None:
        output = input.dtype
    axes, kind = draw_axes(data, input.ndim, 4), (output or input.dtype).kind
    # A rounding error may take a value across an end of an integer's range, so only floats get derivatives.
    input = abs(input) if kind == "u" and input.dtype.kind != "b" else input

    def per_axis(*choices):
        return data.draw(st.sampled_from(choices) | st.tuples(*[st.sampled_from(choices)] * len(axes)))

    sigma = per_axis(1, 0.6, 2.2, 0)
    options = {
        "order": per_axis(0, 1, 2, 3) if kind in "fc" else 0,
        "mode": per_axis(*MODES),
        "cval": draw_cval(data, input),
        "truncate": data.draw(st.sampled_from([4.0, 1.5])),
        "radius": per_axis(None, None, 0, 3),
        "output": output,
        "axes": axes,
    }
    with planning(anywhere):
        actual = called(data, anywhere, "gaussian_filter", input, sigma, **options)
    expected = scipy.ndimage.gaussian_filter(input, sigma, **options)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if kind in "fc":
        tolerance = 1e-5 if np.finfo(actual.dtype).bits == 32 else 1e-13
        np.testing.assert_allclose(actual, expected, atol=tolerance * max(abs(expected).max(initial=0), 50))
    else:
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), atol=len(axes))


@pytest.mark.parametrize("order", [0, 1, 4])
def test_gaussian_filter1d(anywhere, order):
    image = values(0, (5, 30), "float32")
    with planning(anywhere):
        actual = anywhere.call(ndimage.gaussian_filter1d, image, 1.5, 1, order, mode="mirror")
    np.testing.assert_allclose(actual, scipy.ndimage.gaussian_filter1d(image, 1.5, 1, order, mode="mirror"), atol=2e-5)
