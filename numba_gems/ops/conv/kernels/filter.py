"""Filters of any length on few channels, in all three passes. Lengths, strides and dilations are run-time values.

Strides and dilations split into phases, each of which is a correlation with unit steps. A plane is one tile of one
phase of one result channel. A block takes a few planes, and in each stage loads a chunk of their taps and the
input that those reach. A thread slides a window of registers along x. It multiplies only taps that exist, so a
NaN stays in its own windows.
"""

from typing import NamedTuple

from numba_gems.core.dtypes import compute_type
from numba_gems.core.params import FastDivmod, Pointer, Registers
from numba_gems.core.program import KernelFunction
from numba_gems.device import cuda
from numba_gems.device.arithmetic import divide, i32, inside, select, unrolled
from numba_gems.device.boundary import source_index, truncator
from numba_gems.device.declare import device_function
from numba_gems.device.memory import cp_async_wait_all, move, registers, shared_memory
from numba_gems.device.reduction import compensate
from numba_gems.device.threads import block_index, sync_block, thread_index
from numba_gems.ops.gemm.kernels.activations import activation_function
from numba_gems.ops.gemm.kernels.epilogue import EpilogueConfig, EpilogueParams, Term

from .filter_tiles import (
    RUN,
    THREADS,
    Edges,
    FilterView,
    LaneOrder,
    Line,
    SmemTile,
    get_plane,
    run_functions,
    set_plane,
    tile_loader,
)

UNROLLED_TAPS = 16
_TERMS_BETWEEN_COMPENSATIONS = 128

Channels = tuple[int, int, int]  # batch, group and out channel
Phases = tuple[int, int, int]  # z, y, x


class FilterKernelConfig(NamedTuple):
    width: int  # the neighbours along x that a thread computes
    transposed: bool
    compensates: bool
    source_order: LaneOrder
    taps_order: LaneOrder
    result_order: LaneOrder
    source_is_async: bool
    taps_are_async: bool
    epilogue: EpilogueConfig
    has_edges: bool = False
    skips_zeros: bool = False
    truncated_to: str = ""  # the result's dtype, if it is an integer that the accumulator is not


class FilterAxis(NamedTuple):
    """Within a phase, results are `phases` apart, inputs `source_step` and taps `tap_step`."""

    size: int
    taps: int
    results: int
    before: int
    stride: int
    dilation: int
    source_step: int
    tap_step: FastDivmod
    common: FastDivmod  # the greatest common divisor of the stride and the dilation
    inverse: int  # of dilation / common, modulo tap_step
    phases: FastDivmod
    tap_phases: FastDivmod
    tile: int
    tiles: FastDivmod
    chunk: int
    chunks: FastDivmod


class FilterGrid(NamedTuple):
    """The channels are either the innermost digit of a plane's number or an outer one; the other count is 1."""

    all_planes: int
    planes: int  # of a block
    plane_threads: FastDivmod
    rows: FastDivmod
    inner_channels: FastDivmod
    outer_channels: FastDivmod
    outs: FastDivmod
    stages: int
    parts: FastDivmod  # planes that share one sum's stages
    merged: FastDivmod  # how many of those a block adds up


class FilterTiles(NamedTuple):
    source: SmemTile
    taps: SmemTile
    result: SmemTile


@device_function
def _locate_plane(index: int, grid: FilterGrid, axes: tuple[FilterAxis, ...]) -> tuple[Channels, int, Phases, Phases]:
    """A plane's channels, its split-K part, its phases, and its first result within those."""
    index, inner = divide(index, grid.inner_channels)
    index, phase_x = divide(index, axes[2].phases)
    index, part = divide(index, grid.parts)
    index, phase_y = divide(index, axes[1].phases)
    index, x = divide(index, axes[2].tiles)
    index, y = divide(index, axes[1].tiles)
    index, phase_z = divide(index, axes[0].phases)
    index, z = divide(index, axes[0].tiles)
    batch, outer = divide(index, grid.outer_channels)
    group, out = divide(inner + outer, grid.outs)
    return (batch, group, out), part, (phase_z, phase_y, phase_x), (z, y * axes[1].tile, x * axes[2].tile)


