"""Average pooling and its gradient."""

from numba_gems.core.types import ArrayLike, ArrayT, DataFormat, Ints, Nested, NumberType, OutputSize, Padding
from numba_gems.ops.pool import ADAPTIVE_AVG_POOL, ADAPTIVE_AVG_POOL_BACKWARD, AVG_POOL, AVG_POOL_BACKWARD

from .dispatching import call


def avg_pool1d(
    input: ArrayT | Nested,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    *,
    out_dtype: NumberType | None = None,
    data_format: DataFormat = "channels_first",
    out: ArrayLike | None = None,
) -> ArrayT:
    """The mean of each window over the last axis of a (batch, channels, ...) array; batch is optional.

    >>> avg_pool1d(np.array([3.0, 1, 4, 5]).reshape(1, 4), 2, ceil_mode=True).ravel()
    array([2. , 4.5])

    Integers give float32 up to 16 bits, and float64 above. An integer `out_dtype` rounds to nearest even and saturates.

    >>> avg_pool1d(np.uint16([3, 4, 4, 5]).reshape(1, 4), 2, ceil_mode=True, out_dtype="uint16").ravel()
    array([4, 4], dtype=uint16)
    """
    window = kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
    return call(AVG_POOL, (input,), (1, data_format, window, out_dtype), out)


def avg_pool2d(
    input: ArrayT | Nested,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    *,
    out_dtype: NumberType | None = None,
    data_format: DataFormat = "channels_first",
    out: ArrayLike | None = None,
) -> ArrayT:
    """The mean of each window over the last two axes of a (batch, channels, ...) array; batch is optional.

    >>> avg_pool2d(np.array([3.0, 1, 4, 5]).reshape(1, 1, 4), 2, ceil_mode=True).ravel()
    array([2. , 4.5])

    Integers give float32 up to 16 bits, and float64 above. An integer `out_dtype` rounds to nearest even and saturates.

    >>> avg_pool2d(np.uint16([3, 4, 4, 5]).reshape(1, 1, 4), 2, ceil_mode=True, out_dtype="uint16").ravel()
    array([4, 4], dtype=uint16)
    """
    window = kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
    return call(AVG_POOL, (input,), (2, data_format, window, out_dtype), out)


def avg_pool3d(
    input: ArrayT | Nested,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    *,
    out_dtype: NumberType | None = None,
    data_format: DataFormat = "channels_first",
    out: ArrayLike | None = None,
) -> ArrayT:
    """The mean of each window over the last three axes of a (batch, channels, ...) array; batch is optional.

    >>> avg_pool3d(np.array([3.0, 1, 4, 5]).reshape(1, 1, 1, 4), 2, ceil_mode=True).ravel()
    array([2. , 4.5])

    Integers give float32 up to 16 bits, and float64 above. An integer `out_dtype` rounds to nearest even and saturates.

    >>> avg_pool3d(np.uint16([3, 4, 4, 5]).reshape(1, 1, 1, 4), 2, ceil_mode=True, out_dtype="uint16").ravel()
    array([4, 4], dtype=uint16)
    """
    window = kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
    return call(AVG_POOL, (input,), (3, data_format, window, out_dtype), out)


def avg_pool1d_backward(
    grad_output: ArrayT | Nested,
    input: ArrayLike,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    *,
    data_format: DataFormat = "channels_first",
    out: ArrayLike | None = None,
) -> ArrayT:
    """The gradient of `avg_pool1d` with respect to `input`, of which only shape and layout are read.

    >>> gradient, x = np.array([2.0, 4]).reshape(1, 2), np.empty((1, 4))
    >>> avg_pool1d_backward(gradient, x, 2, ceil_mode=True).ravel()
    array([1., 1., 2., 2.])
    """
    window = kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
    return call(AVG_POOL_BACKWARD, (grad_output, input), (1, data_format, window), out)


def avg_pool2d_backward(
    grad_output: ArrayT | Nested,
    input: ArrayLike,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    *,
    data_format: DataFormat = "channels_first",
    out: ArrayLike | None = None,
) -> ArrayT:
    """The gradient of `avg_pool2d` with respect to `input`, of which only shape and layout are read.

    >>> gradient, x = np.array([2.0, 4]).reshape(1, 1, 2), np.empty((1, 1, 4))
    >>> avg_pool2d_backward(gradient, x, 2, ceil_mode=True).ravel()
    array([1., 1., 2., 2.])
    """
    window = kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
    return call(AVG_POOL_BACKWARD, (grad_output, input), (2, data_format, window), out)


