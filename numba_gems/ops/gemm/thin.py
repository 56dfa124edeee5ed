"""Plans the kernel for GEMMs with a short M, N or K, and estimates its time."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from numba_gems.core.dtypes import DTYPES
from numba_gems.core.gpu import LINE_BYTES, REGISTERS_PER_SM, SECTOR_BYTES, Gpu
from numba_gems.core.matrix import NO_BOUNDS, Bounds, Index, Matrix, Patches, merged
from numba_gems.core.params import INT32_MAX, ceil_div, fast_divmod, round_up
from numba_gems.core.program import Kernel, Program

from . import costs
from .footprints import footprint
from .kernels.thin import THREADS, Fragment, Signal, ThinConfig, ThinGrid, gemm_thin
from .operands import is_k_major
from .problem import Gemm, ThinTile

_SHORT_MN, _SHORT_K, _LONG_K = 8, 16, 64
_ACCUMULATOR_WORDS, _LOAD_WORDS = 32, 48  # registers of a thread
_OTHER_WORDS = 32
_SQUEEZED_WORDS = 152  # an estimate up to this still assembles into 128 registers
_LEAST_WINDOW = 8  # of a signal; the direct kernels suit shorter ones
_MOST_CHUNKS = 16
_MOST_TILES = 2**30
_PLAIN_SUM_SHARE = 1 / 256  # of `Gemm.longest_sum`; compensating costs this kernel so little that it begins early

# Fitted to timings on an H100.
_LAUNCH_US = 1.51
_THREAD_INSTRUCTIONS = 70
_LOAD_INSTRUCTIONS, _BOUNDS_INSTRUCTIONS = 8.2, 3
_STORE_INSTRUCTIONS = 9.6
_REDUCTION_INSTRUCTIONS = 9.5  # for each accumulator and round
_REDUCTION_CYCLES = 24.8  # of one pairwise round
_INSTRUCTIONS_PER_CYCLE = 2.88  # of warps, on one multiprocessor
_LOAD_CYCLES_PER_LINE = 1.08
_STORE_CYCLES_PER_SECTOR, _STORE_CYCLES_PER_RUN = 1.38, 2.03
_L2_BYTES_PER_CYCLE = 67
_LATENCY_CYCLES = 1240
_BURST_BYTES = 5  # what each separate run of a block's reads costs the memory on top of its length
_MEMORY_SHARE = 0.91  # of `costs.memory_us`
_SPLIT_US = 0.97


def _stride(index: Index, itemsize: int) -> int:
    return abs(merged(index)[-1][1]) * itemsize


class _Access(NamedTuple):
    """What the planner needs of an operand or of the result."""

    strides: tuple[int, ...]  # in bytes: of the batch, the rows and the columns
    row_vector: int
    column_vector: int

    @classmethod
    def of(cls, matrix: Matrix) -> "_Access":
        """A long row may end within a vector, since the kernel takes the remainder of K singly."""
        strides = tuple(_stride(index, matrix.itemsize) for index in matrix.indices)
        size, step = merged(matrix.columns)[-1]
        whole = replace(matrix, columns=((size - size % 8, step),)) if size >= _LONG_K else matrix
        return cls(strides, matrix.transposed().vector(), whole.vector())


def _as_signal(weight: Matrix, patches: Patches) -> Signal | None:
    """If the image has one axis, and a window's taps and channels make up one axis of K."""
    (axis, *others), channels = patches.window.axes, patches.image.shape[-1]
    if others or patches.is_transposed or (channels > 1 and axis.dilation > 1) or patches.shape[2] < _LEAST_WINDOW:
        return None
    has_one_k_axis = all(len(merged(matrix.columns)) == 1 for matrix in (weight, patches.unbounded))
    reach = axis.output * axis.stride + axis.span + abs(axis.before) + axis.size
    if not has_one_k_axis or reach * channels > INT32_MAX:
        return None
    bounds = Bounds(axis.stride * channels, axis.dilation, axis.before * channels, axis.size * channels)
    return Signal(fast_divmod(axis.output), bounds)


