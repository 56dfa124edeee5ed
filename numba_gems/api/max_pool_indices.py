"""Max pooling with indices, and what takes those indices: its gradient, and unpooling."""

from collections.abc import Sequence

from numba_gems.core.types import ArrayLike, ArrayT, DataFormat, IndexType, Ints, Nested, Padding
from numba_gems.ops.pool import MAX_POOL, MAX_POOL_BACKWARD, MAX_UNPOOL

from .dispatching import call


def max_pool1d_with_indices(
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
    out: Sequence[ArrayLike] | None = None,
) -> tuple[ArrayT, ArrayT]:
    """`max_pool1d` that returns (maxima, indices), whatever `return_indices` says.

    >>> x = np.array([3, 1, 4, 5]).reshape(1, 4)
    >>> max_pool1d_with_indices(x, 2, ceil_mode=True)[1].ravel()
    array([0, 3])
    """
    options = 1, kernel_size, stride, padding, dilation, ceil_mode, True, index_dtype, data_format
    return call(MAX_POOL, (input,), options, out)


def max_pool2d_with_indices(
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
    out: Sequence[ArrayLike] | None = None,
) -> tuple[ArrayT, ArrayT]:
    """`max_pool2d` that returns (maxima, indices), whatever `return_indices` says.

    >>> x = np.array([3, 1, 4, 5]).reshape(1, 1, 4)
    >>> max_pool2d_with_indices(x, 2, ceil_mode=True)[1].ravel()
    array([0, 3])
    """
    options = 2, kernel_size, stride, padding, dilation, ceil_mode, True, index_dtype, data_format
    return call(MAX_POOL, (input,), options, out)


def max_pool3d_with_indices(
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
    out: Sequence[ArrayLike] | None = None,
) -> tuple[ArrayT, ArrayT]:
    """`max_pool3d` that returns (maxima, indices), whatever `return_indices` says.

    >>> x = np.array([3, 1, 4, 5]).reshape(1, 1, 1, 4)
    >>> max_pool3d_with_indices(x, 2, ceil_mode=True)[1].ravel()
    array([0, 3])
    """
    options = 3, kernel_size, stride, padding, dilation, ceil_mode, True, index_dtype, data_format
    return call(MAX_POOL, (input,), options, out)


def max_pool1d_backward(
    grad_output: ArrayT | Nested,
    input: ArrayLike,
    indices: ArrayLike,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    *,
    data_format: DataFormat = "channels_first",
    out: ArrayLike | None = None,
) -> ArrayT:
    """The gradient of `max_pool1d` with respect to `input`, of which only shape and layout are read.

    `indices` are the forward pass's. One that is no tap of its own window is ignored.

    >>> x = np.array([3.0, 1, 4, 5]).reshape(1, 4)
    >>> y, indices = max_pool1d_with_indices(x, 2, ceil_mode=True)
    >>> max_pool1d_backward(np.ones_like(y), x, indices, 2, ceil_mode=True).ravel()
    array([1., 0., 0., 1.])
    """
    options = 1, kernel_size, stride, padding, dilation, ceil_mode, data_format
    return call(MAX_POOL_BACKWARD, (grad_output, input, indices), options, out)


def max_pool2d_backward(
    grad_output: ArrayT | Nested,
    input: ArrayLike,
    indices: ArrayLike,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    *,
    data_format: DataFormat = "channels_first",
    out: ArrayLike | None = None,
) -> ArrayT:
    """The gradient of `max_pool2d` with respect to `input`, of which only shape and layout are read.

    `indices` are the forward pass's. One that is no tap of its own window is ignored.

    >>> x = np.array([3.0, 1, 4, 5]).reshape(1, 1, 4)
    >>> y, indices = max_pool2d_with_indices(x, 2, ceil_mode=True)
    >>> max_pool2d_backward(np.ones_like(y), x, indices, 2, ceil_mode=True).ravel()
    array([1., 0., 0., 1.])
    """
    options = 2, kernel_size, stride, padding, dilation, ceil_mode, data_format
    return call(MAX_POOL_BACKWARD, (grad_output, input, indices), options, out)


def max_pool3d_backward(
    grad_output: ArrayT | Nested,
    input: ArrayLike,
    indices: ArrayLike,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    *,
    data_format: DataFormat = "channels_first",
    out: ArrayLike | None = None,
) -> ArrayT:
    """The gradient of `max_pool3d` with respect to `input`, of which only shape and layout are read.

    `indices` are the forward pass's. One that is no tap of its own window is ignored.

    >>> x = np.array([3.0, 1, 4, 5]).reshape(1, 1, 1, 4)
    >>> y, indices = max_pool3d_with_indices(x, 2, ceil_mode=True)
    >>> max_pool3d_backward(np.ones_like(y), x, indices, 2, ceil_mode=True).ravel()
    array([1., 0., 0., 1.])
    """
    options = 3, kernel_size, stride, padding, dilation, ceil_mode, data_format
    return call(MAX_POOL_BACKWARD, (grad_output, input, indices), options, out)


def max_unpool1d(
    input: ArrayT | Nested,
    indices: ArrayLike,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    output_size: Ints | None = None,
    *,
    data_format: DataFormat = "channels_first",
    out: ArrayLike | None = None,
) -> ArrayT:
    """Put each element of `input` at its index in a plane of zeros. Among duplicates the last wins.

    >>> x = np.array([3, 1, 4, 5]).reshape(1, 4)
    >>> y, indices = max_pool1d_with_indices(x, 2, ceil_mode=True)
    >>> max_unpool1d(y, indices, 2, output_size=x.shape).ravel()
    array([3, 0, 0, 5])
    """
    return call(MAX_UNPOOL, (input, indices), (1, kernel_size, stride, padding, output_size, data_format), out)


def max_unpool2d(
    input: ArrayT | Nested,
    indices: ArrayLike,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    output_size: Ints | None = None,
    *,
    data_format: DataFormat = "channels_first",
    out: ArrayLike | None = None,
) -> ArrayT:
    """Put each element of `input` at its index in a plane of zeros. Among duplicates the last wins.

    >>> x = np.array([3, 1, 4, 5]).reshape(1, 1, 4)
    >>> y, indices = max_pool2d_with_indices(x, 2, ceil_mode=True)
    >>> max_unpool2d(y, indices, 2, output_size=x.shape).ravel()
    array([3, 0, 0, 5])
    """
    return call(MAX_UNPOOL, (input, indices), (2, kernel_size, stride, padding, output_size, data_format), out)


def max_unpool3d(
    input: ArrayT | Nested,
    indices: ArrayLike,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    output_size: Ints | None = None,
    *,
    data_format: DataFormat = "channels_first",
    out: ArrayLike | None = None,
) -> ArrayT:
    """Put each element of `input` at its index in a plane of zeros. Among duplicates the last wins.

    >>> x = np.array([3, 1, 4, 5]).reshape(1, 1, 1, 4)
    >>> y, indices = max_pool3d_with_indices(x, 2, ceil_mode=True)
    >>> max_unpool3d(y, indices, 2, output_size=x.shape).ravel()
    array([3, 0, 0, 5])
    """
    return call(MAX_UNPOOL, (input, indices), (3, kernel_size, stride, padding, output_size, data_format), out)
