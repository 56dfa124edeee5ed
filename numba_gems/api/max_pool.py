"""Max pooling."""

from collections.abc import Sequence
from typing import Literal, overload

from numba_gems.core.types import ArrayLike, ArrayT, DataFormat, IndexType, Ints, Nested, Padding
from numba_gems.ops.pool import MAX_POOL

from .dispatching import call


@overload
def max_pool1d(
    input: ArrayT | Nested,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: Literal[False] = False,
    *,
    index_dtype: IndexType = "int64",
    data_format: DataFormat = "channels_first",
    out: ArrayLike | None = None,
) -> ArrayT: ...
@overload
def max_pool1d(
    input: ArrayT | Nested,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    *,
    return_indices: Literal[True],
    index_dtype: IndexType = "int64",
    data_format: DataFormat = "channels_first",
    out: Sequence[ArrayLike] | None = None,
) -> tuple[ArrayT, ArrayT]: ...
@overload
def max_pool1d(
    input: ArrayT | Nested,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    index_dtype: IndexType = "int64",
    data_format: DataFormat = "channels_first",
    out: ArrayLike | None = None,
) -> ArrayT | tuple[ArrayT, ArrayT]: ...
def max_pool1d(
    input: ArrayT | Nested,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    index_dtype: IndexType = "int64",
    data_format: DataFormat = "channels_first",
    out: ArrayLike | None = None,
) -> ArrayT | tuple[ArrayT, ArrayT]:
    """The maximum of each window over the last axis of a (batch, channels, ...) array; batch is optional.

    With `return_indices`, also where each maximum is, as a flat index into its channel's plane.
    The first of equal values wins, and the last NaN. `stride` defaults to `kernel_size`.

    >>> x = np.array([3, 1, 4, 5]).reshape(1, 4)
    >>> max_pool1d(x, 2, ceil_mode=True).ravel()
    array([3, 5])
    """
    options = 1, kernel_size, stride, padding, dilation, ceil_mode, return_indices, index_dtype, data_format
    return call(MAX_POOL, (input,), options, out)


@overload
def max_pool2d(
    input: ArrayT | Nested,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: Literal[False] = False,
    *,
    index_dtype: IndexType = "int64",
    data_format: DataFormat = "channels_first",
    out: ArrayLike | None = None,
) -> ArrayT: ...
@overload
def max_pool2d(
    input: ArrayT | Nested,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    *,
    return_indices: Literal[True],
    index_dtype: IndexType = "int64",
    data_format: DataFormat = "channels_first",
    out: Sequence[ArrayLike] | None = None,
) -> tuple[ArrayT, ArrayT]: ...
@overload
def max_pool2d(
    input: ArrayT | Nested,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    index_dtype: IndexType = "int64",
    data_format: DataFormat = "channels_first",
    out: ArrayLike | None = None,
) -> ArrayT | tuple[ArrayT, ArrayT]: ...
def max_pool2d(
    input: ArrayT | Nested,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    index_dtype: IndexType = "int64",
    data_format: DataFormat = "channels_first",
    out: ArrayLike | None = None,
) -> ArrayT | tuple[ArrayT, ArrayT]:
    """The maximum of each window over the last two axes of a (batch, channels, ...) array; batch is optional.

    With `return_indices`, also where each maximum is, as a flat index into its channel's plane.
    The first of equal values wins, and the last NaN. `stride` defaults to `kernel_size`.

    >>> x = np.array([3, 1, 4, 5]).reshape(1, 1, 4)
    >>> max_pool2d(x, 2, ceil_mode=True).ravel()
    array([3, 5])
    """
    options = 2, kernel_size, stride, padding, dilation, ceil_mode, return_indices, index_dtype, data_format
    return call(MAX_POOL, (input,), options, out)


@overload
def max_pool3d(
    input: ArrayT | Nested,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: Literal[False] = False,
    *,
    index_dtype: IndexType = "int64",
    data_format: DataFormat = "channels_first",
    out: ArrayLike | None = None,
) -> ArrayT: ...
@overload
def max_pool3d(
    input: ArrayT | Nested,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    *,
    return_indices: Literal[True],
    index_dtype: IndexType = "int64",
    data_format: DataFormat = "channels_first",
    out: Sequence[ArrayLike] | None = None,
) -> tuple[ArrayT, ArrayT]: ...
@overload
def max_pool3d(
    input: ArrayT | Nested,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    index_dtype: IndexType = "int64",
    data_format: DataFormat = "channels_first",
    out: ArrayLike | None = None,
) -> ArrayT | tuple[ArrayT, ArrayT]: ...
def max_pool3d(
    input: ArrayT | Nested,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    index_dtype: IndexType = "int64",
    data_format: DataFormat = "channels_first",
    out: ArrayLike | None = None,
) -> ArrayT | tuple[ArrayT, ArrayT]:
    """The maximum of each window over the last three axes of a (batch, channels, ...) array; batch is optional.

    With `return_indices`, also where each maximum is, as a flat index into its channel's plane.
    The first of equal values wins, and the last NaN. `stride` defaults to `kernel_size`.

    >>> x = np.array([3, 1, 4, 5]).reshape(1, 1, 1, 4)
    >>> max_pool3d(x, 2, ceil_mode=True).ravel()
    array([3, 5])
    """
    options = 3, kernel_size, stride, padding, dilation, ceil_mode, return_indices, index_dtype, data_format
    return call(MAX_POOL, (input,), options, out)
