"""Finding an element of a `View`."""

from typing import Any

from numba_gems.core.matrix import IndexMap, View

from .arithmetic import divide, i64, unrolled
from .declare import device_function
from .memory import registers


@device_function
def offset_and_coordinates(digits: IndexMap, index: int, found: Any) -> int:
    """Also writes the position along each of the first four axes to `found`."""
    offset = i64(0)
    for axis in unrolled(len(digits.sizes)):
        position = index
        if axis < len(digits.sizes) - 1:
            index, position = divide(index, digits.sizes[axis])
        if axis < 4:
            found[axis] = position
        offset += position * digits.steps[axis]
    return offset


@device_function
def offset_of(digits: IndexMap, index: int) -> int:
    return offset_and_coordinates(digits, index, registers(4, "int32"))


@device_function
def entry(view: View, batch: int, row: int, column: int) -> Any:
    return view.data + offset_of(view.batch, batch) + offset_of(view.columns, column) + offset_of(view.rows, row)
