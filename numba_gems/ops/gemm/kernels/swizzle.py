"""Finds an element of a tile that TMA has swizzled, for the loops whose threads read the tile themselves."""

from numba_gems.core.dtypes import DTYPES, real_type
from numba_gems.core.params import Pointer
from numba_gems.device.declare import device_function
from numba_gems.device.memory import pinned, shared_memory, viewed_as

from .wgmma_config import SmemLayout


def addressing(layout: SmemLayout, dtype: str) -> tuple[device_function, device_function]:
    """The swizzle is linear in the bits, so a lane's own place is found once, and the rest is known when compiling.

    Both functions take an offset in shared memory, and move on by a row and a K that share no bits with its own.
    """
    k_major, span, width, itemsize = layout.k_major, layout.span, layout.width, DTYPES[dtype].itemsize
    box_bytes, swizzled_bits = layout.bytes // layout.extent * width, span - 16 if span <= 128 else 0
    part_type = real_type(dtype)

    @device_function
    def parts(row: int, k: int) -> tuple[int, int]:
        """The bits to flip, and the bytes to add."""
        at = row * span + k * itemsize if k_major else row // width * box_bytes + k * span + row % width * itemsize
        return (at ^ at >> 3) & swizzled_bits, at & ~swizzled_bits

    @device_function
    def moved(offset: int, row: int, k: int) -> int:
        flipped, added = parts(row, k)
        return (offset ^ flipped) + added

    @device_function
    def element(offset: int, row: int, k: int) -> Pointer:
        flipped, added = parts(row, k)
        return viewed_as(pinned(shared_memory("uint8") + (offset ^ flipped)) + added, part_type)

    return moved, element
