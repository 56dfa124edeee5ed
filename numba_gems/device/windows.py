"""Coordinates and window ranges for kernels that learn their window at run time."""

from typing import NamedTuple

from numba_gems.core.images import IndexSpace, Strided, Strided32
from numba_gems.core.params import Pointer, Registers
from numba_gems.core.window import RuntimeAxis

from .arithmetic import divide64, i32, i64, unrolled
from .declare import device_function
from .memory import stepped


@device_function
def spatial_coordinates(index: int, space: IndexSpace) -> tuple[int, int, int, int]:
    """What is left of `index` above the three spatial axes, then z, y and x."""
    index, x = divide64(index, space.spatial[2])
    index, y = divide64(index, space.spatial[1])
    index, z = divide64(index, space.spatial[0])
    return index, z, y, x


@device_function
def coordinates(index: int, space: IndexSpace) -> tuple[int, int, int, int, int]:
    """Batch, channel, z, y and x of the element that comes at `index` in memory."""
    index, inner_channel = divide64(index, space.inner_channels)
    index, z, y, x = spatial_coordinates(index, space)
    batch, outer_channel = divide64(index, space.outer_channels)
    return batch, inner_channel + outer_channel, z, y, x


def coordinate_finder(rank: int) -> device_function:
    @device_function
    def coordinates_of(index: int, space: IndexSpace) -> tuple[int, int, int, int, int]:
        """`coordinates`, without the divisions by axes that an image of this rank lacks."""
        index, inner_channel = divide64(index, space.inner_channels)
        index, x = divide64(index, space.spatial[2])
        index, y = divide64(index, space.spatial[1]) if rank > 1 else (index, i64(0))
        index, z = divide64(index, space.spatial[0]) if rank > 2 else (index, i64(0))
        batch, outer_channel = divide64(index, space.outer_channels)
        return batch, inner_channel + outer_channel, z, y, x

    return coordinates_of


@device_function
def offset_in(image: Strided, batch: int, channel: int, z: int, y: int, x: int) -> int:
    steps = image.steps
    return batch * image.batch + channel * image.channel + z * steps[0] + y * steps[1] + x * steps[2]


@device_function
def element(image: Strided, batch: int, channel: int, z: int, y: int, x: int) -> Pointer:
    return image.data + offset_in(image, batch, channel, z, y, x)


@device_function
def element32(image: Strided32, batch: int, position: Registers) -> Pointer:
    offset = i32(0)
    for axis in unrolled(len(image.steps)):
        offset += position[axis] * image.steps[axis]
    return stepped(image.data + batch * image.batch, offset)


class Plane(NamedTuple):
    """One channel of one image, with 32-bit steps."""

    data: Pointer
    z_step: int
    y_step: int
    x_step: int


@device_function
def at(plane: Plane, z: int, y: int, x: int) -> Pointer:
    return stepped(stepped(plane.data, y * plane.y_step + x * plane.x_step), z * plane.z_step)


@device_function
def taps_inside(window: int, axis: RuntimeAxis) -> tuple[int, int]:
    """A window's first tap in the input, and the end of its reach there; step by the dilation."""
    first = window * axis.stride.value - axis.before
    stop = min(first + (axis.kernel - 1) * axis.dilation.value + 1, axis.size)
    if first < 0:
        first = divide64(first + axis.before * axis.dilation.value, axis.dilation)[1]
    return first, stop


@device_function
def windows_reaching(position: int, axis: RuntimeAxis) -> tuple[int, int]:
    """The range of windows whose span holds `position`. With dilation, ask `is_tap` of each."""
    padded = position + axis.before
    beyond_first = max(padded - (axis.kernel - 1) * axis.dilation.value, 0)
    first = divide64(beyond_first + axis.stride.value - 1, axis.stride)[0]
    return first, min(divide64(padded, axis.stride)[0] + 1, axis.output)


@device_function
def is_tap(position: int, window: int, axis: RuntimeAxis) -> bool:
    """For a `window` among `windows_reaching(position, axis)`."""
    return bool(divide64(position + axis.before - window * axis.stride.value, axis.dilation)[1] == 0)
