"""Where an image's batch, channel and spatial axes are, in its shape and in memory."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

import numpy as np

from . import checks
from .errors import ArgumentValueError
from .types import DataFormat, Shape, Shaped

_NAMES = get_args(DataFormat)


@dataclass(frozen=True)
class ImageFormat:
    """Translates between the caller's shapes and the standard (batch, channels, *spatial)."""

    rank: int
    batched: bool
    channels_last: bool

    @classmethod
    def of(cls, name: str, shape: Sequence[int], rank: int, data_format: object) -> "ImageFormat":
        last = checks.choice("data_format", data_format, _NAMES) == "channels_last"
        if len(shape) not in (rank + 1, rank + 2):
            raise ArgumentValueError(
                f"{name} must have a channel axis, {rank} spatial and perhaps a batch axis; got shape {tuple(shape)}"
            )
        return cls(rank, len(shape) == rank + 2, last)

    @property
    def to_standard(self) -> tuple[int, ...]:
        """The transposition that makes the caller's array standard, once it has a batch axis."""
        return (0, self.rank + 1, *range(1, self.rank + 1)) if self.channels_last else tuple(range(self.rank + 2))

    def standard(self, per_axis: Sequence[int], batch: int = 1) -> tuple[int, ...]:
        """The caller's shape or strides in standard order."""
        full = tuple(per_axis) if self.batched else (batch, *per_axis)
        return tuple(full[axis] for axis in self.to_standard)

    def callers(self, shape: Sequence[int]) -> tuple[int, ...]:
        full = (shape[0], *shape[2:], shape[1]) if self.channels_last else tuple(shape)
        return full if self.batched else full[1:]

    def spatial(self, shape: Shape) -> Shape:
        return shape[-self.rank - 1 : -1] if self.channels_last else shape[-self.rank :]

    def resized(self, shape: Shape, spatial: Shape) -> Shape:
        """The caller's shape with other spatial sizes."""
        return self.callers((*self.standard(shape)[:2], *spatial))

    def order_with(self, channels_innermost: bool) -> Shape:
        """The caller's axes in memory, from outermost to innermost."""
        axes, channel = tuple(range(self.rank + 1 + self.batched)), int(self.batched)
        if self.channels_last or not channels_innermost:
            return axes
        return (*axes[:channel], *axes[channel + 1 :], channel)

    def memory_order(self, *images: Shaped) -> Shape:
        """For a result that follows `images`."""
        return self.order_with(any(_has_channels_last_memory(image, self.rank) for image in images))

    def standard_view(self, array: np.ndarray) -> np.ndarray:
        return (array if self.batched else array[None]).transpose(self.to_standard)


def _has_channels_last_memory(image: Shaped, rank: int) -> bool:
    channel = len(image.shape) - rank - 1
    inner_to_outer = [channel, *range(len(image.shape) - 1, channel, -1), *range(channel)]
    steps = [abs(image.strides[axis]) for axis in inner_to_outer if image.shape[axis] > 1]
    if 0 in image.shape or image.strides[channel] == 0:
        return False
    if image.shape[channel] > 1 and max(image.shape[channel + 1 :]) > 1:
        return all(inner < outer for inner, outer in itertools.pairwise(steps))
    # Both layouts are the same memory here. Like torch, go by the strides of the axes of length one too.
    reach = 0
    for axis in inner_to_outer:
        if image.strides[axis] < reach:
            return False
        reach = image.strides[axis] * image.shape[axis]
    return max(image.shape[channel:]) > 1
