"""Direct convolution of a few 16-bit channels on the tensor cores.

A block keeps a patch of the image in shared memory as words of two elements: two channels of a pixel or, where
the channels are odd, one channel at two rows of the filter. A filter is then a list of offsets into the patch.
"""

from typing import NamedTuple

from numba_gems.core.images import Strided
from numba_gems.core.params import FastDivmod, Pointer, Registers, Span, ceil_div
from numba_gems.core.program import KernelFunction
from numba_gems.device import cuda
from numba_gems.device.arithmetic import divide, i32, i64, inside, select, unrolled
from numba_gems.device.declare import device_function
from numba_gems.device.dependent_launch import griddep_wait, prefetch
from numba_gems.device.fragments import LDMATRIX, MMA_SYNC
from numba_gems.device.memory import load_if, registers, shared_memory, stepped, viewed_as
from numba_gems.device.threads import block_count, block_index, sync_block, thread_index
from numba_gems.ops.gemm.kernels.epilogue import EpilogueConfig, EpilogueParams

from .direct_tile import RowAccess, row_functions
from .epilogue import tile_storer


class MmaKernelConfig(NamedTuple):
    dtype: str
    threads: int
    warps_n: int  # warps side by side, each with its own out channels
    mmas_n: int  # a warp's out channels, in eights
    mmas_m: int  # the pixels of a warp's segment, in sixteens
    kernel: tuple[int, int]
    planes: int
    pairs_rows: bool
    loaded_words: int  # in one vector; 0 where their halves lie apart
    stride: int  # along a row
    run: RowAccess  # the neighbouring pixels that a lane stores, with all its channels
    epilogue: EpilogueConfig

    @property
    def whole_words(self) -> int:
        """The words of a filter whose halves are both real. They come first."""
        return self.planes * self.kernel[1] * (self.kernel[0] // 2 if self.pairs_rows else self.kernel[0])

    @property
    def words(self) -> int:
        return self.planes * self.kernel[1] * ceil_div(self.kernel[0], 1 + self.pairs_rows)

    @property
    def steps(self) -> int:
        return ceil_div(self.words, 8)

    @property
    def pixels_at_once(self) -> int:
        """The pixels that a thread has in flight as it stages a patch."""
        return max(1, min(12 // self.planes, 4))

    @property
    def channels(self) -> int:
        return 8 * self.mmas_n * self.warps_n

    @property
    def pitch(self) -> int:
        """The words between filters in shared memory, which holds the offsets, then the filters, then the patch."""
        return 8 * self.steps + 4

    @property
    def patch_place(self) -> int:
        return (1 + self.channels) * self.pitch


class PatchLayout(NamedTuple):
    """A patch has only every `row_step`-th row of the image, where no window needs the others."""

    rows: FastDivmod
    columns: FastDivmod
    plane_pitch: int
    row_step: int
    tap_steps: tuple[int, int]  # in words, for a word's row and for a column of the filter
    window_step: int  # in words, from one row of windows to the next
    dilation: int
    stride: int
    before: tuple[int, int]
    size: tuple[int, int]


class TileGrid(NamedTuple):
    total: int
    slabs: FastDivmod  # of out channels, in all groups
    slabs_in_group: FastDivmod
    across: FastDivmod
    down: FastDivmod
    rows: int
    segments: FastDivmod  # in a row
    output: tuple[int, int]
    channels: tuple[int, int]  # of a group: out and in


class WeightStrides(NamedTuple):
    """The weights, and the elements between neighbours along each of their axes."""

    data: Pointer
    group: int
    out_channel: int
    row: int
    column: int
    in_channel: int


@device_function
def _load_halves(halves: Registers, low: Pointer, step: int, has_low: bool, has_high: bool) -> None:
    load_if(halves, viewed_as(low, "uint16"), 1, has_low)
    load_if(halves + 1, viewed_as(stepped(low, step), "uint16"), 1, has_high)


def _filter_stager(config: MmaKernelConfig) -> tuple[device_function, device_function, int]:
    """In two steps, so that the first patch loads meanwhile. A thread takes one word of several filters."""
    width = config.kernel[1]
    planes, pairs_rows, mmas_n, pitch = config.planes, config.pairs_rows, config.mmas_n, config.pitch
    padded, words, whole_words, channels = 8 * config.steps, config.words, config.whole_words, config.channels
    filters_at_once = min(config.threads // padded, channels)
    iterations = -(-channels // filters_at_once)

    @device_function
    def own_word() -> tuple[int, int, int, int]:
        """This thread's word, and its row, plane and column in the filter."""
        word = thread_index() % padded
        real = min(word, words - 1)
        return word, real // (planes * width), real // width % planes, real % width

    @device_function
    def load(halves: Registers, filters: WeightStrides, group: int, first: int, outs: int) -> None:
        (data, group_step, out_step, row_step, column_step, in_step), (word, row, plane, column) = filters, own_word()
        data += group * group_step + column * column_step
        data += 2 * row * row_step + plane * in_step if pairs_rows else row * row_step + 2 * plane * in_step
        for iteration in unrolled(iterations):
            out = first + thread_index() // padded + iteration * filters_at_once
            has_low, has_high = (out < outs) & (word < words), (out < outs) & (word < whole_words)
            _load_halves(
                halves + 2 * iteration, data + out * out_step, row_step if pairs_rows else in_step, has_low, has_high
            )

    @device_function
    def keep(halves: Registers, patch: PatchLayout) -> None:
        """StagedWeights are shuffled so that each lane's sums are of neighbouring channels."""
        shared, (word, row, plane, column) = shared_memory("int32"), own_word()
        if thread_index() < padded:
            shared[word] = 4 * (plane * patch.plane_pitch + row * patch.tap_steps[0] + column * patch.tap_steps[1])
        for iteration in unrolled(iterations):
            out = thread_index() // padded + iteration * filters_at_once
            own = out % (8 * mmas_n)
            line = out - own + own // 2 % mmas_n * 8 + own // (2 * mmas_n) * 2 + own % 2
            if (out < channels) & (thread_index() < filters_at_once * padded):
                shared[(1 + line) * pitch + word] = halves[2 * iteration] | halves[2 * iteration + 1] << 16

    return load, keep, 2 * iterations


def _patch_stager(config: MmaKernelConfig) -> device_function:
    planes, pairs_rows, vector, threads = config.planes, config.pairs_rows, config.loaded_words, config.threads
    place, at_once, segment_step = config.patch_place, config.pixels_at_once, 16 * config.mmas_m * config.stride
    held, words = 2 * at_once * planes, vector or 1

    @device_function
    def load_pixel(
        loaded: Registers, pixel: Pointer, image: Strided, below: int, is_real: bool, has_below: bool
    ) -> None:
        """Loads a pixel's words, or their halves where those lie apart."""
        for plane in unrolled(planes):
            if vector:
                if plane % words == 0:
                    load_if(loaded + plane, viewed_as(pixel, "int32") + plane, words, is_real)
            elif pairs_rows:
                _load_halves(loaded + 2 * plane, stepped(pixel, plane * image.channel), below, is_real, has_below)
            else:
                _load_halves(
                    loaded + 2 * plane, stepped(pixel, 2 * plane * image.channel), image.channel, is_real, is_real
                )

    @device_function
    def stage(image: Strided, patch: PatchLayout, tiles: TileGrid, tile: int, group: int) -> None:
        tile, across = divide(tile, tiles.across)
        batch, down = divide(tile, tiles.down)
        top = down * tiles.rows * patch.stride - patch.before[0]
        left = across * tiles.segments.value * segment_step - patch.before[1]
        data = image.data + (batch * image.batch + i64(group * tiles.channels[1]) * image.channel)
        loaded, count = registers(held, "int32"), patch.rows.value * patch.columns.value
        for first in range(thread_index(), count, at_once * threads):
            for i in unrolled(at_once):
                row, column = divide(first + i * threads, patch.columns)
                y, x = top + row * patch.row_step, left + column
                has_column = (row < patch.rows.value) & inside(x, patch.size[1])
                is_real = has_column & inside(y, patch.size[0])
                has_below = has_column & inside(y + patch.dilation, patch.size[0])
                pixel = stepped(data, y * image.steps[1] + x * image.steps[2])
                load_pixel(loaded + 2 * i * planes, pixel, image, patch.dilation * image.steps[1], is_real, has_below)
            for i in unrolled(at_once):
                own, target = loaded + 2 * i * planes, shared_memory("int32") + (place + first + i * threads)
                if first + i * threads < count:
                    for plane in unrolled(planes):
                        target[plane * patch.plane_pitch] = (
                            own[plane] if vector else own[2 * plane] | own[2 * plane + 1] << 16
                        )

    return stage


def _segment_multiplier(config: MmaKernelConfig) -> device_function:
    steps, mmas_n, mmas_m, stride, run = config.steps, config.mmas_n, config.mmas_m, config.stride, config.run.pixels
    words, whole_words, multiply_add = config.words, config.whole_words, MMA_SYNC[config.dtype]
    store, index_of = tile_storer(config.epilogue, config.run, 1), row_functions(config.run)[0]
    count, run_size = 4 * mmas_m * mmas_n, 2 * run * mmas_n

    @device_function
    def pixel_of(number: int) -> int:
        """The distance of a lane's pixel `number` from its first."""
        return number // run * 8 * run + number % run

    @device_function
    def multiply(
        first: Pointer,
        offsets: Registers,
        fragments: Registers,
        output: EpilogueParams[Strided],
        place: tuple[int, int, int, int],
        room: tuple[int, int],
    ) -> None:
        """`first` is the word at which this lane's first window begins, and `offsets` are in bytes."""
        sums, pixels, finished = registers(count, "float32"), registers(4, "int32"), registers(run_size, "float32")
        for i in unrolled(count):
            sums[i] = 0
        for step in unrolled(steps):
            for i in unrolled(mmas_m):
                for quarter in unrolled(4):
                    tap = viewed_as(viewed_as(first, "uint8") + offsets[2 * step + quarter // 2], "int32")
                    pixels[quarter] = tap[pixel_of(2 * i + quarter % 2) * stride]
                    word = 8 * step + quarter // 2 * 4 + thread_index() % 4
                    if 8 * step + quarter // 2 * 4 + 4 > whole_words:  # a zero weight would not hide a NaN
                        pixels[quarter] &= select(word < whole_words, i32(-1), select(word < words, i32(0xFFFF), 0))
                for j in unrolled(mmas_n):
                    multiply_add(sums + 4 * (i * mmas_n + j), pixels, fragments + 2 * (j * steps + step))
        batch, channel, y, x = place
        for number in unrolled(2 * mmas_m // run):
            for i in unrolled(run_size):
                pixel, own = number * run + i % run, i // run
                finished[index_of(i % run, own)] = sums[4 * (pixel // 2 * mmas_n + own // 2) + pixel % 2 * 2 + own % 2]
            at = x + pixel_of(number * run)
            store(finished, output, (batch, channel, (i32(0), y, at)), (1, room[0] - at, room[1]))

    return multiply


def convolve_few_channels(config: MmaKernelConfig) -> KernelFunction:
    (load_filters, keep_filters, held) = _filter_stager(config)
    stage = _patch_stager(config)
    multiply = _segment_multiplier(config)
    steps, mmas_n, warps_n, channels = config.steps, config.mmas_n, config.warps_n, config.channels
    pitch, place, threads = config.pitch, config.patch_place, config.threads
    warps_m = config.threads // 32 // warps_n
    segment = 16 * config.mmas_m
    stride, run = config.stride, config.run.pixels
    halves_of_steps, matrices, load_matrices = 2 * steps, -(-steps * mmas_n // 2) * 4, LDMATRIX[False]

    @cuda.jit
    def kernel(
        image: Strided,
        filters: WeightStrides,
        output: EpilogueParams[Strided],
        patch: PatchLayout,
        tiles: TileGrid,
        spans: tuple[Span, ...],
    ) -> None:
        prefetch(spans, thread_index(), threads)
        first_tile, slab = divide(block_index(), tiles.slabs)
        (group, slab), tile_step = divide(slab, tiles.slabs_in_group), divide(block_count(), tiles.slabs)[0]
        lane, warp_n, warp_m = thread_index() % 32, thread_index() // 32 % warps_n, thread_index() // 32 // warps_n
        shared, halves = shared_memory("int32"), registers(held, "int32")
        griddep_wait()
        load_filters(halves, filters, group, slab * channels, tiles.channels[0])
        stage(image, patch, tiles, first_tile, group)
        keep_filters(halves, patch)
        sync_block()

        offsets, fragments = registers(halves_of_steps, "int32"), registers(matrices, "int32")
        for i in unrolled(halves_of_steps):
            offsets[i] = shared[4 * i + lane % 4]
        for i in unrolled(matrices // 4):
            matrix = min(4 * i + lane // 8, halves_of_steps * mmas_n - 1)
            line = (warp_n * mmas_n + matrix // halves_of_steps) * 8 + lane % 8
            load_matrices(fragments + 4 * i, shared + ((1 + line) * pitch + matrix % halves_of_steps * 4))
        out = slab * channels + (4 * warp_n + lane % 4) * 2 * mmas_n
        channel, room = group * tiles.channels[0] + out, (tiles.output[1], tiles.channels[0] - out)

        for tile in range(first_tile, tiles.total, tile_step):
            rest, across = divide(tile, tiles.across)
            batch, down = divide(rest, tiles.down)
            rows = min(tiles.rows, tiles.output[0] - down * tiles.rows)
            for index in range(warp_m, rows * tiles.segments.value, warps_m):
                row, column = divide(index, tiles.segments)
                column = column * segment + lane // 4 * run
                at = batch, channel, down * tiles.rows + row, across * tiles.segments.value * segment + column
                multiply(
                    shared + (place + row * patch.window_step + column * stride), offsets, fragments, output, at, room
                )
            if tile + tile_step < tiles.total:
                sync_block()
                stage(image, patch, tiles, tile + tile_step, group)
                sync_block()

    return kernel
