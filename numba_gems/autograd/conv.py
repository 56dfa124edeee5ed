"""Every pass of convolution as one custom op."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from numba_gems.core.op import Op
from numba_gems.ops.conv import CONV, CONV_INPUT, CONV_WEIGHT
from numba_gems.ops.conv.spec import IMAGE, OUTPUT, WEIGHT, BiasGradientSpec, ConvSpec, Keywords, WindowArguments

from . import epilogue
from .custom_ops import (
    CustomOp,
    Gradients,
    Ints,
    Recording,
    Request,
    Saved,
    derivative_of,
    paired,
    recorder_of,
    window_lists,
)
from .layouts import TensorLayout, channels_first, dtype_name


class Form(NamedTuple):
    """A value of the op's argument `form`."""

    op: Op
    first: int  # the roles of the op's first two arguments
    second: int
    computes: int


FORMS = {
    "conv": Form(CONV, IMAGE, WEIGHT, OUTPUT),
    "conv_transpose": Form(CONV, OUTPUT, WEIGHT, IMAGE),
    "conv_input": Form(CONV_INPUT, WEIGHT, OUTPUT, IMAGE),
    "conv_weight": Form(CONV_WEIGHT, IMAGE, OUTPUT, WEIGHT),
}
_COMPUTING = {OUTPUT: "conv", IMAGE: "conv_input", WEIGHT: "conv_weight"}


class Convolution(NamedTuple):
    first: Tensor
    second: Tensor
    bias: Tensor | None
    residual: Tensor | None
    form: str
    size: Ints | None  # the shape of a gradient
    stride: Ints
    padding: Ints
    dilation: Ints
    groups: int
    output_padding: Ints
    alpha: float
    beta: float
    activation: str | None
    parameters: Sequence[float]
    algorithm: str
    precision: str
    out_dtype: torch.dtype
    split_k: int | None
    config: str | None
    workspace_limit: int

    def request(self) -> Request:
        window = WindowArguments(
            len(self.stride),
            self.stride,
            paired(self.padding),
            self.dilation,
            self.groups,
            self.output_padding,
            "channels_first",
        )
        keywords = Keywords(
            *epilogue.scales(self),
            epilogue.activation_argument(self),
            self.algorithm,
            self.precision,
            dtype_name(self.out_dtype),
            self.split_k,
            epilogue.config_argument(self.config),
            self.workspace_limit,
        )
        form = FORMS[self.form]
        transposed_or_size = form.computes == IMAGE if form.op is CONV else self.size
        operands = self.first, self.second, self.bias, self.residual
        return Request(form.op, operands, (transposed_or_size, tuple(window), tuple(keywords)))


convolution = CustomOp("convolution", Convolution)


def _without_extra_windows(padding: Ints, extras: Ints, stride: Ints) -> tuple[list[int], dict[int, int]]:
    """An `output_padding` of a stride or more makes room for windows that the transposed convolution never had.

    Gives the padding without them and, by axis, how much of the image must go too.
    """
    exact, cuts = list(padding), {}
    for axis in range(-len(stride), 0):
        after = padding[2 * axis + 1] - extras[axis] // stride[axis] * stride[axis]
        exact[2 * axis + 1] = max(after, 0)
        if after < 0:
            cuts[axis] = -after
    return exact, cuts


def _cut(image: Tensor, cuts: dict[int, int]) -> Tensor:
    for axis, count in cuts.items():
        image = image.narrow(axis, 0, image.shape[axis] - count)
    return image


@derivative_of(
    convolution,
    Convolution,
    saves=epilogue.factors_and_terms(["first", "second"], ["bias", "residual"]),
    saves_result=epilogue.result_if_needed,
)
def _convolution_gradients(saved: Saved[Convolution], gradient: Tensor) -> Gradients:
    """Each array's gradient is the pass that computes it from the other two."""
    call, rank = saved.arguments, len(saved.arguments.stride)
    form, dtype = FORMS[call.form], call.first.dtype
    plain = call._replace(activation=None, out_dtype=dtype, split_k=None, config=None)
    gradient = epilogue.before_activation(
        call,
        gradient,
        saved.result,
        lambda: convolution(*plain._replace(out_dtype=epilogue.accumulator_type(call.first))),
    )
    found = {}
    if call.bias is not None and "bias" in saved.needed:
        found["bias"] = epilogue.projected(epilogue.sum_channels(gradient, gradient.ndim - rank - 1), call.bias)
    if call.residual is not None and "residual" in saved.needed:
        found["residual"] = epilogue.addend_gradient(gradient, call.residual, epilogue.scales(call)[1])

    arrays = {form.first: call.first.conj(), form.second: call.second.conj(), form.computes: gradient.to(dtype)}
    padding, cuts = _without_extra_windows(call.padding, call.output_padding, call.stride)
    arrays[IMAGE] = _cut(arrays[IMAGE], cuts)
    parameters = epilogue.conjugated_parameters(call)
    plain = plain._replace(bias=None, residual=None, padding=padding, output_padding=[0] * rank, parameters=parameters)
    for name, role in (("first", form.first), ("second", form.second)):
        if name in saved.needed:
            other = FORMS[_COMPUTING[role]]
            first, second = arrays[other.first], arrays[other.second]
            found[name] = convolution(
                *plain._replace(first=first, second=second, form=_COMPUTING[role], size=tuple(arrays[role].shape))
            )
    return found


@recorder_of(ConvSpec)
def _record_conv(spec: ConvSpec[TensorLayout]) -> Recording:
    geometry, math = spec.geometry, spec.math
    alpha, beta, parameters = epilogue.scales_and_parameters(math)
    format, extras = geometry.format, geometry.output_padding
    _, stride, padding, dilation = window_lists(geometry.window, geometry.padding)
    arrays = {role: channels_first(operand, format) for role, operand in spec.operands.items()}
    name = "conv_transpose" if extras is not None and spec.computes == IMAGE else _COMPUTING[spec.computes]
    if extras is not None and spec.computes != IMAGE:  # a gradient of a transposed convolution
        padding, cuts = _without_extra_windows(padding, extras, stride)
        arrays[IMAGE] = arrays[IMAGE].viewed(lambda image: _cut(image, cuts))
    form, shape = FORMS[name], geometry.shapes[spec.computes]
    call = Convolution(
        first=arrays[form.first],
        second=arrays[form.second],
        bias=None if spec.bias is None else spec.bias.source,
        residual=None if spec.residual is None else channels_first(spec.residual, format),
        form=name,
        size=None
        if name in ("conv", "conv_transpose")
        else shape
        if format.batched or name == "conv_weight"
        else shape[1:],
        stride=stride,
        padding=padding,
        dilation=dilation,
        groups=geometry.groups,
        output_padding=extras if extras is not None and name == "conv_transpose" else [0] * format.rank,
        alpha=alpha,
        beta=beta,
        activation=epilogue.activation_name(math.activation),
        parameters=parameters,
        algorithm=spec.algorithm,
        precision=math.precision,
        out_dtype=getattr(torch, math.out_dtype),
        split_k=math.split_k,
        config=None if math.config is None else str(math.config),
        workspace_limit=spec.workspace_limit,
    )
    return convolution.recording(*call, format=format)


@recorder_of(BiasGradientSpec)
def _record_bias_gradient(spec: BiasGradientSpec[TensorLayout]) -> Recording:
    axis = len(spec.grad_output.shape) - 1 if spec.format.channels_last else int(spec.format.batched)
    return epilogue.sum_channels.recording(spec.grad_output.source, axis)
