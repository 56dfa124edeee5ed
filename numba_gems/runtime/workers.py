"""Processes that compile kernels into the disk cache, since Numba compiles one function at a time.

Not multiprocessing: forking a process that uses CUDA is unsafe, and spawning reruns the caller's script.
"""

import contextlib
import os
import pickle
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path

from numba_gems.core.errors import ArgumentValueError
from numba_gems.core.gpu import Target
from numba_gems.core.program import Kernel

from . import cache
from .gpus import after_fork

Job = tuple[Kernel, Target]
_MOST_WORKERS = 15
_IDLE_SECONDS = 20  # after which a worker ends; starting one takes about two
_SCRIPT = "import os; parent = os.getppid(); from numba_gems.runtime import compiling; compiling.serve(parent)"
_COMMAND = [sys.executable, "-P", "-c", _SCRIPT]  # -P: the working folder's modules must not shadow ours


def limit() -> int:
    """For all processes that share the cache."""
    if chosen := os.environ.get("NUMBA_GEMS_COMPILE_WORKERS"):
        if not chosen.isdecimal():
            raise ArgumentValueError(f"NUMBA_GEMS_COMPILE_WORKERS must be a count, got {chosen!r}")
        return int(chosen)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(max(cores - 1, 1), _MOST_WORKERS)


def _environment() -> dict[str, str]:
    """A worker imports what this process does, and sees no GPU."""
    folders = [str(Path(__file__).parents[2]), *(each for each in sys.path if isinstance(each, str))]
    return os.environ | {"PYTHONPATH": os.pathsep.join(folders), "CUDA_VISIBLE_DEVICES": ""}


class _Pool:
    """Each worker has a thread here that feeds it."""

    def __init__(self) -> None:
        self.waiting = queue.SimpleQueue[tuple[bytes, Future[None]]]()
        self.lock, self.workers, self.busy = threading.Lock(), 0, 0

    def submit(self, message: bytes) -> Future[None]:
        future = Future[None]()
        with self.lock:
            needs_worker = self.workers - self.busy <= self.waiting.qsize()
            self.waiting.put((message, future))
            if needs_worker and (slot := cache.free_slot(limit())):
                self.workers += 1
                threading.Thread(target=self._feed, args=[slot], name="numba_gems worker", daemon=True).start()
            self._cancel_if_alone()
        return future

    def _cancel_if_alone(self) -> None:
        while not self.workers and not self.waiting.empty():
            self.waiting.get()[1].cancel()

    def _feed(self, slot: contextlib.ExitStack) -> None:
        pipe, nowhere = subprocess.PIPE, subprocess.DEVNULL
        try:
            with contextlib.suppress(OSError, queue.Empty), slot:
                worker = subprocess.Popen(_COMMAND, env=_environment(), stdin=pipe, stdout=pipe, stderr=nowhere)
                slot.enter_context(worker)
                slot.callback(worker.kill)  # closing its pipe is not enough, since a forked child holds that open
                self._keep_busy(worker)
        finally:
            with self.lock:
                self.workers -= 1
                self._cancel_if_alone()

    def _keep_busy(self, worker: subprocess.Popen[bytes]) -> None:
        """A worker writes a line when it is free. Until its first, the caller may still take a job back."""
        assert worker.stdin and worker.stdout
        is_alive = worker.stdout.readline()
        while is_alive:
            message, future = self.waiting.get(timeout=_IDLE_SECONDS)
            if future.set_running_or_notify_cancel():
                with self.lock:
                    self.busy += 1
                try:
                    worker.stdin.write(message)
                    worker.stdin.flush()
                    is_alive = worker.stdout.readline()
                finally:
                    with self.lock:
                        self.busy -= 1
                    future.set_result(None)


_pool = _Pool()
after_fork(lambda: _Pool.__init__(_pool))


def submit(job: Job) -> Future[None]:
    """A future that is done says only that no worker has the job any more. Whether it was compiled, the cache says."""
    try:
        return _pool.submit(pickle.dumps((str(cache.folder().absolute()), job)))
    except (pickle.PicklingError, AttributeError, TypeError):  # it holds a caller's function
        future = Future[None]()
        future.cancel()
        return future


def serve(compile: Callable[[Kernel, Target], object], parent: int) -> None:
    """A worker's main function. It ends as soon as its parent does, even in the middle of a kernel."""
    jobs = queue.SimpleQueue[tuple[str, Job]]()

    def read() -> None:
        try:
            while True:
                jobs.put(pickle.load(sys.stdin.buffer))
        finally:
            os._exit(0)

    def watch() -> None:
        """The pipe outlasts a parent that has forked."""
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(0)

    for duty in read, watch:
        threading.Thread(target=duty, daemon=True).start()
    while True:
        print(flush=True)
        os.environ["NUMBA_GEMS_CACHE_DIR"], job = jobs.get()
        with contextlib.suppress(Exception):  # the parent tries again, and so gets the error
            compile(*job)
