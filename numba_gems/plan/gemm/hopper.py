"""Plans the wgmma loop."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ..arguments import Divisor, ceil_div, divisor, round_up
from ..epilogue import Ending, Epilogue
from ..matrix import Factor, Matrix, Patches, count, merged
from ..program import Kernel, Program
from . import boxes
from .boxes import Boxes, Mapped
from .problem import Product, Tile, schedule

# Shared memory holds the barriers, each team's bias, each team's staging memory, and then the ring of stages.
MAX_STAGES, BIAS_PLACE, STAGING_PLACE, STAGING_BYTES = 16, 1024, 3072, 16384
OUT_MAP, RESIDUAL_MAP = 2, 3

# Rows and columns, a team's rows, and whether the teams alternate.
_SHAPES = [
    *((128, columns, 64, False) for columns in (256, 192, 128, 96, 64, 32)),
    *((256, columns, 128, False) for columns in (128, 96, 64)),
    *((64, columns, 64, False) for columns in (128, 64, 32)),
    *((64, columns, 64, True) for columns in (256, 192, 128)),
    *((128, columns, 128, True) for columns in (128, 64)),
]


class Boxing(NamedTuple):
    """How a factor's tile lies in shared memory: in boxes whose rows are `width` elements, or `span` bytes, long."""

    along_depth: bool
    rank: int  # of an image's window; 0 for a matrix
    extent: int
    width: int
    span: int
    bytes: int


class Packing(NamedTuple):
    """The epilogues for 16-bit results, which store `width` columns at a time."""

    dtype: str
    transposed: bool
    width: int
    bias_along: str
    residual_dtype: str
    in_boxes: bool  # through the copy engine


class Sources(NamedTuple):
    left: Boxes
    right: Boxes
    out: Boxes
    residual: Boxes
    inner_steps: Divisor
    stages: int


class Warpgroups(NamedTuple):
    dtype: str
    left: Boxing
    right: Boxing
    depth: int
    teams: int
    slabs: int  # of 64 rows, for each team
    alternates: bool
    cluster: int
    ending: Ending
    packing: Packing | None
    has_outer_depth: bool

    @property
    def residual_steps(self) -> int:
        return self.right.extent // self.packing.width if self.packing and self.packing.residual_dtype else 0

    @property
    def maps(self) -> int:
        return 2 + bool(self.packing and self.packing.in_boxes) + bool(self.residual_steps)

    @property
    def ring_place(self) -> int:
        return STAGING_PLACE + self.teams * STAGING_BYTES

    @property
    def stage_bytes(self) -> int:
        return self.left.bytes + self.right.bytes


class Side(NamedTuple):
    along_depth: bool
    mapped: Mapped
    patches: Patches | None


def _side(factor: Factor, sums_windows: bool) -> Side | None:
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

    product: Product
    sides: tuple[Side, Side]
    inner_depth: int  # a step never crosses the end of this axis

    @classmethod
    def of(cls, product: Product) -> "Loop | None":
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

    @cached_property
    def outer_depth(self) -> int:
        return self.product.shape[3] // self.inner_depth

    def steps(self, tile: Tile) -> int:
        return self.outer_depth * ceil_div(self.inner_depth, tile.depth)

    def _depths(self) -> list[int]:
        """The deepest step, and shallower ones that waste less. A step must not reach into the next group."""
        depths = [span // self.product.dtype.itemsize for span in (128, 64, 32)]
        for patches in (side.patches for side in self.sides if side.patches and side.along_depth):
            if patches.image.shape[0] > 1:
                room = patches.image.steps[0] if patches.has_zero_padding else self.inner_depth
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
        if not (packing.transposed or packing.residual_dtype or (packing.in_boxes and width == 64)):
            return packing._replace(in_boxes=False, width=next(n for n in (128, 96, 64, 32) if tile.columns % n == 0))
        stage_bytes = (tile.rows + tile.columns) * tile.depth * self.product.dtype.itemsize
        if (width == 32 and not packing.transposed) or (packing.residual_dtype and 2 * tile.rows * width > stage_bytes):
            return None
        return packing._replace(width=width)

    def launch(self, program: Program, tile: Tile, parts: int) -> None:
        product, gpu, epilogue, packing = self.product, program.gpu, self.product.epilogue, self.packing(tile)
        teams = 2 if tile.alternates else tile.rows // tile.warp_rows
        ending = epilogue.ending("float32", 1 if packing else epilogue.vector())
        left, right = self.boxing(0, tile), self.boxing(1, tile)
        sharing = teams, tile.warp_rows // 64, tile.alternates, tile.cluster
        config = Warpgroups(
            product.dtype.name, left, right, tile.depth, *sharing, ending, packing, self.outer_depth > 1
        )
        order = schedule(self.shape, tile, self.steps(tile), parts, gpu.multiprocessors)
        clusters = min(order.items, gpu.multiprocessors // tile.cluster)
        needed = ceil_div(order.items, clusters) * (order.part_steps + config.residual_steps) + 1
        stages = min(MAX_STAGES, needed, (gpu.shared_bytes - config.ring_place) // config.stage_bytes)

        assert stages >= max(config.residual_steps, 2)

        maps, found = [], []
        for side, boxing, pitch, sharers in zip(
            self.sides, (left, right), self.channel_pitches, (1, tile.cluster), strict=True
        ):
            maps.append(
                side.mapped.in_boxes_of(boxing.width, boxing.extent // sharers if side.along_depth else tile.depth)
            )
            found.append(side.mapped.boxes._replace(channels=divisor(pitch or 1)))
        for mapped in self.way_out[1] if self.way_out and packing and packing.in_boxes else ():
            maps.append(mapped.in_boxes_of(64, packing.width if packing else 0))
            found.append(mapped.boxes)
        found += [Boxes()] * (4 - len(found))
        sources = Sources(
            found[0], found[1], found[2], found[3], divisor(ceil_div(self.inner_depth, tile.depth)), stages
        )
        kernel = Kernel("gemm.hopper", "gemm_warpgroups", config, 128 * (teams + 1), 1, tile.cluster)
        shared_bytes = config.ring_place + stages * config.stage_bytes
        arguments = order, sources, epilogue.output("float32")
        program.launch(kernel, clusters * tile.cluster, *arguments, shared_bytes=shared_bytes, tensor_maps=tuple(maps))
