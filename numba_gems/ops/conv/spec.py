"""The arguments of convolution, checked and named.

Every pass is about three arrays: an image, a weight, and the output that the weight makes of the image.
It reads two of them and computes the third.
"""

from dataclasses import dataclass, replace
from typing import Generic, NamedTuple, get_args

from numba_gems.core import checks
from numba_gems.core.dtypes import DTYPES
from numba_gems.core.errors import ArgumentTypeError, ArgumentValueError
from numba_gems.core.formats import ImageFormat
from numba_gems.core.op import Options, Result, Spec
from numba_gems.core.types import Algorithm, OperandT, Shape
from numba_gems.core.window import Window
from numba_gems.core.window_arguments import Pairs, conv_window
from numba_gems.ops.gemm.options import MathOptions, check_addend, check_addend_dtype, math_options

IMAGE, WEIGHT, OUTPUT = range(3)  # the roles
WORKSPACE_LIMIT = 2**30
_ALGORITHMS = get_args(Algorithm)


class WindowArguments(NamedTuple):
    """As the caller gave them. A call carries these and its `Keywords` as plain tuples, which are quicker to key."""

    rank: int
    stride: object
    padding: object
    dilation: object
    groups: object
    output_padding: object
    data_format: object


class Keywords(NamedTuple):
    alpha: object = 1
    beta: object = 1
    activation: object = None
    algorithm: object = "auto"
    precision: object = "ieee"
    out_dtype: object = None
    split_k: object = None
    config: object = None
    workspace_limit: object = WORKSPACE_LIMIT


@dataclass(frozen=True)
class Geometry:
    shapes: tuple[Shape, Shape, Shape]  # by role: (batch, channels, *spatial), or for the weight (out, in, *spatial)
    format: ImageFormat  # of the image and the output
    window: Window
    padding: Pairs
    output_padding: Shape | None  # None unless the convolution is transposed
    groups: int

    def format_of(self, role: int) -> ImageFormat:
        return replace(self.format, batched=True) if role == WEIGHT else self.format

    def callers_shape(self, role: int) -> Shape:
        return self.format_of(role).callers(self.shapes[role])


@dataclass(frozen=True)
class ConvSpec(Spec, Generic[OperandT]):
    geometry: Geometry
    computes: int  # a role
    operands: dict[int, OperandT]  # the two that are multiplied, by role
    names: dict[int, str]
    bias: OperandT | None
    residual: OperandT | None
    layout_from: tuple[OperandT, OperandT]  # the result is channels-last in memory if either is
    math: MathOptions
    algorithm: str
    workspace_limit: int
    channels_innermost: bool | None = None  # in the result's memory, whatever `layout_from` says

    @property
    def results(self) -> tuple[Result, ...]:
        format, forced = self.geometry.format_of(self.computes), self.channels_innermost
        order = format.memory_order(*self.layout_from) if forced is None else format.order_with(forced)
        return (Result(self.geometry.callers_shape(self.computes), DTYPES[self.math.out_dtype], order),)

    @property
    def multiplied(self) -> tuple[str, ...]:
        return tuple(self.names.values())

    @property
    def runs_user_code(self) -> bool:
        return callable(self.math.activation.kind)


@dataclass(frozen=True)
class BiasGradientSpec(Spec, Generic[OperandT]):
    grad_output: OperandT
    format: ImageFormat
    workspace_limit: int = WORKSPACE_LIMIT

    @property
    def results(self) -> tuple[Result, ...]:
        return (Result(self.format.standard(self.grad_output.shape)[1:2], self.grad_output.dtype),)


def _transposed_size(windows: Shape, kernel: Shape, given: WindowArguments) -> tuple[Shape, Shape]:
    """The image's size, and the output padding."""
    if isinstance(given.padding, str):
        raise ArgumentValueError(f"padding of a transposed convolution must be numbers, got {given.padding!r}")
    window, pairs = conv_window(windows, kernel, given.stride, given.padding, given.dilation)
    extras = checks.per_axis("output_padding", given.output_padding, given.rank, 0)
    axes = list(zip(window.axes, pairs, extras, strict=True))
    if any(extra >= axis.stride and extra >= axis.dilation for axis, _, extra in axes):
        raise ArgumentValueError(f"output_padding must be less than stride or dilation, got {given.output_padding!r}")
    return tuple(
        [(a.size - 1) * a.stride + a.span - before - after + extra for a, (before, after), extra in axes]
    ), extras


