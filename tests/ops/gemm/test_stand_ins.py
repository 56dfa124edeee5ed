"""Every launch that may stand in for another writes the same bits."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import numba_gems as ng
from numba_gems.api.plans import inspected
from numba_gems.core.dtypes import DTYPES
from numba_gems.runtime import compiling
from tests import backends
from tests.ops.cases import GPUS, HOPPER, call, empty
from tests.ops.test_compiled import assert_stays_in_registers
from tests.standing_in import planned_as, with_alternatives
from tests.strategies import arranged, seeds

LAST = {"data_format": "channels_last"}


def values(random, shape, dtype, rows=0):
    """Of many magnitudes, so that another order would round differently. Some first `rows` are special."""
    array = random.standard_normal(shape) * 2.0 ** random.integers(-5, 3, shape)
    lines = array.reshape(-1, shape[-1])
    for line, kind in zip(lines[1:], ["zeros", "negative", "tiny", "infinite"][:rows], strict=False):
        line[:] = {"zeros": -0.0, "negative": abs(line), "tiny": abs(line) * -1e-30, "infinite": line}[kind]
        line[-1] *= np.inf if kind == "infinite" else 1
    return array.astype(DTYPES[dtype])


def assert_same_bits(backend, function, arguments, options, start="", most=None, seed=0):
    """For the first config whose name has `start` in it. Returns the kernels that stood in."""
    moved = list(map(backend.moved, arguments))
    options = {name: backend.moved(value) for name, value in options.items()}
    (found,) = inspected(function, moved, options)
    config = next((option.config for option in found.plan().options if start in str(option.config)), None)
    programs = with_alternatives(found.plan(config), most, seed) if config else []
    if not found.gpu.is_simulated:
        compiling.precompile(compiling.jobs_of(programs))
    results, others = [], []
    for program in programs:
        with planned_as(program):
            results.append(np.ascontiguousarray(backend.get(function(*moved, **options))).view(np.uint8))
        others += [a.kernel for a, b in zip(program.launches, programs[0].launches, strict=True) if a is not b]
        assert np.array_equal(results[-1], results[0]), (str(config), others[-1], (results[-1] != results[0]).sum())
    return others


def product(seed, shape, dtype, terms=0, layout="transposed"):
    random, (batch, m, n, k) = np.random.default_rng(seed), shape
    left, right = values(random, (batch, m, k), dtype, 4), values(random, (batch, n, k), dtype, 3).swapaxes(1, 2)
    right = right if layout == "transposed" else arranged(right, layout)
    addend = [values(random, (n,) if terms == 1 else (batch, m, n), dtype)] if terms else []
    return ng.baddbmm if terms else ng.bmm, (*addend, left, right)


@pytest.mark.parametrize(
    ("start", "shape", "dtype"),
    [
        ("thin", (1, 2, 3, 43), "float32"),
        ("threads, 2 parts", (1, 1, 1, 2100), "float16"),
        ("small fma", (2, 3, 4, 9), "float32"),
        ("small mma", (2, 5, 7, 19), "float16"),
        ("skinny", (1, 5, 7, 101), "float16"),
        ("shallow", (1, 9, 9, 21), "float32"),
        ("fma 32x32", (1, 9, 9, 21), "float32"),
        ("mma 32x32", (1, 17, 9, 37), "float16"),
    ],
)
def test_the_kernel_of_any_order(kernels, start, shape, dtype):
    function, arguments = product(0, shape, dtype, terms=1)
    options = {"out_dtype": "float32", "split_k": 2, "pad": False}
    others = assert_same_bits(kernels, function, arguments, options, start, most=1)
    assert [kernel.name for kernel in others] == ["gemm_any_order"]


@pytest.mark.gpu
@given(
    seeds,
    st.tuples(*map(st.sampled_from, [(1, 3), (1, 2, 8, 40, 200), (1, 24, 33, 136, 264), (1, 17, 64, 200, 1000, 2056)])),
    st.sampled_from(["float16", "bfloat16", "float32", "float64"]),
    st.sampled_from(["", "", "thin", "small", "skinny", "shallow", "mma ", "fma", "parts", "swapped"]),
    st.sampled_from([0, 1, 2]),
    st.sampled_from(["transposed", "contiguous", "misaligned"]),
    st.sampled_from(
        [
            {},
            {},
            {"activation": "relu"},
            {"activation": "gelu"},
            {"alpha": 0.3},
            {"precision": "tf32"},
            {"out_dtype": "float32"},
        ]
    ),
)
def test_any_product(seed, shape, dtype, start, terms, layout, options):
    function, arguments = product(seed, shape, dtype, terms or "alpha" in options, layout)
    with backends.named("cupy") as backend:
        assert_same_bits(backend, function, arguments, options, start, most=4, seed=seed)


@pytest.mark.gpu
@pytest.mark.parametrize("start", ["mma ", "parts"])
@pytest.mark.parametrize("case", ["residual", "gelu", "ragged channels", "weight", "tf32"])
def test_the_tiles_of_a_convolution(case, start):
    random, dtype = np.random.default_rng(0), "float32" if case == "tf32" else "float16"
    channels = 72 if case == "ragged channels" else 128
    image, weight = values(random, (3, 9, 11, channels), dtype), values(random, (136, 3, 3, channels), dtype)
    bias, output = values(random, (136,), dtype), values(random, (3, 9, 11, 136), dtype)
    options = {"residual": {"residual": output}, "gelu": {"activation": "gelu"}, "tf32": {"precision": "tf32"}}
    options = LAST | {"algorithm": "implicit_gemm", "split_k": 2 if start == "parts" else 1} | options.get(case, {})
    arguments = (image, weight.shape, output, 1, 1) if case == "weight" else (image, weight, bias, 1, 1)
    with backends.named("cupy") as backend:
        function = ng.conv2d_weight if case == "weight" else ng.conv2d
        most = None if case == "residual" else 6  # each is another kernel to compile
        assert len(assert_same_bits(backend, function, arguments, options, start, most, seed=case)) >= 3


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("start", "shape", "dtype", "options"),
    [
        ("mma ", (1, 40, 136, 200), "float16", {"out_dtype": "float32"}),
        ("mma ", (3, 8, 24, 64), "bfloat16", {"activation": "relu"}),
        ("parts", (1, 40, 136, 2056), "bfloat16", {}),
        ("mma 32x32", (3, 1, 33, 17), "bfloat16", {"pad": False}),
        ("skinny", (3, 24, 136, 1000), "bfloat16", {}),
        ("warps, 2 parts", (1, 2, 24, 2056), "float16", {"split_k": 2}),
        ("shallow", (3, 40, 33, 17), "float32", {}),
        ("thin", (3, 2, 264, 1001), "float32", {"pad": False}),
        ("thin", (1, 1, 136, 1000), "float64", {}),
        ("fma", (1, 200, 136, 200), "float32", {"precision": "ieee"}),
        ("mma ", (1, 200, 136, 200), "float64", {}),
        ("by tma", (1, 200, 136, 200), "float32", {}),
        ("by tma", (1, 200, 136, 200), "float64", {}),
        ("bf16x6", (1, 200, 136, 1000), "float32", {"precision": "bf16x6"}),
        ("mma ", (1, 200, 136, 1000), "float32", {"precision": "tf32"}),
    ],
)
def test_each_main_loop(start, shape, dtype, options):
    with backends.named("cupy") as backend:
        assert assert_same_bits(backend, *product(0, shape, dtype), options, start, most=3)


def stand_ins_of(case):
    return [other.kernel for launch in case.planned(HOPPER).plan().launches for other in launch.stand_ins()]


def test_what_rounds_differently_does_not_stand_in():
    square = empty(512, 512)
    assert {kernel.name for kernel in stand_ins_of(call(ng.mm, square, square))} == {
        "gemm_any_order",
        "gemm_warpgroups",
    }
    assert not stand_ins_of(call(ng.addmm, square, square, square, beta=0.3))
    approximate = stand_ins_of(call(ng.mm, square, square, activation="tanh"))
    assert approximate
    assert all(kernel.name == "gemm_warpgroups" and kernel.config.packed for kernel in approximate)


@pytest.mark.parametrize(("sm", "dtype"), [(75, "bfloat16"), (90, "float16"), (120, "float64")])
def test_the_spare_kernel_serves_every_small_size(sm, dtype):
    def program(rows, length):
        return (
            call(ng.bmm, empty(8, rows, length, dtype=dtype), empty(8, length, 64, dtype=dtype))
            .planned(GPUS[sm])
            .plan()
        )

    (spare,) = program(500, 500).spares()
    assert_stays_in_registers(compiling.binary_for(spare, GPUS[sm].target))
    for length in (65, 100, 128):
        (launch,) = program(1, length).launches
        assert next(iter(launch.stand_ins())).kernel == spare
