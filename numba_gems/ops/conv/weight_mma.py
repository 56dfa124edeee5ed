"""Plans the weight gradient of a few input channels on the tensor cores."""

import functools
import itertools
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from numba_gems.core.dtypes import DTYPES
from numba_gems.core.gpu import RESERVED_SHARED_BYTES, Feature, Gpu
from numba_gems.core.params import INT32_MAX, balanced, ceil_div, fast_divmod, round_up
from numba_gems.core.program import Candidate, Kernel, Program, cheapest_first
from numba_gems.ops.gemm import split_k
from numba_gems.ops.gemm.costs import CYCLES_PER_US, LAUNCH_US, memory_us, pass_us, soft_max

from .direct_problem import DirectProblem, lies_along_channels, most_in_a_vector
from .kernels import weight_mma as kernels
from .kernels.weight_mma import WeightMmaGrid, WeightMmaKernelConfig, WeightMmaTile, WindowAxis
from .problem import Convolution, by_filters
from .spec import WEIGHT

_MOST_CHANNELS = 8
_MOST_WARPS = 12
_LONGEST_SUM = 2**16  # pixels in one accumulator
_OFFERED = 8

_THREAD_REGISTERS = 64  # beside the accumulators
_COPY_INSTRUCTIONS = 32  # for a vector of the gradient
_PATCH_PIXEL_INSTRUCTIONS = 26.5
_PATCH_VALUE_INSTRUCTIONS = 5
_STEP_INSTRUCTIONS = 11.7
_ROW_INSTRUCTIONS = 31
_INSTRUCTIONS_PER_CYCLE = 2.38  # of warps, on one multiprocessor
_LOAD_LATENCY_CYCLES = 1620


class _Shaped(NamedTuple):
    config: WeightMmaKernelConfig
    tile: WeightMmaTile
    grid: WeightMmaGrid
    shared_bytes: int


