"""The wgmma loop's ways out: in boxes through the copy engine, in realigned rows, or through every loop's patches."""

from typing import Any

from ...device.arithmetic import f32, i32, select, unrolled
from ...device.declare import device_function
from ...device.fragments import LOAD_MATRICES, PACK
from ...device.hopper import (
    STORE_MATRICES,
    UNPACK,
    await_phase,
    await_stores_read,
    box_loader,
    commit_stores,
    late_thread_index,
    publish_shared,
    store_box,
    sync_threads,
    tensor_map,
)
from ...device.memory import misalignment, move, realign, registers, shared_memory, viewed_as
from ...device.threads import sync_warp, thread_index
from ...device.views import entry, offset_of
from ...plan.epilogue import Output
from ...plan.gemm.boxes import Boxes
from ...plan.gemm.hopper import BIAS_PLACE, OUT_MAP, RESIDUAL_MAP, STAGING_BYTES, STAGING_PLACE, Warpgroups
from ...plan.gemm.tiled import PATCH_ROWS
from ..activations import activation_function
from ..epilogue import fill_patch, patch_drainer
from .ring import full, next_position, releaser


@device_function
def _nothing(*arguments: Any) -> None:
    pass


def through_patches(config: Warpgroups) -> tuple[device_function, device_function, device_function]:
    columns, width = config.right.extent, 32 if config.right.extent % 64 else 64
    drain = patch_drainer(config.ending, width, spare_registers=8 if config.slabs * columns > 192 else 32)
    patches = config.slabs * columns // width

    @device_function
    def store(sums: Any, bias: Any, output: Output, boxes: Any, place: Any, team: int, position: Any) -> Any:
        (matrix, top, left), warp = place, thread_index() // 32 % 4
        patch = viewed_as(shared_memory("uint8") + (STAGING_PLACE + team * STAGING_BYTES), "float32") + warp * (
            PATCH_ROWS * width
        )
        for wanted in range(i32(patches)):  # not unrolled, which would repeat the whole epilogue
            for each in unrolled(patches):
                if each == wanted:
                    fill_patch(patch, sums + each * (width // 2), width)
            slab, column = wanted * width // columns, wanted * width % columns
            drain(patch, output, matrix, top + 64 * slab + PATCH_ROWS * warp, left + column)
        return position

    return _nothing, _nothing, store


def _square_functions(config: Warpgroups) -> tuple[device_function, device_function, device_function]:
    """For a 16-bit result, which is finished in the registers that hold the sums."""
    assert config.packing
    (dtype, transposed, _, bias_along, residual_dtype, _), slabs = config.packing, config.slabs
    pack, unpack, load_matrices = PACK[dtype], UNPACK[residual_dtype or dtype], LOAD_MATRICES[transposed]
    activate, has_residual = activation_function(config.ending.activation, "float32"), bool(residual_dtype)
    row_bias, column_bias = bias_along == "rows", bias_along == "columns"
    bias_scale = device_function((lambda output: output.terms[0].scale) if bias_along else (lambda output: f32(0)))
    second_scale = device_function(
        (lambda output: output.terms[1].scale) if bias_along else (lambda output: output.terms[0].scale)
    )
    residual_scale = second_scale if has_residual else bias_scale

    @device_function
    def fetch_bias(bias: Any, output: Output, place: Any) -> None:
        """Before the main loop, which hides the wait."""
        (matrix, top, left), thread, term = place, thread_index() % 128, output.terms[0]
        for i in unrolled(2 * slabs if row_bias else 2):
            row = top + i // 2 * 64 + i % 2 * 8 + thread // 32 * 16 + thread % 32 // 4
            column = left + 128 * i + thread
            bias[i] = entry(term.view, matrix, min(row, output.rows - 1), min(column, output.columns - 1))[0]

    @device_function
    def share_bias(bias: Any, team: int) -> Any:
        """This lane's first column's, in shared memory."""
        of_columns = viewed_as(shared_memory("uint8") + BIAS_PLACE, "float32") + team * 256
        thread = thread_index() % 128
        if column_bias:
            of_columns[thread], of_columns[thread + 128] = bias[0], bias[1]
            sync_threads(1 + team, 128)
        return of_columns + thread % 4 * 2

    @device_function
    def finish_square(words: Any, sums: Any, residual: Any, of_rows: Any, of_columns: Any, output: Output) -> None:
        """A warp's 16 x 16 sums, as four 8 x 8 matrices."""
        extra, values = registers(2, "float32"), registers(2, "float32")
        if has_residual:
            load_matrices(words, residual)
        for quarter in unrolled(4):
            for i in unrolled(2):
                values[i] = output.alpha * sums[2 * quarter + i]
            if column_bias:
                move(extra, of_columns + quarter // 2 * 8, 2)
            for i in unrolled(2 if row_bias or column_bias else 0):
                values[i] += bias_scale(output) * (extra[i] if column_bias else of_rows[quarter % 2])
            if has_residual:
                unpack(extra, words[quarter])
            for i in unrolled(2):
                value = values[i] + residual_scale(output) * extra[i] if has_residual else values[i]
                values[i] = activate(value, output.parameters[0], output.parameters[1])
            words[quarter] = pack(values[0], values[1])

    return fetch_bias if bias_along else _nothing, share_bias, finish_square


def through_rows(config: Warpgroups) -> tuple[device_function, device_function, device_function]:
    """For rows at any address. Each is cut into aligned vectors of its own, and only its ends are stored singly."""
    assert config.packing
    (fetch_bias, share_bias, finish_square), store_matrices = _square_functions(config), STORE_MATRICES[False]
    columns, slabs, width = config.right.extent, config.slabs, config.packing.width
    column_bias = config.packing.bias_along == "columns"

    @device_function
    def unit_at(staging: Any, row: int, unit: int) -> Any:
        return staging + (row * 128 + (unit % 16 ^ row % 8) * 8)

    @device_function
    def drain(staging: Any, output: Output, matrix: int, top: int, left: int) -> None:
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
    def store(sums: Any, bias: Any, output: Output, boxes: Any, place: Any, team: int, position: Any) -> Any:
        (matrix, top, left), lane, warp = place, late_thread_index() % 32, late_thread_index() // 32 % 4
        staging = viewed_as(
            shared_memory("uint8") + (STAGING_PLACE + team * STAGING_BYTES + warp * (STAGING_BYTES // 4)), "int16"
        )
        of_columns, words = share_bias(bias, team), registers(4, "int32")
        for slab in unrolled(slabs):
            for chunk in unrolled(columns // width):
                for square in unrolled(width // 16):
                    column = chunk * width + 16 * square
                    finish_square(
                        words,
                        sums + (slab * columns + column) // 2,
                        staging,
                        bias + 2 * slab,
                        of_columns + column,
                        output,
                    )
                    store_matrices(unit_at(staging, lane % 16, 2 * square + lane // 16), words)
                sync_warp()
                drain(staging, output, matrix, top + 64 * slab + 16 * warp, left + chunk * width)
                sync_warp()
        if column_bias:  # before the next tile's overwrites it
            sync_threads(1 + team, 128)
        return position

    return _nothing, fetch_bias, store


def through_boxes(config: Warpgroups) -> tuple[device_function, device_function, device_function]:
    """A box has 64 rows of the tile and `width` of its columns. A residual arrives in the same boxes, by the ring."""
    assert config.packing
    fetch_bias, share_bias, finish_square = _square_functions(config)
    transposed, width, has_residual = config.packing.transposed, config.packing.width, bool(config.residual_steps)
    rows, columns, slabs, shares_tile = config.left.extent, config.right.extent, config.slabs, not config.alternates
    box_bytes, ring_place, stage_bytes = 128 * width, config.ring_place, config.stage_bytes
    load_box, store_matrices, release = box_loader(0, False), STORE_MATRICES[transposed], releaser(config.cluster)

    @device_function
    def find_box(at: Any, boxes: Boxes, matrix: int, row: int, column: int) -> None:
        at[0], at[1] = (row, column) if transposed else (column, row)
        at[2] = boxes.first + offset_of(boxes.batch, matrix)

    @device_function
    def load_residual(tile: Any, barrier: Any, boxes: Boxes, matrix: int, top: int, left: int) -> None:
        at = registers(3, "int32")
        for slab in unrolled(rows // 64):
            find_box(at, boxes, matrix, top + 64 * slab, left)
            load_box(tile + slab * box_bytes, tensor_map(RESIDUAL_MAP), at, at, barrier)

    @device_function
    def store(sums: Any, bias: Any, output: Output, boxes: Boxes, place: Any, team: int, position: Any) -> Any:
        (matrix, top, left), (stage, phase, stages, flip) = place, position
        thread, lane, warp = thread_index() % 128, thread_index() % 32, thread_index() // 32 % 4
        shared, words, at = shared_memory("uint8"), registers(4, "int32"), registers(3, "int32")
        of_columns = share_bias(bias, team)
        for chunk in unrolled(columns // width):
            if has_residual:
                await_phase(full(stage), phase)
            for slab in unrolled(slabs):
                staging = shared + (STAGING_PLACE + team * STAGING_BYTES + flip * (STAGING_BYTES // 2))
                residual = shared + (
                    ring_place + stage * stage_bytes + (slab + (team * slabs if shares_tile else 0)) * box_bytes
                )
                for square in unrolled(width // 16):
                    line, unit = 16 * warp + lane % 16, 2 * square + lane // 16
                    if transposed:
                        line, unit = 16 * square + lane // 16 * 8 + lane % 8, 2 * warp + lane // 8 % 2
                    own, column = line * 128 + (unit ^ lane % 8) * 16, chunk * width + 16 * square
                    own_sums = sums + (slab * columns + column) // 2
                    finish_square(words, own_sums, residual + own, bias + 2 * slab, of_columns + column, output)
                    store_matrices(staging + own, words)
                publish_shared()
                if thread == 0:
                    await_stores_read()  # which frees the other half of the staging memory for the next box
                sync_threads(1 + team, 128)
                if thread == 0:
                    find_box(at, boxes, matrix, top + 64 * slab, left + chunk * width)
                    store_box(tensor_map(OUT_MAP), at, staging)
                    commit_stores()
                flip ^= 1
            if has_residual:
                release(stage)
                stage, phase = next_position(stage, phase, stages)
        return stage, phase, stages, flip

    return load_residual, fetch_bias, store


def way_out(config: Warpgroups) -> tuple[device_function, device_function, device_function]:
    """What loads a residual, what fetches the bias, and what stores a tile."""
    if not config.packing:
        return through_patches(config)
    return through_boxes(config) if config.packing.in_boxes else through_rows(config)
