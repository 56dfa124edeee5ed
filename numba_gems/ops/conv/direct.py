"""Plans the direct kernel for the forward pass and the data gradient."""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

from numba_gems.core.dtypes import DTYPES
from numba_gems.core.gpu import Gpu
from numba_gems.core.matrix import IndexMap, index_map, merged
from numba_gems.core.params import FastDivmod, ceil_div, fast_divmod
from numba_gems.core.program import ByName, Candidate, Kernel, Program
from numba_gems.ops.gemm.epilogue import EpilogueConfig, EpilogueParams, epilogue_config, epilogue_params

from . import direct_costs as costs
from .problem import Convolution, with_channels_exchanged
from .sweeps import (
    THREADS,
    Access,
    Blocking,
    Sweeper,
    Sweeping,
    lies_along_channels,
    most_in_a_vector,
    slots_in_a_block,
    ungrouped,
)

_WEIGHT_BYTES = 32768  # of shared memory
_LONGEST_SUM = 4096  # without compensation, which takes a second set of registers


class Filters(NamedTuple):
    """The weights, and how a block keeps those of its slots in shared memory, `round_steps` of them at a time."""

    data: object
    slots: IndexMap
    steps: IndexMap
    within: tuple[int, ...]  # the steps of an unrolled row and column, of a group, an out channel and an in channel
    step_count: int
    round_steps: int
    round_size: FastDivmod
    pitch: int


class Crew(NamedTuple):
    """A slot is one thread's set of channels. A block takes a slab of slots, with `lanes` threads on each."""

    slabs: FastDivmod
    slots: int
    lanes: int
    inner: FastDivmod  # of these two, the one along which neighbouring threads lie
    all_slots: int
    slots_in_group: FastDivmod
    group_ins: int
    tiles: int
    stride: int  # between the tiles of one thread


class Direct(NamedTuple):
    sweeping: Sweeping
    ending: EpilogueConfig
    compensates: bool


def _slots_and_steps(sweeper: Sweeper, blocking: Blocking) -> tuple[int, int]:
    groups, outs, ins = sweeper.channels
    return groups // blocking.groups * (outs // blocking.outs), ins // blocking.ins * math.prod(
        sweeper.looped_taps(blocking)
    )


def _compensates(sweeper: Sweeper) -> bool:
    problem = sweeper.problem
    return problem.accumulator_type == "float32" and sweeper.channels[2] * problem.window.taps > _LONGEST_SUM


def _registers(sweeper: Sweeper, sweeping: Sweeping) -> int:
    sums = math.prod(sweeping.blocking[:2]) * sweeping.other.channels
    return costs.registers(sweeping, sums * (1 + _compensates(sweeper)), sweeping.mixes)