def _resident_blocks(gpu: Gpu, config: WeightMmaKernelConfig, shared_bytes: int) -> int:
    registers = _THREAD_REGISTERS + 4 * config.m_tiles * config.n_tiles
    registers += kernels.GRADIENT_LOADS_IN_FLIGHT * (config.vector * config.itemsize < 4)
    by_registers = 4 * (16384 // (32 * registers)) * 32 // config.threads  # each quarter has its own
    return max(1, min(by_registers, gpu.shared_bytes // (shared_bytes + RESERVED_SHARED_BYTES), 1536 // config.threads))


@dataclass(frozen=True)
class WeightMmaConfig:
    rows: int
    columns: int
    k_warps: int
    stripes: int
    algorithm = "direct"

    @property
    def kind(self) -> tuple[object, ...]:
        return self.algorithm, "mma", self.k_warps

    def __str__(self) -> str:
        return f"direct mma {self.rows}x{self.columns} in {self.k_warps}, {self.stripes} parts"

    def shaped(self, direct: DirectProblem) -> _Shaped:
        (deep, down, across), (groups, outs, ins), gradient = direct.axes, direct.channels, direct.other
        along_channels, itemsize = lies_along_channels(gradient), gradient.itemsize
        vector = math.gcd(most_in_a_vector(gradient, along_channels), outs if along_channels else 0)
        m_tiles, m_warps = _tap_tiles(direct)
        n_tiles = 2 * ceil_div(outs, 16 * ceil_div(outs, 64))
        is_ragged = across.output % (32 // itemsize) > 0
        config = WeightMmaKernelConfig(
            gradient.dtype.name, ins, m_tiles, n_tiles, m_warps, self.k_warps, along_channels, vector, is_ragged
        )

        # The paddings keep the lanes of a warp on different banks.
        pixels = self.rows * self.columns
        lines, pitch = (pixels, config.outs + 8) if along_channels else (config.outs, pixels + 16 // itemsize)
        patch_rows, patch_columns = len(down.inputs_of(self.rows)), len(across.inputs_of(self.columns))
        banks = across.span + 12 // itemsize * across.stride  # that one load meets in each row of the filter
        row_words = patch_columns + (banks - patch_columns) % 32 * (patch_rows > 1)
        tile = WeightMmaTile(
            self.rows,
            fast_divmod(self.columns),
            -(self.columns // config.step) % self.k_warps,
            fast_divmod(pixels // vector),
            pitch,
            lines * pitch * itemsize // 4,
            fast_divmod(row_words),
            patch_rows * row_words,
        )
        out_slabs = ceil_div(outs, config.outs)
        counts = ceil_div(across.output, self.columns), ceil_div(down.output, self.rows), deep.output
        grid = WeightMmaGrid(
            fast_divmod(groups * deep.kernel * out_slabs),
            fast_divmod(out_slabs),
            groups,
            outs,
            gradient.shape[0] * math.prod(counts),
            self.stripes,
            fast_divmod(counts[0]),
            fast_divmod(counts[1]),
            fast_divmod(counts[2]),
            _partial_shape(direct.problem, 1)[2],
        )
        words = max(tile.patch_place + ins * tile.plane_words + across.stride, kernels.EXCHANGED * config.threads)
        return _Shaped(config, tile, grid, 4 * words)

    def launch(self, program: Program, problem: Convolution) -> None:
        direct = DirectProblem(replace(problem, terms=()))
        config, tile, grid, shared_bytes = self.shaped(direct)
        partials = program.scratch(_partial_shape(problem, self.stripes), DTYPES["float32"])
        axes = tuple(
            WindowAxis(a.size, fast_divmod(a.kernel), a.stride, a.before, a.dilation, a.output) for a in direct.axes
        )
        resident = _resident_blocks(program.gpu, config, 0)
        program.launch(
            Kernel(kernels.correlate_few_channels, config, config.threads, resident),
            grid.slabs.value * self.stripes,
            direct.strided(direct.source),
            direct.strided(direct.other),
            partials.pointer,
            axes,
            tile,
            grid,
            shared_bytes=shared_bytes,
        )
        split_k.add_partials(program, partials, (0, 0), problem.epilogue(by_filters), "float32")


def _partial_shape(problem: Convolution, splits: int) -> tuple[int, ...]:
    groups, outs, *filter_shape = problem.weight.shape
    return split_k.partial_shape((groups, outs, math.prod(filter_shape)), splits)


def _tap_tiles(direct: DirectProblem) -> tuple[int, int]:
    """A warp's tiles of 16 taps, and how many warps a plane of the filter takes."""
    _, down, across = direct.axes
    tiles = ceil_div(down.kernel * across.kernel * direct.channels[2], 16)
    return min(tiles, 2), ceil_div(tiles, 2)


def _microseconds(gpu: Gpu, problem: Convolution, shaped: _Shaped, resident: int) -> float:
    config, tile, grid, _ = shaped
    pixels, patch_pixels = tile.rows * tile.columns.value, tile.plane_words
    copies = pixels * config.outs / config.vector
    staging = copies * _COPY_INSTRUCTIONS
    staging += patch_pixels * (_PATCH_PIXEL_INSTRUCTIONS + config.channels * _PATCH_VALUE_INSTRUCTIONS)
    loads = config.m_tiles * (10 + 4 * config.is_ragged) + config.n_tiles * (2.5 if config.itemsize == 2 else 5)
    step = _STEP_INSTRUCTIONS + loads + 2 * config.m_tiles * config.n_tiles
    instructions = staging / 32 + config.m_warps * (
        pixels / config.step * step + tile.rows * config.k_warps * _ROW_INSTRUCTIONS
    )
    round_trips = ceil_div(patch_pixels, config.pixels_in_flight * config.threads)
    if config.vector * config.itemsize < 4:
        round_trips += math.ceil(copies / (kernels.GRADIENT_LOADS_IN_FLIGHT * config.threads))

    blocks, tiles = grid.slabs.value * grid.stripes, ceil_div(grid.tiles, grid.stripes)
    on_one = ceil_div(blocks, gpu.multiprocessors)
    busy = on_one * tiles * instructions / _INSTRUCTIONS_PER_CYCLE
    alone = round_trips * _LOAD_LATENCY_CYCLES + 4 * instructions / (config.threads / 32)
    cycles = soft_max(busy, ceil_div(on_one, resident) * (tiles + 1) * alone)
    return LAUNCH_US + soft_max(cycles / CYCLES_PER_US, memory_us(gpu, problem.moved_bytes))


def _suits(gpu: Gpu, problem: Convolution) -> bool:
    if problem.computes != WEIGHT or not gpu.has(Feature.MMA_SYNC):
        return False
    is_mma_type = problem.dtype.itemsize == 2 or (problem.tf32 and problem.dtype.itemsize == 4)
    (groups, *_, ins), outs = problem.image.shape, problem.output.shape[-1]
    has_few_channels = ins <= _MOST_CHANNELS and (groups == 1 or outs >= 8)
    return is_mma_type and has_few_channels and problem.image.dtype == problem.output.dtype == problem.dtype


@functools.lru_cache(64)
def options(gpu: Gpu, problem: Convolution, most_splits: int | None, workspace_limit: int) -> list[Candidate]:
    if not _suits(gpu, problem):
        return []
    direct, found = DirectProblem(replace(problem, terms=())), []
    (_, down, across), m_warps = direct.axes, _tap_tiles(direct)[1]
    split_bytes = 4 * math.prod(_partial_shape(problem, 1))
    if direct.wide or m_warps > _MOST_WARPS or split_bytes > INT32_MAX:
        return []
    most = min(workspace_limit // split_bytes, most_splits or INT32_MAX)
    step = 32 // problem.dtype.itemsize
    widths = {round_up(balanced(across.output, n), step) for n in (32, 64, 128, 256)}
    heights = {balanced(down.output, n) for n in (1, 2, 3, 4, 6, 8)}
    k_warps = {max(1, warps // m_warps) for warps in (4, 8)}
    for sizes in itertools.product(sorted(heights), sorted(widths), sorted(k_warps)):
        config = WeightMmaConfig(*sizes, 1)
        shaped = config.shaped(direct)
        resident, grid = _resident_blocks(gpu, shaped.config, shaped.shared_bytes), shaped.grid
        accurate = ceil_div(grid.tiles * config.rows * config.columns, _LONGEST_SUM * config.k_warps)
        stripes = round_up(accurate, max(1, resident * gpu.multiprocessors // grid.slabs.value))
        stripes = min(stripes, most)
        if shaped.shared_bytes <= gpu.shared_bytes and stripes >= accurate:
            config = replace(config, stripes=ceil_div(grid.tiles, ceil_div(grid.tiles, stripes)))
            time = _microseconds(gpu, problem, shaped._replace(grid=grid._replace(stripes=config.stripes)), resident)
            workspace = config.stripes * split_bytes
            found.append(Candidate(time + pass_us(gpu, 2 * workspace), config, workspace))
    return cheapest_first(found)[:_OFFERED]
