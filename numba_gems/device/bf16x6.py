"""Cuts a float32 into three bfloat16 pieces, so that six products of pieces stand in for one float32 product.

The high piece is truncated, so that it cannot overflow and the middle piece has the value's sign. The middle one is
rounded, so that the three products which are left out have no bias. The low one is the exact remainder. The first two
saturate, which leaves an infinity to the low piece. That meets only the other factor's high piece, and so makes a NaN
only where float32 would.
"""

import numpy as np

from numba_gems.core.params import Registers

from .arithmetic import unrolled
from .declare import Assembly, device_function, ptx
from .fragments import PACK

PIECES = 3
HIGH, MIDDLE, LOW = range(PIECES)
# The left and the right piece of each product, in the order of the sum. Tensor cores truncate, so the largest is last.
# The first two have the sign of the whole product, which an accumulator that overflows then keeps.
PRODUCTS = (MIDDLE, HIGH), (HIGH, MIDDLE), (LOW, HIGH), (HIGH, LOW), (MIDDLE, MIDDLE), (HIGH, HIGH)
_LARGEST = np.int32(0x7F7F0000).view(np.float32)


def _piece_taker(rounding: str) -> Assembly:
    @ptx(
        f"{{ .reg .b32 t; cvt.{rounding}.satfinite.bf16x2.f32 $result, $pair1, $pair0;"
        " shl.b32 t, $result, 16; sub.f32 $pair0, $pair0, t;"
        " and.b32 t, $result, 0xffff0000; sub.f32 $pair1, $pair1, t; }",
        pure=True,
        result="r",
        pair="+f2",
    )
    def take_piece(pair: Registers) -> int:
        """Rounds two values to finite bfloat16s in one word, and leaves their remainders."""
        values = np.array([pair[0], pair[1]], np.float32)
        bits = np.clip(values, -_LARGEST, _LARGEST).view(np.uint32)
        bits = (bits + (0x7FFF + (bits >> 16 & 1)) * (rounding == "rn")) & np.uint32(0xFFFF0000)
        bits[np.isnan(values)] = 0x7FFF0000
        pair[0], pair[1] = values - bits.view(np.float32)
        return int((bits >> 16).astype(np.uint16).view(np.int32)[0])

    return take_piece


_take_truncated, _take_rounded, _pack = _piece_taker("rz"), _piece_taker("rn"), PACK["bfloat16"]


@device_function
def cut(words: Registers, values: Registers, pairs: int) -> None:
    """Uses up the values. Each pair becomes one word in each piece, and the pieces follow each other."""
    for i in unrolled(pairs):
        words[HIGH * pairs + i] = _take_truncated(values + 2 * i)
        words[MIDDLE * pairs + i] = _take_rounded(values + 2 * i)
        words[LOW * pairs + i] = _pack(values[2 * i], values[2 * i + 1])
