"""Max pooling of one thread's strip: consecutive windows along the first axis.

Windows that overlap share rows, so each row's maximum is taken once, and then each window's from its rows.
"""

from numba_gems.core.dtypes import compute_type
from numba_gems.core.params import Pointer, Registers
from numba_gems.core.window import Axis
from numba_gems.device.arithmetic import i32, select, unrolled
from numba_gems.device.declare import device_function
from numba_gems.device.memory import move, registers, stepped
from numba_gems.device.reduction import beats
from numba_gems.device.windows import Plane, at

from .strip_backward import ones_if_inside
from .strip_layout import PoolPass, StripConfig, StripGeometry

_MAX_SHORT_ROW_TAPS = 9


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


def forward_strip(config: StripConfig) -> device_function:
    first, middle, last = config.axes
    windows, vector, value_type = config.rows, config.vector, compute_type(config.dtype)
    with_indices, has_middle_axis = config.direction is PoolPass.INDICES, config.has_middle_axis
    rows, taps = len(first.inputs_of(windows)), middle.kernel * last.kernel
    row_values, is_short = rows * vector, not with_indices or taps <= _MAX_SHORT_ROW_TAPS

    @device_function
    def pool_strip(
        image: Plane,
        pooled: Plane,
        indices: Plane,
        strip: int,
        y: int,
        x: int,
        shape: StripGeometry,
        stray_flag: Pointer,
    ) -> None:
        tap_offsets, tap_indices = registers(taps, "int32"), registers(taps, "int32")
        for tap in unrolled(taps):
            tap_y = _tap(y, tap // last.kernel * middle.dilation, middle, shape.size[1]) if has_middle_axis else i32(0)
            tap_x = _tap(x, tap % last.kernel * last.dilation, last, shape.size[2])
            tap_offsets[tap] = tap_y * image.y_step + tap_x * image.x_step
            tap_indices[tap] = tap_y * shape.pitch[1] + tap_x

        row_best, row_where = registers(row_values, value_type), registers(row_values, "int32")
        value = registers(vector, value_type)
        for row in unrolled(rows):
            z = _tap(strip * windows, row, first, shape.size[0])
            best, where = row_best + row * vector, row_where + row * vector
            # This always holds, but its branch keeps the assembler from starting more loads than it has registers for.
            if is_short or ones_if_inside(z, shape.size[0]) != 0:
                for tap in unrolled(taps):
                    move(value, stepped(stepped(image.data, z * image.z_step), tap_offsets[tap]), vector)
                    for item in unrolled(vector):
                        wins = (tap == 0) | beats(value[item], best[item])
                        _keep(wins, best + item, value[item], where + item, tap_indices[tap])
            for item in unrolled(vector):
                where[item] += z * shape.pitch[0]

        best, where = registers(vector, value_type), registers(vector, "int32")
        for window in unrolled(windows):
            for tap in unrolled(first.kernel):
                for item in unrolled(vector):
                    row = (window * first.stride + tap * first.dilation) * vector + item
                    wins = (tap == 0) | beats(row_best[row], best[item])
                    _keep(wins, best + item, row_best[row], where + item, row_where[row])
            z = strip * windows + window
            if z < shape.output[0]:
                move(at(pooled, z, y, x), best, vector)
                if with_indices:
                    move(at(indices, z, y, x), where, vector)

    return pool_strip


@device_function
def _keep(wins: bool, best: Registers, value: float, where: Registers, index: int) -> None:
    best[0], where[0] = select(wins, value, best[0]), select(wins, index, where[0])
