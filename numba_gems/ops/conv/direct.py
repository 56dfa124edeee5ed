"""Plans the direct kernel for fprop and dgrad."""

import functools
import math
from dataclasses import dataclass

from numba_gems.core.dtypes import DTYPES
from numba_gems.core.gpu import Gpu
from numba_gems.core.images import Strided
from numba_gems.core.matrix import index_map, merged
from numba_gems.core.params import ceil_div, fast_divmod
from numba_gems.core.program import Candidate, Kernel, Program
from numba_gems.ops.gemm.epilogue import epilogue_config, epilogue_params
from numba_gems.ops.gemm.kernels.epilogue import EpilogueConfig, EpilogueParams

from . import direct_costs as costs
from .direct_problem import DirectProblem, lies_along_channels, most_in_a_vector, slots_in_a_block, ungrouped
from .kernels.direct import DirectKernelConfig, StagedWeights, convolve_directly
from .kernels.direct_tile import THREADS, DirectThreadMap, DirectTile, RowAccess, TileShape
from .problem import Convolution, with_channels_exchanged

_WEIGHT_BYTES = 32768  # of shared memory
_LONGEST_SUM = 4096  # without compensation, which takes a second set of registers
_MULTIPLICATIONS_PER_STAGED_WEIGHT = 300  # that a thread does before staging has paid for itself


def _slots_and_steps(direct: DirectProblem, shape: TileShape) -> tuple[int, int]:
    groups, outs, ins = direct.channels
    return groups // shape.groups * (outs // shape.outs), ins // shape.ins * math.prod(direct.looped_taps(shape))


def _compensates(direct: DirectProblem) -> bool:
    problem = direct.problem
    return problem.accumulator_type == "float32" and direct.channels[2] * problem.window.taps > _LONGEST_SUM


def _registers(direct: DirectProblem, tile: DirectTile) -> int:
    sums = math.prod(tile.shape[:2]) * tile.other.channels
    return costs.registers(tile, sums * (1 + _compensates(direct)), tile.weights_per_tap)


