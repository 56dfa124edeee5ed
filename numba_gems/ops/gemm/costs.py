"""Estimates of a product's time in microseconds. The constants are fitted to timings on Hopper."""

import math

from numba_gems.core.gpu import Gpu
from numba_gems.core.matrix import Operand, Patches, merged
from numba_gems.core.params import ceil_div

from . import hopper, tiled
from .epilogue import Epilogue
from .operands import is_k_major
from .problem import Gemm, Tile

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


def copy_us(gpu: Gpu, copied_bytes: int) -> float:
    return 1.35 + memory_us(gpu, 2 * copied_bytes)


def unfold_us(gpu: Gpu, stored_bytes: int, image_bytes: int, itemsize: int) -> float:
    return 1.15 + memory_us(gpu, (0.85 + 2.5 / itemsize) * stored_bytes + 2.1 * image_bytes)


def _straddling(factor: Operand) -> float:
    """0 if the lines of `factor` begin on cache lines, a half if on sectors, and else 1."""
    array = factor.array
    strides = (abs(stride) for size, stride in zip(array.shape, array.strides, strict=True) if size > 1)
    pitch = min((stride for stride in strides if stride > factor.itemsize), default=0)
    return 0 if pitch < 128 else ((pitch % 128 > 0) + (pitch % 32 > 0)) / 2


def _store_cycles(epilogue: Epilogue, step: int) -> float:
    """For each sum. Scattered stores cost less where neighbours in a row still share a cache line."""
    if step <= 1:
        return 0.1 + 0.52 / epilogue.vector()
    return 1.1 if step * epilogue.out.itemsize <= 64 else 2.8


