"""The gradient of max pooling, and unpooling. A thread writes the cell of the image that its strip's strides span.

The thread reads each window that reaches its cell once, and compares its index with that window's taps there.
So sums have one order, there are no atomics, and an index that is no tap of its window matches nothing.
"""

from numba_gems.core.dtypes import compute_type
from numba_gems.core.params import Pointer, Registers
from numba_gems.device.arithmetic import divide, i32, inside, select, unrolled
from numba_gems.device.declare import device_function, ptx
from numba_gems.device.memory import move, registers
from numba_gems.device.windows import Plane, at

from .strip_layout import PoolPass, StripConfig, StripGeometry


def cell_storer(config: StripConfig) -> device_function:
    (first, middle, last), vector = config.axes, config.vector
    depth, height, width = config.rows * first.stride, middle.stride, last.stride
    run = width if config.vector_stores else 1
    run_values = run * vector

    @device_function
    def store_cell(image: Plane, cell: Registers, strip: int, y: int, x: int, shape: StripGeometry) -> None:
        for dz in unrolled(depth):
            for dy in unrolled(height):
                for part in unrolled(width // run):
                    at_z, at_y, at_x = strip * depth + dz, y * height + dy, x * width + part * run
                    if (at_z < shape.size[0]) & (at_y < shape.size[1]) & (at_x < shape.size[2]):
                        target = at(image, at_z, at_y, at_x)
                        move(target, cell + ((dz * height + dy) * width + part * run) * vector, run_values)

    return store_cell


def backward_strip(config: StripConfig) -> device_function:
    first, middle, last = config.axes
    windows, vector, value_type, index_type = config.rows, config.vector, compute_type(config.dtype), config.index_dtype
    unpooling = config.direction is PoolPass.UNPOOL
    depth, height, width = windows * first.stride, middle.stride, last.stride  # of the cell
    cell_values = depth * height * width * vector
    reach = [axis.outputs_of(size) for axis, size in zip(config.axes, (depth, height, width), strict=True)]
    if unpooling:  # the strip's own windows too, even if padding moves them off the cell
        reach = [range(min(r.start, 0), max(r.stop, own)) for r, own in zip(reach, (windows, 1, 1), strict=True)]
    (front, top, left), (layers, rows, columns) = [r.start for r in reach], map(len, reach)
    store_cell = cell_storer(config)

    @device_function
    def scatter(cell: Registers, index: int, value: float, dz: int, dy: int, dx: int, shape: StripGeometry) -> None:
        """Give `value` to that tap of a window which `index` names; all counted from the cell's corner."""
        for tap_z in unrolled(first.kernel):
            z = dz * first.stride - first.before + tap_z * first.dilation
            for tap_y in unrolled(middle.kernel):
                y = dy * middle.stride - middle.before + tap_y * middle.dilation
                for tap_x in unrolled(last.kernel):
                    x = dx * last.stride - last.before + tap_x * last.dilation
                    if inside(z, depth) & inside(y, height) & inside(x, width):
                        tap = ((z * height + y) * width + x) * vector
                        is_chosen = index == z * shape.pitch[0] + y * shape.pitch[1] + x
                        cell[tap] = select(is_chosen, value if unpooling else cell[tap] + value, cell[tap])

    @device_function
    def is_own_tap(index: int, out_z: int, out_y: int, out_x: int, shape: StripGeometry) -> bool:
        z, rest = divide(max(index, 0), shape.by_pitch[0])
        y, x = divide(rest, shape.by_pitch[1])
        along_first = (shape.pitch[0] == 0) | inside(z - out_z * first.stride + first.before, first.kernel)
        along_middle = inside(y - out_y * middle.stride + middle.before, middle.kernel)
        along_last = inside(x - out_x * last.stride + last.before, last.kernel)
        return bool((index >= 0) & (z < shape.size[0]) & along_first & along_middle & along_last)

    @device_function
    def gather_strip(
        image: Plane,
        pooled: Plane,
        indices: Plane,
        strip: int,
        y: int,
        x: int,
        shape: StripGeometry,
        stray_flag: Pointer,
    ) -> None:
        cell = registers(cell_values, value_type)
        value = registers(vector, value_type)
        chosen = registers(vector, index_type)
        for i in unrolled(cell_values):
            cell[i] = 0
        corner = strip * depth * shape.pitch[0] + y * height * shape.pitch[1] + x * width
        has_stray = False
        for layer in unrolled(layers):
            for row in unrolled(rows):
                for column in unrolled(columns):
                    dz, dy, dx = front + layer, top + row, left + column
                    out_z, out_y, out_x = strip * windows + dz, y + dy, x + dx
                    # A window that does not exist reads its neighbour, which keeps the loads free of branches.
                    at_z = clamp(out_z, shape.output[0])
                    at_y = clamp(out_y, shape.output[1])
                    at_x = clamp(out_x, shape.output[2])
                    exists = ones_if_inside(out_z, shape.output[0]) & ones_if_inside(out_y, shape.output[1])
                    exists &= ones_if_inside(out_x, shape.output[2])
                    move(value, at(pooled, at_z, at_y, at_x), vector)
                    move(chosen, at(indices, at_z, at_y, at_x), vector)
                    for item in unrolled(vector):
                        index = select(inside(chosen[item], exists & (2**31 - 1)), i32(chosen[item]), -1)
                        scatter(cell + item, index - corner, value[item], dz, dy, dx, shape)
                        if unpooling and inside(dz, windows) & (dy == 0) & (dx == 0):
                            has_stray |= (exists != 0) & (not is_own_tap(index, out_z, out_y, out_x, shape))
        if has_stray:
            stray_flag[0] = 1

        store_cell(image, cell, strip, y, x, shape)

    return gather_strip


@ptx("set.lt.u32.u32 $result, $position, $size;", pure=True, result="r", position="r", size="r")
def ones_if_inside(position: int, size: int) -> int:
    """Given a boolean, LLVM clones the strip for each outcome. And ptxas 13.0 miscompiles `clamp(p, n) == p`."""
    return -(0 <= position < size)


@device_function
def clamp(position: int, size: int) -> int:
    return max(min(position, size - 1), 0)
