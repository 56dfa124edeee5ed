"""Short and separable filters on images whose ends have a boundary mode. Lengths and modes are run-time values.

A block loads a tile with its halo. Lanes lie along the rows in memory, with a pixel's channels side by side, and
each thread slides a window of registers down its column, so that it stores its results itself. A separable
filter's other axis goes first, with lanes down the columns, from that tile into a second one.
"""

from typing import NamedTuple

from numba_gems.core.boundary import Boundary
from numba_gems.core.dtypes import DTYPES
from numba_gems.core.params import FastDivmod, Pointer, Registers
from numba_gems.core.program import KernelFunction
from numba_gems.device import cuda
from numba_gems.device.arithmetic import divide, i32, select, unrolled
from numba_gems.device.boundary import source_index, truncator
from numba_gems.device.declare import device_function
from numba_gems.device.memory import (
    CP_ASYNC_IF,
    cp_async_wait_all,
    load_if,
    move,
    pinned,
    registers,
    shared_memory,
    strided_by,
)
from numba_gems.device.threads import block_index, count_lanes, sync_block, thread_index

STRIP = 16  # the results of a thread, and the taps in one turn of its loop
BATCH_AXES = 3
PITCH = 81  # of the tile of a filter that is not separable; as a constant it saves an instruction for each access
_EDGE_RUN = 8  # rows at once; more would take registers from the whole kernel


class ImageFilterConfig(NamedTuple):
    accumulator_type: str
    result_type: str
    is_separable: bool
    is_complex: bool  # in both source and taps; even columns are real parts, and odd ones imaginary
    skips_zeros: bool
    is_async: bool  # for a source that needs no conversion
    threads: int
    run: int  # the rows that a thread loads at once


class ImageAxis(NamedTuple):
    """Steps are in bytes, and fit in 32 bits."""

    boundary: Boundary
    before: int
    taps: int
    results: int
    tile: int
    tiles: FastDivmod
    source_step: int
    result_step: int
    tap_step: int


class Taps(NamedTuple):
    first: Pointer
    second: Pointer  # those along the rows, if the filter is separable
    layer_step: int
    scale: float  # of complex taps, only the imaginary part is scaled


class BatchAxis(NamedTuple):
    """The channels' steps are like an image's. Those of other axes are in elements, and have 64 bits."""

    size: FastDivmod
    source_step: int
    result_step: int


class ImageTile(NamedTuple):
    """Shared memory holds the taps down the columns, the taps along the rows, the source, and its filtered rows."""

    rows: FastDivmod  # these two with the halo
    columns: FastDivmod
    result_columns: FastDivmod
    runs: int
    row_strips: int  # none if the rows are not filtered
    column_taps: FastDivmod  # of one column, rounded up to whole vectors
    all_column_taps: int
    source_start: int
    source_pitch: int  # the pitches are odd, so that a column's elements lie on different banks
    filtered_start: int
    filtered_pitch: int


def _slider(config: ImageFilterConfig) -> device_function:
    accumulator_type, keeps_zeros = config.accumulator_type, not config.skips_zeros

    @device_function
    def slide(sums: Registers, inputs: Pointer, step: int, taps: Pointer, count: int) -> None:
        """Each tap takes one new input, into the register of the one that has left the window."""
        window, weights = registers(STRIP, accumulator_type), registers(4, accumulator_type)
        for i in unrolled(STRIP - 1):
            window[i] = inputs[0]
            inputs += step
        while True:
            for tap in unrolled(STRIP):
                if tap % 4 == 0:
                    move(weights, taps + tap, 4)
                window[(tap + STRIP - 1) % STRIP] = inputs[0]
                inputs += step
                if keeps_zeros | (weights[tap % 4] != 0):
                    for i in unrolled(STRIP):
                        sums[i] += weights[tap % 4] * window[(tap + i) % STRIP]
                if count == tap + 1:
                    return
            taps, count = taps + STRIP, count - STRIP

    return slide


def _run_loaders(config: ImageFilterConfig) -> tuple[device_function, device_function]:
    """For a run of rows inside the image, and for one that may leave it. They leave out the `skipped` first rows."""
    accumulator_type, run, is_separable = config.accumulator_type, config.run, config.is_separable
    copy = CP_ASYNC_IF[DTYPES[accumulator_type].itemsize]

    @device_function
    def copy_run(target: Pointer, pitch: int, skipped: int, source: Pointer, step: int) -> None:
        for i in unrolled(run):
            if i >= skipped:
                copy(target, source, True)
            target, source = target + pitch, strided_by(source, i32(1), step)

    @device_function
    def load_run(target: Pointer, pitch: int, skipped: int, source: Pointer, step: int) -> None:
        values = registers(run, accumulator_type)
        for i in unrolled(run):
            move(values + i, source, 1)
            source = strided_by(source, i32(1), step)
        if is_separable & (skipped == 0):  # only such tiles have enough whole runs to pay for the branch
            for i in unrolled(run):
                target[i * pitch] = values[i]
        else:
            for i in unrolled(run):
                if i >= skipped:
                    target[i * pitch] = values[i]

    @device_function
    def copy_at_edge(
        target: Pointer, pitch: int, skipped: int, column: Pointer, y: int, down: ImageAxis, cval: float
    ) -> None:
        for i in range(skipped, run):
            index = source_index(y + i, down.boundary)
            if index >= 0:
                copy(target + i * pitch, strided_by(column, index, down.source_step), True)
            else:
                target[i * pitch] = cval

    @device_function
    def load_at_edge(
        target: Pointer, pitch: int, skipped: int, column: Pointer, y: int, down: ImageAxis, cval: float
    ) -> None:
        values = registers(_EDGE_RUN, accumulator_type)
        for first in range(i32(0), run, _EDGE_RUN):
            for i in unrolled(_EDGE_RUN):
                index = source_index(y + first + i, down.boundary)
                load_if(values + i, strided_by(column, index, down.source_step), 1, index >= 0)
                values[i] = select(index >= 0, values[i], cval)
            for i in unrolled(_EDGE_RUN):
                if first + i >= skipped:
                    target[(first + i) * pitch] = values[i]

    return (copy_run, copy_at_edge) if config.is_async else (load_run, load_at_edge)


