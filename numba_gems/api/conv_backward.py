"""The gradients of convolution."""

from collections.abc import Sequence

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
from numba_gems.ops.conv import CONV_INPUT, CONV_WEIGHT, CONVOLUTION_BACKWARD
from numba_gems.ops.conv.spec import WORKSPACE_LIMIT

from .dispatching import call


def conv1d_input(
    input_size: Ints,
    weight: ArrayT | Nested,
    grad_output: ArrayLike,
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
    """The gradient of `conv1d` with respect to an input of shape `input_size`, with the same keywords.

    >>> g, w = np.array([1.0, 2]).reshape(1, 2), np.array([1.0, 10]).reshape(1, 1, 2)
    >>> conv1d_input((1, 6), w, g, stride=3).ravel()
    array([ 1., 10.,  0.,  2., 20.,  0.])
    """
    window = 1, stride, padding, dilation, groups, 0, data_format
    keywords = alpha, beta, activation, algorithm, precision, out_dtype, split_k, config, workspace_limit
    return call(CONV_INPUT, (weight, grad_output, None, residual), (input_size, window, keywords), out)


def conv2d_input(
    input_size: Ints,
    weight: ArrayT | Nested,
    grad_output: ArrayLike,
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
    """The gradient of `conv2d` with respect to an input of shape `input_size`, with the same keywords.

    >>> g, w = np.array([1.0, 2]).reshape(1, 1, 2), np.array([1.0, 10]).reshape(1, 1, 1, 2)
    >>> conv2d_input((1, 1, 6), w, g, stride=3).ravel()
    array([ 1., 10.,  0.,  2., 20.,  0.])
    """
    window = 2, stride, padding, dilation, groups, 0, data_format
    keywords = alpha, beta, activation, algorithm, precision, out_dtype, split_k, config, workspace_limit
    return call(CONV_INPUT, (weight, grad_output, None, residual), (input_size, window, keywords), out)


def conv3d_input(
    input_size: Ints,
    weight: ArrayT | Nested,
    grad_output: ArrayLike,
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
    """The gradient of `conv3d` with respect to an input of shape `input_size`, with the same keywords.

    >>> g, w = np.array([1.0, 2]).reshape(1, 1, 1, 2), np.array([1.0, 10]).reshape(1, 1, 1, 1, 2)
    >>> conv3d_input((1, 1, 1, 6), w, g, stride=3).ravel()
    array([ 1., 10.,  0.,  2., 20.,  0.])
    """
    window = 3, stride, padding, dilation, groups, 0, data_format
    keywords = alpha, beta, activation, algorithm, precision, out_dtype, split_k, config, workspace_limit
    return call(CONV_INPUT, (weight, grad_output, None, residual), (input_size, window, keywords), out)


def conv1d_weight(
    input: ArrayT | Nested,
    weight_size: Ints,
    grad_output: ArrayLike,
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
    """The gradient of `conv1d` with respect to a weight of shape `weight_size`, with the same keywords.

    With one array as both `residual` and `out`, it accumulates in place.

    >>> x, g = np.array([1.0, 2, 3]).reshape(1, 3), np.array([1.0, 10]).reshape(1, 2)
    >>> conv1d_weight(x, (1, 1, 2), g).ravel()
    array([21., 32.])
    """
    window = 1, stride, padding, dilation, groups, 0, data_format
    keywords = alpha, beta, activation, algorithm, precision, out_dtype, split_k, config, workspace_limit
    return call(CONV_WEIGHT, (input, grad_output, None, residual), (weight_size, window, keywords), out)


def conv2d_weight(
    input: ArrayT | Nested,
    weight_size: Ints,
    grad_output: ArrayLike,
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
    """The gradient of `conv2d` with respect to a weight of shape `weight_size`, with the same keywords.

    With one array as both `residual` and `out`, it accumulates in place.

    >>> x, g = np.array([1.0, 2, 3]).reshape(1, 1, 3), np.array([1.0, 10]).reshape(1, 1, 2)
    >>> conv2d_weight(x, (1, 1, 1, 2), g).ravel()
    array([21., 32.])
    """
    window = 2, stride, padding, dilation, groups, 0, data_format
    keywords = alpha, beta, activation, algorithm, precision, out_dtype, split_k, config, workspace_limit
    return call(CONV_WEIGHT, (input, grad_output, None, residual), (weight_size, window, keywords), out)


def conv3d_weight(
    input: ArrayT | Nested,
    weight_size: Ints,
    grad_output: ArrayLike,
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
    """The gradient of `conv3d` with respect to a weight of shape `weight_size`, with the same keywords.

    With one array as both `residual` and `out`, it accumulates in place.

    >>> x, g = np.array([1.0, 2, 3]).reshape(1, 1, 1, 3), np.array([1.0, 10]).reshape(1, 1, 1, 2)
    >>> conv3d_weight(x, (1, 1, 1, 1, 2), g).ravel()
    array([21., 32.])
    """
    window = 3, stride, padding, dilation, groups, 0, data_format
    keywords = alpha, beta, activation, algorithm, precision, out_dtype, split_k, config, workspace_limit
    return call(CONV_WEIGHT, (input, grad_output, None, residual), (weight_size, window, keywords), out)


def convolution_backward(
    grad_output: ArrayT | Nested,
    input: ArrayLike,
    weight: ArrayLike,
    bias_sizes: Ints | None,
    stride: Ints,
    padding: Padding | PaddingName,
    dilation: Ints,
    transposed: bool,
    output_padding: Ints,
    groups: int,
    output_mask: Sequence[bool],
    *,
    algorithm: Algorithm = "auto",
    precision: Precision = "ieee",
    workspace_limit: int = WORKSPACE_LIMIT,
    data_format: DataFormat = "channels_first",
) -> tuple[ArrayT | None, ArrayT | None, ArrayT | None]:
    """The gradients of a convolution's input, weight and bias. Those that `output_mask` leaves out are None.

    >>> x, w, g = np.array([[[1.0, 2, 3]]]), np.array([[[1.0, 10]]]), np.array([[[1.0, 1]]])
    >>> convolution_backward(g, x, w, [1], 1, 0, 1, False, 0, 1, (False, True, True))
    (None, array([[[3., 5.]]]), array([2.]))
    """
    arguments = bias_sizes, stride, padding, dilation, transposed, output_padding, groups, output_mask
    options = *arguments, algorithm, precision, workspace_limit, data_format
    return call(CONVOLUTION_BACKWARD, (grad_output, input, weight), options, None)