def avg_pool3d_backward(
    grad_output: ArrayT | Nested,
    input: ArrayLike,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    *,
    data_format: DataFormat = "channels_first",
    out: ArrayLike | None = None,
) -> ArrayT:
    """The gradient of `avg_pool3d` with respect to `input`, of which only shape and layout are read.

    >>> gradient, x = np.array([2.0, 4]).reshape(1, 1, 1, 2), np.empty((1, 1, 1, 4))
    >>> avg_pool3d_backward(gradient, x, 2, ceil_mode=True).ravel()
    array([1., 1., 2., 2.])
    """
    window = kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
    return call(AVG_POOL_BACKWARD, (grad_output, input), (3, data_format, window), out)


def adaptive_avg_pool1d(
    input: ArrayT | Nested,
    output_size: OutputSize,
    *,
    out_dtype: NumberType | None = None,
    data_format: DataFormat = "channels_first",
    out: ArrayLike | None = None,
) -> ArrayT:
    """The means of as many windows as `output_size` says, which together cover the last axis.

    >>> adaptive_avg_pool1d(np.array([3.0, 1, 4, 5]).reshape(1, 4), 1).ravel()
    array([3.25])
    """
    return call(ADAPTIVE_AVG_POOL, (input,), (1, data_format, output_size, out_dtype), out)


def adaptive_avg_pool2d(
    input: ArrayT | Nested,
    output_size: OutputSize,
    *,
    out_dtype: NumberType | None = None,
    data_format: DataFormat = "channels_first",
    out: ArrayLike | None = None,
) -> ArrayT:
    """The means of as many windows as `output_size` says, which together cover the last two axes.

    >>> adaptive_avg_pool2d(np.array([3.0, 1, 4, 5]).reshape(1, 1, 4), 1).ravel()
    array([3.25])
    """
    return call(ADAPTIVE_AVG_POOL, (input,), (2, data_format, output_size, out_dtype), out)


def adaptive_avg_pool3d(
    input: ArrayT | Nested,
    output_size: OutputSize,
    *,
    out_dtype: NumberType | None = None,
    data_format: DataFormat = "channels_first",
    out: ArrayLike | None = None,
) -> ArrayT:
    """The means of as many windows as `output_size` says, which together cover the last three axes.

    >>> adaptive_avg_pool3d(np.array([3.0, 1, 4, 5]).reshape(1, 1, 1, 4), 1).ravel()
    array([3.25])
    """
    return call(ADAPTIVE_AVG_POOL, (input,), (3, data_format, output_size, out_dtype), out)


def adaptive_avg_pool1d_backward(
    grad_output: ArrayT | Nested,
    input: ArrayLike,
    *,
    data_format: DataFormat = "channels_first",
    out: ArrayLike | None = None,
) -> ArrayT:
    """The gradient of `adaptive_avg_pool1d` with respect to `input`, of which only shape and layout are read.

    >>> adaptive_avg_pool1d_backward(np.ones((1, 2)), np.empty((1, 3))).ravel()
    array([0.5, 1. , 0.5])
    """
    return call(ADAPTIVE_AVG_POOL_BACKWARD, (grad_output, input), (1, data_format), out)


def adaptive_avg_pool2d_backward(
    grad_output: ArrayT | Nested,
    input: ArrayLike,
    *,
    data_format: DataFormat = "channels_first",
    out: ArrayLike | None = None,
) -> ArrayT:
    """The gradient of `adaptive_avg_pool2d` with respect to `input`, of which only shape and layout are read.

    >>> adaptive_avg_pool2d_backward(np.ones((1, 1, 2)), np.empty((1, 1, 3))).ravel()
    array([0.5, 1. , 0.5])
    """
    return call(ADAPTIVE_AVG_POOL_BACKWARD, (grad_output, input), (2, data_format), out)


def adaptive_avg_pool3d_backward(
    grad_output: ArrayT | Nested,
    input: ArrayLike,
    *,
    data_format: DataFormat = "channels_first",
    out: ArrayLike | None = None,
) -> ArrayT:
    """The gradient of `adaptive_avg_pool3d` with respect to `input`, of which only shape and layout are read.

    >>> adaptive_avg_pool3d_backward(np.ones((1, 1, 1, 2)), np.empty((1, 1, 1, 3))).ravel()
    array([0.5, 1. , 0.5])
    """
    return call(ADAPTIVE_AVG_POOL_BACKWARD, (grad_output, input), (3, data_format), out)
