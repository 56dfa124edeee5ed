"""The weight gradient of a few input channels on the tensor cores.

The filter's taps and channels are the mma's M, the out channels its N, and the pixels of a row its K. A block keeps a
tile of the output's gradient and the patch of the image under it in shared memory. The patch is stored as words: a
tf32 value, or the 16-bit values of two neighbouring windows. A row of the A operand is then an offset into the patch.
"""

from typing import NamedTuple

from numba_gems.core.dtypes import DTYPES
from numba_gems.core.images import Strided
from numba_gems.core.params import FastDivmod, Pointer, Registers
from numba_gems.core.program import KernelFunction
from numba_gems.device import cuda
from numba_gems.device.arithmetic import divide, i32, i64, inside, select, unrolled
from numba_gems.device.declare import device_function
from numba_gems.device.fragments import LDMATRIX, MMA_SYNC, as_tf32
from numba_gems.device.memory import (
    CP_ASYNC_IF,
    cp_async_wait_all,
    load_if,
    pinned,
    registers,
    shared_memory,
    stepped,
    viewed_as,
)
from numba_gems.device.threads import block_index, sync_block, thread_index

from .direct_tile import Coordinates, address_of

EXCHANGED = 8  # sums that a thread passes through shared memory at a time
GRADIENT_LOADS_IN_FLIGHT = 16  # of one thread, where elements are too narrow for cp.async


