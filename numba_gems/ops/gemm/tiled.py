"""Plans the FMA and mma.sync loops, in which a block's threads gather their tiles themselves."""

from typing import NamedTuple

from numba_gems.core.gpu import Feature, Gpu
from numba_gems.core.matrix import Bounds, Operand, Patches, View
from numba_gems.core.params import ceil_div
from numba_gems.core.program import ByName, Kernel, Program

from .epilogue import EpilogueConfig
from .operands import is_k_major
from .problem import Gemm, Tile, schedule

PATCH_ROWS = 16
NO_BOUNDS = (Bounds(0, 0, 0, 0),)

# Rows and columns of a block, then of a warp.
_SMALL = [(128, 32, 32, 32), (32, 128, 32, 32), (64, 64, 32, 32), (32, 32, 16, 32)]
_SHAPES = {
    ("mma", 2): [(128, 256, 64, 64), (128, 128, 64, 64), (128, 64, 64, 32), (64, 128, 32, 64), *_SMALL],
    ("mma", 4): [(128, 256, 64, 64), (128, 128, 64, 64), (128, 64, 64, 32), (64, 128, 32, 64), *_SMALL],
    ("mma", 8): [(128, 128, 32, 64), (128, 64, 32, 64), (64, 128, 32, 64), *_SMALL],
    ("fma", 2): [(128, 128, 32, 64), (32, 32, 16, 32)],
    ("fma", 4): [(128, 256, 64, 64), (128, 128, 32, 64), (128, 64, 32, 64), (64, 128, 32, 64), *_SMALL],
    ("fma", 8): [(64, 64, 32, 32), (32, 32, 16, 32)],
}


class Gather(NamedTuple):
    """How a factor's tile lies in shared memory: in `lines` of `length` elements, `pitch` apart."""

    along_depth: bool
    vector: int
    length: int
    lines: int
    pitch: int
    is_async: bool
    rank: int  # of an image's window; 0 for a matrix
    taps_along_line: bool
    is_ragged: bool  # a line of the factor may end within a vector

    @property
    def extent(self) -> int:
        return self.lines if self.along_depth else self.length

    @property
    def size(self) -> int:
        return self.lines * self.pitch


class Source(NamedTuple):
    """A factor as the kernel receives it, with the tile's lines as its rows."""

    view: View
    length: int
    lines: int
    bounds: tuple[Bounds, ...]


class Tiled(NamedTuple):
    loop: str
    dtype: str
    left: Gather
    right: Gather
    depth: int
    stages: int
    threads: int
    warp_rows: int
    warp_columns: int
    ending: EpilogueConfig
    unrolls_epilogue: bool  # which compiles slowly, but a loop over it spills the mma loop's sums except on Hopper
    compensates: bool


def tiles(gpu: Gpu, product: Gemm) -> list[Tile]:
    itemsize = product.dtype.itemsize
    loops = ["mma", "fma"] if gpu.has(Feature.MMA_SYNC) and (itemsize != 4 or product.tf32) else ["fma"]
    found = []
    for loop in loops:
        for rows, columns, *warp in _SHAPES[loop, itemsize]:
            if warp == [64, 64] and loop not in gpu.arch.large_warp_tiles:
                if columns == 256:
                    continue
                warp = [64, 32]
            depth = 16 if loop == "fma" or itemsize == 8 else (128 if columns == 256 else 64) // itemsize
            found.append(Tile(loop, rows, columns, depth, warp[0], warp[1]))
    return [tile for tile in found if 2 * (tile.rows + tile.columns) * (tile.depth + 8) * itemsize <= gpu.shared_bytes]


def threads_of(tile: Tile) -> int:
    return 32 * (tile.rows // tile.warp_rows) * (tile.columns // tile.warp_columns)


def blocks_at_once(tile: Tile, product: Gemm) -> int:
    """On one multiprocessor, going by the registers that the sums need."""
    sums = tile.warp_rows * tile.warp_columns // 32 * (2 if product.accumulator_type == "float64" else 1)
    return max(1, 65536 // (threads_of(tile) * (256 if sums >= 128 or (sums == 64 and tile.loop == "fma") else 128)))


def steps_of(product: Gemm, tile: Tile) -> int:
    return ceil_div(product.shape[3], tile.depth)


def compensates(product: Gemm, tile: Tile) -> bool:
    """Only the smallest tile has the registers for a second set of sums."""
    return product.shape[3] > product.longest_sum and tile.rows == tile.columns == 32


def _gather(gpu: Gpu, factor: Operand, tile: Tile, extent: int) -> tuple[Gather, Source]:
    along_depth = is_k_major(factor)
    lined = factor if along_depth else factor.transposed()
    vector = lined.vector(partial=True) if gpu.has(Feature.CP_ASYNC) else 1
    is_async = gpu.has(Feature.CP_ASYNC) and vector * factor.itemsize >= 4
    length, lines = (tile.depth, extent) if along_depth else (extent, tile.depth)
    # These paddings keep the lanes of a warp on different banks.
    pitch = length + (
        8 if factor.itemsize == 2 or (factor.itemsize == 4 and tile.loop == "mma" and not along_depth) else 4
    )
    bounds = lined.bounds if isinstance(lined, Patches) else ()
    taps_along_line = isinstance(lined, Patches) and not lined.is_transposed
    config = Gather(
        along_depth, vector, length, lines, pitch, is_async, len(bounds), taps_along_line, lined.shape[2] % vector > 0
    )
    return config, Source(lined.view, lined.shape[2], lined.shape[1], bounds or NO_BOUNDS)


def launch(program: Program, product: Gemm, tile: Tile, parts: int) -> None:
    gpu, threads, blocks = program.gpu, threads_of(tile), blocks_at_once(tile, product)
    left, left_source = _gather(gpu, product.left, tile, tile.rows)
    right, right_source = _gather(gpu, product.right, tile, tile.columns)
    stage_bytes = (left.size + right.size) * product.dtype.itemsize
    stages = (
        max(2, min(4, (gpu.shared_bytes // blocks - 1024) // stage_bytes)) if left.is_async or right.is_async else 2
    )
    ending = product.epilogue.config(product.accumulator_type, product.epilogue.vector())
    patch_bytes = threads // 32 * PATCH_ROWS * tile.warp_columns * (8 if product.accumulator_type == "float64" else 4)
    unrolls = tile.loop == "mma" and "mma" not in gpu.arch.large_warp_tiles
    sizes = tile.depth, stages, threads, tile.warp_rows, tile.warp_columns
    config = Tiled(tile.loop, product.dtype.name, left, right, *sizes, ending, unrolls, compensates(product, tile))
    shape = (product.left.shape[0], *product.shape[1:])
    order = schedule(shape, tile, steps_of(product, tile), parts, blocks * gpu.multiprocessors)
    # Loads that wait in registers need more of them than the limit would leave.
    min_blocks = blocks if left.vector > 1 and right.vector > 1 and not (unrolls or config.compensates) else 1
    kernel = Kernel(ByName("gemm.kernels.tiled", "gemm_tiled"), config, threads, min_blocks)
    output = product.epilogue.params(product.accumulator_type)
    shared_bytes = max(stages * stage_bytes, patch_bytes)
    program.launch(
        kernel, order.items, order, left_source, right_source, output, product.spans, shared_bytes=shared_bytes
    )
