"""Extrema of the narrow elements that share a 32-bit word, in as few instructions as one element would take."""

import functools

import numpy as np

from numba_gems.core.dtypes import DTYPES, is_float
from numba_gems.core.gpu import Feature
from numba_gems.device.arithmetic import i32
from numba_gems.device.declare import Assembly, if_supported, ptx

from .sliding_layout import SlidingOp

_HAS_16X2 = Feature.DEPENDENT_LAUNCH  # min and max of pairs of integers came with the same generation


def as_word(value: float, dtype: str) -> int:
    """A word whose elements all hold `value`."""
    return int(np.full(4 // DTYPES[dtype].itemsize, value, DTYPES[dtype]).view(np.int32)[0])


def _on_floats(dtype: str, comparison: str) -> str:
    """bfloat16 has no comparison before sm_90, but each half of a word is the top of a float32."""
    if dtype == "float16":
        masks = f"set.{comparison}.u32.f16x2 wins, $later, $earlier; set.nan.u32.f16x2 t, $later, $later;"
        masks += " or.b32 wins, wins, t;"
    else:
        halves = {"wins": "shl.b32 {}, {}, 16;", "t": "and.b32 {}, {}, 0xffff0000;"}
        masks = "".join(
            f"{widen.format('a', '$earlier')} {widen.format('b', '$later')} setp.nan.f32 p, b, b;"
            f" set.{comparison}.or.u32.f32 {mask}, b, a, p;"
            for mask, widen in halves.items()
        )
        masks += " prmt.b32 wins, wins, t, 0x7610;"
    return f"{{ .reg .b32 wins, t, a, b; .reg .pred p; {masks} lop3.b32 $result, wins, $later, $earlier, 0xca; }}"


def _on_integers(dtype: str, name: str) -> str:
    """The upper byte of a 16-bit extremum is the extremum of the upper bytes."""
    sign, count = "u" if dtype.startswith("u") else "s", 4 // DTYPES[dtype].itemsize
    pairs = f"{name}.{sign}16x2"
    of_bytes = (
        f"{{ .reg .b32 a, b; shl.b32 a, $earlier, 8; shl.b32 b, $later, 8; {pairs} a, a, b;"
        f" {pairs} b, $earlier, $later; prmt.b32 $result, a, b, 0x7351; }}"
    )
    emulated = f"v{name}{count}.{sign}32.{sign}32.{sign}32 $result, $earlier, $later, $later;"
    return if_supported(_HAS_16X2, f"{pairs} $result, $earlier, $later;" if count == 2 else of_bytes, emulated)


@functools.cache
def word_combiner(op: SlidingOp, dtype: str) -> Assembly:
    """Among equal values the earlier stays, and among NaNs the later."""
    is_minimum, element = op is SlidingOp.MIN, DTYPES[dtype]
    name, comparison = ("min", "lt") if is_minimum else ("max", "gt")
    text = _on_floats(dtype, comparison) if is_float(dtype) else _on_integers(dtype, name)

    @ptx(text, pure=True, result="r", earlier="r", later="r")
    def combine_words(earlier: int, later: int) -> int:
        first, second = np.array([[i32(earlier)], [i32(later)]], np.int32).view(element)
        wins = (second < first if is_minimum else second > first) | (second != second)
        return int(np.asarray(np.where(wins, second, first)).view(np.int32)[0])

    return combine_words
