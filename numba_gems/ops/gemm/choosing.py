"""Lists the ways to compute a product, cheapest first, and plans one of them."""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from numba_gems.core.dtypes import DTYPES
from numba_gems.core.gpu import Feature, Gpu
from numba_gems.core.matrix import Patches, merged
from numba_gems.core.params import ceil_div, round_up
from numba_gems.core.program import Candidate, Program

from . import costs, hopper, im2col, operands, split_k, tiled
from .copies import Copies
from .epilogue import Epilogue
from .problem import Gemm, GemmConfig, Tile


class Limits(NamedTuple):
    """What the caller allows."""

    pad: bool | None = None
    parts: int | None = None
    unfolds: bool = False


def _copy_choices(product: Gemm, pad: bool | None, for_boxes: bool) -> Iterator[tuple[str, str]]:
    """With the fewest and cheapest copies first. A cast is a copy, whatever `pad` says."""
    each = []
    for factor in product.factors:
        kinds, is_aligned = operands.copy_kinds(factor), operands.is_aligned(factor)
        kinds = kinds if for_boxes else kinds[:1]
        if factor.origin.dtype != product.dtype or (pad and not is_aligned):
            each.append(kinds)
        else:
            each.append(("",) if pad is False or (is_aligned and not for_boxes) else ("", *kinds))
    return itertools.product(each[0], each[1])


def _worthwhile(tiles: list[Tile], shape: tuple[int, ...]) -> list[Tile]:
    """Not those of which a half would hold the whole problem."""
    return [
        tile
        for tile in tiles
        if tile.rows
        < max(2 * shape[1], 65 if tile.loop == "wgmma" else 33) + 64 * (shape[2] > 1024 >= 16 * tile.columns)
        and tile.columns < max(2 * shape[2], 33)
    ]


def _splits(estimator: costs.Estimator, tile: Tile, most: int | None) -> set[int]:
    """Numbers of parts that fill the GPU and keep the sums accurate, none of them empty."""
    tiles, slots, steps = estimator.tiles(tile), estimator.slots(tile), estimator.steps(tile)
    product = estimator.product
    least = 1 if tiled.compensates(product, tile) else ceil_div(product.shape[3], product.longest_sum)
    wanted = {slots // (2 * tiles), slots // tiles, 2 * slots // tiles} if steps >= 8 else set()
    wanted = {min(count, steps // 2) for count in wanted} | {1, min(most or 1, steps, 4 * slots)}
    if least > 1:
        wanted = {max(count, least) for count in wanted} | {round_up(least * tiles, slots) // tiles}
    return {ceil_div(steps, ceil_div(steps, min(count, most or count))) for count in wanted if count}


def _options(gpu: Gpu, product: Gemm, swapped: bool, limits: Limits, for_boxes: bool) -> Iterator[Candidate]:
    for kinds in _copy_choices(product, limits.pad, for_boxes):
        trial = Program(gpu, 0)
        ready = operands.with_copies(Copies(trial, plans_only=True), product, kinds)
        loop = hopper.Loop.of(ready) if for_boxes else None
        if for_boxes and not (loop and loop.tiles()):
            continue
        estimator, copied = costs.Estimator(gpu, ready, loop), trial.workspace_bytes
        copy_us = costs.copy_us(gpu, copied) if copied else 0
        for tile in _worthwhile(loop.tiles() if loop else tiled.tiles(gpu, product), estimator.shape):
            for count in _splits(estimator, tile, limits.parts):
                partials = math.prod(split_k.partial_shape(estimator.shape, count)) * hopper.has_partials(loop, count)
                workspace = copied + (partials and 256 + partials * DTYPES[product.accumulator_type].itemsize)
                yield Candidate(
                    copy_us + estimator.microseconds(tile, count), GemmConfig(tile, swapped, kinds, count), workspace
                )
        if for_boxes:
            return


def _unfolding_options(gpu: Gpu, product: Gemm, limits: Limits, by_planes: bool) -> Iterator[Candidate]:
    trial = Program(gpu, 0)
    options = _ranked(gpu, im2col.unfolded(trial, product, by_planes), limits)
    size = round_up(trial.workspace_bytes, 256)
    image = next(factor.image for factor in product.factors if isinstance(factor, Patches))
    unfold_us = costs.unfold_us(gpu, size, image.size * image.itemsize, product.dtype.itemsize)
    unfold_us += costs.LAUNCH_US * (len(trial.launches) - 1)
    for time, config, more in options:
        yield Candidate(time + unfold_us, replace(config, unfolds=True, by_planes=by_planes), more + size)


def _cheapest_first(options: Iterable[Candidate]) -> list[Candidate]:
    return sorted(options, key=lambda option: option.microseconds)


@functools.lru_cache(256)
def _ranked(gpu: Gpu, product: Gemm, limits: Limits) -> list[Candidate]:
    _, rows, columns, _ = product.shape
    if limits.unfolds and product.has_patches:
        ways = (False, True)[: 1 + im2col.can_go_by_planes(product)]
        return _cheapest_first(option for way in ways for option in _unfolding_options(gpu, product, limits, way))
    has_boxes = gpu.has(Feature.WGMMA) and (product.dtype.itemsize == 2 or product.tf32)
    may_swap = merged(product.epilogue.out.columns)[-1][1] != 1 or min(rows, columns) <= 128 < max(rows, columns)
    return _cheapest_first(
        option
        for for_boxes in (False, True)[: 1 + has_boxes]
        for swapped in (False, True)[: 1 + (may_swap or (for_boxes and product.has_patches))]
        for option in _options(gpu, product.swapped() if swapped else product, swapped, limits, for_boxes)
    )


def ranked(gpu: Gpu, product: Gemm, limits: Limits) -> list[Candidate]:
    return _ranked(gpu, replace(product, epilogue=product.epilogue.without_values()), limits)


def launch(program: Program, product: Gemm, config: GemmConfig) -> None:
    if config.unfolds:
        product = im2col.unfolded(program, product, config.by_planes)
    copies = Copies(program)
    product = operands.with_copies(copies, product.swapped() if config.swapped else product, config.copies)
    copies.launch()
    with program.lending_scratch():
        _launch_loop(program, product, config)


def _launch_loop(program: Program, product: Gemm, config: GemmConfig) -> None:
    loop = hopper.Loop.of(product) if config.loop == "wgmma" else None
    epilogue, is_split = product.epilogue, hopper.has_partials(loop, config.parts)
    if is_split:
        shape = split_k.partial_shape(loop.shape if loop else product.shape, config.parts)
        partials = program.scratch(shape, DTYPES[product.accumulator_type])
        product = replace(product, epilogue=Epilogue(split_k.as_matrix(partials)))
    if loop:
        replace(loop, product=product).launch(program, config.tile, config.parts)
    else:
        tiled.launch(program, product, config.tile, config.parts)
    if is_split:
        split_k.add_partials(
            program, partials, loop.channel_pitches if loop else (0, 0), epilogue, product.accumulator_type
        )
