"""Plans the six matrix products, which are one GEMM with different shapes."""

import functools
from collections.abc import Sequence

from numba_gems.core.array import Array
from numba_gems.core.dtypes import DTYPES
from numba_gems.core.matrix import Matrix, merged
from numba_gems.core.program import Program
from numba_gems.ops.complex.products import ComplexProduct, RealPass

from . import stand_ins
from .choosing import Limits
from .epilogue import Epilogue
from .options import MathOptions
from .pieces import Pieces
from .problem import Gemm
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


def _plan(program: Program, spec: GemmSpec[Array], math: MathOptions, arrays: Sequence[Array], terms: Terms) -> None:
    """`arrays` are the two real factors and the result."""
    variant = spec.variant
    first, second, out, *addends = _matrices(*arrays, *(term for term, _ in terms))
    alpha = math.alpha.real if arrays[_LEFT].shape[-1] else 1.0  # an empty sum is not scaled
    scaled = tuple((addend, scale) for addend, (_, scale) in zip(addends, terms, strict=True))
    epilogue = Epilogue(out, alpha, scaled, math.activation)
    product = Gemm(first, second, epilogue, DTYPES[math.dtype], math.tf32, (variant.a, variant.b), math.bf16x6)
    program.lists_losers |= math.config is not None
    pieces = Pieces(program, product, Limits(spec.pad, math.split_k))
    problem = f"{variant.name} result={math.out_dtype} tf32={math.tf32} terms={len(terms)}"
    problem += f" pad={spec.pad} split_k={math.split_k}" + " bf16x6" * math.bf16x6
    chosen = program.choose(problem, [] if 0 in product.shape else pieces.options(), math.config)
    program.algorithm = chosen.loop if chosen else "none"
    program.spares = functools.partial(stand_ins.spares, program.gpu, product)
    pieces.launch(chosen)


def gemm(program: Program, spec: GemmSpec[Array], result: Array) -> None:
    math = spec.math
    addends = [spec.addend.broadcast_to(result.shape)] if spec.addend and math.beta != 0 else []
    b = spec.b.transposed(range(spec.b.ndim)[::-1]) if spec.variant.transposes_b else spec.b
    left, right, result, *addends = _without_vectors(spec.a, b, [result, *addends])
    if not math.is_complex:
        _plan(program, spec, math, (left, right, result), [(addend, math.beta.real) for addend in addends])
        return

    def plan_pass(real: RealPass) -> None:
        _plan(program, spec, math.of_parts(real.alpha), real.arrays, real.terms)

    terms = tuple((addend, math.beta) for addend in addends)
    product = ComplexProduct((left, right, result), _RESULT, _SHARED_AXES, math.alpha, terms, math.dtype)
    product.plan(program, product.cheapest_to_expand(), plan_pass)
