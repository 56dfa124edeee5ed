"""The data gradient of a few input channels on the tensor cores, with its columns folded in shared memory.

A warp takes a segment of one row of the image. The mma's M is the channels and the taps along that row, its N the
windows, and its K the out channels at the taps of the row's phase along z and y. So no inserted zero is multiplied.
The gradient is channels-last, and goes straight to registers: K may have any order that the weight shares.
"""

from typing import NamedTuple

from numba_gems.core.dtypes import DTYPES
from numba_gems.core.images import Strided
from numba_gems.core.params import FastDivmod, Pointer, Registers
from numba_gems.core.program import KernelFunction
from numba_gems.device import cuda
from numba_gems.device.arithmetic import divide, i32, inside, unrolled
from numba_gems.device.declare import device_function
from numba_gems.device.fragments import MMA_SYNC, as_tf32
from numba_gems.device.memory import load_if, move, registers, shared_memory, stepped, viewed_as
from numba_gems.device.threads import block_count, block_index, sync_block, sync_warp, thread_index
from numba_gems.ops.gemm.kernels.epilogue import EpilogueConfig, EpilogueParams

from .direct_tile import Coordinates, RowAccess, address_of
from .epilogue import tile_storer
from .polyphase import Axes, tap_finder

CHUNK_BYTES = 64  # of K, which four lanes load as one vector each, for two mmas


class DataMmaKernelConfig(NamedTuple):
    dtype: str
    m_tiles: int  # 16 columns each
    n_tiles: int  # 8 windows each
    warps: int
    access: RowAccess  # one pixel with all its channels
    dilated: bool
    epilogue: EpilogueConfig

    @property
    def per_vector(self) -> int:
        return 16 // DTYPES[self.dtype].itemsize


def column_pitch(n_tiles: int) -> int:
    """The padding keeps the lanes of a warp on different banks."""
    return 8 * n_tiles + 8


class Filters(NamedTuple):
    """Shared memory holds them as fragments, by row of the filter and chunk of K, and then each warp's columns."""

    data: Pointer
    out_step: int
    tap_steps: tuple[int, ...]
    channel_step: int
    outs: int
    columns: int  # taps along x, times channels
    height: FastDivmod
    chunks: FastDivmod
    vectors: int  # of 16 bytes, in shared memory


class Segments(NamedTuple):
    """Segment `i` of a row has `pixels` from `i * pixels` on, and the windows from `first_window + i * advance` on."""

    total: int
    pixels: int
    advance: int
    first_window: int
    width: int


