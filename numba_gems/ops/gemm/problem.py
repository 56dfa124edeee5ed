"""A GEMM, the ways to compute it, and the order of its tiles."""

import enum
import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from numba_gems.core.dtypes import COMPLEX, DTYPES, compute_type, name_of, real_type
from numba_gems.core.matrix import Matrix, Operand, Patches, merged, merged_alike
from numba_gems.core.params import Span, ceil_div, fast_divmod

from .epilogue import Epilogue
from .kernels.scheduler import TileSchedule

BATCH, M, N, K = range(4)


@dataclass(frozen=True)
class Gemm:
    """`left @ right.T` for each matrix of a batch. An index has the same axes wherever it appears."""

    left: Operand
    right: Operand
    epilogue: Epilogue
    dtype: np.dtype  # in which the operands are multiplied
    tf32: bool
    names: tuple[str, str]
    bf16x6: bool = False  # allows it

    @property
    def operands(self) -> tuple[Operand, Operand]:
        return self.left, self.right

    @cached_property
    def shape(self) -> tuple[int, int, int, int]:
        return *self.epilogue.out.shape, self.left.shape[2]

    @property
    def computed_shape(self) -> tuple[int, int, int]:
        """The batch, rows and columns of the product. With channels of zero, it is larger than the result."""
        return self.shape[BATCH], self.left.shape[1], self.right.shape[1]

    @property
    def channel_pitches(self) -> tuple[int, ...]:
        """Where an operand's rows are taps and channels, how many channels it has. Else 0."""
        return tuple(
            each.image.shape[-1] if isinstance(each, Patches) and each.is_transposed else 0 for each in self.operands
        )

    def has_partials(self, computed_shape: tuple[int, ...], splits: int) -> bool:
        """Whether a second kernel makes the result, which a padded product needs even without split-K."""
        return splits > 1 or computed_shape != self.shape[:K]

    @cached_property
    def accumulator_type(self) -> str:
        return compute_type(real_type(name_of(self.dtype)))

    @cached_property
    def is_complex(self) -> bool:
        """Only the loops that TMA feeds take such a GEMM."""
        return name_of(self.dtype) in COMPLEX

    @property
    def sum_dtype(self) -> np.dtype:
        """Of partial sums."""
        return self.dtype if self.is_complex else DTYPES[self.accumulator_type]

    @cached_property
    def longest_sum(self) -> int:
        """The K that one accumulator may take without compensation. Narrower operands hide more of its error."""
        if self.accumulator_type == "float64":
            return 2**30
        return 2**13 if self.is_complex else 2**16 if self.tf32 or self.dtype.itemsize == 2 else 2**14

    @property
    def may_cut(self) -> bool:
        """Whether bf16x6 is allowed and accurate. In a shorter sum, its truncation outweighs float32's roundings."""
        return self.bf16x6 and self.shape[K] >= 32

    @cached_property
    def has_patches(self) -> bool:
        return any(isinstance(operand, Patches) for operand in self.operands)

    @cached_property
    def matrices(self) -> tuple[Matrix, Matrix] | None:
        """The operands, if both are stored and K is one axis of each."""
        left, right = self.operands
        if isinstance(left, Matrix) and isinstance(right, Matrix):
            return (left, right) if len(merged(left.columns)) == len(merged(right.columns)) == 1 else None
        return None

    @property
    def spans(self) -> tuple[Span, ...]:
        return tuple(operand.array.span for operand in self.operands)

    def swapped(self) -> "Gemm":
        epilogue = self.epilogue.changed(Matrix.transposed)
        return replace(self, left=self.right, right=self.left, epilogue=epilogue, names=(self.names[1], self.names[0]))

    def with_merged_depth(self) -> "Gemm":
        if not (isinstance(self.left, Matrix) and isinstance(self.right, Matrix)):
            return self
        left, right = merged_alike(self.left.columns, self.right.columns)
        return replace(self, left=replace(self.left, columns=left), right=replace(self.right, columns=right))

    def sliced(self, index: int, *part: int) -> "Gemm":
        """`part` is an axis of that index, a start and a size."""
        left = self.left if index == N else self.left.sliced(min(index, 2), *part)
        right = self.right if index == M else self.right.sliced(max(index - 1, 0), *part)
        epilogue = self.epilogue if index == K else self.epilogue.changed(lambda m: m.sliced(index, *part))
        return replace(self, left=left, right=right, epilogue=epilogue)


class Feed(enum.Enum):
    """How a main loop gets its operands."""

    GATHER = enum.auto()
    TMA = enum.auto()
    TMA_OF_PIECES = enum.auto()  # the right operand is first cut for bf16x6


