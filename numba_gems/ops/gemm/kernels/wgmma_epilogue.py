"""The wgmma kernel's three epilogues: TMA stores, realigned rows, or the strips that all main loops can use."""

from typing import NamedTuple

from numba_gems.core.params import Pointer, Registers
from numba_gems.device.arithmetic import i32, select, unrolled
from numba_gems.device.declare import device_function
from numba_gems.device.hopper import (
    STMATRIX,
    fence_proxy_async,
    late_thread_index,
    mbarrier_wait,
    named_barrier_sync,
    tensor_map,
    tma_loader,
    tma_store,
    tma_store_commit,
    tma_store_wait_read,
)
from numba_gems.device.memory import misalignment, move, realign, registers, shared_memory, viewed_as
from numba_gems.device.threads import sync_warp, thread_index
from numba_gems.device.views import entry, offset_and_coordinates, offset_of

from .epilogue import STRIP_ROWS, EpilogueParams, fill_strip, strip_storer
from .pipeline import advance, full, releaser, stage_memory
from .wgmma_config import (
    OUT_MAP,
    RESIDUAL_MAP,
    STAGING_BYTES,
    STAGING_OFFSET,
    PipelineParams,
    PipelineState,
    TileOrigin,
    TmaCoords,
    WgmmaConfig,
)
from .wgmma_packing import bias_functions, nothing, residual_adder, square_packer


class EpilogueHooks(NamedTuple):
    load_residual: device_function  # by the thread that loads the stages
    fetch_bias: device_function  # before the main loop, which hides the wait
    share_bias: device_function  # while the last wgmma finishes
    store: device_function


