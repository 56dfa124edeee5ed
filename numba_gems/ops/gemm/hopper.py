"""Plans the wgmma loop."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from numba_gems.core.gpu import Gpu
from numba_gems.core.matrix import Matrix, Operand, Patches, count, merged
from numba_gems.core.params import TensorMap, ceil_div, fast_divmod, round_up
from numba_gems.core.program import ByName, Kernel, Program

from . import boxes
from .boxes import Boxes, Mapped
from .epilogue import Epilogue
from .hopper_layout import MAX_STAGES, STAGING_BYTES, STAGING_PLACE, Boxing, Packing, Place, Sources, Warpgroups
from .problem import Gemm, Tile, schedule

_LEAST_RING_BYTES = 65536  # in flight, to hide the memory's latency

# Rows and columns, a team's rows, and whether the teams alternate.
_SHAPES = [
    *((128, columns, 64, False) for columns in (256, 192, 128, 96, 64, 32)),
    *((256, columns, 128, False) for columns in (128, 96, 64)),
    *((64, columns, 64, False) for columns in (128, 64, 32)),
    *((64, columns, 64, True) for columns in (256, 192, 128)),
    *((128, columns, 128, True) for columns in (128, 64)),
]


class Side(NamedTuple):
    along_depth: bool
    mapped: Mapped
    patches: Patches | None


def _side(factor: Operand, sums_windows: bool) -> Side | None:
    if isinstance(factor, Patches):
        mapped = boxes.of_patches(factor)
        return mapped and Side(not factor.is_transposed, mapped, factor)
    taps, inner = ((), factor.columns) if sums_windows else (factor.columns[:-1], factor.columns[-1:])
    if mapped := boxes.of_matrix(factor, inner, factor.rows, taps):
        return Side(True, mapped, None)
    mapped = boxes.of_matrix(factor, factor.rows, inner, taps)
    return mapped and Side(False, mapped, None)


def _result_map(matrix: Matrix, transposed: bool) -> Mapped | None:
    along, lines = (matrix.rows, matrix.columns) if transposed else (matrix.columns, matrix.rows)
    return boxes.of_matrix(matrix, along, lines) if matrix.itemsize == 2 and count(along) % 8 == 0 else None


def _packed_way_out(epilogue: Epilogue) -> tuple[Packing, list[Mapped]] | None:
    """It takes a bias along rows or columns, and then a residual that lies as the result does."""
    transposed = merged(epilogue.out.columns)[-1][1] != 1
    terms, bias_along = [term for term, _ in epilogue.terms], ""
    if terms and not any(step for _, step in terms[0].rows):
        bias_along = "columns"
    elif terms and not any(step for _, step in terms[0].columns):
        bias_along = "rows"
    residuals = terms[bool(bias_along) :]
    maps = [mapped for matrix in (epilogue.out, *residuals) if (mapped := _result_map(matrix, transposed))]
    in_boxes, residual_dtype = len(maps) == 1 + len(residuals) <= 2, residuals[0].origin.dtype.name if residuals else ""
    in_rows = (
        not residuals and epilogue.out.itemsize == 2 and merged(epilogue.out.columns) == ((epilogue.out.shape[2], 1),)
    )
    return (
        (Packing(epilogue.out.origin.dtype.name, transposed, 64, bias_along, residual_dtype, in_boxes), maps)
        if in_boxes or in_rows
        else None
    )


@dataclass(frozen=True)
class Loop:
    """A product whose factors the copy engine can load."""

    product: Gemm
    sides: tuple[Side, Side]
    inner_depth: int  # a step never crosses the end of this axis

    @classmethod
    def of(cls, product: Gemm) -> "Loop | None":
        sums_windows = any(isinstance(factor, Patches) and factor.is_transposed for factor in product.factors)
        left, right = (_side(factor, sums_windows) for factor in product.factors)
        if not (left and right) or (product.tf32 and not (left.along_depth and right.along_depth)):
            return None
        matrix = product.left if isinstance(product.left, Matrix) else product.right
        assert isinstance(matrix, Matrix)
        return cls(product, (left, right), product.shape[3] if sums_windows else matrix.columns[-1][0])

    @cached_property
    def way_out(self) -> tuple[Packing, list[Mapped]] | None:
        return _packed_way_out(self.product.epilogue)

    @cached_property
    def channel_pitches(self) -> tuple[int, ...]:
        """Where a factor's rows are taps and channels, the channels are rounded up to whole boxes. Else 0."""
        return tuple(
            round_up(side.patches.image.shape[-1], 16) if side.patches and not side.along_depth else 0
            for side in self.sides
        )

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """The batch, rows and columns that are computed."""
        extents = (
            side.patches.window.taps * pitch if side.patches and pitch else factor.shape[1]
            for side, pitch, factor in zip(self.sides, self.channel_pitches, self.product.factors, strict=True)
        )
        return self.product.left.shape[0], *extents

    @property
    def is_padded(self) -> bool:
        return self.shape != self.product.shape[:3]

    @cached_property
    def outer_depth(self) -> int:
        return self.product.shape[3] // self.inner_depth

    def steps(self, tile: Tile) -> int:
        return self.outer_depth * ceil_div(self.inner_depth, tile.depth)

    def _tile_counts(self, tile: Tile) -> tuple[int, int]:
        """Down and across one matrix."""
        return ceil_div(self.shape[1], tile.rows), ceil_div(self.shape[2], tile.columns)

    def _depths(self) -> list[int]:
        """The deepest step, and shallower ones that waste less. A step must not reach into the next group."""
        depths = [span // self.product.dtype.itemsize for span in (128, 64, 32)]
        for patches in (side.patches for side in self.sides if side.patches and side.along_depth):
            if patches.image.shape[0] > 1:
                room = patches.image.element_strides[0] if patches.has_zero_padding else self.inner_depth
                depths = [depth for depth in depths if round_up(self.inner_depth, depth) <= room]
        covered = [round_up(self.inner_depth, depth) for depth in depths]
        return [depth for i, depth in enumerate(depths) if i == 0 or covered[i] < 0.85 * min(covered[:i])]

    def boxing(self, which: int, tile: Tile) -> Boxing:
        side, extent, itemsize = self.sides[which], (tile.rows, tile.columns)[which], self.product.dtype.itemsize
        width = tile.depth
        if not side.along_depth:
            width = next(n for n in (64, 32, 16) if extent % n == 0 and self.channel_pitches[which] % n == 0)
        rank = len(side.patches.window.axes) if side.patches else 0
        return Boxing(side.along_depth, rank, extent, width, width * itemsize, extent * tile.depth * itemsize)

    def tiles(self) -> list[Tile]:
        found = []
        for depth in self._depths():
            for rows, columns, team_rows, alternates in _SHAPES:
                found.append(tile := Tile("wgmma", rows, columns, depth, team_rows, columns, alternates))
                right = self.boxing(1, tile)
                if columns >= 128 and self.shape[1] > rows and (right.along_depth or columns // right.width % 2 == 0):
                    found.append(tile._replace(cluster=2))
        return found

    def packing(self, tile: Tile) -> Packing | None:
        if not self.way_out:
            return None
        packing, width = self.way_out[0], 32 if tile.columns % 64 else 64
        if not packing.in_boxes:
            return packing._replace(width=next(n for n in (128, 96, 64, 32) if tile.columns % n == 0))
        stage_bytes = (tile.rows + tile.columns) * tile.depth * self.product.dtype.itemsize
        return None if packing.residual_dtype and 2 * tile.rows * width > stage_bytes else packing._replace(width=width)

    def _ring_bytes(self, gpu: Gpu, tile: Tile, kept: int) -> int:
        return gpu.shared_bytes - STAGING_PLACE - 2 * STAGING_BYTES - self.boxing(kept, tile).bytes * self.steps(tile)

    def stages_beside(self, gpu: Gpu, tile: Tile, kept: int) -> int:
        """How many loads of the other factor can be under way while one is kept."""
        return min(MAX_STAGES, self._ring_bytes(gpu, tile, kept) // self.boxing(1 - kept, tile).bytes)

    def kept_side(self, gpu: Gpu, tile: Tile, parts: int) -> int | None:
        """The factor, if any, of which all a block's tiles can need the same part, so that it is loaded only once."""
        counts = self._tile_counts(tile)
        if parts > 1 or tile.cluster > 1 or self.shape[0] * counts[0] * counts[1] <= gpu.multiprocessors:
            return None
        packing = self.packing(tile)
        for side in sorted((1, 0), key=counts.__getitem__):
            factor, other = self.product.factors[side], self.boxing(1 - side, tile).bytes
            if (
                isinstance(factor, Matrix)
                and not any(step for size, step in factor.batch if size > 1)
                and gpu.multiprocessors % counts[side] <= gpu.multiprocessors // 32
                and self._ring_bytes(gpu, tile, side) >= max(4 * other, _LEAST_RING_BYTES)
                and not (packing and packing.residual_dtype and 2 * tile.rows * packing.width > other)
            ):
                return side
        return None

    def launch(self, program: Program, tile: Tile, parts: int) -> None:
        product, gpu, epilogue, packing = self.product, program.gpu, self.product.epilogue, self.packing(tile)
        teams = 2 if tile.alternates else tile.rows // tile.warp_rows
        ending = epilogue.config("float32", 1 if packing else epilogue.vector())
        left, right = self.boxing(0, tile), self.boxing(1, tile)
        sharing = teams, tile.warp_rows // 64, tile.alternates, tile.cluster
        config = Warpgroups(
            product.dtype.name, left, right, tile.depth, *sharing, ending, packing, self.outer_depth > 1
        )
        kept, steps = self.kept_side(gpu, tile, parts), self.steps(tile)
        # Tiles that share the kept factor's part must be a whole grid apart.
        counts = self._tile_counts(tile)
        height, period = (0, tile.cluster) if kept is None else (1 if kept else counts[0], counts[kept])
        order = schedule(self.shape, tile, steps, parts, gpu.multiprocessors, height)
        blocks = min(order.items * tile.cluster, gpu.multiprocessors // period * period)

        sizes = left.bytes, right.bytes
        kept_bytes = 0 if kept is None else sizes[kept]
        ring_place, stage_bytes = config.kept_place + steps * kept_bytes, sum(sizes) - kept_bytes
        needed = ceil_div(order.items * tile.cluster, blocks) * (order.part_steps + config.residual_steps) + 1
        stages = min(MAX_STAGES, needed, (gpu.shared_bytes - ring_place) // stage_bytes)
        assert stages >= max(config.residual_steps, 2)
        in_bytes = [(ring_place, stage_bytes, 0), (ring_place + stage_bytes - right.bytes, stage_bytes, 0)]
        if kept is not None:
            in_bytes[kept] = config.kept_place, 0, kept_bytes
        places = tuple(Place._make(n // 16 for n in place) for place in in_bytes)

        maps, found = self._maps(tile, config)
        inner_steps = fast_divmod(ceil_div(self.inner_depth, tile.depth))
        sources = Sources(tuple(found[:2]), found[2], found[3], inner_steps, stages, ring_place, stage_bytes, places)
        kernel = Kernel(ByName("gemm.kernels.hopper", "gemm_warpgroups"), config, 128 * (teams + 1), 1, tile.cluster)
        arguments = order, sources, epilogue.params("float32"), product.spans
        program.launch(kernel, blocks, *arguments, shared_bytes=ring_place + stages * stage_bytes, tensor_maps=maps)

    def _maps(self, tile: Tile, config: Warpgroups) -> tuple[tuple[TensorMap, ...], list[Boxes]]:
        """Of the factors, the result and the residual."""
        maps, found, packing = [], [], config.packing
        for side, boxing, pitch, sharers in zip(
            self.sides, (config.left, config.right), self.channel_pitches, (1, tile.cluster), strict=True
        ):
            lines = boxing.extent // sharers if side.along_depth else tile.depth
            maps.append(side.mapped.in_boxes_of(boxing.width, lines))
            found.append(side.mapped.boxes._replace(channels=fast_divmod(pitch or 1)))
        if self.way_out and packing and packing.in_boxes:
            box = (64, packing.width) if packing.transposed else (packing.width, 64)
            maps += [mapped.in_boxes_of(*box) for mapped in self.way_out[1]]
            found += [mapped.boxes for mapped in self.way_out[1]]
        return tuple(maps), found + [Boxes()] * (4 - len(found))


def has_partials(loop: Loop | None, parts: int) -> bool:
    """Whether a second kernel makes the result, which a padded loop needs even for one part."""
    return parts > 1 or (loop is not None and loop.is_padded)
