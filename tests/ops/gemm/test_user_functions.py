"""A caller's activation gives what it means now, whatever was compiled before."""

import enum
import functools
import math
import types
from collections import namedtuple

import numba.extending
import numpy as np
import pytest
from numba import cuda, float32, float64, njit
from numba.cuda import extending

import numba_gems as ng
from numba_gems.api.plans import inspected
from numba_gems.core.gpu import SIMULATOR
from numba_gems.core.user_function import UserFunction
from numba_gems.runtime import cache, compiling, simulator

ONE = np.ones((1, 1), np.float32)
GAIN = 1


def gain_of(backend, activation):
    return backend.call(ng.mm, ONE, ONE, activation=activation).item()


def from_enum(gain):
    Gain = enum.Enum("Gain", {"K": gain})
    return lambda x: x * Gain.K.value


def fields_for(gain):
    """Of the values 2 and 3."""
    return ["k", "other"] if gain == 2 else ["other", "k"]


def from_named_tuple(gain):
    settings = namedtuple("Settings", fields_for(gain))(2, 3)
    return lambda x: x * settings.k


def from_named_tuple_class(gain):
    Settings = namedtuple("Settings", fields_for(gain))
    return lambda x: x * Settings(2, 3).k


def from_record(gain):
    table = np.array([(2, 3)], [(name, "f4") for name in fields_for(gain)])
    return lambda x: x * table[0]["k"]


def from_long_table(gain):
    table = np.zeros(2000, np.float32)
    table[1000] = gain
    return lambda x: table[int(x) * 1000]


def from_module(gain):
    settings = types.ModuleType("settings")
    settings.k = gain
    return lambda x: x * settings.k


def from_default(gain):
    helper = cuda.jit(device=True)(lambda x, k=gain: x * k)
    return lambda x: helper(x)


def from_wrapper(gain):
    helper = functools.wraps(math.tanh)(lambda x: x * gain)
    return lambda x: helper(x)


def from_recursion(gain):
    @cuda.jit(device=True)
    def count(x, n):
        return x if n == 1 else x + count(x, n - 1)

    return lambda x: count(float64(x), float64(gain))


@pytest.mark.parametrize("make", [value for name, value in dict(globals()).items() if name.startswith("from_")])
def test_functions_that_differ_only_in_what_they_read(kernels, make):
    assert [gain_of(kernels, make(gain)) for gain in (2, 3)] == [2, 3]


@pytest.mark.parametrize("jit", [cuda.jit(device=True), njit], ids=["cuda.jit", "njit"])
def test_a_helper_whose_global_changes(kernels, jit, monkeypatch):
    helper = jit(lambda x: x * GAIN)
    for gain in (2, 3, 2):
        monkeypatch.setitem(globals(), "GAIN", gain)
        assert gain_of(kernels, lambda x: helper(x)) == gain


def test_an_equal_array_stands_in_for_one_that_has_changed(kernels):
    def reading(table):
        return lambda x: x * table[0]

    first, second = np.full((2, 1), 5, np.float32)
    assert gain_of(kernels, reading(first)) == 5
    first[0] = 7
    assert [gain_of(kernels, reading(table)) for table in (second, first)] == [5, 7]


def test_a_helper_keeps_its_declared_types(on_gpu):
    truncated = njit("int32(float32)")(lambda x: x * 2.5)
    assert gain_of(on_gpu, lambda x: truncated(x)) == 2


def test_an_attributes_name_is_not_taken_for_a_global(kernels, monkeypatch):
    monkeypatch.setitem(globals(), "value", ["nothing that a kernel could read"])
    assert gain_of(kernels, from_enum(2)) == 2


class DeviceArray:
    def __init__(self, address):
        self.__cuda_array_interface__ = {"shape": (1,), "typestr": "<f4", "data": (address, False), "version": 3}


def kernel_for(activation):
    with simulator.simulating():
        (launch,) = inspected(ng.mm, (ONE, ONE), {"activation": activation, "pad": False})[0].plan().launches
    return launch.kernel


