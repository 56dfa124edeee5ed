"""How threads share long sums over windows of an image. `device.reduction` does the adding."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from .array import Array
from .dtypes import compute_type
from .gpu import Gpu
from .images import Strided, Walk, channels_are_innermost, strided, walk
from .params import FastDivmod, Int64, ceil_div, fast_divmod, fast_divmod64

THREADS = 128
SHARED_BYTES = 32 * THREADS  # eight float32 sums for each thread
_NARROW_LIMIT = 2**30  # up to this many loads or columns in a window, they are counted in 32 bits


class Loads(NamedTuple):
    """What the loop over a window is compiled for. At most one of `channels` and `columns` is above 1."""

    accumulator_type: str
    rank: int
    channels: int  # in one load; each has a sum of its own
    columns: int  # in one load; they go into the same sum
    masks: bool  # a row may begin and end inside a load
    guards: bool  # so may the whole array
    at_once: int
    wide: bool


class Source(NamedTuple):
    """The image, and the box of loads that covers any of its windows."""

    image: Strided
    width: FastDivmod
    height: FastDivmod
    loads: int
    misalignment: int  # in elements, as is the extent
    extent: tuple[int, int]


class Team(NamedTuple):
    """The threads of a block that share one sum lie `step` apart."""

    size: FastDivmod
    step: FastDivmod


class Reduction(NamedTuple):
    loads: Loads
    source: Source
    walk: Walk  # over the sums, with the channels of a load as one
    team: Team
    parts: int  # teams that share each sum, so that a few sums fill the GPU

    @property
    def blocks(self) -> int:
        return ceil_div(self.walk.total * self.team.size.value, THREADS)


def channels_at_once(image: Array, sums: Array) -> int:
    """16 bytes of the image, if the layouts allow it."""
    fits = sums.vector(1)
    fits = sums.shape[1] if fits * sums.itemsize == 16 else fits  # wider sums take several stores
    return math.gcd(image.vector(1), fits) if channels_are_innermost(image) else 1


def _loads(image: Array, sums: Array, box: Sequence[int], grain: int, longest: int) -> Loads:
    channels, columns = channels_at_once(image, sums), math.gcd(image.vector(image.ndim - 1), grain)
    full = 16 // image.itemsize
    masks = image.element_strides[-1] == 1 and columns * image.itemsize < 8 and box[-1] >= 2 * full
    columns = full if masks else columns
    guards = masks and any((image.misalignment + end) % 16 for end in image.extent)
    is_short = math.prod(box) <= 4 * columns
    at_once = 4 if is_short or channels * columns * image.itemsize == 16 else 8
    wide = longest > _NARROW_LIMIT
    return Loads(compute_type(image.dtype.name), len(box), channels, columns, masks, guards, at_once, wide)


def team_and_parts(gpu: Gpu, sums: int, loads: int, neighbours: int, may_split: bool) -> tuple[int, int]:
    """`neighbours` sums lie side by side in memory, and are best left to neighbouring threads."""
    size, enough = 1, 1024 * gpu.multiprocessors
    while size < THREADS and (
        (sums * size < enough and loads >= 8 * size) or (neighbours == 1 and size < 32 and loads >= 16 * size)
    ):
        size *= 2
    coalesced = min(size, THREADS >> (min(neighbours, 8) - 1).bit_length())
    if 3 * sums * coalesced >= enough:  # a second launch would cost more than it gains
        return coalesced, 1
    if not may_split or loads <= 32 * size:
        return size, 1
    return coalesced, min(loads // (8 * coalesced), enough // (sums * coalesced))


def plan(
    gpu: Gpu, image: Array, sums: Array, box: Sequence[int], grain: int, longest: int = 0, may_split: bool = True
) -> Reduction:
    """For standard images. Windows are of about the shape `box`, and no larger if it has several axes.

    On the last axis they begin and end at multiples of `grain`. `longest` bounds their size, if `box` does not.
    """
    loads = _loads(image, sums, box, grain, longest or math.prod(box))
    width = ceil_div(box[-1] + (loads.columns - 1) * loads.masks, loads.columns)
    count, groups = math.prod(box[:-1]) * width, sums.shape[1] // loads.channels
    by, index = (fast_divmod64, Int64) if loads.wide else (fast_divmod, int)
    low, high = (Int64((end - image.offset) // image.itemsize) for end in image.extent)
    misalignment = (image.misalignment + image.offset) % 16 // image.itemsize
    source = Source(strided(image), by(max(width, 1)), by((1, *box)[-2]), index(count), misalignment, (low, high))

    order = walk(replace(image, shape=(sums.shape[0], groups, *sums.shape[2:])))
    is_narrow = len(box) > 1 and box[-1] * image.itemsize < 32  # its rows fill no sector
    neighbours = groups if channels_are_innermost(image) else sums.shape[-1] if is_narrow else 1
    size, parts = team_and_parts(gpu, order.total, count, neighbours, may_split)
    team = Team(fast_divmod(size), fast_divmod(1 if neighbours == 1 else THREADS // size))
    return Reduction(loads, source, order, team, parts)
