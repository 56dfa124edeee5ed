"""Plans the kernel for many small matrices and for tall narrow ones, and estimates its time."""

import collections
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from numba_gems.core.gpu import BANKS, RESERVED_SHARED_BYTES, Feature, Gpu
from numba_gems.core.matrix import Matrix, merged
from numba_gems.core.params import ceil_div, fast_divmod
from numba_gems.core.program import Kernel, Program

from . import costs
from .epilogue import epilogue_params
from .kernels.small import RowMap, SmallConfig, SmallGrid, gemm_small
from .kernels.small_staging import AS_RUN, THREADS
from .problem import Gemm, SmallTile
from .small_layout import SharedLayout, shared_layout

_LARGEST_SIDE = 64
_WIDE_ROW = 16
_BLOCK_BYTES = (3072, 12288, 24576)  # about what a block stages
_MOST_SHARED_BYTES = 65536
_MOST_BLOCKS = 2**30
_LEAST_MMA_VOLUME = 512  # M * N * K

# Fitted to timings on an H100. Instructions are those of a warp.
_LAUNCH_US = 1.39
_WARP_INSTRUCTIONS = 137
_RUN_INSTRUCTIONS = 5.1  # for each vector that is copied
_LINE_INSTRUCTIONS = 24
_TILE_INSTRUCTIONS = 45
_READ_INSTRUCTIONS = 1.48
_MMA_READ_INSTRUCTIONS = 5.1
_RESULT_INSTRUCTIONS = 9.3
_INSTRUCTIONS_PER_CYCLE = 2.34
_CYCLES_PER_WAVEFRONT = 0.72
_LATENCY_CYCLES = 248
_NARROW_LOAD_CYCLES = 390
_SERIAL_CYCLES_PER_INSTRUCTION = 4.1


