"""Plans the kernel for float32 GEMMs with a short K, and estimates its time."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from numba_gems.core.gpu import BANKS, RESERVED_SHARED_BYTES, SECTOR_BYTES, Feature, Gpu
from numba_gems.core.matrix import Matrix, merged
from numba_gems.core.params import balanced, ceil_div, fast_divmod, round_up
from numba_gems.core.program import Kernel, Program

from . import costs
from .kernels.shallow import THREADS, TILE_N, Panel, ShallowConfig, ShallowGrid, gemm_shallow
from .operands import is_k_major
from .problem import Gemm, ShallowTile

_LEAST_K, _MOST_K = 3, 48
_LEAST_SIDE = 8
_K_THREADS = 8  # that copy one row of a K-major operand, which then meet no other row's banks
_MOST_SHARED_BYTES = 98304
_MOST_BLOCKS = 2**30
_BLOCKS_AT_ONCE = {4: 8, 8: 4}  # that the registers allow, by a thread's rows

# Fitted to timings on an H200. Instructions are those of a warp.
_LAUNCH_US = 2.21
_WARP_INSTRUCTIONS = 109
_ROW_INSTRUCTIONS, _COPY_INSTRUCTIONS = 31.5, 17.6
_TILE_INSTRUCTIONS = 26.5
_READ_INSTRUCTIONS = 0.939  # for each word that a thread reads from shared memory, with the time that this takes there
_STORE_INSTRUCTIONS, _TERM_INSTRUCTIONS = 4.75, 18.1  # for each vector
_INSTRUCTIONS_PER_CYCLE = 2.96
_SERIAL_CYCLES_PER_INSTRUCTION = 1.52
_LATENCY_CYCLES = 257
_STORE_CYCLES_PER_SECTOR, _STORE_CYCLES_PER_PARTIAL_SECTOR = 1.67, 2.79
_L2_BYTES_PER_CYCLE = 17.8


def _pitch(rows: int) -> int:
    return round_up(rows, BANKS) + 4


class _Copying(NamedTuple):
    """How a block's threads share the copy of its rows. Neighbours follow the operand's contiguous axis."""

    k_threads: int
    row_threads: int
    vector: int

    @classmethod
    def of(cls, operand: Matrix, rows: int) -> "_Copying":
        if is_k_major(operand):
            k_threads = min(_K_THREADS, 1 << (operand.shape[2] - 1).bit_length())
            return cls(k_threads, THREADS // k_threads, 1)
        vector = 4 if operand.transposed().vector() == 4 else 1
        row_threads = min(THREADS, 1 << (rows // vector - 1).bit_length())
        return cls(THREADS // row_threads, row_threads, vector)


@dataclass(frozen=True)
class ShallowGemm:
    gpu: Gpu
    gemm: Gemm
    left: Matrix
    right: Matrix

    @classmethod
    def of(cls, gpu: Gpu, gemm: Gemm) -> "ShallowGemm | None":
        _, m, n, k = gemm.shape
        suits = gemm.dtype.name == "float32" and _LEAST_K <= k <= _MOST_K and min(m, n) >= _LEAST_SIDE
        return cls(gpu, gemm, *gemm.matrices) if suits and gemm.matrices and gpu.has(Feature.CP_ASYNC) else None

    @cached_property
    def _vector(self) -> int:
        return self.gemm.epilogue.vector()

    @cached_property
    def _bytes(self) -> int:
        return costs.moved_bytes(self.gemm)

    def _block_counts(self, tile: ShallowTile) -> tuple[int, int]:
        return ceil_div(self.gemm.shape[1], tile.rows), ceil_div(self.gemm.shape[2], tile.columns)

    def _blocks(self, tile: ShallowTile) -> int:
        down, across = self._block_counts(tile)
        return self.gemm.shape[0] * down * across

    def _shared_bytes(self, tile: ShallowTile) -> int:
        return 4 * self.gemm.shape[3] * (_pitch(tile.rows) + _pitch(tile.columns))

    def timed_options(self, most_splits: int | None) -> Iterator[tuple[float, ShallowTile, int]]:
        """Estimates, tiles and numbers of splits, of which it has one."""
        (_, m, n, _), found = self.gemm.shape, set()
        for tile_m, width, passes in itertools.product(_BLOCKS_AT_ONCE, (32, 64, 128), (1, 2, 4)):
            columns = round_up(balanced(n, width), 2 * TILE_N)  # whole sectors
            rows = round_up(balanced(m, passes * THREADS * TILE_N // columns * tile_m), tile_m)
            found.add(ShallowTile(tile_m, rows, columns))
        for tile in sorted(found):
            fits = self._shared_bytes(tile) <= min(_MOST_SHARED_BYTES, self.gpu.shared_bytes)
            if fits and self._blocks(tile) <= _MOST_BLOCKS:
                yield self.microseconds(tile), tile, 1

    def microseconds(self, tile: ShallowTile) -> float:
        """The slowest of issuing instructions, the caches, the latency of a block, and the memory."""
        k, epilogue, warps, copying = self.gemm.shape[3], self.gemm.epilogue, THREADS // 32, 0.0
        for operand, rows in (self.left, tile.rows), (self.right, tile.columns):
            k_threads, row_threads, vector = _Copying.of(operand, rows)
            per_row = _ROW_INSTRUCTIONS + ceil_div(k, k_threads) * _COPY_INSTRUCTIONS
            copying += ceil_div(rows, row_threads * vector) * per_row
        count, vector = tile.m * TILE_N, self._vector
        storing = count // vector * (_STORE_INSTRUCTIONS + len(epilogue.terms) * _TERM_INSTRUCTIONS)
        reading = (tile.m / 2 + TILE_N) * _READ_INSTRUCTIONS
        per_pass = _TILE_INSTRUCTIONS + k * (count + reading) + storing
        passes = ceil_div(tile.rows * tile.columns // count, 32)
        instructions = warps * (_WARP_INSTRUCTIONS + copying) + passes * per_pass
        serial = _WARP_INSTRUCTIONS + copying + ceil_div(passes, warps) * per_pass
        sectors = tile.rows * tile.columns * epilogue.out.itemsize / SECTOR_BYTES
        partial = tile.rows * (TILE_N // vector) * (merged(epilogue.out.rows)[-1][1] % 8 > 0)
        each = ceil_div(self._blocks(tile), self.gpu.multiprocessors)
        fitting = self.gpu.shared_bytes // (self._shared_bytes(tile) + RESERVED_SHARED_BYTES)
        at_once = max(1, min(_BLOCKS_AT_ONCE[tile.m], fitting))
        working = costs.soft_max(
            each * instructions / _INSTRUCTIONS_PER_CYCLE,
            each * (sectors * _STORE_CYCLES_PER_SECTOR + partial * _STORE_CYCLES_PER_PARTIAL_SECTOR),
            each * 4 * k * (tile.rows + tile.columns) / _L2_BYTES_PER_CYCLE,
            max(1, each / at_once) * (_LATENCY_CYCLES + serial * _SERIAL_CYCLES_PER_INSTRUCTION),
            costs.memory_us(self.gpu, self._bytes) * costs.CYCLES_PER_US,
        )
        return _LAUNCH_US + working / costs.CYCLES_PER_US

    def launch(self, program: Program, tile: ShallowTile) -> None:
        gemm, k, panels = self.gemm, self.gemm.shape[3], []
        for operand, rows, offset in (self.left, tile.rows, 0), (self.right, tile.columns, k * _pitch(tile.rows)):
            k_threads, row_threads, vector = _Copying.of(operand, rows)
            threads = fast_divmod(k_threads), fast_divmod(1 if is_k_major(operand) else row_threads), row_threads
            panels.append(Panel(operand.view, operand.shape[1], rows, offset, _pitch(rows), *threads, vector))
        row_blocks, column_blocks = map(fast_divmod, self._block_counts(tile))
        across = tile.columns // TILE_N
        program.launch(
            Kernel(gemm_shallow, ShallowConfig(tile.m, gemm.epilogue.config("float32", self._vector)), THREADS),
            self._blocks(tile),
            *(*panels, gemm.epilogue.params("float32")),
            ShallowGrid(k, row_blocks, column_blocks, tile.rows // tile.m * across, fast_divmod(across)),
            gemm.spans + gemm.epilogue.spans,
            shared_bytes=self._shared_bytes(tile),
        )
