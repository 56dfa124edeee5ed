"""Plans the filter kernel, for long filters on few channels and for depthwise ones."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from numba_gems.core.array import dense_strides
from numba_gems.core.boundary import Boundary, Mode
from numba_gems.core.dtypes import DTYPES
from numba_gems.core.gpu import RESERVED_SHARED_BYTES, Gpu
from numba_gems.core.params import INT32_MAX, balanced, ceil_div, fast_divmod, number, round_up
from numba_gems.core.program import Candidate, Kernel, Program, cheapest_first
from numba_gems.ops.gemm import split_k
from numba_gems.ops.gemm.costs import pass_us
from numba_gems.ops.gemm.epilogue import epilogue_config, epilogue_params
from numba_gems.ops.gemm.options import Activation

from . import filter_costs as costs
from .filter_costs import BlockShape
from .filter_problem import FilterProblem, PhasedAxis
from .kernels.filter import FilterGrid, FilterKernelConfig, FilterTiles, filter_planes
from .kernels.filter_tiles import THREADS, Edges
from .problem import Convolution, by_filters, by_pixels
from .spec import WEIGHT

_FEWEST_TAPS = 12  # below these, the kernels that unroll the whole filter are faster
_MOST_CHANNEL_PAIRS = 64  # in a group; the kernel loads its input again for each
_WIDTHS = {4: (8, 12, 16, 20), 8: (8, 12)}  # by the accumulator's size
_RESIDENT_BLOCKS = 3, 5  # that share a multiprocessor's shared memory
_MOST_CHUNK_ROWS = 32
_MOST_CHUNK_COLUMNS = 1024
_MOST_OVERHANG = 4096  # positions of a tile and its chunk beyond the end of a phase
_OFFERED = 8


class ScipyRules(NamedTuple):
    """Where SciPy's filters differ from a convolution. They also truncate an integer result."""

    mode: Mode
    cval: float
    skips_zeros: bool

    def edges(self, filtering: FilterProblem) -> Edges:
        cval = number(filtering.problem.accumulator_type, self.cval)
        return Edges(tuple(Boundary.of(axis.size, self.mode) for axis in filtering.axes), cval)


