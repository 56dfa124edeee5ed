"""The arguments of pooling, checked and named."""

import math
from dataclasses import dataclass
from typing import Generic, get_args

from numba_gems.core import checks
from numba_gems.core.dtypes import COMPLEX, DTYPES, FloatName, IndexName, IntegerName
from numba_gems.core.errors import ArgumentTypeError, ArgumentValueError
from numba_gems.core.formats import ImageFormat
from numba_gems.core.op import Result, Spec
from numba_gems.core.types import OperandT, Shape, Shaped
from numba_gems.core.window import Axis, Window
from numba_gems.core.window_arguments import Pairs, padding_pairs, window_over

_INDEX_TYPES = get_args(IndexName)
_MEAN_TYPES = get_args(FloatName) + get_args(IntegerName)


@dataclass(frozen=True)
class PoolSpec(Spec, Generic[OperandT]):
    input: OperandT
    format: ImageFormat

    def result(self, spatial: Shape, like: Shaped) -> Result:
        """With the planes and the memory layout of `input`, and the dtype of `like`."""
        return Result(self.format.resized(self.input.shape, spatial), like.dtype, self.format.memory_order(self.input))


@dataclass(frozen=True)
class MaxPoolSpec(PoolSpec[OperandT]):
    window: Window
    padding: Pairs
    ceil_mode: bool
    return_indices: bool
    index_dtype: str

    @property
    def results(self) -> tuple[Result, ...]:
        maxima = self.result(self.window.output, self.input)
        return (maxima, maxima._replace(dtype=DTYPES[self.index_dtype])) if self.return_indices else (maxima,)


@dataclass(frozen=True)
class MaxPoolBackwardSpec(PoolSpec[OperandT]):
    grad_output: OperandT
    indices: OperandT
    window: Window
    padding: Pairs
    ceil_mode: bool

    @property
    def results(self) -> tuple[Result, ...]:
        return (self.result(self.window.size, self.grad_output),)


@dataclass(frozen=True)
class AdaptiveMaxPoolSpec(PoolSpec[OperandT]):
    output_size: Shape
    return_indices: bool
    index_dtype: str

    @property
    def results(self) -> tuple[Result, ...]:
        maxima = self.result(self.output_size, self.input)
        return (maxima, maxima._replace(dtype=DTYPES[self.index_dtype])) if self.return_indices else (maxima,)


@dataclass(frozen=True)
class AdaptiveMaxPoolBackwardSpec(PoolSpec[OperandT]):
    grad_output: OperandT
    indices: OperandT

    @property
    def results(self) -> tuple[Result, ...]:
        return (self.result(self.format.spatial(self.input.shape), self.grad_output),)


@dataclass(frozen=True)
class MaxUnpoolSpec(PoolSpec[OperandT]):
    indices: OperandT
    window: Window  # over the result
    padding: Pairs

    @property
    def results(self) -> tuple[Result, ...]:
        return (self.result(self.window.size, self.input),)


@dataclass(frozen=True)
class AvgWindow:
    """Windows of one size, and what their sums are divided by."""

    window: Window
    padding: Pairs
    ceil_mode: bool
    count_include_pad: bool
    divisor_override: int | None


@dataclass(frozen=True)
class AvgPoolSpec(PoolSpec[OperandT]):
    output_size: Shape
    fixed: AvgWindow | None  # None if the pooling is adaptive
    out_dtype: str | None  # None for the dtype of the first operand

    @property
    def results(self) -> tuple[Result, ...]:
        means = self.result(self.output_size, self.input)
        return (means._replace(dtype=DTYPES[self.out_dtype]) if self.out_dtype else means,)


@dataclass(frozen=True)
class AvgPoolBackwardSpec(AvgPoolSpec[OperandT]):
    grad_output: OperandT

    @property
    def results(self) -> tuple[Result, ...]:
        return (self.result(self.format.spatial(self.input.shape), self.grad_output),)


def _format_of(name: str, image: Shaped, rank: int, data_format: object) -> ImageFormat:
    format = ImageFormat.of(name, image.shape, rank, data_format)
    if any(n == 0 for n in image.shape[format.batched :]):
        raise ArgumentValueError(f"only the batch axis of {name} may be empty, got shape {image.shape}")
    return format


