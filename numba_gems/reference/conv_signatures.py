"""The public signatures of convolution; see `signatures`."""

from typing import Any

from numba_gems.core import checks
from numba_gems.core.errors import ArgumentValueError

from .signatures import Function, Size, published


def conv(implementation: Function, rank: int) -> Function:
    def function(
        input: Any,
        weight: Any,
        bias: Any = None,
        stride: Size = 1,
        padding: Size = 0,
        dilation: Size = 1,
        groups: int = 1,
        *,
        alpha: float = 1,
        beta: float = 1,
        residual: Any = None,
        activation: Any = None,
        algorithm: str = "auto",
        precision: str = "ieee",
        out_dtype: Any = None,
        split_k: int | None = None,
        config: Any = None,
        workspace_limit: int = 2**30,
        data_format: str = "channels_first",
        out: Any = None,
    ) -> Any:
        """`activation(alpha * convolution + bias + beta * residual)` over the last {N} axes, rounded once.

        `input` is ([batch,] channels, ...) and `weight` (out, channels / groups, ...); the filter is not flipped.
        `padding` may also be (before, after) pairs, "valid" or "same". `algorithm` is "auto", "direct", "im2col"
        or "implicit_gemm", and the call takes at most `workspace_limit` bytes beyond its result.

        >>> x, w = np.array([1.0, 2, 3, 4]).reshape({1s}, 4), np.array([1.0, 10]).reshape(1, {1s}, 2)
        >>> conv{N}d(x, w, padding="same").ravel()
        array([21., 32., 43.,  4.])
        """
        sliding = rank, stride, padding, dilation, groups, 0, data_format
        finish = alpha, beta, activation, algorithm, precision, out_dtype, split_k, config, workspace_limit
        return implementation("conv", (input, weight, bias, residual), None, sliding, finish, out)

    return published(function, implementation, f"conv{rank}d", rank)


def conv_transpose(implementation: Function, rank: int) -> Function:
    def function(
        input: Any,
        weight: Any,
        bias: Any = None,
        stride: Size = 1,
        padding: Size = 0,
        output_padding: Size = 0,
        groups: int = 1,
        dilation: Size = 1,
        *,
        alpha: float = 1,
        beta: float = 1,
        residual: Any = None,
        activation: Any = None,
        algorithm: str = "auto",
        precision: str = "ieee",
        out_dtype: Any = None,
        split_k: int | None = None,
        config: Any = None,
        workspace_limit: int = 2**30,
        data_format: str = "channels_first",
        out: Any = None,
    ) -> Any:
        """The transpose of `conv{N}d`, with its keywords. `weight` is (channels, out / groups, ...).

        >>> x, w = np.array([1.0, 2]).reshape({1s}, 2), np.array([1.0, 10]).reshape(1, {1s}, 2)
        >>> conv_transpose{N}d(x, w, stride=3).ravel()
        array([ 1., 10.,  0.,  2., 20.])
        """
        sliding = rank, stride, padding, dilation, groups, output_padding, data_format
        finish = alpha, beta, activation, algorithm, precision, out_dtype, split_k, config, workspace_limit
        return implementation("conv_transpose", (input, weight, bias, residual), None, sliding, finish, out)

    return published(function, implementation, f"conv_transpose{rank}d", rank)


def conv_input(implementation: Function, rank: int) -> Function:
    def function(
        input_size: Size,
        weight: Any,
        grad_output: Any,
        stride: Size = 1,
        padding: Size = 0,
        dilation: Size = 1,
        groups: int = 1,
        *,
        alpha: float = 1,
        beta: float = 1,
        residual: Any = None,
        activation: Any = None,
        algorithm: str = "auto",
        precision: str = "ieee",
        out_dtype: Any = None,
        split_k: int | None = None,
        config: Any = None,
        workspace_limit: int = 2**30,
        data_format: str = "channels_first",
        out: Any = None,
    ) -> Any:
        """The gradient of `conv{N}d` with respect to an input of shape `input_size`, with the same keywords.

        >>> g, w = np.array([1.0, 2]).reshape({1s}, 2), np.array([1.0, 10]).reshape(1, {1s}, 2)
        >>> conv{N}d_input(({1s}, 6), w, g, stride=3).ravel()
        array([ 1., 10.,  0.,  2., 20.,  0.])
        """
        sliding = rank, stride, padding, dilation, groups, 0, data_format
        finish = alpha, beta, activation, algorithm, precision, out_dtype, split_k, config, workspace_limit
        return implementation("conv_input", (weight, grad_output, None, residual), input_size, sliding, finish, out)

    return published(function, implementation, f"conv{rank}d_input", rank)


