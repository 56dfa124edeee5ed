"""The data gradient as a GEMM and a gather, whatever the stride.

The GEMM computes a column for each tap and channel of each window, and the gather folds these into the image.
Where the stride divides an axis of the filter, the GEMM can itself sum the taps of each phase, as a sub-pixel
convolution. The columns are then no larger than the image, and the gather only interleaves them. Along other axes
the first phases have one tap more. They get a GEMM of their own, since a NaN would spread through taps of zero.
"""

import contextlib
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

from numba_gems.core.array import Array
from numba_gems.core.dtypes import DTYPES
from numba_gems.core.matrix import Matrix, Operand, Patches
from numba_gems.core.params import ceil_div, round_up
from numba_gems.core.program import Candidate, Program
from numba_gems.core.window import Axis, Window
from numba_gems.ops.gemm import operands
from numba_gems.ops.gemm.choosing import Limits
from numba_gems.ops.gemm.costs import LAUNCH_US, memory_us, phase_share
from numba_gems.ops.gemm.epilogue import Epilogue
from numba_gems.ops.gemm.options import Activation
from numba_gems.ops.gemm.pieces import Pieces
from numba_gems.ops.gemm.problem import Gemm, GemmConfig, K, N

from . import polyphase
from .as_gemm import AsGemmConfig
from .direct_problem import lies_along_channels, ungrouped
from .phases import period, spacing
from .polyphase import Gather
from .problem import Convolution, by_pixels
from .spec import OUTPUT, WEIGHT

_MOST_GEMMS_IN_ALL_PIECES = 16  # since each is planned apart


class Form(NamedTuple):
    sums_phases: bool = False
    by_images: bool = False  # a GEMM for each image, which reads channels-first planes where they are
    by_windows: bool = False  # a window's taps lie together, for an image whose neighbours share their windows
    in_parts: bool = False  # also sums unequal phases, with up to two GEMMs along each axis


IN_PARTS = "sub-pixels in parts"
FORMS = {
    "columns": Form(),
    "columns by images": Form(by_images=True),
    "columns by windows": Form(by_windows=True),
    "sub-pixels": Form(sums_phases=True),
    "sub-pixels by windows": Form(sums_phases=True, by_windows=True),
    IN_PARTS: Form(sums_phases=True, in_parts=True),
}


class Phases(NamedTuple):
    """Neighbouring taps of the gather along one axis, for each of which the GEMM sums equally many of the filter."""

    first: int
    size: int
    summed: Axis  # the GEMM's window over the source


def _folds_along_channels(problem: Convolution) -> bool:
    return lies_along_channels(ungrouped(problem.image)) and problem.image.shape[-1] >= 8


def _has_equal_phases(axis: Axis) -> bool:
    return axis.kernel > period(axis) and axis.kernel % period(axis) == 0


def _has_unequal_phases(axis: Axis) -> bool:
    return axis.kernel > period(axis) and axis.kernel % period(axis) > 0


