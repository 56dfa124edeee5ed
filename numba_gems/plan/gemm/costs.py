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
    return moved_bytes / (0.8 * gpu.bytes_per_us)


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
        self.bytes = sum(m.array.size * m.itemsize for m in stored)
        self.vectors = [(f if lies_along_depth(f) else f.transposed()).vector(partial=True) for f in product.factors]
        self.gathers = [3 if isinstance(factor, Patches) else 1 for factor in product.factors]
        scatters = abs(merged(epilogue.out.columns)[-1][1]) > 1
        self.store_cycles = (2.5 if scatters else 0.15 + 0.21 / epilogue.vector()) * (1 + len(epilogue.terms) / 2)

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
        share, depth_bytes = items / self.gpu.multiprocessors, tile.depth * self.itemsize
        waves = (math.ceil(share) + max(share, 1)) / 2  # a last wave that is not full runs faster
        multiply = 1.05 * tile.rows / 64 * depth_bytes / 32 * soft_max(tile.columns / 2, 20 + tile.columns / 8)
        loaded = (tile.rows + tile.columns * (0.87 if tile.cluster > 1 else 1)) * max(depth_bytes, 86)
        main = steps * soft_max(
            multiply, loaded * (1.14 if self.product.has_patches else 1) / (223 - 160 * min(share, 1)), 214
        )
        if parts == 1 and (packing := loop.packing(tile)):
            store = 0.09 if packing.in_boxes else 0.19
        way_out = 60 + tile.rows * tile.columns * store * (2.3 if tile.alternates else 1)
        between = soft_max(main, (main + way_out) / 2) if tile.alternates else main + way_out
        return 300 + 800 * (tile.cluster - 1) + (waves - 1) * between + main + way_out

    def _tiled_cycles(self, tile: Tile, items: int, steps: int, store: float) -> float:
        volume, warps = tile.rows * tile.columns * tile.depth, tiled.threads_of(tile) // 32
        fragments = volume * (1 / tile.warp_rows + 1 / tile.warp_columns)
        if tile.loop == "fma":
            multiply = volume / (40 if self.itemsize == 8 else 135) + fragments / 40
        else:
            multiply = volume / {2: 1400, 4: 600, 8: 175}[self.itemsize] + fragments * self.itemsize / 300
        loads = zip(tile[1:3], self.vectors, self.gathers, strict=True)
        load = sum(
            extent * tile.depth / vector * (0.05 + 0.04 * gather) * (1 if vector * self.itemsize == 16 else 1.8)
            for extent, vector, gather in loads
        )
        step = soft_max(multiply + load, (tile.rows + tile.columns) * tile.depth * self.itemsize / 45)
        each, at_once = ceil_div(items, self.gpu.multiprocessors), tiled.blocks_at_once(tile, self.product)
        slowness = soft_max(1, 6.5 / (warps * min(each, at_once)))  # few warps hide no latency
        return each * (steps * step + tile.rows * tile.columns * store) * slowness + 1500 * ceil_div(each, at_once)

    def microseconds(self, tile: Tile, parts: int) -> float:
        items, steps = self.tiles(tile) * parts, ceil_div(self.steps(tile), parts)
        store = self.store_cycles if parts == 1 else 0.06
        if self.loop:
            cycles = self._warpgroup_cycles(self.loop, tile, items, steps, store, parts)
        else:
            cycles = self._tiled_cycles(tile, items, steps, store)
        time = LAUNCH_US + soft_max(cycles / CYCLES_PER_US, memory_us(self.gpu, self.bytes))
        return time + (0.6 + pass_us(self.gpu, 11 * parts * math.prod(self.shape)) if parts > 1 else 0)
