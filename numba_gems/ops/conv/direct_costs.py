"""Estimates of the direct kernels' registers and time."""

import math

from numba_gems.core.gpu import Gpu
from numba_gems.core.params import ceil_div
from numba_gems.core.program import Candidate
from numba_gems.ops.gemm.costs import CYCLES_PER_US, LAUNCH_US, memory_us, soft_max

from .sweeps import THREADS, Access, Sweeper, Sweeping

MOST_REGISTERS = 200
OFFERED = 10


def registers(sweeping: Sweeping, sums: int, held: int) -> int:
    rows = min(sweeping.down.loaded, sweeping.down.tile + (sweeping.down.taps > 1))
    values = sums + held + rows * sweeping.source.pixels * sweeping.source.channels
    return 32 + values * (2 if sweeping.accumulator_type == "float64" else 1)


def blocks_at_once(registers: int) -> int:
    return min(65536 // (THREADS * min(registers + 24, 255)), 6)


def _accesses(access: Access, rows: int, itemsize: int, lane_bytes: float) -> tuple[float, float]:
    """Instructions, and turns of the L1 cache, when neighbouring lanes are `lane_bytes` apart."""
    values = rows * access.pixels * access.channels
    vectors = values / access.vector
    return vectors * (3.5 if access.along_channels else 2.5) + values * (itemsize < 4), vectors * min(
        32, max(1, lane_bytes / 4)
    )


def microseconds(
    gpu: Gpu, sweeper: Sweeper, sweeping: Sweeping, slots: int, steps: int, resident: int, weights: float
) -> float:
    """For `slots` threads on each tile, each taking `steps` sweeps that read `weights` vectors of shared memory."""
    (source, other), blocking = (sweeper.source, sweeper.other), sweeping.blocking
    advance = blocking.columns * (sweeping.across.stride ** (-1 if sweeping.transposed else 1))
    spread = (
        sweeping.source.channels * (2 if steps > 1 else 1)
        if sweeping.source.along_channels
        else advance * max(source.element_strides[4], 1)
    )
    loads, load_turns = _accesses(sweeping.source, sweeping.down.loaded, source.itemsize, spread * source.itemsize)
    spread = sweeping.other.channels if sweeping.other.along_channels else blocking.columns
    stores, store_turns = _accesses(sweeping.other, blocking.rows, other.itemsize, spread * other.itemsize)
    instructions = steps * (sweeping.multiplications + loads + weights + 30) + 1.5 * stores + 60
    turns = (
        steps * (load_turns + weights * (min(sweeping.mixes, 4) if sweeping.source.along_channels else 1))
        + 2 * store_turns
    )
    warps = sweeper.tiles(blocking) * slots / 32 / gpu.multiprocessors
    waiting = ceil_div(math.ceil(warps), 4 * resident) * (700 + 400 * steps + instructions)
    cycles = soft_max(warps * instructions / 3.3, warps * turns, waiting)
    # Measured: tall tiles run short of registers, looped rows wait for each load, and wide lanes store half sectors.
    cycles *= 1.15 ** ((blocking.rows > 4) + 2 * (blocking.unrolled_axes < 2) + (spread * other.itemsize > 16))
    return (
        LAUNCH_US
        + 1
        + soft_max(cycles / CYCLES_PER_US, memory_us(gpu, sweeper.problem.moved_bytes))
        + cycles / CYCLES_PER_US / 20
    )


def best_few(options: list[Candidate]) -> list[Candidate]:
    return sorted(options, key=lambda option: (option.microseconds, option.config.blocking))[:OFFERED]
