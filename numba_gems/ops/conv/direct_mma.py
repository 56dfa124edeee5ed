"""Plans direct convolution of a few 16-bit channels on the tensor cores."""

import functools
import itertools
import math
from dataclasses import dataclass

from numba_gems.core.gpu import REGISTERS_PER_SM, SECTOR_BYTES, Feature, Gpu
from numba_gems.core.params import INT32_MAX, Int64, ceil_div, fast_divmod, round_up
from numba_gems.core.program import Candidate, Kernel, Program, cheapest_first
from numba_gems.ops.gemm.costs import CYCLES_PER_US, memory_us, soft_max
from numba_gems.ops.gemm.kernels.epilogue import EpilogueConfig

from . import phases
from .direct import plan_epilogue
from .direct_problem import DirectProblem, lies_along_channels
from .kernels.direct_mma import MmaKernelConfig, PatchLayout, TileGrid, WeightStrides, convolve_few_channels
from .kernels.direct_tile import RowAccess
from .problem import Convolution
from .spec import IMAGE, WEIGHT

_MOST_FRAGMENTS = 52  # of the weights, which stay in registers
_PATCH_BYTES = 40960
_OFFERED = 12

# The cost model, fitted to timings on Hopper. Instructions are a thread's.
_BASE_REGISTERS = 72
_MOST_RESIDENT_BLOCKS = 4
_SEGMENT_INSTRUCTIONS = 22.7
_STEP_INSTRUCTIONS = 1.95
_FRAGMENT_LOAD_INSTRUCTIONS = 3.6
_STORE_INSTRUCTIONS = 15.5
_EPILOGUE_INSTRUCTIONS_PER_MMA = 5.7
_EXTRA_ISSUE_SLOTS_PER_MMA = 3
_PIXEL_ADDRESS_INSTRUCTIONS = 15.1
_WHOLE_WORD_INSTRUCTIONS = 6.8
_SPLIT_WORD_INSTRUCTIONS = 7.2
_PROLOGUE_INSTRUCTIONS = 167
_WEIGHT_WORD_INSTRUCTIONS = 7.5
_INSTRUCTIONS_PER_CYCLE = 1.99  # of warps, on one multiprocessor
_LOAD_LATENCY_CYCLES = 1260
_START_CYCLES_PER_INSTRUCTION = 3.2
_STAGING_CYCLES_PER_INSTRUCTION = 3.1  # for a warp that runs alone
_SEGMENT_CYCLES_PER_INSTRUCTION = 3.9
_NARROW_STORE_CYCLES = 0.3  # of a multiprocessor, for each element that is stored alone
_LAUNCH_US = 1.43


def _forward(problem: Convolution) -> Convolution | None:
    if problem.computes != IMAGE:
        return None if problem.computes == WEIGHT else problem
    return next(phases.forward_passes(problem)) if all(axis.stride == 1 for axis in problem.window.axes) else None


