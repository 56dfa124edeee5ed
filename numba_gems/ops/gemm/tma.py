"""Builds the tensor maps of operands and results, where their layouts suit TMA."""

import math
from typing import NamedTuple

from numba_gems.core.dtypes import COMPLEX, real_type
from numba_gems.core.matrix import Index, Matrix, Patches, count, index_map, merged
from numba_gems.core.params import INT32_MAX, TensorMap, fast_divmod

from .kernels.wgmma_config import TmaCoords

_CORNER_BITS = {1: 16, 2: 8, 3: 5}  # by the number of spatial axes
_RESULT_BOX = 64  # the longest side of a box that an epilogue stores


class TmaTensor(NamedTuple):
    map: TensorMap
    coords: TmaCoords

    def in_boxes_of(self, length: int, lines: int) -> TensorMap:
        """TMA has no complex type, and loads two real elements for each."""
        address, (along, *others) = self.map.address, self.map.sizes
        parts, address = 1 + (address.dtype in COMPLEX), address._replace(dtype=real_type(address.dtype))
        return self.map._replace(address=address, sizes=(parts * along, *others), box=(parts * length, lines))


def _is_stride(stride: int) -> bool:
    return 0 < stride < 2**40 and stride % 16 == 0


def of_matrix(matrix: Matrix, along: Index, lines: Index, taps: Index = ()) -> TmaTensor | None:
    """The map's axes are `along`, `lines`, and one whose step divides those of the batch and of `taps`."""
    along, lines, batch, taps = map(merged, (along, lines, matrix.batch, taps))
    if len(along) > 1 or len(lines) > 1 or (count(along) > 1 and along[0][1] != 1):
        return None
    unit = math.gcd(*(step for _, step in batch + taps)) or 16 // matrix.itemsize
    reaches = [(size - 1) * step // unit for size, step in batch + taps]
    first, size = -sum(reach for reach in reaches if reach < 0), 1 + sum(map(abs, reaches))
    strides = lines[0][1] * matrix.itemsize if count(lines) > 1 else 16, unit * matrix.itemsize
    if matrix.origin.alignment(()) < 16 or not all(map(_is_stride, strides)) or size > INT32_MAX:
        return None
    lowest = matrix.origin.address._replace(offset=matrix.origin.offset - first * strides[1])
    batch_map, tap_map = (index_map(tuple((n, step // unit) for n, step in index)) for index in (batch, taps))
    described = TensorMap(lowest, (count(along), count(lines), size), strides, (0, 0))
    return TmaTensor(described, TmaCoords(first, batch_map, tap_map))


def of_result(matrix: Matrix, along: Index, lines: Index) -> TmaTensor | None:
    """An index may have several axes if no box crosses the end of its last. The others join the map's third axis."""
    indices = merged(along), merged(lines)
    if any(len(index) > 1 and index[-1][0] % _RESULT_BOX for index in indices):
        return None
    tensor = of_matrix(matrix, indices[0][-1:], indices[1][-1:], indices[0][:-1] + indices[1][:-1])
    if not tensor:
        return None
    unit = tensor.map.strides[1] // matrix.itemsize
    taps, windows = (
        index_map((*((n, step // unit) for n, step in index[:-1]), (index[-1][0], 0))) for index in indices
    )
    return tensor._replace(coords=tensor.coords._replace(taps=taps, windows=windows))


def of_patches(patches: Patches) -> TmaTensor | None:
    """In im2col mode. Groups lie along the channel axis."""
    image, axes = patches.image, patches.window.axes[::-1]
    (groups, *sizes, channels), (group_step, *steps, channel_step) = image.shape, image.element_strides
    strides = tuple(step * image.itemsize if n > 1 else 16 for n, step in zip(sizes, steps, strict=True))[::-1]
    if image.alignment(()) < 16 or not all(map(_is_stride, strides)) or (channels > 1 and channel_step != 1):
        return None
    if groups > 1 and not (_is_stride(group_step * image.itemsize) and groups * group_step <= INT32_MAX):
        return None
    lower = tuple(-axis.before for axis in axes)
    upper = tuple((axis.output - 1) * axis.stride - axis.before - (axis.size - 1) for axis in axes)
    limit = 2 ** (_CORNER_BITS[len(axes)] - 1)
    if not all(-limit <= corner < limit for corner in lower + upper):
        return None
    if any(axis.stride > 8 or axis.span > 2 * limit for axis in axes):
        return None
    all_sizes = ((groups - 1) * group_step + channels, *sizes[::-1])
    traversal = (1, *(axis.stride for axis in axes), 1)
    windows = ((sizes[0], 0), *((axis.output, 0) for axis in axes[::-1]))
    taps = tuple((a.kernel, 0) for a in axes[::-1])
    coords = TmaCoords(
        0,
        index_map(((groups, group_step),)),
        index_map(taps),
        index_map(windows),
        fast_divmod(channels),
        count(taps) - 1,
        patches.bounds,
    )
    return TmaTensor(TensorMap(image.address, all_sizes, strides, (0, 0), traversal, (lower, upper)), coords)
