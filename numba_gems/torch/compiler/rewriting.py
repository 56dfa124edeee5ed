"""Our pass over a graph. It runs after Inductor's pattern matching, and after forward and backward are parted."""

import math
from collections.abc import Container, Sequence

import torch
from torch.fx import Graph, Node

from numba_gems.ops.conv.spec import WindowArguments
from numba_gems.ops.gemm.costs import pass_us

from .. import rewrites, strides
from . import costs, epilogues, graphs, inductor, layouts, products, weights
from .graphs import CAST, PERMUTE, RESHAPE, aten, emit, value
from .layouts import Policy
from .products import Product

_LEAST_POOLED_ELEMENTS = 2**21  # below which two more launches cost more than they save
_POINTWISE_WINDOW = tuple(WindowArguments(1, 1, 0, 1, 1, 0, "channels_last"))


def _policy(graph: Graph, found: Sequence[Product]) -> Policy:
    """Channels-last where Inductor would choose it, or where it saves us more than converting both ends costs."""
    if not layouts.can_change(graph):
        return Policy(converts=False, pads=False)
    kept, converted = Policy(converts=False, pads=True), Policy(converts=True, pads=True)
    images = [each for each in found if each.root.target is products.CONVOLUTION and converted.is_channels_last(each)]
    if not images or not inductor.may_choose_layouts():
        return kept
    if inductor.prefers_channels_last(graph):
        return converted
    ends_us = pass_us(costs.gpu_of(images[0].a), 2 * (costs.size_bytes(images[0].a) + costs.size_bytes(images[-1].end)))
    saved_us = sum(costs.kernels_us(each, kept) - costs.kernels_us(each, converted) for each in images)
    return converted if saved_us > ends_us or all(map(kept.is_channels_last, images)) else kept


def _cheapest(plain: Product, policy: Policy, in_epilogues: Container[Node]) -> Product | None:
    """None if Inductor's call is. Of equal estimates, the one with the shortest epilogue wins."""
    longer = list(epilogues.longer_than(plain))
    once = [each for each in longer if not each.is_repeated][-1:]
    longest, alone_us = (longer or [plain])[-1], costs.kernels_us(plain, policy)
    if alone_us == math.inf:
        return None
    estimates: list[tuple[float, Product | None]] = [
        (costs.fused_us(each, policy, in_epilogues) + costs.rest_us(each, longest), each) for each in (plain, *once)
    ]
    if longest.is_repeated:
        estimates.append((alone_us + costs.fused_us(longest, policy, in_epilogues), longest))
    estimates.append((costs.library_us(plain, policy) + costs.rest_us(plain, longest), None))
    return min(estimates, key=lambda pair: pair[0])[1]


def _bias_and_scale(graph: Graph, product: Product) -> tuple[Node | None, Node | None]:
    """Vectors over the channels. A bias that stands alone is read as it is, even from before autocast's cast."""
    dtype, bias, scale = torch.promote_types(value(product.a).dtype, torch.float32), None, None
    for step in product.steps:
        operand, operation = step.operand, getattr(aten, step.operation).Tensor
        if isinstance(operand, Node):
            if operand.target is CAST and value(operand.args[0]).dtype == dtype:
                operand = operand.args[0]
            if value(operand).ndim != 1:
                operand = emit(graph, RESHAPE, operand, [-1])
            if len(product.steps) > 1 and value(operand).dtype != dtype:
                operand = emit(graph, CAST, operand, dtype)
            if step.operation in ("mul", "div") and scale:
                scale = emit(graph, operation, scale, operand)
            elif step.operation in ("mul", "div"):
                scale = operand if step.operation == "mul" else emit(graph, aten.reciprocal.default, operand)
        if bias:
            bias = emit(graph, operation, bias, operand)
        elif step.operation in ("add", "sub"):
            bias = operand if step.operation == "add" else emit(graph, aten.neg.default, operand)
    return bias, scale


def _folded(graph: Graph, product: Product, scale: Node) -> Node:
    """The weight with each output channel scaled. It is written in the order in which it is read."""
    weight, ndim = product.b, value(product.b).ndim
    axis = {"product": ndim - 1, "conv": 0, "conv_transpose": 1}[product.settings.kind]
    swap = [*range(ndim - 2), ndim - 1, ndim - 2]
    if is_transposed := product.settings.kind == "product" and not graphs.same(value(weight).stride()[-1:], [1]):
        weight, axis = emit(graph, PERMUTE, weight, swap), axis - 1
    scale = emit(graph, RESHAPE, scale, [-1, *[1] * (ndim - 1 - axis)])
    weight = emit(graph, CAST, emit(graph, aten.mul.Tensor, weight, scale), value(weight).dtype)
    return emit(graph, PERMUTE, weight, swap) if is_transposed else weight


