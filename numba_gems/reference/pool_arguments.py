"""The arguments of pooling, checked and in one form."""

from typing import Any, NamedTuple

import numpy as np

from numba_gems.core import checks
from numba_gems.core.errors import ArgumentTypeError, ArgumentValueError
from numba_gems.core.formats import Axes


class WindowAxis(NamedTuple):
    size: int
    kernel: int
    stride: int
    before: int
    after: int
    dilation: int


def image_axes(name: str, image: checks.Shaped, rank: int, data_format: str) -> Axes:
    axes = Axes.of(name, image.shape, rank, data_format)
    if 0 in axes.standard(image.shape)[1:]:
        raise ArgumentValueError(f"only the batch axis of {name} may be empty, got shape {image.shape}")
    return axes


def pool_axes(sizes: tuple[int, ...], kernel_size: Any, stride: Any, padding: Any, dilation: Any) -> list[WindowAxis]:
    rank = len(sizes)
    kernel = checks.per_axis("kernel_size", kernel_size, rank)
    defaulted = stride is None or (checks.is_sequence(stride) and len(stride) == 0)
    strides = kernel if defaulted else checks.per_axis("stride", stride, rank)
    pairs = checks.padding_pairs(padding, rank)
    if any(max(pair) > k // 2 for pair, k in zip(pairs, kernel, strict=True)):
        raise ArgumentValueError(f"padding must be at most half of kernel_size {kernel}, got {padding!r}")
    dilations = checks.per_axis("dilation", dilation, rank)
    return [WindowAxis(sizes[i], kernel[i], strides[i], *pairs[i], dilations[i]) for i in range(rank)]


def some_window_fits(pooled: tuple[int, ...], spatial: list[WindowAxis]) -> None:
    if min(pooled) < 1:
        padded = tuple(axis.size + axis.before + axis.after for axis in spatial)
        window = tuple((axis.kernel - 1) * axis.dilation + 1 for axis in spatial)
        raise ArgumentValueError(
            f"kernel_size and dilation span {window}, which must fit into the padded input of {padded}"
        )


def index_type(index_dtype: Any, plane: int) -> np.dtype:
    dtype = checks.named_dtype("index_dtype", index_dtype, ("int32", "int64"))
    if plane > np.iinfo(dtype).max + 1:
        raise ArgumentValueError(f"index_dtype {dtype} cannot number a plane of {plane} elements; use int64")
    return dtype


def indices_for(indices: checks.Shaped, shape: tuple[int, ...]) -> None:
    if indices.dtype.name not in ("int32", "int64"):
        raise ArgumentTypeError(f"indices must be int32 or int64, got {indices.dtype}")
    checks.has_shape("indices", indices, shape)


def unpooled_sizes(output_size: Any, natural: tuple[int, ...], strides: list[int], axes: Axes) -> tuple[int, ...]:
    """The spatial size that unpooling gives: `output_size` if it is within a stride of the `natural` one."""
    sizes = natural
    if output_size is not None:
        given = list(output_size) if checks.is_sequence(output_size) else [output_size]
        if len(given) not in (axes.rank, axes.rank + 1 + axes.batched, axes.rank + 2):
            raise ArgumentValueError(
                f"output_size must be the {axes.rank} spatial sizes or a whole shape, got {output_size!r}"
            )
        if axes.channels_last and len(given) > axes.rank:
            given.pop()
        sizes = tuple(checks.integer("output_size", n) for n in given[-axes.rank :])
        if any(abs(n - usual) >= stride for n, usual, stride in zip(sizes, natural, strides, strict=True)):
            raise ArgumentValueError(
                f"output_size must be less than a stride {tuple(strides)} from {natural}, got {sizes}"
            )
    if min(sizes) < 1:
        raise ArgumentValueError(
            f"output_size, or the size that kernel_size and padding imply, must be positive; got {sizes}"
        )
    return sizes


def adaptive_sizes(output_size: Any, sizes: tuple[int, ...]) -> tuple[int, ...]:
    """None keeps an axis's size."""
    if checks.is_sequence(output_size) and len(output_size) == len(sizes):
        output_size = [size if given is None else given for given, size in zip(output_size, sizes, strict=True)]
    return checks.per_axis("output_size", output_size, len(sizes))


def spatial_shape(grad_output: checks.Shaped, rank: int, data_format: str) -> tuple[int, ...]:
    return image_axes("grad_output", grad_output, rank, data_format).standard(grad_output.shape)[2:]


def divisor_choice(count_include_pad: Any, divisor_override: Any) -> tuple[bool, int | None]:
    override = None if divisor_override is None else checks.integer("divisor_override", divisor_override)
    if override == 0:
        raise ArgumentValueError("divisor_override must be None or an integer other than 0, got 0")
    return checks.flag("count_include_pad", count_include_pad), override
