"""Plans the tensor-core kernel for GEMMs with few rows or columns, and estimates its time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from numba_gems.core.gpu import LINE_BYTES, REGISTERS_PER_SM, SECTOR_BYTES, Feature, Gpu
from numba_gems.core.matrix import Matrix, merged
from numba_gems.core.params import ceil_div, fast_divmod, round_up
from numba_gems.core.program import Kernel, Program

from . import costs
from .footprints import Accesses, first_accesses, footprint
from .kernels.skinny import ROW_PADDING, THREADS, WARPS, LaneRows, SkinnyConfig, chunk_of, gemm_skinny
from .kernels.thin import ThinGrid
from .problem import Gemm, SkinnyTile

_SHAPES = [(16, 8), (16, 16), (16, 32), (16, 64), (32, 8), (32, 16), (32, 32), (64, 8), (64, 16)]  # a warp's M and N
_SHORT_SIDE = 64
_MOST_STEPS = 4  # in flight
_OTHER_REGISTERS, _MOST_REGISTERS = 24, 128
_MOST_TILES = 2**30

# Fitted to timings on an H200. Instructions are those of a warp.
_LAUNCH_US = 1.58
_WARP_INSTRUCTIONS = 63.1
_LOAD_INSTRUCTIONS = 4.57
_MMA_INSTRUCTIONS = {2: 17.2, 4: 19.6, 8: 35}  # by the operands' bytes per element
_PAIRING_INSTRUCTIONS = 2.01  # for each word whose 16-bit halves were loaded apart
_DRAIN_INSTRUCTIONS = 61.9  # for each vector, and again for each of its terms
_DRAIN_INSTRUCTIONS_PER_WARP = 2.88
_INSTRUCTIONS_PER_CYCLE = 2.86
_SERIAL_CYCLES_PER_INSTRUCTION = 2.89
_LOAD_CYCLES_PER_LINE, _STORE_CYCLES_PER_SECTOR = 0.724, 2.09
_L2_BYTES_PER_CYCLE = 39.6
_LATENCY_CYCLES = 335
_MEMORY_CYCLES_PER_RUN = 0.00509  # what each separate run of a block's reads costs the memory on top of its length
_EXPOSED_US = 1.85  # of the shorter of work and memory time, which the longer does not hide
_SPLIT_US = 0.622


class _Step(NamedTuple):
    """What one step of a warp takes of one operand."""

    own: LaneRows
    registers: int
    loads: int
    lines: float  # of the L1 cache, over all loads
    pairs: int  # words that are put together from two loads


def _step_of(operand: Matrix, extent: int) -> _Step:
    rows, itemsize, chunk = extent // 8, operand.itemsize, chunk_of(operand.itemsize)
    row_vector = math.gcd(operand.transposed().vector(), rows)
    k_vector = math.gcd(operand.vector(), chunk) if row_vector == 1 else 1
    vector, (row_step, k_step) = row_vector * k_vector, (abs(merged(index)[-1][1]) for index in operand.indices[1:])
    lanes: list[Accesses] = [
        (min(8, ceil_div(operand.shape[1], rows)), rows * row_step * itemsize),
        (min(4, ceil_div(operand.shape[2], chunk)), chunk * k_step * itemsize),
    ]
    loads = rows * chunk // vector
    lines = loads * math.prod(footprint(lanes, vector * itemsize, LINE_BYTES)) / LINE_BYTES
    registers, pairs = loads * ceil_div(vector * itemsize, 4), 4 * rows * (itemsize == 2 and k_vector == 1)
    return _Step(LaneRows(rows, row_vector, k_vector), registers, loads, lines, pairs)


@dataclass(frozen=True)
class SkinnyGemm:
    gpu: Gpu
    gemm: Gemm
    left: Matrix
    right: Matrix

    @classmethod
    def of(cls, gpu: Gpu, gemm: Gemm) -> "SkinnyGemm | None":
        if not (gemm.matrices and gpu.has(Feature.MMA_SYNC) and (gemm.tf32 or gemm.dtype.itemsize != 4)):
            return None
        found = cls(gpu, gemm, *gemm.matrices)
        return found if min(found.shape[1:3]) <= _SHORT_SIDE else None

    @cached_property
    def shape(self) -> tuple[int, int, int, int]:
        """From the operands, since split-K gives the result another."""
        return *self.left.shape[:2], *self.right.shape[1:]

    @cached_property
    def _steps(self) -> dict[tuple[int, int], _Step]:
        """By the operand's number and the tile's extent."""
        extents = {pair for shape in _SHAPES for pair in enumerate(shape)}
        return {(side, extent): _step_of((self.left, self.right)[side], extent) for side, extent in extents}

    @cached_property
    def _bytes(self) -> int:
        return costs.moved_bytes(self.gemm)

    @cached_property
    def _vector(self) -> int:
        return self.gemm.epilogue.vector()

    @cached_property
    def step_k(self) -> int:
        return 4 * chunk_of(self.left.itemsize)

    def _tile_counts(self, tile: SkinnyTile) -> tuple[int, int, int]:
        return self.shape[0], ceil_div(self.shape[1], tile.m), ceil_div(self.shape[2], tile.n)

    def _blocks(self, tile: SkinnyTile) -> int:
        """Of one split."""
        return ceil_div(math.prod(self._tile_counts(tile)) * tile.k_warps, WARPS)

    def _own_steps(self, tile: SkinnyTile, splits: int) -> int:
        """Of one warp."""
        return ceil_div(self.shape[3], self.step_k * tile.k_warps * splits)

    def split_k(self, tile: SkinnyTile, splits: int) -> int:
        return min(self._own_steps(tile, splits) * tile.k_warps * self.step_k, self.shape[3])

    def _registers(self, tile: SkinnyTile) -> int:
        """An estimate."""
        steps = self._steps[0, tile.m], self._steps[1, tile.n]
        held = sum(tile.steps * step.registers + 2 * step.own.rows // step.own.row_vector for step in steps)
        return tile.m * tile.n // 32 * self.gemm.sum_dtype.itemsize // 4 + held + _OTHER_REGISTERS

    def _shared_bytes(self, tile: SkinnyTile) -> int:
        return WARPS * tile.m * (tile.n + ROW_PADDING) * self.gemm.sum_dtype.itemsize

    def _blocks_at_once(self, tile: SkinnyTile) -> int:
        by_registers = REGISTERS_PER_SM // (THREADS * round_up(self._registers(tile), 8))
        return max(1, min(by_registers, self.gpu.shared_bytes // self._shared_bytes(tile)))

    def timed_options(self, most_splits: int | None) -> Iterator[tuple[float, SkinnyTile, int]]:
        """Estimates, tiles and numbers of splits."""
        (_, rows, columns, k), steps = self.shape, ceil_div(self.shape[3], self.step_k)
        for m, n in _SHAPES:
            single = SkinnyTile(m, n, 1, 1)
            is_too_large = m >= max(2 * rows, 17) or n >= max(2 * columns, 9)
            if is_too_large or self._registers(single) > _MOST_REGISTERS:
                continue
            for k_warps in (count for count in (1, 2, 4, WARPS) if count < 2 * steps):
                tile = single._replace(k_warps=k_warps)
                wanted = {1, min(2 * self.gpu.multiprocessors // self._blocks(tile), most_splits or k)} - {0}
                own = self._own_steps(tile, 1)
                for splits in {ceil_div(own, ceil_div(own, count)) for count in (wanted if k_warps == WARPS else {1})}:
                    is_accurate = self._own_steps(tile, splits) * self.step_k <= self.gemm.longest_sum
                    if is_accurate and self._blocks(tile) * WARPS <= _MOST_TILES:
                        busy = self._with_steps_in_flight(tile, splits)
                        yield self.microseconds(busy, splits), busy, splits

    def _with_steps_in_flight(self, tile: SkinnyTile, splits: int) -> SkinnyTile:
        tile = tile._replace(steps=min(_MOST_STEPS, self._own_steps(tile, splits)))
        while self._registers(tile) > _MOST_REGISTERS:
            tile = tile._replace(steps=tile.steps - 1)
        return tile

    def _block_reads(self, tile: SkinnyTile, splits: int) -> tuple[float, float]:
        """The bytes that a block asks of the L2 cache, and the separate runs in which the larger operand's lie."""
        (_, down, across), tiles, itemsize = self._tile_counts(tile), WARPS // tile.k_warps, self.left.itemsize
        matrices, extents = max(1, tiles / (down * across)), (max(1, tiles / across) * tile.m, tiles * tile.n)
        depth, found = min(self.split_k(tile, splits), tile.steps * tile.k_warps * self.step_k), []
        for operand, extent in zip((self.left, self.right), extents, strict=True):
            axes = [*first_accesses(operand.rows, extent, itemsize), *first_accesses(operand.columns, depth, itemsize)]
            runs, length = footprint(axes, itemsize, SECTOR_BYTES)
            runs *= matrices * self.split_k(tile, splits) / depth
            found.append((runs * length, runs))
        return found[0][0] + found[1][0], found[self.shape[2] > self.shape[1]][1]

    def microseconds(self, tile: SkinnyTile, splits: int) -> float:
        """The slowest of issuing instructions, the L1 and L2 caches, the loads' latency and the memory."""
        sides, steps = (self._steps[0, tile.m], self._steps[1, tile.n]), self._own_steps(tile, splits)
        rounds, epilogue = ceil_div(steps, tile.steps), self.gemm.epilogue
        vector = self._vector if splits == 1 else 4
        turns = ceil_div(tile.m * tile.n // vector, 32 * tile.k_warps)
        instructions = (
            _WARP_INSTRUCTIONS
            + rounds * tile.steps * sum(side.loads for side in sides) * _LOAD_INSTRUCTIONS
            + steps * tile.m * tile.n / 64 * _MMA_INSTRUCTIONS[self.left.itemsize]
            + steps * sum(side.pairs for side in sides) * _PAIRING_INSTRUCTIONS
            + turns * ((1 + len(epilogue.terms)) * _DRAIN_INSTRUCTIONS + tile.k_warps * _DRAIN_INSTRUCTIONS_PER_WARP)
        )
        row_bytes = min(tile.n, self.shape[2]) * epilogue.out.itemsize
        sectors = min(tile.m, self.shape[1]) * ceil_div(row_bytes, SECTOR_BYTES)
        l1_cycles = steps * sum(side.lines for side in sides) * _LOAD_CYCLES_PER_LINE
        l1_cycles += sectors / tile.k_warps * _STORE_CYCLES_PER_SECTOR
        blocks, (l2_bytes, runs) = self._blocks(tile) * splits, self._block_reads(tile, splits)
        each = ceil_div(blocks, self.gpu.multiprocessors)
        alone = rounds * _LATENCY_CYCLES + instructions * _SERIAL_CYCLES_PER_INSTRUCTION
        cycles = costs.soft_max(
            each * WARPS * instructions / _INSTRUCTIONS_PER_CYCLE,
            each * WARPS * l1_cycles,
            each * l2_bytes / _L2_BYTES_PER_CYCLE,
            max(1, each / self._blocks_at_once(tile)) * alone,
        )
        wasted_us = blocks * runs * _MEMORY_CYCLES_PER_RUN / costs.CYCLES_PER_US
        limits = cycles / costs.CYCLES_PER_US, costs.memory_us(self.gpu, self._bytes) + wasted_us
        time = _LAUNCH_US + costs.soft_max(*limits) + min(*limits, _EXPOSED_US)
        if splits > 1:
            partial_bytes = 2 * splits * math.prod(self.shape[:3]) * self.gemm.sum_dtype.itemsize
            time += _SPLIT_US + costs.memory_us(self.gpu, partial_bytes)
        return time

    def launch(self, program: Program, tile: SkinnyTile, splits: int) -> None:
        gemm, blocks, (_, down, across) = self.gemm, self._blocks(tile), self._tile_counts(tile)
        sides = self._steps[0, tile.m].own, self._steps[1, tile.n].own
        epilogue = gemm.epilogue.config(gemm.accumulator_type, self._vector)
        counts = fast_divmod(down), fast_divmod(across), fast_divmod(blocks)
        sharing = fast_divmod(tile.k_warps), fast_divmod(32), WARPS // tile.k_warps  # a sum has one lane of each warp
        program.launch(
            Kernel(gemm_skinny, SkinnyConfig(gemm.dtype.name, *sides, tile.steps, epilogue), THREADS),
            blocks * splits,
            *(self.left.view, self.right.view, gemm.epilogue.params(gemm.accumulator_type)),
            ThinGrid(*self.shape, *counts, self.split_k(tile, splits), *sharing),
            gemm.spans + gemm.epilogue.spans,
            shared_bytes=self._shared_bytes(tile),
        )
