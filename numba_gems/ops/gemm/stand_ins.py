"""Other launches that write the same bits as a GEMM's main loop, for while its kernel is being compiled.

The bits of a sum depend on its instruction and on where K is split, but not on the tile.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

from numba_gems.core.gpu import Feature, Gpu
from numba_gems.core.params import ceil_div, fast_divmod, round_up
from numba_gems.core.program import Kernel, Launch, Program

from . import costs, tiled
from .kernels.any_order import MMA_K, MMA_M, MMA_N, PLAIN_CHUNK, AnyOrderConfig, SumOrder, gemm_any_order
from .kernels.thin import THREADS, ThinGrid
from .problem import Gemm, GemmConfig, ShallowTile, SkinnyTile, SmallTile, ThinTile, Tile
from .skinny import SkinnyGemm
from .thin import ThinGemm
from .wgmma import WgmmaGemm

_EXACT_ACTIVATIONS = None, "relu", "clamp", "leaky_relu"  # kernels approximate the others in different ways
_MOST_MULTIPLICATIONS = 2**30  # for the kernel of any order, which then takes milliseconds
_FEW_MULTIPLICATIONS = 2**26  # with which it takes less time than looking for another tile


def _has_exact_scales(gemm: Gemm) -> bool:
    """Otherwise it is up to the compiler which product it fuses with which sum."""
    epilogue = gemm.epilogue
    is_plain = not epilogue.terms and epilogue.activation.kind in _EXACT_ACTIVATIONS
    return is_plain or all(scale == 1 for scale in (epilogue.alpha, *(scale for _, scale in epilogue.terms)))


def _ends_alike_everywhere(gemm: Gemm) -> bool:
    """Kernels add two terms in different orders."""
    return len(gemm.epilogue.terms) < 2 and gemm.epilogue.activation.kind in _EXACT_ACTIVATIONS


def _differs_only_in_extent(tile: Tile, other: Tile) -> bool:
    extents = "m", "n", "warp_m", "warp_n", "pingpong", "cluster"
    return tile._replace(**{name: getattr(other, name) for name in extents}) == other


def _other_tiled(gpu: Gpu, gemm: Gemm, tile: Tile, splits: int) -> Iterator[Launch]:
    alike = [
        other
        for other in tiled.tiles(gpu, gemm)
        if _differs_only_in_extent(tile, other) and tiled.compensates(gemm, other) == tiled.compensates(gemm, tile)
    ]
    estimator = costs.Estimator(gpu, gemm, None)
    for other in sorted(set(alike) - {tile}, key=lambda other: (estimator.microseconds(other, splits), other)):
        tiled.launch(trial := Program(gpu, 0), gemm, other, splits)
        yield from trial.launches


def _other_wgmma(gpu: Gpu, loop: WgmmaGemm, tile: Tile, splits: int) -> Iterator[Launch]:
    """Partial sums have the layout of the planned GEMM, and some loops treat their operands differently."""
    found, is_packed = [], bool(loop.packed(tile))
    may_swap = not (loop.gemm.has_partials(loop.shape, splits) or tile.cuts or tile.is_complex)
    for way in loop, WgmmaGemm.of(loop.gemm.swapped()) if may_swap else None:
        if way and way.inner_k == loop.inner_k:
            estimator = costs.Estimator(gpu, way.gemm, way)
            found += [
                (estimator.microseconds(other, splits), way, other)
                for other in way.tiles()
                if _differs_only_in_extent(tile, other)
                and (way is not loop or other != tile)
                and (_ends_alike_everywhere(loop.gemm) or bool(way.packed(other)) == is_packed)
            ]
    for _, way, other in sorted(found, key=lambda each: each[0]):
        way.launch(trial := Program(gpu, 0), other, splits)
        yield from trial.launches


def _suits_any_order(gemm: Gemm) -> bool:
    is_plain = gemm.matrices is not None and all(operand.origin.dtype == gemm.dtype for operand in gemm.matrices)
    return is_plain and _ends_alike_everywhere(gemm) and not gemm.is_complex


def _in_order(gpu: Gpu, gemm: Gemm, order: SumOrder, k_threads: int, split_k: int, splits: int) -> Launch:
    (batches, m, k), n = gemm.left.shape, gemm.right.shape[1]
    down, across = (ceil_div(m, MMA_M), ceil_div(n, MMA_N)) if order.uses_mma else (m, n)
    block_tiles = THREADS // k_threads
    blocks = ceil_div(batches * down * across, block_tiles)
    counts = fast_divmod(down), fast_divmod(across), fast_divmod(blocks)
    grid = ThinGrid(batches, m, n, k, *counts, split_k, fast_divmod(k_threads), fast_divmod(1), block_tiles)
    has_mma = gemm.dtype.itemsize == 2 and gpu.has(Feature.MMA_SYNC)
    epilogue = gemm.epilogue.config(gemm.accumulator_type, 1)
    kernel = Kernel(gemm_any_order, AnyOrderConfig(gemm.dtype.name if has_mma else None, epilogue), THREADS)
    arguments = gemm.left.view, gemm.right.view, gemm.epilogue.params(gemm.accumulator_type), grid, order
    (trial := Program(gpu, 0)).launch(kernel, blocks * splits, *arguments, shared_bytes=8 * THREADS)
    return trial.launches[0]


def _any_order(gpu: Gpu, gemm: Gemm, loop: WgmmaGemm | None, config: GemmConfig) -> Iterator[Launch]:
    """It neither compensates, nor multiplies anything but 16-bit floats on the tensor cores."""
    tile, splits, k = config.tile, config.splits, gemm.left.shape[2]
    if isinstance(tile, ThinTile):
        thin = ThinGemm.of(gpu, gemm)
        if thin and not thin.compensates(tile, splits):
            yield _in_order(gpu, gemm, SumOrder(0, tile.chunk, k), tile.k_threads, thin.split_k(tile, splits), splits)
        return
    if isinstance(tile, SkinnyTile):
        if (skinny := SkinnyGemm.of(gpu, gemm)) and gemm.dtype.itemsize == 2:
            order = SumOrder(1, skinny.step_k // 4, k, tile.k_warps)
            yield _in_order(gpu, gemm, order, 32, skinny.split_k(tile, splits), splits)
        return
    if isinstance(tile, ShallowTile):
        uses_mma, step = False, 1
    elif isinstance(tile, SmallTile):
        uses_mma, step = tile.uses_mma, MMA_K if tile.uses_mma else 1
    elif loop.outer_k > 1 if loop else tiled.compensates(gemm, tile):
        return
    else:
        uses_mma, step = tile.loop != "fma", tile.k
    if gemm.dtype.itemsize == 2 or not uses_mma:
        split_k = ceil_div(ceil_div(k, step), splits) * step
        order = SumOrder(int(uses_mma), PLAIN_CHUNK if uses_mma else 1, round_up(k, step))
        yield _in_order(gpu, gemm, order, 32 if uses_mma else 1, split_k, splits)


def of_main_loop(gpu: Gpu, gemm: Gemm, loop: WgmmaGemm | None, config: GemmConfig) -> Iterator[Launch]:
    """`gemm` is as the main loop sees it: swapped, with its copies made, and with partial sums for a result."""
    if not _has_exact_scales(gemm):
        return
    multiplications = math.prod(gemm.left.shape) * gemm.right.shape[1]
    suits = multiplications <= _MOST_MULTIPLICATIONS and _suits_any_order(gemm)
    slow = _any_order(gpu, gemm, loop, config) if suits else iter(())
    if multiplications <= _FEW_MULTIPLICATIONS:
        yield from slow
    if isinstance(config.tile, Tile) and loop:
        yield from _other_wgmma(gpu, replace(loop, gemm=gemm), config.tile, config.splits)
    elif isinstance(config.tile, Tile):
        yield from _other_tiled(gpu, gemm, config.tile, config.splits)
    yield from slow


def spares(gpu: Gpu, product: Gemm) -> list[Kernel]:
    """What can stand in for a product like this at any small size, such as the next token's."""
    is_modest = min(product.shape) > 0 and math.prod(product.shape[:3]) + product.shape[3] <= 2**30
    if is_modest and _has_exact_scales(product) and _suits_any_order(product):
        return [_in_order(gpu, product, SumOrder(0, 1, 0), 1, 0, 1).kernel]
    return []
