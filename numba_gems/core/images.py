"""Images in the standard order (batch, channels, *spatial), and how general kernels index them."""

from typing import NamedTuple

from .array import Array
from .formats import ImageFormat
from .params import INT32_MAX, FastDivmod, Int64, Pointer, fast_divmod64


def standard(image: Array, format: ImageFormat) -> Array:
    return (image if format.batched else image.with_axis(0)).transposed(format.to_standard)


def channels_are_innermost(image: Array) -> bool:
    spatial = [abs(step) for n, step in zip(image.shape[2:], image.strides[2:], strict=True) if n > 1]
    return image.shape[1] > 1 and all(abs(image.strides[1]) < step for step in spatial)


class Strided(NamedTuple):
    """A standard image with three spatial axes, as a kernel receives it."""

    data: Pointer
    batch: int
    channel: int
    steps: tuple[int, ...]


def strided(image: Array) -> Strided:
    batch, channel, *spatial = image.element_strides
    return Strided(image.pointer, Int64(batch), Int64(channel), tuple(map(Int64, [0] * (3 - len(spatial)) + spatial)))


class Strided32(NamedTuple):
    """An array whose offsets within one item of the batch fit in 32 bits."""

    data: Pointer
    batch: int
    steps: tuple[int, ...]  # of the other axes


def _steps_within_item(image: Array) -> tuple[int, ...]:
    return tuple(step * (size > 1) for size, step in zip(image.shape[1:], image.element_strides[1:], strict=True))


def fits_32_bits(image: Array) -> bool:
    axes = zip(image.shape[1:], _steps_within_item(image), strict=True)
    return sum(size * abs(step) for size, step in axes) <= INT32_MAX


def strided32(image: Array) -> Strided32:
    return Strided32(image.pointer, Int64(image.element_strides[0]), _steps_within_item(image))


class IndexSpace(NamedTuple):
    """Numbers an image's elements in memory order. One of the two channel counts is 1."""

    total: int
    outer_channels: FastDivmod
    spatial: tuple[FastDivmod, ...]
    inner_channels: FastDivmod


def index_space(image: Array) -> IndexSpace:
    outer, inner = (1, image.shape[1]) if channels_are_innermost(image) else (image.shape[1], 1)
    spatial = (1,) * (5 - image.ndim) + image.shape[2:]
    return IndexSpace(Int64(image.size), fast_divmod64(outer), tuple(map(fast_divmod64, spatial)), fast_divmod64(inner))