def _tile_loader(config: ImageFilterConfig) -> device_function:
    accumulator_type, threads, run = config.accumulator_type, config.threads, config.run
    is_separable, (load_run, load_at_edge) = config.is_separable, _run_loaders(config)

    @device_function
    def load_tile(
        source: Pointer,
        is_real: bool,
        top: int,
        left: int,
        down: ImageAxis,
        across: ImageAxis,
        channels: BatchAxis,
        tile: ImageTile,
        cvals: tuple[float, float],
    ) -> None:
        for item in range(thread_index(), tile.runs, threads):
            number, column = divide(item, tile.columns)
            row = min(number * run, tile.rows.value - run)  # the last run overlaps the one above it
            skipped = number * run - row
            pixel, channel = divide(column, channels.size)
            x, y = source_index(left + pixel, across.boundary), top + row
            pitch = select(is_separable, tile.source_pitch, PITCH)
            line = strided_by(strided_by(source, x, across.source_step), channel, channels.source_step)
            target = shared_memory(accumulator_type) + (tile.source_start + row * pitch + column)
            if not (is_real & (x >= 0)):
                for i in range(skipped, run):
                    target[i * pitch] = cvals[column & 1]
            elif (y >= 0) & (y <= down.boundary.size - run):
                load_run(target, pitch, skipped, strided_by(line, y, down.source_step), down.source_step)
            else:
                load_at_edge(target, pitch, skipped, line, y, down, cvals[column & 1])

    return load_tile


def _row_filter(config: ImageFilterConfig) -> device_function:
    accumulator_type, threads, slide = config.accumulator_type, config.threads, _slider(config)

    @device_function
    def filter_rows(across: ImageAxis, channels: FastDivmod, tile: ImageTile) -> None:
        shared, sums = shared_memory(accumulator_type), registers(STRIP, accumulator_type)
        for item in range(thread_index(), tile.row_strips, threads):
            strip, row = divide(item, tile.rows)
            strip, channel = divide(strip, channels)
            column = strip * STRIP * channels.value + channel
            for i in unrolled(STRIP):
                sums[i] = 0
            inputs = shared + (tile.source_start + row * tile.source_pitch + column)
            slide(sums, inputs, channels.value, shared + tile.all_column_taps, across.taps)
            target = shared + (tile.filtered_start + row * tile.filtered_pitch + column)
            for i in unrolled(STRIP):
                target[0] = sums[i]
                target += channels.value
        if tile.row_strips > 0:
            sync_block()

    return filter_rows if config.is_separable else device_function(lambda across, channels, tile: None)


def _column_filter(config: ImageFilterConfig) -> device_function:
    accumulator_type, is_separable, parts = config.accumulator_type, config.is_separable, 1 + config.is_complex
    slide = _slider(config)

    @device_function
    def filter_columns(
        sums: Registers,
        row: int,
        column: int,
        down: ImageAxis,
        across: ImageAxis,
        channels: FastDivmod,
        tile: ImageTile,
    ) -> None:
        shared, pitch = shared_memory(accumulator_type), select(is_separable, tile.filtered_pitch, PITCH)
        for turn in range(i32(0), select(is_separable, 1, across.taps * parts)):
            tap, part = turn // parts, turn % parts
            taps = tap * tile.column_taps.value + part * (1 + (column & 1)) * tile.all_column_taps
            inputs = tile.filtered_start + row * pitch + (column ^ part) + tap * channels.value
            slide(sums, shared + inputs, pitch, shared + taps, down.taps)

    return filter_columns


def _zero_finder(config: ImageFilterConfig) -> device_function:
    """Looking for zeros among the taps costs less than a branch at each."""
    accumulator_type, parts = config.accumulator_type, 1 + config.is_complex

    @device_function
    def find_zeros(tile: ImageTile) -> bool:
        zeros = i32(0)
        for at in range(thread_index() % 32, parts * tile.all_column_taps, 32):
            zeros += shared_memory(accumulator_type)[at] == 0
        return count_lanes(zeros > 0) > 0

    return find_zeros if config.skips_zeros else device_function(lambda tile: False)


