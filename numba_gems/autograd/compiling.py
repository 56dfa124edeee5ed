"""Calls a custom op while torch.compile or torch.export traces. Importing this imports Dynamo, which takes seconds.

The op itself would fail under `torch.func.grad`, and give a tangent of zero in forward mode.
"""

from typing import Any

import torch

from numba_gems.runtime import torch_private

from .custom_ops import OPS, CustomOp, Results, refuse_tangents, sees_tangents


@torch.compiler.assume_constant_result
def _modes() -> tuple[bool, bool]:
    """Dynamo enters the transforms that it traces, and has guards on those around its frame."""
    return sees_tangents(), torch_private.is_transforming()


@torch.compiler.disable(reason="numba_gems has no forward-mode derivatives")
def _in_forward_mode(op: CustomOp, *values: Any) -> Results:
    """Outside the graph, whose inputs would not show their tangents."""
    refuse_tangents([value for value in values if isinstance(value, torch.Tensor)])
    return op.transformable(*values)


@torch.compiler.allow_in_graph
def _transformed(name: str, *values: Any) -> Results:
    return OPS[name].transformable(*values)


def call(op: CustomOp, values: tuple[object, ...]) -> Results:
    is_forward_mode, is_transforming = _modes()
    if is_forward_mode:
        return _in_forward_mode(op, *values)
    return _transformed(op.name, *values) if is_transforming else op.op(*values)
