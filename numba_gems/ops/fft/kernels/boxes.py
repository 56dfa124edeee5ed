"""Moves a block's box between shared memory and either the caller's arrays or the workspace.

A tile is a dense complex array of three axes. A box is the part of it that one block holds: evenly spaced rows of
neighbouring points. Both are made of runs of 16 points along the innermost axis, and half a warp moves a run.
"""

from typing import Literal, NamedTuple

from numba_gems.core.boundary import Boundary
from numba_gems.core.dtypes import DTYPES
from numba_gems.core.matrix import IndexMap
from numba_gems.core.params import FastDivmod, Pointer
from numba_gems.device.arithmetic import divide, i32, inside, select, unrolled
from numba_gems.device.boundary import source_index
from numba_gems.device.declare import device_function, ptx
from numba_gems.device.memory import load_if, move, pinned, registers, strided_by, viewed_as
from numba_gems.device.threads import sync_block, thread_index
from numba_gems.device.views import offset_of

RUN = 16
PITCH = 2 * (RUN + 1)  # reals of a run in shared memory. The extra point keeps the innermost stage off one bank
TABLE_BYTES = 16  # for each run, behind the box
_IN_FLIGHT = 8  # points that a thread loads before it uses the first
_NOWHERE = -(2**62)  # as an offset, which no sum with a true one brings near zero
_WHOLE_RUN = 2**RUN - 1

Rounding = Literal["integer", "bool"]  # to the nearest, which wraps around or is compared with zero


class Box(NamedTuple):
    runs: int
    width: FastDivmod  # of a row, in runs
    gap: int  # between two rows in the tile, in runs


class Place(NamedTuple):
    """Where a block works."""

    entry: int  # of the batch
    pair: int  # of real tiles in that entry, or the number of a complex tile
    origin: int  # the box's first run in the tile


class TileAxis(NamedTuple):
    """Point `i` of tile `t` lies at `t * hop + first + i` in the array."""

    length: FastDivmod
    tiles: FastDivmod
    slices: FastDivmod  # tiles instead, if this is the batch's first axis, and otherwise one
    hop: int
    first: int
    skipped: int  # points at the start of each tile that are left alone
    step: int
    boundary: Boundary


class TiledArray(NamedTuple):
    """The source or the result. Two tiles of a real array are the real and imaginary parts of one."""

    data: Pointer  # to reals
    batch: IndexMap
    axes: tuple[TileAxis, TileAxis, TileAxis]  # innermost first
    rank: int  # later axes have one point
    is_paired: int
    is_complex: int
    is_extended: int  # by anything but zeros
    sign: float  # of the imaginary parts
    fills: tuple[float, float]  # beyond a constant boundary


class Movers(NamedTuple):
    load_array: device_function
    store_array: device_function
    load_workspace: device_function
    store_workspace: device_function


def _nearest(value: float) -> int:
    return int(max(min(round(float(value)), 2**63 - 1), -(2**63))) if abs(value) < float("inf") else 0


_NEAREST = {
    "float32": ptx("cvt.rni.s64.f32 $result, $value;", pure=True, result="l", value="f")(_nearest),
    "float64": ptx("cvt.rni.s64.f64 $result, $value;", pure=True, result="l", value="d")(_nearest),
}


@device_function
def _run_in_tile(box: Box, place: Place, run: int) -> int:
    return place.origin + run + divide(run, box.width)[0] * box.gap


@device_function
def _notes(shared: Pointer, run: int) -> Pointer:
    """In the gap behind a run: a bit for each real that lies in the array, and the run's place in its row."""
    return viewed_as(shared + (run * PITCH + 2 * RUN), "int32")


@device_function
def _table(shared: Pointer, box: Box) -> Pointer:
    """Behind the box: for each run, the offsets in the array of its first real and its first imaginary part."""
    return viewed_as(shared + (box.runs + box.runs % 2) * PITCH, "int64")


