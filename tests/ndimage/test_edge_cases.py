"""The linear filters on what SciPy treats in its own way, and on the paths that random calls seldom reach."""

import inspect
import pickle
import tracemalloc
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import scipy.ndimage
import torch

from numba_gems import ndimage, reference
from numba_gems.ndimage import gaussian
from numba_gems.runtime.simulator import simulating
from tests.backends import Simulator
from tests.ndimage.test_linear import assert_identical, kernel_names, planning, values
from tests.ops.cases import GPUS, HOPPER, call, empty
from tests.test_package import python

KERNELS = ["filter_image", "filter_planes"]
IMAGE, CROSS = values(0, (18, 20), "float32"), np.float32([[0, 1, 0], [1, -4, 1], [0, 1, 0]])


def check(backend, kernel, name, *args, **kwargs):
    with planning(backend, kernel):
        actual = backend.call(getattr(ndimage, name), *args, **kwargs)
        assert set(kernel_names(backend, getattr(ndimage, name), *args, **kwargs)) <= {kernel, "sum_parts"}
    assert_identical(actual, getattr(scipy.ndimage, name)(*args, **kwargs))
    return actual


@pytest.mark.parametrize("name", ndimage.__all__)
def test_signatures_are_scipys(name):
    def described(module):
        parameters = inspect.signature(getattr(module, name)).parameters.values()
        return [(each.name, each.kind, each.default) for each in parameters if each.name != "method"]

    assert described(ndimage) == described(scipy.ndimage)
    for module in (ndimage, reference.ndimage):
        assert pickle.loads(pickle.dumps(getattr(module, name))) is getattr(module, name)


def test_scipy_is_not_imported():
    script = "import sys; from numba_gems import ndimage; ndimage.gaussian_filter([1.0], 1); print(*sys.modules)"
    assert "scipy" not in python("-c", script).split()


@pytest.mark.parametrize(
    ("name", "args", "kwargs"),
    [
        ("correlate", (CROSS[0],), {}),
        ("correlate", (CROSS[:0],), {}),
        ("correlate", (CROSS,), {"axes": 0}),
        ("correlate", (CROSS,), {"axes": (0, -2)}),
        ("correlate", (CROSS,), {"axes": (0, 2)}),
        ("correlate", (CROSS,), {"origin": 2}),
        ("convolve", (CROSS[:2],), {"origin": (1, 0)}),
        ("correlate", (CROSS,), {"origin": (0, 0, 0)}),
        ("correlate", (CROSS,), {"mode": "edge"}),
        ("correlate", (CROSS,), {"mode": ["wrap", "wrap"]}),
        ("correlate", (CROSS,), {"output": np.zeros((20, 18))}),
        ("correlate", (CROSS,), {"output": np.complex64}),
        ("correlate", (CROSS * 1j,), {"output": np.zeros((18, 20))}),
        ("correlate", (CROSS * 1j,), {"output": "float32"}),
        ("correlate", (CROSS * 1j,), {"cval": 1j}),
        ("correlate1d", (CROSS,), {}),
        ("correlate1d", ([],), {}),
        ("convolve1d", ([1, 2],), {"axis": 2}),
        ("convolve1d", ([1, 2],), {"origin": 1}),
        ("gaussian_filter", ((1, 2, 3),), {}),
        ("gaussian_filter", (1,), {"order": -1}),
        ("gaussian_filter", (1,), {"radius": 1.5}),
        ("gaussian_filter", (1,), {"mode": ["wrap"]}),
        ("gaussian_filter1d", (1,), {"radius": -1}),
        ("gaussian_filter1d", (1,), {"axis": -3}),
    ],
)
def test_errors_are_scipys(name, args, kwargs):
    with pytest.raises((RuntimeError, ValueError)) as theirs:
        getattr(scipy.ndimage, name)(IMAGE, *args, **kwargs)
    with pytest.raises(theirs.type):
        getattr(ndimage, name)(IMAGE, *args, **kwargs)


def test_our_own_errors():
    with pytest.raises(ValueError, match="at most 3 axes"):
        ndimage.correlate(np.ones((2,) * 4), np.ones((2,) * 4))
    with pytest.raises(ValueError, match="method"):
        ndimage.correlate(IMAGE, CROSS, method="fast")
    with pytest.raises(ValueError, match="sigma"):
        ndimage.gaussian_filter1d(IMAGE, 0)
    with pytest.raises(TypeError, match="conv2d"):
        ndimage.gaussian_filter(torch.ones(4, requires_grad=True), 1)
    with pytest.raises(TypeError, match="weights requires gradients"):
        ndimage.correlate1d(torch.ones(4), torch.ones(2, requires_grad=True))


@pytest.mark.parametrize(("image_type", "weight"), [("uint16", 1.0), ("float32", 1)])
def test_vast_weights_are_refused_before_they_are_converted(image_type, weight):
    with pytest.raises(ValueError, match="weights must have at most"):
        ndimage.correlate(np.ones((2, 2), image_type), np.broadcast_to(weight, (2**29, 2**29)))


