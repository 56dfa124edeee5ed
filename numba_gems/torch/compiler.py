"""The torch.compile backend "numba_gems": Inductor, with our operations in place of torch's."""

import contextlib
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from numba_gems.core.dtypes import FLOATS
from numba_gems.core.errors import ArgumentError
from numba_gems.runtime import torch_private
from numba_gems.runtime.torch_private import Operator

from . import by_flags, rewrites

_FLOATS = tuple(getattr(torch, name) for name in FLOATS)


def _decomposition(operation: Operator, otherwise: rewrites.Rewrite | None = None) -> rewrites.Rewrite:
    def decompose(*arguments: Any, **keywords: object) -> object:
        first = arguments[0]
        is_dense = all(each.layout == torch.strided for each in arguments if isinstance(each, Tensor))
        if (
            is_dense
            and first.device.type == rewrites.DEVICE
            and (first.dtype in _FLOATS or "repeat" in operation.name())
        ):
            with contextlib.suppress(ArgumentError):
                return by_flags.traced(operation, arguments, keywords)
        return otherwise(*arguments, **keywords) if otherwise else NotImplemented

    return decompose


def decompositions() -> dict[Operator, rewrites.Rewrite]:
    """For each aten operation that we offer, a function that rewrites it on CUDA tensors to our custom ops.

    >>> torch.ops.aten.convolution.default in decompositions()
    True
    """
    return {op: _decomposition(op, op.decompose if op in rewrites.COMPOSITE else None) for op in rewrites.REWRITES}


def _repeat_interleave(*arguments: object, **keywords: object) -> Tensor:
    """Runs while the graph is traced, above autograd, subclasses and transforms. It leaves the last two to torch."""
    names = {"axis": "dim", "x": "input", "a": "input", "x1": "input"}  # torch takes NumPy's names too
    given: dict[str, Any] = dict(zip(("input", "repeats", "dim"), arguments, strict=False))
    given |= {names.get(name, name): value for name, value in keywords.items()}
    tensors = [value for value in given.values() if isinstance(value, Tensor)]
    is_plain = all(torch_private.is_fake(tensor) and tensor.device.type == rewrites.DEVICE for tensor in tensors)
    if is_plain and "input" in given and not (torch_private.is_transforming() or torch_private.is_forward_mode()):
        with contextlib.suppress(ArgumentError):
            return rewrites.repeat(**given)
    return torch.repeat_interleave(*arguments, **keywords)


def _route_repeats(graph: torch.fx.GraphModule) -> None:
    """They would dissolve before any table of decompositions is asked."""
    for node in graph.graph.nodes:
        if node.target in (torch.repeat_interleave, Tensor.repeat_interleave) or (
            node.op == "call_method" and node.target == "repeat_interleave"
        ):
            node.op, node.target = "call_function", _repeat_interleave
    graph.recompile()


def backend(
    graph: torch.fx.GraphModule,
    example_inputs: Sequence[object],
    mode: str | None = None,
    options: dict[str, object] | None = None,
) -> rewrites.Rewrite:
    table = torch_private.inductor_decompositions()
    table |= {op: _decomposition(op, table.get(op)) for op in rewrites.REWRITES if op not in rewrites.COMPOSITE}
    _route_repeats(graph)
    return torch_private.compile_with_inductor(graph, list(example_inputs), mode or "default", options or {}, table)