@dataclass(frozen=True)
class ThinGemm:
    gpu: Gpu
    gemm: Gemm
    left: Matrix
    right: Matrix
    signal: Signal | None = None  # if `right` stands for its windows

    @classmethod
    def of(cls, gpu: Gpu, gemm: Gemm) -> "ThinGemm | None":
        left, right = gemm.operands
        if gemm.matrices:
            found = cls(gpu, gemm, *gemm.matrices)
        elif isinstance(left, Matrix) and isinstance(right, Patches) and (signal := _as_signal(left, right)):
            found = cls(gpu, gemm, left, right.unbounded, signal)
        else:
            return None
        return found if min(found.shape[1:3]) <= _SHORT_MN or found.shape[3] <= _SHORT_K else None

    @cached_property
    def shape(self) -> tuple[int, int, int, int]:
        """From the operands, since split-K gives the result another."""
        return *self.left.shape[:2], *self.right.shape[1:]

    @cached_property
    def _accesses(self) -> tuple[_Access, ...]:
        left, right, out = map(_Access.of, (self.left, self.right, self.gemm.epilogue.out))
        return left, right._replace(row_vector=1, column_vector=1) if self.signal else right, out

    @cached_property
    def _store_vector(self) -> int:
        """With a long K the stores hardly count, and adjacent columns would only scatter the loads."""
        _, _, n, k = self.shape
        return math.gcd(self.gemm.epilogue.vector(8), n) if k <= _SHORT_K or not is_k_major(self.right) else 1

    @cached_property
    def _accumulator_words(self) -> int:
        return DTYPES[self.gemm.accumulator_type].itemsize // 4

    @cached_property
    def _bytes(self) -> int:
        return costs.moved_bytes(self.gemm)

    @cached_property
    def _larger(self) -> Matrix:
        return max(self.right, self.left, key=lambda operand: operand.array.size)

    @cached_property
    def _widest_chunk(self) -> int:
        """A chunk wider than a K-major operand's vectors would scatter its loads."""
        if is_k_major(self._larger):
            return self._accesses[self._larger is self.right].column_vector
        return max(access.column_vector for access in self._accesses[:2])

    def _fragments(self, m: int, n: int, chunk: int) -> list[Fragment]:
        found = []
        for access, rows, store_vector in zip(self._accesses, (m, n), (1, self._store_vector), strict=False):
            row_vector = math.gcd(access.row_vector, rows)
            k_vector = math.gcd(access.column_vector, chunk) if row_vector == 1 else 1
            found.append(Fragment(rows, max(row_vector, math.gcd(store_vector, rows)), row_vector, k_vector))
        return found

    def _loads(self, m: int, n: int, chunk: int) -> list[int]:
        """Of one chunk, for each operand."""
        return [each.rows * chunk // (each.row_vector * each.k_vector) for each in self._fragments(m, n, chunk)]

    def _load_words(self, m: int, n: int, chunk: int) -> int:
        """The registers that one chunk's loads fill."""
        vectors = ((each.rows, each.row_vector * each.k_vector) for each in self._fragments(m, n, chunk))
        return sum(rows * chunk // vector * ceil_div(vector * self.left.itemsize, 4) for rows, vector in vectors)

    def _shapes(self) -> Iterator[tuple[int, int, int]]:
        """A thread's M, N and chunk. A short side is taken whole, so that the other operand is read once."""
        most = _ACCUMULATOR_WORDS // self._accumulator_words
        sizes = []
        for size, widths in zip(self.shape[1:3], ((4, 8), (1, 2, 4, 8)), strict=True):
            whole = size if size <= 4 else round_up(size, 2)
            sizes.append(widths if size > _SHORT_MN else (whole,) if size <= 4 else (whole, whole // 2))
        for m, n in itertools.product(*sizes):
            chunk = self._widest_chunk
            while chunk > 1 and self._load_words(m, n, chunk) > _LOAD_WORDS:
                chunk //= 2
            if m * n <= most and math.prod(self._tile_counts(m, n)) <= _MOST_TILES:
                yield m, n, chunk

    def _tile_counts(self, m: int, n: int) -> tuple[int, int, int]:
        return self.shape[0], ceil_div(self.shape[1], m), ceil_div(self.shape[2], n)

    def _blocks(self, tile: ThinTile) -> int:
        """Of one split."""
        return ceil_div(math.prod(self._tile_counts(tile.m, tile.n)) * tile.k_threads, THREADS)

    def _steps(self, tile: ThinTile) -> int:
        return ceil_div(self.shape[3] // tile.chunk, tile.chunks * tile.k_threads)

    def _terms(self, tile: ThinTile, splits: int) -> int:
        """That one accumulator adds."""
        return ceil_div(self._steps(tile), splits) * tile.chunk * tile.chunks

    def split_k(self, tile: ThinTile, splits: int) -> int:
        return min(self._terms(tile, splits) * tile.k_threads, self.shape[3])

    def compensates(self, tile: ThinTile, splits: int) -> bool:
        return self._terms(tile, splits) > _PLAIN_SUM_SHARE * self.gemm.longest_sum

    def _blocks_at_once(self, tile: ThinTile, compensates: bool = False) -> int:
        """On one multiprocessor, going by an estimate of the registers."""
        words = tile.m * tile.n * self._accumulator_words * (1 + compensates) + 2 * (tile.m + tile.n) + _OTHER_WORDS
        words += tile.n * bool(self.signal)
        words += tile.chunks * self._load_words(tile.m, tile.n, tile.chunk)
        unpacking = tile.chunks * sum(self._loads(tile.m, tile.n, tile.chunk)) * (self.left.itemsize == 2)
        fitting = REGISTERS_PER_SM // (THREADS * round_up(words, 8))
        return 1 if words + unpacking > _SQUEEZED_WORDS else max(2, min(6, fitting))

    def timed_options(self, most_splits: int | None) -> Iterator[tuple[float, ThinTile, int]]:
        """Estimates, tiles and numbers of splits. Adjacent threads follow the larger operand's contiguous axis."""
        if self.shape[1] > self.shape[2] and self.shape[3] > _SHORT_K:
            return  # the transposed GEMM does the same work
        k_major = is_k_major(self._larger)
        for m, n, chunk in self._shapes():
            chunks_in_k = self.shape[3] // chunk
            in_flight = min(_MOST_CHUNKS, 1 << (_LOAD_WORDS // self._load_words(m, n, chunk) or 1).bit_length() - 1)
            for k_threads in (1 << power for power in range(THREADS.bit_length()) if 1 << power < 2 * chunks_in_k):
                own = ceil_div(chunks_in_k, k_threads)
                chunks = min(in_flight, own if own <= 4 else 1 << (own - 1).bit_length())
                tile = ThinTile(m, n, chunk, chunks, k_threads, k_major and k_threads > 1)
                steps, slots = self._steps(tile), self.gpu.multiprocessors * self._blocks_at_once(tile)
                wanted = {1, slots // self._blocks(tile), slots // 2 // self._blocks(tile)} - {0}
                for splits in {ceil_div(steps, ceil_div(steps, min(n, most_splits or n))) for n in wanted}:
                    yield self.microseconds(tile, splits), tile, splits

    def _spread(self, tile: ThinTile, threads: int) -> tuple[float, ...]:
        """Over how many matrices, tile rows, tile columns and chunks of K some adjacent threads reach."""
        batches, down, across = self._tile_counts(tile.m, tile.n)
        members = min(threads, tile.k_threads) if tile.k_major else max(1, threads * tile.k_threads // THREADS)
        tiles = threads // members
        rows = max(1, tiles / across)
        return min(batches, max(1, rows / down)), min(rows, down), min(tiles, across), members

    def microseconds(self, tile: ThinTile, splits: int) -> float:
        """The slowest of issuing instructions, the L1 and L2 caches, the loads' latency and the memory."""
        itemsize, count, k = self.left.itemsize, tile.m * tile.n, tile.chunk * tile.chunks
        fragments, steps = self._fragments(tile.m, tile.n, tile.chunk), ceil_div(self._steps(tile), splits)
        warp, block = self._spread(tile, 32), self._spread(tile, THREADS)
        loads = lines = l2_bytes = bursts = 0.0
        for side, (rows, run, row_vector, k_vector) in enumerate(fragments):
            (batch, row, column), width = self._accesses[side].strides, row_vector * k_vector * itemsize
            own = rows * k * itemsize // width
            axes = [(warp[0], batch), (warp[1 + side], run * row), (warp[3], tile.chunk * column)]
            loads += own * _BOUNDS_INSTRUCTIONS / _LOAD_INSTRUCTIONS * bool(side and self.signal)
            loads, lines = loads + own, lines + own * math.prod(footprint(axes, width, LINE_BYTES)) / LINE_BYTES
            axes = [(block[0], batch), (block[1 + side] * run, row), (min(block[3] * k, self.shape[3]), column)]
            runs, length = footprint(axes, itemsize, SECTOR_BYTES)
            l2_bytes, bursts = l2_bytes + rows // run * runs * length, bursts + rows // run * runs

        epilogue, (batch, row, column) = self.gemm.epilogue, self._accesses[2].strides
        vector = math.gcd(self._store_vector, tile.n)
        stores = count // vector / (1 if tile.k_major else min(tile.k_threads, 8))
        axes = [(warp[0], batch), (warp[1], fragments[0].run * row), (warp[2], fragments[1].run * column)]
        runs, length = footprint(axes, vector * epilogue.out.itemsize, SECTOR_BYTES)
        store_cycles = runs * (_STORE_CYCLES_PER_RUN + length / SECTOR_BYTES * _STORE_CYCLES_PER_SECTOR)
        rounds = tile.k_threads.bit_length() - 1
        arithmetic = k * (count * self._accumulator_words**2 + (tile.m + tile.n) * (itemsize == 2))
        instructions = _THREAD_INSTRUCTIONS + steps * (loads * _LOAD_INSTRUCTIONS + arithmetic)
        instructions += (
            stores * (1 + len(epilogue.terms)) * _STORE_INSTRUCTIONS
            + count * 2
            + rounds * (8 + count * _REDUCTION_INSTRUCTIONS)
        )
        l1_cycles = steps * lines * _LOAD_CYCLES_PER_LINE + stores * store_cycles

        blocks = self._blocks(tile) * splits
        each = ceil_div(blocks, self.gpu.multiprocessors)
        alone = steps * _LATENCY_CYCLES + rounds * _REDUCTION_CYCLES + instructions
        cycles = costs.soft_max(
            each * THREADS / 32 * instructions / _INSTRUCTIONS_PER_CYCLE,
            each * THREADS / 32 * l1_cycles,
            each * steps * l2_bytes / _L2_BYTES_PER_CYCLE,
            max(1, each / self._blocks_at_once(tile, self.compensates(tile, splits))) * alone,
        )
        wasted = self._bytes * _BURST_BYTES * bursts / l2_bytes
        memory_us = _MEMORY_SHARE * costs.memory_us(self.gpu, self._bytes + wasted)
        time = _LAUNCH_US + costs.soft_max(cycles / costs.CYCLES_PER_US, memory_us)
        if splits > 1:
            partial_bytes = 2 * splits * math.prod(self.shape[:3]) * 4 * self._accumulator_words
            time += _SPLIT_US + costs.memory_us(self.gpu, partial_bytes)
        return time

    def launch(self, program: Program, tile: ThinTile, splits: int) -> None:
        gemm, (left, right) = self.gemm, self._fragments(tile.m, tile.n, tile.chunk)
        compensates = self.compensates(tile, splits)
        epilogue = gemm.epilogue.config(gemm.accumulator_type, math.gcd(self._store_vector, tile.n))
        ways = compensates, self.shape[3] % tile.chunk > 0, bool(self.signal)
        config = ThinConfig(gemm.dtype.name, left, right, tile.chunk, tile.chunks, epilogue, *ways)
        (_, down, across), blocks = self._tile_counts(tile.m, tile.n), self._blocks(tile)
        block_tiles = THREADS // tile.k_threads
        grid = ThinGrid(
            *self.shape,
            down=fast_divmod(down),
            across=fast_divmod(across),
            blocks=fast_divmod(blocks),
            split_k=self.split_k(tile, splits),
            k_threads=fast_divmod(tile.k_threads),
            k_distance=fast_divmod(1 if tile.k_major else block_tiles),
            block_tiles=block_tiles,
        )
        shared_bytes = THREADS * tile.m * tile.n * 4 * self._accumulator_words * (tile.k_threads > 1)
        arguments = self.left.view, self.right.view, gemm.epilogue.params(gemm.accumulator_type), grid
        kernel = Kernel(gemm_thin, config, THREADS, min(2, self._blocks_at_once(tile, compensates)))
        signal = self.signal or Signal(fast_divmod(1), *NO_BOUNDS)
        program.launch(kernel, blocks * splits, *arguments, signal, shared_bytes=shared_bytes)
