"""Runs on Hopper what other generations would run: their plans, their instructions and their shared memory."""

from dataclasses import astuple
from typing import NamedTuple

import numpy as np
import pytest

import numba_gems as ng
from numba_gems.core.gpu import Gpu
from numba_gems.runtime import compiling, dispatch, gpus, launching, native
from tests import backends
from tests.ops.cases import CASES, GPUS, field_of, for_sm

pytestmark = [pytest.mark.gpu, pytest.mark.parametrize("sm", [75, 86, 120])]


class OnHopper(Gpu):
    @property
    def target(self):
        return super().target._replace(capability=(9, 0))


class Launched(NamedTuple):
    kernel: object
    ptx: str
    shared_bytes: int
    starts_early: bool


@pytest.fixture
def launched(sm, monkeypatch):
    """Makes GPU 0 pass for another, and lists the launches that are packed for the driver."""
    device, driver = gpus.device_at(0), gpus.driver
    if device.gpu.capability != (9, 0):
        pytest.skip("needs Hopper")
    guest, cubins, found = OnHopper(*astuple(GPUS[sm])), [], []
    load, pack = driver.cuModuleLoadData, native.packed_launch

    def recording_load(cubin):
        cubins.append(cubin)
        return load(cubin)

    def recording_pack(function, config, *parameters):
        (kernel,) = (key[0] for key, loaded in launching._functions.items() if int(loaded) == function)
        binary = compiling.binary_for(kernel, guest.target)
        assert binary.cubin in cubins
        found.append(Launched(kernel, binary.ptx, config.shared_bytes, config.starts_early))
        return pack(function, config, *parameters)

    monkeypatch.setattr(device, "gpu", guest)
    monkeypatch.setattr(launching, "_functions", {})
    monkeypatch.setattr(driver, "cuModuleLoadData", recording_load)
    monkeypatch.setattr(native, "packed_launch", recording_pack)
    dispatch.prepared_calls.clear()
    yield found
    dispatch.prepared_calls.clear()


def assert_ran_as(sm, launched):
    assert launched
    for kernel, ptx, shared_bytes, starts_early in launched:
        assert shared_bytes <= GPUS[sm].shared_bytes
        assert ("griddepcontrol" in ptx) == (sm == 120) >= starts_early
        assert "wgmma" not in ptx
        if sm == 75:
            assert not any(word in ptx for word in ("cp.async", "mma.sync", "ldmatrix", "cvt.rn.bf16", "max.NaN"))
        elif getattr(kernel.config, "loop", None) == "mma":
            assert "mma.sync" in ptx
            assert kernel.config.dtype != "float64" or ("m8n8k4" in ptx) == (sm == 86)


def filled(like, random):
    """Small integers, whose sums are exact, in the layout of `like`. Counts and indices stay as they are."""
    if not isinstance(like, np.ndarray) or like.dtype.name in ("int32", "int64"):
        return like
    values = random.integers(0 if like.dtype.kind == "u" else -2, 3, like.size).astype(like.dtype)
    return np.ndarray(like.shape, like.dtype, values, strides=like.strides)


def arguments_of(case):
    random = np.random.default_rng(0)
    arguments = [filled(argument, random) for argument in case.arguments]
    if case.function is ng.max_pool2d_backward:
        _, image, indices, *window = arguments
        indices[...] = ng.max_pool2d_with_indices(image, *window)[1]
    elif case.function is ng.max_unpool2d:
        pooled, indices, size = arguments
        image = random.random((*pooled.shape[:2], *(size * n for n in pooled.shape[2:])), np.float32)
        indices[...] = ng.max_pool2d_with_indices(image, size)[1]
    return arguments


@pytest.mark.parametrize("name", [name for name in CASES if name != "huge counts"])
def test_every_path(sm, name, launched):
    case = CASES[name]
    arguments = arguments_of(case)
    expected = case.function(*arguments, **case.options)
    actual = backends.CuPy("cupy").call(case.function, *arguments, **case.options)

    names = for_sm(case.names, sm).split()
    assert [each.kernel.name for each in launched[-len(names) :]] == names  # counts on a GPU are summed first
    for field, value in case.fields.items():
        assert field_of(launched, field) == for_sm(value, sm)
    assert_ran_as(sm, launched)

    if isinstance(expected, tuple):
        backends.assert_same(actual, expected)
    elif "fft" in name:
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4)
    elif "float" in expected.dtype.name and ("activation" in case.options or "avg" in case.function.__name__):
        tolerance = {2: 2e-3, 4: 1e-5, 8: 1e-12}[expected.itemsize]
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=tolerance, atol=tolerance)
    else:
        backends.assert_equal(actual, expected)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_the_largest_tile_on_ragged_edges_keeps_a_nan(sm, dtype, launched):
    random, cupy = np.random.default_rng(0), backends.CuPy("cupy")
    left, right = (random.integers(-3, 4, shape).astype(dtype) for shape in ((300, 1000), (1000, 520)))
    left[299, 999] = np.nan
    configs = backends.configs_of(cupy, ng.mm, left, right, activation="relu", split_k=1)
    config = max(configs, key=lambda config: config.tile.m * config.tile.n)
    actual = cupy.call(ng.mm, left, right, activation="relu", config=config)
    assert config.tile.m >= 64 and launched[-1].kernel.config.loop == config.loop
    assert_ran_as(sm, launched)
    backends.assert_equal(actual, ng.mm(left, right, activation="relu"))
    assert np.isnan(actual[299].astype(float)).all()
