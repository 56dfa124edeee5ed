"""Plans unpooling, where the last of duplicate indices wins."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from numba_gems.core.array import Array
from numba_gems.core.dtypes import DTYPES
from numba_gems.core.gpu import Gpu
from numba_gems.core.images import index_space, standard, strided
from numba_gems.core.params import INT32_MAX, Address, Int64, balanced, ceil_div, fast_divmod, fast_divmod64
from numba_gems.core.program import Fault, FaultCode, Kernel, Program
from numba_gems.core.window import Window
from numba_gems.device import phases

from . import passes, plan_gradients, plan_strips
from .kernels import unpool, unpool_tiles
from .kernels.strip_layout import PoolPass
from .kernels.unpool import UnpoolConfig, Unpooling
from .kernels.unpool_tiles import TileConfig, Tiles
from .spec import MaxUnpoolSpec
from .windows import Windows

_BLOCKS_PER_SM = 8
_MIN_ELEMENTS_PER_THREAD = 64  # of a plane that several blocks unpool
_INDEX_FAULTS = {1: FaultCode.UNPOOL1D_INDEX, 2: FaultCode.UNPOOL2D_INDEX, 3: FaultCode.UNPOOL3D_INDEX}
_TILE_ELEMENTS = 512, 1024, 2048, 4096, 8192, 16384

# Times are those of an H200. Those in SM-microseconds are divided by the number of multiprocessors.
_LAUNCH_US, _FURTHER_LAUNCH_US = 1.1, 1
_TILE_SM_US, _ROUND_SM_US, _ELEMENT_SM_US = 0.024, 0.23, 8.2e-05
_INDEX_SM_US, _HIT_SM_US = 1.5e-05, 0.0004  # the second for an index within the tile
_ROUND_LATENCY_US = 0.82
_WINDOW_SM_US, _WINDOW_ELEMENT_SM_US = 0.00034, 9.5e-05  # of the kernels that expect each index in its window

Tile = tuple[int, int]  # its items and positions


class Runs(NamedTuple):
    """Arrays that are contiguous in one order, as (items, positions, channels). An item is a plane or an image."""

    items: int
    size: int  # the positions of the result
    windows: int  # and those of the indices
    channels: int

    @classmethod
    def of(cls, image: Array, pooled: Array, indices: Array) -> "Runs | None":
        (batch, channels, *size), arrays = image.shape, (image, pooled, indices)
        planes, channels_last = (math.prod(size), math.prod(pooled.shape[2:])), (0, *range(2, image.ndim), 1)
        if not pooled.size or max(image.size, pooled.size) > passes.MAX_POSITION:
            return None
        if all(array.is_contiguous for array in arrays):
            return cls(batch * channels, *planes, 1)
        is_channels_last = all(array.transposed(channels_last).is_contiguous for array in arrays)
        return cls(batch, *planes, channels) if is_channels_last else None

    def tile_counts(self, tile: Tile) -> tuple[int, int]:
        return ceil_div(self.items, tile[0]), ceil_div(self.size, tile[1])


def timed_tiles(gpu: Gpu, runs: Runs, moving_us: float) -> list[tuple[float, Tile]]:
    """Every tile reads all indices of its items, so large items are slow."""
    found = []
    for room in (elements // runs.channels for elements in _TILE_ELEMENTS if elements >= runs.channels):
        tile = min(max(room // runs.size, 1), runs.items), balanced(runs.size, room)
        sources, elements = tile[0] * runs.windows * runs.channels, math.prod(tile) * runs.channels
        rounds = ceil_div(sources, unpool_tiles.THREADS * unpool_tiles.UNROLL)
        each = ceil_div(math.prod(runs.tile_counts(tile)), gpu.multiprocessors)
        reading_us = rounds * _ROUND_SM_US + sources * (_INDEX_SM_US + tile[1] / runs.size * _HIT_SM_US)
        working_us = each * (_TILE_SM_US + reading_us + elements * _ELEMENT_SM_US)
        found.append((_LAUNCH_US + math.hypot(working_us, rounds * _ROUND_LATENCY_US, moving_us), tile))
    return found


def _others_us(gpu: Gpu, runs: Runs, moving_us: float) -> float:
    """Those are three launches."""
    planes = runs.items * runs.channels
    working_us = planes * (runs.windows * _WINDOW_SM_US + runs.size * _WINDOW_ELEMENT_SM_US) / gpu.multiprocessors
    return _LAUNCH_US + 2 * _FURTHER_LAUNCH_US + math.hypot(working_us, moving_us)


def _unpool_by_tiles(program: Program, arrays: tuple[Array, Array, Array], fault: Fault) -> bool:
    """If that is faster than the kernels that need a second launch for stray indices."""
    runs, moving_us = Runs.of(*arrays), passes.moving_us(program.gpu, *arrays)
    microseconds, tile = min(timed_tiles(program.gpu, runs, moving_us) if runs else (), default=(math.inf, (0, 0)))
    if not runs or microseconds >= _others_us(program.gpu, runs, moving_us):
        return False
    config, counts = TileConfig(arrays[0].dtype.name, arrays[2].dtype.name), runs.tile_counts(tile)
    channels, sources, across = map(fast_divmod, (runs.channels, runs.windows * runs.channels, counts[1]))
    program.algorithm, program.config = "tiles", config
    program.launch(
        Kernel(unpool_tiles.unpool_tiles, config, unpool_tiles.THREADS),
        math.prod(counts),
        *(array.address for array in arrays),
        *(Tiles(runs.items, runs.size, channels, sources, *tile, across), fault),
        shared_bytes=4 * math.prod(tile) * runs.channels,
    )
    return True


def _within_windows(
    program: Program, window: Window, image: Array, pooled: Array, indices: Array
) -> Callable[[Address], None] | None:
    """Indices from pooling lie in their own windows, where the gradient's kernels handle them at full speed.

    Returns what launches one of those, given the flag by which it reports any other index.
    """
    if not plan_strips.is_large(image):
        return None
    strips, windows = plan_strips.fit(program.gpu, PoolPass.UNPOOL, window, image, pooled, indices), Windows.of(window)
    # The scatter kernel reads only windows that reach the image.
    all_reach = all((axis.output - 1) * axis.stride - axis.before < axis.size for axis in window.axes)
    is_disjoint = all(axis.kernel <= axis.stride for axis in window.axes)
    if all_reach and is_disjoint and plan_gradients.scatter_beats(strips, windows, image, unpools=True):
        return partial(plan_gradients.scatter, program, windows, image, pooled, indices)
    return partial(strips.launch, program) if strips else None


def _unpool_anywhere(program: Program, window: Window, arrays: tuple[Array, Array, Array], fault: Fault) -> None:
    """After a kernel for indices within their windows, the general one works only if that has found another."""
    image, pooled, _ = arrays
    program.algorithm, launch_first = "general", _within_windows(program, window, *arrays)
    planes, resident = math.prod(image.shape[:2]), _BLOCKS_PER_SM * program.gpu.multiprocessors
    splits = max(1, min(resident // planes, math.prod(window.size) // (_MIN_ELEMENTS_PER_THREAD * unpool.THREADS)))
    winners = program.scratch([image.size], DTYPES["int32" if math.prod(pooled.shape[2:]) <= INT32_MAX else "int64"])
    stray_flag = counters = plan_strips.NO_FLAG
    if launch_first or splits > 1:
        words = program.scratch([1 + phases.COUNTERS], DTYPES["int32"])
        stray_flag, counters = words.address, words.sliced(0, 1, phases.COUNTERS).address
        program.launch(Kernel(unpool.clear_words, None, words.size), 1, words.address)
    if launch_first:
        launch_first(stray_flag)
    spaces, counts = map(index_space, (image, pooled)), map(fast_divmod64, (image.shape[1], splits))
    config = UnpoolConfig(winners.dtype.name, bool(launch_first), splits > 1)
    program.launch(
        Kernel(unpool.unpool_anywhere, config, unpool.THREADS),
        min(planes * splits, resident),
        Unpooling._make([*map(strided, arrays), winners.address, *spaces, *counts, fault]),
        *(Int64(planes * splits), stray_flag, counters),
        shared_bytes=phases.SHARED_BYTES,
    )


def max_unpool(program: Program, spec: MaxUnpoolSpec[Array], result: Array) -> None:
    image, pooled = (
        standard(array, spec.format).viewed_as(f"int{8 * result.itemsize}") for array in (result, spec.input)
    )
    if image.size == 0:
        return
    arrays, fault = (image, pooled, standard(spec.indices, spec.format)), program.fault(_INDEX_FAULTS[spec.format.rank])
    if not _unpool_by_tiles(program, arrays, fault):
        _unpool_anywhere(program, spec.window, arrays, fault)
