"""Sums that are computed in parts, and then added in a fixed order."""

import math

from ..arguments import Wide, ceil_div, round_up, wide_divisor
from ..array import DTYPES, Array
from ..epilogue import Epilogue
from ..matrix import Index, Matrix
from ..program import Kernel, Program

THREADS = 256


def partial_shape(shape: tuple[int, ...], parts: int) -> tuple[int, ...]:
    return parts * shape[0], shape[1], round_up(shape[2], 4)


def as_matrix(partials: Array) -> Matrix:
    return Matrix.of(partials, (0,), (1,), (2,))


def without_padding(wanted: Index, step: int, channel_pitch: int) -> Index:
    """Where the entries of `wanted` lie, if they are `step` apart but for its last axis being padded to a pitch."""
    total, channels = math.prod(size for size, _ in wanted), wanted[-1][0]
    return ((total // channels, channel_pitch * step), (channels, step)) if channel_pitch else ((total, step),)


def add_up(program: Program, first: Matrix, count: int, step: int, epilogue: Epilogue, sum_type: str) -> None:
    """`count` parts like `first`, `step` elements apart. With none, the sums are zero."""
    vector = math.gcd(epilogue.vector(16 // DTYPES[sum_type].itemsize), first.vector() if count else 0)
    batches, rows, columns = epilogue.out.shape
    vectors, teams = batches * rows * columns // vector, 1
    while teams < 32 and count > 8 * teams and vectors * teams < 1024 * program.gpu.multiprocessors:
        teams *= 2
    kernel = Kernel("epilogue", "sum_parts", (epilogue.ending(sum_type, vector), teams), THREADS)
    arguments = (
        first.view,
        count,
        Wide(step),
        epilogue.output(sum_type),
        wide_divisor(columns // vector),
        wide_divisor(rows),
    )
    program.launch(kernel, ceil_div(vectors, THREADS // teams), *arguments, Wide(vectors), shared_bytes=16 * THREADS)


def finish_zeros(program: Program, epilogue: Epilogue, sum_type: str) -> None:
    add_up(program, as_matrix(program.scratch((0, 0, 0), DTYPES[sum_type])), 0, 0, epilogue, sum_type)
