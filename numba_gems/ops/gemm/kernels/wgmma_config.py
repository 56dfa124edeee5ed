"""What the wgmma loop is compiled for and called with, and how its shared memory is laid out."""

from typing import NamedTuple

from numba_gems.core.matrix import NO_BOUNDS, Bounds, IndexMap, index_map
from numba_gems.core.params import FastDivmod, fast_divmod

from .epilogue import EpilogueConfig

# Shared memory holds the barriers, the warpgroups' biases and staging memory, a resident operand, and the stages.
MAX_STAGES, BIAS_OFFSET, STAGING_OFFSET, STAGING_BYTES = 16, 1024, 3072, 16384
OUT_MAP, RESIDUAL_MAP = 2, 3  # the tensor maps after the operands' two
_NONE = index_map(((1, 0),))

TileOrigin = tuple[int, int, int]  # the result's matrix, and a warpgroup's first row and column
PipelineState = tuple[int, int, int]  # the stage, its phase, and which half of the staging memory is next


class TmaCoords(NamedTuple):
    """What a kernel needs to find a box. A matrix's third coordinate is `first` plus its batch's and taps' offsets.

    For a result, `taps` is the index along a box's lines, and `windows` the one across them.
    """

    first: int = 0
    batch: IndexMap = _NONE
    taps: IndexMap = _NONE
    windows: IndexMap = _NONE
    channels: FastDivmod = fast_divmod(1)
    last_tap: int = 0
    bounds: tuple[Bounds, ...] = NO_BOUNDS


class SmemLayout(NamedTuple):
    """How an operand's tile lies in shared memory: in boxes whose rows are `width` elements, or `span` bytes, long."""

    k_major: bool
    rank: int  # of an image's window; 0 for a matrix
    extent: int
    width: int
    span: int
    bytes: int
    pieces: int = 1  # of bf16x6, which follow each other
    parts: int = 1  # of a number, which lie side by side


class PackedEpilogue(NamedTuple):
    """The epilogues for 16-bit results, which store `width` columns at a time."""

    dtype: str
    transposed: bool
    width: int
    bias_along: str
    residual_dtype: str
    by_tma: bool  # or else in rows that the threads store


class SmemPlace(NamedTuple):
    """Where an operand's tile lies, in units of 16 bytes: in its stage of the ring or, if resident, by its step."""

    start: int
    per_stage: int
    per_step: int


class PipelineParams(NamedTuple):
    operands: tuple[TmaCoords, ...]
    out: TmaCoords
    residual: TmaCoords
    inner_steps: FastDivmod
    stages: int
    ring_offset: int
    stage_bytes: int
    places: tuple[SmemPlace, ...]


class WgmmaConfig(NamedTuple):
    dtype: str
    left: SmemLayout
    right: SmemLayout
    tile_k: int
    warpgroups: int
    slabs: int  # of 64 rows, for each warpgroup
    pingpong: bool
    cluster: int
    epilogue: EpilogueConfig
    packed: PackedEpilogue | None
    has_outer_k: bool
    transposes_result: bool = False  # for bf16x6, whose epilogue is then that of the transposed GEMM
    warp_tile: tuple[int, ...] = ()  # only where each warp multiplies alone, without wgmma
    conjugates: tuple[bool, ...] = (False, False)  # for each complex operand

    @property
    def residual_steps(self) -> int:
        return self.right.extent // self.packed.width if self.packed and self.packed.residual_dtype else 0

    @property
    def maps(self) -> int:
        return 2 + bool(self.packed and self.packed.by_tma) + bool(self.residual_steps)

    @property
    def resident_offset(self) -> int:
        return STAGING_OFFSET + self.warpgroups * STAGING_BYTES
