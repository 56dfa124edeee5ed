"""Each pass of convolution as GEMMs, in the few forms that can be best."""

import copy
import functools
import math
from dataclasses import dataclass, replace

from numba_gems.core.array import Array
from numba_gems.core.matrix import Matrix, Operand, Patches, merged
from numba_gems.core.params import round_up
from numba_gems.core.program import Candidate, Program
from numba_gems.ops.gemm import operands
from numba_gems.ops.gemm.choosing import Limits
from numba_gems.ops.gemm.copies import Copies
from numba_gems.ops.gemm.costs import copy_us, phase_share
from numba_gems.ops.gemm.pieces import Pieces, patch_bytes
from numba_gems.ops.gemm.problem import Gemm, GemmConfig

from . import phases
from .direct_problem import ungrouped
from .problem import Convolution, by_filters, by_pixels, with_channels_exchanged
from .spec import IMAGE, OUTPUT, WEIGHT

_EMPTY_GEMM_US = 2


@dataclass(frozen=True)
class AsGemmConfig:
    algorithm: str
    form: str
    config: GemmConfig

    @property
    def kind(self) -> tuple[object, ...]:
        return self.algorithm, self.form, *self.config.kind

    def __str__(self) -> str:
        return f"{self.algorithm} of {self.form}, {self.config}"


def _single_pixels(problem: Convolution) -> Array | None:
    """What a 1x1 filter reads, if none of it is padding."""
    image = problem.image
    for number, axis in enumerate(problem.window.axes, 2):
        reached = axis.inputs_of(axis.output)
        if axis.kernel > 1 or reached.start < 0 or reached.stop > axis.size:
            return None
        image = image.sliced(number, reached.start, axis.output, axis.stride)
    return image


def _by_images(image: Array) -> Matrix:
    return Matrix.of(image, (0, 1), range(2, image.ndim - 1), (-1,))


def _forms(problem: Convolution) -> dict[str, Gemm]:
    """The GEMMs, by form, that compute an fprop or a wgrad."""
    pixels, names = _single_pixels(problem), problem.names
    gemm = functools.partial(Gemm, dtype=problem.dtype, tf32=problem.tf32, bf16x6=problem.bf16x6)
    sources: dict[str, Operand] = {}
    if pixels:
        sources["pixels"] = flat = replace(
            by_pixels(pixels), columns=by_filters(problem.weight).columns[:-1] + by_pixels(pixels).columns
        )
    if not pixels or (len(merged(flat.rows)) > 1 and operands.is_k_major(flat)):
        sources["patches"] = Patches(problem.image, problem.window)
    if problem.computes == WEIGHT:
        gradient, epilogue = by_pixels(problem.output).transposed(), problem.epilogue(by_filters)
        return {
            form: gemm(gradient, source.transposed(), epilogue, names=(names[OUTPUT], names[IMAGE])).with_merged_depth()
            for form, source in sources.items()
        }
    weight, epilogue = by_filters(problem.weight), problem.epilogue(by_pixels)
    forms = {
        form: gemm(source, weight, epilogue, names=(names[IMAGE], names[WEIGHT])).with_merged_depth()
        for form, source in sources.items()
    }
    if pixels and pixels.shape[1] > 1 and not operands.is_k_major(flat):
        shared = Matrix(weight.origin, (*weight.batch, (pixels.shape[1], 0)), weight.rows, weight.columns[-1:])
        forms["images"] = gemm(
            _by_images(pixels), shared, problem.epilogue(_by_images), names=(names[IMAGE], names[WEIGHT])
        )
    return forms


def _as_blocks(problem: Convolution) -> Gemm | None:
    """A data gradient whose windows tile the image is one GEMM, with a column for each tap and channel."""
    axes, rank = problem.window.axes, len(problem.window.axes)
    if problem.window.taps == 1 or any(
        a.kernel != a.stride or a.before or a.span * a.output != a.size or a.span != a.kernel for a in axes
    ):
        return None

    def by_blocks(image: Array) -> Matrix:
        for number, axis in enumerate(axes):
            image = image.split(2 + 2 * number, axis.output)
        return Matrix.of(image, (0,), (1, *range(2, 2 + 2 * rank, 2)), (*range(3, 3 + 2 * rank, 2), -1))

    weight = Matrix.of(with_channels_exchanged(problem.weight), (0,), (*range(2, 2 + rank), 1), (-1,))
    names = problem.names[OUTPUT], problem.names[WEIGHT]
    epilogue = problem.epilogue(by_blocks)
    return Gemm(by_pixels(problem.output), weight, epilogue, problem.dtype, problem.tf32, names, problem.bf16x6)


def _empty_gemm(problem: Convolution) -> Gemm:
    epilogue = problem.epilogue(by_filters if problem.computes == WEIGHT else by_pixels)
    batch, rows, columns = epilogue.out.indices
    left, right = (Matrix(problem.result, batch, index, ((0, 0),)) for index in (rows, columns))
    return Gemm(left, right, epilogue, problem.dtype, False, ("", ""))


