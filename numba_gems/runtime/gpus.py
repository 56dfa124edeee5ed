"""The CUDA driver: its errors, and the GPUs and contexts that we share with CuPy and torch."""

import contextlib
import functools
import importlib
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

from numba_gems.core.gpu import Gpu


class _Driver:
    """cuda.bindings.driver, imported on first use because that takes as long as importing NumPy."""

    def __getattr__(self, name: str) -> Any:
        return vars(self).setdefault(name, getattr(importlib.import_module("cuda.bindings.driver"), name))


driver = _Driver()
LEGACY_STREAM = 1  # what CuPy and torch call 0, which cuda-bindings can be set to read as the thread's own stream


def checked(returned: tuple[Any, ...]) -> Any:
    """The value of a driver call."""
    if returned[0]:
        if returned[0].name == "CUDA_ERROR_NOT_INITIALIZED":  # we call cuInit first, which only a fork undoes
            raise RuntimeError(
                "CUDA cannot be used in a process that was forked after its parent had used it; "
                "start the process with multiprocessing's 'spawn' or 'forkserver' method"
            )
        raise RuntimeError(f"the CUDA driver reported {returned[0].name}")
    return returned[1] if len(returned) > 1 else None


def check_code(code: int) -> None:
    """Of a driver call that did not go through cuda.bindings."""
    checked((driver.CUresult(code),))


def gpu_count() -> int:
    try:
        checked(driver.cuInit(0))
        return int(checked(driver.cuDeviceGetCount()))
    except (RuntimeError, OSError):  # no driver, or no GPU for it
        return 0


@functools.cache
def driver_version() -> int:
    return int(checked(driver.cuDriverGetVersion())) if gpu_count() else 0


class Device:
    """One GPU with its primary context, which is the one that CuPy and torch use."""

    def __init__(self, index: int) -> None:
        checked(driver.cuInit(0))
        handle = checked(driver.cuDeviceGet(index))

        def attribute(name: str) -> int:
            key = getattr(driver.CUdevice_attribute, "CU_DEVICE_ATTRIBUTE_" + name)
            return int(checked(driver.cuDeviceGetAttribute(key, handle)))

        self.index, self._handle = index, int(handle)
        self.context = int(checked(driver.cuDevicePrimaryCtxRetain(handle)))
        self.gpu = Gpu(
            checked(driver.cuDeviceGetName(256, handle)).split(b"\0")[0].decode().strip(),
            (attribute("COMPUTE_CAPABILITY_MAJOR"), attribute("COMPUTE_CAPABILITY_MINOR")),
            attribute("MULTIPROCESSOR_COUNT"),
            attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
            max(attribute("MEMORY_CLOCK_RATE") * attribute("GLOBAL_MEMORY_BUS_WIDTH") // 4000, 100_000),
        )

    def is_green_context_current(self) -> bool:
        """A green context shares the primary one's memory and kernels, but has a default stream of its own."""
        if driver_version() < 12040 or int(checked(driver.cuCtxGetCurrent())) == self.context:
            return False
        error, handle = driver.cuCtxGetDevice()
        if error or int(handle) != self._handle:
            return False
        error, green = driver.cuStreamGetGreenCtx(LEGACY_STREAM)
        return not error and int(green) != 0

    def current(self) -> contextlib.AbstractContextManager[None]:
        """For work on the caller's streams."""
        return contextlib.nullcontext() if self.is_green_context_current() else self.primary()

    @contextlib.contextmanager
    def primary(self) -> Iterator[None]:
        """For what must outlast a green context, or wait for all of them."""
        checked(driver.cuCtxPushCurrent(self.context))
        try:
            yield
        finally:
            driver.cuCtxPopCurrent()


def after_fork(forget: Callable[[], object]) -> None:
    """For state that the driver does not pass on to a child, which may still compute on the host."""
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=forget)


_devices: dict[int, Device] = {}
after_fork(_devices.clear)


def device_at(index: int) -> Device:
    return _devices.get(index) or _devices.setdefault(index, Device(index))


def wait_for_all_devices() -> None:
    for device in list(_devices.values()):
        with device.primary():
            checked(driver.cuCtxSynchronize())


def wait_for(stream: int) -> None:
    checked(driver.cuStreamSynchronize(stream or LEGACY_STREAM))