def _blocks(gpu: Gpu, direct: DirectProblem, tile: DirectTile) -> costs.Blocks:
    (all_slots, steps), tiles = _slots_and_steps(direct, tile.shape), direct.tiles(tile.shape)
    weights = tile.taps * tile.weights_per_tap
    slot_bytes = steps * weights * DTYPES[tile.accumulator_type].itemsize
    # Enough slots for a warp to fill cache lines, or for the threads that the tiles would leave idle.
    wanted = (256 if direct.channels[0] > 1 else 64) // (tile.other.channels * direct.other.itemsize)
    most = max(wanted if tile.other.along_channels else 1, THREADS // tiles, 1)
    slots = slots_in_a_block(all_slots, max(1, min(most, 64, _WEIGHT_BYTES // slot_bytes)))
    slabs, stripes = ceil_div(all_slots, slots), ceil_div(tiles, THREADS // slots)
    resident = costs.resident_blocks(_registers(direct, tile))

    # A block takes enough tiles to pay for staging its weights.
    each = 1 + ceil_div(_MULTIPLICATIONS_PER_STAGED_WEIGHT * slots * weights // THREADS, tile.multiplications)
    capacity = resident * gpu.multiprocessors
    if slabs * stripes < 4 * capacity * each:
        each = ceil_div(stripes, max(1, capacity // slabs)) if each > 2 else 1
    staged = slots * steps * weights / THREADS * (each if slot_bytes > _WEIGHT_BYTES else 1)
    return costs.Blocks(slabs * ceil_div(stripes, each), resident, slots, each, steps, staged)


def thread_map(direct: DirectProblem, shape: TileShape, all_slots: int, slots: int, stripes: int) -> DirectThreadMap:
    lanes, inner = THREADS // slots, slots if lies_along_channels(direct.other) else THREADS // slots
    slabs, per_group = fast_divmod(ceil_div(all_slots, slots)), fast_divmod(direct.channels[1] // shape.outs)
    counts = map(direct.number, (direct.tiles(shape), stripes * lanes))
    return DirectThreadMap(slabs, slots, lanes, fast_divmod(inner), all_slots, per_group, direct.channels[2], *counts)


def plan_epilogue(direct: DirectProblem, access: RowAccess) -> tuple[EpilogueConfig, EpilogueParams[Strided]]:
    problem, reads, views = direct.problem, [], []
    for term, scale in ((ungrouped(term), scale) for term, scale in problem.terms):
        fits = most_in_a_vector(term, access.along_channels) >= access.vector
        fits &= lies_along_channels(term) or not access.along_channels
        reads.append("bias" if not any(term.element_strides[2:]) else "vector" if fits else "scalars")
        views.append((direct.strided(term), scale))
    output = epilogue_params(
        problem.accumulator_type, direct.strided(direct.other), (0, 0), problem.alpha, views, problem.activation
    )
    return epilogue_config(problem.accumulator_type, access.vector, tuple(reads), problem.activation), output


@dataclass(frozen=True)
class DirectConfig:
    shape: TileShape
    algorithm = "direct"

    @property
    def kind(self) -> tuple[object, ...]:
        return self.algorithm, self.shape[2:]

    def __str__(self) -> str:
        return f"direct {self.shape}"

    def _filters(self, direct: DirectProblem, tile: DirectTile, slots: int) -> StagedWeights:
        shape, (groups, outs, ins), weight = self.shape, direct.channels, direct.problem.weight
        weight = (with_channels_exchanged(weight) if direct.transposed else weight).as_numbers()
        group_step, out_step, *tap_steps, in_step = weight.element_strides
        tap_steps = [0] * (3 - len(tap_steps)) + tap_steps
        of_slot = (
            (groups // shape.groups, group_step * shape.groups),
            (outs // shape.outs, out_step * shape.outs),
        )
        of_step = (
            (ins // shape.ins, in_step * shape.ins),
            *zip(direct.looped_taps(shape), tap_steps, strict=True),
        )
        count, size = _slots_and_steps(direct, shape)[1], tile.taps * tile.weights_per_tap
        round_steps = max(1, min(count, _WEIGHT_BYTES // (slots * size * DTYPES[tile.accumulator_type].itemsize)))
        vector = math.gcd(tile.weights_per_tap, 4)
        pitch = (round_steps * size // vector | 1) * vector  # so that slots begin on different banks
        within = index_map(tuple((1, step) for step in (in_step, out_step, group_step, *tap_steps[:0:-1]))).steps
        return StagedWeights(
            weight.pointer,
            index_map(merged(of_slot)),
            index_map(merged(of_step)),
            within,
            count,
            round_steps,
            fast_divmod(round_steps * size),
            pitch,
        )

    def launch(self, program: Program, problem: Convolution) -> None:
        direct, shape = DirectProblem(problem), self.shape
        tile = direct.tile(shape)[0]
        blocks, all_slots = _blocks(program.gpu, direct, tile), _slots_and_steps(direct, shape)[0]
        slots, itemsize = blocks.slots, DTYPES[tile.accumulator_type].itemsize
        filters, (epilogue, output) = self._filters(direct, tile, slots), plan_epilogue(direct, tile.other)
        arguments = (
            direct.strided(direct.source),
            filters,
            output,
            direct.origins(shape),
            thread_map(direct, shape, all_slots, slots, blocks.total // ceil_div(all_slots, slots)),
            (direct.source.span, problem.weight.span),
        )
        config = DirectKernelConfig(tile, epilogue, _compensates(direct))
        kernel = Kernel(convolve_directly, config, THREADS, blocks.resident)
        program.launch(kernel, blocks.total, *arguments, shared_bytes=slots * filters.pitch * itemsize)


@functools.lru_cache(64)
def options(gpu: Gpu, problem: Convolution, most_parts: int | None, workspace_limit: int) -> list[Candidate]:
    direct, found = DirectProblem(problem), []
    for tile in direct.direct_tiles():
        if _registers(direct, tile) <= costs.MOST_REGISTERS:
            time = costs.microseconds(gpu, direct, tile, _blocks(gpu, direct, tile))
            found.append(Candidate(time, DirectConfig(tile.shape)))
    return costs.best_few(found)
