"""How threads share the sums or maxima of large windows of an image. `device.reduction` computes them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from .array import Array
from .dtypes import DTYPES, compute_type
from .gpu import SECTOR_BYTES, Gpu
from .images import IndexSpace, Strided, channels_are_innermost, index_space, strided
from .params import FastDivmod, Int64, ceil_div, fast_divmod, fast_divmod64, round_up

THREADS = 128
_MAX_32_BIT_COUNT = 2**30  # up to this many loads or columns in a window, they are counted in 32 bits
_THREADS_TO_FILL_SM = 1024
_MIN_LOADS_TO_HALVE = 8  # for each thread, before its group doubles to fill the GPU
_MIN_LOADS_TO_COALESCE = 16  # for each thread, before its group doubles towards a warp
_MIN_LOADS_TO_SPLIT = 32  # for each thread, before a second launch pays
_MAX_UNCOALESCED_LOADS = 2**21  # over all sums; beyond, the sectors that they waste cost more than a second launch
_LOADS_IN_A_SPLIT = 4  # for each thread, at least
_MAX_COALESCED_SUMS = 32
_MAX_CHANNELS = 8  # in one load
_MAX_HELD = 64  # elements in flight
_MIN_GAIN_TO_SPLIT = 3  # times as many threads at work


class LoadConfig(NamedTuple):
    """What the loop over a window is compiled for. A load holds `columns` times `channels` elements."""

    accumulator_type: str
    rank: int
    channels: int  # in one load; each has a sum of its own
    columns: int  # in one load; they go into the same sum
    masks: bool  # a row may begin and end inside a load, whose other elements are masked
    guards: bool  # a load may reach outside the array
    unroll: int  # loads in flight
    wide: bool  # indices are 64-bit
    finds_max: bool = False  # and which tap holds it

    @property
    def index_type(self) -> str:
        return "int64" if self.wide else "int32"

    @property
    def shared_bytes(self) -> int:
        each = DTYPES[self.accumulator_type].itemsize + DTYPES[self.index_type].itemsize * self.finds_max
        return THREADS * self.channels * each


class ReductionInput(NamedTuple):
    """The image, and the box of loads that covers any of its windows."""

    image: Strided
    width: FastDivmod
    height: FastDivmod
    loads: int
    misalignment: int  # in elements, as is the extent
    extent: tuple[int, int]


class ThreadGroup(NamedTuple):
    """The threads of a block that share one sum. They lie `step` apart."""

    size: FastDivmod
    step: FastDivmod


class ReductionPlan(NamedTuple):
    loads: LoadConfig
    source: ReductionInput
    space: IndexSpace  # over the sums, with the channels of a load as one
    group: ThreadGroup
    splits: int  # groups that share each sum, so that a few sums fill the GPU
    loads_per_split: int

    @property
    def blocks(self) -> int:
        return ceil_div(self.space.total * self.group.size.value, THREADS)


def channels_per_load(image: Array, sums: Array) -> int:
    """16 bytes of the image, if the layouts allow it."""
    fits = sums.vector(1)
    fits = sums.shape[1] if fits * sums.itemsize == 16 else fits  # wider sums take several stores
    return math.gcd(image.vector(1), fits, _MAX_CHANNELS) if channels_are_innermost(image) else 1


def _interleaved(image: Array, loads: LoadConfig, granularity: int) -> LoadConfig:
    """A few channels that fill no vector are loaded with as many columns as it takes to fill whole ones."""
    channels, full, steps = image.shape[1], 16 // image.itemsize, image.element_strides
    columns = full // math.gcd(full, channels)
    is_dense = steps[1] == 1 and steps[-1] == channels and image.alignment((0, *range(2, image.ndim - 1))) == 16
    if not is_dense or columns == 1 or granularity % columns or channels > min(_MAX_CHANNELS, _MAX_HELD // columns):
        return loads
    return loads._replace(channels=channels, columns=columns, unroll=min(_MAX_HELD // (channels * columns), 4))


def _loads(image: Array, sums: Array, box: Sequence[int], granularity: int, longest: int) -> LoadConfig:
    channels, columns = channels_per_load(image, sums), math.gcd(image.vector(image.ndim - 1), granularity)
    full = 16 // image.itemsize
    masks = image.element_strides[-1] == 1 and columns * image.itemsize < 8 and box[-1] >= 2 * full
    columns = full if masks else columns
    guards = masks and any((image.misalignment + end) % 16 for end in image.extent)
    is_short = math.prod(box) <= 4 * columns
    unroll = 4 if is_short or channels * columns * image.itemsize == 16 else 8
    wide = longest > _MAX_32_BIT_COUNT
    return LoadConfig(compute_type(image.dtype.name), len(box), channels, columns, masks, guards, unroll, wide)


def _group_size_and_splits(
    gpu: Gpu, config: LoadConfig, sums: int, loads: int, neighbours: int, may_split: bool
) -> tuple[int, int]:
    """`neighbours` sums lie side by side in memory, and are best left to neighbouring threads."""
    size, enough = 1, _THREADS_TO_FILL_SM * gpu.multiprocessors
    while size < THREADS and (
        (sums * size < enough and loads >= _MIN_LOADS_TO_HALVE * size)
        or (neighbours == 1 and size < 32 and loads >= _MIN_LOADS_TO_COALESCE * size)
    ):
        size *= 2
    coalesced = min(size, THREADS >> (min(neighbours, _MAX_COALESCED_SUMS) - 1).bit_length())
    if _MIN_GAIN_TO_SPLIT * sums * coalesced >= enough:  # a second launch would cost more than it gains
        return coalesced, 1
    wastes_much = size > coalesced and sums * loads > _MAX_UNCOALESCED_LOADS
    work = loads * (config.channels if config.columns > 1 else 1)  # an interleaved load is several vectors
    if not may_split or (work <= _MIN_LOADS_TO_SPLIT * size and not wastes_much):
        return size, 1
    each = _LOADS_IN_A_SPLIT if neighbours == 1 else _MIN_LOADS_TO_HALVE  # neighbours leave more partial results
    return coalesced, min(loads // (each * coalesced), enough // (sums * coalesced))


def plan(
    gpu: Gpu,
    image: Array,
    sums: Array,
    box: Sequence[int],
    granularity: int,
    longest: int = 0,
    may_split: bool = True,
    *,
    interleaves: bool = False,
    accumulator_type: str = "",
    finds_max: bool = False,
) -> ReductionPlan:
    """For standard images. Windows are of about the shape `box`, and no larger if it has several axes.

    On the last axis they begin and end at multiples of `granularity`. `longest` bounds their size, if `box` does not.
    With `interleaves`, a load's channels need not be one vector of `sums`.
    """
    loads = _loads(image, sums, box, granularity, longest or math.prod(box))
    loads = loads._replace(accumulator_type=accumulator_type or loads.accumulator_type, finds_max=finds_max)
    if interleaves and channels_are_innermost(image):
        loads = _interleaved(image, loads, granularity)
    width = ceil_div(box[-1] + (loads.columns - 1) * loads.masks, loads.columns)
    count, channel_groups = math.prod(box[:-1]) * width, sums.shape[1] // loads.channels
    by, index = (fast_divmod64, Int64) if loads.wide else (fast_divmod, int)
    low, high = (Int64((end - image.offset) // image.itemsize) for end in image.extent)
    misalignment = (image.misalignment + image.offset) % 16 // image.itemsize
    source = ReductionInput(
        strided(image), by(max(width, 1)), by((1, *box)[-2]), index(count), misalignment, (low, high)
    )

    space = index_space(replace(image, shape=(sums.shape[0], channel_groups, *sums.shape[2:])))
    is_narrow = len(box) > 1 and box[-1] * image.itemsize < SECTOR_BYTES  # its rows fill no sector
    neighbours = channel_groups if channels_are_innermost(image) else sums.shape[-1] if is_narrow else 1
    size, splits = _group_size_and_splits(gpu, loads, space.total, count, neighbours, may_split)
    group = ThreadGroup(fast_divmod(size), fast_divmod(1 if neighbours == 1 else THREADS // size))
    per_split = round_up(ceil_div(max(count, 1), splits), loads.unroll * size)
    splits = ceil_div(max(count, 1), per_split)
    splits = round_up(splits, 4) if splits > 4 else splits  # so that partial results are whole vectors
    return ReductionPlan(loads, source, space, group, splits, index(per_split))