def _wavefronts(layout: SharedLayout, places: Iterable[tuple[int, int, int]]) -> int:
    """The passes that shared memory needs for one access of a warp, whose lanes take the elements at `places`."""
    (matrix, row, column), itemsize = layout.strides, layout.matrix.itemsize
    words = {(m * matrix + r * row + c * column) * itemsize // 4 for m, r, c in places}
    return max(collections.Counter(word % BANKS for word in words).values())


def _fragment_places(rows_apart: int, columns_apart: int = 1) -> list[tuple[int, int, int]]:
    return [(0, lane // 4 * rows_apart, lane % 4 * 2 * columns_apart) for lane in range(32)]


def _fitting(size: int, extents: Iterable[int], overhead: int) -> int:
    """The tile extent that covers `size` most cheaply, if a tile costs `overhead` more than its extent."""
    return min(extents, key=lambda extent: ceil_div(size, extent) * (extent + overhead))


@dataclass(frozen=True)
class SmallGemm:
    gpu: Gpu
    gemm: Gemm
    arrays: tuple[Matrix, ...]  # the operands, the result and the terms

    @classmethod
    def of(cls, gpu: Gpu, gemm: Gemm) -> "SmallGemm | None":
        (batches, m, n, k), (left, right) = gemm.shape, gemm.operands
        if max(n, k) > _LARGEST_SIDE or (batches == 1 and m <= _LARGEST_SIDE):
            return None
        if not (isinstance(left, Matrix) and isinstance(right, Matrix)):
            return None
        is_aligned = all(array.vector() * array.itemsize == 16 for array in (left, gemm.epilogue.out))
        if m > _LARGEST_SIDE and min(n, k) >= _WIDE_ROW and is_aligned:
            return None  # the other kernels already move such rows in whole vectors, and are faster
        arrays = left, right, gemm.epilogue.out, *(term for term, _ in gemm.epilogue.terms)
        has_plain_axes = all(len(merged(array.rows)) == len(merged(array.columns)) == 1 for array in arrays)
        return cls(gpu, gemm, arrays) if has_plain_axes else None

    def _layouts(self, tile: SmallTile) -> list[SharedLayout]:
        return [
            shared_layout(array, tile.matrices, array.shape[1] if number == 1 else tile.rows, is_result=number == 2)
            for number, array in enumerate(self.arrays)
        ]

    def _blocks(self, tile: SmallTile) -> int:
        return ceil_div(self.gemm.shape[0], tile.matrices) * ceil_div(self.gemm.shape[1], tile.rows)

    def _shapes(self) -> Iterator[tuple[bool, int, int]]:
        """Whether it uses mma.sync, and the M and N of a tile."""
        (_, m, n, k), itemsize = self.gemm.shape, self.gemm.dtype.itemsize
        yield False, _fitting(m, (4, 3, 2, 1), 2), _fitting(n, (4, 3, 2, 1), 2)
        if min(m, n) > 8 and itemsize == 4:
            yield False, _fitting(m, (8, 7, 6, 5), 2), _fitting(n, (4, 3), 2)
        if itemsize == 2 and self.gpu.has(Feature.MMA_SYNC) and m * n * k >= _LEAST_MMA_VOLUME:
            yield True, _fitting(m, (32, 16), 16), _fitting(n, (32, 24, 16, 8), 16)

    def _shares(self) -> set[tuple[int, int]]:
        """A block's matrices and rows. Multiples of eight keep every block's runs aligned."""
        (batches, m, n, k), itemsize = self.gemm.shape, self.gemm.dtype.itemsize
        row_bytes, found = k * itemsize + n * self.gemm.epilogue.out.itemsize, set()
        for size in _BLOCK_BYTES:
            if m <= _LARGEST_SIDE or m * row_bytes <= size:
                count = max(1, size // (m * row_bytes + n * k * itemsize))
                found.add((min(batches, count - count % (32 if count > 64 else 8 if count > 8 else 1)), m))
            else:
                found.add((1, min(m, max(32, size // row_bytes // 32 * 32))))
        return found

    def options(self) -> Iterator[SmallTile]:
        for shape, share in itertools.product(self._shapes(), sorted(self._shares())):
            tile = SmallTile(*shape, *share)
            shared_bytes = sum(layout.bytes for layout in self._layouts(tile))
            if shared_bytes <= min(_MOST_SHARED_BYTES, self.gpu.shared_bytes) and self._blocks(tile) <= _MOST_BLOCKS:
                yield tile

    def _reads_pairs(self) -> tuple[bool, bool]:
        return self.arrays[0].vector() > 1, self.arrays[1].vector() > 1

    def _row_maps(self, tile: SmallTile, layouts: list[SharedLayout]) -> list[RowMap]:
        """Neighbouring lanes take neighbouring rows, unless an mma meets fewer bank conflicts with rows far apart."""
        found = []
        for layout, size, extent in zip(layouts, (tile.rows, self.gemm.shape[2]), tile[1:3], strict=False):
            tiles = ceil_div(size, extent)
            maps = [RowMap(extent, 8, 1), RowMap(extent // 8, 1, tiles * extent // 8)] if tile.uses_mma else []
            conflicts = [_wavefronts(layout, _fragment_places(each.group)) for each in maps]
            found.append(maps[conflicts[1] < conflicts[0]] if maps else RowMap(1, tiles, 0))
        return found

    def _tile_cost(self, tile: SmallTile, layouts: list[SharedLayout]) -> tuple[float, float]:
        """The instructions and the shared-memory wavefronts of one warp's pass over its tiles."""
        (_, _, n, k), itemsize = self.gemm.shape, self.gemm.dtype.itemsize
        if tile.uses_mma:
            rows, columns = (row_map.group for row_map in self._row_maps(tile, layouts))
            lanes = [_fragment_places(rows), _fragment_places(columns), _fragment_places(rows, columns)]
            results, steps = tile.m * tile.n // 32, ceil_div(k, 16)
            reads = [size // (4 if pairs else 2) for size, pairs in zip(tile[1:3], self._reads_pairs(), strict=True)]
            step = sum(reads) * _MMA_READ_INSTRUCTIONS + results / 2
        else:
            down, across = ceil_div(tile.rows, tile.m), ceil_div(n, tile.n)
            places = [(lane // across // down, lane // across % down, lane % across) for lane in range(32)]
            lanes = [[(m, row, 0) for m, row, _ in places], [(m, column, 0) for m, _, column in places], places]
            results, steps, reads = tile.m * tile.n, k, [tile.m, tile.n]
            step = sum(reads) * (_READ_INSTRUCTIONS + (itemsize == 2)) + results * (4 if itemsize == 8 else 1)
        counts = [steps * reads[0], steps * reads[1], *[results] * (len(layouts) - 2)]
        wavefronts = sum(counts[i] * _wavefronts(layout, lanes[min(i, 2)]) for i, layout in enumerate(layouts))
        return _TILE_INSTRUCTIONS + steps * step + sum(counts[2:]) * _RESULT_INSTRUCTIONS, wavefronts

    def microseconds(self, tile: SmallTile) -> float:
        """The slowest of issuing instructions, shared memory, the latency of a block, and global memory."""
        layouts, warps = self._layouts(tile), THREADS // 32
        tiles = tile.matrices * ceil_div(tile.rows, tile.m) * ceil_div(self.gemm.shape[2], tile.n)
        passes, (per_pass, wavefronts) = ceil_div(tiles, 1 if tile.uses_mma else 32), self._tile_cost(tile, layouts)
        copying = sum(
            layout.copies / 32 * (_RUN_INSTRUCTIONS if layout.vector == AS_RUN else _LINE_INSTRUCTIONS)
            for layout in layouts
        )
        instructions = warps * _WARP_INSTRUCTIONS + copying + passes * per_pass
        shared_bytes = sum(layout.bytes for layout in layouts)
        narrow_loads = sum(ceil_div(layout.copies, THREADS) for layout in layouts if layout.is_narrow)
        serial = _WARP_INSTRUCTIONS + copying / warps + ceil_div(passes, warps) * per_pass
        alone = _LATENCY_CYCLES + narrow_loads * _NARROW_LOAD_CYCLES + serial * _SERIAL_CYCLES_PER_INSTRUCTION
        each = ceil_div(self._blocks(tile), self.gpu.multiprocessors)
        at_once = max(1, min(8, self.gpu.shared_bytes // (shared_bytes + RESERVED_SHARED_BYTES)))
        cycles = costs.soft_max(
            each * instructions / _INSTRUCTIONS_PER_CYCLE,
            each * (passes * wavefronts + shared_bytes / 128) * _CYCLES_PER_WAVEFRONT,
            max(1, each / at_once) * alone,
        )
        moved = sum(each.matrix.array.size * each.matrix.itemsize * each.waste for each in layouts)
        memory_us = costs.memory_us(self.gpu, moved)
        return _LAUNCH_US + costs.soft_max(cycles / costs.CYCLES_PER_US, memory_us)

    def launch(self, program: Program, tile: SmallTile) -> None:
        gemm, epilogue, layouts = self.gemm, self.gemm.epilogue, self._layouts(tile)
        (batches, m, n, k), offsets = gemm.shape, [0, *itertools.accumulate(layout.bytes for layout in layouts)]
        stagings = [layout.staging for layout in layouts]
        config = SmallConfig(
            tile.uses_mma,
            tile.m,
            tile.n,
            left=stagings[0],
            right=stagings[1],
            out=stagings[2],
            terms=tuple(stagings[3:]),
            reads_pairs=self._reads_pairs() if tile.uses_mma else (False, False),
            epilogue=epilogue.config(gemm.accumulator_type, 1),
        )
        left, right, out, *terms = map(SharedLayout.staged, layouts, offsets)
        scaled = [(term, scale) for term, (_, scale) in zip(terms, epilogue.terms, strict=True)]
        output = epilogue_params(gemm.accumulator_type, out, (m, n), epilogue.alpha, scaled, epilogue.activation)
        row_blocks, down, across = map(fast_divmod, map(ceil_div, (m, tile.rows, n), (tile.rows, tile.m, tile.n)))
        rows, columns = self._row_maps(tile, layouts)
        grid = SmallGrid(batches, k, tile.matrices, tile.rows, row_blocks, down, across, (rows, columns))
        kernel = Kernel(gemm_small, config, THREADS)
        program.launch(kernel, self._blocks(tile), left, right, output, grid, shared_bytes=offsets[-1])
