"""What the strip kernels are compiled for and called with."""

import enum
from typing import NamedTuple

from numba_gems.core.params import FastDivmod
from numba_gems.core.window import Axis


class PoolPass(enum.IntEnum):
    VALUES = enum.auto()
    INDICES = enum.auto()
    BACKWARD = enum.auto()
    UNPOOL = enum.auto()
    AVERAGE = enum.auto()
    AVERAGE_BACKWARD = enum.auto()

    @property
    def is_forward(self) -> bool:
        return self in (PoolPass.VALUES, PoolPass.INDICES, PoolPass.AVERAGE)

    @property
    def has_indices(self) -> bool:
        return self in (PoolPass.INDICES, PoolPass.BACKWARD, PoolPass.UNPOOL)


class StripConfig(NamedTuple):
    """What a variant is compiled for."""

    direction: PoolPass
    dtype: str
    index_dtype: str
    axes: tuple[Axis, ...]  # without their sizes
    has_middle_axis: bool
    channels_inner: bool
    rows: int  # windows in a strip
    vector: int  # adjacent channels that a thread takes as one vector
    vector_stores: bool  # whether the elements that a window's stride spans are stored as one vector
    threads: int


class StripGeometry(NamedTuple):
    size: tuple[int, ...]
    output: tuple[int, ...]
    pitch: tuple[int, int]  # what a step along the first and the middle axis adds to an index
    by_pitch: tuple[FastDivmod, FastDivmod]


class StripGrid(NamedTuple):
    """How many threads there are along each axis."""

    total: int
    channels: FastDivmod
    strips: FastDivmod
    middle: FastDivmod
    last: FastDivmod


class StagedRows(NamedTuple):
    """Strip `s` of a plane touches its rows from `s * step + start`, and `length` of them."""

    step: int
    start: int
    length: int
    margin: int  # taps beyond an edge are moved to one of this many rows inside it
    rows: int
    row_size: int
    place: int  # in shared memory, in elements


class Stages(NamedTuple):
    image: StagedRows
    pooled: StagedRows
    indices: StagedRows
