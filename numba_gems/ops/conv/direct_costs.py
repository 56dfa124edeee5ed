"""Estimates of the direct kernels' registers and time."""

import math

from numba_gems.core.gpu import Gpu
from numba_gems.core.params import ceil_div
from numba_gems.core.program import Candidate
from numba_gems.ops.gemm.costs import CYCLES_PER_US, LAUNCH_US, memory_us, soft_max

from .direct_problem import MOST_INS, DirectProblem
from .kernels.direct_tile import THREADS, DirectTile, RowAccess
from .spec import WEIGHT

MOST_REGISTERS = 200
OFFERED = 10
REGISTERS_PER_SM = 65536
WARP_INSTRUCTIONS_PER_CYCLE = 3.3  # of a multiprocessor

# Fitted to timings on Hopper. Instructions are a thread's.
_BASE_REGISTERS = 32
_SPARE_REGISTERS = 24
_MOST_RESIDENT_BLOCKS = 6
_CHANNEL_ACCESS_INSTRUCTIONS = 3.5  # for each vector, with its address and bounds
_PIXEL_ACCESS_INSTRUCTIONS = 2.5
_WIDE_PIXEL_BYTES = 64
_STEP_INSTRUCTIONS = 30
_TILE_INSTRUCTIONS = 60
_STORE_INSTRUCTION_FACTOR = 1.5  # against a load
_STORE_WAVEFRONT_FACTOR = 2
_TILE_LATENCY_CYCLES = 700
_STEP_LATENCY_CYCLES = 400
_PENALTY_FACTOR = 1.15
_PROLOGUE_US = 1
_CYCLES_PER_EXPOSED_CYCLE = 20  # one in so many does not overlap with memory traffic


def registers(tile: DirectTile, sums: int, held: int) -> int:
    rows = min(tile.down.loaded, tile.down.tile + (tile.down.taps > 1))
    values = sums + held + rows * tile.source.pixels * tile.source.channels
    return _BASE_REGISTERS + values * (2 if tile.accumulator_type == "float64" else 1)


def resident_blocks(registers: int) -> int:
    return min(REGISTERS_PER_SM // (THREADS * min(registers + _SPARE_REGISTERS, 255)), _MOST_RESIDENT_BLOCKS)


def _accesses(access: RowAccess, rows: int, itemsize: int, lane_bytes: float) -> tuple[float, float]:
    """Instructions, and wavefronts of the L1 cache, when neighbouring lanes are `lane_bytes` apart."""
    values = rows * access.pixels * access.channels
    vectors = values / access.vector
    each = _CHANNEL_ACCESS_INSTRUCTIONS if access.along_channels else _PIXEL_ACCESS_INSTRUCTIONS
    return vectors * each + values * (itemsize < 4), vectors * min(32, max(1, lane_bytes / 4))


def microseconds(
    gpu: Gpu, direct: DirectProblem, tile: DirectTile, slots: int, steps: int, resident: int, weights: float
) -> float:
    """For `slots` threads on each tile, each taking `steps` steps that read `weights` vectors of shared memory."""
    (source, other), shape = (direct.source, direct.other), tile.shape
    advance = shape.columns * (tile.across.stride ** (-1 if tile.transposed else 1))
    spread = (
        tile.source.channels * (2 if steps > 1 else 1)
        if tile.source.along_channels
        else advance * max(source.element_strides[4], 1)
    )
    if tile.source.along_channels and source.shape[1] * source.itemsize >= _WIDE_PIXEL_BYTES:
        spread = max(spread, 128 // (slots * source.itemsize))  # with few slots, lanes read a cache line each
    loads, load_wavefronts = _accesses(tile.source, tile.down.loaded, source.itemsize, spread * source.itemsize)
    spread = tile.other.channels if tile.other.along_channels else shape.columns
    stores, store_wavefronts = _accesses(tile.other, shape.rows, other.itemsize, spread * other.itemsize)
    instructions = (
        steps * (tile.multiplications + loads + weights + _STEP_INSTRUCTIONS)
        + _STORE_INSTRUCTION_FACTOR * stores
        + _TILE_INSTRUCTIONS
    )
    wavefronts = (
        steps * (load_wavefronts + weights * (min(tile.weights_per_tap, 4) if tile.source.along_channels else 1))
        + _STORE_WAVEFRONT_FACTOR * store_wavefronts
    )
    warps = direct.tiles(shape) * slots / 32 / gpu.multiprocessors
    waiting = ceil_div(math.ceil(warps), 4 * resident) * (
        _TILE_LATENCY_CYCLES + _STEP_LATENCY_CYCLES * steps + instructions
    )
    cycles = soft_max(warps * instructions / WARP_INSTRUCTIONS_PER_CYCLE, warps * wavefronts, waiting)
    # Measured: tall tiles run short of registers, looped rows wait for each load, and wide lanes store half sectors.
    cycles *= _PENALTY_FACTOR ** ((shape.rows > 4) + 2 * (shape.unrolled_axes < 2) + (spread * other.itemsize > 16))
    return (
        LAUNCH_US
        + _PROLOGUE_US
        + soft_max(cycles / CYCLES_PER_US, memory_us(gpu, direct.problem.moved_bytes))
        + cycles / CYCLES_PER_US / _CYCLES_PER_EXPOSED_CYCLE
    )


def least_microseconds(gpu: Gpu, direct: DirectProblem) -> float:
    """A lower bound on `microseconds` for any tile: the multiplications alone, one thread's steps, or the memory."""
    problem, ins = direct.problem, direct.channels[2]
    taps = problem.window.taps / (math.prod(axis.stride for axis in direct.axes) if direct.transposed else 1)
    issuing = direct.other.size * ins * taps / 32 / gpu.multiprocessors / WARP_INSTRUCTIONS_PER_CYCLE
    waiting = 0 if problem.computes == WEIGHT else ins * (_STEP_LATENCY_CYCLES / MOST_INS + taps)
    return LAUNCH_US + _PROLOGUE_US + max(max(issuing, waiting) / CYCLES_PER_US, memory_us(gpu, problem.moved_bytes))


def best_few(options: list[Candidate]) -> list[Candidate]:
    return sorted(options, key=lambda option: (option.microseconds, option.config.shape))[:OFFERED]
