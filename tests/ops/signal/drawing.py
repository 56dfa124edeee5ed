"""Operands for the tests of `numba_gems.signal`, and their comparison with SciPy's results."""

import numpy as np
from hypothesis import strategies as st

from tests.strategies import LAYOUTS, arranged, seeds

# Each pair of types costs a GPU two kernels, so the kernels see a few pairs, and the NumPy path all.
KERNEL_TYPES = [
    ("float32", "float32"),
    ("complex64", "complex64"),
    ("float64", "float64"),
    ("float32", "complex64"),
    ("complex128", "float64"),
    ("uint16", "float32"),
]
ALL_TYPES = ["float32", "float64", "complex64", "complex128", "float16", "uint8", "int16", "int32", "int64", "bool"]
modes = st.sampled_from(["full", "same", "valid"])


def type_pairs(backend):
    return st.sampled_from(KERNEL_TYPES) if backend.runs_kernels else st.tuples(*[st.sampled_from(ALL_TYPES)] * 2)


def noise(seed, shape, dtype):
    random, kind = np.random.default_rng(seed), np.dtype(dtype).kind
    if kind in "biu":
        return random.integers(-9 * (kind == "i"), 2 if kind == "b" else 10, shape).astype(dtype)
    values = random.standard_normal(shape) + (1j * random.standard_normal(shape) if kind == "c" else 0)
    return np.asarray(values, dtype)


@st.composite
def arrays(draw, shape, dtype):
    return arranged(
        noise(draw(seeds), shape, dtype), draw(st.sampled_from([*LAYOUTS, "broadcast"] if shape else LAYOUTS))
    )


def widened(array):
    return array.astype(complex if array.dtype.kind == "c" else float)


def assert_close(actual, exact, dtype, *operands):
    """`exact` is SciPy's result in double precision. An FFT's error is relative to the operands' norms."""
    assert (actual.dtype, actual.shape) == (dtype, exact.shape)
    if dtype.kind in "biu":
        np.testing.assert_array_equal(actual, np.rint(exact).astype(np.int64).astype(dtype))
        return
    types = [dtype, *(np.result_type(each, np.float32) for each in operands if each.dtype.kind in "fc")]
    scale = np.prod([np.linalg.norm(widened(each).ravel()) for each in operands])
    np.testing.assert_allclose(widened(actual), exact, rtol=0, atol=16 * max(np.finfo(t).eps for t in types) * scale)
