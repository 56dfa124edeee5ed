"""Finding an element of a `View`."""

from numba_gems.core.matrix import IndexMap, View
from numba_gems.core.params import Pointer, Registers

from .arithmetic import divide, i64, unrolled
from .declare import device_function
from .memory import registers


@device_function
def offset_and_coordinates(index_map: IndexMap, index: int, found: Registers) -> int:
    """Also writes the position along each of the first four axes to `found`."""
    offset = i64(0)
    for axis in unrolled(len(index_map.sizes)):
        position = index
        if axis < len(index_map.sizes) - 1:
            index, position = divide(index, index_map.sizes[axis])
        if axis < 4:
            found[axis] = position
        offset += position * index_map.steps[axis]
    return offset


@device_function
def offset_of(index_map: IndexMap, index: int) -> int:
    return offset_and_coordinates(index_map, index, registers(4, "int32"))


@device_function
def entry(view: View, batch: int, row: int, column: int) -> Pointer:
    return view.data + offset_of(view.batch, batch) + offset_of(view.columns, column) + offset_of(view.rows, row)
