"""Warp-wide matrix instructions, for sm_80 and later. Each lane holds a fragment of each matrix.

With `g = lane // 4` and `t = lane % 4`, a 16 x 8 result has (g, 2t), (g, 2t + 1), (g + 8, 2t), (g + 8, 2t + 1).
Counted in 32-bit words or float64s, the left operand has (g, t), (g + 8, t), (g, t + 4), (g + 8, t + 4),
and the right one has column g at k = t and t + 4.
"""

import functools

import numpy as np

from numba_gems.core.dtypes import DTYPES, HALF_FLOATS, MMA_TYPES, TABLE, MmaType
from numba_gems.core.gpu import Feature
from numba_gems.core.params import Pointer

from .declare import Assembly, if_supported, ptx
from .emulation import across_warp, lane
from .memory import viewed_as


def _load_matrices(transposed: bool) -> Assembly:
    @ptx(f"ldmatrix.sync.aligned.m8n8.x4{'.trans' * transposed}.shared.b16 $words, [$row];", words="=r4", row="r")
    def load_matrices(words: Pointer, row: Pointer) -> None:
        """Four 8 x 8 matrices of 16-bit elements from shared memory; lane `l` names row `l % 8` of matrix `l // 8`."""
        matrices = across_warp(viewed_as(row, "int16").elements(8).copy(), np.array).reshape(4, 8, 8)
        for i, matrix in enumerate(matrices):
            words[i] = int(np.ascontiguousarray(matrix.T if transposed else matrix).view(np.int32).flat[lane()])

    return load_matrices


LDMATRIX = {transposed: _load_matrices(transposed) for transposed in (False, True)}


def _product(dtype: str, offers: list[list[float]]) -> np.ndarray:
    words = np.array(offers, np.float64 if dtype == "float64" else np.int32).reshape(8, 4, 6)
    left = np.ascontiguousarray(np.block([[words[..., 0], words[..., 2]], [words[..., 1], words[..., 3]]]))
    right = np.ascontiguousarray(np.block([words[..., 4], words[..., 5]]))
    with np.errstate(all="ignore"):
        return left.view(DTYPES[dtype]).astype(np.float64) @ right.view(DTYPES[dtype]).astype(np.float64).T


def _multiply_add(dtype: str, text: str) -> Assembly:
    word, total = ("d", "d") if dtype == "float64" else ("r", "f")

    @ptx(text, sums=f"+{total}4", left=f"{word}4", right=f"{word}2")
    def multiply_add(sums: Pointer, left: Pointer, right: Pointer) -> None:
        offer = [left[0], left[1], left[2], left[3], right[0], right[1]]
        product = across_warp(offer, functools.partial(_product, dtype))
        for i in range(4):
            sums[i] = sums[i] + product[lane() // 4 + i // 2 * 8, lane() % 4 * 2 + i % 2]

    return multiply_add


_IN_FOUR_PARTS = "".join(
    f"mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {{$sums{s}, $sums{s + 1}}}, {{$left{a}}}, {{$right{b}}},"
    f" {{$sums{s}, $sums{s + 1}}};"
    for s, a, b in [(0, 0, 0), (2, 1, 0), (0, 2, 1), (2, 3, 1)]
)


def _mma_text(mma: MmaType) -> str:
    types = f"{mma.accumulator}.{mma.operand}.{mma.operand}.{mma.accumulator}"
    text = f"mma.sync.aligned.m16n8k{mma.k}.row.col.{types} $sums, $left, $right, $sums;"
    return if_supported(Feature.MMA_F64_M16N8K8, text, _IN_FOUR_PARTS) if mma.operand == "f64" else text


MMA_SYNC = {dtype: _multiply_add(dtype, _mma_text(mma)) for dtype, mma in MMA_TYPES.items()}


@ptx(
    if_supported(Feature.CVT_RN_TF32, "cvt.rn.tf32.f32 $result, $value;", "cvt.rna.tf32.f32 $result, $value;"),
    pure=True,
    result="r",
    value="f",
)
def as_tf32(value: float) -> int:
    bits = int(np.float32(value).view(np.int32))
    return (bits + 0x1000) & ~0x1FFF if np.isfinite(value) else bits


def _packing(dtype: str) -> Assembly:
    @ptx(f"cvt.rn.{TABLE[dtype].ptx}x2.f32 $result, $high, $low;", pure=True, result="r", low="f", high="f")
    def pack(low: float, high: float) -> int:
        return int(np.array([low, high], DTYPES[dtype]).view(np.int32)[0])

    return pack


PACK = {dtype: _packing(dtype) for dtype in HALF_FLOATS}