def _staged(trial: Program, problem: Convolution, workspace_limit: int) -> Array | None:
    """A channels-last stand-in, in the next scratch memory, where phases would store single elements."""
    if (
        problem.computes != IMAGE
        or problem.multiplications == 0
        or problem.window.axes[-1].stride == 1
        or _as_blocks(problem)
    ):
        return None
    result, planes = problem.result, ungrouped(problem.result).merged(2)
    if (
        planes.ndim > 3
        or planes.element_strides[2] != 1
        or min(planes.shape[1:]) < 16
        or 2 * planes.size * planes.itemsize > workspace_limit
    ):
        return None
    last = result.ndim - 1
    staged = trial.scratch((*result.shape[1:-1], result.shape[0], result.shape[-1]), result.dtype)
    return staged.transposed((last - 1, *range(last - 1), last))


class ConvGemms:
    """The GEMMs of one problem, by form. A form's options are those of the GEMM with the longest K."""

    def __init__(self, program: Program, problem: Convolution, most_parts: int | None, workspace_limit: int) -> None:
        self.program, self.most_parts, self.workspace_limit = program, most_parts, workspace_limit
        self.result, self.staged = problem.result, _staged(copy.copy(program), problem, workspace_limit)
        self.staged_bytes = round_up(self.staged.size * self.staged.itemsize, 256) if self.staged else 0
        if self.staged:
            problem, self.workspace_limit = replace(problem, image=self.staged), workspace_limit - self.staged_bytes
        self._cut: dict[tuple[int, str], Pieces] = {}  # by id, since an activation may have no hash
        self.problem, has_sums = problem, problem.multiplications > 0
        self.blocks = _as_blocks(problem) if has_sums and problem.computes == IMAGE else None
        self.by_phases = has_sums and problem.computes == IMAGE and not self.blocks

    @property
    def count(self) -> int:
        """At most how many GEMMs a form has, which is known without building them."""
        return math.prod(min(a.kernel, phases.period(a)) for a in self.problem.window.axes) if self.by_phases else 1

    @functools.cached_property
    def forms(self) -> dict[str, list[Gemm]]:
        if self.problem.multiplications == 0:
            return {}
        if self.blocks:
            return {"blocks": [self.blocks]}
        passes = phases.forward_passes(self.problem) if self.by_phases else [self.problem]
        each = sorted(map(_forms, passes), key=lambda forms: -next(iter(forms.values())).shape[3])
        return {
            form: [forms.get(form) or next(iter(forms.values())) for forms in each]
            for form in (each[0] if each else ())
        }

    @functools.cached_property
    def empty(self) -> list[Gemm]:
        """For the parts of the result that no sum reaches."""
        if self.problem.multiplications == 0:
            return [_empty_gemm(replace(self.problem, alpha=1.0))]  # an empty sum is not scaled
        return list(map(_empty_gemm, phases.untouched_parts(self.problem))) if self.by_phases else []

    @property
    def unfoldings(self) -> int:
        """At least how often the im2col algorithm fills the workspace."""
        stored = max((sum(map(patch_bytes, gemms)) for gemms in self.forms.values()), default=0)
        return stored // max(self.workspace_limit, 1)

    def _pieces(self, gemm: Gemm, algorithm: str) -> Pieces:
        """The same for options and for launching, which then need not rank the configs again."""
        if (key := (id(gemm), algorithm)) not in self._cut:
            limits = Limits(None, self.most_parts, algorithm == "im2col")
            self._cut[key] = Pieces(self.program, gemm, limits, self.workspace_limit)
        return self._cut[key]

    def options(self, algorithm: str, rival_us: float = math.inf, only: AsGemmConfig | None = None) -> list[Candidate]:
        """It may leave out those that take longer than `rival_us`."""
        found = []
        more = _EMPTY_GEMM_US * len(self.empty) + (copy_us(self.program.gpu, self.staged_bytes) if self.staged else 0)
        for form, gemms in self.forms.items():
            depth = gemms[0].shape[3]
            share = sum(phase_share(gemm.shape[3] / depth) for gemm in gemms)
            pieces = self._pieces(gemms[0], algorithm)
            if (only and form != only.form) or (algorithm == "im2col" and pieces.least_unfolding_us > rival_us):
                continue
            for time, config, workspace in pieces.options(only.config if only else None):
                found.append(Candidate(share * time + more, AsGemmConfig(algorithm, form, config), workspace))
        return found

    def launch(self, chosen: AsGemmConfig | None) -> None:
        if self.staged:
            self.program.scratch([self.staged.size], self.staged.dtype)
        for gemm in self.empty:
            self._pieces(gemm, "").launch(None)
        if chosen:
            gemms = self.forms[chosen.form]
            workspace = round_up(next(o.workspace_bytes for o in self.program.options if o.config == chosen), 256)
            shares_copies = 2 * len(gemms) * workspace <= self.workspace_limit and chosen.algorithm != "im2col"
            for gemm in gemms:
                self._pieces(gemm, chosen.algorithm).launch(chosen.config, keeps_copies=shares_copies)
        if self.staged:
            copies = Copies(self.program)
            copies.add_into(*(ungrouped(image).merged(2) for image in (self.staged, self.result)))
            copies.launch()
