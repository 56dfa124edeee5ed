"""Which tile a piece of work is."""

from numba_gems.device.arithmetic import divide, select
from numba_gems.device.declare import device_function

from ..problem import Schedule


@device_function
def work_at(item: int, schedule: Schedule) -> tuple[int, int, int, int, int, int]:
    """The result's matrix, the factors' matrix, the tile's row and column, and its first step and the end of them.

    Tiles are walked in bands of rows, so that blocks which run together share their operands in the L2 cache.
    """
    matrix, tile = divide(item, schedule.tiles)
    band, within = divide(tile, schedule.band_tiles)
    column, row = divide(within, schedule.height)
    last_column, last_row = divide(within, schedule.last_height)
    is_last = band == schedule.last_band
    part, batch = divide(matrix, schedule.batches)
    first = part * schedule.part_steps
    row, column = band * schedule.height.value + select(is_last, last_row, row), select(is_last, last_column, column)
    return matrix, batch, row, column, first, min(first + schedule.part_steps, schedule.steps)
