"""Host memory that kernels can write to, a few bytes for each thread, to report bad data or give an answer."""

import ctypes
import threading

from numba_gems.core.program import ERROR_FLAG_BYTES, FAULT_MESSAGES, FaultCode

from . import captures, gpus
from .gpus import driver

_PAGE_BYTES = 65536
_unused: list[int] = []


class DeviceFault(ValueError):
    """Bad data that a kernel found, which says nothing about the call that reports it."""


class ErrorFlag:
    def __init__(self, address: int, owner: object = None) -> None:
        self.address, self._owner = address, owner
        self.fault = ctypes.c_int32.from_address(address)
        self.answer = ctypes.c_int64.from_address(address + 8)


class _ThreadsErrorFlags(threading.local):
    """Faults are raised in the thread that made the call."""

    mapped: ErrorFlag | None = None
    simulated: ErrorFlag | None = None
    all: tuple[ErrorFlag, ...] = ()
    addresses: tuple[int, ...] = ()  # of them all, for the native code

    def watch(self, *flags: ErrorFlag) -> None:
        self.all, self.addresses = flags, tuple([flag.address for flag in flags])


mine = _ThreadsErrorFlags()


def mapped() -> ErrorFlag:
    """Needs a current context. A flag is never reused, since a captured graph may outlive its thread."""
    while mine.mapped is None:
        try:
            mine.mapped = ErrorFlag(_unused.pop())
            mine.watch(*mine.all, mine.mapped)
        except IndexError:
            flags = driver.CU_MEMHOSTALLOC_DEVICEMAP | driver.CU_MEMHOSTALLOC_PORTABLE
            with captures.outside():
                page = int(gpus.checked(driver.cuMemHostAlloc(_PAGE_BYTES, flags)))
            ctypes.memset(page, 0, _PAGE_BYTES)
            _unused.extend(range(page, page + _PAGE_BYTES, ERROR_FLAG_BYTES))
    return mine.mapped


def _forget_mapped() -> None:
    mine.mapped = None
    mine.watch(*filter(None, [mine.simulated]))
    _unused.clear()


gpus.after_fork(_forget_mapped)  # the pages are not mapped in a child


def simulated() -> ErrorFlag:
    if mine.simulated is None:
        words = (ctypes.c_int64 * (ERROR_FLAG_BYTES // 8))()
        mine.simulated = ErrorFlag(ctypes.addressof(words), words)
        mine.watch(*mine.all, mine.simulated)
    return mine.simulated


def raise_pending_fault() -> None:
    for flag in mine.all:
        if number := flag.fault.value:
            try:
                gpus.wait_for_all_devices()  # or a kernel that is still running could report it again
            finally:
                flag.fault.value = 0
            message = FAULT_MESSAGES[FaultCode(number)]
            raise DeviceFault(f"{message}. The device found this in an earlier call, whose result is not valid.")
