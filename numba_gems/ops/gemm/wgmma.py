"""Plans the loops that TMA feeds: wgmma, also for bf16x6, and FMAs or mma.sync for the types that wgmma lacks."""

import math
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

from numba_gems.core.dtypes import name_of
from numba_gems.core.gpu import LINE_BYTES, Gpu
from numba_gems.core.matrix import Matrix, Operand, Patches, count, merged
from numba_gems.core.params import Span, TensorMap, ceil_div, fast_divmod, round_up
from numba_gems.core.program import Kernel, Program
from numba_gems.device.bf16x6 import PIECES

from . import tma
from .epilogue import Epilogue
from .kernels.wgmma import gemm_warpgroups
from .kernels.wgmma_config import (
    MAX_STAGES,
    STAGING_BYTES,
    STAGING_OFFSET,
    PackedEpilogue,
    PipelineParams,
    SmemLayout,
    SmemPlace,
    TmaCoords,
    WgmmaConfig,
)
from .problem import Gemm, Tile, schedule
from .tma import TmaTensor

_LEAST_RING_BYTES = 65536  # in flight, to hide the memory's latency
_LONG_SIDE = 384
_WORTH_COPIES = 1024  # rows or columns
_SHORT_SUM = 128  # of bf16x6. In so few terms each truncation shows, so a step has only one

# The tile's M and N, a warpgroup's M, and whether the schedule is pingpong.
_SHAPES = [
    *((128, n, 64, False) for n in (256, 192, 128, 96, 64, 32)),
    (192, 96, 64, False),
    *((256, n, 128, False) for n in (128, 96, 64)),
    *((64, n, 64, False) for n in (128, 96, 64, 32)),
    *((64, n, 64, True) for n in (256, 192, 128)),
    *((128, n, 128, True) for n in (128, 64)),
]
# bf16x6 keeps two sets of accumulators, so a warpgroup has 64 rows and at most 128 columns.
_BF16X6_SHAPES = [(128, 128), (128, 96), (192, 64), (128, 64), (192, 32), (64, 128), (64, 64), (64, 32)]
# Without wgmma: M and N of the tile, and then of a warp.
_EXACT_SHAPES = {
    "float32": [(128, 128, 32, 64), (256, 64, 32, 64), (64, 256, 32, 64), (128, 64, 32, 32), (64, 64, 16, 32)],
    "float64": [(128, 64, 32, 32), (64, 128, 32, 32), (64, 64, 16, 32)],
    "complex64": [(128, 64, 32, 32), (96, 96, 24, 48), (64, 64, 16, 32), (64, 32, 16, 16), (32, 32, 8, 16)],
    "complex128": [(64, 64, 16, 32), (96, 48, 24, 24), (64, 32, 16, 16), (32, 32, 8, 16)],
}


class TmaOperand(NamedTuple):
    k_major: bool
    tensor: TmaTensor
    patches: Patches | None


def warpgroups_of(tile: Tile) -> int:
    """Those that multiply."""
    if tile.by_tma:
        return tile.m // tile.warp_m * (tile.n // tile.warp_n) // 4
    return 2 if tile.pingpong else tile.m // tile.warp_m


@cache
def _wgmma_tiles(k: int) -> list[tuple[Tile, Tile]]:
    """Each alone, and in a cluster of two."""
    tiles = (Tile("wgmma", m, n, k, warpgroup_m, n, pingpong) for m, n, warpgroup_m, pingpong in _SHAPES)
    return [(tile, tile._replace(cluster=2)) for tile in tiles]


def _tma_operand(operand: Operand, sums_windows: bool) -> TmaOperand | None:
    if isinstance(operand, Patches):
        tensor = tma.of_patches(operand)
        return tensor and TmaOperand(not operand.is_transposed, tensor, operand)
    taps, inner = ((), operand.columns) if sums_windows else (operand.columns[:-1], operand.columns[-1:])
    if tensor := tma.of_matrix(operand, inner, operand.rows, taps):
        return TmaOperand(True, tensor, None)
    tensor = tma.of_matrix(operand, operand.rows, inner, taps)
    return tensor and TmaOperand(False, tensor, None)


def _result_map(matrix: Matrix, transposed: bool) -> TmaTensor | None:
    along, lines = (matrix.rows, matrix.columns) if transposed else (matrix.columns, matrix.rows)
    return tma.of_result(matrix, along, lines) if matrix.itemsize == 2 and count(along) % 8 == 0 else None


