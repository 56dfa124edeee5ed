"""Casts and folds weights in a few launches. Alone, each would be a kernel too short to pay for its own launch."""

import operator
from collections.abc import Iterable, Iterator

from torch.fx import Graph, Node

from . import graphs, inductor
from .graphs import emit, is_pointwise, is_static, value

_LARGEST_BYTES = 5_000_000
_GROUP_BYTES = 8_000_000  # that are held early only for this
_GROUP_SIZE = 24  # Triton is slow to compile a larger kernel
_DEEPEST = 16


def _comes_from_inputs(node: Node, depth: int = 0) -> bool:
    if node.op in ("placeholder", "get_attr"):
        return True
    is_cheap = depth < _DEEPEST and (is_pointwise(node) or graphs.is_view(node))
    return is_cheap and all(_comes_from_inputs(each, depth + 1) for each in node.all_input_nodes)


def _groups(nodes: Iterable[Node], saved: list[Node]) -> Iterator[list[Node]]:
    group, held_bytes = list[Node](), 0
    for node in nodes:
        size = 0 if node in saved else value(node).nbytes
        if held_bytes + size > _GROUP_BYTES or len(group) == _GROUP_SIZE:
            yield group
            group, held_bytes = [], 0
        group.append(node)
        held_bytes += size
    yield group


def _hoist(node: Node, anchor: Node) -> None:
    if node > anchor:
        for each in node.all_input_nodes:
            _hoist(each, anchor)
        anchor.prepend(node)


def prepare_together(graph: Graph, operands: Iterable[Node]) -> None:
    """`operands` are those of the graph's products and convolutions, in the order of their use."""
    nodes = [
        node
        for node in dict.fromkeys(map(graphs.base, operands))
        if is_pointwise(node) and is_static(value(node)) and value(node).nbytes <= _LARGEST_BYTES
        if _comes_from_inputs(node)
    ]
    # One that feeds another cannot be in its kernel.
    nodes = [node for node in nodes if not any(map(is_pointwise, graphs.readers(node)))]
    saved = list(map(graphs.base, graphs.outputs(graph)[1]))
    for group in _groups(nodes, saved):
        if len(group) < 2 or len({value(node).device for node in group}) > 1:
            continue
        anchor = min(user for node in group for user in node.users)
        for node in group:
            _hoist(node, anchor)
        with graph.inserting_before(anchor):
            together = graph.call_function(inductor.lower_together, (group,))
            together.meta["val"] = list(map(value, group))
            for place, node in enumerate(group):
                made = emit(graph, operator.getitem, together, place)
                node.replace_all_uses_with(made, lambda user, together=together: user is not together)
