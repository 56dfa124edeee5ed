"""Estimates of a product's time in microseconds. The constants are fitted to timings on Hopper."""

import math

from ..arguments import ceil_div
from ..gpu import Gpu
from ..matrix import Patches, merged
from . import hopper, tiled
from .operands import lies_along_depth
from .problem import Product, Tile

CYCLES_PER_US = 1700
LAUNCH_US = 1.5


def memory_us(gpu: Gpu, moved_bytes: float) -> float:
    return moved_bytes / (0.85 * gpu.bytes_per_us)


def pass_us(gpu: Gpu, moved_bytes: float) -> float:
    """Of a kernel that only moves data."""
    return LAUNCH_US + memory_us(gpu, moved_bytes)


def soft_max(*times: float) -> float:
    """Limits that are near each other never overlap perfectly."""
    return float(sum(time**4 for time in times) ** 0.25)


class Estimator:
    """For one product, whose factors are as the main loop will read them."""

    def __init__(self, gpu: Gpu, product: Product, loop: hopper.Loop | None) -> None:
        self.gpu, self.product, self.loop = gpu, product, loop
        self.shape = loop.shape if loop else product.shape[:3]
        self.itemsize, epilogue = product.dtype.itemsize, product.epilogue
        stored = [*product.factors, epilogue.out, *(term for term, _ in epilogue.terms)]
        self.bytes = sum((m.image if isinstance(m, Patches) else m.array).size * m.itemsize for m in stored)
        self.vectors = [(f if lies_along_depth(f) else f.transposed()).vector(partial=True) for f in product.factors]
        self.gathers = [3 if isinstance(factor, Patches) else 1 for factor in product.factors]
        scatters = abs(merged(epilogue.out.columns)[-1][1]) > 1
        self.store_cycles = (1.0 if scatters else 0.05 + 0.13 / epilogue.vector()) * (1 + len(epilogue.terms) / 2)

    def steps(self, tile: Tile) -> int:
        return self.loop.steps(tile) if self.loop else tiled.steps_of(self.product, tile)

    def tiles(self, tile: Tile) -> int:
        batches, rows, columns = self.shape
        return batches * ceil_div(rows, tile.rows * tile.cluster) * tile.cluster * ceil_div(columns, tile.columns)

    def slots(self, tile: Tile) -> int:
        return self.gpu.multiprocessors * (1 if self.loop else tiled.blocks_at_once(tile, self.product))

    def _warpgroup_cycles(
        self, loop: hopper.Loop, tile: Tile, items: int, steps: int, store: float, parts: int
    ) -> float:
        waves, depth_bytes = ceil_div(items, self.gpu.multiprocessors), tile.depth * self.itemsize
        multiply = tile.rows // 64 * depth_bytes // 32 * max(tile.columns / 2, 20 + tile.columns / 3.5)
        busy = min(1, items / self.gpu.multiprocessors)
        load = (tile.rows + tile.columns * (1.2 - 0.2 * tile.cluster)) * max(depth_bytes, 64) / (85 - 15 * busy)
        main = steps * soft_max(multiply, load, 150)
        if parts == 1 and (packing := loop.packing(tile)):
            store = 0.03 if packing.in_boxes else 0.08
        way_out = 300 + tile.rows * tile.columns * store * (1.5 if tile.alternates else 1)
        between = soft_max(main, (main + way_out) / 2) if tile.alternates else main + way_out
        return 1000 + 1500 * (tile.cluster - 1) + (waves - 1) * between + main + way_out

    def _tiled_cycles(self, tile: Tile, items: int, steps: int, store: float) -> float:
        volume, warps = tile.rows * tile.columns * tile.depth, tiled.threads_of(tile) // 32
        fragments = volume * (1 / tile.warp_rows + 1 / tile.warp_columns)
        if tile.loop == "fma":
            multiply = volume / (40 if self.itemsize == 8 else 115) + fragments / 40
        else:
            multiply = volume / {2: 1400, 4: 600, 8: 120}[self.itemsize] + fragments * self.itemsize / 300
        loads = zip(tile[1:3], self.vectors, self.gathers, strict=True)
        load = sum(extent * tile.depth / vector * (0.05 + 0.04 * gather) for extent, vector, gather in loads)
        step = soft_max(multiply + load, (tile.rows + tile.columns) * tile.depth * self.itemsize / 45)
        each, at_once = ceil_div(items, self.gpu.multiprocessors), tiled.blocks_at_once(tile, self.product)
        slowness = 1 + 2 / (warps * min(each, at_once))  # few warps hide no latency
        return each * (steps * step + tile.rows * tile.columns * store) * slowness + 1500 * ceil_div(each, at_once)

    def microseconds(self, tile: Tile, parts: int) -> float:
        items, steps = self.tiles(tile) * parts, ceil_div(self.steps(tile), parts)
        store = self.store_cycles if parts == 1 else 0.1
        if self.loop:
            cycles = self._warpgroup_cycles(self.loop, tile, items, steps, store, parts)
        else:
            cycles = self._tiled_cycles(tile, items, steps, store)
        time = LAUNCH_US + soft_max(cycles / CYCLES_PER_US, memory_us(self.gpu, self.bytes))
        return time + (pass_us(self.gpu, 4 * parts * math.prod(self.shape)) if parts > 1 else 0)