def ptx_of(activation):
    """Of the activation alone, as a kernel would inline it."""
    from numba_gems.device.compiler import cubin

    function = UserFunction.of(activation).function
    cubin.check_scalar_function(function, "float32", SIMULATOR.target)
    with cubin._compiling_for(SIMULATOR.target):
        return cuda.compile_ptx(function, (float32,), device=True, cc=(8, 0))[0]


def as_ptx(value):
    return f"0f{np.float32(value).view(np.uint32):08X}"


def with_intrinsic(gains):
    @extending.intrinsic
    def scaled(context, x):
        gain = gains["k"]
        return x(x), lambda context, builder, signature, args: builder.fmul(args[0], args[0].type(gain))

    return lambda x: scaled(x)


def scaling(gains):
    def typer(x):
        gain = np.float32(gains["k"])
        return lambda x: x * gain

    return typer


def with_overload(gains, overload=extending.overload):
    def stub(x):
        raise NotImplementedError

    overload(stub)(scaling(gains))
    return lambda x: stub(x)


def with_generic_overload(gains):
    return with_overload(gains, numba.extending.overload)


def with_foreign_ufunc(gains):
    ufunc = np.frompyfunc(abs, 1, 1)
    extending.overload(ufunc)(scaling(gains))
    return ufunc


def with_method(gains):
    extending.overload_method(cuda.types.Float, "scaled_in_a_test")(scaling(gains))
    return lambda x: x.scaled_in_a_test()


EXTENDED = [with_intrinsic, with_overload, with_generic_overload, with_foreign_ufunc]


@pytest.mark.parametrize("make", [*EXTENDED, with_method])
def test_an_extension_is_compiled_as_it_is_now(make):
    activation = make(gains := {"k": 3.0})
    before = UserFunction.of(activation)
    assert as_ptx(3) in ptx_of(activation)
    assert before.uncopied and UserFunction.of(activation) == before
    gains["k"] = 5.0
    assert UserFunction.of(activation) != before
    assert as_ptx(5) in ptx_of(activation)


@pytest.mark.parametrize("make", EXTENDED)
def test_extensions_on_the_gpu(on_gpu, make):
    activation = make(gains := {"k": 3.0})
    assert gain_of(on_gpu, activation) == 3
    gains["k"] = 5.0
    assert gain_of(on_gpu, activation) == 5


def test_an_extension_is_shared_with_no_other_function_or_process(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_GEMS_CACHE_DIR", str(tmp_path))
    activation, alike = with_intrinsic({"k": 3.0}), with_intrinsic({"k": 3.0})
    binary = compiling.binary_for(kernel_for(activation), SIMULATOR.target)
    assert as_ptx(3) in binary.ptx
    assert cache.load(kernel_for(activation), SIMULATOR.target) is binary
    assert cache.load(kernel_for(alike), SIMULATOR.target) is None
    assert not list(tmp_path.rglob("*.zip"))


def test_a_device_array_is_known_by_its_address():
    table = DeviceArray(123456000)
    before = UserFunction.of(activation := lambda x: x * table[0])
    assert "123456000" in ptx_of(activation)
    table = DeviceArray(123456000)  # another view of the same memory
    assert UserFunction.of(activation) == before and before.uncopied
    table.__init__(654321000)
    assert UserFunction.of(activation) != before


@pytest.mark.parametrize("table", [[2.0], {0: 2.0}, np.array([2.0], object), np.ma.array([2.0])])
def test_a_container_that_numba_cannot_read(table):
    is_used = False
    assert as_ptx(3) in ptx_of(lambda x: x * table[0] if is_used else x * np.float32(3))
    with pytest.raises(TypeError, match="cannot compile"):
        ptx_of(lambda x: x * table[0])


def test_the_simulator_reads_a_list_as_it_is_now():
    table = [2.0]
    with simulator.simulating():
        for table[0] in (2.0, 3.0):
            assert ng.mm(ONE, ONE, activation=lambda x: x * table[0]).item() == table[0]


def test_the_simulator_has_ieee_arithmetic_in_helpers_too():
    exp = cuda.jit(device=True)(lambda x: math.exp(x))
    with simulator.simulating():
        assert ng.mm(ONE, -800 * ONE, activation=lambda x: 1 / (1 + exp(-x))).item() == 0
        with pytest.raises(TypeError, match="real number"):
            ng.mm(ONE, ONE, activation=lambda x: None)