def _steps(rank: int, kernel_size: object, stride: object, padding: object) -> tuple[Shape, Shape, Pairs]:
    kernel = checks.per_axis("kernel_size", kernel_size, rank)
    is_default = stride is None or (checks.is_sequence(stride) and len(stride) == 0)
    strides = kernel if is_default else checks.per_axis("stride", stride, rank)
    pairs = padding_pairs(padding, rank)
    if any(side > k // 2 for pair, k in zip(pairs, kernel, strict=True) for side in pair):
        raise ArgumentValueError(f"padding must be at most half of kernel_size {kernel}, got {padding!r}")
    return kernel, strides, pairs


def pool_window(
    sizes: Shape, kernel_size: object, stride: object, padding: object, dilation: object, ceil_mode: object
) -> tuple[Window, Pairs, bool]:
    kernel, strides, pairs = _steps(len(sizes), kernel_size, stride, padding)
    dilations, rounds_up = checks.per_axis("dilation", dilation, len(sizes)), checks.flag("ceil_mode", ceil_mode)
    window = window_over(sizes, kernel, strides, pairs, dilations, rounds_up)
    if any(axis.output < 1 for axis in window.axes):
        spans = tuple(axis.span for axis in window.axes)
        padded = tuple(size + sum(pair) for size, pair in zip(sizes, pairs, strict=True))
        raise ArgumentValueError(
            f"kernel_size and dilation span {spans}, which must fit into the padded input of {padded}"
        )
    return window, pairs, rounds_up


def _check_indices(indices: Shaped, shape: Shape) -> None:
    if indices.dtype.name not in _INDEX_TYPES:
        raise ArgumentTypeError(f"indices must be int32 or int64, got {indices.dtype}")
    checks.has_shape("indices", indices, shape)


def _index_options(return_indices: object, index_dtype: object, sizes: Shape) -> tuple[bool, str]:
    with_indices = checks.flag("return_indices", return_indices)
    index_type = checks.dtype_name("index_dtype", index_dtype, _INDEX_TYPES)
    if with_indices and index_type == "int32" and (plane := math.prod(sizes)) > 2**31:
        raise ArgumentValueError(f"index_dtype int32 cannot number a plane of {plane} elements; use int64")
    return with_indices, index_type


def _adaptive_size(output_size: object, sizes: Shape) -> Shape:
    if checks.is_sequence(output_size) and len(output_size) == len(sizes):  # None keeps an axis's size
        output_size = [n if given is None else given for given, n in zip(output_size, sizes, strict=True)]
    return checks.per_axis("output_size", output_size, len(sizes))


def _pooled_size(grad_output: Shaped, input: Shaped, format: ImageFormat, data_format: object) -> Shape:
    output_size = _format_of("grad_output", grad_output, format.rank, data_format).spatial(grad_output.shape)
    checks.has_shape("grad_output", grad_output, format.resized(input.shape, output_size))
    return output_size


def max_pool(
    input: OperandT,
    rank: int,
    kernel_size: object,
    stride: object,
    padding: object,
    dilation: object,
    ceil_mode: object,
    return_indices: object,
    index_dtype: object,
    data_format: object,
) -> MaxPoolSpec[OperandT]:
    checks.real_numbers("input", input, or_bool=True)
    format = _format_of("input", input, rank, data_format)
    window, pairs, rounds_up = pool_window(
        format.spatial(input.shape), kernel_size, stride, padding, dilation, ceil_mode
    )
    with_indices, index_type = _index_options(return_indices, index_dtype, window.size)
    return MaxPoolSpec(input, format, window, pairs, rounds_up, with_indices, index_type)


def max_pool_backward(
    grad_output: OperandT,
    input: OperandT,
    indices: OperandT,
    rank: int,
    kernel_size: object,
    stride: object,
    padding: object,
    dilation: object,
    ceil_mode: object,
    data_format: object,
) -> MaxPoolBackwardSpec[OperandT]:
    checks.real_numbers("grad_output", grad_output)
    format = _format_of("input", input, rank, data_format)
    window, pairs, rounds_up = pool_window(
        format.spatial(input.shape), kernel_size, stride, padding, dilation, ceil_mode
    )
    checks.has_shape("grad_output", grad_output, format.resized(input.shape, window.output))
    _check_indices(indices, grad_output.shape)
    return MaxPoolBackwardSpec(input, format, grad_output, indices, window, pairs, rounds_up)


def adaptive_max_pool(
    input: OperandT, rank: int, output_size: object, return_indices: object, index_dtype: object, data_format: object
) -> AdaptiveMaxPoolSpec[OperandT]:
    checks.real_numbers("input", input, or_bool=True)
    format = _format_of("input", input, rank, data_format)
    sizes = format.spatial(input.shape)
    with_indices, index_type = _index_options(return_indices, index_dtype, sizes)
    return AdaptiveMaxPoolSpec(input, format, _adaptive_size(output_size, sizes), with_indices, index_type)


def adaptive_max_pool_backward(
    grad_output: OperandT, input: OperandT, indices: OperandT, rank: int, data_format: object
) -> AdaptiveMaxPoolBackwardSpec[OperandT]:
    checks.real_numbers("grad_output", grad_output)
    format = _format_of("input", input, rank, data_format)
    _pooled_size(grad_output, input, format, data_format)
    _check_indices(indices, grad_output.shape)
    return AdaptiveMaxPoolBackwardSpec(input, format, grad_output, indices)


def _unpooled_size(output_size: object, natural: Shape, strides: Shape, format: ImageFormat) -> Shape:
    """`output_size`, if it is within a stride of the `natural` size."""
    sizes, rank = natural, format.rank
    if output_size is not None:
        given = list(output_size) if checks.is_sequence(output_size) else [output_size]
        if len(given) not in (rank, rank + 1 + format.batched, rank + 2):
            raise ArgumentValueError(
                f"output_size must be the {rank} spatial sizes or a whole shape, got {output_size!r}"
            )
        if format.channels_last and len(given) > rank:
            given.pop()
        sizes = tuple([checks.integer("output_size", n) for n in given[-rank:]])
        if any(abs(n - usual) >= stride for n, usual, stride in zip(sizes, natural, strides, strict=True)):
            raise ArgumentValueError(f"output_size must be less than a stride {strides} from {natural}, got {sizes}")
    if any(n < 1 for n in sizes):
        raise ArgumentValueError(
            f"output_size, or the size that kernel_size and padding imply, must be positive; got {sizes}"
        )
    return sizes


def max_unpool(
    input: OperandT,
    indices: OperandT,
    rank: int,
    kernel_size: object,
    stride: object,
    padding: object,
    output_size: object,
    data_format: object,
) -> MaxUnpoolSpec[OperandT]:
    checks.real_numbers("input", input, or_bool=True)
    format = _format_of("input", input, rank, data_format)
    _check_indices(indices, input.shape)
    kernel, strides, pairs = _steps(rank, kernel_size, stride, padding)
    axes = list(zip(format.spatial(input.shape), kernel, strides, pairs, strict=True))
    natural = tuple([(n - 1) * s + k - before - after for n, k, s, (before, after) in axes])
    sized = zip(_unpooled_size(output_size, natural, strides, format), axes, strict=True)
    window = Window(tuple([Axis(size, k, s, before, 1, n) for size, (n, k, s, (before, _)) in sized]))
    return MaxUnpoolSpec(input, format, indices, window, pairs)


def _mean_type(input: Shaped, out_dtype: object) -> str | None:
    """The dtype of the means, or None if that is the input's own float or complex type."""
    checks.any_numbers("input", input)
    own = None if checks.is_integer(input) else input.dtype.name
    if out_dtype is None:
        return None if own else "float32" if input.dtype.itemsize <= 2 else "float64"
    name = checks.dtype_name("out_dtype", out_dtype, tuple(COMPLEX) if checks.is_complex(input) else _MEAN_TYPES)
    return None if name == own else name


def avg_pool(
    input: OperandT, rank: int, data_format: object, window: tuple[object, ...], out_dtype: object = None
) -> AvgPoolSpec[OperandT]:
    mean_type, format = _mean_type(input, out_dtype), _format_of("input", input, rank, data_format)
    fixed = _avg_window(format.spatial(input.shape), *window)
    return AvgPoolSpec(input, format, fixed.window.output, fixed, mean_type)


def avg_pool_backward(
    grad_output: OperandT, input: OperandT, rank: int, data_format: object, window: tuple[object, ...]
) -> AvgPoolBackwardSpec[OperandT]:
    checks.floats_or_complex("grad_output", grad_output)
    format = _format_of("input", input, rank, data_format)
    fixed = _avg_window(format.spatial(input.shape), *window)
    checks.has_shape("grad_output", grad_output, format.resized(input.shape, fixed.window.output))
    return AvgPoolBackwardSpec(input, format, fixed.window.output, fixed, None, grad_output)


def _avg_window(
    sizes: Shape,
    kernel_size: object,
    stride: object,
    padding: object,
    ceil_mode: object,
    count_include_pad: object,
    divisor_override: object,
) -> AvgWindow:
    divisor = None if divisor_override is None else checks.integer("divisor_override", divisor_override, -(2**63))
    if divisor == 0:
        raise ArgumentValueError("divisor_override must be None or an integer other than 0, got 0")
    counts_padding = checks.flag("count_include_pad", count_include_pad)
    return AvgWindow(*pool_window(sizes, kernel_size, stride, padding, 1, ceil_mode), counts_padding, divisor)


def adaptive_avg_pool(
    input: OperandT, rank: int, data_format: object, output_size: object, out_dtype: object = None
) -> AvgPoolSpec[OperandT]:
    mean_type, format = _mean_type(input, out_dtype), _format_of("input", input, rank, data_format)
    return AvgPoolSpec(input, format, _adaptive_size(output_size, format.spatial(input.shape)), None, mean_type)


def adaptive_avg_pool_backward(
    grad_output: OperandT, input: OperandT, rank: int, data_format: object
) -> AvgPoolBackwardSpec[OperandT]:
    checks.floats_or_complex("grad_output", grad_output)
    format = _format_of("input", input, rank, data_format)
    output_size = _pooled_size(grad_output, input, format, data_format)
    return AvgPoolBackwardSpec(input, format, output_size, None, None, grad_output)