def _filter_stager(config: DataMmaKernelConfig) -> device_function:
    m_tiles, channels, per_vector, dtype = config.m_tiles, config.access.channels, config.per_vector, config.dtype
    per_word, is_tf32, threads = per_vector // 4, dtype == "float32", 32 * config.warps

    @device_function
    def stage(filters: Filters) -> None:
        values = registers(per_vector, "float32")
        for vector in range(thread_index(), filters.vectors, threads):
            lane, step, tile = vector % 32, vector // 32 % 2, vector // 64 % m_tiles
            row, chunk = divide(vector // (64 * m_tiles), filters.chunks)
            z, y = divide(row, filters.height)
            for i in unrolled(per_vector):
                word = i // per_word
                column = 16 * tile + word % 2 * 8 + lane // 4
                out = (4 * chunk + lane % 4) * per_vector + (2 * step + word // 2) * per_word + i % per_word
                offset = z * filters.tap_steps[0] + y * filters.tap_steps[1] + column // channels * filters.tap_steps[2]
                offset += out * filters.out_step + column % channels * filters.channel_step
                load_if(values + i, filters.data + offset, 1, (column < filters.columns) & (out < filters.outs))
            for i in unrolled(4 if is_tf32 else 0):
                shared_memory("int32")[4 * vector + i] = as_tf32(values[i])
            if not is_tf32:
                move(shared_memory(dtype) + vector * per_vector, values, per_vector)

    return stage


def _row_multiplier(config: DataMmaKernelConfig) -> device_function:
    m_tiles, n_tiles, per_vector, mma = config.m_tiles, config.n_tiles, config.per_vector, MMA_SYNC[config.dtype]
    is_tf32, b_words = config.dtype == "float32", 4 * n_tiles

    @device_function
    def multiply(
        sums: Registers, line: Pointer, step: int, first: int, windows: int, row: int, filters: Filters
    ) -> None:
        """One line of the gradient, from its window `first` on, by one row of the filter."""
        lane, a, b = thread_index() % 32, registers(4, "int32"), registers(b_words, "int32")
        values, window = registers(b_words, "float32"), first + lane // 4
        for chunk in range(i32(0), filters.chunks.value):
            out = (4 * chunk + lane % 4) * per_vector
            for j in unrolled(n_tiles):
                source = stepped(line, (window + 8 * j) * step + out)
                is_real = inside(window + 8 * j, windows) & (out < filters.outs)
                if is_tf32:
                    load_if(values + 4 * j, source, 4, is_real)
                else:
                    load_if(b + 4 * j, viewed_as(source, "int32"), 4, is_real)
            for i in unrolled(b_words if is_tf32 else 0):
                b[i] = as_tf32(values[i])
            fragments = shared_memory("int32") + 4 * ((row * filters.chunks.value + chunk) * 64 * m_tiles + lane)
            for i in unrolled(2 * m_tiles):
                move(a, fragments + 128 * i, 4)
                for j in unrolled(n_tiles):
                    mma(sums + 4 * (i // 2 * n_tiles + j), a, b + (4 * j + 2 * (i % 2)))

    return multiply


def _folder(config: DataMmaKernelConfig) -> tuple[device_function, device_function]:
    m_tiles, n_tiles, channels, pitch = (
        config.m_tiles,
        config.n_tiles,
        config.access.channels,
        column_pitch(config.n_tiles),
    )
    taps_reaching, store = tap_finder(config.dilated, wide=False), tile_storer(config.epilogue, config.access, 1)

    @device_function
    def keep(sums: Registers, columns: Pointer, count: int) -> None:
        lane = thread_index() % 32
        sync_warp()
        for i in unrolled(2 * m_tiles):
            if 8 * i + lane // 4 < count:
                for j in unrolled(n_tiles):
                    place = columns + ((8 * i + lane // 4) * pitch + lane % 4 * 2)
                    move(place + 8 * j, sums + (4 * (i // 2 * n_tiles + j) + 2 * (i % 2)), 2)
        sync_warp()

    @device_function
    def fold(columns: Pointer, axes: Axes, output: EpilogueParams, batch: int, at: Coordinates, stop: int) -> None:
        """`columns` is where those of the row's first window would be."""
        totals, across = registers(channels, "float32"), axes[2]
        for x in range(at[2] + thread_index() % 32, stop, 32):
            tap, window, count = taps_reaching(x, across)
            for channel in unrolled(channels):
                totals[channel] = 0
            for turn in range(i32(0), count):
                own = (tap + turn * across.period.value) * (channels * pitch) + window - turn * across.spacing.value
                for channel in unrolled(channels):
                    totals[channel] += columns[own + channel * pitch]
            store(totals, output, (batch, i32(0), (at[0], at[1], x)), (1, 1, channels))

    return keep, fold


def fold_few_channels(config: DataMmaKernelConfig) -> KernelFunction:
    stage_filters, multiply, (keep, fold) = _filter_stager(config), _row_multiplier(config), _folder(config)
    taps_reaching, pitch = tap_finder(config.dilated, wide=False), column_pitch(config.n_tiles)
    count, warps = 4 * config.m_tiles * config.n_tiles, config.warps

    @cuda.jit
    def kernel(gradient: Strided, filters: Filters, output: EpilogueParams, axes: Axes, segments: Segments) -> None:
        stage_filters(filters)
        sync_block()
        deep, down, across = axes
        warp, sums = thread_index() // 32, registers(count, "float32")
        columns = shared_memory("float32") + (4 * filters.vectors + warp * filters.columns * pitch)
        # A block's warps take neighbouring rows, which share lines of the gradient in the L1 cache.
        for number in range(block_index() * warps + warp, segments.total, block_count() * warps):
            rest, y = divide(number, down.tiles)
            rest, segment = divide(rest, across.tiles)
            batch, z = divide(rest, deep.tiles)
            (z_tap, z_window, z_count), (y_tap, y_window, y_count) = taps_reaching(z, deep), taps_reaching(y, down)
            first, left = segments.first_window + segment * segments.advance, segment * segments.pixels
            for i in unrolled(count):
                sums[i] = 0
            for i in range(i32(0), z_count):
                for j in range(i32(0), y_count):
                    at = z_window - i * deep.spacing.value, y_window - j * down.spacing.value, i32(0)
                    row = (z_tap + i * deep.period.value) * down.kernel + y_tap + j * down.period.value
                    line = address_of(gradient, batch, i32(0), at)
                    multiply(sums, line, gradient.steps[2], first, across.windows, row, filters)
            keep(sums, columns, filters.columns)
            fold(columns - first, axes, output, batch, (z, y, left), min(left + segments.pixels, segments.width))

    return kernel
