"""Parses `stride`, `padding` and `dilation` into a `Window`."""

from typing import get_args

from . import checks
from .errors import ArgumentValueError
from .types import PaddingName, Shape
from .window import Window, sliding

Pairs = tuple[tuple[int, int], ...]  # the padding before and after each axis
_PADDING_NAMES = get_args(PaddingName)


def padding_pairs(padding: object, rank: int) -> Pairs:
    pairs = []
    for item in checks.one_per_axis("padding", padding, rank, ", each an integer or a (before, after) pair"):
        sides = list(item) if checks.is_sequence(item) else [item, item]
        if len(sides) != 2:
            raise ArgumentValueError(f"padding must hold integers or (before, after) pairs, got {padding!r}")
        before, after = (checks.integer("padding", side, 0, checks.LARGEST_STEP) for side in sides)
        pairs.append((before, after))
    return tuple(pairs)


def window_over(
    sizes: Shape, kernel: Shape, stride: Shape, padding: Pairs, dilation: Shape, ceil_mode: bool = False
) -> Window:
    axes = zip(sizes, kernel, stride, padding, dilation, strict=True)
    return Window(tuple([sliding(n, k, s, before, after, d, ceil_mode) for n, k, s, (before, after), d in axes]))


def conv_window(sizes: Shape, kernel: Shape, stride: object, padding: object, dilation: object) -> tuple[Window, Pairs]:
    """`padding` may be "valid" or "same"."""
    rank = len(sizes)
    strides, dilations = checks.per_axis("stride", stride, rank), checks.per_axis("dilation", dilation, rank)
    if not isinstance(padding, str):
        pairs = padding_pairs(padding, rank)
    elif checks.choice("padding, as a string,", padding, _PADDING_NAMES) == "valid":
        pairs = ((0, 0),) * rank
    else:
        axes = zip(sizes, kernel, strides, dilations, strict=True)
        totals = [max((n - 1) // s * s + (k - 1) * d + 1 - n, 0) for n, k, s, d in axes]
        pairs = tuple([(total // 2, total - total // 2) for total in totals])
    return window_over(sizes, kernel, strides, pairs, dilations), pairs
