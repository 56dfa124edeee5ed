"""The gradient of max pooling over fixed or adaptive windows without dilation."""

from typing import NamedTuple

from numba_gems.core.dtypes import compute_type, is_float
from numba_gems.core.images import IndexSpace, Strided
from numba_gems.core.params import FastDivmod, Pointer
from numba_gems.core.program import KernelFunction
from numba_gems.device import cuda
from numba_gems.device.arithmetic import divide, i32, i64, inside, select
from numba_gems.device.declare import device_function
from numba_gems.device.memory import registers
from numba_gems.device.reduction import compensate
from numba_gems.device.staging import run_clearer
from numba_gems.device.threads import block_index, sync_block, thread_index
from numba_gems.device.windows import coordinate_finder, element

from .ranges import RangeAxes, finders_by_axis

THREADS = 128


class GatherConfig(NamedTuple):
    dtype: str
    rank: int


class ScatterConfig(NamedTuple):
    dtype: str
    rank: int
    channels_inner: bool
    overlaps: bool
    reports_strays: bool  # indices outside their own windows, which unpooling cannot ignore


class TileAxis(NamedTuple):
    size: int
    length: int  # of a tile
    tiles: FastDivmod
    windows: FastDivmod  # no more of them reach a tile


def _gatherer(dtype: str, rank: int, wide: bool) -> device_function:
    value_type, compensates = compute_type(dtype), is_float(dtype) and wide
    over_z, over_y, over_x = finders_by_axis(wide, rank)[1]

    @device_function
    def gather(
        image: Strided, pooled: Strided, indices: Strided, place: tuple[int, int, int, int, int], axes: RangeAxes
    ) -> None:
        """Stores the sum over the windows that chose an element. Its order is fixed."""
        batch, channel, z, y, x = place
        front, back = over_z(z, z, axes[0])
        top, bottom = over_y(y, y, axes[1])
        left, right = over_x(x, x, axes[2])
        own_index, total = (z * axes[1].size + y) * axes[2].size + x, registers(2, value_type)
        total[0] = total[1] = 0
        for out_z in range(front, back):
            for out_y in range(top, bottom):
                for out_x in range(left, right):
                    if element(indices, batch, channel, out_z, out_y, out_x)[0] == own_index:
                        total[1] += element(pooled, batch, channel, out_z, out_y, out_x)[0]
                        if compensates:
                            compensate(total, total + 1, 1)
        element(image, batch, channel, z, y, x)[0] = total[0] if compensates else total[1]

    return gather


def max_backward_gather(config: GatherConfig) -> KernelFunction:
    coordinates_of, gather = coordinate_finder(config.rank), _gatherer(*config, wide=True)

    @cuda.jit
    def kernel(image: Strided, pooled: Strided, indices: Strided, space: IndexSpace, axes: RangeAxes) -> None:
        """For any strides and any overlap: a thread for each element of the result."""
        index = i64(block_index()) * THREADS + thread_index()
        if index < space.total:
            gather(image, pooled, indices, coordinates_of(index, space), axes)

    return kernel


@device_function
def _next_tile(number: int, axis: TileAxis) -> tuple[int, int, int]:
    """What is left of a block's number, then its tile's start and length on this axis."""
    rest, tile = divide(number, axis.tiles)
    return rest, tile * axis.length, min(axis.length, axis.size - tile * axis.length)


def max_backward_scatter(config: ScatterConfig) -> KernelFunction:
    dtype, rank, channels_inner, overlaps, reports_strays = config
    clear, gather, value_type = run_clearer(dtype, THREADS), _gatherer(dtype, rank, wide=False), compute_type(dtype)
    (window_z, window_y, window_x), (over_z, over_y, over_x) = finders_by_axis(False, rank)

    @cuda.jit
    def kernel(
        image: Strided,
        pooled: Strided,
        indices: Strided,
        tiling: tuple[TileAxis, ...],
        windows: int,
        axes: RangeAxes,
        sizes: tuple[FastDivmod, FastDivmod],
        stray_flag: Pointer,
    ) -> None:
        """A block clears a contiguous tile, then visits its windows and stores the few elements that they chose."""
        rest, x0, width = _next_tile(block_index(), tiling[4])
        rest, y0, height = _next_tile(rest, tiling[3])
        rest, z0, depth = _next_tile(rest, tiling[2])
        rest, channel0, channels = _next_tile(rest, tiling[1])
        _, batch0, batches = _next_tile(rest, tiling[0])
        front, back = over_z(z0, z0 + depth - 1, axes[0])
        top, bottom = over_y(y0, y0 + height - 1, axes[1])
        left, right = over_x(x0, x0 + width - 1, axes[2])
        clear(element(image, batch0, channel0, z0, y0, x0), batches * channels * depth * height * width)
        sync_block()

        total = registers(1, value_type)
        for number in range(thread_index(), windows, THREADS):
            rest, channel = divide(number, tiling[1].windows) if channels_inner else (number, i32(0))
            rest, out_x = divide(rest, tiling[4].windows)
            rest, out_y = divide(rest, tiling[3].windows) if rank > 1 else (rest, i32(0))
            batch, out_z = divide(rest, tiling[2].windows) if rank > 2 else (rest, i32(0))
            if not channels_inner:
                batch, channel = divide(batch, tiling[1].windows)
            out_z, out_y, out_x = front + out_z, top + out_y, left + out_x
            if (batch >= batches) | (channel >= channels) | (out_z >= back) | (out_y >= bottom) | (out_x >= right):
                continue
            batch, channel = batch0 + batch, channel0 + channel
            index = element(indices, batch, channel, out_z, out_y, out_x)[0]
            total[0] = 0
            total[0] += element(pooled, batch, channel, out_z, out_y, out_x)[0]
            is_in_plane = inside(index, axes[0].size * axes[1].size * axes[2].size)
            place = select(is_in_plane, i32(index), 0)
            rest, x = divide(place, sizes[1]) if rank > 1 else (i32(0), place)
            z, y = divide(rest, sizes[0]) if rank > 2 else (i32(0), rest)
            is_in_tile = is_in_plane & inside(z - z0, depth) & inside(y - y0, height) & inside(x - x0, width)
            if overlaps:
                if is_in_tile:  # all windows that chose this element store the same sum
                    gather(image, pooled, indices, (batch, channel, z, y, x), axes)
                continue
            along_z, along_y, along_x = window_z(out_z, axes[0]), window_y(out_y, axes[1]), window_x(out_x, axes[2])
            is_in_row = is_in_plane & inside(x - along_x[0], along_x[1])
            is_own = is_in_row & inside(y - along_y[0], along_y[1]) & inside(z - along_z[0], along_z[1])
            if is_own & is_in_tile:
                element(image, batch, channel, z, y, x)[0] = total[0]
            if reports_strays and not is_own:
                stray_flag[0] = 1

    return kernel
