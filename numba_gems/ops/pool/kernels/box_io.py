"""How a thread loads and stores a strip: `ROWS` rows of a few columns. Boundary modes are applied here."""

from typing import NamedTuple

from numba_gems.core.dtypes import HALF_FLOATS, compute_type, is_float
from numba_gems.core.filter_arguments import FILTER_TYPES
from numba_gems.core.params import FastDivmod, Pointer, Registers
from numba_gems.device.arithmetic import divide, i32, i64, select, unrolled
from numba_gems.device.boundary import source_index, truncator
from numba_gems.device.declare import device_function
from numba_gems.device.memory import registers, stepped, strided_by

from .box_layout import ROWS, BoxAxes, BoxAxis, BoxConfig, BoxGrid
from .divisor import quotient_by_count
from .results import rounder


class Strip(NamedTuple):
    """Where the taps of a thread's first windows begin."""

    plane: Pointer
    columns: Registers  # offsets within a row
    filled: int  # a bit for each column that lies outside and holds `fill`
    top: int
    axes: BoxAxes
    fill: float


@device_function
def find_strip(group: int, slot: int, grid: BoxGrid) -> tuple[bool, int, int, int]:
    """Whether the block's `slot` has a strip, then the number of its volume, its slice and its first row."""
    number = group * grid.per_block + slot
    rest, z = divide(min(number, grid.strips - 1), grid.depth)
    volume, down = divide(rest, grid.down)
    return (slot < grid.per_block) & (number < grid.strips), volume, z, down * ROWS


@device_function
def place_column(columns: Registers, number: int, x: int, channel: int, axes: BoxAxes) -> int:
    """Returns the column's bit of `Strip.filled`."""
    position = source_index(x, axes.x.boundary)
    columns[number] = max(position, 0) * axes.x.source_step + channel * axes.channels.source_step
    return i32(position < 0) << number


@device_function
def _find_rows(rows: Registers, first: int, count: int, axis: BoxAxis) -> int:
    """Returns a bit for each row that holds the fill value."""
    filled = i32(0)
    for row in unrolled(ROWS):
        rows[row] = first + row
    if (first < 0) | (first + count > axis.boundary.size):
        for row in unrolled(ROWS):
            position = source_index(first + row, axis.boundary)
            rows[row] = max(position, 0)
            filled |= i32(position < 0) << row
    return filled


def row_reader(config: BoxConfig) -> device_function:
    columns, held, as_offset = config.columns, ROWS * config.columns, i64 if config.is_wide else i32
    # A conversion in a branch would wait for its load.
    loaded_type = config.source_type if config.source_type in HALF_FLOATS else compute_type(config.source_type)

    @device_function
    def read_rows(values: Registers, strip: Strip, first: int, count: int) -> None:
        """Up to `ROWS` of them."""
        rows, loaded, y = registers(ROWS, "int32"), registers(held, loaded_type), strip.axes.y
        filled_rows = _find_rows(rows, strip.top + first, count, y)
        for row in unrolled(ROWS):
            if row < count:
                for i in unrolled(columns):
                    offset = as_offset(rows[row]) * y.source_step + strip.columns[i]
                    loaded[row * columns + i] = stepped(strip.plane, offset)[0]
        for i in unrolled(held):
            values[i] = loaded[i]
        if (filled_rows | strip.filled) != 0:
            for i in unrolled(held):
                if (filled_rows >> i // columns | strip.filled >> i % columns) & 1:
                    values[i] = strip.fill

    return read_rows


def _finisher(config: BoxConfig) -> device_function:
    value_type, truncates, is_signed = config.value_type, config.is_filter, config.source_type.startswith("int")
    quotient_type = "float64" if value_type == "float64" else "float32"
    is_sum, divided, rounds = config.op.is_sum, quotient_by_count(quotient_type), not is_float(config.target_type)
    rounded = (truncator if truncates else rounder)(quotient_type, config.target_type if rounds else "int32")

    @device_function
    def unchanged(total: float, taps: FastDivmod) -> float:
        return total

    @device_function
    def in_floats(total: float, taps: FastDivmod) -> float:
        terms = registers(2, quotient_type)
        terms[0], terms[1] = total, taps.value
        return divided(terms[0], terms[1]) if is_sum else terms[0]

    @device_function
    def rounded_floats(total: float, taps: FastDivmod) -> int:
        return rounded(in_floats(total, taps))

    @device_function
    def in_integers(total: int, taps: FastDivmod) -> int:
        mean, rest = divide(max(total, -total) if is_signed else total, taps)
        if not truncates:
            mean += 2 * rest + (mean & 1) > taps.value
        return select(is_signed & (total < 0), -mean, mean)

    if is_float(value_type):
        return rounded_floats if rounds else in_floats
    return unchanged if not is_sum else in_integers if rounds else in_floats


def column_storer(config: BoxConfig) -> device_function:
    finish, itemsize = _finisher(config), FILTER_TYPES[config.target_type].itemsize

    @device_function
    def store_column(
        plane: Pointer, totals: Registers, place: tuple[int, int, int], axes: BoxAxes, taps: FastDivmod
    ) -> None:
        top, x, channel = place
        column = stepped(plane, x * axes.x.target_step + channel * axes.channels.target_step)
        row_bytes, rows = axes.y.target_step * itemsize, axes.y.output - top
        column = strided_by(column, top, row_bytes)
        for row in unrolled(ROWS):
            value = finish(totals[row], taps)
            if row < rows:
                column[0] = value
            column = strided_by(column, i32(1), row_bytes)

    return store_column
