"""Plans the second kernel of split-K, which adds the partial sums in a fixed order and runs the epilogue."""

import math
from collections.abc import Callable
from dataclasses import replace

from numba_gems.core.array import Array
from numba_gems.core.checks import is_complex
from numba_gems.core.dtypes import DTYPES
from numba_gems.core.matrix import Matrix, dense_like, merged
from numba_gems.core.params import Int64, ceil_div, fast_divmod64, round_up
from numba_gems.core.program import Kernel, Program

from .epilogue import Epilogue
from .kernels.split_k import THREADS, SplitKConfig, sum_parts

MOST_SCATTERED_PARTS = 8  # scattered loads of so few partial sums cost less than scattered stores


def partial_shape(shape: tuple[int, ...], splits: int) -> tuple[int, ...]:
    return splits * shape[0], shape[1], round_up(shape[2], 4)


def as_matrix(partials: Array) -> Matrix:
    return Matrix.of(partials, (0,), (1,), (2,))


def _is_column_major(matrix: Matrix) -> bool:
    down, across = (min(abs(step) or 2**62 for _, step in index) for index in (matrix.rows, matrix.columns))
    return down < across


def scattered_share(out: Matrix) -> float:
    """Of a warp's lanes, those that load partial sums from cache lines of their own while it stores a run of `out`."""
    if _is_column_major(out):
        return 1
    *outer, (_, last_step) = merged(out.columns)
    return min(math.prod(size for size, step in outer if abs(step) < abs(last_step)) - 1, 31) / 31


def _by_steps(model: Matrix) -> Callable[[Matrix], Matrix]:
    """Reorders a matrix's axes, so that its last is the one with the smallest step in `model`."""
    transposes = _is_column_major(model)
    steps = [abs(step) for _, step in (model.rows if transposes else model.columns)]
    order = sorted(range(len(steps)), key=lambda axis: -steps[axis])

    def reorder(matrix: Matrix) -> Matrix:
        matrix = matrix.transposed() if transposes else matrix
        return replace(matrix, columns=tuple(matrix.columns[axis] for axis in order))

    return reorder


def add_partials(
    program: Program, partials: Array, channel_pitches: tuple[int, ...], epilogue: Epilogue, accumulator_type: str
) -> None:
    """`partials` has a `partial_shape`."""
    out, (matrices, height, width) = epilogue.out, partials.shape
    rows, columns = dense_like(out.rows, width, channel_pitches[0]), dense_like(out.columns, 1, channel_pitches[1])
    first, count = Matrix(partials, ((out.shape[0], height * width),), rows, columns), matrices // out.shape[0]
    if count <= MOST_SCATTERED_PARTS:
        reorder = _by_steps(out)
        first, epilogue = reorder(first), epilogue.changed(reorder)
    add_up(program, first, count, out.shape[0] * height * width, epilogue, accumulator_type)


def add_up(program: Program, first: Matrix, count: int, step: int, epilogue: Epilogue, accumulator_type: str) -> None:
    """`count` matrices like `first`, `step` elements apart. With none, the sums are zero."""
    if is_complex(first.origin):
        first, step, epilogue = first.interleaved(), 2 * step, epilogue.changed(Matrix.interleaved)
    vector = math.gcd(epilogue.vector(16 // DTYPES[accumulator_type].itemsize), first.vector() if count else 0)
    batches, rows, columns = epilogue.out.shape
    vectors, groups = batches * rows * columns // vector, 1
    while groups < 32 and count > 8 * groups and vectors * groups < 1024 * program.gpu.multiprocessors:
        groups *= 2
    kernel = Kernel(
        sum_parts, SplitKConfig(epilogue.config(accumulator_type, vector), groups, count > 32 * groups), THREADS
    )
    arguments = (
        first.view,
        count,
        Int64(step),
        epilogue.params(accumulator_type),
        fast_divmod64(columns // vector),
        fast_divmod64(rows),
    )
    program.launch(kernel, ceil_div(vectors, THREADS // groups), *arguments, Int64(vectors), shared_bytes=16 * THREADS)


def finish_zeros(program: Program, epilogue: Epilogue, accumulator_type: str) -> None:
    add_up(program, as_matrix(program.scratch((0, 0, 0), DTYPES[accumulator_type])), 0, 0, epilogue, accumulator_type)
