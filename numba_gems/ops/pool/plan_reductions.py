"""Plans the means or maxima of windows where strips do not apply: by bands, or by a group of threads for each."""

import math
from dataclasses import replace
from functools import partial

from numba_gems.core import reduction as groups
from numba_gems.core.array import Array, dense_strides
from numba_gems.core.dtypes import DTYPES
from numba_gems.core.gpu import Gpu
from numba_gems.core.images import channels_are_innermost, strided
from numba_gems.core.params import INT32_MAX, ceil_div, fast_divmod, round_up
from numba_gems.core.program import Kernel, Program

from . import plan_strips
from .kernels import bands
from .kernels.bands import BandConfig, BandGrid
from .kernels.divisor import in_accumulator_type
from .kernels.groups import GroupConfig, Splits, reduce_windows
from .kernels.results import Reduction
from .windows import Windows, simplified

_MIN_TAPS_FOR_A_GROUP = 32  # taps of a window that shares none with its neighbours
_MIN_TAPS_FOR_A_PLANE = 16  # the same, where a plane has one window
_MIN_TAPS_FOR_A_VECTOR = 16  # the same, for a mean whose taps are whole vectors of channels
_FEW_WINDOWS_PER_SM, _MIN_TAPS_OF_FEW_WINDOWS = 160, 100
_FEW_READS, _FEW_OVERLAPS = 2**22, 4  # beyond both, windows should share their partial results
_MAX_CHANNEL_STRIP_ROWS, _MAX_CHANNEL_STRIP_VALUES = 4, 20  # of a window; beyond both, the sums of a strip would spill
_MAX_BAND_ROWS = 64  # which a thread adds without compensation
_MAX_BAND_WINDOW_BYTES = 128  # along a row; a group reads wider windows in whole lines anyway
_ALIGNED_WINDOW_BYTES = 64  # a group reads multiples of this without waste
_MAX_BAND_WINDOW_WIDTH = 64
_MIN_BAND_THREADS_PER_SM = 256  # for bands of many rows, which a group would share among more threads
_MAX_WIDTH_BY_ELEMENTS = 7  # of a window that one thread reads, although it is no aligned vector
_FEW_ROWS = 8
_LOADS_IN_FLIGHT = 4
_MAX_BAND_LOADS = 8  # of a thread in one row
_MAX_BAND_TOTALS_BYTES = 128  # of a thread


def _override(windows: Windows, reduction: Reduction) -> float:
    return in_accumulator_type(windows.override, reduction.quotient_type or "float32")


def _interleaved_channels(image: Array) -> int:
    """How many channels make up a contiguous row, or 0 if rows are not contiguous."""
    if not channels_are_innermost(image):
        return int(image.element_strides[-1] == 1)
    return image.shape[1] * (image.element_strides[1] == 1 and image.element_strides[-1] == image.shape[1])


