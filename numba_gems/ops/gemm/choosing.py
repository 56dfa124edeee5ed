"""Lists the ways to compute a GEMM, cheapest first, and plans one of them."""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

from numba_gems.core.gpu import Feature, Gpu
from numba_gems.core.matrix import Matrix, Patches, merged
from numba_gems.core.params import ceil_div, round_up
from numba_gems.core.program import Candidate, Program, cheapest_first

from . import costs, im2col, operands, split_k, stand_ins, tiled, wgmma
from .copies import Copies
from .epilogue import Epilogue
from .problem import Feed, Gemm, GemmConfig, ShallowTile, SkinnyTile, SmallTile, ThinTile, Tile
from .shallow import ShallowGemm
from .skinny import SkinnyGemm
from .small import SmallGemm
from .thin import ThinGemm

_NARROW_CANDIDATES = 4  # of each kernel's many, which differ only a little
_LEAST_STEPS_TO_SPLIT = 8  # unless accuracy or the caller asks for it

NarrowTile = ThinTile | SkinnyTile | ShallowTile


class Limits(NamedTuple):
    """What the caller allows."""

    pad: bool | None = None
    splits: int | None = None
    unfolds: bool = False
    like: GemmConfig | None = None  # lists little else, which is far quicker
    room: int | None = None  # leaves out most configs that are slower than one with no more workspace than this


@dataclass
class _Rival:
    """The cheapest option so far that fits in `room`."""

    room: int | None
    microseconds: float = math.inf

    def meet(self, option: Candidate) -> Candidate:
        if self.room is not None and option.workspace_bytes <= self.room:
            self.microseconds = min(self.microseconds, option.microseconds)
        return option


def _copy_choices(gemm: Gemm, pad: bool | None, feed: Feed) -> Iterator[tuple[str, str]]:
    """With the fewest and cheapest copies first. A cast is a copy, whatever `pad` says."""
    each, for_tma = [], feed != Feed.GATHER
    for operand, is_cut in zip(gemm.operands, (False, feed == Feed.TMA_OF_PIECES), strict=True):
        kinds, is_aligned = operands.copy_kinds(operand), operands.is_aligned(operand)
        kinds = kinds if for_tma else kinds[:1]
        if is_cut or operand.origin.dtype != gemm.dtype or (pad and not is_aligned):
            each.append(kinds)
        else:
            each.append(("",) if pad is False or (is_aligned and not for_tma) else ("", *kinds))
    yield from itertools.product(each[0], each[1])
    for side, operand in enumerate(gemm.operands):
        if not for_tma and operands.has_ragged_channels(operand, gemm):
            sums_channels = not cast(Patches, operand).is_transposed  # then the other side needs the zeros too
            for kind in ("vectors",) if sums_channels else each[1 - side]:
                yield (kind, "vectors") if side else ("vectors", kind)


def _worthwhile(tiles: list[Tile], shape: tuple[int, ...]) -> list[Tile]:
    """Drops the tiles that are at least twice as large as the problem."""
    return [
        tile
        for tile in tiles
        if tile.m < max(2 * shape[1], 65 if tile.uses_tma else 33) + 64 * (shape[2] > 1024 >= 16 * tile.n)
        and tile.n < max(2 * shape[2], 33)
    ]


