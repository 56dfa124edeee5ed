"""Plans a pass of convolution, with the algorithm that the call names or the one that is cheapest."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from math import inf

from numba_gems.core.array import Array
from numba_gems.core.dtypes import DTYPES
from numba_gems.core.gpu import Gpu
from numba_gems.core.images import standard
from numba_gems.core.program import Candidate, Program, cheapest_first
from numba_gems.ops.complex.parts import conjugate_like, interleaved, parts
from numba_gems.ops.complex.products import ComplexProduct, RealPass
from numba_gems.ops.gemm.options import Activation

from . import (
    col2im,
    data_mma,
    depthwise,
    direct,
    direct_costs,
    direct_mma,
    direct_weight,
    filters,
    polyphase,
    weight_mma,
)
from .as_gemm import AsGemmConfig, ConvGemms
from .direct_problem import DirectProblem
from .problem import Convolution, grouped
from .spec import IMAGE, OUTPUT, WEIGHT, BiasGradientSpec, ConvSpec

_MOST_GEMMS = 16  # one for each phase of the stride; more only if the caller names the algorithm, or all else is slow
_WORTH_A_GEMM_US = 30  # of the best other estimate, for each such phase, or part of the sub-pixels
_MOST_FORCED_GEMMS = 64  # each takes a millisecond or two to plan, so a named algorithm that needs more gives way
_WORTH_TUNING = 2.5  # times the best estimate; what moves data for longer than that is not offered
_SHARED_AXES = {(IMAGE, WEIGHT): 1, (WEIGHT, IMAGE): 1, (OUTPUT, WEIGHT): 1, (WEIGHT, OUTPUT): 0}  # the channels


def _terms(spec: ConvSpec[Array], result: Array) -> list[tuple[Array, complex]]:
    """In the standard order, and each with its scale."""
    format, terms = spec.geometry.format_of(spec.computes), list[tuple[Array, complex]]()
    if bias := spec.bias:
        for _ in range(format.rank):
            bias = bias.with_axis(1)
        terms.append((bias.broadcast_to(format.standard(result.shape)), 1.0))
    if spec.residual and spec.math.beta != 0:
        terms.append((standard(spec.residual.broadcast_to(result.shape), format), spec.math.beta))
    return terms


def _problem(spec: ConvSpec[Array], arrays: Sequence[Array], terms: Sequence[tuple[Array, complex]]) -> Convolution:
    """Of real arrays in the standard order."""
    geometry, computes, math = spec.geometry, spec.computes, spec.math
    image, weight, output = (grouped(array, role, geometry.groups) for role, array in enumerate(arrays))
    return Convolution(
        image,
        weight,
        output,
        computes,
        geometry.window,
        DTYPES[math.dtype],
        math.tf32,
        tuple(spec.names.get(role, "") for role in range(3)),
        math.alpha.real,
        tuple((grouped(term, computes, geometry.groups), scale.real) for term, scale in terms),
        math.activation,
        math.bf16x6,
    )


def _direct_options(gpu: Gpu, problem: Convolution, spec: ConvSpec[Array], rival_us: float = inf) -> list[Candidate]:
    """The tiles of the general kernels take long to estimate, and are left out if none can beat `rival_us`."""
    plain = replace(problem, alpha=1.0, activation=Activation())  # so that calls share the estimates
    limits = spec.math.split_k, spec.workspace_limit
    options = filters.options(gpu, plain, *limits) + depthwise.options(gpu, plain, *limits)
    if direct_costs.least_microseconds(gpu, DirectProblem(plain)) <= rival_us:
        options += (direct_weight if problem.computes == WEIGHT else direct).options(gpu, plain, *limits)
    if problem.computes == WEIGHT:
        return options + weight_mma.options(gpu, plain, *limits)
    options += direct_mma.options(gpu, plain)
    return options + polyphase.options(gpu, plain) + data_mma.options(gpu, plain, spec.workspace_limit)


def _options(program: Program, problem: Convolution, spec: ConvSpec[Array], gemms: ConvGemms) -> list[Candidate]:
    gpu = program.gpu
    if spec.algorithm == "direct":
        return _direct_options(gpu, problem, spec)
    limits, has_few_gemms = (spec.math.split_k, spec.workspace_limit), gemms.count <= _MOST_GEMMS
    if spec.algorithm != "auto":
        folded = col2im.options(program, problem, spec.algorithm, col2im.forms(problem), *limits)
        if folded and not has_few_gemms:
            return folded
        if gemms.count > _MOST_FORCED_GEMMS and (gathered := polyphase.options(gpu, problem)):
            return gathered
        try:
            options = gemms.options(spec.algorithm)
            if spec.algorithm == "im2col" and gemms.unfoldings > _MOST_FORCED_GEMMS:
                options = gemms.options("implicit_gemm")
            return options + folded
        except ValueError:  # it needs more workspace
            if folded:
                return folded
            raise
    options, rival_us = list[Candidate](), inf
    if has_few_gemms:
        may_unfold = "patches" in gemms.forms and gemms.unfoldings <= _MOST_FORCED_GEMMS
        for algorithm in ("implicit_gemm", "im2col")[: 1 + may_unfold]:
            with contextlib.suppress(ValueError):
                options += gemms.options(algorithm, rival_us)
            if options and not program.lists_losers:
                rival_us = min(option.microseconds for option in options)
    options = _direct_options(gpu, problem, spec, rival_us) + options
    best_us = min(option.microseconds for option in options)
    bounds = _WORTH_TUNING * best_us, inf if program.lists_losers else best_us
    options += col2im.options(program, problem, "implicit_gemm", col2im.forms(problem), *limits, *bounds)
    worthwhile = min(_MOST_FORCED_GEMMS, min(option.microseconds for option in options) / _WORTH_A_GEMM_US)
    if 0 < col2im.part_count(problem) <= worthwhile:
        options += col2im.options(program, problem, "implicit_gemm", [col2im.IN_PARTS], *limits, *bounds)
    if _MOST_GEMMS < gemms.count <= worthwhile:
        with contextlib.suppress(ValueError):
            options += gemms.options("implicit_gemm")
    return options


def _followed_option(
    program: Program, problem: Convolution, spec: ConvSpec[Array], gemms: ConvGemms
) -> list[Candidate]:
    """For a further pass of a complex call: the first one's config, if it is legal. Ranking all takes far longer."""
    followed, limits = program.followed, (spec.math.split_k, spec.workspace_limit)
    if followed is None:
        return []
    if not isinstance(followed, AsGemmConfig):
        return [option for option in _direct_options(program.gpu, problem, spec) if str(option.config) == str(followed)]
    if followed.form in col2im.FORMS:
        return col2im.options(program, problem, followed.algorithm, [followed.form], *limits, only=followed.config)
    return gemms.options(followed.algorithm, only=followed)