def _band_config(reduction: Reduction, windows: Windows, image: Array, results: list[Array]) -> BandConfig:
    channels, last, rows = _interleaved_channels(image), windows.ranges[-1], math.prod(windows.box[:-1])
    outer_axes = [axis for axis in range(image.ndim - 1) if axis != 1 or channels == 1]
    vector = math.gcd(image.alignment(outer_axes) // image.itemsize, last.size * channels)
    width = last.reach if channels == 1 and last.tiles and vector % last.reach == 0 else 0
    if width and not all(array.can_move(array.ndim - 1, vector // width) for array in results):
        width = 0
    access = vector
    if not width and channels == 1 and last.tiles and 1 < last.reach <= _MAX_WIDTH_BY_ELEMENTS:
        vector, width, access = last.reach, last.reach, math.gcd(vector, last.reach)
    unroll = rows if rows < 3 else min((4, 3), key=lambda count: round_up(rows, count))
    in_flight = _LOADS_IN_FLIGHT * (2 if reduction.finds_max and access == vector and not width else 1)
    loads = min(max(in_flight // unroll, 1) * 16 // (vector * image.itemsize), _MAX_BAND_LOADS)
    total_bytes = DTYPES[reduction.accumulator_type].itemsize + 4 * reduction.finds_max
    loads = max(min(loads, _MAX_BAND_TOTALS_BYTES // (vector * total_bytes)), 1)
    return BandConfig(reduction, windows.rank, vector, loads, unroll, width, access)


def _band_grid(config: BandConfig, windows: Windows, image: Array) -> BandGrid | None:
    """Cuts bands into the segments that leave fewest threads idle."""
    channels, last = _interleaved_channels(image), windows.ranges[-1]
    unit, options = config.vector // config.width if config.width else 1, []
    fewest = ceil_div(last.size * channels, bands.THREADS * config.columns)
    for wanted in range(fewest, fewest + 8):
        each = round_up(ceil_div(last.output, wanted), unit)
        span = min(ceil_div((each - 1) * last.step + last.reach, last.per), last.size) * channels
        is_aligned = config.width or each >= last.output
        lanes = ceil_div(span + (0 if is_aligned else config.vector - 1), config.columns)
        if lanes <= bands.THREADS:
            segments = ceil_div(last.output, each)
            options.append((round(math.log(segments / (bands.THREADS // lanes)) * 8), segments, lanes, each))
    if not options:
        return None
    _, segments, lanes, each = min(options)
    planes, (depth, height) = image.shape[1] // channels, (1, 1, *(axis.output for axis in windows.ranges))[-3:-1]
    total = image.shape[0] * planes * depth * height * segments
    counts = map(fast_divmod, (segments, height, depth, planes, channels))
    fits = total < INT32_MAX - bands.THREADS
    return BandGrid(total, bands.THREADS // lanes, fast_divmod(lanes), each, *counts) if fits else None


def suits_bands(gpu: Gpu, windows: Windows, image: Array, pooled: Array) -> bool:
    channels, rows, width = _interleaved_channels(image), math.prod(windows.box[:-1]), windows.box[-1]
    if not channels or (channels > 1 and groups.channels_per_load(image, pooled) * image.itemsize >= 8):
        return False
    if windows.granularity * image.itemsize % _ALIGNED_WINDOW_BYTES == 0 and channels == 1:
        return False
    threads = image.size * image.itemsize // (16 * rows)
    return (
        plan_strips.is_large(image)
        and 1 < pooled.shape[-1] <= image.shape[-1] <= 2 * width * pooled.shape[-1]
        and rows <= _MAX_BAND_ROWS
        and width <= min(_MAX_BAND_WINDOW_WIDTH, _MAX_BAND_WINDOW_BYTES // image.itemsize)
        and (rows <= _FEW_ROWS or threads >= _MIN_BAND_THREADS_PER_SM * gpu.multiprocessors)
    )


def fit_bands(
    gpu: Gpu, reduction: Reduction, windows: Windows, image: Array, *results: Array
) -> tuple[BandConfig, BandGrid] | None:
    if not (suits_bands(gpu, windows, image, results[0]) and windows.fit_32_bits(image)):
        return None
    config = _band_config(reduction, windows, image, list(results))
    grid = _band_grid(config, windows, image)
    return (config, grid) if grid else None


def beats_strips(reduction: Reduction, windows: Windows, image: Array, pooled: Array) -> bool:
    """For fixed windows that do not overlap."""
    if channels_are_innermost(image):
        channels, is_tall = groups.channels_per_load(image, pooled), windows.ranges[0].reach > _MAX_CHANNEL_STRIP_ROWS
        spills = not reduction.finds_max and is_tall and channels * windows.taps > _MAX_CHANNEL_STRIP_VALUES
        has_vectors = channels * image.itemsize == 16 and plan_strips.is_large(image)
        least = _MIN_TAPS_FOR_A_VECTOR if has_vectors and not reduction.finds_max else _MIN_TAPS_FOR_A_GROUP
        return spills or windows.taps >= least
    # With one window a plane, a warp's lanes would each walk a plane of their own.
    is_whole_plane = all(axis.output == 1 for axis in windows.ranges)
    return windows.taps >= (_MIN_TAPS_FOR_A_PLANE if is_whole_plane else _MIN_TAPS_FOR_A_GROUP)


def suits_few_windows(gpu: Gpu, windows: Windows, image: Array, pooled: Array) -> bool:
    """Whether a thread for each of these large windows would leave the GPU idle. They may overlap."""
    is_few = pooled.size <= _FEW_WINDOWS_PER_SM * gpu.multiprocessors and windows.taps >= _MIN_TAPS_OF_FEW_WINDOWS
    most_reads = max(_FEW_READS, _FEW_OVERLAPS * image.size)
    return is_few and pooled.size * windows.taps <= most_reads and not windows.are_dilated


def _partials(program: Program, image: Array, pooled: Array, splits: int, dtype: str) -> Array:
    partials = program.scratch((*pooled.shape[:-1], pooled.shape[-1] * splits), DTYPES[dtype])
    order = (0, *range(2, image.ndim), 1) if channels_are_innermost(image) else None
    return replace(partials, strides=dense_strides(partials.shape, partials.itemsize, order))


def _launch_groups(
    program: Program, reduction: Reduction, windows: Windows, image: Array, pooled: Array, indices: Array
) -> None:
    plan_groups = partial(
        groups.plan, program.gpu, accumulator_type=reduction.accumulator_type, finds_max=reduction.finds_max
    )
    first = plan_groups(image, pooled, windows.box, windows.granularity, interleaves=True)

    def start(plan: groups.ReductionPlan, results: Array, places: Array, earlier: Array, **roles: bool) -> GroupConfig:
        stored = plan.loads.channels if results.can_move(1, plan.loads.channels) else 1
        config = GroupConfig(reduction, plan.loads, windows.rank, stored, **roles)
        splits = Splits(fast_divmod(first.splits), plan.loads_per_split, strided(earlier))
        program.launch(
            Kernel(reduce_windows, config, groups.THREADS),
            plan.blocks * plan.splits,
            *(plan.source, strided(results), strided(places), plan.space, plan.group),
            *(windows.axes(wide=True), _override(windows, reduction), splits),
            shared_bytes=plan.loads.shared_bytes,
        )
        return config

    if first.splits == 1:
        program.algorithm, program.config = "general", start(first, pooled, indices, indices)
        return
    partials = places = _partials(program, image, pooled, first.splits, reduction.accumulator_type)
    if reduction.with_indices:
        places = _partials(program, image, pooled, first.splits, indices.dtype.name)
    program.algorithm, program.config = "general in parts", start(first, partials, places, places, writes_partials=True)
    second = plan_groups(partials, pooled, [first.splits], first.splits, may_split=False)
    start(second, pooled, indices, places, reads_partials=True)


def launch(
    program: Program, reduction: Reduction, windows: Windows, image: Array, pooled: Array, indices: Array
) -> None:
    """For standard images, and a result that is not empty. Without indices, `pooled` stands in for them."""
    windows, arrays = simplified(windows, image, pooled, indices)
    if not (fitted := fit_bands(program.gpu, reduction, windows, *arrays)):
        _launch_groups(program, reduction, windows, *arrays)
        return
    config, grid = fitted
    program.algorithm, program.config = "bands", config
    program.launch(
        Kernel(bands.reduce_bands, config, bands.THREADS),
        ceil_div(grid.total, grid.per_block),
        *map(strided, arrays),
        *(grid, windows.axes(wide=False), _override(windows, reduction)),
        shared_bytes=config.shared_bytes,
    )
