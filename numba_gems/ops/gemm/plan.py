"""Plans the six matrix products, which are one GEMM with different shapes."""

import functools
from collections.abc import Sequence

from numba_gems.core.array import Array
from numba_gems.core.checks import is_complex
from numba_gems.core.dtypes import DTYPES
from numba_gems.core.matrix import Matrix, merged
from numba_gems.core.program import Program, cheapest_first
from numba_gems.ops.complex.products import ComplexProduct, RealPass

from . import choosing, costs, stand_ins
from .choosing import Limits
from .epilogue import Epilogue
from .options import MathOptions
from .pieces import Pieces, is_too_large
from .problem import Gemm, Tile
from .spec import GemmSpec

Terms = Sequence[tuple[Array, float]]
_LEFT, _RIGHT, _RESULT = range(3)
_SHARED_AXES = {
    (_LEFT, _RIGHT): -1,
    (_RIGHT, _LEFT): -2,
    (_LEFT, _RESULT): -2,
    (_RESULT, _LEFT): -2,
    (_RIGHT, _RESULT): -1,
    (_RESULT, _RIGHT): -1,
}


def _without_vectors(left: Array, right: Array, results: list[Array]) -> list[Array]:
    if right.ndim == 1:
        right, results = right.with_axis(1), [result.with_axis(result.ndim) for result in results]
    if left.ndim == 1:
        left, results = left.with_axis(0), [result.with_axis(result.ndim - 1) for result in results]
    return [left, right, *results]


def _matrices(left: Array, right: Array, *results: Array) -> list[Matrix]:
    """The two operands, with K last, and then the arrays that have the result's shape."""
    stack, batch = results[0].shape[:-2], range(results[0].ndim - 2)
    left, right = (operand.broadcast_to((*stack, *operand.shape[-2:])) for operand in (left, right))
    right, rows, columns = right.transposed((*batch, -1, -2)), (*batch, -2), (-1,)

    # Matrices that all meet the same right operand are one tall matrix, which fills its tiles better.
    tall = [Matrix.of(array, (), rows, columns) for array in (left, *results)]
    is_even = all(len(merged(matrix.rows)) == 1 for matrix in tall[:2])
    if not any(right.element_strides[:-2]) and (is_even or left.shape[-2] < 8):
        return [tall[0], Matrix.of(right, (), (-2,), columns), *tall[1:]]
    return [Matrix.of(array, batch, (-2,), columns) for array in (left, right, *results)]


def _product(spec: GemmSpec[Array], math: MathOptions, arrays: Sequence[Array], terms: Terms) -> Gemm:
    """`arrays` are the two factors and the result."""
    first, second, out, *addends = _matrices(*arrays, *(term for term, _ in terms))
    alpha = math.alpha.real if arrays[_LEFT].shape[-1] else 1.0  # an empty sum is not scaled
    scaled = tuple((addend, scale) for addend, (_, scale) in zip(addends, terms, strict=True))
    epilogue = Epilogue(out, alpha, scaled, math.activation)
    return Gemm(first, second, epilogue, DTYPES[math.dtype], math.tf32, (spec.variant.a, spec.variant.b), math.bf16x6)


def _plan_real(program: Program, spec: GemmSpec[Array], math: MathOptions, product: Gemm) -> None:
    program.lists_losers |= math.config is not None
    pieces = Pieces(program, product, Limits(spec.pad, math.split_k))
    problem = f"{spec.variant.name} result={math.out_dtype} tf32={math.tf32} terms={len(product.epilogue.terms)}"
    problem += f" pad={spec.pad} split_k={math.split_k}" + " bf16x6" * math.bf16x6
    chosen = program.choose(problem, [] if 0 in product.shape else pieces.options(), math.config)
    program.algorithm = chosen.loop if chosen else "none"
    program.spares = functools.partial(stand_ins.spares, program.gpu, product)
    pieces.launch(chosen)


def _in_real_passes(program: Program, spec: GemmSpec[Array], math: MathOptions, product: ComplexProduct) -> None:
    def plan_pass(real: RealPass) -> None:
        of_parts = math.of_parts(real.alpha)
        _plan_real(program, spec, of_parts, _product(spec, of_parts, real.arrays, real.terms))

    product.plan(program, product.cheapest_to_expand(), plan_pass)


def _as_complex_gemm(spec: GemmSpec[Array], product: ComplexProduct) -> Gemm | None:
    """If the complex main loops can take it. Their epilogue is the real one, which never mixes the two parts."""
    arrays = *product.arrays, *(term for term, _ in product.terms)
    if (
        any(factor.dtype.name != product.dtype for factor in arrays[:_RESULT])
        or product.alpha.imag
        or any(scale.imag or term.is_conjugated or not is_complex(term) for term, scale in product.terms)
        or any(not array.size or array.alignment(range(array.ndim)) < array.itemsize for array in arrays)
    ):
        return None
    whole = _product(spec, spec.math, product.arrays, [(term, scale.real) for term, scale in product.terms])
    return None if is_too_large((whole.shape[0], *(2 * side for side in whole.shape[1:]))) else whole


def _plan_complex(program: Program, spec: GemmSpec[Array], product: ComplexProduct) -> None:
    gpu, math, whole = program.gpu, spec.math, _as_complex_gemm(spec, product)
    options = choosing.ranked(gpu, whole, Limits(spec.pad, math.split_k)) if whole else []
    if not (whole and options):
        _in_real_passes(program, spec, math, product)
        return
    trial = Program(gpu, 0, lists_losers=program.lists_losers or math.config is not None)
    _in_real_passes(trial, spec, math._replace(config=None), product)
    expanded = product.arrays[product.cheapest_to_expand()]
    expanding_us = costs.pass_us(gpu, 3 * expanded.size * expanded.itemsize)
    # The real loops that TMA feeds are no faster than the complex ones, and would only add their workspace.
    others = (each for each in trial.options if not (isinstance(each.config.tile, Tile) and each.config.tile.by_tma))
    in_passes = [each._replace(microseconds=each.microseconds + expanding_us) for each in others]
    program.lists_losers = trial.lists_losers
    chosen = program.choose(trial.problem, cheapest_first(options + in_passes), math.config)
    program.algorithm = chosen.loop
    if any(option.config == chosen for option in options):
        choosing.launch(program, whole, chosen)
    else:
        with program.following(True):
            _in_real_passes(program, spec, math, product)


def gemm(program: Program, spec: GemmSpec[Array], result: Array) -> None:
    math = spec.math
    addends = [spec.addend.broadcast_to(result.shape)] if spec.addend and math.beta != 0 else []
    b = spec.b.transposed(range(spec.b.ndim)[::-1]) if spec.variant.transposes_b else spec.b
    left, right, result, *addends = _without_vectors(spec.a, b, [result, *addends])
    arrays = left, right, result
    if math.is_complex:
        terms = tuple((addend, math.beta) for addend in addends)
        _plan_complex(program, spec, ComplexProduct(arrays, _RESULT, _SHARED_AXES, math.alpha, terms, math.dtype))
    else:
        _plan_real(program, spec, math, _product(spec, math, arrays, [(addend, math.beta.real) for addend in addends]))
