"""Unpooling with any indices in one launch, for contiguous arrays of the shape (items, positions, channels).

A block clears a contiguous tile of the result, and reads all indices of its items. Those that name one place first
settle in shared memory which of them is the last.
"""

from typing import NamedTuple

from numba_gems.core.params import FastDivmod, Pointer
from numba_gems.core.program import Fault, KernelFunction
from numba_gems.device import cuda
from numba_gems.device.arithmetic import divide, i32, inside, unrolled
from numba_gems.device.memory import load_if, registers, shared_atomic_max, shared_memory, stepped
from numba_gems.device.staging import run_clearer
from numba_gems.device.threads import block_index, sync_block, thread_index

THREADS = 256
UNROLL = 8  # indices that a thread has in flight


class TileConfig(NamedTuple):
    dtype: str
    index_dtype: str


class Tiles(NamedTuple):
    """A tile is several whole items, or some positions of one."""

    all_items: int
    size: int  # the positions of an item of the result
    channels: FastDivmod
    sources: FastDivmod  # the indices of an item
    items: int  # of a tile
    length: int
    across: FastDivmod  # the tiles of an item


def unpool_tiles(config: TileConfig) -> KernelFunction:
    dtype, index_type = config
    clear, clear_winners = run_clearer(dtype, THREADS), run_clearer("int32", THREADS)

    @cuda.jit
    def kernel(image: Pointer, pooled: Pointer, indices: Pointer, tiles: Tiles, fault: Fault) -> None:
        row, column = divide(block_index(), tiles.across)
        first_item, start, channels = row * tiles.items, column * tiles.length, tiles.channels.value
        items, length = min(tiles.items, tiles.all_items - first_item), min(tiles.length, tiles.size - start)
        tile, winners = stepped(image, (first_item * tiles.size + start) * channels), shared_memory("int32")
        clear(tile, items * length * channels)
        clear_winners(winners, items * length * channels)
        sync_block()

        places, chosen, values = registers(UNROLL, "int32"), registers(UNROLL, index_type), registers(UNROLL, dtype)
        skipped, count, is_valid = first_item * tiles.sources.value, items * tiles.sources.value, True
        for lowest in range(i32(0), count, UNROLL * THREADS):
            first = lowest + thread_index()
            own_indices, own_values = stepped(indices, skipped + first), stepped(pooled, skipped + first)
            for i in unrolled(UNROLL):
                load_if(chosen + i, own_indices + i * THREADS, 1, first + i * THREADS < count)
            for i in unrolled(UNROLL):
                is_valid &= inside(chosen[i], tiles.size)
                number, places[i] = first + i * THREADS, -1
                if inside(chosen[i] - start, length) & (number < count):
                    position = divide(number, tiles.sources)[0] * length + (i32(chosen[i]) - start)
                    places[i] = position * channels + divide(number, tiles.channels)[1]
                    shared_atomic_max(winners + places[i], number)
            for i in unrolled(UNROLL):
                load_if(values + i, own_values + i * THREADS, 1, places[i] >= 0)
            sync_block()
            for i in unrolled(UNROLL):
                if places[i] >= 0 and winners[places[i]] == first + i * THREADS:
                    stepped(tile, places[i])[0] = values[i]
            sync_block()
        if not is_valid:
            fault.flag[0] = fault.number

    return kernel