@device_function
def _locate(shared: Pointer, box: Box, place: Place, array: TiledArray, threads: int) -> tuple[int, int]:
    """Fills in the notes and the table. Returns where the two parts' tiles begin along the innermost axis."""
    corners, offsets, starts = registers(6, "int32"), registers(2, "int64"), registers(2, "int64")
    start, inner = offset_of(array.batch, place.entry), array.axes[0]
    for part in unrolled(2):
        rest = select(array.is_paired, 2 * place.pair + part, place.pair)
        for a in unrolled(3):
            axis, corners[3 * part + a] = array.axes[a], 0
            if (a == 0) | (a < array.rank):
                rest, tile = divide(rest, axis.tiles)
                corners[3 * part + a] = (tile + divide(place.entry, axis.slices)[1]) * axis.hop + axis.first
        exists = (rest == 0) & (part <= array.is_paired | array.is_complex)
        starts[part] = select(exists, start + part * array.is_complex, _NOWHERE)
    for run in range(thread_index(), box.runs, threads):
        rest, column = divide(_run_in_tile(box, place, run) * RUN, inner.length)
        offsets[0], offsets[1], mask = starts[0], starts[1], i32(0)
        for a in unrolled(2):
            if a + 1 < array.rank:
                axis = array.axes[a + 1]
                rest, point = divide(rest, axis.length)
                for part in unrolled(2):
                    index = corners[3 * part + a + 1] + point
                    if array.is_extended:
                        index = source_index(index, axis.boundary)
                    is_real = inside(index, axis.boundary.size) & (point >= axis.skipped)
                    offsets[part] = select(is_real, offsets[part] + index * axis.step, _NOWHERE)
        for part in unrolled(2):
            left = corners[3 * part] + column
            low = min(max(max(inner.skipped - column, -left), 0), RUN)
            high = select(offsets[part] > _NOWHERE // 2, max(min(inner.boundary.size - left, RUN), low), low)
            mask |= (i32(1) << high) - (i32(1) << low) << RUN * part
            offsets[part] += left * inner.step
        _notes(shared, run)[0], _notes(shared, run)[1] = mask, column
        move(_table(shared, box) + 2 * run, offsets, 2)
    sync_block()
    return corners[0], corners[3]


def movers(dtype: str, rounding: Rounding | None, threads: int) -> Movers:
    runs_at_once, nearest, run_bytes = threads // RUN, _NEAREST[dtype], 2 * RUN * DTYPES[dtype].itemsize
    rounds, is_bool = rounding is not None, rounding == "bool"

    @device_function
    def extend(shared: Pointer, box: Box, array: TiledArray, lefts: tuple[int, int]) -> None:
        """A thread loads each run again that reaches beyond the array, now with the boundary."""
        axis, values = array.axes[0], registers(RUN, dtype)
        for item in range(thread_index(), box.runs << (array.is_paired | array.is_complex), threads):
            part = i32(item >= box.runs)
            run = item - part * box.runs
            if (_notes(shared, run)[0] >> RUN * part) & _WHOLE_RUN != _WHOLE_RUN:
                left, offset = lefts[part] + _notes(shared, run)[1], _table(shared, box)[2 * run + part]
                for lane in unrolled(RUN):
                    index = select(offset > _NOWHERE // 2, source_index(left + lane, axis.boundary), -1)
                    load_if(values + lane, array.data + (offset + (index - left) * axis.step), 1, index >= 0)
                    values[lane] = select(index >= 0, values[lane], array.fills[part])
                for lane in unrolled(RUN):
                    shared[run * PITCH + 2 * lane + part] = select(part, values[lane] * array.sign, values[lane])

    @device_function
    def load_array(shared: Pointer, box: Box, place: Place, array: TiledArray) -> None:
        lefts, lane = _locate(shared, box, place, array, threads), thread_index() % RUN
        data, bit = pinned(array.data + lane * array.axes[0].step), i32(1) << lane
        values, offsets = registers(16, dtype), registers(2, "int64")
        for first in range(thread_index() // RUN, box.runs, _IN_FLIGHT * runs_at_once):
            for i in unrolled(_IN_FLIGHT):
                run = min(first + i * runs_at_once, box.runs - 1)
                mask = _notes(shared, run)[0]
                move(offsets, _table(shared, box) + 2 * run, 2)
                load_if(values + 2 * i, data + offsets[0], 1, mask & bit)
                load_if(values + 2 * i + 1, data + offsets[1], 1, mask & bit << RUN)
            for i in unrolled(_IN_FLIGHT):
                values[2 * i + 1] *= array.sign
                if first + i * runs_at_once < box.runs:
                    move(shared + (first + i * runs_at_once) * PITCH + 2 * lane, values + 2 * i, 2)
        if array.is_extended:
            sync_block()
            extend(shared, box, array, lefts)

    @device_function
    def store_if(target: Pointer, value: float, condition: int) -> None:
        if condition:
            if is_bool:
                target[0] = i32(nearest(value) != 0)
            elif rounds:
                target[0] = nearest(value)
            else:
                target[0] = value

    @device_function
    def store_array(shared: Pointer, box: Box, place: Place, array: TiledArray) -> None:
        _locate(shared, box, place, array, threads)
        lane = thread_index() % RUN
        data, bit = pinned(array.data + lane * array.axes[0].step), i32(1) << lane
        values, offsets = registers(2, dtype), registers(2, "int64")
        for run in range(thread_index() // RUN, box.runs, runs_at_once):
            mask = _notes(shared, run)[0]
            move(offsets, _table(shared, box) + 2 * run, 2)
            move(values, shared + run * PITCH + 2 * lane, 2)
            store_if(pinned(data + offsets[0]), values[0], mask & bit)
            store_if(pinned(data + offsets[1]), values[1] * array.sign, mask & bit << RUN)

    @device_function
    def load_workspace(shared: Pointer, box: Box, place: Place, tile: Pointer) -> None:
        lane, values = thread_index() % RUN, registers(16, dtype)
        for first in range(thread_index() // RUN, box.runs, _IN_FLIGHT * runs_at_once):
            for i in unrolled(_IN_FLIGHT):
                run = first + i * runs_at_once
                source = strided_by(tile + 2 * lane, _run_in_tile(box, place, run), i32(run_bytes))
                load_if(values + 2 * i, source, 2, run < box.runs)
            for i in unrolled(_IN_FLIGHT):
                if first + i * runs_at_once < box.runs:
                    move(shared + (first + i * runs_at_once) * PITCH + 2 * lane, values + 2 * i, 2)

    @device_function
    def store_workspace(shared: Pointer, box: Box, place: Place, tile: Pointer) -> None:
        lane = thread_index() % RUN
        for run in range(thread_index() // RUN, box.runs, runs_at_once):
            target = strided_by(tile + 2 * lane, _run_in_tile(box, place, run), i32(run_bytes))
            move(target, shared + run * PITCH + 2 * lane, 2)

    return Movers(load_array, store_array, load_workspace, store_workspace)
