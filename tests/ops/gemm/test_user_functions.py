"""A caller's activation gives what it means now, whatever was compiled before."""

import enum
import functools
import math
import types
from collections import namedtuple

import numpy as np
import pytest
from numba import cuda, float64, njit

import numba_gems as ng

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
    __cuda_array_interface__ = property(lambda self: {"shape": (1,), "typestr": "<f4", "data": (0, 0), "version": 3})


@pytest.mark.parametrize("table", [DeviceArray(), [2.0], (DeviceArray(),), np.array([2.0], object), np.ma.ones(1)])
def test_what_could_change_unseen_is_refused(kernels, table):
    with pytest.raises(TypeError, match="reads table"):
        gain_of(kernels, lambda x: x * table[0])
