"""Direct wgrad. A thread accumulates a few filters over many tiles, and its block adds up the threads' sums."""

from typing import NamedTuple

from numba_gems.core.images import Strided
from numba_gems.core.params import FastDivmod
from numba_gems.core.program import KernelFunction
from numba_gems.device import cuda
from numba_gems.device.arithmetic import divide, i32, inside, unrolled
from numba_gems.device.declare import device_function
from numba_gems.device.memory import load_if, registers, shared_memory
from numba_gems.device.reduction import Triple, compensate
from numba_gems.device.threads import sync_block, thread_index
from numba_gems.ops.gemm.kernels.epilogue import EpilogueConfig, EpilogueParams, epilogue_steps

from .direct_tile import (
    THREADS,
    AxisOrigin,
    DirectThreadMap,
    DirectTile,
    State,
    address_of,
    row_functions,
    thread_locator,
    tile_locators,
    tile_multiplier,
)


class WgradKernelConfig(NamedTuple):
    tile: DirectTile
    epilogue: EpilogueConfig
    has_image: bool  # without one, it sums the gradient alone
    period: int  # the tiles between two compensations, or 0 for none


class SlotDigits(NamedTuple):
    """A slot's digits are its out channels, its in channels, its groups and its looped taps."""

    in_blocks: FastDivmod
    group_blocks: FastDivmod
    groups: int
    kernel: tuple[int, ...]


