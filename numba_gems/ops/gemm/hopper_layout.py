"""What the wgmma loop is compiled for and called with, and how its shared memory is laid out."""

from typing import NamedTuple

from numba_gems.core.params import FastDivmod

from .boxes import Boxes
from .epilogue import EpilogueConfig

# Shared memory holds the barriers, each team's bias, each team's staging memory, a kept factor, and the ring of stages.
MAX_STAGES, BIAS_PLACE, STAGING_PLACE, STAGING_BYTES = 16, 1024, 3072, 16384
OUT_MAP, RESIDUAL_MAP = 2, 3


class Boxing(NamedTuple):
    """How a factor's tile lies in shared memory: in boxes whose rows are `width` elements, or `span` bytes, long."""

    along_depth: bool
    rank: int  # of an image's window; 0 for a matrix
    extent: int
    width: int
    span: int
    bytes: int


class Packing(NamedTuple):
    """The epilogues for 16-bit results, which store `width` columns at a time."""

    dtype: str
    transposed: bool
    width: int
    bias_along: str
    residual_dtype: str
    in_boxes: bool  # through the copy engine


class Place(NamedTuple):
    """Where a factor's tile lies, in units of 16 bytes: in its stage of the ring or, if it is kept, by its step."""

    start: int
    per_stage: int
    per_step: int


class Sources(NamedTuple):
    factors: tuple[Boxes, ...]
    out: Boxes
    residual: Boxes
    inner_steps: FastDivmod
    stages: int
    ring_place: int
    stage_bytes: int
    places: tuple[Place, ...]


class Warpgroups(NamedTuple):
    dtype: str
    left: Boxing
    right: Boxing
    depth: int
    teams: int
    slabs: int  # of 64 rows, for each team
    alternates: bool
    cluster: int
    ending: EpilogueConfig
    packing: Packing | None
    has_outer_depth: bool

    @property
    def residual_steps(self) -> int:
        return self.right.extent // self.packing.width if self.packing and self.packing.residual_dtype else 0

    @property
    def maps(self) -> int:
        return 2 + bool(self.packing and self.packing.in_boxes) + bool(self.residual_steps)

    @property
    def kept_place(self) -> int:
        return STAGING_PLACE + self.teams * STAGING_BYTES