def test_an_array_of_sigmas_is_sampled_once():
    sigmas = np.array([1.25, 0.75])
    ndimage.gaussian_filter(IMAGE, sigmas)
    with mock.patch.object(gaussian, "_taps", side_effect=AssertionError):
        ndimage.gaussian_filter(IMAGE, sigmas)
    sigmas[0] = 2
    assert_identical(ndimage.gaussian_filter(IMAGE, sigmas), ndimage.gaussian_filter(IMAGE, (2, 0.75)))


def test_a_real_dtype_is_promoted_with_a_warning():
    with pytest.warns(UserWarning, match="promoted"):
        assert ndimage.correlate(IMAGE, CROSS * 1j, np.float64).dtype == np.complex128


def test_tensors_that_torch_watches():
    image = torch.from_numpy(IMAGE)
    shape = ndimage.gaussian_filter(image.T.to("meta"), 1, output=torch.float64)
    assert (shape.device.type, shape.dtype, shape.stride()) == ("meta", torch.float64, (1, 20))
    compiled = torch.compile(lambda x: ndimage.correlate(x + 1, CROSS) * 2, backend="eager")
    assert_identical(compiled(image).numpy(), scipy.ndimage.correlate(IMAGE + 1, CROSS) * 2)
    with torch.no_grad():
        assert_identical(ndimage.correlate1d(image.clone().requires_grad_(), [1]).numpy(), IMAGE)


@pytest.mark.parametrize("shift", [0, 1])
@pytest.mark.parametrize(("name", "argument"), [("correlate", CROSS), ("gaussian_filter", 1)])
def test_output_may_overlap_the_input(anywhere, name, argument, shift):
    array, expected = anywhere.put(IMAGE.copy()), getattr(scipy.ndimage, name)(IMAGE[:-1], argument)
    output = array[shift : 17 + shift]
    with planning(anywhere):
        assert getattr(ndimage, name)(array[:-1], argument, output=output) is output
    np.testing.assert_allclose(anywhere.get(output), expected, atol=1e-5)


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_nan_counts_only_under_a_weight(anywhere, kernel):
    image = IMAGE.copy()
    image[5, 7], image[0, 0] = np.nan, np.inf
    assert np.isnan(check(anywhere, kernel, "correlate", image, CROSS)).sum() == 6
    assert np.isnan(check(anywhere, kernel, "correlate1d", image, [1, 0, 1])[5]).sum() == 3


@pytest.mark.parametrize("kernel", KERNELS)
def test_integer_weights_are_exact_beyond_float32(anywhere, kernel):
    image = np.random.default_rng(0).integers(65000, 65536, (4, 20)).astype("uint16")
    check(anywhere, kernel, "correlate", image, np.array([[1001, -999, 3], [7, -2001, 1990]]))


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(("name", "dtype"), [("correlate", "complex64"), ("convolve", "float32")])
def test_complex_weights(anywhere, kernel, name, dtype):
    cval = 2 - 3j if dtype == "complex64" else 2
    check(anywhere, kernel, name, values(1, (3, 7), dtype), values(2, (2, 3), "complex64"), mode="constant", cval=cval)


def test_complex_weights_across_an_axis_of_one_element(anywhere):
    image, weights = values(1, (1, 7), "complex64"), values(2, (3, 2), "complex64")
    with planning(anywhere):
        assert_identical(anywhere.call(ndimage.convolve, image, weights), scipy.ndimage.convolve(image, weights))


def test_real_weights_keep_the_parts_of_a_complex_input_apart(anywhere):
    image = values(1, (3, 7), "complex64")
    image.imag[1, 3] = np.nan
    with planning(anywhere):
        actual = anywhere.call(ndimage.correlate, image, CROSS, mode="constant", cval=np.inf)
    for part, cval in ((np.real, np.inf), (np.imag, 0)):
        assert_identical(part(actual), scipy.ndimage.correlate(part(image), CROSS, mode="constant", cval=cval))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_floats(anywhere, dtype):
    image = IMAGE.astype(empty(dtype=dtype).dtype)
    with planning(anywhere):
        actual = anywhere.call(ndimage.correlate, image, CROSS)
    assert_identical(actual, scipy.ndimage.correlate(IMAGE, CROSS).astype(image.dtype))


def test_other_spellings(anywhere):
    with planning(anywhere):
        image, swapped = anywhere.put(IMAGE), CROSS.astype(">f8")
        actual = ndimage.convolve(image, swapped, "float64", "constant", np.float32(1), np.array([1, 0]))
    assert_identical(anywhere.get(actual), scipy.ndimage.convolve(IMAGE, CROSS, "float64", "constant", 1, (1, 0)))


