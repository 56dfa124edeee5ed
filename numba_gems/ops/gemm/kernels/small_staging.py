"""Moves a block's share of a batch of small matrices between global and shared memory."""

from typing import NamedTuple

from numba_gems.core.dtypes import DTYPES
from numba_gems.core.matrix import IndexMap
from numba_gems.core.params import FastDivmod, Pointer
from numba_gems.device.arithmetic import divide, select, unrolled
from numba_gems.device.declare import device_function
from numba_gems.device.memory import cp_async, load_if, move, registers, shared_memory, viewed_as
from numba_gems.device.staging import mirror, run_copier
from numba_gems.device.threads import thread_index
from numba_gems.device.views import offset_of

THREADS = 128
AS_RUN = 0
_AT_ONCE = 4  # loads that a thread has in flight where they are too narrow for cp.async

Share = tuple[int, int, int, int]  # the first matrix, the number of matrices, the first row, and the number of rows


class Staging(NamedTuple):
    """What the copy of one array is compiled for."""

    dtype: str
    vector: int  # of a copy line by line, or AS_RUN for one run of memory that keeps its strides


class Staged(NamedTuple):
    """An array and its place in shared memory. An axis that is broadcast has the stride 0 there too."""

    data: Pointer
    batch: IndexMap
    row_step: int  # in global memory
    line_step: int
    vector_step: int
    offset: int  # in shared memory, in bytes
    matrix_stride: int
    row_stride: int
    column_stride: int
    row_span: int  # from the first element of a row to past its last
    pitch: int  # between lines
    lines: FastDivmod  # of a matrix
    vectors: FastDivmod  # of a line
    rows_per_line: int  # with `rows_per_vector`, tells which row a vector begins in
    rows_per_vector: int


def stager(staging: Staging, is_load: bool) -> tuple[device_function, device_function]:
    """`place` finds the share in shared memory, and `copy` moves it. Loads must be awaited with `cp_async_wait_all`."""
    dtype, as_run, vector = staging.dtype, staging.vector == AS_RUN, max(staging.vector, 1)
    copy_run, held = run_copier(dtype, THREADS, is_load), _AT_ONCE * vector
    is_async = vector * DTYPES[dtype].itemsize == 16

    @device_function
    def start_of(array: Staged, matrix: int, row: int) -> Pointer:
        return array.data + (offset_of(array.batch, matrix) + row * array.row_step)

    @device_function
    def place(array: Staged, share: Share) -> Pointer:
        shared = viewed_as(shared_memory("uint8") + array.offset, dtype)
        return mirror(shared, start_of(array, share[0], share[2])) if as_run else shared

    @device_function
    def copy_as_run(array: Staged, share: Share) -> None:
        first, matrices, top, rows = share
        count = (matrices - 1) * array.matrix_stride + (rows - 1) * array.row_stride + array.row_span
        if is_load:
            copy_run(place(array, share), start_of(array, first, top), count)
        else:
            copy_run(start_of(array, first, top), place(array, share), count)

    @device_function
    def count_of(array: Staged, share: Share) -> int:
        return select(array.matrix_stride > 0, share[1], 1) * array.lines.value * array.vectors.value

    @device_function
    def locate(array: Staged, share: Share, index: int) -> tuple[Pointer, Pointer, bool]:
        """One vector in global and in shared memory, and whether it exists."""
        rest, at = divide(index, array.vectors)
        matrix, line = divide(rest, array.lines)
        in_global = start_of(array, share[0] + matrix, share[2]) + (line * array.line_step + at * array.vector_step)
        in_shared = place(array, share) + (matrix * array.matrix_stride + line * array.pitch + at * vector)
        row = line * array.rows_per_line + at * array.rows_per_vector
        return in_global, in_shared, (row < share[3]) & (index < count_of(array, share))

    @device_function
    def copy_vectors(array: Staged, share: Share) -> None:
        for index in range(thread_index(), count_of(array, share), THREADS):
            in_global, in_shared, exists = locate(array, share, index)
            if exists and is_load:
                cp_async(in_shared, in_global)
            elif exists:
                move(in_global, in_shared, vector)

    @device_function
    def load_narrow_vectors(array: Staged, share: Share) -> None:
        values = registers(held, dtype)
        for first in range(thread_index(), count_of(array, share), _AT_ONCE * THREADS):
            for is_storing in unrolled(2):
                for turn in unrolled(_AT_ONCE):
                    in_global, in_shared, exists = locate(array, share, first + turn * THREADS)
                    if not is_storing:
                        load_if(values + turn * vector, in_global, vector, exists)
                    elif exists:
                        move(in_shared, values + turn * vector, vector)

    return place, copy_as_run if as_run else copy_vectors if is_async or not is_load else load_narrow_vectors
