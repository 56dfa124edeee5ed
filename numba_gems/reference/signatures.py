"""The public signatures and their docstrings, written once for the references and for the kernels.

Each function here takes an implementation, whose arguments are all positional and arrays first, and
returns the function that users call.
"""

from collections.abc import Callable
from typing import Any

from numba_gems.core.errors import ArgumentTypeError

Function = Callable[..., Any]
Size = Any  # an integer, or a tuple or list of them


def published(function: Function, implementation: Function, name: str, rank: int = 0) -> Function:
    """Name a closure after its place in the package, so that it pickles and `help` reads well."""
    package = implementation.__module__.rpartition(".")[0].removesuffix(".ops")
    function.__module__, function.__name__, function.__qualname__ = package, name, name
    leading = ", ".join(["1"] * rank)  # the channel and all spatial axes but the last
    function.__doc__ = (function.__doc__ or "").replace("{N}", str(rank)).replace("{1s}", leading)
    return function


def max_pool(implementation: Function, rank: int) -> Function:
    def function(
        input: Any,
        kernel_size: Size,
        stride: Size = None,
        padding: Size = 0,
        dilation: Size = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
        *,
        index_dtype: Any = "int64",
        data_format: str = "channels_first",
        out: Any = None,
    ) -> Any:
        """The maximum of each window over the last {N} axes of a (batch, channels, ...) array; batch is optional.

        With `return_indices`, also where each maximum is, as a flat index into its channel's plane.
        The first of equal values wins, and the last NaN. `stride` defaults to `kernel_size`.

        >>> x = np.array([3, 1, 4, 5]).reshape({1s}, 4)
        >>> max_pool{N}d(x, 2, ceil_mode=True).ravel()
        array([3, 5])
        """
        return implementation(
            input,
            rank,
            kernel_size,
            stride,
            padding,
            dilation,
            ceil_mode,
            return_indices,
            index_dtype,
            data_format,
            out,
        )

    return published(function, implementation, f"max_pool{rank}d", rank)


def max_pool_with_indices(implementation: Function, rank: int) -> Function:
    def function(
        input: Any,
        kernel_size: Size,
        stride: Size = None,
        padding: Size = 0,
        dilation: Size = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
        *,
        index_dtype: Any = "int64",
        data_format: str = "channels_first",
        out: Any = None,
    ) -> Any:
        """`max_pool{N}d` that returns (maxima, indices), whatever `return_indices` says.

        >>> x = np.array([3, 1, 4, 5]).reshape({1s}, 4)
        >>> max_pool{N}d_with_indices(x, 2, ceil_mode=True)[1].ravel()
        array([0, 3])
        """
        return implementation(
            input, rank, kernel_size, stride, padding, dilation, ceil_mode, True, index_dtype, data_format, out
        )

    return published(function, implementation, f"max_pool{rank}d_with_indices", rank)


def max_pool_backward(implementation: Function, rank: int) -> Function:
    def function(
        grad_output: Any,
        input: Any,
        indices: Any,
        kernel_size: Size,
        stride: Size = None,
        padding: Size = 0,
        dilation: Size = 1,
        ceil_mode: bool = False,
        *,
        data_format: str = "channels_first",
        out: Any = None,
    ) -> Any:
        """The gradient of `max_pool{N}d` with respect to `input`, of which only shape and layout are read.

        `indices` are the forward pass's. One that is no tap of its own window is ignored.

        >>> x = np.array([3.0, 1, 4, 5]).reshape({1s}, 4)
        >>> y, indices = max_pool{N}d_with_indices(x, 2, ceil_mode=True)
        >>> max_pool{N}d_backward(np.ones_like(y), x, indices, 2, ceil_mode=True).ravel()
        array([1., 0., 0., 1.])
        """
        return implementation(
            grad_output, input, indices, rank, kernel_size, stride, padding, dilation, ceil_mode, data_format, out
        )

    return published(function, implementation, f"max_pool{rank}d_backward", rank)


def max_unpool(implementation: Function, rank: int) -> Function:
    def function(
        input: Any,
        indices: Any,
        kernel_size: Size,
        stride: Size = None,
        padding: Size = 0,
        output_size: Size = None,
        *,
        data_format: str = "channels_first",
        out: Any = None,
    ) -> Any:
        """Put each element of `input` at its index in a plane of zeros. Among duplicates the last wins.

        >>> x = np.array([3, 1, 4, 5]).reshape({1s}, 4)
        >>> y, indices = max_pool{N}d_with_indices(x, 2, ceil_mode=True)
        >>> max_unpool{N}d(y, indices, 2, output_size=x.shape).ravel()
        array([3, 0, 0, 5])
        """
        return implementation(input, indices, rank, kernel_size, stride, padding, output_size, data_format, out)

    return published(function, implementation, f"max_unpool{rank}d", rank)


def repeat_interleave(implementation: Function) -> Function:
    def function(
        input: Any = None,
        repeats: Any = None,
        dim: int | None = None,
        *,
        output_size: int | None = None,
        out: Any = None,
        axis: int | None = None,
    ) -> Any:
        """Repeat each element along `dim`, or of the flattened input, `repeats` times.

        `repeats` is one count or one for each element. Given alone, it repeats its own indices.
        `output_size`, the sum of the counts, saves waiting for counts that are on the device.

        >>> repeat_interleave([5, 6, 7], [2, 0, 1])
        array([5, 5, 7])
        >>> repeat_interleave([2, 0, 1])
        array([0, 0, 2])
        """
        if axis is not None:
            if dim is not None:
                raise ArgumentTypeError("give either dim or axis, not both")
            dim = axis
        if repeats is None:
            input, repeats = None, input
        if repeats is None:
            raise ArgumentTypeError("repeat_interleave needs repeats")
        return implementation(input, repeats, dim, output_size, out)

    return published(function, implementation, "repeat_interleave")
