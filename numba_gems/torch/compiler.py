"""The torch.compile backend "numba_gems": Inductor, with our operations in place of torch's."""

from collections.abc import Sequence
from typing import Any

import torch

from . import rewrites

_FLOATS = torch.float16, torch.bfloat16, torch.float32, torch.float64


def _decomposition(operation: Any, otherwise: Any = None) -> rewrites.Rewrite:
    def decompose(*arguments: Any, **keywords: Any) -> Any:
        first = arguments[0]
        if first.device.type == rewrites.DEVICE and (first.dtype in _FLOATS or "repeat" in operation.name()):
            try:
                return rewrites.REWRITES[operation](*arguments, **keywords)
            except (ValueError, TypeError):
                pass
        return otherwise(*arguments, **keywords) if otherwise else NotImplemented

    return decompose


def decompositions() -> dict[Any, rewrites.Rewrite]:
    """For each aten operation that we offer, a function that rewrites it on CUDA tensors to our custom ops.

    >>> torch.ops.aten.convolution.default in decompositions()
    True
    """
    return {op: _decomposition(op, op.decompose if op in rewrites.COMPOSITE else None) for op in rewrites.REWRITES}


def _route_repeats(graph: torch.fx.GraphModule) -> None:
    """They would dissolve before any table of decompositions is asked."""
    for node in graph.graph.nodes:
        is_repeat = node.target is torch.repeat_interleave or (node.op, node.target) == (
            "call_method",
            "repeat_interleave",
        )
        if is_repeat and node.args and node.args[0].meta["example_value"].device.type == rewrites.DEVICE:
            node.op, node.target = "call_function", rewrites.REWRITES[rewrites.COMPOSITE[0]]
    graph.recompile()


def backend(
    graph: torch.fx.GraphModule, example_inputs: Sequence[Any], mode: str | None = None, options: Any = None
) -> Any:
    from torch._inductor import list_mode_options
    from torch._inductor.compile_fx import compile_fx
    from torch._inductor.decomposition import select_decomp_table

    table = dict(select_decomp_table())
    table |= {op: _decomposition(op, table.get(op)) for op in rewrites.REWRITES if op not in rewrites.COMPOSITE}
    _route_repeats(graph)
    # That cache's keys leave the decompositions out, so it would mix our graphs with plain Inductor's.
    with torch._functorch.config.patch(enable_autograd_cache=False):
        return compile_fx(
            graph,
            example_inputs,
            config_patches=list_mode_options(mode or "default") | (options or {}),
            decompositions=table,
        )
