"""Checks a call of convolution, and plans it with the algorithm that it names or that is cheapest."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from numba_gems.core import checks
from numba_gems.core.array import Array
from numba_gems.core.images import standard
from numba_gems.core.program import Option, Program
from numba_gems.core.window import Window, count_windows
from numba_gems.reference import conv_arguments, epilogue
from numba_gems.reference.conv_arguments import OUTPUT, WEIGHT, Finish, Pass, Sliding

from . import direct, direct_mma, direct_weight
from .problem import Convolution, grouped
from .products import AsProducts, Products


def _problem(
    program: Program, described: Pass, bias: Array | None, residual: Array | None, finish: Finish
) -> Convolution:
    computes, axes, dtype = described.computes, described.axes, epilogue.product_type(described.operands)
    conv_arguments.terms_suit(described, bias, residual)
    order = axes[computes].memory_order(*described.layout_from)
    result = program.result(described.result_shape, epilogue.result_type(finish.out_dtype, dtype), order)
    arrays = [standard(result if role == computes else described.arrays[role], axes[role]) for role in range(3)]
    terms = []
    if bias:
        for _ in described.spatial:
            bias = bias.with_axis(1)
        terms.append((bias.broadcast_to(arrays[computes].shape), 1.0))
    if residual and finish.beta != 0:
        terms.append((standard(residual.broadcast_to(result.shape), axes[computes]), finish.beta))
    sliding = zip(Window.over(described.spatial).axes, described.shapes[OUTPUT][2:], strict=True)
    image, weight, output = (grouped(array, role, described.groups) for role, array in enumerate(arrays))
    return Convolution(
        image,
        weight,
        output,
        computes,
        Window(tuple(axis._replace(output=count) for axis, count in sliding)),
        dtype,
        epilogue.is_tf32(finish.precision, dtype),
        tuple(described.names.get(role, "") for role in range(3)),
        finish.alpha,
        tuple((grouped(term, computes, described.groups), scale) for term, scale in terms),
        finish.activation,
    )


def _plan(program: Program, problem: Convolution, finish: Finish) -> None:
    products, options = Products(program, problem, finish.split_k, finish.workspace_limit), list[Option]()
    if products.forms:
        plain = replace(problem, alpha=1.0, activation=epilogue.Activation(None))  # so that calls share the estimates
        if finish.algorithm in ("auto", "direct"):
            family = direct_weight if problem.computes == WEIGHT else direct
            options += family.options(program.gpu, plain, finish.split_k, finish.workspace_limit)
            options += direct_mma.options(program.gpu, plain)
        if finish.algorithm in ("im2col", "implicit_gemm"):
            options += products.options(finish.algorithm)
        elif finish.algorithm == "auto":
            for algorithm in ("implicit_gemm", "im2col")[: 1 + ("patches" in products.forms)]:
                with contextlib.suppress(ValueError):  # it needs more workspace
                    options += products.options(algorithm)
    window = ",".join(f"{axis.stride}:{axis.before}:{axis.dilation}:{axis.output}" for axis in problem.window.axes)
    described = (
        f"conv computes={problem.computes} groups={problem.image.shape[0]} window={window} tf32={problem.tf32}"
        f" result={problem.result.dtype.name}{list(problem.result.steps)} terms={len(problem.terms)}"
        f" algorithm={finish.algorithm} split_k={finish.split_k} workspace_limit={finish.workspace_limit}"
    )
    chosen = program.choose(described, sorted(options, key=lambda option: option.microseconds), finish.config)
    program.algorithm = chosen.algorithm if chosen else "none"
    if chosen is None or isinstance(chosen, AsProducts):
        products.launch(chosen)
    else:
        chosen.launch(program, problem)


def convolve(
    program: Program, name: str, operands: Sequence[Any], size: Any, sliding: Sequence[Any], keywords: Sequence[Any]
) -> None:
    first, second, bias, residual = operands
    described = conv_arguments.pass_of(name, first, second, size, Sliding(*sliding), count_windows)
    finish = conv_arguments.checked_finish(Finish(*keywords))
    _plan(program, _problem(program, described, bias, residual, finish), finish)


def gradient(
    program: Program,
    operands: Sequence[Any],
    wanted: str,
    transposed: bool,
    sliding: Sequence[Any],
    keywords: Sequence[Any],
) -> None:
    """One result of `convolution_backward`."""
    role = "weight" if wanted == "bias" else wanted
    described = conv_arguments.backward_pass_of(operands, role, transposed, Sliding(*sliding), count_windows)
    finish = conv_arguments.checked_finish(Finish(*keywords))
    if wanted != "bias":
        _plan(program, _problem(program, described, None, None, finish), finish)
        return
    checks.floats("grad_output", operands[0])
    sum_channels(program, standard(operands[0], described.axes[OUTPUT]), finish.workspace_limit)


def sum_channels(program: Program, image: Array, workspace_limit: int = 2**30) -> None:
    direct_weight.sum_channels(program, image, program.result(image.shape[1:2], image.dtype), workspace_limit)
