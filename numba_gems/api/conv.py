"""Convolution and its transpose."""

from numba_gems.core.types import (
    ActivationLike,
    Algorithm,
    ArrayLike,
    ArrayT,
    Config,
    DataFormat,
    InexactType,
    Ints,
    Nested,
    Padding,
    PaddingName,
    Precision,
    Scale,
)
from numba_gems.ops.conv import CONV
from numba_gems.ops.conv.spec import WORKSPACE_LIMIT

from .dispatching import call


def conv1d(
    input: ArrayT | Nested,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: Ints = 1,
    padding: Padding | PaddingName = 0,
    dilation: Ints = 1,
    groups: int = 1,
    *,
    alpha: Scale = 1,
    beta: Scale = 1,
    residual: ArrayLike | None = None,
    activation: ActivationLike | None = None,
    algorithm: Algorithm = "auto",
    precision: Precision = "ieee",
    out_dtype: InexactType | None = None,
    split_k: int | None = None,
    config: Config | None = None,
    workspace_limit: int = WORKSPACE_LIMIT,
    data_format: DataFormat = "channels_first",
    out: ArrayLike | None = None,
) -> ArrayT:
    """`activation(alpha * convolution + bias + beta * residual)` over the last axis, rounded once.

    `input` is ([batch,] channels, ...) and `weight` (out, channels / groups, ...); the filter is not flipped.
    `padding` may also be (before, after) pairs, "valid" or "same". The call takes at most `workspace_limit` bytes
    beyond its result.

    >>> x, w = np.array([1.0, 2, 3, 4]).reshape(1, 4), np.array([1.0, 10]).reshape(1, 1, 2)
    >>> conv1d(x, w, padding="same").ravel()
    array([21., 32., 43.,  4.])
    """
    window = 1, stride, padding, dilation, groups, 0, data_format
    keywords = alpha, beta, activation, algorithm, precision, out_dtype, split_k, config, workspace_limit
    return call(CONV, (input, weight, bias, residual), (False, window, keywords), out)


def conv2d(
    input: ArrayT | Nested,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: Ints = 1,
    padding: Padding | PaddingName = 0,
    dilation: Ints = 1,
    groups: int = 1,
    *,
    alpha: Scale = 1,
    beta: Scale = 1,
    residual: ArrayLike | None = None,
    activation: ActivationLike | None = None,
    algorithm: Algorithm = "auto",
    precision: Precision = "ieee",
    out_dtype: InexactType | None = None,
    split_k: int | None = None,
    config: Config | None = None,
    workspace_limit: int = WORKSPACE_LIMIT,
    data_format: DataFormat = "channels_first",
    out: ArrayLike | None = None,
) -> ArrayT:
    """`activation(alpha * convolution + bias + beta * residual)` over the last two axes, rounded once.

    `input` is ([batch,] channels, ...) and `weight` (out, channels / groups, ...); the filter is not flipped.
    `padding` may also be (before, after) pairs, "valid" or "same". The call takes at most `workspace_limit` bytes
    beyond its result.

    >>> x, w = np.array([1.0, 2, 3, 4]).reshape(1, 1, 4), np.array([1.0, 10]).reshape(1, 1, 1, 2)
    >>> conv2d(x, w, padding="same").ravel()
    array([21., 32., 43.,  4.])
    """
    window = 2, stride, padding, dilation, groups, 0, data_format
    keywords = alpha, beta, activation, algorithm, precision, out_dtype, split_k, config, workspace_limit
    return call(CONV, (input, weight, bias, residual), (False, window, keywords), out)


def conv3d(
    input: ArrayT | Nested,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: Ints = 1,
    padding: Padding | PaddingName = 0,
    dilation: Ints = 1,
    groups: int = 1,
    *,
    alpha: Scale = 1,
    beta: Scale = 1,
    residual: ArrayLike | None = None,
    activation: ActivationLike | None = None,
    algorithm: Algorithm = "auto",
    precision: Precision = "ieee",
    out_dtype: InexactType | None = None,
    split_k: int | None = None,
    config: Config | None = None,
    workspace_limit: int = WORKSPACE_LIMIT,
    data_format: DataFormat = "channels_first",
    out: ArrayLike | None = None,
) -> ArrayT:
    """`activation(alpha * convolution + bias + beta * residual)` over the last three axes, rounded once.

    `input` is ([batch,] channels, ...) and `weight` (out, channels / groups, ...); the filter is not flipped.
    `padding` may also be (before, after) pairs, "valid" or "same". The call takes at most `workspace_limit` bytes
    beyond its result.

    >>> x, w = np.array([1.0, 2, 3, 4]).reshape(1, 1, 1, 4), np.array([1.0, 10]).reshape(1, 1, 1, 1, 2)
    >>> conv3d(x, w, padding="same").ravel()
    array([21., 32., 43.,  4.])
    """
    window = 3, stride, padding, dilation, groups, 0, data_format
    keywords = alpha, beta, activation, algorithm, precision, out_dtype, split_k, config, workspace_limit
    return call(CONV, (input, weight, bias, residual), (False, window, keywords), out)


