"""The gradient of max pooling over windows that overlap, in one pass whose time does not grow with the window.

A block owns a box of the result, in shared memory, and its warps read the windows that reach it 32 at a time. Lanes
whose windows chose the same element add their gradients pairwise, and the warps then take turns to add those sums to
the box. So sums have one order and need no atomics.
"""

from typing import NamedTuple

from numba_gems.core.dtypes import DTYPES, compute_type
from numba_gems.core.images import Strided32
from numba_gems.core.params import FastDivmod, Pointer, Registers
from numba_gems.core.program import KernelFunction
from numba_gems.device import cuda
from numba_gems.device.arithmetic import divide, i32, inside, select, unrolled
from numba_gems.device.declare import device_function
from numba_gems.device.memory import load_if, misalignment, move, registers, shared_memory
from numba_gems.device.threads import (
    FROM_LANE,
    block_index,
    count_lanes,
    lanes_with,
    nearest_lane_below,
    sync_block,
    sync_warp,
    thread_index,
)
from numba_gems.device.windows import element32

UNROLL = 4  # windows that a lane has in flight


class BoxScatterConfig(NamedTuple):
    dtype: str
    index_dtype: str
    rank: int
    channels_inner: bool
    is_dilated: bool
    warps: int
    is_run: bool  # a box is contiguous in the result


class ScatterWindow(NamedTuple):
    """Along one axis. That of the channels has windows of one tap."""

    size: FastDivmod
    span: int
    stride: FastDivmod
    before: int
    dilation: FastDivmod
    output: int


class Boxes(NamedTuple):
    """The tuples are for the channels and the spatial axes."""

    counts: tuple[FastDivmod, ...]
    lengths: tuple[FastDivmod, ...]
    elements: int  # of one box
    reaching: tuple[FastDivmod, ...]  # no more windows reach one box
    windows: int


def _peer_adder(value_type: str) -> device_function:
    value_of, number_of = FROM_LANE[value_type], FROM_LANE["int32"]

    @device_function
    def add_peers(place: int, value: float) -> tuple[int, float]:
        """Of the lanes with one `place`, the highest keeps it and gets their sum. A negative place is none."""
        peers = lanes_with(place)
        below = select(place >= 0, nearest_lane_below(peers), -1)
        while count_lanes(below >= 0):  # each round doubles how many peers a lane has summed
            more, further = value_of(value, below), number_of(below, below)
            value, below = select(below >= 0, value + more, value), select(below >= 0, further, -1)
        return select(peers & i32(-2 << thread_index() % 32) == 0, place, -1), value

    return add_peers


def _run_storer(dtype: str, threads: int) -> device_function:
    vector = 16 // DTYPES[dtype].itemsize

    @device_function
    def store_run(target: Pointer, box: Pointer, count: int) -> None:
        """`box` lies as far past a whole vector as `target` does."""
        for first in range(thread_index() * vector - misalignment(target), count, threads * vector):
            if (first >= 0) & (first + vector <= count):
                move(target + first, box + first, vector)
            else:
                for number in range(max(first, 0), min(first + vector, count)):
                    target[number] = box[number]

    return store_run


