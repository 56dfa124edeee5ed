"""Lists the tilings of an FFT convolution, with estimates. The constants are fitted to timings on Hopper."""

import functools
import heapq
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from numba_gems.core.gpu import Gpu
from numba_gems.core.params import ceil_div
from numba_gems.core.program import Candidate
from numba_gems.ops.gemm.costs import CYCLES_PER_US, memory_us, soft_max

from .kernels.boxes import RUN
from .problem import Extent
from .tiling import FftConfig, Pass, lengths_from, shared_bytes, splits

THREADS = 256
_RESIDENT_BLOCKS = {4: 3, 8: 1}  # by the size of a real; they cap the registers
MOST_POINTS = 2**29  # of a tile
CHUNK_BYTES = 2**28  # of tiles that go through their passes together
_BOXES = 4096, 8192, 16384
_SHORTLISTED = 6  # shapes of tile for each box, by a rough count of their work

# Cycles of one multiprocessor for each point, in single precision.
_STAGE_CYCLES = {2: 0.2, 3: 0.2, 4: 0.19, 5: 0.22, 8: 0.21, 16: 0.23}
_PRODUCT_CYCLES = 0.3
_ARRAY_CYCLES, _WORKSPACE_CYCLES = 0.3, 0.15
_DOUBLE_SLOWDOWN = 2.0
_BLOCK_CYCLES = 200
_LATENCY_WARPS = 6  # with as many resident, half of the time goes to waiting
_LAUNCH_US = 3.0
_SECTOR_BYTES = 32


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
    return max(1, min(_RESIDENT_BLOCKS[itemsize], gpu.shared_bytes // shared_bytes(_BOXES[0], itemsize)))


def least_microseconds(gpu: Gpu, work: Workload) -> float:
    """A bound that costs nothing to compute."""
    return 2 * _LAUNCH_US + memory_us(gpu, work.source_bytes + work.result_bytes)


def _launch_us(gpu: Gpu, work: Workload, each: Pass, points: int, cycles: float, moved_bytes: float) -> float:
    blocks = points // each.points
    resident = min(gpu.shared_bytes // shared_bytes(each.points, work.itemsize), resident_blocks(gpu, work.itemsize))
    share = ceil_div(blocks, gpu.multiprocessors)
    warps = min(resident, share) * min(THREADS, max(each.points // RUN, 32)) / 32
    cycles *= each.points * (_DOUBLE_SLOWDOWN if work.itemsize == 8 else 1) * (1 + _LATENCY_WARPS / warps)
    return _LAUNCH_US + soft_max(share * (cycles + _BLOCK_CYCLES) / CYCLES_PER_US, memory_us(gpu, moved_bytes))


def _microseconds(gpu: Gpu, work: Workload, config: FftConfig, passes: tuple[Pass, ...]) -> float:
    chunks = ceil_div(work.tiles(config), work.chunk(config)) if len(passes) > 1 else 1
    points, filter_points = work.tiles(config) * config.points // chunks, work.spectra(config) * config.points
    point_bytes, total = 2 * work.itemsize, 0.0
    # Neighbours in a run are apart in memory if the batch lies between them.
    scatter = (
        min(work.first_entries, _SECTOR_BYTES // work.itemsize) if work.is_batch_inner > config.is_batch_inner else 1
    )
    for depth, each in enumerate(passes):
        stages = sum(_STAGE_CYCLES[stage.radix] for stage in each.stages)
        outside = _WORKSPACE_CYCLES if depth else _ARRAY_CYCLES * scatter
        read, written = (
            (points * point_bytes,) * 2 if depth else (work.source_bytes / chunks, work.result_bytes / chunks)
        )
        half = outside + stages + _WORKSPACE_CYCLES
        total += _launch_us(gpu, work, each, filter_points, half, filter_points * point_bytes * (2 if depth else 1))
        if depth == len(passes) - 1:
            cycles = 2 * (outside + stages) + _PRODUCT_CYCLES
            moved = read + written + filter_points * point_bytes
            total += chunks * _launch_us(gpu, work, each, points, cycles, moved)
        else:
            total += chunks * sum(
                _launch_us(gpu, work, each, points, half, n + points * point_bytes) for n in (read, written)
            )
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
        fitting = [(padded * (stages + 2), lengths) for lengths, points, padded, stages in shapes if points <= room]
        others = [
            (padded * (stages + (4 if points <= room * box // RUN else 6)), lengths)
            for lengths, points, padded, stages in shapes
            if room < points <= MOST_POINTS // (box // room)
        ]
        for _, lengths in heapq.nsmallest(_SHORTLISTED, fitting) + heapq.nsmallest(_SHORTLISTED, others):
            entries = 1 << max(0, (box // math.prod(lengths)).bit_length() - 1)
            entries = min(entries, 1 << (work.first_entries - 1).bit_length()) if len(lengths) < 3 else 1
            yield FftConfig(lengths, max(entries, RUN) if is_batch_inner else entries, is_batch_inner, box)


@functools.lru_cache(256)
def options(gpu: Gpu, work: Workload) -> list[Candidate]:
    """Cheapest first."""
    boxes = [box for box in _BOXES if shared_bytes(box, work.itemsize) <= gpu.shared_bytes]
    boxes = boxes or [_BOXES[0] // 2]
    orders = [False] * bool(work.extents) + [True] * (work.is_batch_inner and len(work.extents) < 3)
    found: dict[object, Candidate] = {}
    for config in (config for order in orders for config in _shortlist(work, boxes, order)):
        microseconds, passes = best_split(gpu, work, config)
        tiles = work.spectra(config) + work.chunk(config) * (len(passes) > 1)
        candidate = Candidate(microseconds, config, tiles * config.points * 2 * work.itemsize)
        found.setdefault((config.shape, config.batch_axis, passes), candidate)
    return sorted(found.values(), key=lambda candidate: candidate.microseconds)
