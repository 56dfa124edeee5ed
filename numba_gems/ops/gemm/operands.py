"""The copies that a factor may get. Each is named for what runs along its aligned rows: "depth" or "rows"."""

from dataclasses import replace

from numba_gems.core.array import Array
from numba_gems.core.matrix import Matrix, Operand, Patches, merged

from .copies import Copies
from .problem import Gemm


def is_k_major(factor: Operand) -> bool:
    """Whether neighbours in depth are nearer in memory than neighbours in rows."""
    if isinstance(factor, Patches):
        *_, last, channel = (abs(step) or 2**62 for step in factor.image.element_strides)
        return (channel <= last) != factor.is_transposed
    rows, depth = (abs(merged(index)[-1][1]) or 2**62 for index in (factor.rows, factor.columns))
    return depth <= rows


def is_aligned(factor: Operand) -> bool:
    return (factor if is_k_major(factor) else factor.transposed()).vector(partial=True) * factor.itemsize == 16


def copy_kinds(factor: Operand) -> tuple[str, ...]:
    """The cheaper one first."""
    if isinstance(factor, Patches):
        return ("rows" if factor.is_transposed else "depth",)
    return ("depth", "rows") if is_k_major(factor) else ("rows", "depth")


def _copied_matrix(copies: Copies, name: str, matrix: Matrix, product: Gemm, flat_columns: bool) -> Matrix:
    columns = merged(matrix.columns) if flat_columns else matrix.columns
    axes = [*((size if step else 1, step) for size, step in matrix.batch), *matrix.rows, *columns]
    shape, strides = zip(*((size, step * matrix.itemsize) for size, step in axes), strict=True)
    copy = copies.add(name, replace(matrix.origin, shape=shape, strides=strides), product.dtype)
    steps = iter(copy.element_strides)
    batch, rows, columns = (
        tuple((size, next(steps)) for size, _ in index) for index in (matrix.batch, matrix.rows, columns)
    )
    return Matrix(copy, batch, rows, columns)


def _copied_image(copies: Copies, name: str, image: Array, product: Gemm) -> Array:
    """To channels-last memory. A group's channels fill whole boxes, or the next group's NaNs would leak in."""
    last = image.ndim - 1
    multiple = 1 if image.shape[0] == 1 else 32 // product.dtype.itemsize
    copy = copies.add(name, image.transposed((*range(1, last), 0, last)), product.dtype, multiple)
    return copy.transposed((last - 1, *range(last - 1), last))


def with_copies(copies: Copies, product: Gemm, kinds: tuple[str, str]) -> Gemm:
    factors: list[Operand] = []
    for name, factor, kind in zip(product.names, product.factors, kinds, strict=True):
        if not kind:
            factors.append(factor)
        elif isinstance(factor, Patches):
            factors.append(
                replace(factor, image=_copied_image(copies, name, factor.image, product), has_zero_padding=True)
            )
        elif kind == "depth":
            factors.append(_copied_matrix(copies, name, factor, product, flat_columns=False))
        else:
            factors.append(_copied_matrix(copies, name, factor.transposed(), product, flat_columns=True).transposed())
    return replace(product, left=factors[0], right=factors[1])
