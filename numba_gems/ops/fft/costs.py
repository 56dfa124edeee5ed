"""Lists the tilings of an FFT convolution, with estimates. The constants are fitted to timings on Hopper."""

import functools
import heapq
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from numba_gems.core.gpu import SECTOR_BYTES, Gpu
from numba_gems.core.params import ceil_div
from numba_gems.core.program import Candidate
from numba_gems.ops.gemm.costs import CYCLES_PER_US, memory_us

from .kernels.boxes import RUN
from .problem import Extent
from .tiling import FftConfig, Pass, lengths_from, shared_bytes, splits

MOST_POINTS = 2**29  # of a tile
CHUNK_BYTES = 2**28  # of tiles that go through their passes together
# By the size of a real. Larger boxes leave too few blocks on a multiprocessor to hide their loads.
THREADS, _RESIDENT_BLOCKS, _BOXES = {4: 256, 8: 128}, {4: 4, 8: 3}, {4: (4096, 8192), 8: (4096,)}
_SHORTLISTED = 4  # shapes of tile for each box and kind, by a rough count of their work

# Cycles of one multiprocessor for each point, in single precision.
_STAGE_CYCLES, _RADIX_5_STAGE_CYCLES, _TWIDDLE_CYCLES = 0.147, 0.194, 0.092
_PRODUCT_CYCLES = 0.22
_ARRAY_CYCLES, _SCATTERED_ARRAY_CYCLES, _WORKSPACE_CYCLES = 0.31, 0.14, 0.235  # to load or to store
_DOUBLE_SLOWDOWN = 1.63
_BLOCK_CYCLES = 60
_LATENCY_WARPS = 3.9  # with as many resident, half of the time goes to waiting
_LAUNCH_US = 3.6


