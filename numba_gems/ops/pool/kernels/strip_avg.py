"""Average pooling of one thread's strip, and its gradient. Windows that overlap share their rows' sums."""

import numpy as np

from numba_gems.core.dtypes import compute_type
from numba_gems.core.params import Registers
from numba_gems.core.window import Axis
from numba_gems.device.arithmetic import inside, select, unrolled
from numba_gems.device.declare import device_function, ptx
from numba_gems.device.memory import move, registers
from numba_gems.device.windows import Plane, at

from .divisor import AvgDivisor, rough_reciprocal
from .strip_backward import cell_storer, clamp, ones_if_inside
from .strip_layout import StripConfig, StripGeometry


@ptx("div.approx.f32 $result, $value, $count;", pure=True, result="f", value="f", count="f")
def _roughly_divided(value: float, count: float) -> float:
    return value / count


@device_function
def _counted(window: int, axis: Axis, low: int, high: int) -> int:
    start = window * axis.stride - axis.before
    return min(start + axis.kernel, high) - max(start, low)


def _divider(config: StripConfig) -> device_function:
    axes, accumulator_type, vector = config.axes, compute_type(config.dtype), config.vector
    zero, is_rough = np.dtype(accumulator_type).type(0), "16" in config.dtype
    divided = (
        _roughly_divided
        if is_rough and accumulator_type == "float32"
        else device_function(lambda value, count: value / count)
    )
    first, middle, last = axes

    @device_function
    def divide_by_count(values: Registers, z: int, y: int, x: int, divisor: AvgDivisor) -> None:
        count, low, high = registers(1, accumulator_type), divisor.low, divisor.high
        count[0] = _counted(z, first, low[0], high[0]) * (
            _counted(y, middle, low[1], high[1]) * _counted(x, last, low[2], high[2])
        )
        for item in unrolled(vector):
            values[item] = divided(values[item], select(divisor.override != zero, divisor.override, count[0]))

    return divide_by_count


def average_strip(config: StripConfig) -> device_function:
    (first, middle, last), windows, vector, accumulator_type = (
        config.axes,
        config.rows,
        config.vector,
        compute_type(config.dtype),
    )
    rows, divide_by_count, has_middle_axis = len(first.inputs_of(windows)), _divider(config), config.has_middle_axis
    row_values, minus_zero = (
        rows * vector,
        np.dtype(accumulator_type).type(-0.0),
    )  # the compiler drops additions of -0.0

    @device_function
    def pool_strip(
        image: Plane,
        pooled: Plane,
        indices: Plane,
        strip: int,
        y: int,
        x: int,
        shape: StripGeometry,
        divisor: AvgDivisor,
    ) -> None:
        """A tap in the padding reads its nearest neighbour, which keeps the loads free of branches."""
        row_sums, values = registers(row_values, accumulator_type), registers(vector, accumulator_type)
        for row in unrolled(rows):
            z, sums = strip * windows * first.stride - first.before + row, row_sums + row * vector
            for item in unrolled(vector):
                sums[item] = minus_zero
            for tap in unrolled(middle.kernel * last.kernel):
                tap_y = y * middle.stride - middle.before + tap // last.kernel
                tap_x = x * last.stride - last.before + tap % last.kernel
                exists = ones_if_inside(tap_x, shape.size[2]) & (
                    ones_if_inside(tap_y, shape.size[1]) if has_middle_axis else -1
                )
                move(
                    values,
                    at(image, clamp(z, shape.size[0]), clamp(tap_y, shape.size[1]), clamp(tap_x, shape.size[2])),
                    vector,
                )
                for item in unrolled(vector):
                    sums[item] = select(exists != 0, sums[item] + values[item], sums[item])
            for item in unrolled(vector):
                sums[item] = select(ones_if_inside(z, shape.size[0]) != 0, sums[item], 0)
        for window in unrolled(windows):
            for item in unrolled(vector):
                values[item] = minus_zero
                for tap in unrolled(first.kernel):
                    values[item] += row_sums[(window * first.stride + tap) * vector + item]
            z = strip * windows + window
            divide_by_count(values, z, y, x, divisor)
            if z < shape.output[0]:
                move(at(pooled, z, y, x), values, vector)

    return pool_strip


def average_backward_strip(config: StripConfig) -> device_function:
    (first, middle, last), windows, vector, accumulator_type = (
        config.axes,
        config.rows,
        config.vector,
        compute_type(config.dtype),
    )
    depth, height, width = windows * first.stride, middle.stride, last.stride  # of the cell
    reach = [axis.outputs_of(size) for axis, size in zip(config.axes, (depth, height, width), strict=True)]
    (front, top, left), (layers, rows, columns) = [r.start for r in reach], map(len, reach)
    store_cell, layer_values = cell_storer(config), height * width * vector
    cell_values, minus_zero = depth * layer_values, np.dtype(accumulator_type).type(-0.0)

    zero, one = map(np.dtype(accumulator_type).type, (0, 1))
    reciprocal = rough_reciprocal if accumulator_type == "float32" else device_function(lambda count: 1 / count)
    layer_windows = rows * columns

    @device_function
    def weight_along(number: int, axis: Axis, window: int, divisor: AvgDivisor) -> float:
        """A window's weight is a product of one factor for each axis, which its neighbours share."""
        count = registers(1, accumulator_type)
        count[0] = max(_counted(window, axis, divisor.low[number], divisor.high[number]), 1)
        return reciprocal(select(divisor.override != zero, divisor.override if number == 0 else one, count[0]))

    @device_function
    def is_tap(position: int, window: int, axis: Axis) -> bool:
        return inside(position - (window * axis.stride - axis.before), axis.kernel)

    @device_function
    def gather_strip(
        image: Plane,
        pooled: Plane,
        indices: Plane,
        strip: int,
        y: int,
        x: int,
        shape: StripGeometry,
        divisor: AvgDivisor,
    ) -> None:
        cell = registers(cell_values, accumulator_type)
        sums = registers(layer_values, accumulator_type)
        values = registers(vector, accumulator_type)
        weights, exists, output = (
            registers(layer_windows, accumulator_type),
            registers(layer_windows, "int32"),
            shape.output,
        )
        for i in unrolled(cell_values):
            cell[i] = 0
        for window in unrolled(layer_windows):  # all layers have these in common
            out_y, out_x = y + top + window // columns, x + left + window % columns
            weights[window] = weight_along(1, middle, out_y, divisor) * weight_along(2, last, out_x, divisor)
            exists[window] = ones_if_inside(out_y, output[1]) & ones_if_inside(out_x, output[2])
        for layer in unrolled(layers):
            out_z = strip * windows + front + layer
            for i in unrolled(layer_values):
                sums[i] = minus_zero
            for window in unrolled(layer_windows):
                dy, dx = top + window // columns, left + window % columns
                source = at(pooled, clamp(out_z, output[0]), clamp(y + dy, output[1]), clamp(x + dx, output[2]))
                move(values, source, vector)
                for i in unrolled(layer_values):
                    if is_tap(i // (width * vector), dy, middle) & is_tap(i // vector % width, dx, last):
                        sums[i] = select(exists[window] != 0, sums[i] + weights[window] * values[i % vector], sums[i])
            weight = weight_along(0, first, out_z, divisor)
            for i in unrolled(layer_values):
                sums[i] = select(ones_if_inside(out_z, output[0]) != 0, sums[i], 0)
            for i in unrolled(cell_values):
                if is_tap(i // layer_values, front + layer, first):
                    cell[i] += weight * sums[i % layer_values]
        store_cell(image, cell, strip, y, x, shape)

    return gather_strip
