"""Direct convolution and its data gradient. A thread holds a tile of accumulators, and its block the weights."""

import math
from typing import NamedTuple

from numba_gems.core.images import Strided
from numba_gems.core.matrix import IndexMap
from numba_gems.core.params import FastDivmod, Pointer, Span
from numba_gems.core.program import KernelFunction
from numba_gems.device import cuda
from numba_gems.device.arithmetic import divide, i32, unrolled
from numba_gems.device.declare import device_function
from numba_gems.device.dependent_launch import griddep_wait, prefetch
from numba_gems.device.memory import load_if, move, registers, shared_memory
from numba_gems.device.reduction import compensate
from numba_gems.device.threads import sync_block, thread_index
from numba_gems.device.views import offset_of
from numba_gems.ops.gemm.kernels.epilogue import EpilogueConfig, EpilogueParams

from .direct_tile import (
    THREADS,
    AxisOrigin,
    DirectThreadMap,
    DirectTile,
    State,
    address_of,
    thread_locator,
    tile_locators,
    tile_multiplier,
)
from .epilogue import tile_storer

_LOADS_IN_FLIGHT = 4  # of weights, for each thread


class StagedWeights(NamedTuple):
    """The weights, and how a block keeps those of its slots in shared memory, `round_steps` of them at a time."""

    data: Pointer
    slots: IndexMap
    steps: IndexMap
    within: tuple[int, ...]  # the steps of an unrolled row and column, of a group, an out channel and an in channel
    step_count: int
    round_steps: int
    round_size: FastDivmod
    pitch: int


class DirectKernelConfig(NamedTuple):
    tile: DirectTile
    epilogue: EpilogueConfig
    compensates: bool


def _stager(config: DirectTile) -> device_function:
    weights_per_tap, columns, size, accumulator_type = (
        config.weights_per_tap,
        config.across.taps,
        config.taps * config.weights_per_tap,
        config.accumulator_type,
    )
    outs, ins = config.shape.outs, config.shape.ins

    @device_function
    def stage(filters: StagedWeights, thread_map: DirectThreadMap, first_slot: int, first_step: int) -> None:
        shared, values, within = (
            shared_memory(accumulator_type),
            registers(_LOADS_IN_FLIGHT, accumulator_type),
            filters.within,
        )
        for first in range(thread_index(), thread_map.slots * filters.round_size.value, _LOADS_IN_FLIGHT * THREADS):
            for i in unrolled(_LOADS_IN_FLIGHT):
                slot, index = divide(first + i * THREADS, filters.round_size)
                step, tap, weight_index = (
                    first_step + index // size,
                    index % size // weights_per_tap,
                    index % weights_per_tap,
                )
                offset = offset_of(filters.slots, first_slot + slot) + offset_of(filters.steps, step)
                offset += tap // columns * within[0] + tap % columns * within[1]
                offset += (
                    weight_index // (outs * ins) * within[2]
                    + weight_index // ins % outs * within[3]
                    + weight_index % ins * within[4]
                )
                load_if(
                    values + i,
                    filters.data + offset,
                    1,
                    (first_slot + slot < thread_map.all_slots) & (step < filters.step_count),
                )
            for i in unrolled(_LOADS_IN_FLIGHT):
                slot, index = divide(first + i * THREADS, filters.round_size)
                if slot < thread_map.slots:
                    shared[slot * filters.pitch + index] = values[i]

    return stage


def convolve_directly(config: DirectKernelConfig) -> KernelFunction:
    direct_tile = config.tile
    place_thread = thread_locator(direct_tile)
    (tile_at, origin_of) = tile_locators(direct_tile)
    stage = _stager(direct_tile)
    store = tile_storer(config.epilogue, direct_tile.other, direct_tile.down.tile)
    rows, columns, _, groups, outs, ins = direct_tile.shape
    weights_per_tap, size, accumulator_type = (
        direct_tile.weights_per_tap,
        direct_tile.taps * direct_tile.weights_per_tap,
        direct_tile.accumulator_type,
    )
    count, vector = rows * columns * groups * outs, math.gcd(weights_per_tap, 4)
    compensated = count * config.compensates
    period = max(1, 64 // (direct_tile.taps * ins))  # in steps

    @device_function
    def fetch_weights(state: State, tap: int) -> None:
        _, weights, staged = state
        for i in unrolled(weights_per_tap // vector):
            move(weights + i * vector, staged + (tap * weights_per_tap + i * vector), vector)

    @device_function
    def accumulate(state: State, value: float, tap: int, weight_index: int, pixel: int) -> None:
        sums, weights, _ = state
        sums[pixel] += weights[weight_index] * value

    multiply_tile = tile_multiplier(direct_tile, fetch_weights, accumulate)

    @cuda.jit
    def kernel(
        source: Strided,
        filters: StagedWeights,
        output: EpilogueParams[Strided],
        axes: tuple[AxisOrigin, ...],
        thread_map: DirectThreadMap,
        spans: tuple[Span, ...],
    ) -> None:
        prefetch(spans, thread_index(), THREADS)
        first_slot, _, first_tile, slot, lane = place_thread(thread_map)
        is_needed = (slot < thread_map.slots) & (lane < thread_map.lanes) & (first_slot + slot < thread_map.all_slots)
        first_in = divide(first_slot + slot, thread_map.slots_in_group)[0] * groups * thread_map.group_ins
        sums, totals = registers(count, accumulator_type), registers(count, accumulator_type)
        weights = registers(weights_per_tap, accumulator_type)
        staged = shared_memory(accumulator_type) + slot * filters.pitch
        griddep_wait()
        for index in range(first_tile, thread_map.tiles, thread_map.stride):
            batch, tile = tile_at(index + lane, axes)
            is_busy = is_needed & (index + lane < thread_map.tiles)
            for i in unrolled(count):
                sums[i] = 0
            for i in unrolled(compensated):
                totals[i] = 0
            for first in range(i32(0), filters.step_count, filters.round_steps):
                if (index == first_tile) | (filters.round_steps < filters.step_count):
                    sync_block()
                    stage(filters, thread_map, first_slot, first)
                    sync_block()
                for step in range(first, min(first + filters.round_steps, filters.step_count) if is_busy else first):
                    chunk, at = origin_of(tile, step, axes)
                    start = address_of(source, batch, first_in + chunk * ins, at)
                    multiply_tile((sums, weights, staged + (step - first) * size), start, source, at, axes)
                    if compensated and step % period == 0:
                        compensate(totals, sums, count)
            for i in unrolled(compensated):
                sums[i] += totals[i]
            if is_busy:
                at = tile[0], tile[1] * rows, tile[2] * columns
                room = axes[1].results - at[1], axes[2].results - at[2], groups * outs
                store(sums, output, (batch, (first_slot + slot) * (groups * outs), at), room)

    return kernel