def conv_weight(implementation: Function, rank: int) -> Function:
    def function(
        input: Any,
        weight_size: Size,
        grad_output: Any,
        stride: Size = 1,
        padding: Size = 0,
        dilation: Size = 1,
        groups: int = 1,
        *,
        alpha: float = 1,
        beta: float = 1,
        residual: Any = None,
        activation: Any = None,
        algorithm: str = "auto",
        precision: str = "ieee",
        out_dtype: Any = None,
        split_k: int | None = None,
        config: Any = None,
        workspace_limit: int = 2**30,
        data_format: str = "channels_first",
        out: Any = None,
    ) -> Any:
        """The gradient of `conv{N}d` with respect to a weight of shape `weight_size`, with the same keywords.

        With one array as both `residual` and `out`, it accumulates in place.

        >>> x, g = np.array([1.0, 2, 3]).reshape({1s}, 3), np.array([1.0, 10]).reshape({1s}, 2)
        >>> conv{N}d_weight(x, (1, {1s}, 2), g).ravel()
        array([21., 32.])
        """
        sliding = rank, stride, padding, dilation, groups, 0, data_format
        finish = alpha, beta, activation, algorithm, precision, out_dtype, split_k, config, workspace_limit
        return implementation("conv_weight", (input, grad_output, None, residual), weight_size, sliding, finish, out)

    return published(function, implementation, f"conv{rank}d_weight", rank)


def convolution_backward(implementation: Function) -> Function:
    def function(
        grad_output: Any,
        input: Any,
        weight: Any,
        bias_sizes: Size,
        stride: Size,
        padding: Size,
        dilation: Size,
        transposed: bool,
        output_padding: Size,
        groups: int,
        output_mask: Any,
        *,
        algorithm: str = "auto",
        precision: str = "ieee",
        workspace_limit: int = 2**30,
        data_format: str = "channels_first",
    ) -> Any:
        """The gradients of a convolution's input, weight and bias. Those that `output_mask` leaves out are None.

        >>> x, w, g = np.array([[[1.0, 2, 3]]]), np.array([[[1.0, 10]]]), np.array([[[1.0, 1]]])
        >>> convolution_backward(g, x, w, [1], 1, 0, 1, False, 0, 1, (False, True, True))
        (None, array([[[3., 5.]]]), array([2.]))
        """
        if not checks.is_sequence(output_mask) or len(output_mask) != 3:
            raise ArgumentValueError(
                f"output_mask must be three flags, for input, weight and bias; got {output_mask!r}"
            )
        wanted = [checks.flag("each entry of output_mask", flag) for flag in output_mask]
        rank = len(checks.shape_of(weight)) - 2
        if rank not in (1, 2, 3):
            raise ArgumentValueError(f"weight must have 3, 4 or 5 axes, got shape {checks.shape_of(weight)}")
        channels = checks.shape_of(grad_output)[-1 if data_format == "channels_last" else -rank - 1 :][:1]
        if (
            wanted[2]
            and bias_sizes is not None
            and checks.per_axis("bias_sizes", bias_sizes, 1, 0) not in (channels, (0,))
        ):
            raise ArgumentValueError(f"bias_sizes must be {channels}, the channels of grad_output; got {bias_sizes!r}")
        sliding = rank, stride, padding, dilation, groups, output_padding, data_format
        arguments = (
            checks.flag("transposed", transposed),
            sliding,
            (1, 1, None, algorithm, precision, None, None, None, workspace_limit),
        )
        return tuple(
            implementation((grad_output, input, weight), name, *arguments, None) if flag else None
            for name, flag in zip(("input", "weight", "bias"), wanted, strict=True)
        )

    return published(function, implementation, "convolution_backward")


def unfold(implementation: Function) -> Function:
    def function(
        input: Any, kernel_size: Size, dilation: Size = 1, padding: Size = 0, stride: Size = 1, *, out: Any = None
    ) -> Any:
        """The windows of ([batch,] channels, height, width) as the columns of ([batch,] channels * taps, windows).

        >>> unfold([[[1, 2, 3]]], (1, 2))
        array([[1, 2],
               [2, 3]])
        """
        return implementation(input, kernel_size, dilation, padding, stride, out)

    return published(function, implementation, "unfold")


def fold(implementation: Function) -> Function:
    def function(
        input: Any,
        output_size: Size,
        kernel_size: Size,
        dilation: Size = 1,
        padding: Size = 0,
        stride: Size = 1,
        *,
        out: Any = None,
    ) -> Any:
        """The transpose of `unfold`: adds each column into its window of an image of `output_size`.

        >>> fold([[1, 2], [2, 3]], (1, 3), (1, 2))
        array([[[1, 4, 3]]])
        """
        return implementation(input, output_size, kernel_size, dilation, padding, stride, out)

    return published(function, implementation, "fold")
