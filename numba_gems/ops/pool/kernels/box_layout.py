"""What the kernels for windows at every position of several axes are compiled for and called with."""

from typing import NamedTuple

from numba_gems.core.boundary import Boundary
from numba_gems.core.dtypes import DTYPES
from numba_gems.core.params import FastDivmod

from .sliding_layout import SlidingOp

ROWS = 8  # of a thread's strip
ROW_CHUNK = 9  # consecutive windows of a thread along a row; odd, which suits the banks


class BoxConfig(NamedTuple):
    op: SlidingOp
    source_type: str
    value_type: str  # of the extrema or sums
    target_type: str
    is_filter: bool  # an integer result is rounded towards zero, and not to the nearest
    columns: int  # of a thread's strip
    line_axes: int
    is_wide: bool  # offsets within a plane are 64-bit

    @property
    def entry_bytes(self) -> int:
        return self.columns * DTYPES[self.value_type].itemsize


class BoxAxis(NamedTuple):
    boundary: Boundary
    output: int
    kernel: int
    before: int
    source_step: int  # in elements
    target_step: int


class BoxAxes(NamedTuple):
    """From outermost to innermost in memory. No window spans the channels, and only a footprint spans z."""

    z: BoxAxis
    y: BoxAxis
    x: BoxAxis
    channels: BoxAxis


class BoxGrid(NamedTuple):
    """Strips are numbered with z innermost, so that those of a block share their slices in the L1 cache."""

    strips: int
    per_block: int
    lanes: FastDivmod  # threads that share a strip
    depth: FastDivmod
    down: FastDivmod  # strips in a slice
    across: FastDivmod  # tiles along a row


class BoxTile(NamedTuple):
    channel_tiles: FastDivmod
    channels: FastDivmod
    width: int  # in windows
    chunks: FastDivmod  # along a row
    pitch: int  # between the channels in shared memory, in entries
