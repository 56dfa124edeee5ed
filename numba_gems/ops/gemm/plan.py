"""Plans the six matrix products, which are one GEMM with different shapes."""

from numba_gems.core.array import Array
from numba_gems.core.dtypes import DTYPES
from numba_gems.core.matrix import Matrix, merged
from numba_gems.core.program import Program

from .choosing import Limits
from .epilogue import Epilogue
from .pieces import Pieces
from .problem import Gemm
from .spec import GemmSpec


def _matrices(left: Array, right: Array, results: list[Array]) -> list[Matrix]:
    """The two operands, with K last, and then the arrays that have the result's shape."""
    if right.ndim == 1:
        right, results = right.with_axis(1), [result.with_axis(result.ndim) for result in results]
    if left.ndim == 1:
        left, results = left.with_axis(0), [result.with_axis(result.ndim - 1) for result in results]
    stack, batch = results[0].shape[:-2], range(results[0].ndim - 2)
    left, right = (operand.broadcast_to((*stack, *operand.shape[-2:])) for operand in (left, right))
    right, rows, columns = right.transposed((*batch, -1, -2)), (*batch, -2), (-1,)

    # Matrices that all meet the same right operand are one tall matrix, which fills its tiles better.
    tall = [Matrix.of(array, (), rows, columns) for array in (left, *results)]
    is_even = all(len(merged(matrix.rows)) == 1 for matrix in tall[:2])
    if not any(right.element_strides[:-2]) and (is_even or left.shape[-2] < 8):
        return [tall[0], Matrix.of(right, (), (-2,), columns), *tall[1:]]
    return [Matrix.of(array, batch, (-2,), columns) for array in (left, right, *results)]


def gemm(program: Program, spec: GemmSpec[Array], result: Array) -> None:
    math, variant = spec.math, spec.variant
    addends = [spec.addend.broadcast_to(result.shape)] if spec.addend and math.beta != 0 else []
    b = spec.b.transposed(range(spec.b.ndim)[::-1]) if variant.transposes_b else spec.b
    first, second, out, *terms = _matrices(spec.a, b, [result, *addends])
    alpha = math.alpha if spec.a.shape[-1] else 1.0  # an empty sum is not scaled
    epilogue = Epilogue(out, alpha, tuple((term, math.beta) for term in terms), math.activation)
    product = Gemm(first, second, epilogue, DTYPES[math.dtype], math.tf32, (variant.a, variant.b))
    program.lists_losers |= math.config is not None
    pieces = Pieces(program, product, Limits(spec.pad, math.split_k))
    problem = f"{variant.name} result={math.out_dtype} tf32={math.tf32} terms={len(terms)}"
    problem += f" pad={spec.pad} split_k={math.split_k}"
    chosen = program.choose(problem, [] if 0 in product.shape else pieces.options(), math.config)
    program.algorithm = chosen.loop if chosen else "none"
    pieces.launch(chosen)
