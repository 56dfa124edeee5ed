"""The three passes of convolution in NumPy, as matrix products in double precision.

Images are (batch, channels, *spatial) and weights (out, in / groups, *taps), with any strides. As in the kernels,
padding is zeros that get multiplied, so it turns an infinity into NaN.
"""

import math
from collections.abc import Sequence

import numpy as np

from numba_gems.core import chunks
from numba_gems.core.chunks import Box, boxes, clipped, lengths, part_of, piece_within, pieces, store, widest_type
from numba_gems.core.window import Axis
from numba_gems.ops.gemm.numpy_epilogue import NumpyEpilogue, finish
from numba_gems.ops.gemm.numpy_gemm import product
from numba_gems.ops.unfold.numpy_unfold import add_patches, extent, patches, zeros


def _grouped_image(image: np.ndarray, groups: int) -> np.ndarray:
    """(groups, batch, channels, *spatial). Splitting an axis always gives a view."""
    return image.reshape(len(image), groups, image.shape[1] // groups, *image.shape[2:]).swapaxes(0, 1)


def _grouped_weight(weight: np.ndarray, groups: int) -> np.ndarray:
    """(groups, out, in, *taps)."""
    return weight.reshape(groups, len(weight) // groups, *weight.shape[1:])


def _is_finite(array: np.ndarray) -> bool:
    return all(np.isfinite(array[box]).all() for box in pieces(array.shape, like=array))


def _matrices(array: np.ndarray, rows: Sequence[int], columns: Sequence[int], column_major: bool = False) -> np.ndarray:
    """A double-precision matrix for each group, whose rows and columns run over the given axes."""
    if column_major:
        return _matrices(array, columns, rows).mT
    dense = np.asarray(array.transpose(0, *rows, *columns), widest_type(array), order="C")
    return dense.reshape(len(array), -1, math.prod(array.shape[axis] for axis in columns))


class _Matrices:
    """Pieces of the grouped arrays as matrices. `channels_last` pays where the channels are the longer run."""

    def __init__(self, rank: int, channels_last: bool) -> None:
        self.channels_last, self.rank, self.spatial = channels_last, rank, range(3, 3 + rank)
        self.depth = (*self.spatial, 2) if self.channels_last else (2, *self.spatial)  # a weight's axes, as summed

    def of_weight(self, weight: np.ndarray) -> np.ndarray:
        """(groups, out, depth)."""
        return _matrices(weight, (1,), self.depth)

    def of_output(self, output: np.ndarray) -> np.ndarray:
        """(groups, out, batch * windows)."""
        return _matrices(output, (2,), (1, *self.spatial), abs(output.strides[2]) < abs(output.strides[-1]))

    def of_patches(self, image: np.ndarray, axes: Sequence[Axis]) -> np.ndarray:
        """(groups, depth, batch * windows)."""
        columns = (1, *(axis + self.rank for axis in self.spatial))
        return _matrices(
            patches(image, axes, widest_type(image), self.channels_last), self.depth, columns, self.channels_last
        )

    def with_depth_split(self, matrices: np.ndarray, channels: int, taps: Sequence[int]) -> np.ndarray:
        """(groups, n, depth) as (groups, n, channels, *taps)."""
        if self.channels_last:
            return np.moveaxis(matrices.reshape(*matrices.shape[:2], *taps, channels), -1, 2)
        return matrices.reshape(*matrices.shape[:2], channels, *taps)


def _piece_of_patches(image: np.ndarray, outs: int, axes: Sequence[Axis]) -> tuple[int, list[int], int, list[int]]:
    """How many groups, [batch, *windows], output channels and [channels, *taps] to take at a time."""
    rank = len(axes)

    def split(piece: list[int]) -> tuple[int, list[int], int, list[int]]:
        return piece[0], piece[1 : 2 + rank], piece[2 + rank], piece[3 + rank :]

    def elements(piece: list[int]) -> int:
        groups, pixels, outs, depth = split(piece)
        padded = pixels[0] * depth[0] * math.prod(map(extent, axes, depth[1:], pixels[1:]))
        n, k = math.prod(pixels), math.prod(depth)
        return groups * (padded + k * n + 2 * outs * (n + k))

    shape = (*image.shape[:2], *(axis.output for axis in axes), outs, image.shape[2], *(axis.kernel for axis in axes))
    return split(piece_within(shape, _limit(outs, image.shape[2]), elements))


def _limit(outs: int, ins: int) -> int:
    """The elements of a piece. With few channels the time goes into copies, which should stay in the cache."""
    return min(chunks.PRODUCT_PIECE // 2, chunks.PIECE * max(4, min(outs, ins) // 8))


def _near(axes: Sequence[Axis], windows: Box, taps: Box) -> list[Axis]:
    """The axes with only these windows and taps."""
    return [part_of(axis, None, *cuts) for axis, *cuts in zip(axes, windows, taps, strict=True)]


def _meets_only_padding(axes: Sequence[Axis]) -> bool:
    return 0 in lengths([clipped(axis.inputs_of(axis.output), axis.size) for axis in axes])


def _added(sums: np.ndarray | None, part: np.ndarray) -> np.ndarray:
    return part if sums is None else np.add(sums, part, out=sums)


@np.errstate(all="ignore")
def conv(
    image: np.ndarray,
    weight: np.ndarray,
    axes: Sequence[Axis],
    groups: int,
    epilogue: NumpyEpilogue,
    result: np.ndarray,
) -> None:
    epilogue = epilogue.viewed(result, lambda array: _grouped_image(array, groups))
    image, weight, result = (
        _grouped_image(image, groups),
        _grouped_weight(weight, groups),
        _grouped_image(result, groups),
    )
    if weight.size == 0 or result.size == 0:
        finish(None, epilogue, result)
        return
    some_groups, pixels, outs, depth = _piece_of_patches(image, weight.shape[1], axes)
    # With few windows the time goes into copying the weight, which is quickest in its own order.
    keeps_weight = math.prod(pixels) < outs and abs(weight.strides[2]) > abs(weight.strides[-1])
    matrices = _Matrices(len(axes), depth[0] > pixels[-1] and not keeps_weight)
    for box in boxes(result.shape, (some_groups, pixels[0], outs, *pixels[1:])):
        (group, batch, out), sums = box[:3], None
        for part in boxes(weight.shape[2:], depth):
            near, filters = _near(axes, box[3:], part[1:]), weight[(group, out, *part)]
            if sums is None or not (_meets_only_padding(near) and _is_finite(filters)):
                columns = matrices.of_patches(image[group, batch, part[0]], near)
                sums = _added(sums, product(matrices.of_weight(filters), columns))
                del columns
        assert sums is not None
        shape = lengths((group, out, batch, *box[3:]))
        finish(sums.reshape(shape).swapaxes(1, 2), epilogue, result, box)


@np.errstate(all="ignore")
def conv_weight(
    image: np.ndarray,
    output: np.ndarray,
    axes: Sequence[Axis],
    groups: int,
    epilogue: NumpyEpilogue,
    result: np.ndarray,
) -> None:
    """The gradient of the weight, from that of the `output`."""
    epilogue = epilogue.viewed(result, lambda array: _grouped_weight(array, groups))
    image, output, result = (
        _grouped_image(image, groups),
        _grouped_image(output, groups),
        _grouped_weight(result, groups),
    )
    if output.size == 0 or result.size == 0:
        finish(None, epilogue, result)
        return
    some_groups, pixels, outs, depth = _piece_of_patches(image, result.shape[1], axes)
    matrices = _Matrices(len(axes), depth[0] > pixels[-1])
    for box in boxes(result.shape, (some_groups, outs, *depth)):
        (group, out, channels), sums = box[:3], None
        for part in boxes((output.shape[1], *output.shape[3:]), pixels):
            near, gradients = _near(axes, part[1:], box[3:]), output[(group, part[0], out, *part[1:])]
            if sums is None or not (_meets_only_padding(near) and _is_finite(gradients)):
                columns = matrices.of_patches(image[group, part[0], channels], near)
                sums = _added(sums, product(matrices.of_output(gradients), columns.mT))
                del columns
        assert sums is not None
        finish(matrices.with_depth_split(sums, lengths(box)[2], lengths(box)[3:]), epilogue, result, box)


@np.errstate(all="ignore")
def conv_input(
    output: np.ndarray,
    weight: np.ndarray,
    axes: Sequence[Axis],
    groups: int,
    epilogue: NumpyEpilogue,
    result: np.ndarray,
) -> None:
    """The gradient of the image, from that of the `output`. This is transposed convolution too."""
    epilogue = epilogue.viewed(result, lambda array: _grouped_image(array, groups))
    output, weight, result = (
        _grouped_image(output, groups),
        _grouped_weight(weight, groups),
        _grouped_image(result, groups),
    )
    if weight.size == 0 or result.size == 0:
        finish(None, epilogue, result)
        return
    # The kernels pad the output with windows of zeros, which only matters to weights that are not finite.
    rank, pads = len(axes), not _is_finite(weight)

    def reaching(axis: Axis, positions: int, taps: int) -> int:
        count = (positions - 1 + (taps - 1) * axis.dilation) // axis.stride + 1
        return count if pads else min(count, axis.output)

    def elements(piece: list[int]) -> int:
        (groups, batch, ins, *positions), (outs, *taps) = piece[: 3 + rank], piece[3 + rank :]
        n, k = batch * math.prod(map(reaching, axes, positions, taps)), ins * math.prod(taps)
        return groups * (batch * ins * math.prod(positions) + k * n + outs * (2 * n + k))

    summed = (weight.shape[1], *weight.shape[3:])
    piece = piece_within(result.shape + summed, _limit(*weight.shape[1:3]), elements)
    matrices = _Matrices(rank, piece[2] > piece[2 + rank] // axes[-1].stride)
    for box in boxes(result.shape, piece[: 3 + rank]):
        group, batch, channels = box[:3]
        sums = zeros(lengths(box), widest_type(result), 2 if matrices.channels_last else -1)
        for out, *taps in boxes(summed, piece[3 + rank :]):
            near = [part_of(axis, box[3 + i], None, taps[i]) for i, axis in enumerate(axes)]
            reach = [axis.outputs_of(axis.size) for axis in near]
            windows = [
                slice(r.start, r.stop) if pads else clipped(r, a.output) for r, a in zip(reach, axes, strict=True)
            ]
            if min(counts := lengths(windows)) < 1:
                continue
            gradients = output[group, batch, out]
            if pads:
                shifts = [Axis(a.output, 1, 1, -w.start, 1, n) for a, w, n in zip(axes, windows, counts, strict=True)]
                gradients = patches(gradients, shifts, widest_type(output))[(slice(None),) * 3 + (0,) * rank]
            else:
                gradients = gradients[(..., *windows)]
            filters, rows = matrices.of_weight(weight[(group, out, channels, *taps)]), matrices.of_output(gradients)
            columns = product(rows.mT, filters) if matrices.channels_last else product(filters.mT, rows).mT
            columns = matrices.with_depth_split(columns, sums.shape[2], lengths(taps))
            columns = columns.reshape(*sums.shape[:2], *counts, *columns.shape[2:])
            columns = columns.transpose(0, 1, *range(2 + rank, columns.ndim), *range(2, 2 + rank))
            add_patches(columns, [part_of(axis, None, cut) for axis, cut in zip(near, windows, strict=True)], sums)
            del filters, rows, columns
        finish(sums, epilogue, result, box)


@np.errstate(all="ignore")
def sum_channels(image: np.ndarray, result: np.ndarray) -> None:
    """Over all axes but the second: the gradient of a bias."""
    for (channels,) in pieces(result.shape):
        store(image[:, channels].sum((0, *range(2, image.ndim)), widest_type(image)), result[channels])
