"""Stores a GEMM's patches as a matrix, which is how the im2col algorithm begins."""

import math
from dataclasses import replace

from numba_gems.core.matrix import Index, Matrix, Patches, dense_like, merged
from numba_gems.core.program import Program
from numba_gems.ops.unfold.plan import launch_unfold

from .copies import Copies, padded_shape
from .operands import is_aligned, is_k_major
from .problem import Gemm

_LONG_RUN = 16  # elements
_VECTOR = 4  # of the taps that unfolding stores at once


def _has_channels_outermost(taps_and_channels: Index) -> bool:
    *taps, (_, channel_step) = taps_and_channels
    return abs(channel_step) > max(abs(step) for _, step in taps)


def _with_channels_first(matrix: Matrix) -> Matrix:
    return replace(matrix, columns=matrix.columns[-1:] + matrix.columns[:-1])


def can_go_by_planes(gemm: Gemm) -> bool:
    """Whether it is a weight gradient with a channels-first result, which can be computed in that order."""
    return (
        isinstance(gemm.right, Patches)
        and gemm.right.window.taps > 1
        and _has_channels_outermost(gemm.epilogue.out.columns)
    )


def _has_long_rows(patches: Patches, channels_first: bool) -> bool:
    """Whether each window has long runs of neighbouring values, and the next lies far off. Less so with vectors."""
    _, windows, values = replace(patches, is_transposed=False).unbounded.indices
    length, step = merged(values[:-1] if channels_first else values)[-1]
    has_vectors = channels_first and length % _VECTOR == 0 and length >= _VECTOR * _LONG_RUN
    return step == 1 and length >= _LONG_RUN and abs(merged(windows)[-1][1]) >= (_VECTOR if has_vectors else _LONG_RUN)


def _stored(program: Program, patches: Patches, gemm: Gemm, channels_first: bool) -> Matrix:
    """Its aligned rows run along a window's values if the image is read best that way, and else along windows."""
    image, window, dtype = patches.image, patches.window, gemm.dtype
    groups, batch, channels, pixels = *image.shape[:2], image.shape[-1], math.prod(window.output)
    along_channels = is_k_major(patches) != patches.is_transposed and channels % 4 == 0
    along_channels |= _has_long_rows(patches, channels_first) and not (gemm.tf32 and patches.is_transposed)
    lines, length = (batch * pixels, window.taps * channels)[:: 1 if along_channels else -1]
    shape = padded_shape((groups, lines, length), dtype)
    stored = program.scratch(shape, dtype).sliced(2, 0, length)
    program.padding["patches"] = shape[groups == 1 :]
    stored = stored if along_channels else stored.transposed((0, 2, 1))

    columns = stored.split(2, channels).transposed((0, 1, 3, 2)) if channels_first else stored.split(2, window.taps)
    columns = columns.split(1, batch).transposed((0, 1, 3, 2, 4))
    launch_unfold(program, image, columns, window)
    group_step, _, tap_step, _, channel_step = columns.element_strides
    _, windows, taps = replace(patches, is_transposed=False).unbounded.indices
    matrix = Matrix(
        stored,
        ((groups, group_step),),
        dense_like(windows, stored.element_strides[1]),
        (*dense_like(taps[:-1], tap_step), (channels, channel_step)),
    )
    return _with_channels_first(matrix) if channels_first else matrix


def _with_planes_joined(program: Program, gradient: Matrix, gemm: Gemm) -> Matrix:
    """Planes that are not aligned would each be padded, and so would the patches, which are many times as large."""
    if len(merged(gradient.columns)) == 1 or is_aligned(gradient) or not is_k_major(gradient):
        return gradient
    shape = padded_shape(gradient.shape, gemm.dtype)
    rows = program.scratch(shape, gemm.dtype)
    program.padding[gemm.names[0]] = tuple(n for n in shape if n > 1)
    source, copies = replace(gradient, columns=merged(gradient.columns)), Copies(program)
    target = Matrix(rows, *map(dense_like, source.indices, rows.element_strides)).array
    copies.add_into(replace(source.array, shape=target.shape), target)
    copies.launch()
    return Matrix(rows, *map(dense_like, gradient.indices, rows.element_strides))


def unfolded(program: Program, gemm: Gemm, by_planes: bool) -> Gemm:
    """`by_planes` puts a channel's taps side by side, and the planes of all images end to end."""
    left, right = gemm.operands
    if isinstance(left, Patches):
        assert isinstance(right, Matrix)
        # K keeps the weight's order, so that both have it as one axis.
        channels_first = _has_channels_outermost(right.columns)
        weight = _with_channels_first(right) if channels_first else right
        return replace(gemm, left=_stored(program, left, gemm, channels_first), right=weight).with_merged_depth()
    assert isinstance(right, Patches)
    gemm = replace(gemm, right=_stored(program, right, gemm, by_planes).transposed())
    if by_planes:
        epilogue = gemm.epilogue.changed(_with_channels_first)
        gemm = replace(gemm, left=_with_planes_joined(program, left, gemm), epilogue=epilogue)
    return gemm.with_merged_depth()
