"""The CUDA driver: its errors, and the GPUs and contexts that we share with CuPy and torch."""

import contextlib
import functools
import importlib
from collections.abc import Iterator
from typing import Any

from ..plan.gpu import Gpu


class _Driver:
    """cuda.bindings.driver, imported on first use because that takes as long as importing NumPy."""

    def __getattr__(self, name: str) -> Any:
        return vars(self).setdefault(name, getattr(importlib.import_module("cuda.bindings.driver"), name))


driver: Any = _Driver()


def checked(returned: tuple[Any, ...]) -> Any:
    """The value of a driver call."""
    if returned[0]:
        raise RuntimeError(f"the CUDA driver reported {returned[0].name}")
    return returned[1] if len(returned) > 1 else None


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

        self.index = index
        self.context = int(checked(driver.cuDevicePrimaryCtxRetain(handle)))
        self.gpu = Gpu(
            checked(driver.cuDeviceGetName(256, handle)).split(b"\0")[0].decode().strip(),
            (attribute("COMPUTE_CAPABILITY_MAJOR"), attribute("COMPUTE_CAPABILITY_MINOR")),
            attribute("MULTIPROCESSOR_COUNT"),
            attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
            max(attribute("MEMORY_CLOCK_RATE") * attribute("GLOBAL_MEMORY_BUS_WIDTH") // 4000, 100_000),
        )

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        checked(driver.cuCtxPushCurrent(self.context))
        try:
            yield
        finally:
            driver.cuCtxPopCurrent()


_devices: dict[int, Device] = {}


def device_at(index: int) -> Device:
    return _devices.get(index) or _devices.setdefault(index, Device(index))


def wait_for_all_devices() -> None:
    for device in list(_devices.values()):
        with device.current():
            checked(driver.cuCtxSynchronize())


def wait_for(stream: int) -> None:
    checked(driver.cuStreamSynchronize(stream))
