"""Moves the filter kernel's tiles between global and shared memory, whatever their layout in global memory.

A thread moves runs of `RUN` elements, so that it locates once and has many loads in flight.
"""

import enum
from typing import NamedTuple

from numba_gems.core.boundary import Boundary
from numba_gems.core.dtypes import DTYPES
from numba_gems.core.params import FastDivmod, Pointer, Registers
from numba_gems.device.arithmetic import divide, i32, inside, select, unrolled
from numba_gems.device.boundary import source_index
from numba_gems.device.declare import Assembly, device_function
from numba_gems.device.memory import CP_ASYNC_IF, load_if, move, registers, shared_memory, stepped
from numba_gems.device.threads import thread_index

THREADS = 128
RUN = 8
PLANE_ENTRY_BYTES = 32  # a block's shared memory begins with a table of where its planes lie


class LaneOrder(enum.Enum):
    """The axis along which neighbouring lanes lie, which is the one that is closest in global memory."""

    X_IN_ROWS = enum.auto()  # a run takes rows that are evenly spaced
    X_IN_ONE_ROW = enum.auto()  # a run takes columns that are evenly spaced
    Y = enum.auto()  # here and below, a run takes neighbouring columns
    PLANES = enum.auto()


class FilterView(NamedTuple):
    """An array, and the elements between neighbours along each axis. A term is an in channel or a split-K part."""

    data: Pointer
    batch: int
    group: int
    out: int
    term: int
    steps: tuple[int, ...]  # z, y, x


class SmemTile(NamedTuple):
    """Planes of rows in shared memory. Each axis counts runs, and their elements are `spacing` apart."""

    start: int
    plane_pitch: int
    pitch: int
    planes: FastDivmod
    rows: FastDivmod
    columns: FastDivmod
    runs: int
    spacing: int


class Edges(NamedTuple):
    """What lies beyond the source's ends, where that is not zero."""

    boundaries: tuple[Boundary, ...]  # z, y, x
    cval: float


Line = tuple[int, int, int]  # along an axis of an array: a first position, the step to the next, and the size


@device_function
def set_plane(plane: int, half: int, offset: int, y: int, x: int) -> None:
    """Notes where a plane of a tile begins in its array. An entry of the table has room for two tiles."""
    shared_memory("int64")[4 * plane + 2 * half] = offset
    shared_memory("int32")[8 * plane + 4 * half + 2] = y
    shared_memory("int32")[8 * plane + 4 * half + 3] = x


@device_function
def get_plane(plane: int, half: int) -> tuple[int, int, int]:
    corner = registers(2, "int32")
    move(corner, shared_memory("int32") + (8 * plane + 4 * half + 2), 2)
    return shared_memory("int64")[4 * plane + 2 * half], i32(corner[0]), i32(corner[1])


def _run_reader(order: LaneOrder, read: device_function | Assembly) -> device_function:
    along_y = order is LaneOrder.X_IN_ROWS

    @device_function
    def read_run(target: Pointer, apart: int, view: FilterView, offset: int, y: Line, x: Line, tile: SmemTile) -> None:
        """What lies outside the array is zero."""
        (position, step, size), other = (y, x) if along_y else (x, y)
        source, step = view.data + (offset + y[0] * view.steps[1] + x[0] * view.steps[2]), step * tile.spacing
        stride, is_real = step * view.steps[1 if along_y else 2], inside(other[0], other[2])
        for i in unrolled(RUN):
            read(target + i * apart, source, is_real & inside(position + i * step, size))
            source = stepped(source, stride)

    return read_run


@device_function
def _load_one(target: Registers, source: Pointer, is_real: bool) -> None:
    load_if(target, source, 1, is_real)


@device_function
def _no_edge(values: Registers, view: FilterView, offset: int, y: Line, x: Line, tile: SmemTile, edges: Edges) -> bool:
    return False


class RunFunctions(NamedTuple):
    locate: device_function
    load: device_function
    store: device_function
    read_shared: device_function
    write_shared: device_function


