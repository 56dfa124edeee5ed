"""Every kernel compiles with no GPU, stays in registers and does no float64 arithmetic by accident."""

import importlib
import inspect
import pkgutil
import re
from dataclasses import replace

import numpy as np
import pytest

import numba_gems as ng
from numba_gems import kernels
from numba_gems.ops.plans import inspected
from numba_gems.ops.repeat import sum_repeats
from numba_gems.plan.array import DTYPES
from numba_gems.plan.gpu import Gpu
from numba_gems.runtime import compiling
from numba_gems.runtime.simulator import simulating

TURING = Gpu("T4", (7, 5), 40, 65536)
AMPERE = Gpu("A100", (8, 0), 108, 166912)
HOPPER = Gpu("H100", (9, 0), 132, 232448)


def empty(*shape, dtype="float16", channels_last=False):
    if channels_last:
        return np.moveaxis(empty(shape[0], *shape[2:], shape[1], dtype=dtype), -1, 1)
    return np.empty(shape, DTYPES[dtype])


def backward(shape, pooled, *window, **kind):
    arrays = empty(*pooled, **kind), empty(*shape, **kind), empty(*pooled, **kind | {"dtype": "int64"})
    return getattr(ng, f"max_pool{len(shape) - 2}d_backward"), (*arrays, *window)


CALLS = {
    "general pooling": (ng.max_pool2d_with_indices, (empty(1, 9, 9, dtype="bfloat16"), (4, 5))),
    "general pooling of uint64": (ng.max_pool2d, (empty(1, 9, 9, dtype="uint64"), (4, 5))),
    "general gradient": backward((1, 1, 9, 9), (1, 1, 2, 1), (4, 5), dtype="float32"),
    "strips": (ng.max_pool2d_with_indices, (empty(8, 64, 112, 112), 3, 2, 1)),
    "strips of bytes": (ng.max_pool2d, (empty(8, 64, 56, 56, dtype="uint8", channels_last=True), 2)),
    "staged strips": (ng.max_pool2d_with_indices, (empty(128, 512, 7, 7, dtype="bfloat16"), 3, 1, 1, 2)),
    "strips in three axes": (ng.max_pool3d_with_indices, (empty(2, 8, 16, 56, 56, dtype="float32"), 3, 2, 1)),
    "gradient strips": backward((8, 64, 40, 40), (8, 64, 40, 40), 5, 1, 2, channels_last=True),
    "staged gradient strips": backward((128, 512, 7, 7), (128, 512, 4, 4), 3, 2, 1, dtype="float32"),
    "average strips": (ng.avg_pool2d, (empty(8, 64, 112, 112), 3, 2, 1)),
    "average gradient": (ng.avg_pool2d_backward, (*[empty(8, 64, 40, 40, channels_last=True)] * 2, 5, 1, 2)),
    "adaptive average": (ng.adaptive_avg_pool2d, (empty(8, 64, 56, 56), 3)),
    "adaptive gradient": (ng.adaptive_avg_pool1d_backward, (empty(8, 3), empty(8, 7))),
    "gradient of repeats": (sum_repeats, (empty(2, 9, 3), np.array([4, 5]), 2)),
    "unpooling": (ng.max_unpool2d, (empty(8, 64, 56, 56), empty(8, 64, 56, 56, dtype="int64"), 2)),
    "one count": (ng.repeat_interleave, (empty(4096, 4096), 3)),
    "one count, strided": (ng.repeat_interleave, (empty(50, 30, 7, dtype="int8").T, 3, 1)),
    "counts": (ng.repeat_interleave, (empty(2, 9000, 3, dtype="float32"), np.ones(9000, np.int64), 1)),
    "few counts alone": (ng.repeat_interleave, (np.ones(4000, np.int32),)),
    "huge counts": (ng.repeat_interleave, (empty(3, dtype="int8"), np.array([1, 2**33, 2], np.uint64))),
    "convolution": (ng.conv2d, (empty(64, 64, 56, 56), empty(64, 64, 3, 3), empty(64), 1, 1)),
    "im2col": (ng.conv3d, (empty(2, 3, 9, 9, 9), empty(8, 3, 3, 3, 3)), {"algorithm": "im2col"}),
    "depthwise": (ng.conv2d, (empty(64, 96, 56, 56, channels_last=True), empty(96, 1, 3, 3), empty(96), 1, 1, 1, 96)),
    "grouped gradient": (ng.conv2d_weight, (empty(8, 128, 56, 56), (128, 4, 3, 3), empty(8, 128, 56, 56), 1, 1, 1, 32)),
    "few channels": (ng.conv2d, (empty(8, 3, 224, 224), empty(64, 3, 7, 7), empty(64), 2, 3)),
    "fold": (ng.fold, (empty(8, 72, 196), 14, 3, 1, 1)),
    "product": (ng.mm, (empty(4096, 4096), empty(4096, 4096))),
    "ragged product": (ng.addmm, (empty(4095), empty(4095, 4095), empty(4095, 4095).T), {"activation": "gelu"}),
    "split product": (ng.linear, (empty(256, 65536, dtype="bfloat16"), empty(256, 65536, dtype="bfloat16"))),
    "product with a residual": (ng.baddbmm, (empty(8, 512, 512),) * 3, {"activation": "silu"}),
    "float32 product": (ng.mm, (empty(2048, 2048, dtype="float32"),) * 2, {"activation": "tanh"}),
    "tf32 product": (ng.mm, (empty(4096, 4096, dtype="float32"),) * 2, {"precision": "tf32"}),
    "float64 product": (ng.mm, (empty(1024, 1024, dtype="float64"), empty(1024, 1024, dtype="uint8"))),
}
for _name in ("gelu", "silu", "tanh", "hardswish"):
    CALLS[f"float64 {_name}"] = ng.mm, (empty(8, 8, dtype="float64"),) * 2, {"activation": _name}


def kernels_of(name, gpu):
    with simulating(replace(gpu, is_simulated=True)):
        (call,) = inspected(*(*CALLS[name], {})[:3])
    return {launch.kernel for launch in replace(call, gpu=gpu).plan().launches}


@pytest.mark.parametrize("gpu", [TURING, AMPERE, HOPPER], ids=lambda gpu: "sm_{}{}".format(*gpu.capability))
@pytest.mark.parametrize("name", CALLS)
def test_compiles_cleanly(name, gpu):
    for kernel in kernels_of(name, gpu):
        binary = compiling.binary_for(kernel, gpu.target)
        assert binary.cubin.startswith(b"\x7fELF")
        assert ".local" not in binary.ptx
        assert set(re.findall(r"(\d+) bytes (?:stack frame|spill)", binary.report)) == {"0"}, binary.report
        assert "float64" in name or ".f64" not in binary.ptx


def count_of_kernels():
    modules = pkgutil.walk_packages(kernels.__path__, "numba_gems.kernels.")
    sources = (inspect.getsource(importlib.import_module(module.name)) for module in modules)
    return sum(len(re.findall(r"^ +@cuda\.jit", source, re.MULTILINE)) for source in sources)


def test_the_calls_above_reach_every_kernel():
    names = {kernel.name for name in CALLS for gpu in (TURING, HOPPER) for kernel in kernels_of(name, gpu)}
    assert len(names) == count_of_kernels()
