"""The tile scheduler: maps the number of a work item to its tile and its range of K."""

from typing import NamedTuple

from numba_gems.core.params import FastDivmod
from numba_gems.device.arithmetic import divide, select
from numba_gems.device.declare import device_function


class TileSchedule(NamedTuple):
    """Split `s` of matrix `b` goes to the result's matrix `s * batches + b`."""

    items: int
    tiles: FastDivmod
    band_tiles: FastDivmod
    height: FastDivmod
    last_height: FastDivmod
    batches: FastDivmod
    last_band: int
    split_steps: int
    steps: int


@device_function
def work_at(item: int, schedule: TileSchedule) -> tuple[int, int, int, int, int, int]:
    """The result's matrix, the operands' matrix, the tile's row and column, and its first step and the end of them.

    Tiles are walked in bands of rows, so that blocks which run together share their operands in the L2 cache.
    """
    matrix, tile = divide(item, schedule.tiles)
    band, within = divide(tile, schedule.band_tiles)
    column, row = divide(within, schedule.height)
    last_column, last_row = divide(within, schedule.last_height)
    is_last = band == schedule.last_band
    split, batch = divide(matrix, schedule.batches)
    first = split * schedule.split_steps
    row, column = band * schedule.height.value + select(is_last, last_row, row), select(is_last, last_column, column)
    return matrix, batch, row, column, first, min(first + schedule.split_steps, schedule.steps)
