"""Plans the six matrix products, which are one product with different shapes."""

from typing import Any

from numba_gems.core.array import Array
from numba_gems.core.matrix import Matrix, merged
from numba_gems.core.program import Program
from numba_gems.reference import epilogue as arguments
from numba_gems.reference import products

from .choosing import Limits
from .epilogue import Epilogue
from .pieces import Pieces
from .problem import Product


def _matrices(left: Array, right: Array, results: list[Array]) -> list[Matrix]:
    """The two factors, with their depth last, and then the arrays that have the result's shape."""
    if right.ndim == 1:
        right, results = right.with_axis(1), [result.with_axis(result.ndim) for result in results]
    if left.ndim == 1:
        left, results = left.with_axis(0), [result.with_axis(result.ndim - 1) for result in results]
    stack, batch = results[0].shape[:-2], range(results[0].ndim - 2)
    left, right = (factor.broadcast_to((*stack, *factor.shape[-2:])) for factor in (left, right))
    right, rows, columns = right.transposed((*batch, -1, -2)), (*batch, -2), (-1,)

    # Matrices that all meet the same right factor are one tall matrix, which fills its tiles better.
    tall = [Matrix.of(array, (), rows, columns) for array in (left, *results)]
    is_even = all(len(merged(matrix.rows)) == 1 for matrix in tall[:2])
    if not any(right.steps[:-2]) and (is_even or left.shape[-2] < 8):
        return [tall[0], Matrix.of(right, (), (-2,), columns), *tall[1:]]
    return [Matrix.of(array, batch, (-2,), columns) for array in (left, right, *results)]


def multiply(
    program: Program,
    name: str,
    left: Array,
    right: Array,
    addend: Array | None,
    beta: Any,
    alpha: Any,
    activation: Any,
    precision: Any,
    out_dtype: Any,
    pad: Any,
    split_k: Any,
    config: Any,
) -> None:
    form = products.FORMS[name]
    dtype = arguments.product_type({form.names[0]: left, form.names[1]: right})
    result = program.result(products.result_shape(form, left, right, addend), arguments.result_type(out_dtype, dtype))
    beta, alpha = arguments.scalar("beta", beta), arguments.scalar("alpha", alpha)
    addends = [addend.broadcast_to(result.shape)] if addend and beta != 0 else []
    right = right.transposed(range(right.ndim)[::-1]) if form.transposes else right
    first, second, out, *terms = _matrices(left, right, [result, *addends])
    alpha = alpha if first.shape[2] else 1.0  # an empty sum is not scaled
    epilogue = Epilogue(out, alpha, tuple((term, beta) for term in terms), arguments.activation_of(activation))
    product = Product(first, second, epilogue, dtype, arguments.is_tf32(precision, dtype), form.names[:2])
    limits = Limits(products.padding_choice(pad), arguments.most_parts(split_k))
    pieces = Pieces(program, product, limits)
    problem = f"{name} result={result.dtype.name} tf32={product.tf32} terms={len(terms)}"
    problem += f" pad={limits.pad} split_k={limits.parts}"
    chosen = program.choose(problem, [] if 0 in product.shape else pieces.options(), config)
    program.algorithm = chosen.loop if chosen else "none"
    pieces.launch(chosen)
