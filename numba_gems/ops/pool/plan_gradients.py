"""Plans the gradients of pooling where strips do not apply. Arrays are standard images, and the result is not empty."""

import math
from dataclasses import replace

from numba_gems.core import reduction
from numba_gems.core.array import Array
from numba_gems.core.dtypes import compute_type
from numba_gems.core.gpu import LINE_BYTES, Gpu
from numba_gems.core.images import channels_are_innermost, index_space, strided
from numba_gems.core.params import INT32_MAX, Address, ceil_div, fast_divmod, round_up
from numba_gems.core.program import Kernel, Program

from . import plan_strips
from .kernels import avg_backward, max_scatter, row_runs
from .kernels.avg_backward import STORES, THREADS, AvgBackwardConfig, FlatConfig
from .kernels.divisor import in_accumulator_type
from .kernels.max_scatter import GatherConfig, ScatterConfig, TileAxis
from .kernels.row_runs import RowsConfig, RowsGrid
from .windows import WindowRange, Windows, simplified

_MIN_TAPS = 32  # of a window, below which strips are faster
_MAX_PLAIN_TERMS = 16  # that a gradient adds without compensation
_MAX_WINDOWS_PER_VECTOR = 6
_THREADS_TO_FILL_SM = 1024
_MAX_RUN_BYTES = 128  # that one thread stores
_MAX_RUN_ROWS = 32
_TILE_BYTES = 8192  # twice this where windows overlap, since tiles then share more of them
_MIN_TILE_POSITIONS = 12
_MAX_TILE_GROWTH = 3
_TILES_PER_SM, _MIN_TILE_ELEMENTS = 4, 512
_MIN_VECTOR_BYTES = 8  # for stores by rows to beat the other kernels


def is_flat(windows: Windows, image: Array, pooled: Array) -> bool:
    """Whether the windows tile contiguous memory, and each is at least a vector long."""
    windows, (image, pooled) = simplified(windows, image, pooled)
    *outer, last = windows.ranges
    return (
        all(axis == WindowRange.identity(axis.size) for axis in outer)
        and last.tiles
        and last.output * last.reach == last.size
        and last.reach * image.itemsize >= 16
        and image.is_contiguous
        and pooled.is_contiguous
        and image.alignment(()) == 16
        and image.size < INT32_MAX - 16 * STORES * THREADS
        and plan_strips.is_large(image)
    )


