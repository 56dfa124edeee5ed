"""Encodes the descriptors through which Hopper's TMA sees an array."""

import ctypes
from typing import TYPE_CHECKING

from numba_gems.core.dtypes import DTYPES, TABLE
from numba_gems.core.params import TensorMap

from .gpus import checked, driver, driver_version

if TYPE_CHECKING:
    from cuda.bindings.driver import CUtensorMap

BYTES = 128
_ANY_ADDRESS = 2**40  # each launch replaces it
_LARGE_BYTES, _LARGE_FLAG = 2**17, 1 << 21


def _encoded(described: TensorMap, address: int) -> "CUtensorMap":
    def each(kind: type[int], values: tuple[int, ...]) -> list[int]:
        return [kind(value) for value in values]

    array = (
        getattr(driver.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{TABLE[described.address.dtype].tensor_map}"),
        len(described.sizes),
        address,
        each(driver.cuuint64_t, described.sizes),
        each(driver.cuuint64_t, described.strides),
    )
    row_bytes = described.box[0] * DTYPES[described.address.dtype].itemsize
    options = (
        each(driver.cuuint32_t, described.traversal),
        driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        getattr(
            driver.CUtensorMapSwizzle, "CU_TENSOR_MAP_SWIZZLE_" + (f"{row_bytes}B" if row_bytes <= 128 else "NONE")
        ),
        driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    if described.corners:
        return checked(driver.cuTensorMapEncodeIm2col(*array, *map(list, described.corners), *described.box, *options))
    return checked(driver.cuTensorMapEncodeTiled(*array, each(driver.cuuint32_t, (*described.box, 1)), *options))


def encoded(described: TensorMap) -> bytes:
    """The descriptor, but for its address."""
    descriptor = _encoded(described, _ANY_ADDRESS)
    return ctypes.string_at(descriptor.getPtr(), BYTES)


def valid_flags(described: TensorMap) -> int:
    """A mask for the descriptor's second word. Some drivers set a bit there that is valid only for large arrays."""
    reaches = ((size - 1) * stride for size, stride in zip(described.sizes[1:], described.strides, strict=True))
    is_small = sum(reaches) + described.sizes[0] * DTYPES[described.address.dtype].itemsize < _LARGE_BYTES
    return ~_LARGE_FLAG if is_small and driver_version() <= 13010 else ~0
