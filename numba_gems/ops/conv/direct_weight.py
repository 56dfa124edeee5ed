"""Plans the direct kernel for the weight's gradient, which also sums the bias's."""

import functools
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from numba_gems.core.array import Array
from numba_gems.core.dtypes import DTYPES
from numba_gems.core.gpu import Gpu
from numba_gems.core.params import FastDivmod, ceil_div, fast_divmod
from numba_gems.core.program import ByName, Candidate, Kernel, Program
from numba_gems.core.window import Axis, Window
from numba_gems.ops.gemm import split_k
from numba_gems.ops.gemm.costs import pass_us
from numba_gems.ops.gemm.epilogue import Epilogue, EpilogueConfig

from . import direct_costs as costs
from .direct import crew
from .problem import Convolution, by_filters, grouped
from .spec import WEIGHT
from .sweeps import THREADS, Blocking, Sweeper, Sweeping, lies_along_channels, slots_in_a_block


class DirectWeight(NamedTuple):
    sweeping: Sweeping
    ending: EpilogueConfig
    has_image: bool  # without one, it sums the gradient alone
    period: int  # the tiles between two compensations, or 0 for none


class Slots(NamedTuple):
    """A slot's digits are its out channels, its in channels, its groups and its looped taps."""

    in_blocks: FastDivmod
    group_blocks: FastDivmod
    groups: int
    kernel: tuple[int, ...]


def _sweeper(problem: Convolution) -> Sweeper:
    """Without the pixels that no window reaches, where a NaN must not meet the zeros beyond the gradient."""
    image = problem.image
    for number, axis in enumerate(problem.window.axes, 2):
        image = image.sliced(number, 0, max(0, min(axis.size, axis.inputs_of(axis.output).stop)))
    return Sweeper(replace(problem, image=image, terms=()))


def _all_slots(sweeper: Sweeper, blocking: Blocking) -> int:
    return math.prod(sweeper.channels) // math.prod(blocking[3:]) * math.prod(sweeper.looped_taps(blocking))


def _slots(sweeper: Sweeper, sweeping: Sweeping) -> int:
    wanted = 256 // (sweeping.other.channels * sweeper.other.itemsize) if lies_along_channels(sweeper.other) else 1
    most = min(max(wanted, THREADS // sweeper.tiles(sweeping.blocking), 1), 64)
    return slots_in_a_block(_all_slots(sweeper, sweeping.blocking), most)


def _registers(sweeping: Sweeping) -> int:
    return costs.registers(
        sweeping, sweeping.taps * sweeping.mixes, math.prod(sweeping.blocking[:2]) * sweeping.other.channels
    )


def _period(blocking: Blocking, tiles: int, has_image: bool) -> int:
    """For a thread that takes so many `tiles`. Without an image it waits for memory, and can compensate often."""
    pixels, (longest, between) = blocking.rows * blocking.columns, (4096, 64) if has_image else (64, 16)
    return max(1, between // pixels) if tiles * pixels > longest else 0


def _partial_shape(problem: Convolution, count: int) -> tuple[int, ...]:
    return split_k.partial_shape(by_filters(problem.weight).shape, count)


@dataclass(frozen=True)
class DirectWeightConfig:
    blocking: Blocking
    parts: int
    algorithm = "direct"

    @property
    def kind(self) -> tuple[object, ...]:
        return self.algorithm, self.blocking[2:]

    def __str__(self) -> str:
        return f"direct {self.blocking}, {self.parts} parts"

    def launch(self, program: Program, problem: Convolution, has_image: bool = True) -> None:
        sweeper, blocking, accumulator_type = _sweeper(problem), self.blocking, problem.accumulator_type
        sweeping, epilogue = sweeper.sweeping(blocking)[0], problem.epilogue(by_filters)
        first = epilogue
        if self.parts > 1:
            partials = program.scratch(_partial_shape(problem, self.parts), DTYPES[accumulator_type])
            first = Epilogue(split_k.as_matrix(partials))
        (groups, _, ins), slots = sweeper.channels, _slots(sweeper, sweeping)
        threads = crew(sweeper, blocking, _all_slots(sweeper, blocking), slots, self.parts)
        digits = Slots(
            fast_divmod(ins // blocking.ins),
            fast_divmod(groups // blocking.groups),
            groups,
            tuple(a.kernel for a in sweeper.axes),
        )
        period = _period(blocking, ceil_div(threads.tiles, threads.stride), has_image)
        config = DirectWeight(sweeping, first.config(accumulator_type, 1), has_image, period)
        kernel = Kernel(
            ByName("conv.kernels.direct_weight", "correlate_directly"),
            config,
            THREADS,
            costs.blocks_at_once(_registers(sweeping)),
        )
        arguments = (
            *map(sweeper.strided, (sweeper.source, sweeper.other)),
            first.params(accumulator_type),
            sweeper.origins(blocking),
        )
        shared_bytes = THREADS * (sweeping.taps * sweeping.mixes | 1) * DTYPES[accumulator_type].itemsize
        program.launch(kernel, threads.slabs.value * self.parts, *arguments, threads, digits, shared_bytes=shared_bytes)
        if self.parts > 1:
            split_k.add_partials(program, partials, (0, 0), epilogue, accumulator_type)


@functools.lru_cache(64)
def options(gpu: Gpu, problem: Convolution, most_parts: int | None, workspace_limit: int) -> list[Candidate]:
    sweeper, found = _sweeper(problem), []
    part_bytes = math.prod(_partial_shape(problem, 1)) * DTYPES[problem.accumulator_type].itemsize
    for sweeping in sweeper.sweepings():
        blocking, registers, sums = sweeping.blocking, _registers(sweeping), sweeping.taps * sweeping.mixes
        if registers > costs.MOST_REGISTERS or sums * DTYPES[problem.accumulator_type].itemsize > 400:
            continue
        all_slots = _all_slots(sweeper, blocking)
        slots = _slots(sweeper, sweeping)
        resident = costs.blocks_at_once(registers)
        slabs = ceil_div(all_slots, slots)
        stripes = ceil_div(sweeper.tiles(blocking), THREADS // slots)
        capacity = resident * gpu.multiprocessors

        def rounds(count: int, slabs: int = slabs, stripes: int = stripes, capacity: int = capacity) -> float:
            """In tiles; adding up a block's sums costs about two."""
            return ceil_div(slabs * count, capacity) * (ceil_div(stripes, count) + 2)

        most = min(stripes, most_parts or stripes, workspace_limit // part_bytes)
        count = min((max(1, min(most, waves * capacity // slabs)) for waves in (1, 2, 3, 4)), key=rounds)
        time = costs.microseconds(gpu, sweeper, sweeping, all_slots, 1, resident, 0)
        time *= max(1, rounds(count) / (ceil_div(slabs * stripes, capacity) + 2)) ** 0.7
        time += pass_us(gpu, count * part_bytes) * (count > 1)
        found.append(Candidate(time, DirectWeightConfig(blocking, count), count * part_bytes * (count > 1)))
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