@dataclass(frozen=True)
class FilterConfig:
    sliding: int
    block: BlockShape
    splits: int  # split-K parts that pass through the workspace
    algorithm = "direct"

    @property
    def kind(self) -> tuple[object, ...]:
        return self.algorithm, "filter", self.block.width

    def __str__(self) -> str:
        return f"direct filter along {'zyx'[self.sliding]}, {self.block}, {self.splits} parts"

    def launch(self, program: Program, problem: Convolution, rules: ScipyRules | None = None) -> None:
        if self.splits == 1:
            self._launch_planes(program, problem, 0, rules)
            return
        like, as_matrix = problem.result, by_filters if problem.computes == WEIGHT else by_pixels
        partials = program.scratch((self.splits * like.size,), DTYPES[problem.accumulator_type])
        order = like.memory_order
        first = replace(partials, shape=like.shape, strides=dense_strides(like.shape, partials.itemsize, order))
        plain = replace(problem, alpha=1.0, terms=(), activation=Activation())
        self._launch_planes(program, plain.with_result(lambda _: first), like.size, rules)
        split_k.add_up(
            program, as_matrix(first), self.splits, like.size, problem.epilogue(as_matrix), problem.accumulator_type
        )

    def _launch_planes(self, program: Program, problem: Convolution, part_step: int, rules: ScipyRules | None) -> None:
        filtering, block, accumulator_type = FilterProblem(problem, self.sliding), self.block, problem.accumulator_type
        (depth, down, across), parts = filtering.axes, block.merged * self.splits
        axes = (
            depth.tiled(1, 1),
            down.tiled(block.rows, block.chunk_rows),
            across.tiled(block.columns, block.chunk_columns),
        )
        layout = block.layout(filtering)
        tiles = FilterTiles(
            layout.source.placed(layout.start),
            layout.taps.placed(layout.taps_start, layout.taps.planes < block.planes),
            layout.result.placed(layout.start),
        )
        grid = FilterGrid(
            block.sums(filtering) * parts,
            block.planes,
            fast_divmod(block.rows * block.threads_across),
            fast_divmod(block.rows),
            fast_divmod(filtering.inner_channels),
            fast_divmod(filtering.channels // filtering.inner_channels),
            fast_divmod(filtering.result.shape[5]),
            block.stages(filtering),
            fast_divmod(parts),
            fast_divmod(block.merged),
        )
        terms = [(filtering.result_view(term), scale) for term, scale in problem.terms]
        result = filtering.result_view(problem.result, part_step)
        output = epilogue_params(accumulator_type, result, (0, 0), problem.alpha, terms, problem.activation)
        config = FilterKernelConfig(
            block.width,
            filtering.transposed,
            costs.compensates(filtering),
            layout.source.order,
            layout.taps.order,
            layout.result.order,
            costs.is_async(program.gpu, filtering, filtering.source, layout.source),
            costs.is_async(program.gpu, filtering, filtering.taps, layout.taps),
            epilogue_config(accumulator_type, 1, ("scalars",) * len(terms), problem.activation),
        )
        if rules:
            truncated_to = problem.result.dtype.name * (problem.result.dtype.kind in "biu")
            config = config._replace(has_edges=True, skips_zeros=rules.skips_zeros, truncated_to=truncated_to)
        edges = rules.edges(filtering) if rules else 0
        kernel = Kernel(filter_planes, config, THREADS, costs.blocks_by_registers(filtering, block.width))
        arguments = filtering.source_view(), filtering.taps_view(), output, axes, grid, tiles, edges
        program.launch(kernel, ceil_div(grid.all_planes, block.planes), *arguments, shared_bytes=layout.bytes)


def _thread_shapes(filtering: FilterProblem, width: int) -> set[tuple[int, int]]:
    """A plane's rows, and its threads in a row."""
    _, down, across = filtering.axes
    wanted, needed = filtering.tile_strides[0].planes, ceil_div(across.phase_results, width)
    found = set()
    for planes in {1, *(min(wanted, n) for n in (4, 8, 16))}:
        threads = THREADS // planes
        for most in {2, 4, 8, max(1, threads // down.phase_results)}:
            in_row = balanced(needed, most)
            found.add((balanced(down.phase_results, threads // in_row), in_row))
    return found


def _fitted(filtering: FilterProblem, block: BlockShape, most_bytes: int) -> BlockShape | None:
    """With its chunk of taps halved until it fits in shared memory, and then its planes."""
    _, down, across = filtering.axes
    while block.layout(filtering).bytes > most_bytes:
        if block.chunk_columns > max(16, 4 * block.chunk_rows):
            columns = balanced(across.phase_taps, ceil_div(block.chunk_columns, 2))
            block = block._replace(chunk_columns=round_up(columns, 16 if columns > 24 else 8))
        elif block.chunk_rows > 1:
            block = block._replace(chunk_rows=balanced(down.phase_taps, ceil_div(block.chunk_rows, 2)))
        elif block.merged > 1:
            block = block._replace(planes=block.merged // 2 * filtering.inner_planes, merged=block.merged // 2)
        elif block.planes > 1:
            block = block._replace(planes=block.planes // 2)
        else:
            return None
    return block


def _fittings(gpu: Gpu, filtering: FilterProblem, block: BlockShape) -> list[BlockShape]:
    """For each number of resident blocks. On sm_75, a wide row of doubles may need more than any such share."""
    found = []
    for resident in _RESIDENT_BLOCKS:
        if fitted := _fitted(filtering, block, gpu.shared_bytes // resident - RESERVED_SHARED_BYTES):
            found.append(block := fitted)
    return found or list(filter(None, [_fitted(filtering, block, gpu.shared_bytes)]))


def _blocks(gpu: Gpu, filtering: FilterProblem, widths: tuple[int, ...]) -> Iterator[BlockShape]:
    _, down, across = filtering.axes
    chunk = balanced(down.phase_taps, _MOST_CHUNK_ROWS), min(across.phase_taps, _MOST_CHUNK_COLUMNS)
    for width in widths or _WIDTHS[filtering.itemsize]:
        for rows, in_row in sorted(_thread_shapes(filtering, width)):
            planes, inner = THREADS // (rows * in_row), filtering.inner_planes
            block = BlockShape(width, in_row, rows, planes, *chunk, 1)
            sums = block.sums(filtering)
            shapes = [block._replace(planes=min(planes, sums))]
            if planes >= 2 * inner and (filtering.problem.computes == WEIGHT or sums < planes * gpu.multiprocessors):
                shapes.append(block._replace(planes=planes // inner * inner, merged=planes // inner))
            for shape in shapes:
                yield from _fittings(gpu, filtering, shape)


def _fits_32_bits(axis: PhasedAxis) -> bool:
    reach = (axis.phase_results + axis.phase_taps + _MOST_OVERHANG) * max(axis.source_step, axis.phases, axis.tap_step)
    return (
        axis.axis.before >= 0
        and max(reach + axis.axis.before, axis.size + _MOST_OVERHANG * axis.source_step, axis.tap_step**2)
        < INT32_MAX // 2
    )


def _candidate(gpu: Gpu, filtering: FilterProblem, block: BlockShape, most_splits: int) -> Candidate | None:
    sums, stages = block.sums(filtering), block.stages(filtering)
    if max(sums * block.merged, stages) > INT32_MAX // 2:
        return None
    estimate = costs.BlockEstimate(gpu, filtering, block)
    blocks, most = ceil_div(sums * block.merged, block.planes), min(most_splits, ceil_div(stages, block.merged))
    if estimate.layout.taps.planes < block.planes:  # planes of different parts could not share their taps
        most = 1
    part_bytes = filtering.result.size * filtering.itemsize

    def candidate(splits: int) -> Candidate:
        workspace = splits * part_bytes * (splits > 1)
        time = estimate.microseconds(splits) + pass_us(gpu, 2 * workspace) * (splits > 1)
        return Candidate(time, FilterConfig(filtering.sliding, block, splits), workspace)

    capacity = estimate.resident * gpu.multiprocessors
    choices = sorted({max(1, min(most, waves * capacity // blocks)) for waves in (0, 1, 2, 4)})
    return min(map(candidate, choices), key=lambda option: option.microseconds)


def cheapest(
    gpu: Gpu, problem: Convolution, most_parts: int | None, workspace_limit: int, widths: tuple[int, ...] = ()
) -> list[Candidate]:
    axes, found = problem.window.in_three_axes, []
    for sliding in sorted({2, max((2, 1, 0), key=lambda axis: axes[axis].kernel)}):
        filtering = FilterProblem(problem, sliding)
        if all(map(_fits_32_bits, filtering.axes)):
            most_splits = min(most_parts or INT32_MAX, workspace_limit // (problem.result.size * filtering.itemsize))
            blocks = dict.fromkeys(_blocks(gpu, filtering, widths))
            found += [_candidate(gpu, filtering, block, most_splits) for block in blocks]
    return cheapest_first(filter(None, found))[:_OFFERED]


@functools.lru_cache(64)
def options(gpu: Gpu, problem: Convolution, most_parts: int | None, workspace_limit: int) -> list[Candidate]:
    ins, outs = problem.weight.shape[-1], problem.weight.shape[1]
    if problem.window.taps < _FEWEST_TAPS or (ins * outs > _MOST_CHANNEL_PAIRS and min(ins, outs) > 1):
        return []
    return cheapest(gpu, problem, most_parts, workspace_limit)