@device_function
def _offset(view: FilterView, channels: Channels, term: int, z: int) -> int:
    return (
        channels[0] * view.batch
        + channels[1] * view.group
        + channels[2] * view.out
        + term * view.term
        + z * view.steps[0]
    )


_layer = device_function(lambda z, edges: z)
_layer_with_edges = device_function(lambda z, edges: source_index(z, edges.boundaries[0]))


def _stage_locator(transposed: bool) -> device_function:
    @device_function
    def locate_stage(stage: int, axis: FilterAxis, phase: int, first: int) -> tuple[int, int, int, int]:
        """What is left of `stage` for the other axes, its first input and first tap, and its number of taps."""
        stage, lowest = divide(stage, axis.tap_phases)
        stage, chunk = divide(stage, axis.chunks)
        skipped, step = chunk * axis.chunk, axis.tap_step.value
        if transposed:  # a result has one phase of the taps, or none, and meets them backwards
            reach, rest = divide(phase + axis.before, axis.common)
            lowest = divide(divide(reach, axis.tap_step)[1] * axis.inverse, axis.tap_step)[1]
            count = select(rest == 0, divide(axis.taps - lowest + step - 1, axis.tap_step)[0], 0)
            start = divide(reach + (step - lowest) * axis.source_step, axis.tap_step)[0] - count * axis.source_step
            tap = lowest + (count - 1 - skipped) * step
        else:
            count = divide(axis.taps - lowest + step - 1, axis.tap_step)[0]
            start, tap = phase * axis.stride + lowest * axis.dilation - axis.before, lowest + skipped * step
        return stage, start + (first + skipped) * axis.source_step, tap, min(count - skipped, axis.chunk)

    return locate_stage