class Estimator:
    """For one product, whose factors are as the main loop will read them."""

    def __init__(self, gpu: Gpu, product: Gemm, loop: hopper.Loop | None) -> None:
        self.gpu, self.product, self.loop = gpu, product, loop
        self.shape = loop.shape if loop else product.shape[:3]
        self.itemsize, epilogue = product.dtype.itemsize, product.epilogue
        stored = [*product.factors, epilogue.out, *(term for term, _ in epilogue.terms)]
        self.bytes = sum(m.array.size * m.itemsize for m in stored)
        self.along_depth = list(map(is_k_major, product.factors))
        self.vectors = [(f if is_k_major(f) else f.transposed()).vector(partial=True) for f in product.factors]
        self.are_patches = [isinstance(factor, Patches) for factor in product.factors]
        self.straddling = list(map(_straddling, product.factors))
        step = abs(merged(epilogue.out.columns)[-1][1])
        self.scatters = step > 1
        self.store_cycles = _store_cycles(epilogue, step) * (1 + 0.42 * len(epilogue.terms))

    def steps(self, tile: Tile) -> int:
        return self.loop.steps(tile) if self.loop else tiled.steps_of(self.product, tile)

    def tiles(self, tile: Tile) -> int:
        batches, rows, columns = self.shape
        return batches * ceil_div(rows, tile.rows * tile.cluster) * tile.cluster * ceil_div(columns, tile.columns)

    def slots(self, tile: Tile) -> int:
        return self.gpu.multiprocessors * (1 if self.loop else tiled.blocks_at_once(tile, self.product))

    def _way_out_cycles(self, tile: Tile, parts: int) -> float:
        sums = tile.rows * tile.columns
        if parts > 1:
            return 0.085 * sums
        if self.loop and (packing := self.loop.packing(tile)):
            chunks = tile.warp_rows // 64 * tile.columns // packing.width
            return 0.088 * sums + 36 * chunks if packing.in_boxes else 0.07 * sums + 1500 * chunks
        return self.store_cycles * sums

    def _box_cycles(self, loop: hopper.Loop, tile: Tile, parts: int, busy: float) -> float:
        """Of one step's loads, with a share `busy` of the multiprocessors at work.

        Asking takes its time for each box, the copy engine for each line, and the L2 cache for each byte.
        A kept factor may leave too few stages to hide the memory's latency.
        """
        kept = loop.kept_side(self.gpu, tile, parts)
        waiting = 0 if kept is None else 2200 / loop.stages_beside(self.gpu, tile, kept)
        asking = copying = fetched = 0.0
        for side in {0, 1} - {kept}:
            boxing, own = loop.boxing(side, tile), 0.87 if side and tile.cluster > 1 else 1
            per_box, per_line = (57, 1.9) if self.are_patches[side] else (18, 1.37)
            asking = max(asking, 190 + per_box * (1 if boxing.along_depth else boxing.extent // boxing.width))
            copying += own * boxing.bytes / boxing.span * per_line * (1 + 0.4 * self.straddling[side])
            fetched += own * boxing.bytes * (1 + 0.8 * self.straddling[side])
        return soft_max(waiting, asking, copying, fetched * (0.003 + 0.012 * busy))

    def _warpgroup_cycles(self, loop: hopper.Loop, tile: Tile, parts: int, items: int, steps: int) -> float:
        share = items / self.gpu.multiprocessors
        waves = 0.8 * math.ceil(share) + 0.2 * max(share, 1)  # a last wave that is not full runs faster
        multiply = tile.rows / 64 * tile.depth * self.itemsize / 32 * soft_max(tile.columns / 2, 29 + tile.columns / 8)
        main = steps * soft_max(multiply, self._box_cycles(loop, tile, parts, min(share, 1)))
        way_out = 60 + self._way_out_cycles(tile, parts) * (1.9 if tile.alternates else 1.33 if tile.rows == 64 else 1)
        between = soft_max(main, (main + way_out) / 2) if tile.alternates else main + way_out
        return 410 + 780 * (tile.cluster - 1) + (waves - 1) * between + main + way_out

    def _tiled_step_cycles(self, tile: Tile) -> float:
        volume = tile.rows * tile.columns * tile.depth
        fragments = volume * (1 / tile.warp_rows + 1 / tile.warp_columns)
        if tile.loop == "fma":
            issuing = volume / (40 if self.itemsize == 8 else 135) + fragments / 40
            issuing *= 1.5 if self.product.has_patches else 1
        else:
            issuing = volume / {2: 1400, 4: 600, 8: 175}[self.itemsize] + fragments * self.itemsize / 300
        fetched = 0.0
        for side, (extent, vector) in enumerate(zip(tile[1:3], self.vectors, strict=True)):
            per_load = (0.23 if self.are_patches[side] else 0.09) * (1 if vector * self.itemsize == 16 else 1.67)
            issuing += extent * tile.depth / vector * per_load
            lines = extent if self.along_depth[side] else tile.depth
            fetched += extent * tile.depth * self.itemsize + lines * (66 + 13 * self.straddling[side]) * (
                self.itemsize < 8
            )
        return soft_max(issuing, fetched / 44)

    def _tiled_cycles(self, tile: Tile, parts: int, items: int, steps: int) -> float:
        each, at_once = ceil_div(items, self.gpu.multiprocessors), tiled.blocks_at_once(tile, self.product)
        warps = tiled.threads_of(tile) // 32 * min(each, at_once)
        slowness = soft_max(1, (5 if tile.loop == "fma" else 3.6) / warps)  # few warps hide no latency
        busy = each * (steps * self._tiled_step_cycles(tile) + self._way_out_cycles(tile, parts)) * slowness
        if at_once == 1 and (tile.loop == "fma" or self.itemsize == 8):
            busy *= 1.07  # no other block fills the waits at each step's barrier
        rounds = ceil_div(each, at_once)
        return soft_max(busy, 130 * rounds * steps) + 1500 * (rounds - 1)

    def microseconds(self, tile: Tile, parts: int) -> float:
        work = tile, parts, self.tiles(tile) * parts, ceil_div(self.steps(tile), parts)
        cycles = self._warpgroup_cycles(self.loop, *work) if self.loop else self._tiled_cycles(*work)
        time = 1.1 + soft_max(cycles / CYCLES_PER_US, memory_us(self.gpu, self.bytes))
        if hopper.has_partials(self.loop, parts):
            time += 1.7 + memory_us(self.gpu, (15 + parts * (17 if self.scatters else 5.3)) * math.prod(self.shape))
        return time
