"""One pass of an FFT convolution: a block loads a box, runs some stages on it in shared memory, and stores it.

The forward transform decimates in frequency and the inverse in time, both in place, so nothing is ever reordered:
the filter's spectrum is as scrambled as the signal's. A stage is the same whichever axis it belongs to. The inverse
is the forward transform of the conjugate. Sizes and radices are run-time values, so one kernel serves them all.
"""

from typing import NamedTuple

from numba_gems.core.dtypes import DTYPES
from numba_gems.core.matrix import IndexMap
from numba_gems.core.params import FastDivmod, Pointer
from numba_gems.core.program import KernelFunction
from numba_gems.device import cuda
from numba_gems.device.arithmetic import divide, i32, i64, select, unrolled
from numba_gems.device.declare import device_function
from numba_gems.device.memory import move, pinned, registers, shared_memory, strided_by
from numba_gems.device.threads import block_index, sync_block, thread_index
from numba_gems.device.views import offset_of

from .boxes import PITCH, RUN, Box, Place, Rounding, TiledArray, movers
from .butterflies import butterflies, multiply

MAX_STAGES = 5  # of one pass, besides the innermost


class PassConfig(NamedTuple):
    value_type: str
    rounding: Rounding | None
    threads: int


class Stage(NamedTuple):
    radix: int
    runs: int  # of butterflies
    stride: FastDivmod  # between the inputs of a butterfly, in runs of the box
    unit: FastDivmod  # the stride of its axis in the tile, in points
    quarters: float  # the twiddle's angle for each such unit, or zero in the last stage of an axis


class Steps(NamedTuple):
    """Steps `begin:end` of these: the forward stages, the innermost with its product, and their inverses."""

    stages: tuple[Stage, ...]
    innermost: int  # its step, and so the number of stages
    begin: int
    end: int
    transforms_runs: int  # false if the innermost axis belongs to the batch


class Spectrum(NamedTuple):
    """The filter's tiles. Within a box, the first points of all runs lie together, then the second, and so on."""

    data: Pointer
    batch: IndexMap
    is_written: int  # by this pass, which then ends
    scale: float


class PassGrid(NamedTuple):
    """A block's number counts boxes across a tile, boxes down it, interleaved entries, pairs and the other entries."""

    box: Box
    across: FastDivmod
    down: FastDivmod
    interleaved: FastDivmod
    pairs: FastDivmod
    first_tile: int
    tile_points: int
    reads_source: int
    writes_result: int