def _packed_epilogue(epilogue: Epilogue) -> tuple[PackedEpilogue, list[TmaTensor]] | None:
    """It takes a bias along rows or columns, and then a residual that lies as the result does."""
    transposed = merged(epilogue.out.columns)[-1][1] != 1
    terms, bias_along = [term for term, _ in epilogue.terms], ""
    if terms and not any(step for _, step in terms[0].rows):
        bias_along = "columns"
    elif terms and not any(step for _, step in terms[0].columns):
        bias_along = "rows"
    residuals = terms[bool(bias_along) :]
    maps = [tensor for matrix in (epilogue.out, *residuals) if (tensor := _result_map(matrix, transposed))]
    by_tma, residual_dtype = len(maps) == 1 + len(residuals) <= 2, residuals[0].origin.dtype.name if residuals else ""
    in_rows = (
        not residuals and epilogue.out.itemsize == 2 and merged(epilogue.out.columns) == ((epilogue.out.shape[2], 1),)
    )
    return (
        (PackedEpilogue(name_of(epilogue.out.origin.dtype), transposed, 64, bias_along, residual_dtype, by_tma), maps)
        if by_tma or in_rows
        else None
    )


@dataclass(frozen=True)
class WgmmaGemm:
    """A GEMM whose operands TMA can load."""

    gemm: Gemm
    sides: tuple[TmaOperand, TmaOperand]
    inner_k: int  # a step never crosses the end of this axis

    @classmethod
    def of(cls, gemm: Gemm) -> "WgmmaGemm | None":
        sums_windows = any(isinstance(operand, Patches) and operand.is_transposed for operand in gemm.operands)
        left, right = (_tma_operand(operand, sums_windows) for operand in gemm.operands)
        if not (left and right) or (gemm.tf32 and not (left.k_major and right.k_major)):
            return None
        matrix = gemm.left if isinstance(gemm.left, Matrix) else gemm.right
        assert isinstance(matrix, Matrix)
        return cls(gemm, (left, right), gemm.shape[3] if sums_windows else matrix.columns[-1][0])

    @cached_property
    def cuts(self) -> bool:
        """Whether the right operand has been cut for bf16x6."""
        return self.gemm.right.itemsize < self.gemm.left.itemsize

    @property
    def is_exact(self) -> bool:
        """Whether wgmma cannot multiply it: complex numbers, float64, or float32 that is neither rounded nor cut."""
        return self.gemm.right.itemsize > 2 and not self.gemm.tf32

    @property
    def prefers_copies(self) -> bool:
        """To spread a hot spot in the L2 cache, or for FMAs, whose K-major values conflict in register banks."""
        is_large = not self.gemm.has_patches and min(self.gemm.shape[1:3]) >= _WORTH_COPIES
        is_slow = self.is_exact and self.gemm.dtype.itemsize == 4 and any(side.k_major for side in self.sides)
        return (is_large and is_slow) or (self.has_hot_spot and max(self.gemm.shape[1:3]) >= _WORTH_COPIES)

    @cached_property
    def has_hot_spot(self) -> bool:
        """Whether all blocks load one operand whose rows, one for each K, are shorter than a cache line."""
        pitches = (side.tensor.map.strides[0] for side in self.sides if not (side.k_major or side.patches))
        return self.shape[0] == 1 and any(pitch < LINE_BYTES for pitch in pitches)

    @property
    def transposes_result(self) -> bool:
        out = self.gemm.epilogue.out
        return self.cuts and merged(out.columns)[-1][1] != 1 and merged(out.rows)[-1][1] == 1

    @cached_property
    def packed_epilogue(self) -> tuple[PackedEpilogue, list[TmaTensor]] | None:
        return None if self.cuts or self.is_exact else _packed_epilogue(self.gemm.epilogue)

    @cached_property
    def channel_pitches(self) -> tuple[int, ...]:
        """The GEMM's, rounded up to whole boxes."""
        return tuple(round_up(channels, 16) for channels in self.gemm.channel_pitches)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """The batch, rows and columns that are computed."""
        extents = (
            side.patches.window.taps * pitch if side.patches and pitch else operand.shape[1]
            for side, pitch, operand in zip(self.sides, self.channel_pitches, self.gemm.operands, strict=True)
        )
        return self.gemm.left.shape[0], *extents

    @cached_property
    def outer_k(self) -> int:
        return self.gemm.shape[3] // self.inner_k

    def steps(self, tile: Tile) -> int:
        return self.outer_k * ceil_div(self.inner_k, tile.k)

    def _tile_counts(self, tile: Tile) -> tuple[int, int]:
        """Down and across one matrix."""
        return ceil_div(self.shape[1], tile.m), ceil_div(self.shape[2], tile.n)

    def _tile_ks(self) -> list[int]:
        """The deepest step, and shallower ones that waste less. A step must not reach into the next group."""
        spans = (128,) if self.gemm.is_complex else (128, 64) if self.cuts or self.is_exact else (128, 64, 32)
        ks = [span // self.gemm.dtype.itemsize for span in spans]
        ks = ks[self.cuts and self.gemm.shape[3] < _SHORT_SUM :]
        for patches in (side.patches for side in self.sides if side.patches and side.k_major):
            if patches.image.shape[0] > 1:
                room = patches.image.element_strides[0] if patches.has_zero_padding else self.inner_k
                ks = [k for k in ks if round_up(self.inner_k, k) <= room]
        covered = [round_up(self.inner_k, k) for k in ks]
        return [k for i, k in enumerate(ks) if i == 0 or covered[i] < 0.85 * min(covered[:i])]

    def _box_width(self, which: int, extent: int) -> int:
        """Of an M- or N-major operand."""
        if name_of(self.gemm.dtype) == "complex64":
            return extent  # a warp's rows could straddle narrower boxes
        itemsize = self.gemm.operands[which].itemsize
        widest = 256 if self.is_exact and itemsize == 4 else 128 // itemsize  # FMAs need no swizzle
        return math.gcd(widest, extent, self.channel_pitches[which])

    def smem_layout(self, which: int, tile: Tile) -> SmemLayout:
        side, extent, itemsize = self.sides[which], (tile.m, tile.n)[which], self.gemm.operands[which].itemsize
        width = tile.k if side.k_major else self._box_width(which, extent)
        rank = len(side.patches.window.axes) if side.patches else 0
        pieces = PIECES if which and self.cuts else 1
        size = pieces * extent * tile.k * itemsize
        return SmemLayout(side.k_major, rank, extent, width, width * itemsize, size, pieces, 1 + self.gemm.is_complex)

    def tiles(self) -> list[Tile]:
        if self.cuts:
            return [Tile("wgmma", m, n, k, 64, n, cuts=True) for k in self._tile_ks() for m, n in _BF16X6_SHAPES]
        if self.is_exact:
            loop = "mma" if self.gemm.accumulator_type == "float64" else "fma"
            return [
                Tile(loop, m, n, k, rows, columns, by_tma=True, is_complex=self.gemm.is_complex)
                for k in self._tile_ks()
                for m, n, rows, columns in _EXACT_SHAPES[self.gemm.dtype.name]
            ]
        found = []
        for k in self._tile_ks():
            for tile, paired in _wgmma_tiles(k):
                found += [tile, paired] if self._may_pair(tile) else [tile]
        return found

    def _may_pair(self, tile: Tile) -> bool:
        """Each block of a cluster loads half of the right operand's tile."""
        if tile.n < 128 or self.shape[1] <= tile.m:
            return False
        return self.sides[1].k_major or tile.n // self._box_width(1, tile.n) % 2 == 0

    def packed(self, tile: Tile) -> PackedEpilogue | None:
        if not self.packed_epilogue:
            return None
        packed, width = self.packed_epilogue[0], 32 if tile.n % 64 else 64
        if not packed.by_tma:
            return packed._replace(width=next(size for size in (128, 96, 64, 32) if tile.n % size == 0))
        stage_bytes = (tile.m + tile.n) * tile.k * self.gemm.dtype.itemsize
        return None if packed.residual_dtype and 2 * tile.m * width > stage_bytes else packed._replace(width=width)

    def _ring_bytes(self, gpu: Gpu, tile: Tile, resident: int) -> int:
        resident_bytes = self.smem_layout(resident, tile).bytes * self.steps(tile)
        return gpu.shared_bytes - STAGING_OFFSET - max(2, warpgroups_of(tile)) * STAGING_BYTES - resident_bytes

    def stages_beside(self, gpu: Gpu, tile: Tile, resident: int) -> int:
        """How many loads of the other operand can be under way while one is resident."""
        return min(MAX_STAGES, self._ring_bytes(gpu, tile, resident) // self.smem_layout(1 - resident, tile).bytes)

    def resident_side(self, gpu: Gpu, tile: Tile, splits: int) -> int | None:
        """The operand, if any, whose tile is the same for all of a block's work, and can stay in shared memory."""
        counts = self._tile_counts(tile)
        if splits > 1 or tile.cluster > 1 or self.shape[0] * counts[0] * counts[1] <= gpu.multiprocessors:
            return None
        packed = self.packed(tile)
        for side in sorted((1, 0), key=counts.__getitem__):
            operand, other = self.gemm.operands[side], self.smem_layout(1 - side, tile).bytes
            if (
                isinstance(operand, Matrix)
                and not any(step for size, step in operand.batch[: len(self.gemm.epilogue.out.batch)] if size > 1)
                and gpu.multiprocessors % counts[side] <= gpu.multiprocessors // 32
                and self._ring_bytes(gpu, tile, side) >= max(4 * other, _LEAST_RING_BYTES)
                and not (packed and packed.residual_dtype and 2 * tile.m * packed.width > other)
            ):
                return side
        return None

    @property
    def _spans(self) -> tuple[Span, ...]:
        """What to prefetch. Where all sides are long, prefetches of whole rows only delay the first TMA loads."""
        return tuple(span._replace(lines=0) if self._is_long else span for span in self.gemm.spans)

    @property
    def _is_long(self) -> bool:
        gemm = self.gemm
        return not gemm.has_patches and gemm.dtype.itemsize == 2 and min(gemm.shape[1:]) >= _LONG_SIDE

    def launch(self, program: Program, tile: Tile, splits: int) -> None:
        gemm, gpu, epilogue, packed = self.gemm, program.gpu, self.gemm.epilogue, self.packed(tile)
        if self.transposes_result:
            epilogue = epilogue.changed(Matrix.transposed)
        elif gemm.is_complex:
            epilogue = epilogue.changed(Matrix.interleaved)
        warpgroups, accumulator_type = warpgroups_of(tile), gemm.accumulator_type
        vector = 1 if packed else 2 if gemm.is_complex else epilogue.vector()
        epilogue_config = epilogue.config(accumulator_type, vector)
        left, right = self.smem_layout(0, tile), self.smem_layout(1, tile)
        sharing = warpgroups, tile.warp_m // 64, tile.pingpong, tile.cluster
        ways = epilogue_config, packed, self.outer_k > 1, self.transposes_result
        warp_tile = (tile.warp_m, tile.warp_n) if tile.by_tma else ()
        conjugates = tuple(operand.origin.is_conjugated for operand in gemm.operands)
        config = WgmmaConfig(gemm.dtype.name, left, right, tile.k, *sharing, *ways, warp_tile, conjugates)
        resident, steps = self.resident_side(gpu, tile, splits), self.steps(tile)
        # Tiles that share the resident operand's part must be a whole grid apart.
        counts = self._tile_counts(tile)
        height, period = (0, tile.cluster) if resident is None else (1 if resident else counts[0], counts[resident])
        order = schedule(self.shape, tile, steps, splits, gpu.multiprocessors, height)
        blocks = min(order.items * tile.cluster, gpu.multiprocessors // period * period)

        sizes = left.bytes, right.bytes
        resident_bytes = 0 if resident is None else sizes[resident]
        ring_offset, stage_bytes = config.resident_offset + steps * resident_bytes, sum(sizes) - resident_bytes
        needed = ceil_div(order.items * tile.cluster, blocks) * (order.split_steps + config.residual_steps) + 1
        stages = min(MAX_STAGES, needed, (gpu.shared_bytes - ring_offset) // stage_bytes)
        assert stages >= max(config.residual_steps, 2)
        in_bytes = [(ring_offset, stage_bytes, 0), (ring_offset + stage_bytes - right.bytes, stage_bytes, 0)]
        if resident is not None:
            in_bytes[resident] = config.resident_offset, 0, resident_bytes
        places = tuple(SmemPlace._make(n // 16 for n in place) for place in in_bytes)

        maps, found = self._maps(tile, config)
        inner_steps = fast_divmod(ceil_div(self.inner_k, tile.k))
        pipeline = PipelineParams(
            tuple(found[:2]), found[2], found[3], inner_steps, stages, ring_offset, stage_bytes, places
        )
        kernel = Kernel(gemm_warpgroups, config, 128 * (warpgroups + 1), 1, tile.cluster)
        arguments = order, pipeline, epilogue.params(accumulator_type), self._spans
        # Behind another library's kernel, an early start costs 0.3 us, and these have no prefetch to make up for it.
        starts_early, size = bool(program.launches) or not self._is_long, ring_offset + stages * stage_bytes
        program.launch(kernel, blocks, *arguments, shared_bytes=size, tensor_maps=maps, starts_early=starts_early)

    def _maps(self, tile: Tile, config: WgmmaConfig) -> tuple[tuple[TensorMap, ...], list[TmaCoords]]:
        """Of the operands, the result and the residual."""
        maps, found, packed = [], [], config.packed
        for side, layout, pitch, cluster_size in zip(
            self.sides, (config.left, config.right), self.channel_pitches, (1, tile.cluster), strict=True
        ):
            lines = layout.extent // cluster_size if side.k_major else tile.k
            described = side.tensor.in_boxes_of(layout.width, lines)
            if described.address.dtype == "float32" and not self.gemm.tf32:  # which TMA would round to tf32
                described = described._replace(address=described.address._replace(dtype="int32"))
            maps.append(described)
            found.append(side.tensor.coords._replace(channels=fast_divmod(pitch or 1)))
        if self.packed_epilogue and packed and packed.by_tma:
            box = (64, packed.width) if packed.transposed else (packed.width, 64)
            maps += [tensor.in_boxes_of(*box) for tensor in self.packed_epilogue[1]]
            found += [tensor.coords for tensor in self.packed_epilogue[1]]
        return tuple(maps), found + [TmaCoords()] * (4 - len(found))
