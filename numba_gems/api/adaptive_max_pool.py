"""Adaptive max pooling and its gradient."""

from collections.abc import Sequence
from typing import Literal, overload

from numba_gems.core.types import ArrayLike, ArrayT, DataFormat, IndexType, Nested, OutputSize
from numba_gems.ops.pool import ADAPTIVE_MAX_POOL, ADAPTIVE_MAX_POOL_BACKWARD

from .dispatching import call


@overload
def adaptive_max_pool1d(
    input: ArrayT | Nested,
    output_size: OutputSize,
    return_indices: Literal[False] = False,
    *,
    index_dtype: IndexType = "int64",
    data_format: DataFormat = "channels_first",
    out: ArrayLike | None = None,
) -> ArrayT: ...
@overload
def adaptive_max_pool1d(
    input: ArrayT | Nested,
    output_size: OutputSize,
    *,
    return_indices: Literal[True],
    index_dtype: IndexType = "int64",
    data_format: DataFormat = "channels_first",
    out: Sequence[ArrayLike] | None = None,
) -> tuple[ArrayT, ArrayT]: ...
@overload
def adaptive_max_pool1d(
    input: ArrayT | Nested,
    output_size: OutputSize,
    return_indices: bool = False,
    *,
    index_dtype: IndexType = "int64",
    data_format: DataFormat = "channels_first",
    out: ArrayLike | None = None,
) -> ArrayT | tuple[ArrayT, ArrayT]: ...
def adaptive_max_pool1d(
    input: ArrayT | Nested,
    output_size: OutputSize,
    return_indices: bool = False,
    *,
    index_dtype: IndexType = "int64",
    data_format: DataFormat = "channels_first",
    out: ArrayLike | None = None,
) -> ArrayT | tuple[ArrayT, ArrayT]:
    """The maxima of as many windows as `output_size` says, which together cover the last axis.

    With `return_indices`, also where each maximum is, as `max_pool1d` gives it.

    >>> adaptive_max_pool1d(np.array([3, 1, 4, 5, 2]).reshape(1, 5), 2).ravel()
    array([4, 5])
    """
    return call(ADAPTIVE_MAX_POOL, (input,), (1, output_size, return_indices, index_dtype, data_format), out)


def adaptive_max_pool1d_with_indices(
    input: ArrayT | Nested,
    output_size: OutputSize,
    return_indices: bool = False,
    *,
    index_dtype: IndexType = "int64",
    data_format: DataFormat = "channels_first",
    out: Sequence[ArrayLike] | None = None,
) -> tuple[ArrayT, ArrayT]:
    """`adaptive_max_pool1d` that returns (maxima, indices), whatever `return_indices` says.

    >>> adaptive_max_pool1d_with_indices(np.array([3, 1, 4, 5, 2]).reshape(1, 5), 2)[1].ravel()
    array([2, 3])
    """
    return call(ADAPTIVE_MAX_POOL, (input,), (1, output_size, True, index_dtype, data_format), out)


def adaptive_max_pool1d_backward(
    grad_output: ArrayT | Nested,
    input: ArrayLike,
    indices: ArrayLike,
    *,
    data_format: DataFormat = "channels_first",
    out: ArrayLike | None = None,
) -> ArrayT:
    """The gradient of `adaptive_max_pool1d` with respect to `input`, of which only shape and layout are read.

    `indices` are the forward pass's. One that lies outside its own window is ignored.

    >>> x = np.array([3.0, 1, 9, 5, 2]).reshape(1, 5)
    >>> y, indices = adaptive_max_pool1d_with_indices(x, 2)
    >>> adaptive_max_pool1d_backward(np.ones_like(y), x, indices).ravel()
    array([0., 0., 2., 0., 0.])
    """
    return call(ADAPTIVE_MAX_POOL_BACKWARD, (grad_output, input, indices), (1, data_format), out)


@overload
def adaptive_max_pool2d(
    input: ArrayT | Nested,
    output_size: OutputSize,
    return_indices: Literal[False] = False,
    *,
    index_dtype: IndexType = "int64",
    data_format: DataFormat = "channels_first",
    out: ArrayLike | None = None,
) -> ArrayT: ...
@overload
def adaptive_max_pool2d(
    input: ArrayT | Nested,
    output_size: OutputSize,
    *,
    return_indices: Literal[True],
    index_dtype: IndexType = "int64",
    data_format: DataFormat = "channels_first",
    out: Sequence[ArrayLike] | None = None,
) -> tuple[ArrayT, ArrayT]: ...
@overload
def adaptive_max_pool2d(
    input: ArrayT | Nested,
    output_size: OutputSize,
    return_indices: bool = False,
    *,
    index_dtype: IndexType = "int64",
    data_format: DataFormat = "channels_first",
    out: ArrayLike | None = None,
) -> ArrayT | tuple[ArrayT, ArrayT]: ...
def adaptive_max_pool2d(
    input: ArrayT | Nested,
    output_size: OutputSize,
    return_indices: bool = False,
    *,
    index_dtype: IndexType = "int64",
    data_format: DataFormat = "channels_first",
    out: ArrayLike | None = None,
) -> ArrayT | tuple[ArrayT, ArrayT]:
    """The maxima of as many windows as `output_size` says, which together cover the last two axes.

    With `return_indices`, also where each maximum is, as `max_pool2d` gives it.

    >>> adaptive_max_pool2d(np.array([3, 1, 4, 5, 2]).reshape(1, 1, 5), (1, 2)).ravel()
    array([4, 5])
    """
    return call(ADAPTIVE_MAX_POOL, (input,), (2, output_size, return_indices, index_dtype, data_format), out)