class WeightMmaKernelConfig(NamedTuple):
    dtype: str
    channels: int  # of the image, in a group
    m_tiles: int  # of one warp, 16 taps each
    n_tiles: int  # 8 out channels each; an even number
    m_warps: int
    k_warps: int  # that share the pixels of a tile
    along_channels: bool  # how the gradient lies
    vector: int  # elements of the gradient in one copy
    is_ragged: bool  # a row of the gradient ends within an mma's K

    @property
    def threads(self) -> int:
        return 32 * self.m_warps * self.k_warps

    @property
    def itemsize(self) -> int:
        return DTYPES[self.dtype].itemsize

    @property
    def step(self) -> int:
        """The pixels of one mma."""
        return 32 // self.itemsize

    @property
    def outs(self) -> int:
        return 8 * self.n_tiles

    @property
    def pixels_in_flight(self) -> int:
        """Of one thread, while it stages the patch."""
        return min(18 // self.channels, 8)


class WindowAxis(NamedTuple):
    size: int
    kernel: FastDivmod
    stride: int
    before: int
    dilation: int
    output: int


class WeightMmaTile(NamedTuple):
    """Shared memory holds the gradient's tile, and then the patch."""

    rows: int
    columns: FastDivmod
    turn: int  # how the warp that takes a row's first mma changes from row to row
    pixel_vectors: FastDivmod  # in the whole tile, if the gradient's vectors run along its rows
    gradient_pitch: int  # elements from one pixel or channel to the next
    patch_place: int  # in words
    row_words: FastDivmod
    plane_words: int  # for one channel


class WeightMmaGrid(NamedTuple):
    """A block takes a slab: one group, one tap along z, and some out channels. The slab's blocks share its tiles."""

    slabs: FastDivmod
    out_slabs: FastDivmod
    groups: int
    outs: int  # of a group
    tiles: int
    stripes: int
    across: FastDivmod
    down: FastDivmod
    planes: FastDivmod  # of the gradient, along z
    partial_pitch: int


def _gradient_stager(config: WeightMmaKernelConfig) -> device_function:
    along_channels, vector, outs, threads = config.along_channels, config.vector, config.outs, config.threads
    is_async, bits = vector * config.itemsize >= 4, f"int{8 * config.itemsize}"
    cp_async, at_once = CP_ASYNC_IF[max(vector * config.itemsize, 4)], 1 if is_async else GRADIENT_LOADS_IN_FLIGHT

    @device_function
    def locate(index: int, tile: WeightMmaTile) -> tuple[int, int, int]:
        """A vector's pixel, its channel and its place in shared memory."""
        if along_channels:
            pixel, out = index // (outs // vector), index % (outs // vector) * vector
            return pixel, out, pixel * tile.gradient_pitch + out
        out, pixel = divide(index, tile.pixel_vectors)
        return pixel * vector, out, out * tile.gradient_pitch + pixel * vector

    @device_function
    def stage(corner: Pointer, gradient: Strided, tile: WeightMmaTile, room: tuple[int, int, int]) -> None:
        """`room` counts the rows, columns and channels that exist. The others become zeros."""
        shared, held = shared_memory(bits), registers(at_once, "int32")
        count = tile.rows * tile.columns.value * outs // vector
        for first in range(thread_index(), count, at_once * threads):
            for i in unrolled(at_once):
                pixel, out, place = locate(first + i * threads, tile)
                row, column = divide(pixel, tile.columns)
                offset = row * gradient.steps[1] + column * gradient.steps[2] + out * gradient.channel
                source = viewed_as(stepped(corner, offset), bits)
                is_real = (row < room[0]) & (column < room[1]) & (out < room[2])
                if is_async:
                    cp_async(shared + place, source, i32(is_real))
                else:
                    load_if(held + i, source, 1, is_real)
            for i in unrolled(0 if is_async else at_once):
                if first + i * threads < count:
                    shared[locate(first + i * threads, tile)[2]] = held[i]

    return stage


def _patch_stager(config: WeightMmaKernelConfig) -> device_function:
    channels, threads, is_tf32 = config.channels, config.threads, config.dtype == "float32"
    at_once = config.pixels_in_flight
    held, held_type, bits = at_once * channels, *(("float32", "float32") if is_tf32 else ("int32", "int16"))

    @device_function
    def stage(
        plane: Pointer, image: Strided, tile: WeightMmaTile, axes: tuple[WindowAxis, ...], at: Coordinates
    ) -> None:
        values, patch = registers(held, held_type), shared_memory("int32") + tile.patch_place
        has_plane, stride = inside(at[0], axes[0].size), axes[2].stride
        for first in range(thread_index(), tile.plane_words, at_once * threads):
            for i in unrolled(at_once):
                row, column = divide(first + i * threads, tile.row_words)
                y, x = at[1] + row, at[2] + column
                is_real = has_plane & (first + i * threads < tile.plane_words)
                is_real &= inside(y, axes[1].size) & inside(x, axes[2].size)
                pixel = viewed_as(stepped(plane, y * image.steps[1] + x * image.steps[2]), bits)
                for channel in unrolled(channels):
                    load_if(values + (i * channels + channel), stepped(pixel, channel * image.channel), 1, is_real)
            for channel in unrolled(channels):
                own = pinned(patch + (channel * tile.plane_words + first))
                next_window = pinned(own + stride)
                for i in unrolled(at_once):
                    value = values[i * channels + channel]
                    if first + i * threads < tile.plane_words:
                        if is_tf32:
                            own[i * threads] = as_tf32(value)
                        else:  # so the patch begins `stride` words late
                            viewed_as(next_window + i * threads, "int16")[0] = value
                            viewed_as(own + i * threads, "int16")[1] = value

    return stage


def _step_multiplier(config: WeightMmaKernelConfig) -> device_function:
    m_tiles, n_tiles, along_channels, is_ragged = (
        config.m_tiles,
        config.n_tiles,
        config.along_channels,
        config.is_ragged,
    )
    is_tf32, mma, ldmatrix = config.dtype == "float32", MMA_SYNC[config.dtype], LDMATRIX[config.along_channels]
    dtype, half, per_word, b_words = config.dtype, config.step // 2, 4 // config.itemsize, 2 * n_tiles

    @device_function
    def load_gradient(b: Registers, pixel: int, pitch: int) -> None:
        lane, shared = thread_index() % 32, shared_memory(dtype)
        pixel_step, out_step = (pitch, i32(1)) if along_channels else (i32(1), pitch)
        if is_tf32:
            own = shared + ((pixel + lane % 4) * pixel_step + lane // 4 * out_step)
            for i in unrolled(b_words):
                b[i] = as_tf32(own[i % 2 * half * pixel_step + i // 2 * 8 * out_step])
        else:
            own = shared + ((pixel + lane // 8 % 2 * 8) * pixel_step + lane // 16 * 8 * out_step + lane % 8 * pitch)
            for i in unrolled(n_tiles // 2):
                ldmatrix(b + 4 * i, own + 16 * i * out_step)

    @device_function
    def multiply(
        sums: Registers, window: Pointer, offsets: Registers, stride: int, pixel: int, pitch: int, left: int
    ) -> None:
        """`window` is where the step's first window begins, and `left` counts the real pixels from there."""
        a, b = registers(4, "int32"), registers(b_words, "int32")
        load_gradient(b, pixel, pitch)
        for i in unrolled(m_tiles):
            for quarter in unrolled(4):
                pixels = viewed_as(window + quarter // 2 * half * stride, "uint8")
                a[quarter] = viewed_as(pixels + offsets[2 * i + quarter % 2], "int32")[0]
                if is_ragged:  # a gradient of zero would not hide a NaN
                    real = left - quarter // 2 * half - thread_index() % 4 * per_word
                    a[quarter] &= select(real >= per_word, i32(-1), select(real > 0, i32(0xFFFF), 0))
            for j in unrolled(n_tiles):
                mma(sums + 4 * (i * n_tiles + j), a, b + 2 * j)

    return multiply


def _warp_adder(config: WeightMmaKernelConfig) -> device_function:
    threads, owners = config.threads, 32 * config.m_warps
    rounds = 4 * config.m_tiles * config.n_tiles // EXCHANGED if config.k_warps > 1 else 0

    @device_function
    def add_warps(sums: Registers) -> None:
        """In a fixed order, into the first warp of those that share their taps."""
        own = shared_memory("float32") + thread_index()
        for turn in unrolled(rounds):
            for i in unrolled(EXCHANGED):
                own[i * threads] = sums[turn * EXCHANGED + i]
            sync_block()
            if thread_index() < owners:
                for other in range(i32(owners), threads, owners):
                    for i in unrolled(EXCHANGED):
                        sums[turn * EXCHANGED + i] += own[i * threads + other]
            sync_block()

    return add_warps


def correlate_few_channels(config: WeightMmaKernelConfig) -> KernelFunction:
    stage_gradient, stage_patch, multiply = _gradient_stager(config), _patch_stager(config), _step_multiplier(config)
    channels, m_tiles, n_tiles, outs, step = config.channels, config.m_tiles, config.n_tiles, config.outs, config.step
    m_warps, k_warps, per_word = config.m_warps, config.k_warps, 4 // config.itemsize
    count, lane_rows, add_warps = 4 * m_tiles * n_tiles, 2 * m_tiles, _warp_adder(config)

    @device_function
    def tap_of(lane_row: int, axes: tuple[WindowAxis, ...]) -> tuple[int, int, int]:
        """The y, x and channel of one of this lane's rows. Neighbouring rows read neighbouring words."""
        row = (thread_index() // 32 % m_warps * lane_rows + lane_row) * 8 + thread_index() % 32 // 4
        rest, x = divide(row, axes[2].kernel)
        channel, y = divide(rest, axes[1].kernel)
        return y, x, channel

    @cuda.jit
    def kernel(
        image: Strided,
        gradient: Strided,
        partials: Pointer,
        axes: tuple[WindowAxis, ...],
        tile: WeightMmaTile,
        grid: WeightMmaGrid,
    ) -> None:
        deep, down, across = axes
        stripe, slab = divide(block_index(), grid.slabs)
        slab, out_slab = divide(slab, grid.out_slabs)
        group, z_tap = divide(slab, deep.kernel)
        k_warp, first_out = thread_index() // 32 // m_warps, out_slab * outs
        sums, offsets = registers(count, "float32"), registers(lane_rows, "int32")
        for i in unrolled(count):
            sums[i] = 0
        for i in unrolled(lane_rows):
            y, x, channel = tap_of(i, axes)
            offsets[i] = min(channel, channels - 1) * tile.plane_words + y * down.dilation * tile.row_words.value
            offsets[i] += x * across.dilation + (thread_index() % 4 * per_word + per_word - 1) * across.stride
            offsets[i] *= 4  # in bytes, which saves an instruction for each load

        for number in range(stripe, grid.tiles, grid.stripes):
            rest, left = divide(number, grid.across)
            rest, top = divide(rest, grid.down)
            batch, z = divide(rest, grid.planes)
            top, left = top * tile.rows, left * tile.columns.value
            rows, columns = min(tile.rows, down.output - top), across.output - left
            corner = address_of(gradient, batch, group * grid.outs + first_out, (z, top, left))
            stage_gradient(corner, gradient, tile, (rows, columns, min(grid.outs - first_out, outs)))
            z = z * deep.stride + z_tap * deep.dilation - deep.before
            plane = address_of(image, batch, group * channels, (z, i32(0), i32(0)))
            stage_patch(
                plane, image, tile, axes, (z, top * down.stride - down.before, left * across.stride - across.before)
            )
            cp_async_wait_all()
            sync_block()
            columns = min(columns, tile.columns.value)
            for row in range(i32(0), rows):
                line = shared_memory("int32") + (tile.patch_place + row * down.stride * tile.row_words.value)
                for column in range((k_warp + row * tile.turn) % k_warps * step, columns, k_warps * step):
                    window, pixel = line + column * across.stride, row * tile.columns.value + column
                    multiply(sums, window, offsets, across.stride, pixel, tile.gradient_pitch, columns - column)
            sync_block()

        add_warps(sums)
        if k_warp > 0:
            return
        first_row = (i64(stripe) * grid.groups + group) * grid.outs + first_out
        for i in unrolled(lane_rows):
            y, x, channel = tap_of(i, axes)
            column = ((z_tap * down.kernel.value + y) * across.kernel.value + x) * channels + channel
            target = partials + (first_row * grid.partial_pitch + column)
            for j in unrolled(2 * n_tiles):
                out = j // 2 * 8 + thread_index() % 4 * 2 + j % 2
                if (channel < channels) & (first_out + out < grid.outs):
                    target[out * grid.partial_pitch] = sums[4 * (i // 2 * n_tiles + j // 2) + i % 2 * 2 + j % 2]

    return kernel
