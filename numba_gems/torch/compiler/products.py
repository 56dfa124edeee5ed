"""aten's products and passes of convolution in a graph, each with as much of what follows it as we can compute."""

import operator
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor
from torch.fx import Node

from numba_gems.autograd.layouts import dtype_name
from numba_gems.core.dtypes import FLOATS
from numba_gems.ops.conv.spec import WindowArguments

from .. import precision, rewrites, strides
from . import inductor
from .calls import Kind, Settings
from .graphs import aten, is_tensor, same, value

CONVOLUTION, CONVOLUTION_BACKWARD = aten.convolution.default, aten.convolution_backward.default
_PRODUCTS = aten.mm.default, aten.addmm.default, aten.bmm.default, aten.baddbmm.default


@dataclass(frozen=True)
class Step:
    """Arithmetic with a number, or with a tensor that has one value for each channel."""

    operation: Literal["add", "sub", "mul", "div"]
    operand: Node | float


@dataclass(frozen=True)
class Product:
    settings: Settings
    a: Node
    b: Node
    nodes: tuple[Node, ...]  # those whose work it does, from the product itself to the end of its epilogue
    channel_axis: int | None  # of the last node's value, if a bias can lie along one
    steps: tuple[Step, ...] = ()  # they become the bias, and a scale that is folded into `b`
    residual: Node | None = None
    residual_views: int = 0  # how many of `views` come before it is added
    views: tuple[Node, ...] = ()  # the reshapes and permutations among `nodes`

    @property
    def root(self) -> Node:
        return self.nodes[0]

    @property
    def end(self) -> Node:
        return self.nodes[-1]

    @property
    def has_bias(self) -> bool:
        return any(step.operation in ("add", "sub") for step in self.steps)

    @property
    def has_scale(self) -> bool:
        return any(step.operation in ("mul", "div") and isinstance(step.operand, Node) for step in self.steps)

    @property
    def is_repeated(self) -> bool:
        """Whether the graph also needs a value from before the end, so that the product would be computed twice."""
        return any(user not in self.nodes for node in self.nodes[:-1] for user in node.users)


def _can_compute(result: Node, *operands: Node | None) -> bool:
    tensors = [value(node) for node in (result, *operands) if node is not None]
    return all(
        tensor.device.type == rewrites.DEVICE
        and tensor.layout == torch.strided
        and tensor.dtype == tensors[0].dtype
        and dtype_name(tensor.dtype) in FLOATS
        and inductor.has_hints(tensor)
        and 0 not in inductor.layout_of(tensor).shape
        for tensor in tensors
    )


def is_ordinary_scale(number: object) -> bool:
    """torch and we differ on NaNs where a scale is zero or not finite."""
    return isinstance(number, int | float) and 1e-30 < abs(number) < 1e30


def _matrix_product(node: Node) -> Product | None:
    *addends, a, b = node.args
    alpha, beta = node.kwargs.get("alpha", 1), node.kwargs.get("beta", 1)
    if not (_can_compute(node, *node.args) and is_ordinary_scale(alpha) and is_ordinary_scale(beta)):
        return None
    with inductor.examples(value(a), value(b)) as factors:
        is_tf32 = precision.of_product(*factors) == "tf32"
    settings = Settings("product", alpha=alpha, beta=beta, tf32_flag="matmul" if is_tf32 else "")
    axis = value(node).ndim - 1
    if addends and beta == 1 and same(value(addends[0]).shape, value(node).shape[-1:]):
        return Product(settings, a, b, (node,), axis, (Step("add", addends[0]),))
    return Product(settings, a, b, (node,), axis, residual=next(iter(addends), None))


def _settings(kind: Kind, input: Tensor, weight: Tensor, *window: Any) -> Settings | None:
    stride, padding, dilation, transposed, output_padding, groups = window
    rank = weight.ndim - 2
    if (
        not 1 <= rank == input.ndim - 2 <= 3
        or not all(isinstance(n, int) for n in (*stride, *padding, *dilation, *output_padding, groups))
        or any(extra >= step for extra, step in zip(output_padding, stride, strict=False))
    ):
        return None
    with_cudnn = strides.uses_cudnn(stride, output_padding)
    with inductor.examples(input, weight) as (image, filters):
        windows = image[0, 0].numel() // (1 if transposed else torch.Size(stride).numel())
        is_forward_last = kind == "conv" and (strides.is_channels_last(image) or strides.is_channels_last(filters))
        is_tf32 = precision.of_convolution(image, filters, windows, groups, with_cudnn, is_forward_last) == "tf32"
    steps, pads, gaps, extras = (
        tuple(each) * (rank // len(each)) for each in (stride, padding, dilation, output_padding or [0])
    )
    given = WindowArguments(rank, steps, pads, gaps, groups, extras, "channels_first")
    return Settings(kind, tuple(given), tf32_flag=("cudnn" if with_cudnn else "matmul") if is_tf32 else "")


def _convolution(node: Node) -> Product | None:
    input, weight, bias, *window = node.args
    kind: Kind = "conv_transpose" if window[3] else "conv"
    if _can_compute(node, input, weight, bias) and (settings := _settings(kind, value(input), value(weight), *window)):
        return Product(settings, input, weight, (node,), 1, (Step("add", bias),) if bias else ())
    return None


def _convolution_gradient(node: Node) -> Product | None:
    """`node` picks one of aten's three results. Inductor sums the bias's gradient itself."""
    backward, which = node.args
    gradient, input, weight, _, *window, _ = backward.args
    if which == 2 or not is_tensor(node) or not _can_compute(node, gradient, input, weight):
        return None
    passes: list[tuple[Kind, Node, Node]] = [("conv_input", weight, gradient), ("conv_weight", input, gradient)]
    if window[3]:  # a transposed convolution exchanges the roles of image and output
        passes = [("conv", gradient, weight), ("conv_weight", gradient, input)]
    kind, a, b = passes[which]
    settings = _settings(kind, value(input), value(weight), *window)
    return settings and Product(settings, a, b, (node,), None)


def at(node: Node) -> Product | None:
    """With no more of an epilogue than aten's operation has."""
    if node.target in _PRODUCTS:
        return _matrix_product(node)
    if node.target is CONVOLUTION:
        return _convolution(node)
    if node.target is operator.getitem and node.args[0].target is CONVOLUTION_BACKWARD:
        return _convolution_gradient(node)
    return None
