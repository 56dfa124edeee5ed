"""Reading and editing the graphs that Inductor is about to lower. Each node has a fake tensor as its value."""

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.fx.node import map_arg

from .inductor import PIN

aten, prims = torch.ops.aten, torch.ops.prims
CAST, RESHAPE, PERMUTE = prims.convert_element_type.default, aten.reshape.default, aten.permute.default
# Inductor generates these beside pointwise operations, and computes their operands on the way.
_INLINING = (
    *(aten.sum, aten.mean, aten.amax, aten.amin, aten.var, aten.var_mean, aten.max, aten.min, aten.argmax),
    *(aten.constant_pad_nd, aten.slice_scatter, aten.select_scatter, aten.gather, aten.cat),
)


def value(node: Node) -> Tensor:
    return node.meta["val"]


def is_tensor(argument: object) -> bool:
    return isinstance(argument, Node) and isinstance(argument.meta.get("val"), Tensor)


def is_static(tensor: Tensor) -> bool:
    return all(isinstance(n, int) for n in (*tensor.shape, *tensor.stride()))


def same(these: Sequence[int], those: Sequence[int]) -> bool:
    """Whatever values their symbols take. Asking adds no guard."""
    return len(these) == len(those) and all(statically_known_true(n == m) for n, m in zip(these, those, strict=True))


def is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return is_view(node.args[0])
    return node.target is PIN or (node.op == "call_function" and getattr(node.target, "is_view", False))


def is_pointwise(node: Node) -> bool:
    return node.target is CAST or torch.Tag.pointwise in getattr(node.target, "tags", ())


def base(node: Node) -> Node:
    return base(node.args[0]) if is_view(node) else node


def readers(node: Node) -> Iterator[Node]:
    """The users of a node and of its views."""
    for user in node.users:
        yield from readers(user) if is_view(user) else (user,)


def is_stored(node: Node) -> bool:
    """Whether Inductor will have it in memory, and not only in the registers of kernels that use it."""

    def inlines(user: Node) -> bool:
        return is_pointwise(user) or getattr(user.target, "overloadpacket", None) in _INLINING

    return not (is_pointwise(base(node)) and all(map(inlines, readers(base(node)))))


def outputs(graph: Graph) -> tuple[list[Node], list[Node]]:
    """Those that the caller gets, whose strides are settled, and those that are only saved for the backward pass."""
    output = graph.output_node()
    nodes = output.args[0] if isinstance(output.args[0], Sequence) else output.args
    visible = output.meta.get("user_visible_output_idxs", range(len(nodes)))
    returned = [node for place, node in enumerate(nodes) if place in visible and isinstance(node, Node)]
    return returned, [node for node in output.all_input_nodes if node not in returned]


def emit(graph: Graph, target: Callable[..., object], *arguments: Any, **keywords: object) -> Node:
    """Adds a node at the graph's point of insertion."""
    node = graph.call_function(target, arguments, keywords)
    node.meta["val"] = target(*map_arg(arguments, value), **keywords)
    return node


def erase_unused(nodes: Sequence[Node]) -> None:
    for node in reversed(nodes):
        if not node.users:
            node.graph.erase_node(node)


def uncast(node: Node) -> Node:
    """What was widened to make it. Our epilogue reads any float."""
    is_widened = node.target is CAST and value(node.args[0]).is_floating_point()
    return node.args[0] if is_widened and value(node.args[0]).itemsize < value(node).itemsize else node