def _taps_loader(config: ImageFilterConfig) -> device_function:
    """A block's last threads do this, since they have the fewest runs to load. A column's last tap fills its vector."""
    accumulator_type, threads, is_complex = config.accumulator_type, config.threads, config.is_complex

    @device_function
    def load_lines(taps: Taps, layer: int, down: ImageAxis, across: ImageAxis, tile: ImageTile) -> None:
        shared = shared_memory(accumulator_type)
        for at in range(threads - 1 - thread_index(), max(tile.all_column_taps, across.taps), threads):
            if at < tile.all_column_taps:  # an axis that is not filtered has one tap
                shared[at] = select(down.taps > 1, strided_by(taps.first, min(at, down.taps - 1), down.tap_step)[0], 1)
                shared[at] *= taps.scale
            if at < across.taps:
                shared[tile.all_column_taps + at] = strided_by(taps.second, at, across.tap_step)[0]

    @device_function
    def load_plane(taps: Taps, layer: int, down: ImageAxis, across: ImageAxis, tile: ImageTile) -> None:
        for at in range(threads - 1 - thread_index(), tile.all_column_taps, threads):
            x, y = divide(at, tile.column_taps)
            target = shared_memory(accumulator_type) + at
            source = strided_by(strided_by(taps.first, layer, taps.layer_step), min(y, down.taps - 1), down.tap_step)
            source = strided_by(source, x, across.tap_step)
            target[0] = source[0]
            if is_complex:  # the imaginary part, as it enters a real result and an imaginary one
                real, imaginary = target + tile.all_column_taps, target + 2 * tile.all_column_taps
                imaginary[0] = source[1]
                real[0], imaginary[0] = imaginary[0] * -taps.scale, imaginary[0] * taps.scale
            else:
                target[0] *= taps.scale

    return load_lines if config.is_separable else load_plane


def _storer(config: ImageFilterConfig) -> device_function:
    stored = truncator(config.accumulator_type, config.result_type)

    @device_function
    def store(target: Pointer, sums: Registers, step: int, count: int) -> None:
        for i in unrolled(STRIP):
            if i < count:
                target[0] = stored(sums[i])
            target = strided_by(target, i32(1), step)

    return store


def filter_image(config: ImageFilterConfig) -> KernelFunction:
    accumulator_type, is_separable = config.accumulator_type, config.is_separable
    load_taps, load_tile, filter_rows = _taps_loader(config), _tile_loader(config), _row_filter(config)
    filter_columns = _column_filter(config._replace(skips_zeros=False))
    filter_sparsely = _column_filter(config) if config.skips_zeros else filter_columns
    find_zeros, store = _zero_finder(config), _storer(config)

    @cuda.jit
    def kernel(
        source: Pointer,
        taps: Taps,
        result: Pointer,
        depth: ImageAxis,
        down: ImageAxis,
        across: ImageAxis,
        channels: BatchAxis,
        batches: tuple[BatchAxis, ...],
        tile: ImageTile,
        cvals: tuple[float, float],  # for even and odd columns
    ) -> None:
        rest, left = divide(block_index(), across.tiles)
        rest, top = divide(rest, down.tiles)
        rest, z = divide(rest, depth.tiles)
        left, top = left * across.tile, top * down.tile
        if rest > 0:
            for axis in unrolled(BATCH_AXES):
                rest, index = divide(rest, batches[axis].size)
                source += index * batches[axis].source_step
                result += index * batches[axis].result_step
        row, column = divide(thread_index(), tile.result_columns)
        pixel, channel = divide(column, channels.size)
        x, y = left + pixel, top + row * STRIP
        has_results = (row * STRIP < down.tile) & (x < across.results) & (y < down.results)
        sums = registers(STRIP, accumulator_type)
        for i in unrolled(STRIP):
            sums[i] = 0

        for layer in range(i32(0), select(is_separable, 1, depth.taps)):
            if layer > 0:
                sync_block()
            index = select(is_separable, z, source_index(z - depth.before + layer, depth.boundary))
            plane = pinned(strided_by(source, index, depth.source_step))
            load_tile(plane, index >= 0, top - down.before, left - across.before, down, across, channels, tile, cvals)
            load_taps(taps, layer, down, across, tile)
            cp_async_wait_all()
            sync_block()
            filter_rows(across, channels.size, tile)
            has_zeros = find_zeros(tile)
            if has_results & has_zeros:
                filter_sparsely(sums, row * STRIP, column, down, across, channels.size, tile)
            elif has_results:
                filter_columns(sums, row * STRIP, column, down, across, channels.size, tile)

        if has_results:
            result = strided_by(strided_by(result, z, depth.result_step), y, down.result_step)
            result = strided_by(strided_by(result, x, across.result_step), channel, channels.result_step)
            if down.results - y >= STRIP:  # whole strips need no predicates
                store(result, sums, down.result_step, i32(STRIP))
            else:
                store(result, sums, down.result_step, down.results - y)

    return kernel
