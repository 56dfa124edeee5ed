"""Lays out one array's share of a block of the small-matrix kernel in shared memory."""

import math
from typing import NamedTuple

from numba_gems.core.gpu import SECTOR_BYTES
from numba_gems.core.matrix import Matrix, index_map, merged
from numba_gems.core.params import Int64, ceil_div, fast_divmod, round_up

from .kernels.small_staging import AS_RUN, Staged, Staging

_MOST_READ_PER_USED = 2  # of a run with gaps

Axes = tuple[tuple[int, int], ...]  # the size and the step of the share's matrices, rows and columns


class SharedLayout(NamedTuple):
    """Counts are in elements. The fields after `strides` are those of `Staged`, for a copy line by line."""

    matrix: Matrix
    size: int
    vector: int
    strides: tuple[int, ...]  # of matrices, rows and columns
    lines: int = 1
    vectors: int = 1
    pitch: int = 0
    line_step: int = 0
    vector_step: int = 0
    rows_per_line: int = 0
    rows_per_vector: int = 0

    @property
    def bytes(self) -> int:
        """With room for a run's misalignment."""
        return round_up(self.size * self.matrix.itemsize, 16) + 16

    @property
    def is_narrow(self) -> bool:
        return 0 < self.vector * self.matrix.itemsize < 16

    @property
    def copies(self) -> int:
        """Of one vector each."""
        if self.vector == AS_RUN:
            return ceil_div(self.size * self.matrix.itemsize, 16)
        return (self.size // self.strides[0] if self.strides[0] else 1) * self.lines * self.vectors

    @property
    def waste(self) -> float:
        """How many times its own bytes a copy moves, if its elements lie apart."""
        itemsize = self.matrix.itemsize
        return min(max(abs(self.vector_step), 1), SECTOR_BYTES / itemsize) if self.vector == 1 else 1

    @property
    def staging(self) -> Staging:
        return Staging(self.matrix.origin.dtype.name, self.vector)

    def staged(self, offset: int) -> Staged:
        matrix = self.matrix
        return Staged(
            matrix.origin.pointer,
            index_map(merged(matrix.batch)),
            row_step=Int64(merged(matrix.rows)[0][1]),
            line_step=Int64(self.line_step),
            vector_step=Int64(self.vector_step),
            offset=offset,
            matrix_stride=self.strides[0],
            row_stride=self.strides[1],
            column_stride=self.strides[2],
            row_span=(matrix.shape[2] - 1) * self.strides[2] + 1,
            pitch=self.pitch,
            lines=fast_divmod(self.lines),
            vectors=fast_divmod(self.vectors),
            rows_per_line=self.rows_per_line,
            rows_per_vector=self.rows_per_vector,
        )


def _run_length(axes: Axes, most_per_used: int) -> int | None:
    length = 1 + sum((size - 1) * step for size, step in axes)
    fits = length <= most_per_used * math.prod(size for size, _ in axes)
    return length if fits and all(step >= 0 for _, step in axes) else None


def _in_lines(matrix: Matrix, matrices: int, lines: int, length: int, vector: int) -> SharedLayout:
    """Lines and matrices lie an odd number of vectors apart, which spreads them over the banks."""
    pitch = length // vector | 1
    stride = (lines * pitch | 1) * vector
    return SharedLayout(
        matrix, matrices * stride, vector, (stride * (matrices > 1),), lines, length // vector, pitch * vector
    )


def _by_lines(matrix: Matrix, axes: Axes) -> SharedLayout:
    """A line is a row or a column, whichever is nearer to contiguous."""
    (matrices, _), (rows, row_step), (columns, column_step) = axes
    if rows > 1 and (columns == 1 or abs(row_step) < abs(column_step)):
        vector = math.gcd(matrix.transposed().vector(), rows)
        layout = _in_lines(matrix, matrices, columns, rows, vector)
        strides = (*layout.strides, 1, layout.pitch * (columns > 1))
        return layout._replace(
            strides=strides, line_step=column_step, vector_step=vector * row_step, rows_per_vector=vector
        )
    vector = matrix.vector()
    layout = _in_lines(matrix, matrices, rows, columns, vector)
    strides = (*layout.strides, layout.pitch * (rows > 1), int(columns > 1))
    return layout._replace(strides=strides, line_step=row_step, vector_step=vector * column_step, rows_per_line=1)


def shared_layout(matrix: Matrix, matrices: int, rows: int, is_result: bool) -> SharedLayout:
    """The widest copy wins, and padded lines win over a run. The matrix's rows and columns must be one axis each."""
    batch, (row_axis,), (column_axis,) = map(merged, matrix.indices)
    batch_step = next((step for _, step in batch[::-1] if step), 0)
    whole = (matrices, batch_step), (rows, row_axis[1]), column_axis
    axes = tuple((size, step) if size > 1 and step else (1, 0) for size, step in whole)
    layout = _by_lines(matrix, axes)
    if rows == row_axis[0] and (length := _run_length(axes[1:], 1)) and length > 1:
        vector = Matrix(matrix.origin, batch, (), ((length, 1),)).vector()
        if vector > layout.vector:  # each matrix is one line
            layout = _in_lines(matrix, axes[0][0], 1, length, vector)
            layout = layout._replace(strides=(*layout.strides, axes[1][1], axes[2][1]), vector_step=vector)
    length = _run_length(axes, 1 if is_result else _MOST_READ_PER_USED)
    if layout.is_narrow and length and (len(batch) == 1 or matrices == 1):
        return SharedLayout(matrix, length, AS_RUN, tuple(step for _, step in axes))
    return layout