def adaptive_max_pool2d_with_indices(
    input: ArrayT | Nested,
    output_size: OutputSize,
    return_indices: bool = False,
    *,
    index_dtype: IndexType = "int64",
    data_format: DataFormat = "channels_first",
    out: Sequence[ArrayLike] | None = None,
) -> tuple[ArrayT, ArrayT]:
    """`adaptive_max_pool2d` that returns (maxima, indices), whatever `return_indices` says.

    >>> adaptive_max_pool2d_with_indices(np.array([3, 1, 4, 5, 2]).reshape(1, 1, 5), (1, 2))[1].ravel()
    array([2, 3])
    """
    return call(ADAPTIVE_MAX_POOL, (input,), (2, output_size, True, index_dtype, data_format), out)


def adaptive_max_pool2d_backward(
    grad_output: ArrayT | Nested,
    input: ArrayLike,
    indices: ArrayLike,
    *,
    data_format: DataFormat = "channels_first",
    out: ArrayLike | None = None,
) -> ArrayT:
    """The gradient of `adaptive_max_pool2d` with respect to `input`, of which only shape and layout are read.

    `indices` are the forward pass's. One that lies outside its own window is ignored.

    >>> x = np.array([3.0, 1, 9, 5, 2]).reshape(1, 1, 5)
    >>> y, indices = adaptive_max_pool2d_with_indices(x, (1, 2))
    >>> adaptive_max_pool2d_backward(np.ones_like(y), x, indices).ravel()
    array([0., 0., 2., 0., 0.])
    """
    return call(ADAPTIVE_MAX_POOL_BACKWARD, (grad_output, input, indices), (2, data_format), out)


@overload
def adaptive_max_pool3d(
    input: ArrayT | Nested,
    output_size: OutputSize,
    return_indices: Literal[False] = False,
    *,
    index_dtype: IndexType = "int64",
    data_format: DataFormat = "channels_first",
    out: ArrayLike | None = None,
) -> ArrayT: ...
@overload
def adaptive_max_pool3d(
    input: ArrayT | Nested,
    output_size: OutputSize,
    *,
    return_indices: Literal[True],
    index_dtype: IndexType = "int64",
    data_format: DataFormat = "channels_first",
    out: Sequence[ArrayLike] | None = None,
) -> tuple[ArrayT, ArrayT]: ...
@overload
def adaptive_max_pool3d(
    input: ArrayT | Nested,
    output_size: OutputSize,
    return_indices: bool = False,
    *,
    index_dtype: IndexType = "int64",
    data_format: DataFormat = "channels_first",
    out: ArrayLike | None = None,
) -> ArrayT | tuple[ArrayT, ArrayT]: ...
def adaptive_max_pool3d(
    input: ArrayT | Nested,
    output_size: OutputSize,
    return_indices: bool = False,
    *,
    index_dtype: IndexType = "int64",
    data_format: DataFormat = "channels_first",
    out: ArrayLike | None = None,
) -> ArrayT | tuple[ArrayT, ArrayT]:
    """The maxima of as many windows as `output_size` says, which together cover the last three axes.

    With `return_indices`, also where each maximum is, as `max_pool3d` gives it.

    >>> adaptive_max_pool3d(np.array([3, 1, 4, 5, 2]).reshape(1, 1, 1, 5), (1, 1, 2)).ravel()
    array([4, 5])
    """
    return call(ADAPTIVE_MAX_POOL, (input,), (3, output_size, return_indices, index_dtype, data_format), out)


def adaptive_max_pool3d_with_indices(
    input: ArrayT | Nested,
    output_size: OutputSize,
    return_indices: bool = False,
    *,
    index_dtype: IndexType = "int64",
    data_format: DataFormat = "channels_first",
    out: Sequence[ArrayLike] | None = None,
) -> tuple[ArrayT, ArrayT]:
    """`adaptive_max_pool3d` that returns (maxima, indices), whatever `return_indices` says.

    >>> adaptive_max_pool3d_with_indices(np.array([3, 1, 4, 5, 2]).reshape(1, 1, 1, 5), (1, 1, 2))[1].ravel()
    array([2, 3])
    """
    return call(ADAPTIVE_MAX_POOL, (input,), (3, output_size, True, index_dtype, data_format), out)


def adaptive_max_pool3d_backward(
    grad_output: ArrayT | Nested,
    input: ArrayLike,
    indices: ArrayLike,
    *,
    data_format: DataFormat = "channels_first",
    out: ArrayLike | None = None,
) -> ArrayT:
    """The gradient of `adaptive_max_pool3d` with respect to `input`, of which only shape and layout are read.

    `indices` are the forward pass's. One that lies outside its own window is ignored.

    >>> x = np.array([3.0, 1, 9, 5, 2]).reshape(1, 1, 1, 5)
    >>> y, indices = adaptive_max_pool3d_with_indices(x, (1, 1, 2))
    >>> adaptive_max_pool3d_backward(np.ones_like(y), x, indices).ravel()
    array([0., 0., 2., 0., 0.])
    """
    return call(ADAPTIVE_MAX_POOL_BACKWARD, (grad_output, input, indices), (3, data_format), out)
