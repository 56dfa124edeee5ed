"""What a sliding pass is compiled for and called with."""

import enum
from typing import NamedTuple

from numba_gems.core.boundary import Boundary
from numba_gems.core.params import FastDivmod


class SlidingOp(enum.IntEnum):
    MAX = enum.auto()
    MAX_WITH_INDICES = enum.auto()
    MEAN = enum.auto()
    MEAN_BACKWARD = enum.auto()  # divides as it loads, and its stride spreads the source out
    MIN = enum.auto()

    @property
    def is_sum(self) -> bool:
        return self in (SlidingOp.MEAN, SlidingOp.MEAN_BACKWARD)


class SlidingConfig(NamedTuple):
    op: SlidingOp
    dtype: str  # of the maxima, or of the sums
    chunk: int  # consecutive windows of one thread; odd, which suits the banks
    scans: bool  # the window is at least a chunk long; otherwise each tap is read
    interleaves: bool  # neighbouring threads load and store neighbours along the line, through shared memory
    is_strided: bool
    counts_taps: bool  # the divisor is not the same for all windows
    loads_indices: bool  # otherwise an element's index is its own
    has_addend: bool  # in the place of the target's indices
    rounded_type: str  # the target's dtype, if floats become integers
    line_axes: int
    is_filter: bool  # with SciPy's boundary modes and its rounding, and without an order among equal values
    packed_type: str  # if `dtype` is int32 only as words of this narrow type


class SlidingAxis(NamedTuple):
    """The pass takes a window at each of the first `starts` positions of the padded line."""

    size: int
    kernel: int
    stride: FastDivmod
    before: int
    dilation: int
    starts: int
    boundary: Boundary  # a filter's
    fill: float  # what padding holds


class TapCount(NamedTuple):
    """Along one axis, window `o` counts its taps that lie from `low` to `high`. The default counts 1."""

    stride: int = 1
    before: int = 0
    kernel: int = 1
    low: int = 0
    high: int = 1


class SlidingDivisor(NamedTuple):
    """A sum is divided once, by `constant` times its counts along all axes."""

    constant: float
    own: TapCount  # along the pass's axis
    others: tuple[TapCount, ...]  # along three axes, with the default for the pass's own
    height: FastDivmod  # of a plane of windows
    width: FastDivmod


class SlidingTile(NamedTuple):
    """A block's threads are (rows, chunks, columns), and the grid's blocks likewise.

    Columns are lines that lie side by side in memory, and rows are lines that lie one after another.
    With dilation, each of a line's interleaved sequences of taps is a column.
    """

    rows: int
    chunks: FastDivmod
    columns: FastDivmod
    stored_chunks: int  # the others are the halo
    blocks_along: FastDivmod
    blocks_across: FastDivmod
    outer_lines: int
    inner_lines: FastDivmod
    # Shared memory, in elements: the columns, then each thread's total, and then the same again for the indices.
    pitch: int
    totals: int
    indices: int
