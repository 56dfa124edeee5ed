"""Finds our named activations in a graph, where Inductor has dissolved them into arithmetic."""

import functools
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor
from torch.fx import Node

from . import inductor
from .calls import Activation
from .graphs import CAST, aten, is_pointwise, is_tensor, value

_MOST_NODES = 16
_SLOPE, _LOW, _HIGH = 0.0123, -1.234, 2.345  # mark the places of parameters
_FUNCTIONS: dict[tuple[str | float | None, ...], Callable[[Tensor], Tensor]] = {
    ("relu",): F.relu,
    ("gelu",): F.gelu,
    ("silu",): F.silu,
    ("sigmoid",): F.sigmoid,
    ("tanh",): F.tanh,
    ("hardswish",): F.hardswish,
    ("leaky_relu", _SLOPE): lambda x: F.leaky_relu(x, _SLOPE),
    ("clamp", _LOW, _HIGH): lambda x: x.clamp(_LOW, _HIGH),
    ("clamp", _LOW, None): lambda x: x.clamp(min=_LOW),
    ("clamp", None, _HIGH): lambda x: x.clamp(max=_HIGH),
}


class Found(NamedTuple):
    activation: Activation
    nodes: list[Node]  # those that compute it; the last is its result


def _expressions(x: Node) -> dict[Node, Hashable]:
    """For the nodes that are functions of `x` alone, nested tuples. Casts that lose nothing are left out."""
    found: dict[Node, Hashable] = {x: "x"}
    waiting = list(x.users)
    while waiting and len(found) < _MOST_NODES:
        node = waiting.pop(0)
        if node in found or not is_pointwise(node) or node.kwargs or not found.keys() >= set(node.all_input_nodes):
            continue
        if node.target is not CAST:
            found[node] = node.target, *(found[each] if is_tensor(each) else each for each in node.args)
        elif value(node).is_floating_point() and value(node).itemsize > value(node.args[0]).itemsize:
            found[node] = found[node.args[0]]
        else:
            continue
        waiting += node.users
    return found


@functools.cache
def _patterns() -> dict[tuple[str | float | None, ...], Hashable]:
    """They are traced, because torch's decompositions change between releases."""
    patterns = {}
    for activation, function in _FUNCTIONS.items():
        x, *_, result, _ = inductor.decomposed(function).nodes
        patterns[activation] = _expressions(x)[result]
    return patterns | {("silu", None): (aten.mul.Tensor, "x", (aten.sigmoid.default, "x"))}  # as written by hand


def _matches(pattern: object, expression: object, parameters: dict[object, float]) -> bool:
    if isinstance(pattern, tuple) and isinstance(expression, tuple) and len(pattern) == len(expression):
        return all(_matches(*pair, parameters) for pair in zip(pattern, expression, strict=True))
    if pattern in (_SLOPE, _LOW, _HIGH) and isinstance(expression, int | float):
        parameters[pattern] = expression
        return abs(expression) < float("inf")
    return pattern == expression


def _ancestors(node: Node, x: Node) -> Iterator[Node]:
    if node is not x:
        for each in node.all_input_nodes:
            yield from _ancestors(each, x)
        yield node


def after(x: Node) -> Found | None:
    """The longest, since a sigmoid may be part of a silu."""
    found = []
    for node, expression in _expressions(x).items():
        for (name, *marks), pattern in _patterns().items():
            parameters: dict[object, float] = {}
            if node.target is not CAST and _matches(pattern, expression, parameters):
                given = [parameters.get(mark) for mark in marks] if parameters else []
                found.append(Found((name, *given), list(dict.fromkeys(_ancestors(node, x)))))
    return max(found, key=lambda each: len(each.nodes), default=None)
