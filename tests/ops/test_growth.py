"""At ten times a usual size, a call on the GPU takes about ten times the memory and the threads, or less."""

from functools import partial

import pytest

import numba_gems as ng
from tests.ops.cases import HOPPER, call, empty

real, complex64 = partial(empty, dtype="float32"), partial(empty, dtype="complex64")
CALLS = {
    "Gaussian of a volume": lambda n: call(ng.ndimage.gaussian_filter, real(32 * n, 256, 256), 4),
    "Gaussian's sigma": lambda n: call(ng.ndimage.gaussian_filter, real(2000, 2000), 8 * n),
    "direct filter": lambda n: call(ng.ndimage.correlate, real(1000 * n, 1000), real(15, 15)),
    "maximum filter": lambda n: call(ng.ndimage.maximum_filter, real(1000 * n, 1000), 31),
    "maximum's size": lambda n: call(ng.ndimage.maximum_filter, real(2000, 2000), 31 * n),
    "uniform filter": lambda n: call(ng.ndimage.uniform_filter, real(32 * n, 256, 256), 9),
    "FFT of a signal": lambda n: call(ng.signal.fftconvolve, real(2_000_000 * n), real(100_000 * n)),
    "FFT of an image": lambda n: call(ng.signal.fftconvolve, real(1000 * n, 1000), real(255, 255)),
    "upfirdn": lambda n: call(ng.signal.upfirdn, real(3201), real(2_000_000 * n), 160, 147),
    "adaptive maxima": lambda n: call(ng.adaptive_max_pool2d, real(2, 8, 256 * n, 256), 7),
    "bf16x6": lambda n: call(ng.mm, real(2000 * n, 2000), real(2000, 2000), precision="bf16x6"),
    "complex product": lambda n: call(ng.mm, complex64(1000 * n, 1000), complex64(1000, 1000)),
    "complex convolution": lambda n: call(ng.conv2d, complex64(4 * n, 16, 64, 64), complex64(16, 16, 3, 3)),
}


@pytest.mark.parametrize("name", CALLS)
def test_plans_grow_in_proportion(name):
    programs = [CALLS[name](times).planned(HOPPER).plan() for times in (1, 10)]
    memory = [each.workspace_bytes + each.results[0].size * each.results[0].itemsize for each in programs]
    threads = [sum(launch.blocks * launch.kernel.threads for launch in each.launches) for each in programs]
    assert memory[1] < 12 * memory[0]
    assert 0 < threads[1] < 12 * threads[0]
    assert len(programs[1].launches) <= len(programs[0].launches) + 1
