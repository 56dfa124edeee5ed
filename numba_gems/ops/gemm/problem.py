"""A product, the ways to compute it, and the order of its tiles."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from numba_gems.core.dtypes import compute_type
from numba_gems.core.matrix import Matrix, Operand, Patches, merged_alike
from numba_gems.core.params import FastDivmod, Span, ceil_div, fast_divmod

from .epilogue import Epilogue

BATCH, ROWS, COLUMNS, DEPTH = range(4)


@dataclass(frozen=True)
class Gemm:
    """`left @ right.T` for each matrix of a batch. An index has the same axes wherever it appears."""

    left: Operand
    right: Operand
    epilogue: Epilogue
    dtype: np.dtype  # in which the factors are multiplied
    tf32: bool
    names: tuple[str, str]

    @property
    def factors(self) -> tuple[Operand, Operand]:
        return self.left, self.right

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return *self.epilogue.out.shape, self.left.shape[2]

    @property
    def accumulator_type(self) -> str:
        return compute_type(self.dtype.name)

    @property
    def longest_sum(self) -> int:
        """The depth that one accumulator may take without compensation. Less precise factors hide more of its error."""
        return (
            2**30 if self.accumulator_type == "float64" else 2**16 if self.tf32 or self.dtype.itemsize == 2 else 2**14
        )

    @property
    def has_patches(self) -> bool:
        return any(isinstance(factor, Patches) for factor in self.factors)

    @property
    def spans(self) -> tuple[Span, ...]:
        return tuple(factor.array.span for factor in self.factors)

    def swapped(self) -> "Gemm":
        epilogue = self.epilogue.changed(Matrix.transposed)
        return Gemm(self.right, self.left, epilogue, self.dtype, self.tf32, (self.names[1], self.names[0]))

    def with_merged_depth(self) -> "Gemm":
        if not (isinstance(self.left, Matrix) and isinstance(self.right, Matrix)):
            return self
        left, right = merged_alike(self.left.columns, self.right.columns)
        return replace(self, left=replace(self.left, columns=left), right=replace(self.right, columns=right))

    def sliced(self, index: int, *part: int) -> "Gemm":
        """`part` is an axis of that index, a start and a size."""
        left = self.left if index == COLUMNS else self.left.sliced(min(index, 2), *part)
        right = self.right if index == ROWS else self.right.sliced(max(index - 1, 0), *part)
        epilogue = self.epilogue if index == DEPTH else self.epilogue.changed(lambda m: m.sliced(index, *part))
        return replace(self, left=left, right=right, epilogue=epilogue)


class Tile(NamedTuple):
    """What one block computes at a time, and how its warps share that."""

    loop: str  # "fma", "mma" or "wgmma"
    rows: int
    columns: int
    depth: int
    warp_rows: int  # for wgmma, those of a team of four warps
    warp_columns: int
    alternates: bool = False  # two teams take whole tiles in turn
    cluster: int = 1  # blocks that share their loads of the right factor

    def __str__(self) -> str:
        described = f"{self.loop} {self.rows}x{self.columns}x{self.depth} in {self.warp_rows}x{self.warp_columns}"
        return described + " alternating" * self.alternates + " paired" * (self.cluster > 1)


@dataclass(frozen=True)
class GemmConfig:
    """Its `str` names it in the tuning file."""

    tile: Tile
    swapped: bool  # computes the transposed product
    copies: tuple[str, str]  # see `operands`
    parts: int  # into which the sums are split
    unfolds: bool = False  # stores the patches first
    by_planes: bool = False  # see `im2col`

    @property
    def loop(self) -> str:
        return self.tile.loop

    @property
    def kind(self) -> tuple[object, ...]:
        tile = self.tile
        return self.loop, self.swapped, self.by_planes, self.copies, self.parts > 1, tile.alternates, tile.cluster

    def __str__(self) -> str:
        copies = "".join(
            f", {side} by {kind}" for side, kind in zip(("left", "right"), self.copies, strict=True) if kind
        )
        ways = ", by planes" * self.by_planes + ", swapped" * self.swapped
        return f"{self.tile}{ways}{copies}" + f", {self.parts} parts" * (self.parts > 1)


class Schedule(NamedTuple):
    """See `kernels.gemm.schedule`. Part `p` of matrix `b` goes to the result's matrix `p * batches + b`."""

    items: int
    tiles: FastDivmod
    band_tiles: FastDivmod
    height: FastDivmod
    last_height: FastDivmod
    batches: FastDivmod
    last_band: int
    part_steps: int
    steps: int


def schedule(shape: tuple[int, ...], tile: Tile, steps: int, parts: int, resident: int, height: int = 0) -> Schedule:
    """Without a `height`, a band is as high as makes the tiles of `resident` blocks a square."""
    batches, down, across = shape[0], ceil_div(shape[1], tile.rows * tile.cluster), ceil_div(shape[2], tile.columns)
    height = height or min(down, max(1, round(math.sqrt(resident * tile.columns / tile.rows) / tile.cluster)))
    last_band = (down - 1) // height
    counts = down * across, height * across, height, down - last_band * height, batches
    tiles, band_tiles, *heights, by_batches = map(fast_divmod, counts)
    items = parts * batches * down * across
    return Schedule(
        items, tiles, band_tiles, heights[0], heights[1], by_batches, last_band, ceil_div(steps, parts), steps
    )
