"""What the FMA and mma.sync kernels are compiled for and called with."""

from typing import NamedTuple

from numba_gems.core.matrix import Bounds, View
from numba_gems.core.params import Pointer, Registers

from .epilogue import EpilogueConfig


class GatherLayout(NamedTuple):
    """How an operand's tile lies in shared memory: in `lines` of `length` elements, `pitch` apart."""

    k_major: bool
    vector: int
    length: int
    lines: int
    pitch: int
    is_async: bool
    rank: int  # of an image's window; 0 for a matrix
    taps_along_line: bool
    is_ragged: bool  # a line of the operand may end within a vector

    @property
    def extent(self) -> int:
        return self.lines if self.k_major else self.length

    @property
    def size(self) -> int:
        return self.lines * self.pitch


class GatherParams(NamedTuple):
    """An operand as the kernel receives it, with the tile's lines as its rows."""

    view: View
    length: int
    lines: int
    bounds: tuple[Bounds, ...]


# The arguments of one step's loads: the stage, the registers that hold narrow elements meanwhile, both operands,
# the tile's matrix, row and column, the step, and whether that step exists.
Loading = tuple[
    Pointer, tuple[Registers, Registers], tuple[GatherParams, GatherParams], tuple[int, int, int], int, bool
]


class TiledConfig(NamedTuple):
    loop: str
    dtype: str
    left: GatherLayout
    right: GatherLayout
    tile_k: int
    stages: int
    threads: int
    warp_m: int
    warp_n: int
    epilogue: EpilogueConfig
    unrolls_epilogue: bool  # compiles slowly, but a loop spills mma.sync's accumulators except on Hopper
    compensates: bool
    cuts: bool = False  # for bf16x6