def crew(sweeper: Sweeper, blocking: Blocking, all_slots: int, slots: int, stripes: int) -> Crew:
    lanes, inner = THREADS // slots, slots if lies_along_channels(sweeper.other) else THREADS // slots
    slabs, per_group = fast_divmod(ceil_div(all_slots, slots)), fast_divmod(sweeper.channels[1] // blocking.outs)
    counts = map(sweeper.number, (sweeper.tiles(blocking), stripes * lanes))
    return Crew(slabs, slots, lanes, fast_divmod(inner), all_slots, per_group, sweeper.channels[2], *counts)


def way_out(sweeper: Sweeper, access: Access) -> tuple[EpilogueConfig, EpilogueParams]:
    problem, reads, views = sweeper.problem, [], []
    for term, scale in ((ungrouped(term), scale) for term, scale in problem.terms):
        fits = most_in_a_vector(term, access.along_channels) >= access.vector
        reads.append("bias" if not any(term.element_strides[2:]) else "vector" if fits else "scalars")
        views.append((sweeper.strided(term), scale))
    output = epilogue_params(
        problem.accumulator_type, sweeper.strided(sweeper.other), (0, 0), problem.alpha, views, problem.activation
    )
    return epilogue_config(problem.accumulator_type, access.vector, tuple(reads), problem.activation), output


@dataclass(frozen=True)
class DirectConfig:
    blocking: Blocking
    algorithm = "direct"

    @property
    def kind(self) -> tuple[object, ...]:
        return self.algorithm, self.blocking[2:]

    def __str__(self) -> str:
        return f"direct {self.blocking}"

    def _filters(self, sweeper: Sweeper, sweeping: Sweeping, slots: int) -> Filters:
        blocking, (groups, outs, ins), weight = self.blocking, sweeper.channels, sweeper.problem.weight
        weight = with_channels_exchanged(weight) if sweeper.transposed else weight
        weight = weight.viewed_as("uint8") if weight.dtype.kind == "b" else weight
        group_step, out_step, *tap_steps, in_step = weight.element_strides
        tap_steps = [0] * (3 - len(tap_steps)) + tap_steps
        of_slot = (
            (groups // blocking.groups, group_step * blocking.groups),
            (outs // blocking.outs, out_step * blocking.outs),
        )
        of_step = (
            (ins // blocking.ins, in_step * blocking.ins),
            *zip(sweeper.looped_taps(blocking), tap_steps, strict=True),
        )
        count, size = _slots_and_steps(sweeper, blocking)[1], sweeping.taps * sweeping.mixes
        round_steps = max(1, min(count, _WEIGHT_BYTES // (slots * size * DTYPES[sweeping.accumulator_type].itemsize)))
        vector = math.gcd(sweeping.mixes, 4)
        pitch = (round_steps * size // vector | 1) * vector  # so that slots begin on different banks
        within = index_map(tuple((1, step) for step in (in_step, out_step, group_step, *tap_steps[:0:-1]))).steps
        return Filters(
            weight.address,
            index_map(merged(of_slot)),
            index_map(merged(of_step)),
            within,
            count,
            round_steps,
            fast_divmod(round_steps * size),
            pitch,
        )

    def launch(self, program: Program, problem: Convolution) -> None:
        sweeper, blocking = Sweeper(problem), self.blocking
        sweeping = sweeper.sweeping(blocking)[0]
        (all_slots, steps) = _slots_and_steps(sweeper, blocking)
        tiles = sweeper.tiles(blocking)
        weights, itemsize = sweeping.taps * sweeping.mixes, DTYPES[sweeping.accumulator_type].itemsize
        # Enough slots for a warp to fill cache lines, or for the threads that the tiles would leave idle.
        wanted = (256 if sweeper.channels[0] > 1 else 64) // (sweeping.other.channels * sweeper.other.itemsize)
        most = max(wanted if sweeping.other.along_channels else 1, THREADS // tiles, 1)
        slots = slots_in_a_block(all_slots, max(1, min(most, 64, _WEIGHT_BYTES // (steps * weights * itemsize))))
        slabs = ceil_div(all_slots, slots)
        resident = costs.blocks_at_once(_registers(sweeper, sweeping))
        stripes = ceil_div(tiles, THREADS // slots)

        # A block takes enough tiles to pay for staging its weights.
        turns = 1 + ceil_div(300 * slots * weights // THREADS, sweeping.multiplications)
        capacity = resident * program.gpu.multiprocessors
        if slabs * stripes < 4 * capacity * turns:
            turns = ceil_div(stripes, max(1, capacity // slabs)) if turns > 2 else 1
        stripes = ceil_div(stripes, turns)

        filters, (ending, output) = self._filters(sweeper, sweeping, slots), way_out(sweeper, sweeping.other)
        arguments = (
            sweeper.strided(sweeper.source),
            filters,
            output,
            sweeper.origins(blocking),
            crew(sweeper, blocking, all_slots, slots, stripes),
            (sweeper.source.span, problem.weight.span),
        )
        config = Direct(sweeping, ending, _compensates(sweeper))
        kernel = Kernel(ByName("conv.kernels.direct", "convolve_directly"), config, THREADS, resident)
        program.launch(kernel, slabs * stripes, *arguments, shared_bytes=slots * filters.pitch * itemsize)


@functools.lru_cache(64)
def options(gpu: Gpu, problem: Convolution, most_parts: int | None, workspace_limit: int) -> list[Candidate]:
    sweeper, found = Sweeper(problem), []
    for sweeping in sweeper.sweepings():
        if (registers := _registers(sweeper, sweeping)) <= costs.MOST_REGISTERS:
            slots, steps = _slots_and_steps(sweeper, sweeping.blocking)
            weights = sweeping.taps * sweeping.mixes / math.gcd(sweeping.mixes, 4)
            time = costs.microseconds(gpu, sweeper, sweeping, slots, steps, costs.blocks_at_once(registers), weights)
            time = 1.25 * time - 0.9  # onto the scale of the products' estimates
            found.append(Candidate(time, DirectConfig(sweeping.blocking)))
    return costs.best_few(found)