def test_a_derivative_meets_the_constant_in_scipys_order(anywhere):
    options = {"order": (1, 0), "mode": "constant", "cval": 100}
    with planning(anywhere):
        actual = anywhere.call(ndimage.gaussian_filter, IMAGE, 1, **options)
    np.testing.assert_allclose(actual, scipy.ndimage.gaussian_filter(IMAGE, 1, **options), atol=1e-4)


def test_wide_rows_of_doubles_in_the_least_shared_memory():
    image, weights = values(0, (1, 1536), "float64"), values(1, (48, 1), "float64")
    with simulating(replace(GPUS[75], is_simulated=True)):
        check(Simulator("simulator"), "filter_planes", "correlate", image, weights, mode="nearest")


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_bool_result(kernels, kernel):
    check(kernels, kernel, "correlate", values(0, (4, 9), "bool"), CROSS)


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_gaussian_of_one_tap_across_channels(kernels, kernel):
    check(kernels, kernel, "gaussian_filter", values(0, (5, 4), "float32")[:, :3], (0, 0.1))


@pytest.mark.parametrize("kernel", KERNELS)
def test_more_axes_than_a_kernel_has(kernels, kernel):
    array = values(0, (2, 3, 3, 3, 2, 5), "float32")[:, :2, :2, :2]
    with planning(kernels, kernel):
        assert kernel_names(kernels, ndimage.correlate, array, CROSS, axes=(4, 5)).count(kernel) > 1
    if kernel == "filter_image" or kernels.name != "simulator":
        check(kernels, kernel, "correlate", array, CROSS, axes=(4, 5))


@pytest.mark.parametrize("mode", ["mirror", "constant"])
def test_an_axis_that_is_too_long_for_32_bits_is_cut(kernels, mode, monkeypatch):
    monkeypatch.setattr("numba_gems.ops.conv.filter_axes.LONGEST_AXIS", 30)
    arguments = values(0, (47,), "float32"), values(1, (6,), "float32")
    check(kernels, "filter_image", "correlate1d", *arguments, mode=mode, origin=-2)
    assert len(kernel_names(kernels, ndimage.correlate1d, *arguments)) == 2


@pytest.mark.parametrize(
    ("shape", "order", "sigma", "launches"),
    [
        ((4096, 4096), "C", 2, 1),
        ((4096, 4096), "F", 2, 1),
        ((2048, 2048, 3), "C", (2, 2, 0), 1),
        ((4096, 4096), "C", 16, 2),
        ((128, 512, 512), "C", 1, 2),
        ((128, 512, 512), "C", 16, 3),
    ],
)
def test_two_axes_share_a_pass_and_one_temporary_is_enough(shape, order, sigma, launches):
    image = np.empty(shape, "uint16", order)
    program = call(ndimage.gaussian_filter, image, sigma).planned(HOPPER).plan()
    assert [launch.kernel.name for launch in program.launches] == ["filter_image"] * launches
    assert program.workspace_bytes == image.nbytes * (launches > 1)
    assert program.results[0].strides == image.strides


@pytest.mark.parametrize(
    ("dtype", "side", "method", "kernel"),
    [
        ("float32", 3, "auto", "filter_image"),
        ("float32", 3, "fft", "fft_pass"),
        ("float32", 101, "auto", "fft_pass"),
        ("float32", 101, "direct", "filter_planes"),
        ("uint16", 101, "auto", "filter_planes"),
    ],
)
def test_method_chooses_the_kernels(dtype, side, method, kernel):
    arrays = empty(2048, 2048, dtype=dtype), empty(side, side, dtype="float32")
    program = call(ndimage.convolve, *arrays, method=method).planned(HOPPER).plan()
    assert {launch.kernel.name for launch in program.launches} == {kernel}


@pytest.mark.parametrize("sm", [75, 90])
def test_sigmas_sizes_and_modes_share_one_kernel(sm):
    calls = [call(ndimage.gaussian_filter, empty(4096, 4096, dtype="float32"), sigma) for sigma in range(1, 17)]
    for size, mode in zip((100, 513, 1000, 3000), ("wrap", "nearest", "mirror", "constant"), strict=True):
        calls.append(call(ndimage.gaussian_filter, empty(size, size + 3, dtype="float32"), 2, mode=mode))
    assert len({launch.kernel for each in calls for launch in each.planned(GPUS[sm]).plan().launches}) == 1


def test_the_numpy_path_works_in_pieces():
    image = np.ones((1500, 1500), "uint8")
    tracemalloc.start()
    try:
        assert (ndimage.correlate(image, np.ones((3, 3))) == 9).all()
        assert tracemalloc.get_traced_memory()[1] < 3 * image.nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("dtype", "side"), [("uint16", 25), ("float32", 11)])
def test_long_sums_are_compensated(dtype, side):
    rank = 2 if dtype == "uint16" else 3
    arrays = empty(*[256] * rank, dtype=dtype), empty(*[side] * rank, dtype="float32")
    (launch,) = call(ndimage.correlate, *arrays).planned(HOPPER).plan().launches
    assert launch.kernel.config.compensates