class Workload(NamedTuple):
    """All that an estimate depends on."""

    extents: tuple[Extent, ...]
    first_entries: int  # along the batch's first axis
    other_entries: int
    first_filters: int
    other_filters: int
    is_batch_inner: bool
    is_real: bool
    itemsize: int  # of the reals that are computed
    source_bytes: int
    result_bytes: int

    def pairs(self, lengths: tuple[int, ...]) -> int:
        """The complex tiles of one entry. Entries share none, so that a NaN or a large value stays in its own."""
        return ceil_div(math.prod(map(Extent.tiles, self.extents, lengths)), 2 if self.is_real else 1)

    def tiles(self, config: FftConfig) -> int:
        return self.pairs(config.lengths) * ceil_div(self.first_entries, config.entries) * self.other_entries

    def spectra(self, config: FftConfig) -> int:
        return ceil_div(self.first_filters, config.entries) * self.other_filters

    def chunk(self, config: FftConfig) -> int:
        """The tiles in the workspace at a time."""
        most = max(1, CHUNK_BYTES // (2 * self.itemsize * config.points))
        return ceil_div(self.tiles(config), ceil_div(self.tiles(config), most))


def resident_blocks(gpu: Gpu, itemsize: int) -> int:
    """What the kernel is compiled for, which caps its registers."""
    return max(1, min(_RESIDENT_BLOCKS[itemsize], gpu.shared_bytes // shared_bytes(_BOXES[itemsize][0], itemsize)))


def least_microseconds(gpu: Gpu, work: Workload) -> float:
    """A bound that costs nothing to compute."""
    return 2 * _LAUNCH_US + memory_us(gpu, work.source_bytes + work.result_bytes)


def _launch_us(gpu: Gpu, work: Workload, each: Pass, points: int, cycles: float, moved_bytes: float) -> float:
    share = ceil_div(points // each.points, gpu.multiprocessors)
    fitting = gpu.shared_bytes // shared_bytes(each.points, work.itemsize, each.is_outermost)
    threads = min(THREADS[work.itemsize], max(each.points // RUN, 32))
    warps = min(share, fitting, resident_blocks(gpu, work.itemsize)) * threads / 32
    cycles = (cycles * each.points + _BLOCK_CYCLES) * (_DOUBLE_SLOWDOWN if work.itemsize == 8 else 1)
    return _LAUNCH_US + max(share * cycles * (1 + _LATENCY_WARPS / warps) / CYCLES_PER_US, memory_us(gpu, moved_bytes))


def _stages_cycles(each: Pass) -> float:
    return sum(
        (_RADIX_5_STAGE_CYCLES if stage.radix == 5 else _STAGE_CYCLES) + _TWIDDLE_CYCLES * (stage.stride > stage.unit)
        for stage in each.stages
    )


def _microseconds(gpu: Gpu, work: Workload, config: FftConfig, passes: tuple[Pass, ...]) -> float:
    tiles, point_bytes = work.tiles(config), 2 * work.itemsize
    chunks = ceil_div(tiles, work.chunk(config)) if len(passes) > 1 else 1
    points, filter_points = tiles * config.points // chunks, work.spectra(config) * config.points
    chunk_bytes, spectrum_bytes, array_cycles = points * point_bytes, filter_points * point_bytes, _ARRAY_CYCLES
    if work.is_batch_inner and not config.is_batch_inner:  # other entries lie between a run's points
        array_cycles += _SCATTERED_ARRAY_CYCLES * (min(work.first_entries, SECTOR_BYTES // work.itemsize) - 1)
    total = 0.0
    for each in passes:
        one_way = _stages_cycles(each) + (array_cycles if each.is_outermost else _WORKSPACE_CYCLES)
        read, written = work.source_bytes / chunks, work.result_bytes / chunks
        if not each.is_outermost:
            read = written = chunk_bytes
        launches = [(one_way + _WORKSPACE_CYCLES, moved + chunk_bytes) for moved in (read, written)]
        if each is passes[-1]:
            launches = [(2 * one_way + _PRODUCT_CYCLES, read + written + spectrum_bytes)]
        total += chunks * sum(_launch_us(gpu, work, each, points, *launch) for launch in launches)
        moved = spectrum_bytes * (1 if each.is_outermost else 2)
        total += _launch_us(gpu, work, each, filter_points, one_way + _WORKSPACE_CYCLES, moved)
    return total


def best_split(gpu: Gpu, work: Workload, config: FftConfig) -> tuple[float, tuple[Pass, ...]]:
    return min((_microseconds(gpu, work, config, passes), passes) for passes in splits(config))


def _lengths(extent: Extent, multiple: int) -> Iterator[int]:
    """Those that pad the line hardly more than any shorter one, up to the first power of two that holds it."""
    least = math.inf
    for length in lengths_from(extent.taps, multiple):
        padded, is_power = length * extent.tiles(length), length.bit_count() == 1
        if is_power or padded < 1.05 * least:
            yield length
        if is_power and length >= extent.whole:
            return
        least = min(least, padded)


def _shortlist(work: Workload, boxes: list[int], is_batch_inner: bool) -> Iterator[FftConfig]:
    choices = [_lengths(extent, 1 if a or is_batch_inner else RUN) for a, extent in enumerate(work.extents)]
    shapes = []
    for lengths in itertools.product(*choices):
        points, odd = math.prod(lengths), sum(length.bit_count() > 1 for length in lengths)
        shapes.append((lengths, points, points * (work.pairs(lengths) + 0.5), math.log2(points) / 4 + odd / 2))
    for box in boxes:
        room = box // RUN if is_batch_inner else box
        # A small tile takes the fewest stages, but leaves threads idle unless there is a batch to fill its box.
        small = [(padded * (stages + 2), lengths) for lengths, points, padded, stages in shapes if 2 * points <= room]
        fitting = [
            (padded * (stages + 2), lengths)
            for lengths, points, padded, stages in shapes
            if room < 2 * points <= 2 * room
        ]
        others = [
            (padded * (stages + (4 if points <= room * box // RUN else 6)), lengths)
            for lengths, points, padded, stages in shapes
            if room < points <= MOST_POINTS // (box // room)
        ]
        for _, lengths in (each for kind in (small, fitting, others) for each in heapq.nsmallest(_SHORTLISTED, kind)):
            entries = 1 << max(0, (box // math.prod(lengths)).bit_length() - 1)
            entries = min(entries, 1 << (work.first_entries - 1).bit_length()) if len(lengths) < 3 else 1
            yield FftConfig(lengths, max(entries, RUN) if is_batch_inner else entries, is_batch_inner, box)


@functools.lru_cache(256)
def options(gpu: Gpu, work: Workload) -> list[Candidate]:
    """Cheapest first."""
    boxes = [box for box in _BOXES[work.itemsize] if shared_bytes(box, work.itemsize) <= gpu.shared_bytes]
    boxes = boxes or [_BOXES[work.itemsize][0] // 2]
    orders = [False] * bool(work.extents) + [True] * (work.is_batch_inner and len(work.extents) < 3)
    found: dict[object, Candidate] = {}
    for config in (config for order in orders for config in _shortlist(work, boxes, order)):
        microseconds, passes = best_split(gpu, work, config)
        tiles = work.spectra(config) + work.chunk(config) * (len(passes) > 1)
        candidate = Candidate(microseconds, config, tiles * config.points * 2 * work.itemsize)
        found.setdefault((config.shape, config.batch_axis, passes), candidate)
    return sorted(found.values(), key=lambda candidate: candidate.microseconds)