def _launch_flat(program: Program, windows: Windows, image: Array, pooled: Array) -> None:
    config, width = FlatConfig(compute_type(image.dtype.name), 16 // image.itemsize), windows.box[-1]
    program.algorithm, program.config = "flat", config
    program.launch(
        Kernel(avg_backward.average_backward_flat, config, THREADS),
        ceil_div(image.size, STORES * THREADS * config.vector),
        *(image.address, pooled.address, image.size, pooled.size - 1, fast_divmod(width)),
        in_accumulator_type(1 / (windows.override or width), config.accumulator_type),
    )


def _in_rows(windows: Windows, *arrays: Array) -> tuple[Windows, list[Array]]:
    """A signal's rows are its positions if channels are innermost, and otherwise its channels or its batch."""
    if windows.rank > 1:
        return windows, list(arrays)
    (axis,), (counted,), image = windows.ranges, windows.counted, arrays[0]
    if channels_are_innermost(image):
        lifted = windows._replace(ranges=[axis, WindowRange.identity(1)], counted=[counted, (0, 1)])
        return lifted, [array.with_axis(3) for array in arrays]
    order = (0, 1, 2) if image.shape[1] >= image.shape[0] else (1, 0, 2)
    rows = image.shape[order[1]]
    lifted = windows._replace(ranges=[WindowRange.identity(rows), axis], counted=[(0, rows), counted])
    return lifted, [array.transposed(order).with_axis(1) for array in arrays]


def _rows_grid(gpu: Gpu, config: RowsConfig, windows: Windows, image: Array) -> RowsGrid:
    (depth, height, width), rows = (1, *image.shape[2:])[-3:], windows.ranges[-2]
    groups, vectors = image.shape[1] // config.channels, width // config.columns
    inner, outer = (groups, 1) if channels_are_innermost(image) else (1, groups)
    store_bytes, window_height = config.channels * config.columns * image.itemsize, rows.step // rows.per
    row_bytes = inner * vectors * store_bytes
    whole_lines = LINE_BYTES // math.gcd(row_bytes, LINE_BYTES) if row_bytes < LINE_BYTES else 1
    phases = min(whole_lines, 1 << max(window_height // 4, 1).bit_length() - 1)
    stores = image.size * image.itemsize // store_bytes // (_THREADS_TO_FILL_SM * gpu.multiprocessors)
    run_height = phases * max(min(stores, _MAX_RUN_BYTES // store_bytes, _MAX_RUN_ROWS), 2)
    if rows.per == 1 and window_height <= 2 * run_height:  # the windows of all threads then change together
        run_height = round_up(run_height, window_height)
    runs = ceil_div(height, run_height)
    counts = inner, vectors, phases, runs, depth, outer
    return RowsGrid(image.shape[0] * math.prod(counts), run_height, *map(fast_divmod, counts))


def _launch_rows(program: Program, windows: Windows, image: Array, pooled: Array) -> bool:
    windows, (image, pooled) = _in_rows(windows, image, pooled)
    last, columns = windows.ranges[-1], 1 if channels_are_innermost(image) else image.vector(image.ndim - 1)
    while columns > 1 and last.windows_over(columns) > _MAX_WINDOWS_PER_VECTOR:
        columns //= 2
    per_vector = last.windows_over(1 if windows.granularity % columns == 0 else columns)
    if per_vector > _MAX_WINDOWS_PER_VECTOR or not windows.fit_32_bits(image, pooled):
        return False
    channels = reduction.channels_per_load(image, pooled)
    config = RowsConfig(compute_type(image.dtype.name), windows.rank, channels, columns, per_vector)
    grid = _rows_grid(program.gpu, config, windows, image)
    if grid.total > INT32_MAX - THREADS:
        return False
    program.algorithm, program.config = "rows", config
    program.launch(
        Kernel(row_runs.average_backward_rows, config, row_runs.THREADS),
        ceil_div(grid.total, row_runs.THREADS),
        *(strided(image), strided(pooled), grid, windows.axes(wide=False)),
        in_accumulator_type(windows.override, config.accumulator_type),
    )
    return True


def _launch_general(program: Program, windows: Windows, image: Array, pooled: Array, compensates: bool) -> None:
    accumulator_type, channels = compute_type(image.dtype.name), reduction.channels_per_load(image, pooled)
    columns = math.gcd(image.vector(image.ndim - 1), windows.granularity)
    batches, all_channels, *rest, width = image.shape
    space = index_space(replace(image, shape=(batches, all_channels // channels, *rest, width // columns)))
    config = AvgBackwardConfig(accumulator_type, windows.rank, channels, columns, compensates)
    program.algorithm, program.config = "general", config
    program.launch(
        Kernel(avg_backward.average_backward_general, config, THREADS),
        ceil_div(space.total, THREADS),
        *(strided(image), strided(pooled), space, windows.axes(wide=True)),
        in_accumulator_type(windows.override, accumulator_type),
    )


def average(program: Program, windows: Windows, image: Array, pooled: Array) -> None:
    windows, (image, pooled) = simplified(windows, image, pooled)
    compensates = math.prod(windows.overlaps) > _MAX_PLAIN_TERMS
    if is_flat(windows, image, pooled):
        _launch_flat(program, windows, image, pooled)
    elif compensates or not plan_strips.is_large(image) or not _launch_rows(program, windows, image, pooled):
        _launch_general(program, windows, image, pooled, compensates)


def _memory_order(image: Array) -> tuple[int, ...]:
    spatial = range(2, image.ndim)
    return (0, *spatial, 1) if channels_are_innermost(image) else (0, 1, *spatial)


def can_scatter(windows: Windows, image: Array) -> bool:
    is_dense, has_few_terms = (
        image.transposed(_memory_order(image)).is_contiguous,
        math.prod(windows.overlaps) <= _MAX_PLAIN_TERMS,
    )
    return is_dense and has_few_terms and plan_strips.is_large(image) and windows.fit_32_bits(image)


def scatter_beats(strips: plan_strips.StripPlan | None, windows: Windows, image: Array, unpools: bool = False) -> bool:
    """For fixed windows that do not overlap. Unpooling has no kernel for rows of channels, so keeps strips longer."""
    least_taps = _MIN_TAPS * (2 if unpools and channels_are_innermost(image) else 1)
    is_faster = strips is None or windows.taps >= least_taps or strips.leaves_gaps
    return is_faster and can_scatter(windows, image)


def stores_vectors(image: Array) -> bool:
    """Whether the kernel that goes by rows would."""
    vector = image.vector(1 if channels_are_innermost(image) else image.ndim - 1)
    return vector * image.itemsize >= _MIN_VECTOR_BYTES and plan_strips.is_large(image)


def beats_strips(windows: Windows, image: Array, pooled: Array) -> bool:
    """For the means of fixed windows that do not overlap."""
    return is_flat(windows, image, pooled) or (windows.taps >= _MIN_TAPS and stores_vectors(image))


def _tiling(gpu: Gpu, windows: Windows, image: Array) -> tuple[TileAxis, ...]:
    """Whole inner axes and a part of the next, so that a tile is contiguous. In the order of a 5-D standard image."""
    ranges = [*map(WindowRange.identity, image.shape[:2]), *windows.ranges]
    room = _TILE_BYTES * min(max(windows.overlaps), 2) // image.itemsize
    if channels_are_innermost(image):  # each channel has a window of its own at every position
        room = min(max(room, _MIN_TILE_POSITIONS * image.shape[1]), _MAX_TILE_GROWTH * room)
    # A thread visits its windows in turn and waits for each one's loads, so on a small array it should have few.
    least = max_scatter.THREADS * windows.taps if windows.are_disjoint else _MIN_TILE_ELEMENTS
    room = min(room, max(image.size // (_TILES_PER_SM * gpu.multiprocessors), least))
    lengths = [1] * image.ndim
    for axis in reversed(_memory_order(image)):
        size = image.shape[axis]
        lengths[axis] = ceil_div(size, max(round(size / max(room, 1)), 1))
        room = room // size if lengths[axis] == size else 0
    axes = [
        TileAxis(r.size, length, fast_divmod(ceil_div(r.size, length)), fast_divmod(r.windows_over(length)))
        for r, length in zip(ranges, lengths, strict=True)
    ]
    return (*axes[:2], *[TileAxis(1, 1, fast_divmod(1), fast_divmod(1))] * (3 - windows.rank), *axes[2:])


def _launch_channel_rows(program: Program, windows: Windows, image: Array, pooled: Array, indices: Array) -> bool:
    """Scattering would be slow here: a tile of channels-last memory holds few positions of very many windows."""
    channels = math.gcd(reduction.channels_per_load(image, pooled), reduction.channels_per_load(image, indices))
    if channels == 1 or channels * image.itemsize < _MIN_VECTOR_BYTES or image.size > INT32_MAX // 2:
        return False
    windows, arrays = _in_rows(windows, image, pooled, indices)
    config = RowsConfig(compute_type(image.dtype.name), windows.rank, channels, 1, 1)
    grid, kernel = (
        _rows_grid(program.gpu, config, windows, arrays[0]),
        Kernel(row_runs.max_backward_rows, config, row_runs.THREADS),
    )
    program.algorithm, program.config = "rows", config
    program.launch(kernel, ceil_div(grid.total, kernel.threads), *map(strided, arrays), grid, windows.axes(wide=False))
    return True


def maximum(program: Program, windows: Windows, image: Array, pooled: Array, indices: Array) -> None:
    windows, (image, *results) = simplified(windows, image, pooled, indices)
    arrays, threads = [strided(array) for array in (image, *results)], max_scatter.THREADS
    if not can_scatter(windows, image):
        program.algorithm, program.config = "general", GatherConfig(image.dtype.name, windows.rank)
        kernel = Kernel(max_scatter.max_backward_gather, program.config, threads)
        program.launch(kernel, ceil_div(image.size, threads), *arrays, index_space(image), windows.axes(wide=True))
        return
    if not _launch_channel_rows(program, windows, image, *results):
        scatter(program, windows, image, results[0], results[1], None)


def scatter(
    program: Program, windows: Windows, image: Array, pooled: Array, indices: Array, stray_flag: Address | None
) -> None:
    """Where `can_scatter`. With a flag for stray indices, it unpools."""
    overlaps, threads, tiling = not windows.are_disjoint, max_scatter.THREADS, _tiling(program.gpu, windows, image)
    kinds = channels_are_innermost(image), overlaps, bool(stray_flag)
    config = ScatterConfig(image.dtype.name, windows.rank, *kinds)
    program.algorithm, program.config = "scatter", config
    program.launch(
        Kernel(max_scatter.max_backward_scatter, config, threads),
        math.prod(axis.tiles.value for axis in tiling),
        *map(strided, (image, pooled, indices)),
        *(tiling, math.prod(axis.windows.value for axis in tiling), windows.axes(wide=False)),
        (fast_divmod(tiling[3].size), fast_divmod(tiling[4].size)),
        stray_flag or plan_strips.NO_FLAG,
    )
