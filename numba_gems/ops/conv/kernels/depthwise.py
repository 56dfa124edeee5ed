"""Depthwise 16-bit filters of up to 7x7, channels last. A thread walks down a strip of a few columns.

It keeps the filters of two channels in registers, or their gradients, with the output rows that the current input
row belongs to. The lanes of a strip copy its rows into a ring in shared memory, a few steps before their use.
"""

from typing import NamedTuple

import numpy as np

from numba_gems.core.dtypes import DTYPES
from numba_gems.core.images import Strided
from numba_gems.core.params import FastDivmod, Pointer, Registers
from numba_gems.core.program import KernelFunction
from numba_gems.device import cuda
from numba_gems.device.arithmetic import divide, i32, inside, select, unrolled
from numba_gems.device.declare import Assembly, device_function, ptx
from numba_gems.device.memory import (
    CP_ASYNC_IF,
    cp_async_commit,
    cp_async_wait_all,
    cp_async_waiter,
    load_if,
    registers,
    shared_memory,
    stepped,
)
from numba_gems.device.threads import block_index, sync_block, sync_warp, thread_index
from numba_gems.ops.gemm.kernels.epilogue import EpilogueConfig, EpilogueParams

from .direct_tile import THREADS, RowAccess, address_of
from .epilogue import tile_storer

CHANNELS = 2  # of a thread, which are one word
VECTOR = 8  # the channels of one copy
STAGES = 4  # of the ring
_COPIED_COLUMNS = VECTOR // CHANNELS  # by one instruction of a strip's lanes

RowSource = tuple[Pointer, int, int, int]  # a lane's first copy in row 0, its column, and the rows' start and stop


