"""Turns an FFT convolution and its tiling into launches."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from numba_gems.core import checks
from numba_gems.core.array import Array
from numba_gems.core.boundary import Boundary, Mode
from numba_gems.core.dtypes import DTYPES
from numba_gems.core.errors import ArgumentValueError
from numba_gems.core.gpu import Gpu
from numba_gems.core.matrix import IndexMap, index_map
from numba_gems.core.params import INT32_MAX, Int64, ceil_div, fast_divmod
from numba_gems.core.program import Candidate, Kernel, Program

from . import costs
from .costs import Workload
from .kernels.boxes import RUN, Box, Rounding, TileAxis, TiledArray
from .kernels.passes import MAX_STAGES, PassConfig, PassGrid, Spectrum, Stage, Steps, fft_pass
from .problem import FftProblem, Layout, Line, as_reals
from .tiling import FftConfig, Pass, shared_bytes

_LONGEST_LINE = 2 * costs.MOST_POINTS
_MOST_CHUNKS = 2**16  # each is several launches, and more would take minutes only to plan
_BATCH_AXES = 2  # fewer are padded to these, so that one kernel serves them
_ROUNDING: dict[str, Rounding] = {"b": "bool", "i": "integer", "u": "integer"}
_SIMULATED_THREADS = 32  # each is a thread of Python


def _workload(layout: Layout) -> Workload:
    problem, (first, *others) = layout.problem, layout.batch
    return Workload(
        tuple(map(problem.extent, layout.lines)),
        first.size,
        math.prod(axis.size for axis in others),
        first.size if first.filter else 1,
        math.prod(axis.size for axis in others if axis.filter),
        layout.is_batch_inner,
        problem.is_real,
        DTYPES[problem.value_type].itemsize,
        problem.source.size * problem.source.itemsize,
        problem.result.size * problem.result.itemsize,
    )


def options(gpu: Gpu, problem: FftProblem[Array]) -> list[Candidate]:
    """Cheapest first."""
    return costs.options(gpu, _workload(Layout(problem.commuted())))


def beats(gpu: Gpu, problem: FftProblem[Array], rival_us: float) -> bool:
    if costs.least_microseconds(gpu, _workload(Layout(problem))) > rival_us:
        return False
    return any(option.microseconds < rival_us for option in options(gpu, problem))


def _pieces(problem: FftProblem[Array]) -> Iterator[FftProblem[Array]]:
    """Cuts it into problems whose lines are short enough for 32-bit positions."""
    for i, (axis, start) in enumerate(problem.lines):
        size, taps, outputs = (array.shape[axis] for array in (problem.source, problem.filter, problem.result))
        if max(size, outputs) <= _LONGEST_LINE:
            continue
        if not problem.is_zero_padded:
            raise ArgumentValueError(f"in this mode an FFT takes axes of up to {_LONGEST_LINE}, got {size}")
        for first in range(0, outputs, hop := _LONGEST_LINE // 2):
            count, low = min(hop, outputs - first), max(first + start + 1 - taps, 0)
            source = problem.source.sliced(axis, low, min(first + start + count, size) - low)
            lines = (*problem.lines[:i], Line(axis, first + start - low), *problem.lines[i + 1 :])
            yield from _pieces(
                replace(problem, source=source, result=problem.result.sliced(axis, first, count), lines=lines)
            )
        return
    yield problem


def launch(program: Program, problem: FftProblem[Array]) -> None:
    """With the tiling that tuning chose, or else the cheapest."""
    lines = ",".join(f"{line.axis}:{line.start}" for line in problem.lines)
    described = (
        f"fft lines={lines} mode={problem.mode.value} zero_padded={problem.is_zero_padded} {problem.value_type}"
        f" result={problem.result.dtype.name}{list(problem.result.shape)}"
    )
    config = program.choose(described, options(program.gpu, problem), None)
    if config is None:
        shape = problem.commuted().filter.shape
        raise ArgumentValueError(f"a filter of {shape} needs an FFT of more than {costs.MOST_POINTS} points, the limit")
    program.algorithm = config.algorithm
    for piece in _pieces(problem.commuted()):
        with program.lending_scratch():
            _Launcher(program, Layout(piece), config).launch()


def _axis(length: int, size: int, step: int, tiles: int = 1, slices: int = 1) -> TileAxis:
    """An axis whose tiles do not overlap."""
    boundary = Boundary.of(size, Mode.CONSTANT)
    return TileAxis(fast_divmod(length), fast_divmod(tiles), fast_divmod(slices), length, 0, 0, Int64(step), boundary)


def _batch_map(sizes: list[int], steps: list[int]) -> IndexMap:
    axes = list(zip(sizes, steps, strict=True)) + [(1, 0)] * (_BATCH_AXES - len(sizes))
    return index_map(tuple(axes[::-1]))


@dataclass(frozen=True)
class _Launcher:
    program: Program
    layout: Layout
    config: FftConfig

    @cached_property
    def work(self) -> Workload:
        return _workload(self.layout)

    @cached_property
    def passes(self) -> tuple[Pass, ...]:
        return costs.best_split(self.program.gpu, self.work, self.config)[1]

    def _counts(self, role: str) -> list[int]:
        """Of the tiles along each axis of the batch."""
        sizes = [1 if role == "filter" and not axis.filter else axis.size for axis in self.layout.batch]
        return [ceil_div(sizes[0], self.config.entries), *sizes[1:]]

    def _line(self, role: str, line: Line, length: int) -> TileAxis:
        array, extent = getattr(self.layout.problem, role), self.layout.problem.extent(line)
        size, step = array.shape[line.axis], as_reals(array).element_strides[line.axis]
        if role == "filter":
            return _axis(length, size, step)
        lead = extent.lead_in(length)
        axis = _axis(length, size, step, extent.tiles(length))._replace(hop=length - lead)
        if role == "result":
            return axis._replace(first=-lead, skipped=lead)
        return axis._replace(first=line.start - lead, boundary=Boundary.of(size, self.layout.problem.mode))

    def _tiled(self, role: str, conjugates: bool) -> TiledArray:
        """`role` is the array's name in the problem."""
        problem, config, real = self.layout.problem, self.config, DTYPES[self.layout.problem.value_type].type
        array, counts = getattr(problem, role), self._counts(role)
        is_complex = checks.is_complex(array)
        steps = [getattr(axis, role) for axis in self.layout.batch]
        axes = [self._line(role, *each) for each in zip(self.layout.lines, config.lengths, strict=True)]
        if config.batch_axis is not None:
            size = self.layout.batch[0].size
            axes.insert(config.batch_axis, _axis(config.entries, size, steps[0], slices=counts[0]))
            steps[0] = 0
        inner, middle, outer = axes + [_axis(1, 1, 0)] * (3 - len(axes))
        is_paired, cval = problem.is_real and role != "filter", problem.cval if role == "source" else 0
        return TiledArray(
            as_reals(array).pointer,
            _batch_map(counts, steps),
            (inner, middle, outer),
            len(axes),
            int(is_paired),
            int(is_complex),
            int(role == "source" and not problem.is_zero_padded),
            real(-1 if conjugates else 1),
            (real(cval.real), real(cval.real if is_paired else cval.imag)),
        )

    def _steps(self, each: Pass, forward: bool, inverse: bool) -> Steps:
        real, count = DTYPES[self.layout.problem.value_type].type, len(each.stages)
        stages = [
            Stage(
                digit.radix,
                each.points // RUN // digit.radix,
                fast_divmod(digit.stride // each.spacing * each.width // RUN),
                fast_divmod(digit.unit),
                real(4 * digit.unit / (digit.radix * digit.stride) if digit.stride > digit.unit else 0),
            )
            for digit in each.stages
        ]
        stages += [Stage(0, 0, fast_divmod(1), fast_divmod(1), real(0))] * (MAX_STAGES - count)
        end = 2 * count + 1 if inverse else count + (each is self.passes[-1])
        return Steps(tuple(stages), count, 0 if forward else count + 1, end, int(not self.config.is_batch_inner))

    def _grid(
        self, each: Pass, interleaved: int, pairs: int, first_tile: int, forward: bool, inverse: bool
    ) -> PassGrid:
        return PassGrid(
            Box(each.points // RUN, fast_divmod(each.width // RUN), (each.spacing - each.width) // RUN),
            fast_divmod(each.spacing // each.width),
            fast_divmod(self.config.points // (each.rows * each.spacing)),
            fast_divmod(interleaved),
            fast_divmod(pairs),
            first_tile,
            self.config.points,
            int(each.is_outermost and forward),
            int(each.is_outermost and inverse),
        )

    def _launch(self, each: Pass, tiles: int, *arguments: object) -> None:
        problem, gpu, itemsize = self.layout.problem, self.program.gpu, self.work.itemsize
        threads = _SIMULATED_THREADS if gpu.is_simulated else costs.THREADS[itemsize]
        config = PassConfig(problem.value_type, _ROUNDING.get(problem.result.dtype.kind), threads)
        kernel = Kernel(fft_pass, config, threads, costs.resident_blocks(gpu, itemsize))
        blocks = tiles * self.config.points // each.points
        self.program.launch(
            kernel, blocks, *arguments, shared_bytes=shared_bytes(each.points, itemsize, each.is_outermost)
        )

    def launch(self) -> None:
        problem, work, config, passes = self.layout.problem, self.work, self.config, self.passes
        dtype, tiles, spectra = DTYPES[problem.value_type], work.tiles(config), work.spectra(config)
        if tiles > INT32_MAX:
            raise ArgumentValueError(f"the problem has {tiles} tiles, and the limit is {INT32_MAX}")
        chunk = work.chunk(config) if len(passes) > 1 else tiles
        if tiles > _MOST_CHUNKS * chunk:
            raise ArgumentValueError(
                f"a filter of {problem.filter.shape} is too large for an FFT here: it would take {tiles} tiles of "
                f"{config.points} points"
            )
        result = self._tiled("result", True)  # the stages leave the conjugate
        filter = self._tiled("filter", problem.conjugates_filter)
        # A real source has a second tile in place of its imaginary parts.
        source = self._tiled("source", problem.conjugates_source and not problem.is_real)

        factors, counts = self.program.scratch((spectra, config.points, 2), dtype).pointer, self._counts("filter")
        steps = [config.points * math.prod(counts[:a]) * (count > 1) for a, count in enumerate(counts)]
        scale = dtype.type(1 / math.prod(config.lengths))
        for each in passes:
            spectrum = Spectrum(factors, _batch_map(counts, steps), int(each is passes[-1]), scale)
            grid = self._grid(each, 1, 1, 0, True, False)
            self._launch(each, spectra, filter, result, factors, spectrum, self._steps(each, True, False), grid)

        spectrum = Spectrum(factors, _batch_map(self._counts("source"), steps), 0, scale)
        pairs = work.pairs(config.lengths)
        workspace = self.program.scratch((chunk, config.points, 2), dtype).pointer if len(passes) > 1 else factors
        interleaved = self._counts("source")[0] if self.layout.is_batch_inner and not config.is_batch_inner else 1
        there, back = [(each, True, False) for each in passes[:-1]], [(each, False, True) for each in passes[-2::-1]]
        for first in range(0, tiles, chunk):
            for each, forward, inverse in (*there, (passes[-1], True, True), *back):
                grid = self._grid(each, interleaved, pairs, first, forward, inverse)
                arguments = source, result, workspace, spectrum, self._steps(each, forward, inverse), grid
                self._launch(each, min(chunk, tiles - first), *arguments)
