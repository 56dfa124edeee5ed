"""Gets a kernel's binary from the cache or the compiler. Numba is imported only when something must be compiled."""

import contextlib
import functools
import io
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import cast

from numba_gems.core.gpu import Target
from numba_gems.core.program import Binary, Kernel, KernelFunction
from numba_gems.core.user_function import UserFunction
from numba_gems.ops.gemm.kernels.epilogue import EpilogueConfig

from . import cache
from .gpus import driver_version

_one_at_a_time = threading.RLock()


@functools.lru_cache(256)
def python_kernel(kernel: Kernel) -> KernelFunction:
    return kernel.build(kernel.config)


def install_command() -> str:
    return f'pip install "numba-gems[{"cu12" if driver_version() // 1000 == 12 else "cu13"}]"'


@functools.cache
def require_toolchain() -> None:
    from cuda import pathfinder

    advice = install_command()
    if "numba-cuda" not in cache.toolchain_versions():
        raise RuntimeError(f"compiling kernels needs numba-cuda: {advice}")
    for library in ("nvvm", "nvJitLink"):
        try:
            pathfinder.load_nvidia_dynamic_lib(library)
        except (RuntimeError, OSError) as error:
            raise RuntimeError(f"compiling kernels needs CUDA's lib{library}, which was not found: {advice}") from error


def binary_for(kernel: Kernel, target: Target) -> Binary:
    if binary := cache.load(kernel, target):
        return binary
    with _one_at_a_time:
        return cache.load(kernel, target) or recompile(kernel, target)


def recompile(kernel: Kernel, target: Target) -> Binary:
    """Compiles in a thread of its own, which has no frames of the caller's.

    Numba keeps exceptions in reference cycles. Their tracebacks would hold those frames, and so the call's operands.
    """
    outcome: list[Binary | BaseException] = []

    def work() -> None:
        try:
            outcome.append(_compile(kernel, target))
        except BaseException as error:
            outcome.append(error)

    thread = threading.Thread(target=work, name="numba_gems compiler")
    thread.start()
    thread.join()
    if isinstance(outcome[0], Binary):
        cache.store(kernel, target, outcome[0])
        return outcome[0]
    raise cast(BaseException, outcome.pop())  # a name for it here would make another cycle


def _compile(kernel: Kernel, target: Target) -> Binary:
    require_toolchain()
    from numba_gems.device.compiler.cubin import check_scalar_function, compile_kernel

    for epilogue in kernel.config if isinstance(kernel.config, tuple) else ():
        if isinstance(epilogue, EpilogueConfig) and isinstance(epilogue.activation, UserFunction):
            check_scalar_function(epilogue.activation.function, epilogue.accumulator_type, target)
    return compile_kernel(python_kernel(kernel), kernel, target)


def precompile(jobs: Iterable[tuple[Kernel, Target]], progress: Callable[[], object] = lambda: None) -> None:
    """Fill the disk cache from several processes, since Numba compiles one function at a time.

    What a worker fails at is left for `binary_for`, which then raises the error in the caller's process.
    """
    waiting = []
    for job in dict.fromkeys(jobs):
        if cache.load(*job) is None:
            with contextlib.suppress(pickle.PicklingError, AttributeError, TypeError):  # it holds the caller's function
                waiting.append(pickle.dumps(job))
    count = min(
        len(waiting), len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1, 16
    )
    if count < 2:
        return
    # Not multiprocessing: forking a process that uses CUDA is unsafe, and spawning reruns the caller's script.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(Path(__file__).parents[2]), *sys.path])}
    command = [sys.executable, "-c", f"import {__name__} as compiling; compiling.serve()"]

    def work() -> None:
        with (
            contextlib.suppress(OSError, IndexError),
            subprocess.Popen(
                command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
            ) as worker,
        ):
            assert worker.stdin and worker.stdout
            while True:
                worker.stdin.write(waiting.pop())
                worker.stdin.flush()
                if not worker.stdout.readline():
                    break
                progress()

    with ThreadPoolExecutor(count) as pool:
        try:
            for worker in [pool.submit(work) for _ in range(count)]:
                worker.result()
        finally:
            waiting.clear()  # so that Ctrl-C waits only for the kernels already begun


def serve() -> None:
    """A worker of `precompile`."""
    jobs = cast(io.BufferedReader, sys.stdin.buffer)
    while jobs.peek(1):
        with contextlib.suppress(Exception):
            binary_for(*pickle.load(jobs))
        print(flush=True)
