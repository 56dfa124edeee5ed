"""Shows on a terminal that the program is waiting for the compiler."""

import contextlib
import functools
import threading
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tqdm import tqdm

PATIENCE_SECONDS = 2


class _Wait(threading.local):
    """Compilations that follow each other closely are one wait, as in a network's first pass."""

    began = ended = -float("inf")
    kernels = 0
    is_shown = False


_wait = _Wait()


@functools.cache
def bar_type() -> "type[tqdm]":
    """tqdm's own lock would fix multiprocessing's start method for the whole program."""
    from tqdm import tqdm  # slow to import

    class Bar(tqdm):
        monitor_interval = 0

    Bar.set_lock(threading.RLock())
    return Bar


@contextlib.contextmanager
def waiting(kernels: int, own_display: Callable[[], object] | None = None) -> Iterator[Callable[[], object]]:
    """Gives a function to call for each finished kernel. Inside another such block, that one does the counting."""
    if _wait.is_shown:
        yield lambda: None
        return

    now = time.monotonic()
    if now - _wait.ended > PATIENCE_SECONDS:
        _wait.began, _wait.kernels = now, 0
    delay = max(_wait.began + PATIENCE_SECONDS - now, 0)
    with bar_type()(
        initial=_wait.kernels,
        total=_wait.kernels + kernels,
        bar_format="numba_gems: compiling kernels, {n} of {total} done",
        delay=delay,
        miniters=0,
        mininterval=0,
        leave=False,
        disable=True if own_display else None,
    ) as bar:
        timer = threading.Timer(delay + 0.01, bar.update, [0])
        _wait.is_shown = True
        timer.start()
        try:
            yield own_display or bar.update
        finally:
            timer.cancel()
            _wait.is_shown, _wait.ended = False, time.monotonic()
            _wait.kernels += kernels