def _plan(program: Program, problem: Convolution, spec: ConvSpec[Array]) -> None:
    program.lists_losers |= spec.math.config is not None
    gemms = ConvGemms(program, problem, spec.math.split_k, spec.workspace_limit)
    options = list[Candidate]()
    if gemms.count > _MOST_GEMMS or gemms.forms:  # or else every sum is empty
        options = _followed_option(program, problem, spec, gemms) or _options(program, problem, spec, gemms)
    window = ",".join(f"{axis.stride}:{axis.before}:{axis.dilation}:{axis.output}" for axis in problem.window.axes)
    described = (
        f"conv computes={problem.computes} groups={problem.image.shape[0]} window={window} tf32={problem.tf32}"
        f" result={problem.result.dtype.name}{list(problem.result.element_strides)} terms={len(problem.terms)}"
        f" algorithm={spec.algorithm} split_k={spec.math.split_k} workspace_limit={spec.workspace_limit}"
    ) + " bf16x6" * problem.bf16x6
    chosen = program.choose(described, cheapest_first(options), spec.math.config)
    program.algorithm = chosen.algorithm if chosen else "none"
    if isinstance(chosen, AsGemmConfig) and chosen.form in col2im.FORMS:
        col2im.launch(program, problem, chosen, spec.math.split_k, spec.workspace_limit)
    elif chosen is None or isinstance(chosen, AsGemmConfig):
        gemms.launch(chosen)
    else:
        chosen.launch(program, problem)


def _plan_complex(program: Program, spec: ConvSpec[Array], arrays: Sequence[Array], result: Array) -> None:
    def plan_pass(real: RealPass) -> None:
        of_parts = replace(spec, math=math.of_parts(real.alpha), workspace_limit=real.workspace_limit)
        _plan(program, _problem(of_parts, real.arrays, real.terms), of_parts)

    math, terms = spec.math, tuple(_terms(spec, result))
    product = ComplexProduct(
        tuple(arrays), spec.computes, _SHARED_AXES, math.alpha, terms, math.dtype, spec.workspace_limit
    )
    product.plan(program, WEIGHT, plan_pass)


def _sum_channels(program: Program, spec: BiasGradientSpec[Array], result: Array) -> None:
    image = standard(spec.grad_output, spec.format)
    whole = interleaved(image, 1), interleaved(result, 0)
    for source, sums in [whole] if all(whole) else zip(parts(image), parts(result), strict=True):
        assert source and sums
        with program.lending_scratch():
            direct_weight.sum_channels(program, source, sums, spec.workspace_limit)
    conjugate_like(program, image, result)


def conv(program: Program, spec: ConvSpec[Array] | BiasGradientSpec[Array], result: Array) -> None:
    if isinstance(spec, BiasGradientSpec):
        _sum_channels(program, spec, result)
        return
    arrays = [standard(spec.operands.get(role, result), spec.geometry.format_of(role)) for role in range(3)]
    if spec.math.is_complex:
        _plan_complex(program, spec, arrays, result)
    else:
        _plan(program, _problem(spec, arrays, _terms(spec, result)), spec)