def _split_axis(axis: Axis, form: Form) -> tuple[list[Phases], Axis]:
    """The phases of each GEMM, and the gather's window. Only windows that reach the image are computed."""
    is_summed = (form.sums_phases and _has_equal_phases(axis)) or (form.in_parts and _has_unequal_phases(axis))
    kernel = period(axis) if is_summed else axis.kernel
    folded = axis._replace(kernel=kernel, output=axis.output + (axis.kernel - 1) // kernel * spacing(axis))
    reaching = folded.outputs_of(axis.size)
    first = min(max(reaching.start, 0), folded.output - 1)
    count = max(min(reaching.stop, folded.output) - first, 1)
    fewest, longer = divmod(axis.kernel, kernel)
    parts = [
        Phases(start, size, Axis(axis.output, taps, 1, (taps - 1) * spacing(axis) - first, spacing(axis), count))
        for start, size, taps in [(0, longer, fewest + 1), (longer, kernel - longer, fewest)]
        if size
    ]
    return parts, folded._replace(before=axis.before - first * axis.stride, output=count)


def _covers_once(axis: Axis) -> bool:
    reached = axis.inputs_of(axis.output)
    return axis.kernel == axis.span == axis.stride and reached.start <= 0 and reached.stop >= axis.size


@dataclass(frozen=True)
class Col2im:
    """One form of a data gradient, or of a piece of it."""

    problem: Convolution
    form: Form

    @cached_property
    def _split_axes(self) -> list[tuple[list[Phases], Axis]]:
        return [_split_axis(axis, self.form) for axis in self.problem.window.axes]

    @cached_property
    def parts(self) -> list[tuple[Phases, ...]]:
        """One for each GEMM."""
        return list(itertools.product(*(phases for phases, _ in self._split_axes)))

    @cached_property
    def _folded(self) -> Window:
        return Window(tuple(folded for _, folded in self._split_axes))

    @cached_property
    def _gemm_has_epilogue(self) -> bool:
        """If the gather adds nothing, the columns can have the result's type and still be rounded once."""
        problem, axes = self.problem, self._folded.axes
        if not (problem.terms or problem.activation.kind):
            return all(axis.kernel <= period(axis) for axis in axes)
        are_biases = not any(step for term, _ in problem.terms for step in term.element_strides[1:-1])
        return are_biases and all(map(_covers_once, axes))

    @cached_property
    def _layout(self) -> tuple[bool, bool]:
        """Whether a window's columns lie together, and whether its channels are their innermost axis."""
        if _folds_along_channels(self.problem):
            return True, True
        if self.form.by_windows:
            return True, False
        *_, tap_step, channel_step = map(abs, self.problem.weight.element_strides)
        return False, channel_step < tap_step  # the weight's order, which may spare its copy

    @cached_property
    def _column_axes(self) -> tuple[int, ...]:
        """The GEMM's N, as axes of the columns."""
        rank = len(self.problem.window.axes)
        taps = range(2 + rank, 2 + 2 * rank)
        return (*taps, 2 + 2 * rank) if self._layout[1] else (2 + 2 * rank, *taps)

    @cached_property
    def _matrix_axes(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The GEMM's batch and M, as axes of the columns and of the source."""
        axes, batched = tuple(range(2 + len(self.problem.window.axes))), 1 + self.form.by_images
        return axes[:batched], axes[batched:]

    @cached_property
    def _columns(self) -> Array:
        """(groups, batch, *windows, *taps, channels), as matrices with aligned rows. It has no address yet."""
        problem, folded, (batch, rows) = self.problem, self._folded, self._matrix_axes
        shape = *problem.image.shape[:2], *folded.output, *(a.kernel for a in folded.axes), problem.image.shape[-1]
        dtype = problem.image.dtype if self._gemm_has_epilogue else DTYPES[problem.accumulator_type]
        outer, inner = (rows, self._column_axes) if self._layout[0] else (self._column_axes, rows)
        strides, step = [0] * len(shape), dtype.itemsize
        for axes in (inner, batch + outer):
            for axis in reversed(axes):
                strides[axis], step = step, step * shape[axis]
            step = round_up(step, 16)
        return Array(shape, tuple(strides), dtype)

    @property
    def column_bytes(self) -> int:
        return round_up(self._columns.extent[1], 256)

    def _source(self, part: Sequence[Phases]) -> Operand:
        source, summed = self.problem.output, Window(tuple(phases.summed for phases in part))
        if self.form.sums_phases:
            return Patches(source, summed)
        for number, axis in enumerate(summed.axes, 2):
            source = source.sliced(number, -axis.before, axis.output)
        return Matrix.of(source, *self._matrix_axes, (-1,))

    def _weight(self, part: Sequence[Phases]) -> Matrix:
        """A row for each column. K runs over the taps of one phase, last first, and then over the channels."""
        weight, rank = self.problem.weight, len(part)
        for at, (first, size, summed), folded in zip(itertools.count(2, 2), part, self._folded.axes):
            weight = weight.sliced(at, first, summed.kernel * folded.kernel).split(at, summed.kernel)
            weight = weight.sliced(at, summed.kernel - 1, summed.kernel, -1).sliced(at + 1, 0, size)
        phase_taps, folded_taps = range(2, 2 + 2 * rank, 2), range(3, 3 + 2 * rank, 2)
        rows = (*folded_taps, -1) if self._layout[1] else (-1, *folded_taps)
        matrix = Matrix.of(weight, (0,), rows, (*phase_taps, 1) if self.form.sums_phases else (1,))
        return replace(matrix, batch=matrix.batch + ((self.problem.image.shape[1], 0),) * self.form.by_images)

    def _gemm(self, columns: Array, part: Sequence[Phases]) -> Gemm:
        for number, phases in enumerate(part, 2 + len(part)):
            columns = columns.sliced(number, phases.first, phases.size)
        problem = self.problem

        def as_matrix(array: Array) -> Matrix:
            return Matrix.of(array, *self._matrix_axes, self._column_axes)

        def as_columns(bias: Array) -> Array:
            strides = bias.element_strides[0], *[0] * (columns.ndim - 2), bias.element_strides[-1]
            return replace(bias, shape=columns.shape, strides=tuple(step * bias.itemsize for step in strides))

        epilogue = Epilogue(as_matrix(columns))
        if self._gemm_has_epilogue:
            terms = tuple((as_matrix(as_columns(term)), scale) for term, scale in problem.terms)
            epilogue = Epilogue(epilogue.out, problem.alpha, terms, problem.activation)
        names = problem.names[OUTPUT], problem.names[WEIGHT]
        source, weight = self._source(part), self._weight(part)
        return Gemm(source, weight, epilogue, problem.dtype, problem.tf32, names, problem.bf16x6)

    def _gather(self, columns: Array) -> Gather:
        problem = replace(self.problem, window=self._folded)
        if self._gemm_has_epilogue:
            problem = replace(problem, alpha=1.0, terms=(), activation=Activation())
        return Gather.of_columns(problem, columns)

    def prepared(self, program: Program, most_splits: int | None, workspace_limit: int) -> tuple[list[Pieces], Gather]:
        """The largest GEMM comes first."""
        place, room = program.scratch([self.column_bytes], DTYPES["uint8"]), workspace_limit - self.column_bytes
        columns = replace(self._columns, buffer=place.buffer, offset=place.offset)
        gemms = sorted((self._gemm(columns, part) for part in self.parts), key=lambda gemm: -math.prod(gemm.shape))
        return [Pieces(program, gemm, Limits(None, most_splits), room) for gemm in gemms], self._gather(columns)

    def _halves(self) -> Iterator["Col2im"]:
        """Of the batch, or else of the axis with the most windows."""
        problem, axes = self.problem, list(self.problem.window.axes)
        number = 1 if problem.image.shape[1] > 1 else 2 + max(range(len(axes)), key=self._folded.output.__getitem__)
        size = problem.image.shape[number]
        half = round_up(ceil_div(size, 2), 8 if size > 16 else 1)
        for start, count in (0, half), (half, size - half):
            part = problem.with_result(partial(Array.sliced, axis=number, start=start, size=count))
            if number == 1:
                part = replace(part, output=problem.output.sliced(1, start, count))
            else:
                whole = problem.window.axes[number - 2]
                axes[number - 2] = whole._replace(size=count, before=whole.before + start)
            if count:
                yield Col2im(replace(part, window=Window(tuple(axes))), self.form)

    def pieces(self, workspace_limit: int) -> list["Col2im"]:
        """Their columns leave the GEMM a quarter of the workspace. None, if that takes too many."""
        pieces = [self]
        for _ in range((_MOST_GEMMS_IN_ALL_PIECES // len(self.parts)).bit_length()):
            if all(4 * piece.column_bytes <= 3 * workspace_limit for piece in pieces):
                return pieces
            pieces = [half for piece in pieces for half in piece._halves()]
        return []


def launch(
    program: Program, problem: Convolution, chosen: AsGemmConfig, most_splits: int | None, workspace_limit: int
) -> None:
    for piece in Col2im(problem, FORMS[chosen.form]).pieces(workspace_limit):
        with program.lending_scratch():
            gemms, gather = piece.prepared(program, most_splits, workspace_limit)
            for gemm in gemms:
                gemm.launch(chosen.config)
            gather.launch(program)


def forms(problem: Convolution) -> Iterator[str]:
    """Those that take one GEMM."""
    axes, source = problem.window.axes, problem.output
    orders = [""] if _folds_along_channels(problem) else ["", " by windows"]
    yield from (f"columns{order}" for order in orders)
    if source.shape[1] > 1 and not operands.is_k_major(by_pixels(source)):
        yield "columns by images"
    if any(map(_has_equal_phases, axes)) and any(period(axis) > 1 for axis in axes):
        yield from (f"sub-pixels{order}" for order in orders)


def part_count(problem: Convolution) -> int:
    """The GEMMs of sub-pixels in parts, or 0 where a GEMM for each phase would be no more."""
    saves_gemms = any(_has_unequal_phases(axis) and period(axis) > 2 for axis in problem.window.axes)
    return len(Col2im(problem, FORMS[IN_PARTS]).parts) if saves_gemms else 0


def _share(gemms: Sequence[Pieces]) -> float:
    """Their time over that of the first. One with more columns has more to store, however short its K."""
    shapes = [each.gemm.shape for each in gemms]
    return sum(phase_share(n / shapes[0][N] * max(k / shapes[0][K], 1)) for _, _, n, k in shapes)


def options(
    program: Program,
    problem: Convolution,
    algorithm: str,
    names: Iterable[str],
    most_splits: int | None,
    workspace_limit: int,
    slowest_us: float = math.inf,
    rival_us: float = math.inf,
    only: GemmConfig | None = None,
) -> list[Candidate]:
    """A form is left out if its columns take longer than `slowest_us` to move, or its gather loses to `rival_us`."""
    if not polyphase.supports(problem) or all(axis.kernel == axis.stride == 1 for axis in problem.window.axes):
        return []
    gpu, found = program.gpu, []
    for form in names:
        whole = Col2im(problem, FORMS[form])
        if 2 * LAUNCH_US + memory_us(gpu, 2 * whole.column_bytes) > slowest_us:
            continue
        if pieces := whole.pieces(workspace_limit):
            trial = Program(gpu, 0, lists_losers=program.lists_losers)
            gemms, gather = pieces[0].prepared(trial, most_splits, workspace_limit)
            gather_us, stored = gather.microseconds(gpu), max(piece.column_bytes for piece in pieces)
            if LAUNCH_US + gather_us > rival_us:
                continue
            share = _share(gemms)
            with contextlib.suppress(ValueError):  # the GEMM needs more workspace
                for time, config, workspace in gemms[0].options(only):
                    chosen = AsGemmConfig(algorithm, form, config)
                    found.append(Candidate(len(pieces) * (share * time + gather_us), chosen, stored + workspace))
    return found
