"""The shape of a block of the filter kernel, and estimates of its shared memory, registers and time."""

import math
from typing import NamedTuple

from numba_gems.core.array import Array
from numba_gems.core.gpu import LINE_BYTES, REGISTERS_PER_SM, RESERVED_SHARED_BYTES, SECTOR_BYTES, Feature, Gpu
from numba_gems.core.params import ceil_div
from numba_gems.ops.gemm.costs import CYCLES_PER_US, LAUNCH_US, memory_us, soft_max

from .filter_problem import FilterProblem, TileExtent, TileStrides
from .kernels.filter import UNROLLED_TAPS
from .kernels.filter_tiles import PLANE_ENTRY_BYTES, RUN, THREADS, LaneOrder
from .spec import WEIGHT

_LONGEST_PLAIN_SUM = 1024
_BASE_REGISTERS = 44

# Fitted to timings on Hopper. Instructions are a warp's, and rates are a multiprocessor's.
_INSTRUCTIONS_PER_CYCLE = 3.9
_L2_BYTES_PER_CYCLE = 18.8
_BLOCK_INSTRUCTIONS = 310
_STAGE_INSTRUCTIONS = 136
_RUN_INSTRUCTIONS = 107
_WAITING_RUN_INSTRUCTIONS = 178  # what a run costs that is loaded through registers
_CHUNK_INSTRUCTIONS = 26.8
_ROW_INSTRUCTIONS = 5
_LOAD_LATENCY_CYCLES = 870
_BLOCK_LATENCY_CYCLES = 1790
_CYCLES_PER_INSTRUCTION_ALONE = 1.44


class SharedLayout(NamedTuple):
    """The table of planes, the source's tile and the taps' tile. The result's tile takes the place of those two."""

    source: TileExtent
    taps: TileExtent
    result: TileExtent
    start: int
    taps_start: int
    bytes: int