def _geometry(shapes: dict[int, tuple[str, Shape]], transposed: bool, given: WindowArguments) -> Geometry:
    """From the named shapes of the weight and of what it slides over. A third shape must fit those."""
    (name, shape), (weight_name, weight_shape) = shapes[OUTPUT if transposed else IMAGE], shapes[WEIGHT]

    def both() -> str:
        return f"{name} is {shape} and {weight_name} is {weight_shape}"

    format = ImageFormat.of(name, shape, given.rank, given.data_format)
    groups = checks.integer("groups", given.groups, 1, checks.LARGEST_STEP)
    if len(weight_shape) != given.rank + 2:
        raise ArgumentValueError(f"{weight_name} must have {given.rank + 2} axes, but {both()}")
    source, weight = format.standard(shape), ImageFormat(given.rank, True, format.channels_last).standard(weight_shape)
    if any(n == 0 for n in source[2:] + weight[2:]):
        raise ArgumentValueError(f"no spatial axis may be empty, but {both()}")
    if weight[0] % groups != 0:
        raise ArgumentValueError(f"groups={groups} must divide the first axis of {weight_name}, but {both()}")
    if source[1] != (channels := weight[0] if transposed else weight[1] * groups):
        raise ArgumentValueError(f"with groups={groups}, {name} must have {channels} channels, but {both()}")

    size, extras = _transposed_size(source[2:], weight[2:], given) if transposed else (source[2:], None)
    window, pairs = conv_window(size, weight[2:], given.stride, given.padding, given.dilation)
    if transposed:  # output padding may leave room for more windows than there are
        window = Window(tuple([axis._replace(output=n) for axis, n in zip(window.axes, source[2:], strict=True)]))
    if any(n < 1 for n in size + window.output):
        rule = "padding must leave some output" if transposed else "the dilated filter must fit into the padded image"
        raise ArgumentValueError(
            f"{rule}, but {both()}, with padding={given.padding!r} and dilation={given.dilation!r}"
        )

    image, output = (source[0], weight[1] * groups, *size), (source[0], weight[0], *window.output)
    third, expected = (IMAGE, format.callers(image)) if transposed else (OUTPUT, format.callers(output))
    if third in shapes:
        third_name, third_shape = shapes[third]
        if third_shape != expected:
            raise ArgumentValueError(f"{third_name} must have shape {expected}, since {both()}; got {third_shape}")
    return Geometry((image, weight, output), format, window, pairs, extras, groups)


def _pass(
    geometry: Geometry,
    operands: dict[int, tuple[str, OperandT]],
    keywords: Keywords,
    layout_from: tuple[OperandT, OperandT],
    bias: OperandT | None = None,
    residual: OperandT | None = None,
) -> ConvSpec[OperandT]:
    """The pass that reads `operands`, which are named and by role."""
    computes = IMAGE + WEIGHT + OUTPUT - sum(operands)
    math = math_options(
        dict(operands.values()),
        keywords.alpha,
        keywords.beta,
        keywords.activation,
        keywords.precision,
        keywords.out_dtype,
        keywords.split_k,
        keywords.config,
    )
    if bias is not None:
        check_addend_dtype("bias", bias, math)
        checks.has_shape("bias", bias, geometry.shapes[computes][1:2])
    if residual is not None:
        check_addend("residual", residual, geometry.callers_shape(computes), math)
    return ConvSpec(
        geometry,
        computes,
        {role: array for role, (_, array) in operands.items()},
        {role: name for role, (name, _) in operands.items()},
        bias,
        residual,
        layout_from,
        math,
        checks.choice("algorithm", keywords.algorithm, _ALGORITHMS),
        checks.integer("workspace_limit", keywords.workspace_limit, 0),
    )


def _shapes(operands: dict[int, tuple[str, OperandT]]) -> dict[int, tuple[str, Shape]]:
    return {role: (name, array.shape) for role, (name, array) in operands.items()}


def _named_shape(name: str, given: object) -> tuple[str, Shape]:
    if not checks.is_sequence(given):
        raise ArgumentTypeError(f"{name} must be a shape, got {given!r}")
    return name, tuple([checks.integer(name, n, 0) for n in given])


