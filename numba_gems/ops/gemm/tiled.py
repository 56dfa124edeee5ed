"""Plans the FMA and mma.sync loops, in which a block's threads gather their tiles themselves."""

from collections.abc import Iterable

from numba_gems.core.gpu import REGISTERS_PER_SM, RESERVED_SHARED_BYTES, Feature, Gpu
from numba_gems.core.matrix import NO_BOUNDS, Operand, Patches
from numba_gems.core.params import ceil_div
from numba_gems.core.program import Kernel, Program

from .kernels.epilogue import STRIP_ROWS
from .kernels.tiled import gemm_tiled
from .kernels.tiled_config import GatherLayout, GatherParams, TiledConfig
from .operands import is_k_major
from .problem import Gemm, Tile, schedule

# M and N of a block, then of a warp.
_SMALL = [(128, 32, 32, 32), (32, 128, 32, 32), (64, 64, 32, 32), (32, 32, 16, 32)]
_SHAPES = {
    ("mma", 2): [(128, 256, 64, 64), (128, 128, 64, 64), (128, 64, 64, 32), (64, 128, 32, 64), *_SMALL],
    ("mma", 4): [(128, 256, 64, 64), (128, 128, 64, 64), (128, 64, 64, 32), (64, 128, 32, 64), *_SMALL],
    ("mma", 8): [(128, 128, 32, 64), (128, 64, 32, 64), (64, 128, 32, 64), *_SMALL],
    ("fma", 2): [(128, 128, 32, 64), (32, 32, 16, 32)],
    ("fma", 4): [(128, 256, 64, 64), (128, 128, 32, 64), (128, 64, 32, 64), (64, 128, 32, 64), *_SMALL],
    ("fma", 8): [(64, 64, 32, 32), (32, 32, 16, 32)],
}
_BF16X6_SHAPES = [(128, 128, 64, 64), (128, 128, 64, 32), (128, 64, 64, 32), (64, 128, 64, 32), *_SMALL]


def tiles(gpu: Gpu, gemm: Gemm) -> list[Tile]:
    itemsize = gemm.dtype.itemsize
    loops = ["mma", "fma"] if gpu.has(Feature.MMA_SYNC) and (itemsize != 4 or gemm.tf32) else ["fma"]
    found = []
    for loop in loops:
        for rows, columns, *warp in _SHAPES[loop, itemsize]:
            if warp == [64, 64] and loop not in gpu.arch.large_warp_tiles:
                if columns == 256:
                    continue
                warp = [64, 32]
            depth = 16 if loop == "fma" or itemsize == 8 else (128 if columns == 256 else 64) // itemsize
            found.append(Tile(loop, rows, columns, depth, warp[0], warp[1]))
    if gemm.may_cut and gpu.has(Feature.MMA_SYNC):
        shapes = _BF16X6_SHAPES["mma" not in gpu.arch.large_warp_tiles :]
        found += [Tile("mma", rows, columns, 16, down, across, cuts=True) for rows, columns, down, across in shapes]
    return [tile for tile in found if 2 * (tile.m + tile.n) * (tile.k + 8) * itemsize <= gpu.shared_bytes]


def threads_of(tile: Tile) -> int:
    return 32 * (tile.m // tile.warp_m) * (tile.n // tile.warp_n)


def sum_registers(tile: Tile, gemm: Gemm) -> int:
    return tile.warp_m * tile.warp_n // 32 * (2 if gemm.accumulator_type == "float64" else 1)


def blocks_at_once(tile: Tile, gemm: Gemm) -> int:
    """On one multiprocessor, going by the registers that the accumulators need."""
    sums = sum_registers(tile, gemm)
    registers = 256 if sums >= 128 or (sums == 64 and (tile.loop == "fma" or tile.cuts)) else 128
    return max(1, REGISTERS_PER_SM // (threads_of(tile) * registers))


def limits_registers(vectors: Iterable[int]) -> bool:
    """Loads of single elements need more of them than the limit would leave."""
    return min(vectors) > 1


def stages_of(gpu: Gpu, resident: int, stage_bytes: int) -> int:
    """Few blocks cannot hide each other's waits, and have the shared memory to load further ahead."""
    return max(2, min(4, (gpu.shared_bytes // resident - RESERVED_SHARED_BYTES) // stage_bytes))


def steps_of(gemm: Gemm, tile: Tile) -> int:
    return ceil_div(gemm.shape[3], tile.k)


def compensates(gemm: Gemm, tile: Tile) -> bool:
    """Only the smallest tile has the registers for a second set of accumulators."""
    return gemm.shape[3] > gemm.longest_sum and tile.m == tile.n == 32 and not tile.uses_tma


def _gather(gpu: Gpu, operand: Operand, tile: Tile, extent: int) -> tuple[GatherLayout, GatherParams]:
    k_major = is_k_major(operand)
    lined = operand if k_major else operand.transposed()
    vector = lined.vector(partial=True) if gpu.has(Feature.CP_ASYNC) else 1
    is_async = gpu.has(Feature.CP_ASYNC) and vector * operand.itemsize >= 4
    length, lines = (tile.k, extent) if k_major else (extent, tile.k)
    # These paddings keep the lanes of a warp on different banks.
    pitch = length + (
        8 if operand.itemsize == 2 or (operand.itemsize == 4 and tile.loop == "mma" and not k_major) else 4
    )
    bounds = lined.bounds if isinstance(lined, Patches) else ()
    taps_along_line = isinstance(lined, Patches) and not lined.is_transposed
    config = GatherLayout(
        k_major, vector, length, lines, pitch, is_async, len(bounds), taps_along_line, lined.shape[2] % vector > 0
    )
    return config, GatherParams(lined.view, lined.shape[2], lined.shape[1], bounds or NO_BOUNDS)


def launch(program: Program, gemm: Gemm, tile: Tile, splits: int) -> None:
    gpu, threads, blocks = program.gpu, threads_of(tile), blocks_at_once(tile, gemm)
    left, left_source = _gather(gpu, gemm.left, tile, tile.m)
    right, right_source = _gather(gpu, gemm.right, tile, tile.n)
    stage_bytes = (left.size + right.size) * gemm.dtype.itemsize
    shape = (gemm.left.shape[0], *gemm.shape[1:])
    order = schedule(shape, tile, steps_of(gemm, tile), splits, blocks * gpu.multiprocessors)
    resident = min(blocks, ceil_div(order.items, gpu.multiprocessors))
    stages = stages_of(gpu, resident, stage_bytes) if left.is_async or right.is_async else 2
    epilogue = gemm.epilogue.config(gemm.accumulator_type, gemm.epilogue.vector())
    strip_bytes = threads // 32 * STRIP_ROWS * tile.warp_n * (8 if gemm.accumulator_type == "float64" else 4)
    unrolls = tile.loop == "mma" and "mma" not in gpu.arch.large_warp_tiles
    sizes = tile.k, stages, threads, tile.warp_m, tile.warp_n
    ways = unrolls, compensates(gemm, tile), tile.cuts
    config = TiledConfig(tile.loop, gemm.dtype.name, left, right, *sizes, epilogue, *ways)
    min_blocks = blocks if limits_registers((left.vector, right.vector)) and not (unrolls or config.compensates) else 1
    kernel = Kernel(gemm_tiled, config, threads, min_blocks)
    output = gemm.epilogue.params(gemm.accumulator_type)
    shared_bytes = max(stages * stage_bytes, strip_bytes)
    program.launch(kernel, order.items, order, left_source, right_source, output, gemm.spans, shared_bytes=shared_bytes)
