"""Gets a kernel's binary from the cache or the compiler. Numba is imported only when something must be compiled."""

import contextlib
import functools
import importlib
import logging
import threading
import time
from collections.abc import Callable, Iterable
from concurrent import futures
from typing import cast

from numba_gems.core.gpu import Target
from numba_gems.core.program import Binary, Kernel, KernelFunction, Program
from numba_gems.core.user_function import UserFunction
from numba_gems.ops.gemm.kernels.epilogue import EpilogueConfig

from . import cache, progress, workers
from .gpus import after_fork, driver_version
from .workers import Job

logger = logging.getLogger("numba_gems")
_one_at_a_time = threading.RLock()
_with_workers: dict[Job, futures.Future[None]] = {}
after_fork(_with_workers.clear)


@functools.lru_cache(256)
def python_kernel(kernel: Kernel) -> KernelFunction:
    return kernel.build(kernel.config)


def install_command() -> str:
    return f'pip install "numba-gems[{"cu12" if driver_version() // 1000 == 12 else "cu13"}]"'


@functools.cache
def require_toolchain() -> None:
    from cuda import pathfinder

    if "numba-cuda" not in cache.toolchain_versions():
        raise RuntimeError(f"compiling kernels needs numba-cuda: {install_command()}")
    for library in ("nvvm", "nvJitLink"):
        try:
            pathfinder.load_nvidia_dynamic_lib(library)
        except (RuntimeError, OSError) as error:
            raise RuntimeError(
                f"compiling kernels needs CUDA's lib{library}, which was not found: {install_command()}"
            ) from error


def binary_for(kernel: Kernel, target: Target) -> Binary:
    if binary := cache.load(kernel, target):
        return binary
    with progress.waiting(1), _one_at_a_time, cache.claim(kernel, target):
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
    began = time.monotonic()
    thread.start()
    thread.join()
    if isinstance(outcome[0], Binary):
        logger.info("compiled %s for %s in %.1f s", kernel.name, target.name, time.monotonic() - began)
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


def jobs_of(programs: Iterable[Program]) -> list[Job]:
    return [(launch.kernel, program.gpu.target) for program in programs for launch in program.launches]


def missing(jobs: Iterable[Job]) -> list[Job]:
    return [job for job in dict.fromkeys(jobs) if not cache.has(*job)]


def start(job: Job) -> futures.Future[None]:
    """Hands a kernel to the workers. `binary_for` makes up for what they fail at, and raises its error."""

    def finished(future: futures.Future[None]) -> None:
        _with_workers.pop(job, None)
        if not future.cancelled() and cache.has(*job):
            logger.info("compiled %s for %s in a worker", kernel.name, target.name)

    kernel, target = job
    if (future := _with_workers.get(job)) is None:
        future = _with_workers[job] = workers.submit(job)
        future.add_done_callback(finished)
    return future


def precompile(jobs: Iterable[Job], on_each: Callable[[], object] | None = None) -> None:
    """Fills the disk cache in parallel. This process takes part, since a worker needs seconds to start."""
    if len(jobs := missing(jobs)) < 2 or not cache.is_writable():
        return
    with progress.waiting(len(jobs), on_each) as count_one:
        started = {job: start(job) for job in jobs[1:]}
        try:
            for job in [jobs[0], *reversed(started)]:  # the workers begin at the other end
                if job not in started or started[job].cancel():
                    with contextlib.suppress(Exception):
                        binary_for(*job)
                else:
                    started[job].result()
                count_one()
        finally:
            for future in started.values():
                future.cancel()  # after Ctrl-C


def serve(parent: int) -> None:
    """Runs in a worker."""
    importlib.import_module("numba_gems.device.compiler.cubin")
    workers.serve(binary_for, parent)
