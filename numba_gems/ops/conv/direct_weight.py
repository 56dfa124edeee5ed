"""Plans the direct kernel for the weight's gradient, which also sums the bias's."""

import functools
import math
from dataclasses import dataclass, replace

from numba_gems.core.array import Array
from numba_gems.core.dtypes import DTYPES
from numba_gems.core.gpu import Gpu
from numba_gems.core.params import ceil_div, fast_divmod
from numba_gems.core.program import Candidate, Kernel, Program
from numba_gems.core.window import Axis, Window
from numba_gems.ops.gemm import split_k
from numba_gems.ops.gemm.costs import pass_us
from numba_gems.ops.gemm.epilogue import Epilogue

from . import direct_costs as costs
from .direct import thread_map
from .direct_problem import DirectProblem, lies_along_channels, slots_in_a_block
from .kernels.direct_tile import THREADS, DirectTile, TileShape
from .kernels.direct_weight import SlotDigits, WgradKernelConfig, correlate_directly
from .problem import Convolution, by_filters, grouped
from .spec import WEIGHT

_BLOCK_REDUCTION_TILES = 2  # adding up a block's sums takes as long as so many tiles
_FEW_STRIPES = 4  # which one block may finish sooner than a second launch could add their parts
_MOST_ACCUMULATOR_BYTES = 400  # of a thread


def _direct_problem(problem: Convolution) -> DirectProblem:
    """Drops the pixels that no window reaches, where a NaN must not meet the zeros beyond the gradient."""
    image = problem.image
    for number, axis in enumerate(problem.window.axes, 2):
        image = image.sliced(number, 0, max(0, min(axis.size, axis.inputs_of(axis.output).stop)))
    return DirectProblem(replace(problem, image=image, terms=()))


def _all_slots(direct: DirectProblem, shape: TileShape) -> int:
    return math.prod(direct.channels) // math.prod(shape[3:]) * math.prod(direct.looped_taps(shape))


