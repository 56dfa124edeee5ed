"""The weight's gradient, directly. A thread holds a few filters' sums over many tiles, and its block adds them up."""

from typing import Any

from numba_gems.core.images import Strided
from numba_gems.device import cuda
from numba_gems.device.arithmetic import divide, i32, unrolled
from numba_gems.device.declare import device_function
from numba_gems.device.memory import registers, shared_memory
from numba_gems.device.reduction import compensate
from numba_gems.device.threads import sync_block, thread_index
from numba_gems.ops.gemm.epilogue import EpilogueParams
from numba_gems.ops.gemm.kernels.epilogue import epilogue_steps

from ..direct import Crew
from ..direct_weight import DirectWeight, Slots
from ..sweeps import THREADS
from .sweeps import corner, locators, placer, row_functions, sweeper


def correlate_directly(config: DirectWeight) -> Any:
    sweeping, has_image, period = config.sweeping, config.has_image, config.period
    place_thread = placer(sweeping)
    (tile_at, origin_of) = locators(sweeping)
    (fetch_terms, finish) = epilogue_steps(config.ending)
    (rows, columns, _, groups, outs, ins), load_gradient = sweeping.blocking, row_functions(sweeping.other)[2]
    mixes = sweeping.mixes
    count = sweeping.taps * sweeping.mixes
    accumulator_type, tap_columns = sweeping.accumulator_type, sweeping.across.taps
    row_size = columns * groups * outs
    held = rows * columns * groups * outs
    pitch = count | 1
    slots_are_inner = sweeping.other.along_channels

    @device_function
    def meet(state: Any, value: Any, tap: int, mix: int, pixel: int) -> None:
        sums, gradients = state
        sums[tap * mixes + mix] += gradients[pixel] * value if has_image else gradients[pixel]

    sweep = sweeper(sweeping, device_function(lambda state, tap: None), meet)

    @device_function
    def slot_at(slot: int, crew: Crew, slots: Slots) -> tuple[int, int, int, int]:
        """Its looped taps as one number, and its first group, out channel and in channel."""
        slot, out_block = divide(slot, crew.slots_in_group)
        slot, in_block = divide(slot, slots.in_blocks)
        step, group_block = divide(slot, slots.group_blocks)
        return step, group_block * groups, out_block * outs, in_block * ins

    @device_function
    def add_up(output: EpilogueParams, axes: Any, crew: Crew, slots: Slots, first_slot: int, part: int) -> None:
        total, extra = registers(4, accumulator_type), registers(1, accumulator_type)
        for entry in range(thread_index(), min(crew.slots, crew.all_slots - first_slot) * count, THREADS):
            slot, tap, mix = entry // count, entry % count // mixes, entry % mixes
            slot_step, lane_step = (i32(1), crew.slots) if slots_are_inner else (crew.lanes, i32(1))
            own = shared_memory(accumulator_type) + (slot * slot_step * pitch + entry % count)
            for i in unrolled(4):
                total[i] = 0
            for lane in range(i32(0), crew.lanes, 4):
                for i in unrolled(4):
                    if lane + i < crew.lanes:
                        total[i] += own[(lane + i) * lane_step * pitch]
            total[0] = (total[0] + total[1]) + (total[2] + total[3])
            step, group, out, first_in = slot_at(first_slot + slot, crew, slots)
            step, x = divide(step, axes[2].taps)
            z, y = divide(step, axes[1].taps)
            tap = (z * slots.kernel[1] + y + tap // tap_columns) * slots.kernel[2] + x + tap % tap_columns
            place = (
                part * slots.groups + group + mix // (outs * ins),
                out + mix // ins % outs,
                tap * crew.group_ins + first_in + mix % ins,
            )
            fetch_terms(extra, output, *place)
            finish(total, extra, output, *place)

    @cuda.jit
    def kernel(image: Strided, gradient: Strided, output: EpilogueParams, axes: Any, crew: Crew, slots: Slots) -> None:
        first_slot, part, first_tile, slot, lane = place_thread(crew)
        step, group, out, first_in = slot_at(first_slot + slot, crew, slots)
        sums, gradients = registers(count, accumulator_type), registers(held, accumulator_type)
        for i in unrolled(count):
            sums[i] = 0
        totals, pending = shared_memory(accumulator_type) + thread_index() * pitch, i32(0)
        for i in unrolled(count if period else 0):
            totals[i] = 0
        if (slot < crew.slots) & (lane < crew.lanes) & (first_slot + slot < crew.all_slots):
            for index in range(first_tile + lane, crew.tiles, crew.stride):
                batch, tile = tile_at(index, axes)
                top, left = tile[1] * rows, tile[2] * columns
                start = corner(gradient, batch, group * crew.slots_in_group.value * outs + out, (tile[0], top, left))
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
                sweep((sums, gradients), corner(image, batch, group * crew.group_ins + first_in, at), image, at, axes)
                pending += 1
                if period and pending == period:
                    compensate(totals, sums, count)
                    pending = i32(0)
        for i in unrolled(count):
            totals[i] = totals[i] + sums[i] if period else sums[i]
        sync_block()
        add_up(output, axes, crew, slots, first_slot, part)

    return kernel