def _exact_summer(config: DirectTile) -> device_function:
    tile_at, origin_of = tile_locators(config)
    (rows, columns, _, _, outs, ins), down, across = config.shape, config.down, config.across
    weights_per_tap, accumulator_type = config.weights_per_tap, config.accumulator_type

    @device_function
    def sum_exactly(
        entry: int, image: Strided, gradient: Strided, axes: tuple[AxisOrigin, ...], tiles: Triple, slot: Triple
    ) -> float:
        """One of a thread's sums again, without the pixels of its tiles that overhang the gradient.

        `tiles` is their range, and `slot` has the looped taps and the first channel of both arrays.
        """
        tap, weight_index = entry // weights_per_tap, entry % weights_per_tap
        in_channel = slot[1] + weight_index // (outs * ins) * ins + weight_index % ins
        factors, total = registers(2, accumulator_type), registers(2, accumulator_type)
        total[0] = total[1] = 0
        index = tiles[0]
        while (index < tiles[1]) & (total[0] == total[0]):
            batch, tile = tile_at(index, axes)
            z, top, left = origin_of(tile, slot[0], axes)[1]
            for pixel in range(i32(0), rows * columns):
                i, j = pixel // columns, pixel % columns
                y = top + i * down.stride + tap // across.taps * down.dilation + down.shift
                x = left + j * across.stride + tap % across.taps * across.dilation + across.shift
                at = tile[0], tile[1] * rows + i, tile[2] * columns + j
                exists = (at[1] < axes[1].results) & (at[2] < axes[2].results)
                is_real = exists & inside(z, axes[0].size) & inside(y, axes[1].size) & inside(x, axes[2].size)
                load_if(factors, address_of(image, batch, in_channel, (z, y, x)), 1, is_real)
                load_if(factors + 1, address_of(gradient, batch, slot[2] + weight_index // ins, at), 1, exists)
                total[1] += factors[0] * factors[1]
            compensate(total, total + 1, 1)
            index += tiles[2]
        return total[0]

    return sum_exactly


def correlate_directly(config: WgradKernelConfig) -> KernelFunction:
    direct_tile, has_image, period = config.tile, config.has_image, config.period
    place_thread = thread_locator(direct_tile)
    (tile_at, origin_of) = tile_locators(direct_tile)
    (fetch_terms, finish) = epilogue_steps(config.epilogue)
    (rows, columns, _, groups, outs, ins), load_gradient = direct_tile.shape, row_functions(direct_tile.other)[2]
    weights_per_tap = direct_tile.weights_per_tap
    count = direct_tile.taps * direct_tile.weights_per_tap
    accumulator_type, tap_columns = direct_tile.accumulator_type, direct_tile.across.taps
    row_size = columns * groups * outs
    held = rows * columns * groups * outs
    pitch = count | 1
    slots_are_inner = direct_tile.other.along_channels
    sum_exactly, may_overhang = _exact_summer(direct_tile), has_image and rows * columns > 1

    @device_function
    def accumulate(state: State, value: float, tap: int, weight_index: int, pixel: int) -> None:
        sums, gradients = state
        sums[tap * weights_per_tap + weight_index] += gradients[pixel] * value if has_image else gradients[pixel]

    multiply_tile = tile_multiplier(direct_tile, device_function(lambda state, tap: None), accumulate)

    @device_function
    def slot_at(slot: int, thread_map: DirectThreadMap, slots: SlotDigits) -> tuple[int, int, int, int]:
        """A slot's looped taps as one number, and its first group, out channel and in channel."""
        slot, out_block = divide(slot, thread_map.slots_in_group)
        slot, in_block = divide(slot, slots.in_blocks)
        step, group_block = divide(slot, slots.group_blocks)
        return step, group_block * groups, out_block * outs, in_block * ins

    @device_function
    def reduce_block(
        output: EpilogueParams,
        axes: tuple[AxisOrigin, ...],
        thread_map: DirectThreadMap,
        slots: SlotDigits,
        first_slot: int,
        part: int,
    ) -> None:
        total, extra = registers(4, accumulator_type), registers(1, accumulator_type)
        for entry in range(thread_index(), min(thread_map.slots, thread_map.all_slots - first_slot) * count, THREADS):
            slot, tap, weight_index = entry // count, entry % count // weights_per_tap, entry % weights_per_tap
            slot_step, lane_step = (i32(1), thread_map.slots) if slots_are_inner else (thread_map.lanes, i32(1))
            own = shared_memory(accumulator_type) + (slot * slot_step * pitch + entry % count)
            for i in unrolled(4):
                total[i] = 0
            for lane in range(i32(0), thread_map.lanes, 4):
                for i in unrolled(4):
                    if lane + i < thread_map.lanes:
                        total[i] += own[(lane + i) * lane_step * pitch]
            total[0] = (total[0] + total[1]) + (total[2] + total[3])
            step, group, out, first_in = slot_at(first_slot + slot, thread_map, slots)
            step, x = divide(step, axes[2].taps)
            z, y = divide(step, axes[1].taps)
            tap = (z * slots.kernel[1] + y + tap // tap_columns) * slots.kernel[2] + x + tap % tap_columns
            place = (
                part * slots.groups + group + weight_index // (outs * ins),
                out + weight_index // ins % outs,
                tap * thread_map.group_ins + first_in + weight_index % ins,
            )
            fetch_terms(extra, output, *place)
            finish(total, extra, output, *place)

    @cuda.jit
    def kernel(
        image: Strided,
        gradient: Strided,
        output: EpilogueParams,
        axes: tuple[AxisOrigin, ...],
        thread_map: DirectThreadMap,
        slots: SlotDigits,
    ) -> None:
        first_slot, part, first_tile, slot, lane = place_thread(thread_map)
        step, group, out, first_in = slot_at(first_slot + slot, thread_map, slots)
        sums, gradients = registers(count, accumulator_type), registers(held, accumulator_type)
        for i in unrolled(count):
            sums[i] = 0
        totals, pending = shared_memory(accumulator_type) + thread_index() * pitch, i32(0)
        for i in unrolled(count if period else 0):
            totals[i] = 0
        in_channel, out_channel = (
            group * thread_map.group_ins + first_in,
            group * thread_map.slots_in_group.value * outs + out,
        )
        if (slot < thread_map.slots) & (lane < thread_map.lanes) & (first_slot + slot < thread_map.all_slots):
            for index in range(first_tile + lane, thread_map.tiles, thread_map.stride):
                batch, tile = tile_at(index, axes)
                top, left = tile[1] * rows, tile[2] * columns
                start = address_of(gradient, batch, out_channel, (tile[0], top, left))
                for row in unrolled(rows):
                    load_gradient(
                        gradients + row * row_size,
                        start,
                        gradient,
                        row,
                        top + row < axes[1].results,
                        left,
                        axes[2].results,
                    )
                at = origin_of(tile, step, axes)[1]
                multiply_tile((sums, gradients), address_of(image, batch, in_channel, at), image, at, axes)
                pending += 1
                if period and pending == period:
                    compensate(totals, sums, count)
                    pending = i32(0)
        has_nan = False
        for i in unrolled(count):
            sums[i] = totals[i] + sums[i] if period else sums[i]
            totals[i], has_nan = sums[i], has_nan | (sums[i] != sums[i])
        # Where a tile overhangs the gradient, its zeros carry a NaN or an infinity to taps that never meet it.
        if may_overhang and has_nan & (axes[1].results % rows + axes[2].results % columns > 0):
            tiles = first_tile + lane, thread_map.tiles, thread_map.stride
            for entry in range(i32(0), count):
                if totals[entry] != totals[entry]:
                    totals[entry] = sum_exactly(entry, image, gradient, axes, tiles, (step, in_channel, out_channel))
        sync_block()
        reduce_block(output, axes, thread_map, slots, first_slot, part)

    return kernel