class DepthwiseKernelConfig(NamedTuple):
    dtype: str
    kernel: tuple[int, int]
    stride: int  # 1 or 2
    columns: int
    slots: int  # pairs of channels in a block
    epilogue: EpilogueConfig | None  # a weight gradient has none

    @property
    def taps(self) -> int:
        return self.kernel[0] * self.kernel[1]

    @property
    def loaded_columns(self) -> int:
        return (self.columns - 1) * self.stride + self.kernel[1]

    @property
    def open_rows(self) -> int:
        """Of the output, which one row of the input may belong to."""
        return -(-self.kernel[0] // self.stride)

    @property
    def ring_words(self) -> int:
        return STAGES * THREADS * self.loaded_columns

    @property
    def shared_bytes(self) -> int:
        if self.epilogue:  # the ring, then the filters, to which every thread adds as many
            return 4 * (self.ring_words + self.slots * self.pitch + 2 * THREADS)
        return 4 * max(self.ring_words + STAGES * THREADS * self.columns, THREADS * self.pitch)

    @property
    def pitch(self) -> int:
        """Between pairs of filters in shared memory. It is odd, so that they begin on different banks."""
        return CHANNELS * self.taps + 1


class StripGrid(NamedTuple):
    channels: int
    slabs: FastDivmod  # of `slots` pairs of channels
    strips: int
    stride: int  # between the strips of one thread
    across: FastDivmod
    down: FastDivmod
    rows: int  # of a strip
    steps: int  # the input rows of a strip
    size: tuple[int, int]
    before: tuple[int, int]
    output: tuple[int, int]


class DepthwiseWeights(NamedTuple):
    data: Pointer
    channel: int
    row: int
    column: int


def _unpacker(dtype: str, text: str) -> Assembly:
    @ptx(text, pure=True, pair="=f2", word="r")
    def unpack(pair: Registers, word: int) -> None:
        pair[0], pair[1] = np.array([word % 2**32], "<u4").view(DTYPES[dtype]).astype(np.float32)

    return unpack


_UNPACK = {
    "float16": _unpacker(
        "float16", "{ .reg .b16 l, h; mov.b32 {l, h}, $word; cvt.f32.f16 $pair0, l; cvt.f32.f16 $pair1, h; }"
    ),
    "bfloat16": _unpacker(
        "bfloat16",
        "{ .reg .b32 l, h; shl.b32 l, $word, 16; and.b32 h, $word, 0xffff0000; mov.b32 $pair0, l; mov.b32 $pair1, h; }",
    ),
}


@device_function
def _locate_strip(strip: int, grid: StripGrid, columns: int) -> tuple[int, int, int, int]:
    """Its batch, its first row and column of the output, and its number of rows. Beyond the last, that is 0."""
    rest, x = divide(strip, grid.across)
    batch, y = divide(rest, grid.down)
    return (
        batch,
        y * grid.rows,
        x * columns,
        select(strip < grid.strips, min(grid.rows, grid.output[0] - y * grid.rows), 0),
    )


@device_function
def _meets(first_step: int, stride: int, rows: int) -> bool:
    """Whether one of a strip's output rows begins at that step."""
    return (first_step & (stride - 1) == 0) & inside(first_step, rows * stride)


def _ring(
    config: DepthwiseKernelConfig, start: int, is_input: bool
) -> tuple[device_function, device_function, device_function]:
    """For the input's rows, or the gradient's. From the word `start` on, it is (stages, columns, threads)."""
    slots, columns, unpack, copy = config.slots, config.columns, _UNPACK[config.dtype], CP_ASYNC_IF[16]
    loaded, height, stride = (config.loaded_columns, config.kernel[0], config.stride) if is_input else (columns, 1, 1)
    copies, vectors = -(-loaded // _COPIED_COLUMNS), slots // _COPIED_COLUMNS

    @device_function
    def locate_rows(image: Strided, grid: StripGrid, strip: int, slab: int) -> RowSource:
        batch, y, x, rows = _locate_strip(strip, grid, columns)
        y, x = (y * stride - grid.before[0], x * stride - grid.before[1]) if is_input else (y, x)
        channel, x = CHANNELS * slab * slots + thread_index() % vectors * VECTOR, x + thread_index() % slots // vectors
        stop = max(0, min(y + (rows - 1) * stride + height, grid.size[0] if is_input else grid.output[0]))
        first = address_of(image, batch, channel, (i32(0), i32(0), x))
        return first, x, y, select((rows > 0) & (channel < grid.channels), stop, 0)

    @device_function
    def copy_row(image: Strided, grid: StripGrid, source: RowSource, step: int, stage: int) -> None:
        first, x, y, stop = source
        line, own = stepped(first, (y + step) * image.steps[1]), thread_index() % slots // vectors
        word = thread_index() // slots * slots + thread_index() % vectors * _COPIED_COLUMNS
        target = shared_memory("int32") + (start + (stage % STAGES * loaded + own) * THREADS + word)
        for i in unrolled(copies):
            column = i * _COPIED_COLUMNS
            is_real = inside(y + step, stop) & inside(x + column, grid.size[1] if is_input else grid.output[1])
            if (column + _COPIED_COLUMNS <= loaded) | (own + column < loaded):
                copy(target + column * THREADS, stepped(line, column * image.steps[2]), is_real)

    @device_function
    def read_row(values: Registers, stage: int) -> None:
        words = shared_memory("int32") + (start + stage % STAGES * loaded * THREADS + thread_index())
        for i in unrolled(loaded):
            unpack(values + CHANNELS * i, words[i * THREADS])

    return locate_rows, copy_row, read_row


def _weight_loader(config: DepthwiseKernelConfig) -> device_function:
    taps, width, pitch, count = config.taps, config.kernel[1], config.pitch, CHANNELS * config.taps
    total, slots = config.slots * count, config.slots
    loads, start = -(-total // THREADS), config.ring_words

    @device_function
    def load_weights(own: Registers, weights: DepthwiseWeights, first_channel: int, channels: int) -> None:
        """Through shared memory, since a lane's own weights lie far from its neighbour's."""
        values, shared = registers(loads, "float32"), shared_memory("float32") + start
        for i in unrolled(loads):
            index = thread_index() + i * THREADS
            channel, tap = first_channel + index // taps, index % taps
            offset = channel * weights.channel + tap // width * weights.row + tap % width * weights.column
            load_if(values + i, weights.data + offset, 1, (index < total) & (channel < channels))
        for i in unrolled(loads):
            index = thread_index() + i * THREADS
            shared[index + index // count] = values[i]
        sync_block()
        for i in unrolled(count):
            own[i] = shared[thread_index() % slots * pitch + i]

    return load_weights


def depthwise_strips(config: DepthwiseKernelConfig) -> KernelFunction:
    assert config.epilogue
    (height, width), columns, slots, taps = config.kernel, config.columns, config.slots, config.taps
    (locate_rows, copy_row, read_row), load_weights = _ring(config, 0, True), _weight_loader(config)
    store = tile_storer(config.epilogue, RowAccess(columns, CHANNELS, True, config.epilogue.vector), 1)
    in_row, input_count, weight_count = CHANNELS * columns, CHANNELS * config.loaded_columns, CHANNELS * taps
    stride, open_rows = config.stride, config.open_rows
    sum_count, lanes, await_row = open_rows * in_row, THREADS // slots, cp_async_waiter(STAGES - 2)

    @device_function
    def add_row(sums: Registers, inputs: Registers, weights: Registers, tap: int) -> None:
        """Adds the products with one row of the filter. With each stride, an output row moves on to the next place."""
        age = tap // stride
        if tap % stride == 0:
            for i in unrolled(in_row):
                sums[age * in_row + i] = sums[max(age - 1, 0) * in_row + i] if age else 0
        for s in unrolled(width):
            for channel in unrolled(CHANNELS):
                for j in unrolled(columns):
                    value = inputs[(j * stride + s) * CHANNELS + channel]
                    sums[age * in_row + j * CHANNELS + channel] += weights[channel * taps + tap * width + s] * value

    @cuda.jit
    def kernel(image: Strided, filters: DepthwiseWeights, output: EpilogueParams[Strided], grid: StripGrid) -> None:
        stripe, slab = divide(block_index(), grid.slabs)
        channel, lane = CHANNELS * (slab * slots + thread_index() % slots), thread_index() // slots
        weights, sums = registers(weight_count, "float32"), registers(sum_count, "float32")
        inputs, stage = registers(input_count, "float32"), i32(0)
        source = locate_rows(image, grid, stripe * lanes + lane, slab)
        for i in unrolled(STAGES - 1):
            copy_row(image, grid, source, i32(i), i32(i))
            cp_async_commit()
        load_weights(weights, filters, CHANNELS * slab * slots, grid.channels)
        ahead = i32(STAGES - 1)
        for first in range(stripe * lanes, grid.strips, grid.stride):
            batch, top, left, rows = _locate_strip(first + lane, grid, columns)
            rows = select(channel < grid.channels, rows, 0)
            for step in range(i32(0), grid.steps):
                if ahead == grid.steps:
                    source, ahead = locate_rows(image, grid, first + grid.stride + lane, slab), i32(0)
                await_row()
                sync_warp()
                read_row(inputs, stage)
                copy_row(image, grid, source, ahead, stage + (STAGES - 1))
                cp_async_commit()
                ahead, stage = ahead + 1, (stage + 1) % STAGES
                for i in unrolled(height):
                    tap = height - 1 - i
                    if _meets(step - tap, stride, rows):
                        add_row(sums, inputs, weights, tap)
                        if i == 0:
                            place = batch, channel, (i32(0), top + (step - tap) // stride, left)
                            store(sums + (open_rows - 1) * in_row, output, place, (1, grid.output[1] - left, CHANNELS))
        cp_async_wait_all()

    return kernel


def depthwise_wgrad_strips(config: DepthwiseKernelConfig) -> KernelFunction:
    """A strip must not overhang the gradient: its zeros would carry a NaN to taps that never meet it."""
    (height, width), columns, slots, taps = config.kernel, config.columns, config.slots, config.taps
    locate_rows, copy_row, read_row = _ring(config, 0, True)
    locate_gradient, copy_gradient, read_gradient = _ring(config, config.ring_words, False)
    in_row, input_count, sum_count = CHANNELS * columns, CHANNELS * config.loaded_columns, CHANNELS * taps
    stride, gradient_count, pitch = config.stride, config.open_rows * in_row, config.pitch
    lanes, await_row = THREADS // slots, cp_async_waiter(STAGES - 2)

    @device_function
    def add_row(sums: Registers, inputs: Registers, gradients: Registers, tap: int) -> None:
        for i in unrolled(in_row):
            for s in unrolled(width):
                value = inputs[(i // CHANNELS * stride + s) * CHANNELS + i % CHANNELS]
                sums[i % CHANNELS * taps + tap * width + s] += gradients[tap // stride * in_row + i] * value

    @cuda.jit
    def kernel(image: Strided, gradient: Strided, partials: Pointer, grid: StripGrid) -> None:
        (stripe, slab), lane = divide(block_index(), grid.slabs), thread_index() // slots
        sums, gradients = registers(sum_count, "float32"), registers(gradient_count, "float32")
        inputs, stage, ahead = registers(input_count, "float32"), i32(0), i32(STAGES - 1)
        source = locate_rows(image, grid, stripe * lanes + lane, slab)
        gradient_source = locate_gradient(gradient, grid, stripe * lanes + lane, slab)
        for i in unrolled(STAGES - 1):
            copy_row(image, grid, source, i32(i), i32(i))
            if i % stride == 0:
                copy_gradient(gradient, grid, gradient_source, i32(i // stride), i32(i))
            cp_async_commit()
        for i in unrolled(sum_count):
            sums[i] = 0
        for first in range(stripe * lanes, grid.strips, grid.stride):
            rows = _locate_strip(first + lane, grid, columns)[3]
            for step in range(i32(0), grid.steps):
                if ahead == grid.steps:
                    source, ahead = locate_rows(image, grid, first + grid.stride + lane, slab), i32(0)
                    gradient_source = locate_gradient(gradient, grid, first + grid.stride + lane, slab)
                await_row()
                sync_warp()
                read_row(inputs, stage)
                if step % stride == 0:
                    for i in unrolled(gradient_count - in_row):
                        gradients[gradient_count - 1 - i] = gradients[gradient_count - 1 - i - in_row]
                    read_gradient(gradients, stage)
                copy_row(image, grid, source, ahead, stage + (STAGES - 1))
                if ahead % stride == 0:
                    copy_gradient(gradient, grid, gradient_source, ahead // stride, stage + (STAGES - 1))
                cp_async_commit()
                ahead, stage = ahead + 1, (stage + 1) % STAGES
                for tap in unrolled(height):
                    if _meets(step - tap, stride, rows):
                        add_row(sums, inputs, gradients, tap)

        cp_async_wait_all()
        sync_block()
        shared, start = shared_memory("float32"), slab * slots * sum_count
        for i in unrolled(sum_count):
            shared[thread_index() * pitch + i] = sums[i]
        sync_block()
        for index in range(thread_index(), min(slots * sum_count, grid.channels * taps - start), THREADS):
            own = shared + (index + index // sum_count)
            total = own[0]
            for other in unrolled(lanes - 1):
                total += own[(other + 1) * slots * pitch]
            partials[stripe * grid.channels * taps + start + index] = total

    return kernel