@dataclass(frozen=True)
class DirectMmaConfig:
    threads: int
    warps_n: int
    mmas_n: int
    rows: int
    most_columns: int
    algorithm = "direct"

    @property
    def kind(self) -> tuple[object, ...]:
        return self.algorithm, self.threads, self.warps_n, self.mmas_n

    def __str__(self) -> str:
        channels = f"channels {self.warps_n}x{8 * self.mmas_n}"
        return f"direct mma {self.rows}x{self.most_columns}, {channels}, {self.threads} threads"

    def kernel_config(self, direct: DirectProblem) -> MmaKernelConfig:
        """The same for every tile."""
        (_, down, across), (_, outs, ins) = direct.axes, direct.channels
        image, result = direct.source, direct.other
        along, pairs_rows = lies_along_channels(result), ins % 2 == 1
        most = direct.vectors[1, along]
        mmas_m = max(4 // self.mmas_n, 2 if not along and most >= 4 else 1)
        while mmas_m > 1 and round_up(across.output, 16 * mmas_m) > 1.1 * round_up(across.output, 16):
            mmas_m //= 2
        vector = math.gcd(most, 2 * self.mmas_n, outs) if along else math.gcd(most, 2 * mmas_m, 4)
        run = RowAccess(1 if along else vector, 2 * self.mmas_n, along, vector)
        words = (
            (down.kernel, across.kernel),
            ins if pairs_rows else ins // 2,
            pairs_rows,
            math.gcd(direct.vectors[0, True], ins) // 2,
        )
        epilogue = EpilogueConfig("", 0, (), None)  # the estimates need none
        return MmaKernelConfig(
            image.dtype.name, self.threads, self.warps_n, self.mmas_n, mmas_m, *words, across.stride, run, epilogue
        )

    def tiling(self, direct: DirectProblem, config: MmaKernelConfig) -> tuple[PatchLayout, TileGrid]:
        (_, down, across), (groups, outs, ins) = direct.axes, direct.channels
        mmas_m, pairs_rows = config.mmas_m, config.pairs_rows
        tiles_across, tiles_down = ceil_div(across.output, self.most_columns), ceil_div(down.output, self.rows)
        segments, word_rows = ceil_div(across.output, 16 * mmas_m * tiles_across), down.dilation * (1 + pairs_rows)
        row_step, columns = math.gcd(down.stride, word_rows), len(across.inputs_of(16 * mmas_m * segments))
        rows = (
            (self.rows - 1) * down.stride + (down.kernel - 1) * down.dilation // word_rows * word_rows
        ) // row_step + 1
        steps = (word_rows // row_step * columns, across.dilation), down.stride // row_step * columns
        extent = (down.before, across.before), (down.size, across.size)
        patch = PatchLayout(
            fast_divmod(rows),
            fast_divmod(columns),
            round_up(rows * columns, 8) + 4,
            row_step,
            *steps,
            down.dilation,
            down.stride,
            *extent,
        )
        slabs = ceil_div(outs, config.channels)
        grid = TileGrid(
            direct.source.shape[0] * tiles_down * tiles_across,
            fast_divmod(groups * slabs),
            fast_divmod(slabs),
            fast_divmod(tiles_across),
            fast_divmod(tiles_down),
            self.rows,
            fast_divmod(segments),
            (down.output, across.output),
            (outs, ins),
        )
        return patch, grid

    def launch(self, program: Program, problem: Convolution) -> None:
        direct = DirectProblem(_forward(problem) or problem)
        config = self.kernel_config(direct)
        patch, tiles = self.tiling(direct, config)
        (epilogue, output), weight = plan_epilogue(direct, config.run), direct.problem.weight
        group, out, *taps, channel = weight.element_strides
        filters = WeightStrides(weight.pointer, *map(Int64, (group, out, *[0, *taps][-2:], channel)))
        resident = _resident_blocks(config)
        stripes = max(1, resident * program.gpu.multiprocessors // tiles.slabs.value)
        blocks = tiles.slabs.value * ceil_div(tiles.total, ceil_div(tiles.total, stripes))
        kernel = Kernel(
            convolve_few_channels,
            config._replace(epilogue=epilogue),
            self.threads,
            resident,
        )
        shared_bytes = 4 * (config.patch_place + config.planes * patch.plane_pitch)
        arguments = direct.strided(direct.source), filters, output, patch, tiles, (direct.source.span, weight.span)
        program.launch(kernel, blocks, *arguments, shared_bytes=shared_bytes)


def _resident_blocks(config: MmaKernelConfig) -> int:
    registers = _BASE_REGISTERS + 2 * config.steps * (config.mmas_n + 1) + 4 * config.mmas_n * config.mmas_m
    return max(1, min(REGISTERS_PER_SM // (config.threads * registers), _MOST_RESIDENT_BLOCKS))


def _microseconds(
    gpu: Gpu, direct: DirectProblem, config: MmaKernelConfig, patch: PatchLayout, tiles: TileGrid
) -> float:
    each, resident = ceil_div(tiles.total * tiles.slabs.value, gpu.multiprocessors), _resident_blocks(config)
    words, warps = config.planes * patch.rows.value * patch.columns.value, config.threads // 32
    iterations = ceil_div(tiles.rows * tiles.segments.value * config.warps_n, warps)
    mmas = config.steps * config.mmas_m * config.mmas_n
    stores = 4 * config.mmas_m * config.mmas_n // config.run.vector
    segment = (
        _SEGMENT_INSTRUCTIONS
        + mmas
        + config.steps * (_STEP_INSTRUCTIONS + _FRAGMENT_LOAD_INSTRUCTIONS * config.mmas_m)
        + _STORE_INSTRUCTIONS * stores
        + _EPILOGUE_INSTRUCTIONS_PER_MMA * config.mmas_m * config.mmas_n
    )
    word_instructions = _WHOLE_WORD_INSTRUCTIONS if config.loaded_words else _SPLIT_WORD_INSTRUCTIONS
    staging = words * (_PIXEL_ADDRESS_INSTRUCTIONS / config.planes + word_instructions) / config.threads
    start = _PROLOGUE_INSTRUCTIONS + _WEIGHT_WORD_INSTRUCTIONS * config.channels * config.steps * 8 / config.threads
    tile_instructions = staging + iterations * (segment + _EXTRA_ISSUE_SLOTS_PER_MMA * mmas)
    busy = (each * tile_instructions + min(each, resident) * start) * warps / _INSTRUCTIONS_PER_CYCLE
    waiting = _START_CYCLES_PER_INSTRUCTION * start + ceil_div(each, resident) * (
        _LOAD_LATENCY_CYCLES * ceil_div(words, config.planes * config.pixels_at_once * config.threads)
        + _STAGING_CYCLES_PER_INSTRUCTION * staging
        + _SEGMENT_CYCLES_PER_INSTRUCTION * iterations * segment
    )
    scattered = sum(
        max(1, SECTOR_BYTES / (n * 2)) - 1
        for a, n in zip((direct.other, direct.source), tiles.channels, strict=True)
        if lies_along_channels(a)
    )
    moved = direct.problem.moved_bytes * (1 + scattered * (direct.channels[0] > 1))
    stores_singly = direct.axes[2].output > 8 and direct.vectors[1, config.run.along_channels] == 1
    storing = stores_singly * direct.other.size / gpu.multiprocessors * _NARROW_STORE_CYCLES
    return _LAUNCH_US + soft_max(soft_max(busy, waiting, storing) / CYCLES_PER_US, memory_us(gpu, moved))


@functools.lru_cache(64)
def options(gpu: Gpu, given: Convolution) -> list[Candidate]:
    problem = _forward(given)
    if not problem or not gpu.has(Feature.MMA_SYNC) or len(problem.window.axes) > 2 or problem.dtype.itemsize != 2:
        return []
    direct, found = DirectProblem(problem), []
    (_, down, across), (groups, outs, ins) = direct.axes, direct.channels
    if problem.image.dtype != problem.weight.dtype or ins > 64 or direct.wide or groups * outs > INT32_MAX // 2:
        return []
    if max(down.stride, across.stride, down.dilation, across.dilation) > 64 or (groups > 1 and ins * outs < 16):
        return []
    channel_sets = [
        (warps_n, mmas_n)
        for warps_n, mmas_n in [(1, 1), (1, 2), (1, 4), (2, 2), (2, 4)]
        if 4 * warps_n * mmas_n < max(outs, 5)
    ]
    rows = [n for n in (1, 2, 3, 4, 6, 7, 8, 14, 16) if n <= down.output]
    columns = [n for n in (64, 128, 256, 1024) if n == 64 or n < 2 * across.output]
    for threads, channel_set in itertools.product((128, 256), channel_sets):
        config = DirectMmaConfig(threads, *channel_set, 0, 0).kernel_config(direct)
        if config.steps * config.mmas_n > _MOST_FRAGMENTS or 8 * config.steps > threads:
            continue
        for tile in itertools.product(rows, columns):
            chosen = DirectMmaConfig(threads, *channel_set, *tile)
            patch, tiles = chosen.tiling(direct, config)
            if 4 * config.planes * patch.plane_pitch <= _PATCH_BYTES:
                found.append(Candidate(_microseconds(gpu, direct, config, patch, tiles), chosen))
    return cheapest_first(found)[:_OFFERED]
