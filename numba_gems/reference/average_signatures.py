"""The public signatures of average pooling; see `signatures`."""

from typing import Any

from .signatures import Function, Size, published


def avg_pool(implementation: Function, rank: int) -> Function:
    def function(
        input: Any,
        kernel_size: Size,
        stride: Size = None,
        padding: Size = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
        *,
        data_format: str = "channels_first",
        out: Any = None,
    ) -> Any:
        """The mean of each window over the last {N} axes of a (batch, channels, ...) array; batch is optional.

        >>> avg_pool{N}d(np.array([3.0, 1, 4, 5]).reshape({1s}, 4), 2, ceil_mode=True).ravel()
        array([2. , 4.5])
        """
        window = kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
        return implementation(input, rank, data_format, window, out)

    return published(function, implementation, f"avg_pool{rank}d", rank)


def avg_pool_backward(implementation: Function, rank: int) -> Function:
    def function(
        grad_output: Any,
        input: Any,
        kernel_size: Size,
        stride: Size = None,
        padding: Size = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
        *,
        data_format: str = "channels_first",
        out: Any = None,
    ) -> Any:
        """The gradient of `avg_pool{N}d` with respect to `input`, of which only shape and layout are read.

        >>> gradient, x = np.array([2.0, 4]).reshape({1s}, 2), np.empty(({1s}, 4))
        >>> avg_pool{N}d_backward(gradient, x, 2, ceil_mode=True).ravel()
        array([1., 1., 2., 2.])
        """
        window = kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
        return implementation(grad_output, input, rank, data_format, window, out)

    return published(function, implementation, f"avg_pool{rank}d_backward", rank)


def adaptive_avg_pool(implementation: Function, rank: int) -> Function:
    def function(input: Any, output_size: Size, *, data_format: str = "channels_first", out: Any = None) -> Any:
        """The means of as many windows as `output_size` says, which together cover the last {N} axes.

        >>> adaptive_avg_pool{N}d(np.array([3.0, 1, 4, 5]).reshape({1s}, 4), 1).ravel()
        array([3.25])
        """
        return implementation(input, rank, data_format, (output_size,), out)

    return published(function, implementation, f"adaptive_avg_pool{rank}d", rank)


def adaptive_avg_pool_backward(implementation: Function, rank: int) -> Function:
    def function(grad_output: Any, input: Any, *, data_format: str = "channels_first", out: Any = None) -> Any:
        """The gradient of `adaptive_avg_pool{N}d` with respect to `input`, of which only shape and layout are read.

        >>> adaptive_avg_pool{N}d_backward(np.ones(({1s}, 2)), np.empty(({1s}, 3))).ravel()
        array([0.5, 1. , 0.5])
        """
        return implementation(grad_output, input, rank, data_format, (), out)

    return published(function, implementation, f"adaptive_avg_pool{rank}d_backward", rank)