def run_functions(order: LaneOrder) -> RunFunctions:
    along_y, is_dense = order is LaneOrder.X_IN_ROWS, order in (LaneOrder.Y, LaneOrder.PLANES)
    planes_first, rows_first = order is LaneOrder.PLANES, order is LaneOrder.Y
    read_run = _run_reader(order, _load_one)

    @device_function
    def locate(run: int, tile: SmemTile) -> tuple[int, int, int]:
        """The plane, row and column of a run's first element."""
        if planes_first:
            rest, plane = divide(run, tile.planes)
            row, column = divide(rest, tile.columns)
        elif rows_first:
            rest, row = divide(run, tile.rows)
            plane, column = divide(rest, tile.columns)
        else:
            rest, column = divide(run, tile.columns)
            plane, row = divide(rest, tile.rows)
        return plane, row, column * RUN if is_dense else column

    @device_function
    def load(values: Registers, view: FilterView, offset: int, y: Line, x: Line, tile: SmemTile) -> None:
        read_run(values, 1, view, offset, y, x, tile)

    @device_function
    def store(values: Registers, view: FilterView, offset: int, y: Line, x: Line, tile: SmemTile) -> None:
        (position, step, size), other = (y, x) if along_y else (x, y)
        target, step = view.data + (offset + y[0] * view.steps[1] + x[0] * view.steps[2]), step * tile.spacing
        stride, is_real = step * view.steps[1 if along_y else 2], other[0] < other[2]
        for i in unrolled(RUN):
            if is_real & (position + i * step < size):
                move(target, values + i, 1)
            target = stepped(target, stride)

    @device_function
    def read_shared(values: Registers, first: Pointer, tile: SmemTile) -> None:
        for i in unrolled(RUN):
            if not is_dense:
                values[i] = first[i * (tile.spacing * tile.pitch if along_y else tile.spacing)]
            elif i % 4 == 0:
                move(values + i, first + i, 4)

    @device_function
    def write_shared(first: Pointer, values: Registers, tile: SmemTile) -> None:
        for i in unrolled(RUN):
            if not is_dense:
                first[i * (tile.spacing * tile.pitch if along_y else tile.spacing)] = values[i]
            elif i % 4 == 0:
                move(first + i, values + i, 4)

    return RunFunctions(locate, load, store, read_shared, write_shared)


def _edge_loader(order: LaneOrder) -> device_function:
    along_y = order is LaneOrder.X_IN_ROWS

    @device_function
    def load_at_edge(
        values: Registers, view: FilterView, offset: int, y: Line, x: Line, tile: SmemTile, edges: Edges
    ) -> bool:
        """Loads a run only if it leaves the array, and says whether it does."""
        (position, step, size), other = (y, x) if along_y else (x, y)
        step, along, beside = step * tile.spacing, 1 if along_y else 2, 2 if along_y else 1
        if inside(other[0], other[2]) & (position >= 0) & (position + (RUN - 1) * step < size):
            return False
        line = source_index(other[0], edges.boundaries[i32(beside)])
        source = view.data + (offset + line * view.steps[i32(beside)])
        for i in unrolled(RUN):
            index = select(line >= 0, source_index(position + i * step, edges.boundaries[i32(along)]), -1)
            load_if(values + i, source + index * view.steps[i32(along)], 1, index >= 0)
            values[i] = select(index >= 0, values[i], edges.cval)
        return True

    return load_at_edge


def tile_loader(
    order: LaneOrder, half: int, accumulator_type: str, is_async: bool, has_edges: bool = False
) -> device_function:
    """`is_async` is for lanes along x and elements that need no conversion. The caller awaits the copies."""
    load_at_edge = _edge_loader(order) if has_edges else _no_edge
    copy_run = _run_reader(order, CP_ASYNC_IF[DTYPES[accumulator_type].itemsize])
    along_y = order is LaneOrder.X_IN_ROWS
    locate, load, _, _, write_shared = run_functions(order)

    @device_function
    def load_tile(
        tile: SmemTile, view: FilterView, y_axis: tuple[int, int], x_axis: tuple[int, int], edges: Edges
    ) -> None:
        """Each axis is the step between the tile's neighbours in the array, and the array's size."""
        values = registers(RUN, accumulator_type)
        for run in range(thread_index(), tile.runs, THREADS):
            plane, row, column = locate(run, tile)
            offset, top, left = get_plane(plane, half)
            y, x = (top + row * y_axis[0], y_axis[0], y_axis[1]), (left + column * x_axis[0], x_axis[0], x_axis[1])
            target = shared_memory(accumulator_type) + (
                tile.start + plane * tile.plane_pitch + row * tile.pitch + column
            )
            if load_at_edge(values, view, offset, y, x, tile, edges):
                write_shared(target, values, tile)
            elif is_async:
                copy_run(target, tile.spacing * tile.pitch if along_y else tile.spacing, view, offset, y, x, tile)
            else:
                load(values, view, offset, y, x, tile)
                write_shared(target, values, tile)

    return load_tile