def conv(
    input: OperandT,
    weight: OperandT,
    bias: OperandT | None,
    residual: OperandT | None,
    transposed: bool,
    window: Options,
    keywords: Options,
) -> ConvSpec[OperandT]:
    operands = {OUTPUT if transposed else IMAGE: ("input", input), WEIGHT: ("weight", weight)}
    geometry = _geometry(_shapes(operands), transposed, WindowArguments._make(window))
    return _pass(geometry, operands, Keywords._make(keywords), (input, weight), bias, residual)


def conv_input(
    weight: OperandT,
    grad_output: OperandT,
    bias: OperandT | None,
    residual: OperandT | None,
    input_size: object,
    window: Options,
    keywords: Options,
) -> ConvSpec[OperandT]:
    operands = {WEIGHT: ("weight", weight), OUTPUT: ("grad_output", grad_output)}
    shapes = {IMAGE: _named_shape("input_size", input_size), **_shapes(operands)}
    geometry = _geometry(shapes, False, WindowArguments._make(window))
    return _pass(geometry, operands, Keywords._make(keywords), (weight, grad_output), bias, residual)


def conv_weight(
    input: OperandT,
    grad_output: OperandT,
    bias: OperandT | None,
    residual: OperandT | None,
    weight_size: object,
    window: Options,
    keywords: Options,
) -> ConvSpec[OperandT]:
    operands = {IMAGE: ("input", input), OUTPUT: ("grad_output", grad_output)}
    shapes = {WEIGHT: _named_shape("weight_size", weight_size), **_shapes(operands)}
    geometry = _geometry(shapes, False, WindowArguments._make(window))
    return _pass(geometry, operands, Keywords._make(keywords), (input, grad_output), bias, residual)


def convolution_backward(
    grad_output: OperandT,
    input: OperandT,
    weight: OperandT,
    bias_sizes: object,
    stride: object,
    padding: object,
    dilation: object,
    transposed: object,
    output_padding: object,
    groups: object,
    output_mask: object,
    algorithm: object,
    precision: object,
    workspace_limit: object,
    data_format: object,
) -> tuple[ConvSpec[OperandT] | None, ConvSpec[OperandT] | None, BiasGradientSpec[OperandT] | None]:
    """The first two gradients are laid out as the forward pass's result was."""
    if not checks.is_sequence(output_mask) or len(output_mask) != 3:
        raise ArgumentValueError(f"output_mask must be three flags, for input, weight and bias; got {output_mask!r}")
    wants_input, wants_weight, wants_bias = (checks.flag("each entry of output_mask", flag) for flag in output_mask)
    if len(weight.shape) not in (3, 4, 5):
        raise ArgumentValueError(f"weight must have 3, 4 or 5 axes, got shape {weight.shape}")
    is_transposed = checks.flag("transposed", transposed)
    input_role, gradient_role = (OUTPUT, IMAGE) if is_transposed else (IMAGE, OUTPUT)
    gradient = {gradient_role: ("grad_output", grad_output)}
    with_weight, with_input = {**gradient, WEIGHT: ("weight", weight)}, {**gradient, input_role: ("input", input)}
    given = WindowArguments(len(weight.shape) - 2, stride, padding, dilation, groups, output_padding, data_format)
    geometry = _geometry(_shapes({**with_weight, **with_input}), is_transposed, given)
    keywords = Keywords(algorithm=algorithm, precision=precision, workspace_limit=workspace_limit)

    bias = None
    if wants_bias:
        channels = geometry.shapes[gradient_role][1:2]
        (named,) = (0,) if bias_sizes is None else checks.per_axis("bias_sizes", bias_sizes, 1, 0)
        if named != 0 and named != channels[0]:  # `in` never finds a symbolic size
            raise ArgumentValueError(f"bias_sizes must be {channels}, the channels of grad_output; got {bias_sizes!r}")
        checks.floats_or_complex("grad_output", grad_output)
        limit = _pass(geometry, with_input, keywords, (input, weight)).workspace_limit
        bias = BiasGradientSpec(grad_output, geometry.format, limit)
    return (
        _pass(geometry, with_weight, keywords, (input, weight)) if wants_input else None,
        _pass(geometry, with_input, keywords, (input, weight)) if wants_weight else None,
        bias,
    )


def bias_gradient(grad_output: OperandT) -> BiasGradientSpec[OperandT]:
    """Of (batch, channels, pixels)."""
    checks.floats_or_complex("grad_output", grad_output)
    return BiasGradientSpec(grad_output, ImageFormat(rank=1, batched=True, channels_last=False))
