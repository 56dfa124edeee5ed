"""The mean or maximum of any window without dilation, in any strides. A group of threads shares each window.

A few large windows are split among several groups, and a second launch reduces their partial results.
"""

from typing import NamedTuple

from numba_gems.core.images import IndexSpace, Strided
from numba_gems.core.params import FastDivmod
from numba_gems.core.program import KernelFunction
from numba_gems.core.reduction import LoadConfig, ReductionInput, ThreadGroup
from numba_gems.device import cuda
from numba_gems.device.arithmetic import divide, i64, unrolled
from numba_gems.device.dependent_launch import griddep_wait_after
from numba_gems.device.memory import move, registers
from numba_gems.device.reduction import group_reducer, initial_value, place_in_group, tap_finder, window_reducer
from numba_gems.device.threads import block_index
from numba_gems.device.windows import coordinate_finder, element, offset_in

from .ranges import RangeAxes, finders_by_axis
from .results import Reduction, finisher


class GroupConfig(NamedTuple):
    reduction: Reduction
    loads: LoadConfig
    rank: int
    stored: int  # channels in one store
    writes_partials: bool = False  # those of one window lie in a row
    reads_partials: bool = False


class Splits(NamedTuple):
    """Each takes the next `loads` of a window, so that the first of equal maxima lies in the first split."""

    number: FastDivmod
    loads: int
    indices: Strided  # of the partial maxima


def reduce_windows(config: GroupConfig) -> KernelFunction:
    reduction, loads, rank, stored, writes_partials, reads_partials = config
    accumulator_type, channels, index_type = loads.accumulator_type, loads.channels, loads.index_type
    result_type, with_indices = accumulator_type if writes_partials else reduction.result_type, reduction.with_indices
    coordinates_of, (window_z, window_y, window_x) = coordinate_finder(rank), finders_by_axis(True, rank)[0]
    reduce_window, reduce_group, find_tap = window_reducer(loads), group_reducer(loads), tap_finder(loads)
    finish, initial = finisher(reduction, channels), initial_value(accumulator_type, loads.finds_max)

    @cuda.jit
    def kernel(
        source: ReductionInput,
        pooled: Strided,
        indices: Strided,
        space: IndexSpace,
        group: ThreadGroup,
        axes: RangeAxes,
        override: float,
        splits: Splits,
    ) -> None:
        block, split = divide(block_index(), splits.number) if writes_partials else (block_index(), 0)
        index, group_rank = place_in_group(block, group)
        batch, channel_group, z, y, x = coordinates_of(min(index, space.total - 1), space)
        front, depth, counted_z = window_z(z, axes[0])
        top, height, counted_y = window_y(y, axes[1])
        left, width, counted_x = window_x(x, axes[2])
        if reads_partials:
            front, top, left = z, y, x * splits.number.value
            depth, height, width = i64(1), i64(1), i64(splits.number.value)

        totals, taps = registers(channels, accumulator_type), registers(channels, index_type)
        for i in unrolled(channels):
            totals[i], taps[i] = initial, 0
        channel, first = channel_group * channels, split * splits.loads
        corner = offset_in(source.image, batch, channel, front, top, left)
        share = first + group_rank, first + splits.loads, group.size.value
        griddep_wait_after(corner + width)
        reduce_window(totals, taps, source, corner, (depth, height, width), share)
        reduce_group(totals, taps, group, group_rank)
        if (group_rank > 0) | (index >= space.total):
            return

        results = registers(channels, result_type)
        if writes_partials:
            x = x * splits.number.value + split
            move(results, totals, channels)
        else:
            finish(results, totals, counted_z * counted_y * counted_x, override)
        for i in unrolled(channels // stored):
            move(element(pooled, batch, channel + i * stored, z, y, x), results + i * stored, stored)
        if with_indices:
            for i in unrolled(channels):
                tap_z, tap_y, tap_x = find_tap(taps[i], source, corner)
                if reads_partials:
                    place = i64(element(splits.indices, batch, channel + i, z, y, left + tap_x)[0])
                else:
                    place = ((front + tap_z) * axes[1].size + top + tap_y) * axes[2].size + left + tap_x
                element(indices, batch, channel + i, z, y, x)[0] = place

    return kernel
