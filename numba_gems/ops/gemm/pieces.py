"""Cuts a GEMM that is too large for 32-bit indices or for its workspace into pieces that run one after another."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from numba_gems.core.errors import ArgumentValueError
from numba_gems.core.matrix import Index, Matrix, Patches, indices_of
from numba_gems.core.params import ceil_div, round_up
from numba_gems.core.program import Candidate, Program

from . import choosing, costs, split_k
from .choosing import Limits
from .epilogue import Epilogue
from .problem import BATCH, Gemm, GemmConfig, K, M, N

LARGEST_INDEX = 2**30
MOST_PIECES = 4096
_WORTH_A_PIECE = 2**24  # bytes of copies; below this, doing without them beats more launches


def _axes(gemm: Gemm, index: int) -> Index:
    return indices_of(gemm.left)[2] if index == K else gemm.epilogue.out.indices[index]


def _halves(gemm: Gemm, index: int) -> Iterator[Gemm]:
    """Along the outermost axis that can be cut, keeping the alignment if it is long."""
    axis, size = next((axis, size) for axis, (size, _) in enumerate(_axes(gemm, index)) if size > 1)
    half = round_up(ceil_div(size, 2), 8 if size > 16 else 1)
    yield gemm.sliced(index, axis, 0, half)
    yield gemm.sliced(index, axis, half, size - half)


def is_too_large(shape: tuple[int, ...]) -> bool:
    return max(*shape, math.prod(ceil_div(n, 32) for n in shape[1:3]) * shape[0]) > LARGEST_INDEX


def patch_bytes(gemm: Gemm) -> int:
    """At least what the im2col algorithm stores."""
    return sum(math.prod(each.shape) for each in gemm.operands if isinstance(each, Patches)) * gemm.dtype.itemsize


@dataclass
class Pieces:
    """A GEMM with the caller's limits. Its options are those of its first piece."""

    program: Program
    gemm: Gemm
    limits: Limits
    workspace_limit: int = 2**62

    def __post_init__(self) -> None:
        self._planned = 0
        self._offered: list[Candidate] = []  # for the GEMM in one piece
        self._decided: dict[tuple[int, ...], GemmConfig | int] = {}  # by a piece's shape and room

    @property
    def least_unfolding_us(self) -> float:
        """A lower bound on the im2col algorithm, which stores the patches and reads them again."""
        gpu, size = self.program.gpu, patch_bytes(self.gemm)
        return costs.unfold_us(gpu, size, 0, self.gemm.dtype.itemsize) + costs.pass_us(gpu, size) if size else 0

    def _options(self, piece: Gemm, room: int) -> tuple[list[Candidate], int | None]:
        """Those that fit, or else the index along which to cut."""
        shape = piece.shape
        if is_too_large(shape):
            return [], max(range(4 if shape[K] > LARGEST_INDEX else 3), key=shape.__getitem__)
        may_fit = not self.limits.unfolds or patch_bytes(piece) <= room
        limits = self.limits if self.program.lists_losers else self.limits._replace(room=room)
        options = choosing.ranked(self.program.gpu, piece, limits) if may_fit else []
        fitting = [option for option in options if option.workspace_bytes <= room]
        if fitting and (
            room < _WORTH_A_PIECE or self._planned > 64 or fitting[0].microseconds < 1.2 * options[0].microseconds
        ):
            return fitting, None
        longest = BATCH if shape[BATCH] > 1 else max((M, N, K), key=shape.__getitem__)
        if longest == K and 4 * self._sum_bytes(piece) > room and max(shape[1:3]) > 1:
            longest = max((M, N), key=shape.__getitem__)
        self._planned += 1
        if shape[longest] == 1 or self._planned > MOST_PIECES:
            raise ArgumentValueError(
                f"workspace_limit of {self.workspace_limit} bytes is too small for this algorithm and problem"
            )
        return [], longest

    @staticmethod
    def _sum_bytes(piece: Gemm) -> int:
        return round_up(math.prod(piece.shape[:3]) * piece.sum_dtype.itemsize, 256)

    def _option_of(self, piece: Gemm, config: GemmConfig, room: int) -> list[Candidate]:
        """One if `config` can compute `piece` uncut, and else none."""
        if is_too_large(piece.shape):
            return []
        options = choosing.ranked(self.program.gpu, piece, self.limits._replace(like=config))
        return [option for option in options if option.config == config and option.workspace_bytes <= room]

    def options(self, only: GemmConfig | None = None) -> list[Candidate]:
        if only:
            return self._option_of(self.gemm, only, self.workspace_limit)
        piece, room, share = self.gemm, self.workspace_limit, 1
        while True:
            options, index = self._options(piece, room)
            if index is None:
                self._offered = options if piece is self.gemm else []
                return [option._replace(microseconds=share * option.microseconds) for option in options]
            room -= self._sum_bytes(piece) * (index == K and room == self.workspace_limit)
            piece, share = next(_halves(piece, index)), 2 * share

    def launch(self, config: GemmConfig | None, keeps_copies: bool = False) -> None:
        """A piece for which `config` is not legal takes its own best. Retained copies serve later GEMMs."""
        with contextlib.nullcontext() if keeps_copies else self.program.lending_scratch():
            self._launch(self.gemm, config, self.workspace_limit, is_accumulating=False)

    def _fits(self, piece: Gemm, config: GemmConfig, room: int) -> bool:
        is_offered = piece is self.gemm and any(option.config == config for option in self._offered)
        return is_offered or bool(self._option_of(piece, config, room))

    def _decide(self, piece: Gemm, config: GemmConfig | None, room: int) -> GemmConfig | int:
        """Its config, or the index along which to cut it. Only the first piece of a shape ranks all configs."""
        key = *piece.shape, room
        earlier = self._decided.get(key)
        if isinstance(earlier, int):
            self._planned += 1
            if self._planned <= MOST_PIECES:
                return earlier
        else:
            for known in filter(None, (config, earlier)):
                if self._fits(piece, known, room):
                    return known
        options, index = self._options(piece, room)
        self._decided[key] = options[0].config if index is None else index
        return self._decided[key]

    def _launch(self, piece: Gemm, config: GemmConfig | None, room: int, is_accumulating: bool) -> None:
        if 0 in piece.shape[:3]:
            return
        if piece.shape[K] == 0 and max(piece.shape) <= LARGEST_INDEX:
            split_k.finish_zeros(self.program, piece.epilogue, piece.accumulator_type)
            return
        decision = self._decide(piece, config, room)
        if isinstance(decision, GemmConfig):
            choosing.launch(self.program, piece, decision)
        elif decision != K or is_accumulating:
            first, second = _halves(piece, decision)
            if decision == K:
                second = replace(second, epilogue=Epilogue(piece.epilogue.out, 1.0, ((piece.epilogue.out, 1.0),)))
            for half in (first, second):
                with self.program.lending_scratch():
                    self._launch(half, config, room, is_accumulating)
        else:
            self._accumulate(piece, config, room)

    def _accumulate(self, piece: Gemm, config: GemmConfig | None, room: int) -> None:
        """The pieces of K add to sums in the workspace, so that the result is still rounded once."""
        indices = piece.epilogue.out.indices
        sums = self.program.scratch([size for index in indices for size, _ in index], piece.sum_dtype)
        steps = iter(sums.element_strides)
        matrix = Matrix(sums, *(tuple((size, next(steps)) for size, _ in index) for index in indices))
        self._launch(replace(piece, epilogue=Epilogue(matrix)), config, room - self._sum_bytes(piece), True)
        split_k.add_up(self.program, matrix, 1, 0, piece.epilogue, piece.accumulator_type)
