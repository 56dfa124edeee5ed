"""Follows a product through the graph for as long as our epilogue can do what comes next."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch.fx import Node

from numba_gems.autograd.layouts import dtype_name
from numba_gems.core.dtypes import FLOATS

from . import activations, inductor
from .graphs import CAST, PERMUTE, RESHAPE, aten, is_tensor, is_view, readers, same, value
from .products import Product, Step, is_ordinary_scale

_ARITHMETIC: dict[object, Any] = {
    getattr(getattr(aten, name), overload): name
    for name in ("add", "sub", "mul", "div")
    for overload in ("Tensor", "Scalar")
}


def _holds_sums(product: Product, node: Node) -> bool:
    """Whether the node's dtype is that of the factors or of their sums. Rounding to another is part of the model."""
    dtype = value(product.a).dtype
    return value(node).dtype in (dtype, torch.promote_types(dtype, torch.float32))


def _then(product: Product, *nodes: Node, **settings: Any) -> Product:
    changed = product.settings._replace(out_dtype=dtype_name(value(nodes[-1]).dtype), **settings)
    return replace(product, nodes=(*product.nodes, *nodes), settings=changed)


def _viewed(product: Product, view: Node) -> Product:
    axis, before, after = product.channel_axis, value(product.end).shape, value(view).shape
    if axis is not None and view.target is PERMUTE:
        axis = [each % len(after) for each in view.args[1]].index(axis)
    else:
        axis = len(after) - 1 if axis == len(before) - 1 and same(before[-1:], after[-1:]) else None
    return replace(_then(product, view), channel_axis=axis, views=(*product.views, view))


def _is_by_channel(product: Product, operand: Node) -> bool:
    shape, axis = value(product.end).shape, product.channel_axis
    given = (*[1] * (len(shape) - value(operand).ndim), *value(operand).shape)
    return axis is not None and same(given, [n if place == axis else 1 for place, n in enumerate(shape)])


def _can_fold(product: Product) -> bool:
    """Into the weight. That of a transposed convolution in groups has no axis of output channels."""
    settings = product.settings
    return not product.residual and (settings.kind != "conv_transpose" or settings.window[4] == 1)


def _can_undo_views(product: Product, sum: Node) -> bool:
    """On a residual. The sum must keep its strides, and a reshape can infer only one size."""
    shapes = [value(view.args[0]).shape for view in product.views if view.target is RESHAPE]
    is_inferred = all([isinstance(n, int) for n in shape].count(False) <= 1 for shape in shapes)
    return not product.views or (is_inferred and same(value(sum).stride(), value(product.end).stride()))


def _with_number(product: Product, node: Node, operation: Any, number: object) -> Product | None:
    if operation not in ("mul", "div") or not is_ordinary_scale(number):
        return None
    assert isinstance(number, int | float)
    factor = number if operation == "mul" else 1 / number
    alpha, beta = product.settings.alpha * factor, product.settings.beta * (factor if product.residual else 1)
    if not (is_ordinary_scale(alpha) and is_ordinary_scale(beta)):
        return None
    return replace(_then(product, node, alpha=alpha, beta=beta), steps=(*product.steps, Step("mul", factor)))


def _with_arithmetic(product: Product, node: Node) -> Product | None:
    operation, (first, second, *more) = _ARITHMETIC[node.target], node.args
    x, other = product.end, second if first is product.end else first
    if node.kwargs or more or other is x or (first is not x and operation in ("sub", "div")):
        return None
    if not isinstance(other, Node):
        return _with_number(product, node, operation, other)
    if not (
        is_tensor(other)
        and dtype_name(value(other).dtype) in FLOATS
        and value(other).device == value(x).device
        and inductor.has_hints(value(other))
        and same(value(node).shape, value(x).shape)
    ):
        return None
    if _is_by_channel(product, other) and (operation in ("add", "sub") or _can_fold(product)):
        return replace(_then(product, node), steps=(*product.steps, Step(operation, other)))
    is_residual = operation in ("add", "sub") and not product.residual and same(value(other).shape, value(x).shape)
    if is_residual and _can_undo_views(product, node):
        added = _then(product, node, beta=1 if operation == "add" else -1)
        return replace(added, residual=other, residual_views=len(product.views))
    return None


def _longer(product: Product) -> Product | None:
    x, is_finished = product.end, product.settings.activation or not _holds_sums(product, product.end)
    if not is_finished and (found := activations.after(x)) and _holds_sums(product, found.nodes[-1]):
        return _then(product, *found.nodes, activation=found.activation)
    users = list(x.users)
    if len(users) > 1:  # what is only returned or saved does not end the search
        users = [user for user in users if user.op != "output"]
    if len(users) != 1 or not is_tensor(node := users[0]):
        return None
    if node.target in (RESHAPE, PERMUTE):
        return _viewed(product, node)
    if node.target is CAST and _holds_sums(product, x) and dtype_name(value(node).dtype) in FLOATS:
        return _then(product, node) if value(node).itemsize <= max(value(product.a).itemsize, 4) else None
    if node.target in _ARITHMETIC and not is_finished and _holds_sums(product, node):
        return _with_arithmetic(product, node)
    return None


def _is_possible(product: Product) -> bool:
    if product.end in product.views:
        return False
    if product.has_bias and product.residual and value(product.root).ndim == 3 and product.settings.kind == "product":
        return False
    # A small scale would underflow in float16 weights, but not in the wider result that the model asks for.
    if product.has_scale and value(product.a).dtype == torch.float16 != value(product.end).dtype:
        return False
    others = [user for node in product.nodes[:-1] for user in node.users if user not in product.nodes]
    is_saved = all(each.op == "output" for user in others for each in (readers(user) if is_view(user) else [user]))
    return not others or (is_saved and not product.has_scale)


def longer_than(product: Product) -> Iterator[Product]:
    """The same product with more and more of what follows it."""
    longer: Product | None = product
    while longer and (longer := _longer(longer)):
        if _is_possible(longer):
            yield longer