def scatter_in_boxes(config: BoxScatterConfig) -> KernelFunction:
    dtype, index_type, rank, channels_inner, is_dilated, warps, is_run = config
    value_type, count, held, threads = compute_type(dtype), 1 + rank, UNROLL * (1 + rank), 32 * warps
    add_peers, store_run = _peer_adder(value_type), _run_storer(dtype, threads)
    cleared = 16 // DTYPES[value_type].itemsize

    @device_function
    def axis_at(turn: int) -> int:
        """Innermost first."""
        return (count - turn) % count if channels_inner else rank - turn

    @device_function
    def split(digits: Registers, number: int, sizes: tuple[FastDivmod, ...]) -> int:
        """Returns what is left above them."""
        for turn in unrolled(count):
            number, digits[axis_at(turn)] = divide(number, sizes[axis_at(turn)])
        return number

    @device_function
    def place_of(index: int, window: Registers, start: Registers, axes: tuple[ScatterWindow, ...], boxes: Boxes) -> int:
        """In the box, or -1 for an index that lies outside it or is no tap of its window."""
        position, is_here = registers(count, "int32"), inside(index, 2**31 - 1)
        rest = select(is_here, i32(index), 0)
        for turn in unrolled(rank - 1):
            rest, position[rank - turn] = divide(rest, axes[rank - turn].size)
        position[0], position[1], place = window[0], rest, i32(0)
        for turn in unrolled(count):
            axis = axis_at(rank - turn)
            own, length = position[axis] - start[axis], boxes.lengths[axis].value
            place, is_here = place * length + own, is_here & inside(own, length)
            if axis > 0:
                tap = position[axis] + axes[axis].before - window[axis] * axes[axis].stride.value
                is_here &= inside(tap, axes[axis].span)
                if is_dilated:
                    is_here &= divide(max(tap, 0), axes[axis].dilation)[1] == 0
        return select(is_here, place, -1)

    @device_function
    def store_box(image: Strided32, batch: int, box: Pointer, start: Registers, sizes: Registers, boxes: Boxes) -> None:
        position = registers(count, "int32")
        for number in range(thread_index(), boxes.elements, threads):
            split(position, number, boxes.lengths)
            is_real = True
            for axis in unrolled(count):
                is_real &= position[axis] < sizes[axis]
                position[axis] += start[axis]
            if is_real:
                element32(image, batch, position)[0] = box[number]

    @cuda.jit
    def kernel(
        image: Strided32, pooled: Strided32, indices: Strided32, axes: tuple[ScatterWindow, ...], boxes: Boxes
    ) -> None:
        start, sizes, first = registers(count, "int32"), registers(count, "int32"), registers(count, "int32")
        batch, elements, zeros = split(start, block_index(), boxes.counts), i32(1), registers(cleared, value_type)
        for axis in unrolled(count):
            start[axis] *= boxes.lengths[axis].value
            sizes[axis] = min(boxes.lengths[axis].value, axes[axis].size.value - start[axis])
            past = start[axis] + axes[axis].before - axes[axis].span + axes[axis].stride.value
            first[axis], elements = divide(max(past, 0), axes[axis].stride)[0], elements * sizes[axis]
        shift = misalignment(element32(image, batch, start)) if is_run else i32(0)
        box = shared_memory(value_type) + shift
        for i in unrolled(cleared):
            zeros[i] = 0
        for number in range(thread_index() * cleared, shift + boxes.elements, threads * cleared):
            move(shared_memory(value_type) + number, zeros, cleared)
        sync_block()

        windows, places = registers(held, "int32"), registers(UNROLL, "int32")
        chosen, gradients = registers(UNROLL, index_type), registers(UNROLL, value_type)
        warp = thread_index() // 32
        for lowest in range(i32(0), boxes.windows, threads * UNROLL):
            for i in unrolled(UNROLL):
                window = windows + i * count
                is_real = split(window, lowest + threads * i + thread_index(), boxes.reaching) == 0
                for axis in unrolled(count):
                    window[axis] += first[axis]
                    is_real &= window[axis] < axes[axis].output
                load_if(chosen + i, element32(indices, batch, window), 1, is_real)
                load_if(gradients + i, element32(pooled, batch, window), 1, is_real)
                places[i] = select(is_real, 0, -1)
            for i in unrolled(UNROLL):
                if lowest + threads * i + 32 * warp < boxes.windows:
                    place = places[i] | place_of(chosen[i], windows + i * count, start, axes, boxes)
                    places[i], gradients[i] = add_peers(place, gradients[i])
            for turn in range(i32(0), min(warps, (boxes.windows - lowest + 31) // 32)):
                if turn == warp:
                    for i in unrolled(UNROLL):
                        if places[i] >= 0:
                            box[places[i]] += gradients[i]
                        sync_warp()
                sync_block()

        if is_run:
            store_run(element32(image, batch, start), box, elements)
        else:
            store_box(image, batch, box, start, sizes, boxes)

    return kernel