def through_strips(config: WgmmaConfig) -> EpilogueHooks:
    columns, width = config.right.extent, 32 if config.right.extent % 64 else 64
    drain = strip_storer(config.epilogue, width, spare_registers=8 if config.slabs * columns > 192 else 32)
    strips = config.slabs * columns // width

    @device_function
    def store(
        acc: Registers,
        bias: Registers,
        output: EpilogueParams,
        pipeline: PipelineParams,
        place: TileOrigin,
        warpgroup: int,
        position: PipelineState,
    ) -> PipelineState:
        (matrix, top, left), warp = place, thread_index() // 32 % 4
        strip = viewed_as(shared_memory("uint8") + (STAGING_OFFSET + warpgroup * STAGING_BYTES), "float32") + warp * (
            STRIP_ROWS * width
        )
        for wanted in range(i32(strips)):  # not unrolled, which would repeat the whole epilogue
            for each in unrolled(strips):
                if each == wanted:
                    fill_strip(strip, acc + each * (width // 2), width)
            slab, column = wanted * width // columns, wanted * width % columns
            drain(strip, output, matrix, top + 64 * slab + STRIP_ROWS * warp, left + column)
        return position

    return EpilogueHooks(nothing, nothing, nothing, store)


def through_rows(config: WgmmaConfig) -> EpilogueHooks:
    """For rows at any address. Each is cut into aligned vectors of its own, and only its ends are stored singly."""
    assert config.packed
    fetch_bias, share_bias, scale_and_add = bias_functions(config)
    pack_square, store_matrices = square_packer(config), STMATRIX[False]
    columns, slabs, width = config.right.extent, config.slabs, config.packed.width
    column_bias = config.packed.bias_along == "columns"

    @device_function
    def unit_at(staging: Pointer, row: int, unit: int) -> Pointer:
        return staging + (row * 128 + (unit % 16 ^ row % 8) * 8)

    @device_function
    def drain(staging: Pointer, output: EpilogueParams, matrix: int, top: int, left: int) -> None:
        words, lane = registers(8, "int32"), late_thread_index() % 32
        unit = lane % 16
        for row in range(lane // 16, 16, 2):
            target = viewed_as(entry(output.view, matrix, top + row, 0) + left, "int16")
            real = select(top + row < output.rows, min(output.columns - left, width), 0)
            head = -misalignment(target) & 7
            vectors = max(real - head, 0) // 8
            single = select(unit < 8, unit, head + 8 * vectors + unit - 8)
            move(words, viewed_as(unit_at(staging, row, unit), "int32"), 4)
            move(words + 4, viewed_as(unit_at(staging, row, unit + 1), "int32"), 4)
            realign(words, head)
            if unit < vectors:
                move(viewed_as(target + (head + 8 * unit), "int32"), words, 4)
            if (single < real) & ((unit >= 8) | (unit < head)):
                target[single] = unit_at(staging, row, single // 8)[single % 8]

    @device_function
    def store(
        acc: Registers,
        bias: Registers,
        output: EpilogueParams,
        pipeline: PipelineParams,
        place: TileOrigin,
        warpgroup: int,
        position: PipelineState,
    ) -> PipelineState:
        (matrix, top, left), lane, warp = place, late_thread_index() % 32, late_thread_index() // 32 % 4
        staging = viewed_as(
            shared_memory("uint8") + (STAGING_OFFSET + warpgroup * STAGING_BYTES + warp * (STAGING_BYTES // 4)), "int16"
        )
        words = registers(4, "int32")
        for slab in unrolled(slabs):
            for chunk in unrolled(columns // width):
                own_acc = acc + (slab * columns + chunk * width) // 2
                scale_and_add(own_acc, bias + 2 * slab, chunk * width, output.alpha, warpgroup)
                for square in unrolled(width // 16):
                    pack_square(words, own_acc + 8 * square, output)
                    store_matrices(unit_at(staging, lane % 16, 2 * square + lane // 16), words)
                sync_warp()
                drain(staging, output, matrix, top + 64 * slab + 16 * warp, left + chunk * width)
                sync_warp()
        if column_bias:  # before the next tile's overwrites it
            named_barrier_sync(1 + warpgroup, 128)
        return position

    return EpilogueHooks(nothing, fetch_bias, share_bias, store)


def through_tma(config: WgmmaConfig) -> EpilogueHooks:
    """A box has 64 rows of the tile and `width` of its columns. A residual arrives in the same boxes, by the ring."""
    assert config.packed
    fetch_bias, share_bias, scale_and_add = bias_functions(config)
    add_residual, pack_square = residual_adder(config.packed), square_packer(config)
    transposed, width, has_residual = config.packed.transposed, config.packed.width, bool(config.residual_steps)
    rows, columns, slabs, shares_tile = config.left.extent, config.right.extent, config.slabs, not config.pingpong
    box_bytes, line_bytes = 128 * width, 128 if transposed else 2 * width
    load_box, store_matrices, release = tma_loader(0, False), STMATRIX[transposed], releaser(config.cluster)

    @device_function
    def find_box(at: Registers, coords: TmaCoords, matrix: int, row: int, column: int) -> None:
        along, across = registers(4, "int32"), registers(4, "int32")
        offset = offset_and_coordinates(coords.taps, row if transposed else column, along)
        offset += offset_and_coordinates(coords.windows, column if transposed else row, across)
        at[0], at[1], at[2] = along[0], across[0], coords.first + offset_of(coords.batch, matrix) + offset

    @device_function
    def load_residual(tile: Pointer, barrier: Pointer, coords: TmaCoords, matrix: int, top: int, left: int) -> None:
        at = registers(3, "int32")
        for slab in unrolled(rows // 64):
            find_box(at, coords, matrix, top + 64 * slab, left)
            load_box(tile + slab * box_bytes, tensor_map(RESIDUAL_MAP), at, at, barrier)

    @device_function
    def within_box(square: int) -> int:
        """The 16 bytes of a square that this lane names, swizzled as TMA has them."""
        lane, warp = thread_index() % 32, thread_index() // 32 % 4
        line, unit = 16 * warp + lane % 16, 2 * square + lane // 16
        if transposed:
            line, unit = 16 * square + lane // 16 * 8 + lane % 8, 2 * warp + lane // 8 % 2
        return line * line_bytes + (unit ^ lane % 8 * line_bytes // 128) * 16

    @device_function
    def store(
        acc: Registers,
        bias: Registers,
        output: EpilogueParams,
        pipeline: PipelineParams,
        place: TileOrigin,
        warpgroup: int,
        position: PipelineState,
    ) -> PipelineState:
        (matrix, top, left), (stage, phase, flip), thread = place, position, thread_index() % 128
        shared, words, at = shared_memory("uint8"), registers(4, "int32"), registers(3, "int32")
        for chunk in unrolled(columns // width):
            if has_residual:
                mbarrier_wait(full(stage), phase)
            for slab in unrolled(slabs):
                staging = shared + (STAGING_OFFSET + warpgroup * STAGING_BYTES + flip * (STAGING_BYTES // 2))
                residual = (
                    stage_memory(pipeline, stage) + (slab + (warpgroup * slabs if shares_tile else 0)) * box_bytes
                )
                own_acc = acc + (slab * columns + chunk * width) // 2
                scale_and_add(own_acc, bias + 2 * slab, chunk * width, output.alpha, warpgroup)
                for square in unrolled(width // 16):
                    add_residual(own_acc + 8 * square, residual + within_box(square), output)
                for square in unrolled(width // 16):
                    pack_square(words, own_acc + 8 * square, output)
                    store_matrices(staging + within_box(square), words)
                fence_proxy_async()
                if thread == 0:
                    tma_store_wait_read()  # which frees the other half of the staging memory for the next box
                named_barrier_sync(1 + warpgroup, 128)
                if thread == 0:
                    row, column = top + 64 * slab, left + chunk * width
                    if (row < output.rows) & (column < output.columns):  # or it might lie elsewhere in the map
                        find_box(at, pipeline.out, matrix, row, column)
                        tma_store(tensor_map(OUT_MAP), at, staging)
                    tma_store_commit()
                flip ^= 1
            if has_residual:
                release(stage)
                stage, phase = advance(stage, phase, pipeline.stages)
        return stage, phase, flip

    return EpilogueHooks(load_residual, fetch_bias, share_bias, store)


def epilogue_hooks(config: WgmmaConfig) -> EpilogueHooks:
    if not config.packed:
        return through_strips(config)
    return through_tma(config) if config.packed.by_tma else through_rows(config)