def _before(graph: Graph, views: Sequence[Node], node: Node) -> Node:
    """`node` as it would be without these views."""
    for view in reversed(views):
        if view.target is PERMUTE:
            order = [axis % value(view).ndim for axis in view.args[1]]
            node = emit(graph, PERMUTE, node, sorted(range(len(order)), key=order.__getitem__))
        else:
            node = emit(graph, RESHAPE, node, [n if isinstance(n, int) else -1 for n in value(view.args[0]).shape])
    return node


def _channels_last(graph: Graph, node: Node) -> Node:
    """So that Inductor writes a cast tensor in that format at once, and saves it so for the backward pass."""
    if strides.is_channels_last(value(node)) or graphs.same(value(node).shape[2:], [1] * (value(node).ndim - 2)):
        return node
    if graphs.is_pointwise(node):
        node.meta["val"] = layouts.channels_last(value(node))
    elif node.op == "placeholder":
        return emit(graph, aten.clone.default, node, memory_format=layouts.last_format(value(node)))
    return node


def _replace(graph: Graph, product: Product, policy: Policy) -> None:
    """Puts our call in the place of the epilogue's last node."""
    settings, a, b, result = product.settings, product.a, product.b, policy.result(product)
    with graph.inserting_before(product.end):
        bias, scale = _bias_and_scale(graph, product)
        b = _folded(graph, product, scale) if scale else b
        views = product.views[: product.residual_views]
        residual = product.residual and _before(graph, views, graphs.uncast(product.residual))
        if settings.kind == "product" and bias and residual:  # only a convolution takes both
            settings = settings._replace(kind="conv", window=_POINTWISE_WINDOW)
            b = emit(graph, aten.unsqueeze.default, emit(graph, PERMUTE, b, [1, 0]), 1)
        if (is_channels_last := policy.is_channels_last(product)) and policy.converts:
            a, b = _channels_last(graph, a), _channels_last(graph, b)
        made = graph.call_function(inductor.lower_fused, (settings, is_channels_last, a, b, bias, residual))
        made.meta.update(product.root.meta, val=result)
        for view in product.views:
            made = emit(graph, view.target, made, *view.args[1:])
    product.end.replace_all_uses_with(made)
    backward = product.root.args[0]
    graphs.erase_unused(product.nodes)
    if backward.target is products.CONVOLUTION_BACKWARD:
        wanted = [user.args[1] for user in backward.users]
        backward.update_arg(len(backward.args) - 1, [which in wanted for which in range(3)])
        graphs.erase_unused([backward])


def _take_pooling_gradient(graph: Graph, node: Node) -> None:
    """Where windows overlap, Inductor's kernel searches all those of each pixel, which is far slower than ours."""
    _, image, kernel, stride, *_ = node.args
    like = value(image)
    if like.device.type != rewrites.DEVICE or not graphs.is_static(like) or like.numel() < _LEAST_POOLED_ELEMENTS:
        return
    if all(isinstance(n, int) for n in (*kernel, *stride)) and stride and max(kernel) > max(stride):
        with graph.inserting_before(node):  # only the image's layout counts, so it need not be computed again
            layout = list(like.shape), list(value(node).stride())
            node.update_arg(1, emit(graph, aten.empty_strided.default, *layout, dtype=like.dtype, device=like.device))
        inductor.do_not_generate(node)


def spell_out_alphas(graph: Graph) -> None:
    """Before Inductor's pattern matching, which makes an addmm of a sum with a product, and loses the sum's `alpha`."""
    for node in graph.find_nodes(op="call_function", target=aten.add.Tensor):
        alpha, terms = node.kwargs.get("alpha", 1), node.args
        if alpha != 1 and all(map(graphs.is_tensor, terms)) and any(term.target is aten.mm.default for term in terms):
            with graph.inserting_before(node):
                node.args, node.kwargs = (terms[0], emit(graph, aten.mul.Tensor, terms[1], alpha)), {}


def rewrite(graph: Graph) -> None:
    if not inductor.is_outermost(graph):
        return
    found = [product for node in graph.nodes if (product := products.at(node))]
    policy = _policy(graph, found)
    if policy.converts:
        layouts.pin_shared_results(graph)
    in_epilogues = {each.end for product in found for each in epilogues.longer_than(product)}
    for root in (product.root for product in found):
        # Its operands may have been replaced since. If it is computed twice, its first call remains to be chosen.
        while root.users and (plain := products.at(root)) and (chosen := _cheapest(plain, policy, in_epilogues)):
            _replace(graph, chosen, policy)
    for node in graph.find_nodes(op="call_function", target=aten.max_pool2d_with_indices_backward.default):
        _take_pooling_gradient(graph, node)
    calls = [node for node in graph.nodes if node.target is inductor.lower_fused or products.at(node)]
    weights.prepare_together(graph, [operand for node in calls for operand in node.all_input_nodes])
