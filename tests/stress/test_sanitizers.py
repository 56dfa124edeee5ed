"""compute-sanitizer on every kernel family, with CuPy's pool off so that overruns show. Run as a script, the calls."""

import shutil
import subprocess
import sys

import numpy as np
import pytest

import numba_gems as ng
from numba_gems.__main__ import sample_calls
from numba_gems.ops.repeat import sum_repeats


def calls():
    def ones(*shape, dtype="float16"):
        return np.ones(shape, dtype)

    yield from (
        (getattr(ng, name), arguments, "")
        for name, arguments in sample_calls()
        if "1d" not in name and "3d" not in name
    )
    yield ng.max_pool2d_with_indices, (ones(1, 2, 9, 9), (4, 5)), ""
    yield ng.max_pool2d_backward, (ones(1, 1, 2, 1), ones(1, 1, 9, 9), ones(1, 1, 2, 1, dtype="int64"), (4, 5)), ""
    yield ng.max_pool2d, (ones(64, 768, 7, 7, dtype="float32"), 3, 1, 1), ""
    yield ng.max_unpool2d, (ones(2, 4, 48, 48), ones(2, 4, 48, 48, dtype="int64"), 2), ""
    yield ng.repeat_interleave, (ones(999), 3), ""
    yield ng.repeat_interleave, (ones(9000, dtype="int32"),), ""
    yield sum_repeats, (ones(2, 9, 3), np.array([4, 5]), 2), ""
    for name in ("wgmma 128x128x64 in 64x128", "wgmma 64x128x64 in 64x128 alternating", "mma 64x64", "fma"):
        yield ng.addmm, (ones(137), ones(200, 1025), ones(1025, 137)), name
        yield ng.addmm, (ones(200, 136), ones(200, 128), ones(128, 136)), name
    for name in ("direct mma", "im2col", "implicit_gemm of patches, wgmma"):
        yield ng.conv2d, (ones(2, 16, 9, 11), ones(24, 16, 3, 3), ones(24), 1, 1), name


@pytest.mark.gpu
@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "synccheck"])
def test_clean(tool):
    if not shutil.which("compute-sanitizer"):
        pytest.skip("needs compute-sanitizer")
    command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no"]
    done = subprocess.run([*command, sys.executable, __file__], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[:4000] + done.stderr[-1000:]


if __name__ == "__main__":
    import cupy

    cupy.cuda.set_allocator(None)
    for function, given, start in calls():
        arguments = [cupy.asarray(a) if isinstance(a, np.ndarray) else a for a in given]
        configs = [config for config in ng.candidates(function, *arguments) if start and str(config).startswith(start)]
        function(*arguments, **({"config": configs[0]} if configs else {}))
        ng.synchronize()