class BlockShape(NamedTuple):
    width: int  # a thread's results
    threads_across: int
    rows: int
    planes: int
    chunk_rows: int  # the taps of one stage
    chunk_columns: int
    merged: int  # split-K parts that the block adds up itself

    def __str__(self) -> str:
        tile = f"{self.planes}x{self.rows}x{self.columns} in {self.width}s"
        return f"{tile}, taps {self.chunk_rows}x{self.chunk_columns}, merging {self.merged}"

    @property
    def columns(self) -> int:
        return self.width * self.threads_across

    def sums(self, filtering: FilterProblem) -> int:
        """The planes that the result consists of."""
        tiles = (
            a.phases * ceil_div(a.phase_results, n)
            for a, n in zip(filtering.axes, (1, self.rows, self.columns), strict=True)
        )
        return filtering.result.shape[1] * filtering.channels * math.prod(tiles)

    def stages(self, filtering: FilterProblem) -> int:
        sizes = 1, self.chunk_rows, self.chunk_columns
        chunks = (a.tap_phases * ceil_div(a.phase_taps, n) for a, n in zip(filtering.axes, sizes, strict=True))
        return filtering.source.shape[5] * math.prod(chunks)

    def layout(self, filtering: FilterProblem) -> SharedLayout:
        (source_strides, taps_strides, result_strides), planes = filtering.tile_strides, self.planes
        rows, is_wgrad = self.rows + self.chunk_rows - 1, filtering.problem.computes == WEIGHT
        source = TileExtent.of(
            source_strides.lane_order(planes, rows), planes, rows, self.columns + self.chunk_columns - 1
        )
        # Weights are few, so one order serves them all and fewer kernels are compiled.
        taps_order = taps_strides.lane_order(planes, self.chunk_rows) if is_wgrad else LaneOrder.Y
        result_order = LaneOrder.Y if is_wgrad else result_strides.lane_order(planes // self.merged, self.rows)
        taps = TileExtent.of(
            taps_order, 1 if filtering.shares_taps and self.merged == 1 else planes, self.chunk_rows, self.chunk_columns
        )
        result = TileExtent.of(result_order, planes // self.merged, self.rows, self.columns)
        start = planes * PLANE_ENTRY_BYTES // filtering.itemsize
        taps_start = start + planes * source.plane_pitch
        stop = max(taps_start + taps.planes * taps.plane_pitch, start + planes * result.plane_pitch)
        return SharedLayout(source, taps, result, start, taps_start, stop * filtering.itemsize)


def needs_compensation(accumulator_type: str, result: Array, terms: int) -> bool:
    """Rounding errors may all have one sign, and must not add up to one step of a 16-bit integer."""
    return accumulator_type == "float32" and terms > _LONGEST_PLAIN_SUM // (2 if result.dtype.kind in "iu" else 1)


def compensates(filtering: FilterProblem) -> bool:
    return needs_compensation(filtering.problem.accumulator_type, filtering.problem.result, filtering.sum_length)


def is_async(gpu: Gpu, filtering: FilterProblem, array: Array, tile: TileExtent) -> bool:
    along_x = tile.order in (LaneOrder.X_IN_ROWS, LaneOrder.X_IN_ONE_ROW)
    return along_x and gpu.has(Feature.CP_ASYNC) and array.dtype.name == filtering.problem.accumulator_type


def blocks_by_registers(filtering: FilterProblem, width: int) -> int:
    values = width * (2 + compensates(filtering)) + UNROLLED_TAPS
    return REGISTERS_PER_SM // (THREADS * (_BASE_REGISTERS + values * filtering.itemsize // 4))


def _traffic(tile: TileExtent, strides: TileStrides, itemsize: int) -> tuple[float, float]:
    """The wavefronts of the L1 cache and shared memory that move a tile, and the bytes of its sectors."""
    lanes, next_bytes = 1, strides.y if tile.order is LaneOrder.Y else strides.x
    if tile.order is LaneOrder.PLANES or (tile.order is LaneOrder.X_IN_ROWS and next_bytes == math.inf):
        lanes = min(tile.planes, strides.planes)
    touched = lanes * itemsize + SECTOR_BYTES - math.gcd(lanes * itemsize, SECTOR_BYTES)  # on average
    sector_bytes = min(touched, next_bytes) / lanes
    spaced = RUN if tile.order is LaneOrder.PLANES else 1
    lines = 1 + 32 / lanes * min(1, next_bytes * spaced / LINE_BYTES)
    if tile.order is not LaneOrder.PLANES:
        in_line = {LaneOrder.Y: tile.rows, LaneOrder.X_IN_ROWS: tile.columns}.get(tile.order, tile.columns // RUN)
        lines = min(32, max(lines, 32 / in_line))
    return tile.runs * RUN / 32 * (1 + lines), tile.runs * RUN * max(sector_bytes, itemsize)


class BlockEstimate:
    """The cycles that a stage and an epilogue take of each of a multiprocessor's resources."""

    def __init__(self, gpu: Gpu, filtering: FilterProblem, block: BlockShape) -> None:
        layout, (_, down, across) = block.layout(filtering), filtering.axes
        self.gpu, self.filtering, self.block, self.layout = gpu, filtering, block, layout
        by_shared = (gpu.shared_bytes + RESERVED_SHARED_BYTES) // (layout.bytes + RESERVED_SHARED_BYTES)
        self.resident = min(blocks_by_registers(filtering, block.width), by_shared)
        rows = down.phase_taps / ceil_div(down.phase_taps, block.chunk_rows)
        columns = across.phase_taps / ceil_div(across.phase_taps, block.chunk_columns)
        windows, words = math.ceil(columns / UNROLLED_TAPS), filtering.itemsize // 4
        input_vectors, tap_vectors = (windows * (block.width + 1) + columns) / 4, max(windows, columns / 4)
        multiplying = rows * (columns * block.width * words + input_vectors + tap_vectors + windows * _ROW_INSTRUCTIONS)
        multiplying += windows * _CHUNK_INSTRUCTIONS

        plane_threads = block.rows * block.threads_across
        warps = ceil_div(block.planes * plane_threads, 32)
        if block.rows % 8 == 0 or block.threads_across == 1:
            conflicts = 1.0
        else:
            conflicts = math.gcd(block.width // 4, block.threads_across, 4) if block.rows == 1 else 1.6
        tap_wavefronts = 1 if layout.taps.planes == 1 else min(4, 1 + 8 / plane_threads)
        reading = warps * rows * words * (4 * conflicts * input_vectors + tap_wavefronts * tap_vectors)

        arrays = filtering.source, filtering.taps, filtering.result
        source, taps, result = map(_traffic, layout[:3], filtering.tile_strides, [a.itemsize for a in arrays])
        if filtering.problem.computes != WEIGHT:  # the weights stay in the L1 cache
            taps = taps[0], 0
        loads = ceil_div(layout.source.runs, THREADS) + ceil_div(layout.taps.runs, THREADS)
        loading = sum(
            ceil_div(tile.runs, 32)
            * (_RUN_INSTRUCTIONS if is_async(gpu, filtering, array, tile) else _WAITING_RUN_INSTRUCTIONS)
            for array, tile in [(filtering.source, layout.source), (filtering.taps, layout.taps)]
        )
        storing = ceil_div(layout.result.runs, 32) * (_RUN_INSTRUCTIONS + 2 * RUN * block.merged)
        alone = _CYCLES_PER_INSTRUCTION_ALONE * (multiplying + loading / 4 + _STAGE_INSTRUCTIONS)
        # Issue slots, wavefronts, the L2 cache, and the latency of a block that runs alone.
        self.stage = (
            (4 * (multiplying + _STAGE_INSTRUCTIONS) + loading) / _INSTRUCTIONS_PER_CYCLE,
            reading + source[0] + taps[0],
            (source[1] / across.tap_phases**0.5 + taps[1]) / _L2_BYTES_PER_CYCLE,
            loads * _LOAD_LATENCY_CYCLES + alone,
        )
        self.epilogue = (
            (4 * _BLOCK_INSTRUCTIONS + storing) / _INSTRUCTIONS_PER_CYCLE,
            warps * block.width + result[0],
            result[1] / _L2_BYTES_PER_CYCLE,
            _BLOCK_LATENCY_CYCLES + storing,
        )

    def microseconds(self, splits: int) -> float:
        block, filtering, parts = self.block, self.filtering, self.block.merged * splits
        stages = ceil_div(block.stages(filtering), parts)
        blocks = ceil_div(ceil_div(block.sums(filtering) * parts, block.planes), self.gpu.multiprocessors)
        *busy, alone = (stages * each + once for each, once in zip(self.stage, self.epilogue, strict=True))
        cycles = soft_max(*(blocks * each for each in busy), ceil_div(blocks, self.resident) * alone)
        return LAUNCH_US + soft_max(cycles / CYCLES_PER_US, memory_us(self.gpu, filtering.problem.moved_bytes))
