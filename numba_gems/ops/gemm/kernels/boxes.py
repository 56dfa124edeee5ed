"""The loader of the wgmma loop: one thread asks the copy engine for boxes of a matrix, or of an image's patches."""

from typing import Any

from numba_gems.device.arithmetic import divide, i32, unrolled
from numba_gems.device.declare import device_function
from numba_gems.device.hopper import tensor_map, tma_loader
from numba_gems.device.memory import registers
from numba_gems.device.views import offset_and_coordinates, offset_of

from ..boxes import Boxes
from ..hopper_layout import Boxing


def loader(config: Boxing, number: int, sharers: int) -> device_function:
    """`sharers` blocks each load their part of the tile, for all of them."""
    along_depth, rank, load_box = config.along_depth, config.rank, tma_loader(config.rank, sharers > 1)
    extent, count = config.extent // sharers, 1 if config.along_depth else config.extent // config.width // sharers
    box_rows, box_bytes = extent // count, config.bytes // sharers // count

    @device_function
    def load_matrix(target: Any, barrier: Any, boxes: Boxes, batch: int, row: int, outer: int, inner: int) -> None:
        at = registers(3, "int32")
        at[0], at[1] = (inner, row) if along_depth else (row, inner)
        at[2] = boxes.first + offset_of(boxes.batch, batch) + offset_of(boxes.taps, outer)
        load_box(target, tensor_map(number), at, at, barrier)

    @device_function
    def load_patches(target: Any, barrier: Any, boxes: Boxes, batch: int, row: int, outer: int, inner: int) -> None:
        window, tap, channel = row, outer, inner
        if not along_depth:  # the windows are summed over
            window = inner
            tap, channel = divide(row, boxes.channels)
        at, of_window, of_tap = registers(5, "int32"), registers(4, "int32"), registers(4, "int32")
        offset_and_coordinates(boxes.windows, window, of_window)
        offset_and_coordinates(boxes.taps, min(tap, boxes.last_tap), of_tap)
        at[0], at[rank + 1] = offset_of(boxes.batch, batch) + channel, of_window[rank]
        for axis in unrolled(rank):
            at[axis + 1] = of_window[axis] * boxes.bounds[axis].stride - boxes.bounds[axis].before
            of_tap[axis] *= boxes.bounds[axis].dilation
        load_box(target, tensor_map(number), at, of_tap, barrier)

    load_one = load_patches if rank else load_matrix

    @device_function
    def load(tile: Any, barrier: Any, boxes: Boxes, batch: int, row: int, outer: int, inner: int, sharer: int) -> None:
        """The depth is `inner` along its innermost axis, and `outer` along the others."""
        for box in unrolled(count):
            which = (sharer if sharers > 1 else i32(0)) * count + box
            load_one(tile + which * box_bytes, barrier, boxes, batch, row + which * box_rows, outer, inner)

    return load