def _slots(direct: DirectProblem, tile: DirectTile) -> int:
    wanted = 256 // (tile.other.channels * direct.other.itemsize) if lies_along_channels(direct.other) else 1
    most = min(max(wanted, THREADS // direct.tiles(tile.shape), 1), 64)
    return slots_in_a_block(_all_slots(direct, tile.shape), most)


def _registers(tile: DirectTile) -> int:
    return costs.registers(tile, tile.taps * tile.weights_per_tap, math.prod(tile.shape[:2]) * tile.other.channels)


def _period(shape: TileShape, tiles: int, has_image: bool) -> int:
    """The tiles between compensations. A thread without an image waits for memory, and can compensate often."""
    pixels, (longest, between) = shape.rows * shape.columns, (4096, 64) if has_image else (64, 16)
    return max(1, between // pixels) if tiles * pixels > longest else 0


def _partial_shape(problem: Convolution, count: int) -> tuple[int, ...]:
    return split_k.partial_shape(by_filters(problem.weight).shape, count)


@dataclass(frozen=True)
class DirectWeightConfig:
    shape: TileShape
    parts: int
    algorithm = "direct"

    @property
    def kind(self) -> tuple[object, ...]:
        return self.algorithm, self.shape[2:]

    def __str__(self) -> str:
        return f"direct {self.shape}, {self.parts} parts"

    def launch(self, program: Program, problem: Convolution, has_image: bool = True) -> None:
        direct, shape, accumulator_type = _direct_problem(problem), self.shape, problem.accumulator_type
        tile, epilogue = direct.tile(shape)[0], problem.epilogue(by_filters)
        first = epilogue
        if self.parts > 1:
            partials = program.scratch(_partial_shape(problem, self.parts), DTYPES[accumulator_type])
            first = Epilogue(split_k.as_matrix(partials))
        (groups, _, ins), slots = direct.channels, _slots(direct, tile)
        threads = thread_map(direct, shape, _all_slots(direct, shape), slots, self.parts)
        digits = SlotDigits(
            fast_divmod(ins // shape.ins),
            fast_divmod(groups // shape.groups),
            groups,
            tuple(a.kernel for a in direct.axes),
        )
        period = _period(shape, ceil_div(threads.tiles, threads.stride), has_image)
        config = WgradKernelConfig(tile, first.config(accumulator_type, 1), has_image, period)
        kernel = Kernel(
            correlate_directly,
            config,
            THREADS,
            costs.resident_blocks(_registers(tile)),
        )
        arguments = (
            *map(direct.strided, (direct.source, direct.other)),
            first.params(accumulator_type),
            direct.origins(shape),
        )
        shared_bytes = THREADS * (tile.taps * tile.weights_per_tap | 1) * DTYPES[accumulator_type].itemsize
        program.launch(kernel, threads.slabs.value * self.parts, *arguments, threads, digits, shared_bytes=shared_bytes)
        if self.parts > 1:
            split_k.add_partials(program, partials, (0, 0), epilogue, accumulator_type)


@functools.lru_cache(64)
def options(gpu: Gpu, problem: Convolution, most_parts: int | None, workspace_limit: int) -> list[Candidate]:
    direct, found = _direct_problem(problem), []
    part_bytes = math.prod(_partial_shape(problem, 1)) * DTYPES[problem.accumulator_type].itemsize
    for tile in direct.direct_tiles():
        shape, registers, sums = tile.shape, _registers(tile), tile.taps * tile.weights_per_tap
        if (
            registers > costs.MOST_REGISTERS
            or sums * DTYPES[problem.accumulator_type].itemsize > _MOST_ACCUMULATOR_BYTES
        ):
            continue
        all_slots = _all_slots(direct, shape)
        slots = _slots(direct, tile)
        resident = costs.resident_blocks(registers)
        slabs = ceil_div(all_slots, slots)
        stripes = ceil_div(direct.tiles(shape), THREADS // slots)
        capacity = resident * gpu.multiprocessors

        def rounds(count: int, slabs: int = slabs, stripes: int = stripes, capacity: int = capacity) -> float:
            """The time of `count` split-K parts, in tiles."""
            return ceil_div(slabs * count, capacity) * (ceil_div(stripes, count) + _BLOCK_REDUCTION_TILES)

        most = min(stripes, most_parts or stripes, workspace_limit // part_bytes)
        count = min((max(1, min(most, waves * capacity // slabs)) for waves in (1, 2, 3, 4)), key=rounds)
        for parts in {count, 1 if stripes <= _FEW_STRIPES else count}:
            blocks = costs.Blocks(slabs * parts, resident, slots, ceil_div(stripes, parts))
            time = costs.microseconds(gpu, direct, tile, blocks) + pass_us(gpu, parts * part_bytes) * (parts > 1)
            found.append(Candidate(time, DirectWeightConfig(shape, parts), parts * part_bytes * (parts > 1)))
    return costs.best_few(found)


def sum_channels(program: Program, image: Array, result: Array, workspace_limit: int) -> None:
    """The sum of each channel of a standard image is the gradient of a 1x1 depthwise filter over ones."""
    channels, image = image.shape[1], image.merged(2)
    if channels == 0:
        return
    weight = result
    for _ in image.shape[1:]:
        weight = weight.with_axis(1)
    window, pixels = Window(tuple(Axis(n, output=n) for n in image.shape[2:])), grouped(image, 0, channels)
    problem = Convolution(pixels, grouped(weight, WEIGHT, channels), pixels, WEIGHT, window, image.dtype)
    program.algorithm = "direct"
    if image.size == 0:
        split_k.finish_zeros(program, problem.epilogue(by_filters), problem.accumulator_type)
    else:
        options(program.gpu, problem, None, workspace_limit)[0].config.launch(program, problem, has_image=False)
