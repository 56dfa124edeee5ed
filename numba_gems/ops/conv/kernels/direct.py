"""Direct convolution and its data gradient. A thread holds a tile of sums, and its block holds their weights."""

import math
from typing import Any

from numba_gems.core.images import Strided
from numba_gems.device import cuda
from numba_gems.device.arithmetic import divide, i32, unrolled
from numba_gems.device.declare import device_function
from numba_gems.device.dependent_launch import griddep_wait, prefetch
from numba_gems.device.memory import load_if, move, registers, shared_memory
from numba_gems.device.reduction import compensate
from numba_gems.device.threads import sync_block, thread_index
from numba_gems.device.views import offset_of
from numba_gems.ops.gemm.epilogue import EpilogueParams

from ..direct import Crew, Direct, Filters
from ..sweeps import THREADS, Sweeping
from .epilogue import storer
from .sweeps import corner, locators, placer, sweeper

_AT_ONCE = 4  # weights that a thread has in flight


def _stager(config: Sweeping) -> device_function:
    mixes, columns, size, accumulator_type = (
        config.mixes,
        config.across.taps,
        config.taps * config.mixes,
        config.accumulator_type,
    )
    outs, ins = config.blocking.outs, config.blocking.ins

    @device_function
    def stage(filters: Filters, crew: Crew, first_slot: int, first_step: int) -> None:
        shared, values, within = shared_memory(accumulator_type), registers(_AT_ONCE, accumulator_type), filters.within
        for first in range(thread_index(), crew.slots * filters.round_size.value, _AT_ONCE * THREADS):
            for i in unrolled(_AT_ONCE):
                slot, index = divide(first + i * THREADS, filters.round_size)
                step, tap, mix = first_step + index // size, index % size // mixes, index % mixes
                offset = offset_of(filters.slots, first_slot + slot) + offset_of(filters.steps, step)
                offset += tap // columns * within[0] + tap % columns * within[1]
                offset += mix // (outs * ins) * within[2] + mix // ins % outs * within[3] + mix % ins * within[4]
                load_if(
                    values + i,
                    filters.data + offset,
                    1,
                    (first_slot + slot < crew.all_slots) & (step < filters.step_count),
                )
            for i in unrolled(_AT_ONCE):
                slot, index = divide(first + i * THREADS, filters.round_size)
                if slot < crew.slots:
                    shared[slot * filters.pitch + index] = values[i]

    return stage


def convolve_directly(config: Direct) -> Any:
    sweeping = config.sweeping
    place_thread = placer(sweeping)
    (tile_at, origin_of) = locators(sweeping)
    stage = _stager(sweeping)
    store = storer(config.ending, sweeping.other, sweeping.down.tile)
    rows, columns, _, groups, outs, ins = sweeping.blocking
    mixes, size, accumulator_type = sweeping.mixes, sweeping.taps * sweeping.mixes, sweeping.accumulator_type
    count, vector = rows * columns * groups * outs, math.gcd(mixes, 4)
    compensated = count * config.compensates
    period = max(1, 64 // (sweeping.taps * ins))  # in steps

    @device_function
    def fetch_weights(state: Any, tap: int) -> None:
        _, weights, staged = state
        for i in unrolled(mixes // vector):
            move(weights + i * vector, staged + (tap * mixes + i * vector), vector)

    @device_function
    def meet(state: Any, value: Any, tap: int, mix: int, pixel: int) -> None:
        sums, weights, _ = state
        sums[pixel] += weights[mix] * value

    sweep = sweeper(sweeping, fetch_weights, meet)

    @cuda.jit
    def kernel(source: Strided, filters: Filters, output: EpilogueParams, axes: Any, crew: Crew, spans: Any) -> None:
        prefetch(spans, thread_index(), THREADS)
        first_slot, _, first_tile, slot, lane = place_thread(crew)
        is_needed = (slot < crew.slots) & (lane < crew.lanes) & (first_slot + slot < crew.all_slots)
        first_in = divide(first_slot + slot, crew.slots_in_group)[0] * groups * crew.group_ins
        sums, totals = registers(count, accumulator_type), registers(count, accumulator_type)
        weights = registers(mixes, accumulator_type)
        staged = shared_memory(accumulator_type) + slot * filters.pitch
        griddep_wait()
        for index in range(first_tile, crew.tiles, crew.stride):
            batch, tile = tile_at(index + lane, axes)
            is_busy = is_needed & (index + lane < crew.tiles)
            for i in unrolled(count):
                sums[i] = 0
            for i in unrolled(compensated):
                totals[i] = 0
            for first in range(i32(0), filters.step_count, filters.round_steps):
                if (index == first_tile) | (filters.round_steps < filters.step_count):
                    sync_block()
                    stage(filters, crew, first_slot, first)
                    sync_block()
                for step in range(first, min(first + filters.round_steps, filters.step_count) if is_busy else first):
                    chunk, at = origin_of(tile, step, axes)
                    start = corner(source, batch, first_in + chunk * ins, at)
                    sweep((sums, weights, staged + (step - first) * size), start, source, at, axes)
                    if compensated and step % period == 0:
                        compensate(totals, sums, count)
            for i in unrolled(compensated):
                sums[i] += totals[i]
            if is_busy:
                at = tile[0], tile[1] * rows, tile[2] * columns
                room = axes[1].results - at[1], axes[2].results - at[2], groups * outs
                store(sums, output, (batch, (first_slot + slot) * (groups * outs), at), room)

    return kernel
