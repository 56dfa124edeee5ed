"""Plans direct convolution of a few 16-bit channels on the tensor cores.

A block keeps a patch of the image in shared memory as words of two elements: two channels of a pixel or, where
the channels are odd, one channel at two rows of the filter. A filter is then a list of offsets into the patch.
"""

import functools
import itertools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from numba_gems.core.gpu import Feature, Gpu
from numba_gems.core.params import INT32_MAX, FastDivmod, Int64, ceil_div, fast_divmod, round_up
from numba_gems.core.program import ByName, Candidate, Kernel, Program
from numba_gems.ops.gemm.costs import CYCLES_PER_US, memory_us, soft_max
from numba_gems.ops.gemm.epilogue import EpilogueConfig

from . import phases
from .direct import way_out
from .problem import Convolution
from .spec import IMAGE, WEIGHT
from .sweeps import Access, Sweeper, lies_along_channels, most_in_a_vector

_MOST_FRAGMENTS = 52  # of the weights, which stay in registers
_PATCH_BYTES = 40960
_OFFERED = 12


class FewChannels(NamedTuple):
    dtype: str
    threads: int
    teams: int  # of warps, each with its own out channels
    widths: int  # a warp's out channels, in eights
    heights: int  # the pixels of a warp's segment, in sixteens
    kernel: tuple[int, int]
    planes: int
    pairs_rows: bool
    loaded_words: int  # in one vector; 0 where their halves lie apart
    stride: int  # along a row
    run: Access  # the neighbouring pixels that a lane stores, with all its channels
    ending: EpilogueConfig

    @property
    def whole_words(self) -> int:
        """Those of a filter in which both halves count. They come first."""
        return self.planes * self.kernel[1] * (self.kernel[0] // 2 if self.pairs_rows else self.kernel[0])

    @property
    def words(self) -> int:
        return self.planes * self.kernel[1] * ceil_div(self.kernel[0], 1 + self.pairs_rows)

    @property
    def steps(self) -> int:
        return ceil_div(self.words, 8)

    @property
    def pixels_at_once(self) -> int:
        """That a thread has in flight as it stages a patch."""
        return max(1, min(12 // self.planes, 4))

    @property
    def channels(self) -> int:
        return 8 * self.widths * self.teams

    @property
    def pitch(self) -> int:
        """Of a filter in shared memory, which holds the offsets, then the filters, then the patch."""
        return 8 * self.steps + 4

    @property
    def patch_place(self) -> int:
        return (1 + self.channels) * self.pitch


class Patch(NamedTuple):
    """A patch has only every `row_step`-th row of the image, where no window needs the others."""

    rows: FastDivmod
    columns: FastDivmod
    plane_pitch: int
    row_step: int
    tap_steps: tuple[int, int]  # in words, for a word's row and for a column of the filter
    window_step: int  # in words, from one row of windows to the next
    dilation: int
    stride: int
    before: tuple[int, int]
    size: tuple[int, int]


class Tiles(NamedTuple):
    total: int
    slabs: FastDivmod  # of out channels, in all groups
    slabs_in_group: FastDivmod
    across: FastDivmod
    down: FastDivmod
    rows: int
    segments: FastDivmod  # in a row
    output: tuple[int, int]
    channels: tuple[int, int]  # of a group: out and in


def _forward(problem: Convolution) -> Convolution | None:
    if problem.computes != IMAGE:
        return None if problem.computes == WEIGHT else problem
    return next(phases.forward_passes(problem)) if all(axis.stride == 1 for axis in problem.window.axes) else None


@dataclass(frozen=True)
class FewChannelsConfig:
    threads: int
    teams: int
    widths: int
    rows: int
    most_columns: int
    algorithm = "direct"

    @property
    def kind(self) -> tuple[object, ...]:
        return self.algorithm, self.threads, self.teams, self.widths

    def __str__(self) -> str:
        channels = f"channels {self.teams}x{8 * self.widths}"
        return f"direct mma {self.rows}x{self.most_columns}, {channels}, {self.threads} threads"

    def shaped(self, sweeper: Sweeper) -> tuple[FewChannels, Patch, Tiles]:
        (_, down, across) = sweeper.axes
        (groups, outs, ins) = sweeper.channels
        image, result = sweeper.source, sweeper.other
        along, pairs_rows = lies_along_channels(result), ins % 2 == 1
        most = most_in_a_vector(result, along)
        heights = max(4 // self.widths, 2 if not along and most >= 4 else 1)
        while heights > 1 and round_up(across.output, 16 * heights) > 1.1 * round_up(across.output, 16):
            heights //= 2
        vector = math.gcd(most, 2 * self.widths, outs) if along else math.gcd(most, 2 * heights, 4)
        run = Access(1 if along else vector, 2 * self.widths, along, vector)
        words = (
            (down.kernel, across.kernel),
            ins if pairs_rows else ins // 2,
            pairs_rows,
            math.gcd(most_in_a_vector(image, True), ins) // 2,
        )
        ending = EpilogueConfig("", 0, (), None)  # the estimates need none
        config = FewChannels(
            image.dtype.name, self.threads, self.teams, self.widths, heights, *words, across.stride, run, ending
        )

        tiles_across, tiles_down = ceil_div(across.output, self.most_columns), ceil_div(down.output, self.rows)
        segments, word_rows = ceil_div(across.output, 16 * heights * tiles_across), down.dilation * (1 + pairs_rows)
        row_step, columns = math.gcd(down.stride, word_rows), len(across.inputs_of(16 * heights * segments))
        rows = (
            (self.rows - 1) * down.stride + (down.kernel - 1) * down.dilation // word_rows * word_rows
        ) // row_step + 1
        steps = (word_rows // row_step * columns, across.dilation), down.stride // row_step * columns
        extent = (down.before, across.before), (down.size, across.size)
        patch = Patch(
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
        counts = map(fast_divmod, (groups * slabs, slabs, tiles_across, tiles_down))
        rest: Any = (*counts, self.rows, fast_divmod(segments), (down.output, across.output), (outs, ins))
        return config, patch, Tiles(image.shape[0] * tiles_down * tiles_across, *rest)

    def launch(self, program: Program, problem: Convolution) -> None:
        sweeper = Sweeper(_forward(problem) or problem)
        config, patch, tiles = self.shaped(sweeper)
        (ending, output), weight = way_out(sweeper, config.run), sweeper.problem.weight
        group, out, *taps, channel = weight.element_strides
        filters = weight.address, *map(Int64, (group, out, *[0, *taps][-2:], channel))
        resident = _blocks_at_once(config)
        stripes = max(1, resident * program.gpu.multiprocessors // tiles.slabs.value)
        blocks = tiles.slabs.value * ceil_div(tiles.total, ceil_div(tiles.total, stripes))
        kernel = Kernel(
            ByName("conv.kernels.direct_mma", "convolve_few_channels"),
            config._replace(ending=ending),
            self.threads,
            resident,
        )
        shared_bytes = 4 * (config.patch_place + config.planes * patch.plane_pitch)
        arguments = sweeper.strided(sweeper.source), filters, output, patch, tiles, (sweeper.source.span, weight.span)
        program.launch(kernel, blocks, *arguments, shared_bytes=shared_bytes)


def _blocks_at_once(config: FewChannels) -> int:
    registers = 72 + 2 * config.steps * (config.widths + 1) + 4 * config.widths * config.heights
    return max(1, min(65536 // (config.threads * registers), 4))


def _microseconds(gpu: Gpu, sweeper: Sweeper, config: FewChannels, patch: Patch, tiles: Tiles) -> float:
    each, resident = ceil_div(tiles.total * tiles.slabs.value, gpu.multiprocessors), _blocks_at_once(config)
    words, warps = config.planes * patch.rows.value * patch.columns.value, config.threads // 32
    turns = ceil_div(tiles.rows * tiles.segments.value * config.teams, warps)
    products = config.steps * config.heights * config.widths
    stores = 4 * config.heights * config.widths // config.run.vector
    segment = 30 + products + config.steps * (2 + 5 * config.heights) + 8 * stores + 6 * config.heights * config.widths
    staging = words * (20 / config.planes + (4 if config.loaded_words else 10)) / config.threads
    start = 150 + 7 * config.channels * config.steps * 8 / config.threads
    busy = (each * (staging + turns * (segment + 3 * products)) + min(each, resident) * start) * warps / 3.3
    waiting = 2 * start + ceil_div(each, resident) * (
        600 * ceil_div(words, config.planes * config.pixels_at_once * config.threads)
        + 2 * staging
        + 2.5 * turns * segment
    )
    scattered = sum(
        max(1, 32 / (n * 2)) - 1
        for a, n in zip((sweeper.other, sweeper.source), tiles.channels, strict=True)
        if lies_along_channels(a)
    )
    moved = sweeper.problem.moved_bytes * (1 + scattered * (sweeper.channels[0] > 1))
    stores_singly = sweeper.axes[2].output > 8 and most_in_a_vector(sweeper.other, config.run.along_channels) == 1
    time = soft_max(1.5 * soft_max(busy, waiting) / CYCLES_PER_US, memory_us(gpu, moved))
    return 1.3 + time * (1.05 + stores_singly * min(1, 3 / config.steps))


@functools.lru_cache(64)
def options(gpu: Gpu, given: Convolution) -> list[Candidate]:
    problem = _forward(given)
    if not problem or not gpu.has(Feature.MMA_SYNC) or len(problem.window.axes) > 2 or problem.dtype.itemsize != 2:
        return []
    sweeper, found = Sweeper(problem), []
    (_, down, across), (groups, outs, ins) = sweeper.axes, sweeper.channels
    if problem.image.dtype != problem.weight.dtype or ins > 64 or sweeper.wide or groups * outs > INT32_MAX // 2:
        return []
    if max(down.stride, across.stride, down.dilation, across.dilation) > 64 or (groups > 1 and ins * outs < 16):
        return []
    channel_sets = [
        (teams, widths)
        for teams, widths in [(1, 1), (1, 2), (1, 4), (2, 2), (2, 4)]
        if 4 * teams * widths < max(outs, 5)
    ]
    rows = [n for n in (1, 2, 3, 4, 6, 7, 8, 14, 16) if n <= down.output]
    columns = [n for n in (64, 128, 256, 1024) if n == 64 or n < 2 * across.output]
    for threads, channel_set, *tile in itertools.product((128, 256), channel_sets, rows, columns):
        chosen = FewChannelsConfig(threads, *channel_set, *tile)
        config, patch, tiles = chosen.shaped(sweeper)
        fits = config.steps * config.widths <= _MOST_FRAGMENTS and 8 * config.steps <= threads
        if fits and 4 * config.planes * patch.plane_pitch <= _PATCH_BYTES:
            found.append(Candidate(_microseconds(gpu, sweeper, config, patch, tiles), chosen))
    return sorted(found, key=lambda option: option.microseconds)[:_OFFERED]