def _stage_runner(dtype: str, threads: int) -> device_function:
    transform, twiddle = butterflies(dtype)
    zero = DTYPES[dtype].type(0)

    @device_function
    def run_radix(shared: Pointer, box: Box, left: int, stage: Stage, is_inverse: bool, radix: int) -> None:
        lane, pitch = thread_index() % RUN, stage.stride.value * PITCH
        values, position = registers(32, dtype), registers(1, dtype)
        for butterfly in range(thread_index() // RUN, stage.runs, threads // RUN):
            group, run = divide(butterfly, stage.stride)
            position[0] = divide((left + run + divide(run, box.width)[0] * box.gap) * RUN + lane, stage.unit)[0]
            quarters = position[0] * stage.quarters
            point = shared + (group * radix * pitch + run * PITCH + 2 * lane)
            for k in unrolled(radix):
                move(values + 2 * k, point, 2)
                point = pinned(point + pitch)  # there and back again, which keeps no address in a register
            if is_inverse & (stage.quarters != zero):
                twiddle(values, radix, quarters)
            transform(values, radix)
            if (not is_inverse) & (stage.quarters != zero):
                twiddle(values, radix, quarters)
            for k in unrolled(radix):
                point = pinned(point - pitch)
                move(point, values + 2 * (radix - 1 - k), 2)

    @device_function
    def run_stage(shared: Pointer, box: Box, left: int, stage: Stage, is_inverse: bool) -> None:
        """Spelled out, since each radix must be a constant before any loop unrolls."""
        if stage.radix == 16:
            run_radix(shared, box, left, stage, is_inverse, i32(16))
        elif stage.radix == 8:
            run_radix(shared, box, left, stage, is_inverse, i32(8))
        elif stage.radix == 4:
            run_radix(shared, box, left, stage, is_inverse, i32(4))
        elif stage.radix == 2:
            run_radix(shared, box, left, stage, is_inverse, i32(2))
        elif stage.radix == 3:
            run_radix(shared, box, left, stage, is_inverse, i32(3))
        else:
            run_radix(shared, box, left, stage, is_inverse, i32(5))

    return run_stage


def _product_runner(dtype: str, threads: int) -> device_function:
    transform, point_bytes = butterflies(dtype).transform, 2 * DTYPES[dtype].itemsize

    @device_function
    def run_product(shared: Pointer, runs: int, factors: Pointer, spectrum: Spectrum, transforms: int) -> None:
        """A thread takes a run through the last forward stage, the product and the first inverse stage."""
        values, factor = registers(32, dtype), registers(2, dtype)
        for run in range(thread_index(), runs, threads):
            for k in unrolled(RUN):
                move(values + 2 * k, shared + run * PITCH + 2 * k, 2)
            if transforms:
                transform(values, i32(RUN))
            first = pinned(factors + 2 * run)
            if spectrum.is_written:
                for k in unrolled(RUN):
                    factor[0], factor[1] = values[2 * k] * spectrum.scale, values[2 * k + 1] * spectrum.scale
                    move(strided_by(first, k, runs * point_bytes), factor, 2)
                continue
            for k in unrolled(RUN):
                move(factor, strided_by(first, k, runs * point_bytes), 2)
                multiply(values + 2 * k, values + 2 * k, factor[0], factor[1])
                values[2 * k + 1] = -values[2 * k + 1]
            if transforms:
                transform(values, i32(RUN))
            for k in unrolled(RUN):
                move(shared + run * PITCH + 2 * k, values + 2 * k, 2)

    return run_product


def fft_pass(config: PassConfig) -> KernelFunction:
    dtype, rounding, threads = config
    load_array, store_array, load_workspace, store_workspace = movers(dtype, rounding, threads)
    run_stage, run_product = _stage_runner(dtype, threads), _product_runner(dtype, threads)

    @cuda.jit
    def kernel(
        source: TiledArray, result: TiledArray, workspace: Pointer, spectrum: Spectrum, steps: Steps, grid: PassGrid
    ) -> None:
        shared, box = shared_memory(dtype), grid.box
        rest, across = divide(block_index(), grid.across)
        slot, down = divide(rest, grid.down)
        rest, inner_entry = divide(grid.first_tile + slot, grid.interleaved)
        outer_entry, pair = divide(rest, grid.pairs)
        left = across * box.width.value
        place = Place(
            outer_entry * grid.interleaved.value + inner_entry, pair, down * grid.across.value * box.runs + left
        )
        tile = workspace + 2 * i64(slot) * grid.tile_points

        if grid.reads_source:
            load_array(shared, box, place, source)
        else:
            load_workspace(shared, box, place, tile)
        sync_block()
        for step in range(steps.begin, steps.end):
            if step == steps.innermost:
                factors = spectrum.data + 2 * (offset_of(spectrum.batch, place.entry) + place.origin * RUN)
                run_product(shared, box.runs, factors, spectrum, steps.transforms_runs)
            else:
                is_inverse = step > steps.innermost
                stage = steps.stages[select(is_inverse, 2 * steps.innermost - step, step)]
                run_stage(shared, box, left, stage, is_inverse)
            sync_block()
        if grid.writes_result:
            store_array(shared, box, place, result)
        elif not spectrum.is_written:
            store_workspace(shared, box, place, tile)

    return kernel
