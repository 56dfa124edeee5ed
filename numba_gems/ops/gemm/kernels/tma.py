"""The loader of the wgmma loop: one thread issues TMA loads of a matrix, or of an image's patches."""

from numba_gems.core.params import Pointer
from numba_gems.device.arithmetic import divide, i32, unrolled
from numba_gems.device.declare import device_function
from numba_gems.device.hopper import tensor_map, tma_loader
from numba_gems.device.memory import registers
from numba_gems.device.views import offset_and_coordinates, offset_of

from .wgmma_config import SmemLayout, TmaCoords


def loader(config: SmemLayout, number: int, cluster_size: int) -> device_function:
    """`cluster_size` blocks each load their part of the tile, for all of them."""
    k_major, rank, load_box = config.k_major, config.rank, tma_loader(config.rank, cluster_size > 1)
    extent, count = (
        config.extent // cluster_size,
        1 if config.k_major else config.extent // config.width // cluster_size,
    )
    box_rows, box_bytes, pieces = extent // count, config.bytes // config.pieces // cluster_size // count, config.pieces
    parts = config.parts

    @device_function
    def load_matrix(
        target: Pointer, barrier: Pointer, coords: TmaCoords, batch: int, row: int, outer: int, inner: int
    ) -> None:
        at = registers(3, "int32")
        at[0], at[1] = (parts * inner, row) if k_major else (parts * row, inner)
        at[2] = coords.first + offset_of(coords.batch, batch) + offset_of(coords.taps, outer)
        load_box(target, tensor_map(number), at, at, barrier)

    @device_function
    def load_patches(
        target: Pointer, barrier: Pointer, coords: TmaCoords, batch: int, row: int, outer: int, inner: int
    ) -> None:
        window, tap, channel = row, outer, inner
        if not k_major:  # the windows are summed over
            window = inner
            tap, channel = divide(row, coords.channels)
        at, of_window, of_tap = registers(5, "int32"), registers(4, "int32"), registers(4, "int32")
        offset_and_coordinates(coords.windows, window, of_window)
        offset_and_coordinates(coords.taps, min(tap, coords.last_tap), of_tap)
        at[0], at[rank + 1] = offset_of(coords.batch, batch) + channel, of_window[rank]
        for axis in unrolled(rank):
            at[axis + 1] = of_window[axis] * coords.bounds[axis].stride - coords.bounds[axis].before
            of_tap[axis] *= coords.bounds[axis].dilation
        load_box(target, tensor_map(number), at, of_tap, barrier)

    load_one = load_patches if rank else load_matrix

    @device_function
    def load(
        tile: Pointer,
        barrier: Pointer,
        coords: TmaCoords,
        batch: int,
        row: int,
        outer: int,
        inner: int,
        cluster_rank: int,
    ) -> None:
        """K is `inner` along its innermost axis, and `outer` along the others. Pieces are the batch's last axis."""
        for piece in unrolled(pieces):
            for box in unrolled(count):
                which = (cluster_rank if cluster_size > 1 else i32(0)) * count + box
                target, matrix = tile + (piece * count + which) * box_bytes, batch * pieces + piece
                load_one(target, barrier, coords, matrix, row + which * box_rows, outer, inner)

    return load
