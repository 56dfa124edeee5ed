"""Plans a pass of convolution, with the algorithm that the call names or the one that is cheapest."""

import contextlib
from dataclasses import replace

from numba_gems.core.array import Array
from numba_gems.core.dtypes import DTYPES
from numba_gems.core.images import standard
from numba_gems.core.program import Candidate, Program
from numba_gems.ops.gemm.options import Activation

from . import direct, direct_mma, direct_weight
from .as_gemm import AsGemmConfig, ConvGemms
from .problem import Convolution, grouped
from .spec import WEIGHT, BiasGradientSpec, ConvSpec


def _problem(spec: ConvSpec[Array], result: Array) -> Convolution:
    geometry, computes, math = spec.geometry, spec.computes, spec.math
    arrays = [standard(spec.operands.get(role, result), geometry.format_of(role)) for role in range(3)]
    terms = []
    if bias := spec.bias:
        for _ in geometry.window.axes:
            bias = bias.with_axis(1)
        terms.append((bias.broadcast_to(arrays[computes].shape), 1.0))
    if spec.residual and math.beta != 0:
        terms.append((standard(spec.residual.broadcast_to(result.shape), geometry.format_of(computes)), math.beta))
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
        math.alpha,
        tuple((grouped(term, computes, geometry.groups), scale) for term, scale in terms),
        math.activation,
    )


def _plan(program: Program, problem: Convolution, spec: ConvSpec[Array]) -> None:
    gemms, options = ConvGemms(program, problem, spec.math.split_k, spec.workspace_limit), list[Candidate]()
    if gemms.forms:
        plain = replace(problem, alpha=1.0, activation=Activation())  # so that calls share the estimates
        if spec.algorithm in ("auto", "direct"):
            family = direct_weight if problem.computes == WEIGHT else direct
            options += family.options(program.gpu, plain, spec.math.split_k, spec.workspace_limit)
            options += direct_mma.options(program.gpu, plain)
        if spec.algorithm in ("im2col", "implicit_gemm"):
            options += gemms.options(spec.algorithm)
        elif spec.algorithm == "auto":
            for algorithm in ("implicit_gemm", "im2col")[: 1 + ("patches" in gemms.forms)]:
                with contextlib.suppress(ValueError):  # it needs more workspace
                    options += gemms.options(algorithm)
    window = ",".join(f"{axis.stride}:{axis.before}:{axis.dilation}:{axis.output}" for axis in problem.window.axes)
    described = (
        f"conv computes={problem.computes} groups={problem.image.shape[0]} window={window} tf32={problem.tf32}"
        f" result={problem.result.dtype.name}{list(problem.result.element_strides)} terms={len(problem.terms)}"
        f" algorithm={spec.algorithm} split_k={spec.math.split_k} workspace_limit={spec.workspace_limit}"
    )
    chosen = program.choose(described, sorted(options, key=lambda option: option.microseconds), spec.math.config)
    program.algorithm = chosen.algorithm if chosen else "none"
    if chosen is None or isinstance(chosen, AsGemmConfig):
        gemms.launch(chosen)
    else:
        chosen.launch(program, problem)


def conv(program: Program, spec: ConvSpec[Array] | BiasGradientSpec[Array], result: Array) -> None:
    if isinstance(spec, BiasGradientSpec):
        direct_weight.sum_channels(program, standard(spec.grad_output, spec.format), result, spec.workspace_limit)
    else:
        _plan(program, _problem(spec, result), spec)
