"""How long a program waits for planning and compiling."""

import compileall
import os
import subprocess
import sys
import tempfile

import numpy as np

import numba_gems

_FIRST_CALL = """
import time, cupy, numba_gems
x = cupy.zeros({shape}, "float16")
began = time.perf_counter()
numba_gems.{call}
numba_gems.synchronize()
print(time.perf_counter() - began)
"""
_FIRST_CALLS = {
    "max_pool2d_with_indices(x, 3, 2, 1)": (16, 64, 56, 56),
    "repeat_interleave(x, 3)": (1024, 1024),
    "mm(x, x)": (4095, 4095),
}
_IMPORT = "import time; began = time.perf_counter(); import numba_gems; print(time.perf_counter() - began)"
_FIRST_RESULT = """
import time, cupy, numpy
from examples.resnet import ResNet
network, images = ResNet(dict(numpy.load({weights!r})), cupy, "float16"), cupy.zeros((1, 224, 224, 3), "float16")
began = time.perf_counter()
network(images).get()
print(time.perf_counter() - began)
"""


def seconds_of(script: str, cache: str) -> float:
    """What `script` prints, in a new process."""
    return float(
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"NUMBA_GEMS_CACHE_DIR": cache})
    )


def first_calls() -> dict[str, float]:
    compileall.compile_dir(numba_gems.__path__[0], quiet=1)  # as pip does
    with tempfile.TemporaryDirectory() as cache:
        times = {"import numba_gems": seconds_of(_IMPORT, cache)}
        for call, shape in _FIRST_CALLS.items():
            for state in ("empty", "full"):
                times[f"{call}, {state} cache"] = seconds_of(_FIRST_CALL.format(call=call, shape=shape), cache)
    return times


def first_results() -> dict[str, float]:
    import torchvision

    weights = {name: tensor.numpy() for name, tensor in torchvision.models.resnet50().state_dict().items()}
    with tempfile.TemporaryDirectory() as cache:
        np.savez(path := f"{cache}/weights.npz", allow_pickle=False, **weights)
        script = _FIRST_RESULT.format(weights=path)
        return {f"ResNet-50's first result, {state} cache": seconds_of(script, cache) for state in ("empty", "full")}
