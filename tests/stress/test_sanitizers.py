"""compute-sanitizer on every kernel family, with CuPy's pool off so that overruns show. Run as a module, the calls."""

import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import numba_gems as ng
from numba_gems.__main__ import sample_calls
from numba_gems.api.plans import inspected
from numba_gems.runtime import compiling
from numba_gems.runtime.simulator import simulating
from tests.ops.cases import CASES, HOPPER, count_of_kernels
from tests.standing_in import alternatives, planned_as
from tools.replay.internals import sum_repeats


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
    yield ng.max_unpool1d, (ones(1, 1, 40000), ones(1, 1, 40000, dtype="int64"), 5), ""
    yield ng.repeat_interleave, (ones(999), 3), ""
    yield ng.repeat_interleave, (ones(9000, dtype="int32"),), ""
    yield sum_repeats, (ones(2, 9, 3), np.array([4, 5]), 2), ""
    for name in ("128x128x64 in 64x128", "64x128x64 in 64x128 alternating", "paired", "^mma 64x64", "fma"):
        yield ng.addmm, (ones(137), ones(200, 1025), ones(1025, 137)), name
        yield ng.addmm, (ones(200, 136), ones(200, 128), ones(128, 136)), name
    yield ng.addmm, (ones(3000, 1024), ones(3000, 128), ones(128, 1024)), "64x128x64 in 64x128 alternating$"
    for dtype in ("complex64", "complex128"):
        yield ng.addmm, tuple(ones(*shape, dtype=dtype) for shape in [(137,), (200, 70), (70, 137)]), "complex 64x64"
    yield ng.addmm, (ones(37), ones(3, 5000), ones(5000, 37)), "thin.*threads"
    yield ng.addmm, (ones(37), ones(19, 333), ones(333, 37)), "skinny.*warps"
    yield ng.addmm, tuple(ones(*shape, dtype="float32") for shape in [(44,), (70, 13), (13, 44)]), "shallow"
    yield ng.conv1d, (ones(2, 3, 200), ones(3, 1, 23), None, 23, 11, 1, 3), "implicit_gemm of patches, thin"
    for name in ("small fma", "small mma"):
        yield ng.baddbmm, (ones(13), ones(50, 17, 24), ones(50, 24, 13)), name
    image, weight, output = ones(2, 16, 9, 11), ones(24, 16, 3, 3), ones(2, 24, 9, 11)
    for name in (r"direct \d", "im2col", "implicit_gemm of patches, wgmma", "implicit_gemm of patches, mma"):
        yield ng.conv2d, (image, weight, ones(24), 1, 1), name
        yield ng.conv2d_weight, (image, weight.shape, output, 1, 1), name
    yield ng.conv2d, (image, weight, ones(24), 1, 1), "direct mma"
    yield ng.conv2d_weight, (image, weight.shape, output, 1, 1), "wgmma.*by planes"
    yield ng.conv2d, (ones(2, 7, 9, 11), ones(24, 7, 3, 3), ones(24), 1, 1), "by vectors"
    yield ng.conv2d_weight, (ones(2, 7, 9, 11), (24, 7, 3, 3), output, 1, 1), "by vectors"


def small_calls(move):
    """Each call with the first of its candidates whose name matches."""
    for function, given, pattern in calls():
        arguments = [move(a) if isinstance(a, np.ndarray) else a for a in given]
        configs = (config for config in ng.candidates(function, *arguments) if re.search(pattern, str(config)))
        yield function, arguments, {"config": next(configs)} if pattern else {}


def kernel_names(calls):
    with simulating(HOPPER):
        plans = [call.plan() for each in calls for call in inspected(*each)]
    return {launch.kernel.name for plan in plans for launch in plan.launches}


def configured(move):
    """Some kernels serve only large problems. For each, the smallest case of the compile tests that reaches it."""
    yield from small_calls(move)
    reached = kernel_names(small_calls(np.asarray))
    for function, given, options, *_ in sorted(CASES.values(), key=lambda case: sum(map(np.size, case.arguments))):
        if not (names := kernel_names([(function, given, options)])) <= reached:
            reached |= names
            yield function, [move(a) if isinstance(a, np.ndarray) else a for a in given], options


def standing_in(move):
    """Products on the kernel of any order, with tensor cores and without: each with its arguments and its plan."""
    for start in ("mma 32x32", "thin"):
        arguments = [move(np.ones(shape, "float16")) for shape in (37, (3, 203), (203, 37))]
        (call,) = inspected(ng.addmm, arguments, {"pad": False})
        config = next(option.config for option in call.plan().options if str(option.config).startswith(start))
        yield arguments, next(alternatives(call.plan(config)))


def test_the_calls_reach_every_kernel():
    with simulating(HOPPER):
        stand_ins = {plan.launches[0].kernel.name for _, plan in standing_in(np.asarray)}
    assert len(kernel_names(configured(np.asarray)) | stand_ins) == count_of_kernels()


@pytest.mark.gpu
@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="needs compute-sanitizer")
def test_memcheck_racecheck_and_synccheck_are_clean():
    import cupy

    plans = [call.plan() for each in configured(cupy.asarray) for call in inspected(*each)]
    plans += [plan for _, plan in standing_in(cupy.asarray)]
    compiling.precompile(compiling.jobs_of(plans))

    def check(tool):
        command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no"]
        command += [sys.executable, "-m", __name__]
        return subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=500)

    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(check, ["memcheck", "racecheck", "synccheck"]))
    assert not any(run.returncode for run in runs), "\n".join(run.stdout[:6000] + run.stderr[-1000:] for run in runs)


if __name__ == "__main__":
    import cupy

    cupy.cuda.set_allocator(None)
    for function, arguments, options in configured(cupy.asarray):
        function(*arguments, **options)
        ng.synchronize()
    for arguments, plan in standing_in(cupy.asarray):
        with planned_as(plan):
            ng.addmm(*arguments, pad=False)
        ng.synchronize()
