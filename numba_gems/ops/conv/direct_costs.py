"""Estimates of the direct kernels' registers and time."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from numba_gems.core.array import Array
from numba_gems.core.gpu import LINE_BYTES, REGISTERS_PER_SM, SECTOR_BYTES, Gpu
from numba_gems.core.params import ceil_div
from numba_gems.core.program import Candidate
from numba_gems.ops.gemm.costs import CYCLES_PER_US, memory_us, soft_max
from numba_gems.ops.gemm.footprints import Accesses, first_accesses, footprint

from .direct_problem import MOST_INS, DirectProblem, lies_along_channels
from .kernels.direct_tile import THREADS, DirectTile, RowAccess
from .spec import WEIGHT

MOST_REGISTERS = 200
OFFERED = 10

# Fitted to timings on Hopper. Instructions are a thread's.
_BASE_REGISTERS = 32
_SPARE_REGISTERS = 24
_MOST_RESIDENT_BLOCKS = 6
_CHANNEL_ACCESS_INSTRUCTIONS = 5.1  # for each vector, with its address and bounds
_PIXEL_ACCESS_INSTRUCTIONS = 6.1
_STEP_INSTRUCTIONS = 37
_TILE_INSTRUCTIONS = 32
_STORE_INSTRUCTION_FACTOR = 1.8  # against a load
_STORE_CYCLES_PER_SECTOR, _CYCLES_PER_WEIGHT = 0.8, 0.77
_PARTIAL_SECTOR_CYCLES = 1.2  # added by each further store to a sector
_INSTRUCTIONS_PER_CYCLE = 3.2  # of warps, on one multiprocessor
_CYCLES_PER_WAVEFRONT = 0.3
_L2_CYCLES_PER_BYTE = 0.0167
_CYCLES_PER_INSTRUCTION_ALONE = 1.41
_BLOCK_LATENCY_CYCLES, _TILE_LATENCY_CYCLES, _STEP_LATENCY_CYCLES = 410, 181, 360
_ROW_LATENCY_CYCLES = 47  # for each row that a step loads
_STAGING_INSTRUCTIONS, _STAGING_LATENCY_CYCLES = 66, 148  # for each weight
_REDUCTION_INSTRUCTIONS, _RESULT_INSTRUCTIONS = 5.7, 51  # for each sum that a thread passes on, and that it stores
_LAUNCH_US = 2.2
_BANDWIDTH_SHARE = 0.95  # of what a copy reaches
_EXPOSED_SHARE = 0.056  # of the cycles, which do not overlap with memory traffic


class Blocks(NamedTuple):
    """How a launch shares out its tiles."""

    total: int
    resident: int  # on one multiprocessor
    slots: int  # of one block
    tiles: int  # of one thread
    steps: int = 1  # for each tile
    staged: float = 0  # the weights that one thread stages


def registers(tile: DirectTile, sums: int, held: int) -> int:
    rows = min(tile.down.loaded, tile.down.tile + (tile.down.taps > 1))
    values = sums + held + rows * tile.source.pixels * tile.source.channels
    return _BASE_REGISTERS + values * (2 if tile.accumulator_type == "float64" else 1)


def resident_blocks(registers: int) -> int:
    return min(REGISTERS_PER_SM // (THREADS * min(registers + _SPARE_REGISTERS, 255)), _MOST_RESIDENT_BLOCKS)


class _Traffic(NamedTuple):
    """Of a warp that loads or stores its tiles once."""

    instructions: float
    wavefronts: float  # of the L1 cache
    sectors: float
    repeated_sectors: float  # which an earlier vector has touched


def _traffic(image: Array, access: RowAccess, rows: int, lanes: list[Accesses]) -> _Traffic:
    values, width = rows * access.pixels * access.channels, access.vector * image.itemsize
    vectors = values / access.vector
    each = _CHANNEL_ACCESS_INSTRUCTIONS if access.along_channels else _PIXEL_ACCESS_INSTRUCTIONS
    lines, sectors = (math.prod(footprint(lanes, width, unit)) / unit for unit in (LINE_BYTES, SECTOR_BYTES))
    shares_sectors = access.along_channels and access.channels > access.vector
    repeated = max(sectors - 32 * width / SECTOR_BYTES, 0) * shares_sectors
    instructions = vectors * each + values * (image.itemsize < 4)
    return _Traffic(instructions, vectors * lines, vectors * sectors, vectors * repeated)


def _traffics(direct: DirectProblem, tile: DirectTile, slots: int) -> Iterator[_Traffic]:
    """Of the source and of the other array. A warp's lanes lie along some slots, and along tiles."""
    (_, outs, ins), shape, counts = direct.channels, tile.shape, direct.tile_counts(tile.shape)
    slots = min(slots, 32) if tile.other.along_channels else max(1, 32 * slots // THREADS)
    taken = tile.source.channels if direct.problem.computes == WEIGHT else shape.groups * ins
    strides = [1 / axis.stride if tile.transposed else axis.stride for axis in direct.axes]
    for image, access, rows, scales, count, channels in [
        (direct.source, tile.source, tile.down.loaded, strides, max(1, slots * shape.outs / outs), taken),
        (direct.other, tile.other, shape.rows, [1.0] * 3, slots, tile.other.channels),
    ]:
        batch, channel, *steps = image.element_strides
        apart = [round(step * size * scale) for step, size, scale in zip(steps, (1, *shape[:2]), scales, strict=True)]
        tiles = (image.shape[0], batch), *zip(counts, apart, strict=True)
        lanes = [(min(count, image.shape[1] / channels), abs(channels * channel) * image.itemsize)]
        yield _traffic(image, access, rows, [*lanes, *first_accesses(tiles, 32 / slots, image.itemsize)])


def _cached_bytes(direct: DirectProblem, tile: DirectTile, slots: int) -> float:
    """What the blocks read from the L2 cache and write to it. Of a pixel's channels they take whole sectors."""
    (_, outs, ins), shape, is_wgrad = direct.channels, tile.shape, direct.problem.computes == WEIGHT
    out_slots, in_slots = outs // shape.outs, ins // shape.ins if is_wgrad else 1
    looped = math.prod(direct.looped_taps(shape)) if is_wgrad else 1
    taken = (
        max(1, slots / out_slots) * ins / in_slots * shape.groups,
        min(slots * shape.outs, outs * max(1, slots / out_slots / in_slots)) * shape.groups,
    )
    passes = max(1, out_slots / slots), in_slots / min(in_slots, max(1, slots / out_slots))
    total = 0.0
    for image, channels, count in zip((direct.source, direct.other), taken, passes, strict=True):
        run = channels * image.itemsize if lies_along_channels(image) and channels < image.shape[1] else SECTOR_BYTES
        total += image.size * image.itemsize * count * max(1, SECTOR_BYTES / run)
    return total * looped


def microseconds(gpu: Gpu, direct: DirectProblem, tile: DirectTile, blocks: Blocks) -> float:
    """The slowest of issuing instructions, the L1 and L2 caches, the loads' latency and the memory."""
    slots, steps, is_wgrad = blocks.slots, blocks.steps, direct.problem.computes == WEIGHT
    sums = tile.taps * tile.weights_per_tap * is_wgrad
    weights = 0 if is_wgrad else tile.taps * tile.weights_per_tap / math.gcd(tile.weights_per_tap, 4)
    loads, stores = _traffics(direct, tile, slots)
    instructions = steps * (tile.multiplications + loads.instructions + weights + _STEP_INSTRUCTIONS)
    instructions += _STORE_INSTRUCTION_FACTOR * stores.instructions + _TILE_INSTRUCTIONS
    cycles_per_weight = _CYCLES_PER_WEIGHT * (min(tile.weights_per_tap, 4) if tile.other.along_channels else 1)
    caching = steps * (loads.wavefronts * _CYCLES_PER_WAVEFRONT + weights * cycles_per_weight)
    caching += stores.wavefronts * _CYCLES_PER_WAVEFRONT if is_wgrad else stores.sectors * _STORE_CYCLES_PER_SECTOR
    once = blocks.staged * _STAGING_INSTRUCTIONS + sums * _REDUCTION_INSTRUCTIONS
    once += ceil_div(slots * sums, THREADS) * _RESULT_INSTRUCTIONS
    own = blocks.tiles * instructions + once
    step_latency = _STEP_LATENCY_CYCLES + _ROW_LATENCY_CYCLES * tile.down.loaded
    latency = _BLOCK_LATENCY_CYCLES + blocks.staged * _STAGING_LATENCY_CYCLES
    latency += blocks.tiles * (_TILE_LATENCY_CYCLES + steps * step_latency)
    each = ceil_div(blocks.total, gpu.multiprocessors)
    cycles = soft_max(
        each * THREADS / 32 * own / _INSTRUCTIONS_PER_CYCLE,
        each * THREADS / 32 * blocks.tiles * caching,
        _cached_bytes(direct, tile, slots) / gpu.multiprocessors * _L2_CYCLES_PER_BYTE,
        max(1, each / blocks.resident) * (latency + own * _CYCLES_PER_INSTRUCTION_ALONE),
    )
    cycles += 0 if is_wgrad else each * THREADS / 32 * blocks.tiles * stores.repeated_sectors * _PARTIAL_SECTOR_CYCLES
    busy_us, moving_us = cycles / CYCLES_PER_US, memory_us(gpu, direct.problem.moved_bytes) / _BANDWIDTH_SHARE
    return _LAUNCH_US + soft_max(busy_us, moving_us) + _EXPOSED_SHARE * busy_us


def least_microseconds(gpu: Gpu, direct: DirectProblem) -> float:
    """A lower bound on `microseconds` for any tile: the multiplications alone, one thread's steps, or the memory."""
    problem, ins = direct.problem, direct.channels[2]
    taps = problem.window.taps / (math.prod(axis.stride for axis in direct.axes) if direct.transposed else 1)
    issuing = direct.other.size * ins * taps / 32 / gpu.multiprocessors / _INSTRUCTIONS_PER_CYCLE
    waiting = (
        0
        if problem.computes == WEIGHT
        else ins * (_STEP_LATENCY_CYCLES / MOST_INS + taps * _CYCLES_PER_INSTRUCTION_ALONE)
    )
    return _LAUNCH_US + max(
        max(issuing, waiting) / CYCLES_PER_US, memory_us(gpu, problem.moved_bytes) / _BANDWIDTH_SHARE
    )


def best_few(options: list[Candidate]) -> list[Candidate]:
    return sorted(options, key=lambda option: (option.microseconds, option.config.shape))[:OFFERED]