def _chunk_multiplier(config: FilterKernelConfig) -> device_function:
    width, accumulator_type, compensates = config.width, config.epilogue.accumulator_type, config.compensates
    held, keeps_zeros = width + UNROLLED_TAPS, not config.skips_zeros

    @device_function
    def multiply_rows(
        sums: Registers, inputs: Pointer, taps: Pointer, rows: int, count: int, tiles: FilterTiles
    ) -> None:
        """`count` taps of each row, which must be a constant. The loop then has no branch but its own."""
        window, weights = registers(held, accumulator_type), registers(UNROLLED_TAPS, accumulator_type)
        for _ in range(i32(0), rows):
            for i in unrolled(held // 4):
                if 4 * i < count:
                    move(weights + 4 * i, taps + 4 * i, 4)
                if 4 * i < width + count - 1:
                    move(window + 4 * i, inputs + 4 * i, 4)
            for tap in unrolled(UNROLLED_TAPS):
                if tap < count and (keeps_zeros or weights[tap] != 0):
                    for i in unrolled(width):
                        sums[i] += weights[tap] * window[tap + i]
            inputs, taps = inputs + tiles.source.pitch, taps + tiles.taps.pitch

    @device_function
    def multiply_chunk(
        sums: Registers, totals: Registers, inputs: Pointer, taps: Pointer, rows: int, columns: int, tiles: FilterTiles
    ) -> None:
        done, pending = i32(0), i32(0)
        # A few last taps would not pay for loading a window of their own, so eight others stay with them.
        while (columns - done >= UNROLLED_TAPS + 8) | (columns - done == UNROLLED_TAPS):
            multiply_rows(sums, inputs + done, taps + done, rows, i32(UNROLLED_TAPS), tiles)
            done, pending = done + UNROLLED_TAPS, pending + UNROLLED_TAPS * rows
            if compensates and pending >= _TERMS_BETWEEN_COMPENSATIONS:
                compensate(totals, sums, width)
                pending = i32(0)
        while done < columns:
            count = select(columns - done > UNROLLED_TAPS, 8, columns - done)
            for less in unrolled(UNROLLED_TAPS - 1):
                if count == less + 1:
                    multiply_rows(sums, inputs + done, taps + done, rows, i32(less + 1), tiles)
            done, pending = done + count, pending + 1
        if compensates and pending > 0:
            compensate(totals, sums, width)

    return multiply_chunk


def _term_adder(config: FilterKernelConfig, number: int) -> tuple[device_function, device_function]:
    load, accumulator_type = run_functions(config.result_order).load, config.epilogue.accumulator_type
    is_present = number < len(config.epilogue.terms)

    @device_function
    def note_term(term: Term[FilterView], plane: int, channels: Channels, z: int) -> None:
        shared_memory("int64")[4 * plane + 2 + number] = _offset(term.view, channels, i32(0), z)

    @device_function
    def add_term(sums: Registers, term: Term[FilterView], plane: int, y: Line, x: Line, tile: SmemTile) -> None:
        values = registers(RUN, accumulator_type)
        load(values, term.view, shared_memory("int64")[4 * plane + 2 + number], y, x, tile)
        for i in unrolled(RUN):
            sums[i] += term.scale * values[i]

    if is_present:
        return note_term, add_term
    return device_function(lambda term, plane, channels, z: None), device_function(
        lambda sums, term, plane, y, x, tile: None
    )


def _epilogue(config: FilterKernelConfig) -> tuple[device_function, device_function]:
    """The sums pass through shared memory, so that they are stored in the result's own order."""
    locate, _, store, read_shared, _ = run_functions(config.result_order)
    (note_first, add_first), (note_second, add_second) = _term_adder(config, 0), _term_adder(config, 1)
    accumulator_type = config.epilogue.accumulator_type
    activate = activation_function(config.epilogue.activation, accumulator_type)
    stored = truncator(accumulator_type, config.truncated_to or accumulator_type)
    stored_type = compute_type(config.truncated_to.replace("bool", "uint8") or accumulator_type)

    @device_function
    def note_plane(
        plane: int, output: EpilogueParams[FilterView], grid: FilterGrid, axes: tuple[FilterAxis, ...]
    ) -> None:
        index = block_index() * grid.planes + plane
        channels, part, phases, first = _locate_plane(index, grid, axes)
        z = phases[0] + first[0] * axes[0].phases.value
        y = select(
            (index < grid.all_planes) & (z < axes[0].results),
            phases[1] + first[1] * axes[1].phases.value,
            axes[1].results,
        )
        offset = _offset(output.view, channels, divide(part, grid.merged)[0], z)
        set_plane(plane, 0, offset, y, phases[2] + first[2] * axes[2].phases.value)
        note_first(output.terms[0], plane, channels, z)
        note_second(output.terms[1], plane, channels, z)

    @device_function
    def line(axis: FilterAxis, first: int, index: int) -> Line:
        step = axis.phases.value
        return first + index * step, step, min(axis.results, first + axis.tile * step)

    @device_function
    def store_tile(
        output: EpilogueParams[FilterView], grid: FilterGrid, axes: tuple[FilterAxis, ...], tile: SmemTile
    ) -> None:
        sums, others = registers(RUN, accumulator_type), registers(RUN, accumulator_type)
        for run in range(thread_index(), tile.runs, THREADS):
            plane, row, column = locate(run, tile)
            own = shared_memory(accumulator_type) + (tile.start + plane * tile.plane_pitch + row * tile.pitch + column)
            read_shared(sums, own, tile)
            for part in range(i32(1), grid.merged.value):
                read_shared(others, own + part * tile.planes.value * tile.plane_pitch, tile)
                for i in unrolled(RUN):
                    sums[i] += others[i]
            offset, top, left = get_plane(plane, 0)
            y, x = line(axes[1], top, row), line(axes[2], left, column)
            for i in unrolled(RUN):
                sums[i] *= output.alpha
            add_first(sums, output.terms[0], plane, y, x, tile)
            add_second(sums, output.terms[1], plane, y, x, tile)
            results = registers(RUN, stored_type)
            for i in unrolled(RUN):
                results[i] = stored(activate(sums[i], *output.parameters))
            store(results, output.view, offset, y, x, tile)

    return note_plane, store_tile


def filter_planes(config: FilterKernelConfig) -> KernelFunction:
    width, accumulator_type = config.width, config.epilogue.accumulator_type
    compensated, tap_direction = width * config.compensates, -1 if config.transposed else 1
    locate_stage, multiply = _stage_locator(config.transposed), _chunk_multiplier(config)
    load_source = tile_loader(config.source_order, 0, accumulator_type, config.source_is_async, config.has_edges)
    layer_at = _layer_with_edges if config.has_edges else _layer
    load_taps = tile_loader(config.taps_order, 1, accumulator_type, config.taps_are_async)
    note_plane, store_tile = _epilogue(config)

    @cuda.jit
    def kernel(
        source: FilterView,
        taps: FilterView,
        output: EpilogueParams[FilterView],
        axes: tuple[FilterAxis, ...],
        grid: FilterGrid,
        tiles: FilterTiles,
        edges: Edges,
    ) -> None:
        plane, member = divide(thread_index(), grid.plane_threads)
        column, row = divide(member, grid.rows)
        index, depth, down, across = block_index() * grid.planes + plane, axes[0], axes[1], axes[2]
        channels, part, phases, first = _locate_plane(min(index, grid.all_planes - 1), grid, axes)
        has_plane, shared = plane < grid.planes, shared_memory(accumulator_type)
        own_inputs = shared + (
            tiles.source.start + plane * tiles.source.plane_pitch + row * tiles.source.pitch + column * width
        )
        own_taps = shared + (tiles.taps.start + plane * tiles.taps.plane_pitch)
        sums, totals = registers(width, accumulator_type), registers(width, accumulator_type)
        for i in unrolled(width):
            sums[i], totals[i] = 0, 0

        for first_stage in range(i32(0), grid.stages, grid.parts.value):
            stage = first_stage + part
            rest, x, tap_x, columns = locate_stage(min(stage, grid.stages - 1), across, phases[2], first[2])
            rest, y, tap_y, rows = locate_stage(rest, down, phases[1], first[1])
            term, z, tap_z, layers = locate_stage(rest, depth, phases[0], first[0])
            if has_plane & (member == 0):
                z = layer_at(z, edges)
                set_plane(plane, 0, _offset(source, channels, term, z), select(inside(z, depth.size), y, down.size), x)
                set_plane(plane, 1, _offset(taps, channels, term, select(layers > 0, tap_z, 0)), tap_y, tap_x)
            sync_block()
            load_source(tiles.source, source, (down.source_step, down.size), (across.source_step, across.size), edges)
            load_taps(
                tiles.taps,
                taps,
                (tap_direction * down.tap_step.value, down.taps),
                (tap_direction * across.tap_step.value, across.taps),
                edges,
            )
            cp_async_wait_all()
            sync_block()

            if has_plane & (index < grid.all_planes) & (stage < grid.stages) & (layers > 0) & (rows > 0):
                multiply(sums, totals, own_inputs, own_taps, rows, columns, tiles)

        for i in unrolled(compensated):
            sums[i] += totals[i]
        sync_block()
        if has_plane:
            result = tiles.result
            for i in unrolled(width // 4):
                move(
                    shared + (result.start + plane * result.plane_pitch + row * result.pitch + column * width) + 4 * i,
                    sums + 4 * i,
                    4,
                )
        if thread_index() < tiles.result.planes.value:
            note_plane(thread_index(), output, grid, axes)
        sync_block()
        store_tile(output, grid, axes, tiles.result)

    return kernel