def conv_transpose1d(
    input: ArrayT | Nested,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: Ints = 1,
    padding: Padding = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
    *,
    alpha: Scale = 1,
    beta: Scale = 1,
    residual: ArrayLike | None = None,
    activation: ActivationLike | None = None,
    algorithm: Algorithm = "auto",
    precision: Precision = "ieee",
    out_dtype: InexactType | None = None,
    split_k: int | None = None,
    config: Config | None = None,
    workspace_limit: int = WORKSPACE_LIMIT,
    data_format: DataFormat = "channels_first",
    out: ArrayLike | None = None,
) -> ArrayT:
    """The transpose of `conv1d`, with its keywords. `weight` is (channels, out / groups, ...).

    >>> x, w = np.array([1.0, 2]).reshape(1, 2), np.array([1.0, 10]).reshape(1, 1, 2)
    >>> conv_transpose1d(x, w, stride=3).ravel()
    array([ 1., 10.,  0.,  2., 20.])
    """
    window = 1, stride, padding, dilation, groups, output_padding, data_format
    keywords = alpha, beta, activation, algorithm, precision, out_dtype, split_k, config, workspace_limit
    return call(CONV, (input, weight, bias, residual), (True, window, keywords), out)


def conv_transpose2d(
    input: ArrayT | Nested,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: Ints = 1,
    padding: Padding = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
    *,
    alpha: Scale = 1,
    beta: Scale = 1,
    residual: ArrayLike | None = None,
    activation: ActivationLike | None = None,
    algorithm: Algorithm = "auto",
    precision: Precision = "ieee",
    out_dtype: InexactType | None = None,
    split_k: int | None = None,
    config: Config | None = None,
    workspace_limit: int = WORKSPACE_LIMIT,
    data_format: DataFormat = "channels_first",
    out: ArrayLike | None = None,
) -> ArrayT:
    """The transpose of `conv2d`, with its keywords. `weight` is (channels, out / groups, ...).

    >>> x, w = np.array([1.0, 2]).reshape(1, 1, 2), np.array([1.0, 10]).reshape(1, 1, 1, 2)
    >>> conv_transpose2d(x, w, stride=3).ravel()
    array([ 1., 10.,  0.,  2., 20.])
    """
    window = 2, stride, padding, dilation, groups, output_padding, data_format
    keywords = alpha, beta, activation, algorithm, precision, out_dtype, split_k, config, workspace_limit
    return call(CONV, (input, weight, bias, residual), (True, window, keywords), out)


def conv_transpose3d(
    input: ArrayT | Nested,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: Ints = 1,
    padding: Padding = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
    *,
    alpha: Scale = 1,
    beta: Scale = 1,
    residual: ArrayLike | None = None,
    activation: ActivationLike | None = None,
    algorithm: Algorithm = "auto",
    precision: Precision = "ieee",
    out_dtype: InexactType | None = None,
    split_k: int | None = None,
    config: Config | None = None,
    workspace_limit: int = WORKSPACE_LIMIT,
    data_format: DataFormat = "channels_first",
    out: ArrayLike | None = None,
) -> ArrayT:
    """The transpose of `conv3d`, with its keywords. `weight` is (channels, out / groups, ...).

    >>> x, w = np.array([1.0, 2]).reshape(1, 1, 1, 2), np.array([1.0, 10]).reshape(1, 1, 1, 1, 2)
    >>> conv_transpose3d(x, w, stride=3).ravel()
    array([ 1., 10.,  0.,  2., 20.])
    """
    window = 3, stride, padding, dilation, groups, output_padding, data_format
    keywords = alpha, beta, activation, algorithm, precision, out_dtype, split_k, config, workspace_limit
    return call(CONV, (input, weight, bias, residual), (True, window, keywords), out)