class Tile(NamedTuple):
    """What one block computes at a time, and how its warps share that."""

    loop: str  # "fma", "mma" or "wgmma"
    m: int
    n: int
    k: int
    warp_m: int  # for wgmma, a warpgroup's
    warp_n: int
    pingpong: bool = False  # two warpgroups take whole tiles in turn
    cluster: int = 1  # blocks that share their loads of the right operand
    cuts: bool = False  # multiplies float32 as bf16x6
    by_tma: bool = False  # the FMA or mma.sync loop, fed as the wgmma loop is
    is_complex: bool = False  # its sides count complex numbers

    @property
    def uses_tma(self) -> bool:
        return self.by_tma or self.loop == "wgmma"

    def __str__(self) -> str:
        loop = self.loop + " bf16x6" * self.cuts + " complex" * self.is_complex
        described = f"{loop} {self.m}x{self.n}x{self.k} in {self.warp_m}x{self.warp_n}"
        return described + " alternating" * self.pingpong + " paired" * (self.cluster > 1) + " by tma" * self.by_tma


class ThinTile(NamedTuple):
    """What one thread of the thin kernel computes at a time."""

    m: int
    n: int
    chunk: int  # adjacent values of K
    chunks: int
    k_threads: int  # that share the tile
    k_major: bool  # whether those are adjacent threads

    @property
    def loop(self) -> str:
        return "thin"

    def __str__(self) -> str:
        shared = f" over {self.k_threads}{' adjacent' * self.k_major} threads" * (self.k_threads > 1)
        return f"thin {self.m}x{self.n}x{self.chunk} times {self.chunks}{shared}"


class SmallTile(NamedTuple):
    """What one thread of the small-matrix kernel computes, or with mma.sync one warp, and a block's share."""

    uses_mma: bool
    m: int
    n: int
    matrices: int
    rows: int

    @property
    def loop(self) -> str:
        return "small"

    def __str__(self) -> str:
        return f"small {'mma' if self.uses_mma else 'fma'} {self.m}x{self.n} of {self.matrices}x{self.rows} rows"


class SkinnyTile(NamedTuple):
    """What one warp of the skinny kernel computes."""

    m: int
    n: int
    steps: int  # in flight
    k_warps: int  # that share the tile

    @property
    def loop(self) -> str:
        return "skinny"

    def __str__(self) -> str:
        return f"skinny {self.m}x{self.n} times {self.steps}" + f" over {self.k_warps} warps" * (self.k_warps > 1)


class ShallowTile(NamedTuple):
    """The rows that one thread of the shallow kernel computes at a time, and a block's share."""

    m: int
    rows: int
    columns: int

    @property
    def loop(self) -> str:
        return "shallow"

    def __str__(self) -> str:
        return f"shallow {self.rows}x{self.columns} in {self.m} rows"


@dataclass(frozen=True)
class GemmConfig:
    """Its `str` names it in the tuning file."""

    tile: Tile | ThinTile | SmallTile | SkinnyTile | ShallowTile
    swapped: bool  # computes the transposed GEMM
    copies: tuple[str, str]  # see `operands`
    splits: int  # of K
    unfolds: bool = False  # stores the patches first
    by_planes: bool = False  # see `im2col`

    @property
    def loop(self) -> str:
        return self.tile.loop

    @property
    def feed(self) -> Feed:
        if not (isinstance(self.tile, Tile) and self.tile.uses_tma):
            return Feed.GATHER
        return Feed.TMA_OF_PIECES if self.tile.cuts else Feed.TMA

    @property
    def kind(self) -> tuple[object, ...]:
        tile = self.tile
        schedule = (
            (tile.pingpong, tile.cluster, tile.cuts, tile.is_complex, self.feed) if isinstance(tile, Tile) else ()
        )
        return self.loop, self.swapped, self.by_planes, self.copies, self.splits > 1, *schedule

    def __str__(self) -> str:
        copies = "".join(
            f", {side} by {kind}" for side, kind in zip(("left", "right"), self.copies, strict=True) if kind
        )
        ways = ", by planes" * self.by_planes + ", swapped" * self.swapped
        return f"{self.tile}{ways}{copies}" + f", {self.splits} parts" * (self.splits > 1)


def schedule(
    shape: tuple[int, ...], tile: Tile, steps: int, splits: int, resident: int, height: int = 0
) -> TileSchedule:
    """Without a `height`, a band is as high as makes the tiles of `resident` blocks a square."""
    batches, down, across = shape[0], ceil_div(shape[1], tile.m * tile.cluster), ceil_div(shape[2], tile.n)
    height = height or min(down, max(1, round(math.sqrt(resident * tile.n / tile.m) / tile.cluster)))
    last_band = (down - 1) // height
    counts = down * across, height * across, height, down - last_band * height, batches
    tiles, band_tiles, *heights, by_batches = map(fast_divmod, counts)
    items = splits * batches * down * across
    return TileSchedule(
        items, tiles, band_tiles, heights[0], heights[1], by_batches, last_band, ceil_div(steps, splits), steps
    )