def _splits(estimator: costs.Estimator, tile: Tile, most: int | None) -> set[int]:
    """Split-K counts that fill the GPU and keep the sums accurate, none of them empty."""
    gemm, steps = estimator.gemm, estimator.steps(tile)
    least = 1 if tiled.compensates(gemm, tile) else ceil_div(gemm.shape[3], gemm.longest_sum)
    is_deep = steps >= _LEAST_STEPS_TO_SPLIT
    if least == 1 and not (is_deep or most):
        return {1}
    tiles, slots = estimator.tiles(tile), estimator.slots(tile)
    wanted = {slots // (2 * tiles), slots // tiles, 2 * slots // tiles} if is_deep else set()
    if (tile.cuts or tile.by_tma) and steps >= 16 and slots < tiles < 3 * slots:
        wanted |= {2, 3, 4}  # these loops are slow enough that partial sums cost less than a last wave of few blocks
    wanted = {min(count, steps // 2) for count in wanted} | {1, min(most or 1, steps, 4 * slots)}
    if least > 1:
        wanted = {max(count, least) for count in wanted} | {round_up(least * tiles, slots) // tiles}
    return {ceil_div(steps, ceil_div(steps, min(count, most or count))) for count in wanted if count}


def _partial_bytes(gemm: Gemm, shape: tuple[int, ...], splits: int) -> int:
    if not gemm.has_partials(shape, splits):
        return 0
    return 256 + math.prod(split_k.partial_shape(shape, splits)) * gemm.sum_dtype.itemsize


def _options(
    gpu: Gpu, gemm: Gemm, swapped: bool, limits: Limits, feed: Feed, rival: _Rival, width: int = 0
) -> Iterator[Candidate]:
    """With a `width`, only the tiles that are so wide."""
    like, for_tma, cuts_right = limits.like, feed != Feed.GATHER, feed == Feed.TMA_OF_PIECES
    if like and (swapped, feed) != (like.swapped, like.feed):
        return
    if cuts_right and (isinstance(gemm.right, Patches) or limits.pad is False):
        return
    for kinds in _copy_choices(gemm, limits.pad, feed):
        trial = Program(gpu, 0)
        ready = operands.with_copies(Copies(trial, plans_only=True), gemm, kinds, cuts_right)
        loop = wgmma.WgmmaGemm.of(ready) if for_tma else None
        tiles = loop.tiles() if loop else [] if for_tma else tiled.tiles(gpu, gemm)
        if not tiles:
            continue
        estimator, copied = costs.Estimator(gpu, ready, loop), trial.workspace_bytes
        copy_us = costs.copy_us(gpu, copied) if copied else 0
        tiles = [tile for tile in tiles if (not like or tile == like.tile) and width in (0, tile.n)]
        ways, bounds, found = list[tuple[Tile, int]](), list[float](), {}
        for tile in _worthwhile(tiles, estimator.shape):
            counts = _splits(estimator, tile, limits.splits)
            ways += [(tile, count) for count in counts]
            bounds += estimator.least_microseconds(tile, counts)
        for number in sorted(range(len(ways)), key=bounds.__getitem__):
            if copy_us + bounds[number] > rival.microseconds:
                break
            tile, count = ways[number]
            workspace = copied + _partial_bytes(gemm, estimator.shape, count)
            time = copy_us + estimator.microseconds(tile, count)
            found[number] = rival.meet(Candidate(time, GemmConfig(tile, swapped, kinds, count), workspace))
        yield from (found[number] for number in sorted(found))  # this order settles ties
        if for_tma and not (loop and loop.prefers_copies):
            return


def _narrow_options(gpu: Gpu, gemm: Gemm, swapped: bool, limits: Limits) -> Iterator[Candidate]:
    """Of the kernels for a short side. They take any alignment, so they need no copy but a cast."""
    kinds, trial = next(_copy_choices(gemm, limits.pad, Feed.GATHER)), Program(gpu, 0)
    ready = operands.with_copies(Copies(trial, plans_only=True), gemm, kinds)
    copied = trial.workspace_bytes
    copy_us = costs.copy_us(gpu, copied) if copied else 0
    if small := SmallGemm.of(gpu, ready):
        for tile in small.options():
            yield Candidate(copy_us + small.microseconds(tile), GemmConfig(tile, swapped, kinds, 1), copied)
    planners: list[ThinGemm | SkinnyGemm | ShallowGemm | None] = [ThinGemm.of(gpu, ready)]
    if operands.is_k_major(gemm.epilogue.out):  # their neighbouring threads store neighbours in a row
        planners += [SkinnyGemm.of(gpu, ready), ShallowGemm.of(gpu, ready)]
    for planner in filter(None, planners):
        timed: list[tuple[float, NarrowTile, int]] = sorted(planner.timed_options(limits.splits))
        unsplit = [option for option in timed if option[2] == 1][:1]  # for calls with no room for partial sums
        for time, own_tile, splits in dict.fromkeys(timed[:_NARROW_CANDIDATES] + unsplit):
            workspace = copied + _partial_bytes(gemm, gemm.computed_shape, splits)
            yield Candidate(copy_us + time, GemmConfig(own_tile, swapped, kinds, splits), workspace)


def _with_only_alignments(gemm: Gemm) -> Gemm:
    """Pieces that differ only in where they begin then share one ranking."""

    def moved(matrix: Matrix) -> Matrix:
        return replace(matrix, origin=replace(matrix.origin, shape=(), strides=(), offset=matrix.origin.offset % 16))

    left, right = (moved(cast(Matrix, operand)) for operand in gemm.operands)
    return replace(gemm, left=left, right=right, epilogue=gemm.epilogue.changed(moved))


def _unfolding_options(gpu: Gpu, gemm: Gemm, limits: Limits, by_planes: bool) -> Iterator[Candidate]:
    trial = Program(gpu, 0)
    unfolded = _with_only_alignments(im2col.unfolded(trial, gemm, by_planes))
    size = round_up(trial.workspace_bytes, 256)
    options = _ranked(gpu, unfolded, limits if limits.room is None else limits._replace(room=limits.room - size))
    image = next(operand.image for operand in gemm.operands if isinstance(operand, Patches))
    unfold_us = costs.unfold_us(gpu, size, image.size * image.itemsize, gemm.dtype.itemsize)
    unfold_us += costs.LAUNCH_US * (len(trial.launches) - 1)
    for time, config, more in options:
        yield Candidate(time + unfold_us, replace(config, unfolds=True, by_planes=by_planes), more + size)


def _swap_fills_lines(gemm: Gemm) -> bool:
    """TMA loads an N-major tile of 96 columns in half lines. In the transposed GEMM, those columns are K-major."""
    is_mixed = operands.is_k_major(gemm.left) and not operands.is_k_major(gemm.right)
    return is_mixed and gemm.dtype.itemsize == 2 and gemm.shape[0] == 1 and 128 < min(gemm.shape[1:3]) <= 2048


@functools.lru_cache(256)
def _ranked(gpu: Gpu, gemm: Gemm, limits: Limits) -> list[Candidate]:
    _, rows, columns, _ = gemm.shape
    if limits.unfolds and gemm.has_patches:
        ways = (False, True)[: 1 + im2col.can_go_by_planes(gemm)]
        ways = tuple(way for way in ways if not limits.like or way == limits.like.by_planes)
        return cheapest_first(option for way in ways for option in _unfolding_options(gpu, gemm, limits, way))
    feeds = [] if gemm.is_complex else [Feed.GATHER]
    if gpu.has(Feature.WGMMA):
        feeds += [Feed.TMA, Feed.TMA_OF_PIECES][: 1 + gemm.may_cut]
    may_swap = merged(gemm.epilogue.out.columns)[-1][1] != 1 or min(rows, columns) <= 128 < max(rows, columns)
    options, narrow, rival = list[Candidate](), list[Candidate](), _Rival(limits.room)
    has_images = any(isinstance(each, Patches) and len(each.window.axes) > 1 for each in gemm.operands)
    if not (has_images or gemm.is_complex) and not (limits.like and isinstance(limits.like.tile, Tile)):
        narrow = [*_narrow_options(gpu, gemm, False, limits), *_narrow_options(gpu, gemm.swapped(), True, limits)]
    for option in narrow:
        rival.meet(option)
    for feed in reversed(feeds):  # the likely winners first, so that more are pruned
        swaps = may_swap or feed == Feed.TMA_OF_PIECES or (feed == Feed.TMA and gemm.has_patches)
        options[:0] = [
            option
            for swapped in (False, True)[: 1 + swaps]
            for option in _options(gpu, gemm.swapped() if swapped else gemm, swapped, limits, feed, rival)
        ]
    if Feed.TMA in feeds and not (may_swap or gemm.has_patches) and _swap_fills_lines(gemm):
        options += _options(gpu, gemm.swapped(), True, limits, Feed.TMA, rival, width=96)
    return cheapest_first(options + narrow)


def ranked(gpu: Gpu, gemm: Gemm, limits: Limits) -> list[Candidate]:
    return _ranked(gpu, replace(gemm, epilogue=gemm.epilogue.without_values()), limits)


def launch(program: Program, gemm: Gemm, config: GemmConfig) -> None:
    if config.unfolds:
        gemm = im2col.unfolded(program, gemm, config.by_planes)
    copies = Copies(program)
    gemm, cuts_right = gemm.swapped() if config.swapped else gemm, config.feed == Feed.TMA_OF_PIECES
    gemm = operands.with_copies(copies, gemm, config.copies, cuts_right)
    copies.launch()
    with program.lending_scratch():
        _launch_loop(program, gemm, config)


def _launch_loop(program: Program, gemm: Gemm, config: GemmConfig) -> None:
    loop = wgmma.WgmmaGemm.of(gemm) if config.feed != Feed.GATHER else None
    epilogue, shape = gemm.epilogue, loop.shape if loop else gemm.computed_shape
    if is_split := gemm.has_partials(shape, config.splits):
        partials = program.scratch(split_k.partial_shape(shape, config.splits), gemm.sum_dtype)
        gemm = replace(gemm, epilogue=Epilogue(split_k.as_matrix(partials)))
    if isinstance(config.tile, SmallTile):
        cast(SmallGemm, SmallGemm.of(program.gpu, gemm)).launch(program, config.tile)
    elif isinstance(config.tile, ThinTile):
        cast(ThinGemm, ThinGemm.of(program.gpu, gemm)).launch(program, config.tile, config.splits)
    elif isinstance(config.tile, SkinnyTile):
        cast(SkinnyGemm, SkinnyGemm.of(program.gpu, gemm)).launch(program, config.tile, config.splits)
    elif isinstance(config.tile, ShallowTile):
        cast(ShallowGemm, ShallowGemm.of(program.gpu, gemm)).launch(program, config.tile)
    elif loop:
        replace(loop, gemm=gemm).launch(program, config.tile, config.splits)
    else:
        tiled.launch(program, gemm, config.tile, config.splits)
    program.allow_stand_ins(functools.partial(stand_ins.of_main_loop, program.gpu, gemm, loop, config))
    if is_split:
        split_k.add_partials(program, partials, (loop or gemm).channel_pitches, epilogue, gemm.accumulator_type)
