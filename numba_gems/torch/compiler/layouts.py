"""The strides that our products and convolutions give their results, and ask of their operands."""

from collections import Counter
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.fx import Graph, Node

from numba_gems.core.gpu import LINE_BYTES
from numba_gems.core.params import round_up

from .. import strides
from . import graphs, inductor
from .calls import Layout, Layouts
from .graphs import aten, is_static, value
from .products import Product

_VECTOR_BYTES = 16
_LEAST_PADDED_COLUMNS = 1024
_STRIDE_READERS = (
    *(aten.as_strided, aten.as_strided_scatter, aten.as_strided_copy, aten.resize, aten.resize_as),
    *(aten.view, aten.view_as_complex),  # a view that is still in the graph changes the dtype
)
_TORCHS_OWN = "aten", "prims", "_c10d_functional"


def _counts_on_strides(node: Node) -> bool:
    """Custom and higher-order operations may."""
    is_foreign = getattr(node.target, "namespace", "aten") not in _TORCHS_OWN
    return is_foreign or getattr(node.target, "overloadpacket", None) in _STRIDE_READERS


def can_change(graph: Graph) -> bool:
    """Whether tensors may get other strides than in eager mode. With symbolic sizes, backward would not learn them."""
    are_static = all(is_static(value(node)) for node in graph.nodes if graphs.is_tensor(node))
    return are_static and not any(map(_counts_on_strides, graph.nodes))


def pin_shared_results(graph: Graph) -> None:
    """Gives eager mode's strides to each tensor of which the caller gets several views.

    Inductor would restore those of each view by copying it, and autograd takes the views again from the tensor itself.
    """
    returned, _ = graphs.outputs(graph)
    for base, count in Counter(map(graphs.base, returned)).items():
        if count > 1 and base.op == "call_function" and graphs.is_tensor(base) and base not in returned:
            users = [user for user in base.users if user.op == "output" or graphs.is_view(user)]
            with graph.inserting_after(base):
                pinned = graphs.emit(graph, inductor.PIN, base, value(base).stride())
            for user in users:
                user.replace_input_with(base, pinned)


def last_format(tensor: Tensor) -> torch.memory_format:
    return torch.channels_last if tensor.ndim == 4 else torch.channels_last_3d


def channels_last(tensor: Tensor) -> Tensor:
    return torch.empty_like(tensor, memory_format=last_format(tensor))


@dataclass(frozen=True)
class Policy:
    """For one graph."""

    converts: bool  # whether all convolutions of images and volumes become channels-last
    pads: bool  # whether long rows that nobody outside the graph sees may be padded, so that TMA can move them

    def is_channels_last(self, product: Product) -> bool:
        tensors = [value(node) for node in (product.a, product.b, product.root)]
        is_image = product.settings.kind != "product" and tensors[0].ndim > 3
        return is_image and (self.converts or any(map(strides.is_channels_last, tensors)))

    def _is_padded(self, product: Product, result: Tensor) -> bool:
        if not self.pads or product.settings.kind != "product" or not result.is_contiguous() or result.ndim != 2:
            return False
        columns, (returned, _) = result.shape[1], graphs.outputs(product.end.graph)
        is_ragged = columns >= _LEAST_PADDED_COLUMNS and columns * result.itemsize % _VECTOR_BYTES != 0
        return is_ragged and graphs.base(product.end) not in map(graphs.base, returned)

    def result(self, product: Product) -> Tensor:
        like = value(product.root if product.views else product.end)
        result = like.new_empty_strided(like.shape, like.stride(), dtype=value(product.end).dtype)
        if self._is_padded(product, result):
            return result.new_empty_strided(like.shape, (round_up(like.shape[1], LINE_BYTES // result.itemsize), 1))
        is_converted = self.converts and self.is_channels_last(product) and product.settings.kind != "conv_weight"
        return channels_last(result) if is_converted else result

    def expected(self, product: Product) -> Layouts:
        """What the operands and the result will probably be when Inductor has laid them out."""
        factors = [value(product.a), value(product.b)]
        if self.is_channels_last(product):
            factors = list(map(channels_last, factors))
        a, b, result = map(inductor.layout_of, (*factors, self.result(product)))
        channels = result.shape[-1 if product.settings.kind == "product" else 1]
        bias = Layout((channels,), (1,), result.dtype) if product.has_bias else None
        residual = product.residual and result._replace(dtype=inductor.layout_of(value(product.residual)).dtype)
        return a, b, bias, residual, result
