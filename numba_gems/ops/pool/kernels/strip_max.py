"""One thread's share of tuned max pooling: a strip of windows, one after another along the first axis.

Windows that overlap share rows, so each row's maximum is taken once, and then each window's from its rows.
"""

from typing import Any

from numba_gems.core.dtypes import compute_type
from numba_gems.core.window import Axis
from numba_gems.device.arithmetic import i32, select, unrolled
from numba_gems.device.declare import device_function
from numba_gems.device.memory import move, registers, stepped
from numba_gems.device.windows import at

from ..strip_layout import Geometry, Pass, Strips
from .max_general import beats


@device_function
def _tap(window: int, tap: int, axis: Axis, size: int) -> int:
    """Where a tap is. One in the padding moves to the nearest tap inside, and meeting that twice changes nothing."""
    position = window * axis.stride - axis.before + tap
    if axis.dilation == 1:
        return max(min(position, size - 1), 0)
    if position < 0:
        return (position + axis.before * axis.dilation) % axis.dilation
    if position >= size:
        return size - axis.dilation + (position - size) % axis.dilation
    return position


def forward_strip(config: Strips) -> device_function:
    first, middle, last = config.axes
    windows, lanes, value_type = config.rows, config.lanes, compute_type(config.dtype)
    with_indices, has_middle_axis = config.direction is Pass.INDICES, config.has_middle_axis
    rows, taps = len(first.inputs_of(windows)), middle.kernel * last.kernel
    row_values = rows * lanes

    @device_function
    def pool_strip(
        image: Any, pooled: Any, indices: Any, strip: int, y: int, x: int, shape: Geometry, strays: Any
    ) -> None:
        """Each array comes as its plane's pointer and its three steps."""
        tap_offsets, tap_indices = registers(taps, "int32"), registers(taps, "int32")
        for tap in unrolled(taps):
            tap_y = _tap(y, tap // last.kernel * middle.dilation, middle, shape.size[1]) if has_middle_axis else i32(0)
            tap_x = _tap(x, tap % last.kernel * last.dilation, last, shape.size[2])
            tap_offsets[tap] = tap_y * image[2] + tap_x * image[3]
            tap_indices[tap] = tap_y * shape.pitch[1] + tap_x

        row_best, row_where = registers(row_values, value_type), registers(row_values, "int32")
        value = registers(lanes, value_type)
        for row in unrolled(rows):
            z = _tap(strip * windows, row, first, shape.size[0])
            best, where = row_best + row * lanes, row_where + row * lanes
            for tap in unrolled(taps):
                move(value, stepped(stepped(image[0], z * image[1]), tap_offsets[tap]), lanes)
                for lane in unrolled(lanes):
                    wins = (tap == 0) | beats(value[lane], best[lane])
                    _keep(wins, best + lane, value[lane], where + lane, tap_indices[tap])
            for lane in unrolled(lanes):
                where[lane] += z * shape.pitch[0]

        best, where = registers(lanes, value_type), registers(lanes, "int32")
        for window in unrolled(windows):
            for tap in unrolled(first.kernel):
                for lane in unrolled(lanes):
                    row = (window * first.stride + tap * first.dilation) * lanes + lane
                    wins = (tap == 0) | beats(row_best[row], best[lane])
                    _keep(wins, best + lane, row_best[row], where + lane, row_where[row])
            z = strip * windows + window
            if z < shape.output[0]:
                move(at(pooled, z, y, x), best, lanes)
                if with_indices:
                    move(at(indices, z, y, x), where, lanes)

    return pool_strip


@device_function
def _keep(wins: bool, best: Any, value: Any, where: Any, index: int) -> None:
    best[0], where[0] = select(wins, value, best[0]), select(wins, index, where[0])
