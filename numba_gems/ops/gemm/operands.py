"""Aligned copies of an operand. A copy by "depth" is K-major, and one by "rows" is M- or N-major.

A copy by "vectors" has channels of zero up to a whole vector, which the gather loops multiply with the others.
"""

from dataclasses import replace

from numba_gems.core.array import Array
from numba_gems.core.matrix import Matrix, Operand, Patches, merged
from numba_gems.core.params import round_up

from .copies import Copies
from .problem import Gemm


def is_k_major(operand: Operand) -> bool:
    """Whether the stride along K is smaller than that along M or N."""
    if isinstance(operand, Patches):
        *_, last, channel = (abs(step) or 2**62 for step in operand.image.element_strides)
        return (channel <= last) != operand.is_transposed
    rows, depth = (abs(merged(index)[-1][1]) or 2**62 for index in (operand.rows, operand.columns))
    return depth <= rows


def is_aligned(operand: Operand) -> bool:
    return (operand if is_k_major(operand) else operand.transposed()).vector(partial=True) * operand.itemsize == 16


def copy_kinds(operand: Operand) -> tuple[str, ...]:
    """The cheaper one first."""
    if isinstance(operand, Patches):
        return ("rows" if operand.is_transposed else "depth",)
    return ("depth", "rows") if is_k_major(operand) else ("rows", "depth")


def _in_vectors(channels: int, gemm: Gemm) -> int:
    return round_up(channels, min(16 // gemm.dtype.itemsize, 1 << (channels - 1).bit_length()))


def has_ragged_channels(operand: Operand, gemm: Gemm) -> bool:
    """Whether a copy by "vectors" would widen its gather."""
    return isinstance(operand, Patches) and _in_vectors(operand.image.shape[-1], gemm) > operand.image.shape[-1]


def _with_zero_channels(copy: Operand, gemm: Gemm) -> Operand:
    if isinstance(copy, Patches):
        *outer, channels = copy.image.shape
        return replace(copy, image=replace(copy.image, shape=(*outer, _in_vectors(channels, gemm))))
    *taps, (channels, step) = copy.columns
    return replace(copy, columns=(*taps, (_in_vectors(channels, gemm), step)))


def _copied_matrix(copies: Copies, name: str, matrix: Matrix, gemm: Gemm, flat_columns: bool, cuts: bool) -> Matrix:
    """The pieces of a cut are one more axis of the batch."""
    columns = merged(matrix.columns) if flat_columns else matrix.columns
    axes = [*((size if step else 1, step) for size, step in matrix.batch), *matrix.rows, *columns]
    shape, strides = zip(*((size, step * matrix.itemsize) for size, step in axes), strict=True)
    source = replace(matrix.origin, shape=shape, strides=strides)
    copy = copies.add_cut(name, source) if cuts else copies.add(name, source, gemm.dtype)
    all_steps = list(copy.element_strides)
    pieces = ((copy.shape[-2], all_steps.pop(-2)),) if cuts else ()
    steps = iter(all_steps)
    batch, rows, columns = (
        tuple((size, next(steps)) for size, _ in index) for index in (matrix.batch, matrix.rows, columns)
    )
    return Matrix(copy, batch + pieces, rows, columns)


def _copied_image(copies: Copies, name: str, image: Array, gemm: Gemm) -> Array:
    """To channels-last memory. A group's channels fill whole boxes, or the next group's NaNs would leak in."""
    last = image.ndim - 1
    multiple = 1 if image.shape[0] == 1 else 32 // gemm.dtype.itemsize
    copy = copies.add(name, image.transposed((*range(1, last), 0, last)), gemm.dtype, multiple)
    return copy.transposed((last - 1, *range(last - 1), last))


def with_copies(copies: Copies, gemm: Gemm, kinds: tuple[str, str], cuts_right: bool = False) -> Gemm:
    if not any(kinds):
        return gemm
    operands: list[Operand] = []
    for name, operand, kind, cuts in zip(gemm.names, gemm.operands, kinds, (False, cuts_right), strict=True):
        if not kind:
            operands.append(operand)
        elif isinstance(operand, Patches):
            operands.append(
                replace(operand, image=_copied_image(copies, name, operand.image, gemm), has_zero_padding=True)
            )
        elif kind == "rows":
            operands.append(_copied_matrix(copies, name, operand.transposed(), gemm, True, cuts).transposed())
        else:
            operands.append(_copied_matrix(copies, name, operand, gemm, False, cuts))
        if kind == "vectors":
            operands[-1] = _with_zero_channels(operands[-1], gemm)
    return replace(gemm, left=operands[0], right=operands[1])
