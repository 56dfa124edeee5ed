"""All that we use of Inductor, none of which torch promises to keep. Check this first when a new torch breaks it."""

import contextlib
import dataclasses
import hashlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import sympy
import torch
from torch import Tensor
from torch._inductor import config, custom_graph_pass, inductor_prims, ir, list_mode_options, lowering
from torch._inductor.codegen.common import BackendFeature
from torch._inductor.codegen.wrapper import PythonWrapperCodegen
from torch._inductor.compile_fx import compile_fx, compile_fx_inner
from torch._inductor.cudagraph_trees import reset_cudagraph_trees
from torch._inductor.custom_graph_pass import CustomGraphPass, get_hash_for_files
from torch._inductor.decomposition import select_decomp_table
from torch._inductor.graph import GraphLowering
from torch._inductor.utils import convert_shape_to_inductor
from torch._inductor.virtualized import V
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_map

from numba_gems.autograd.layouts import dtype_name
from numba_gems.runtime import torch_private

from .. import rewrites
from . import calls
from .calls import Layout, Settings

Function = TypeVar("Function", bound=Callable[..., object])
_SOURCES = tuple(sorted(map(str, Path(__file__).parent.glob("*.py"))))
PIN = inductor_prims.force_stride_order  # (tensor, strides); copies it unless its axes lie in that order
_OUTERMOST = "numba_gems_outermost"
_IMPORT = f"from {calls.__name__} import Fused, Layout, Settings"


def has_hints(tensor: Tensor) -> bool:
    """Whether its sizes are known for the example inputs, and do not depend on data."""
    return not free_unbacked_symbols(tensor)


def layout_of(tensor: Tensor) -> Layout:
    """For the example inputs. Asking adds no guard."""
    shape, strides, (offset,) = (
        tuple(n if isinstance(n, int) else int(n.node.hint) for n in sizes)
        for sizes in (tensor.shape, tensor.stride(), [tensor.storage_offset()])
    )
    return Layout(shape, strides, dtype_name(tensor.dtype), offset)


@contextlib.contextmanager
def examples(*tensors: Tensor) -> Iterator[list[Tensor]]:
    """Meta tensors with the sizes of the example inputs."""
    with _disable_current_modes():
        yield [layout_of(each).meta for each in tensors]


def decomposed(function: Callable[[Tensor], Tensor]) -> Graph:
    with _disable_current_modes(), torch._guards.tracing(None):
        example = torch.zeros(2, dtype=torch.float32, device="cpu")
        return make_fx(lambda x: function(x), select_decomp_table())(example).graph


def may_choose_layouts() -> bool:
    return config.layout_optimization


def prefers_channels_last(graph: Graph) -> bool:
    """By its rule for training, since the other is fitted to cuDNN's times."""
    return GraphLowering.decide_layout_opt(graph.owning_module, is_inference=False)


def _lowering(function: Function) -> Function:
    """Makes it a target for nodes. Inductor calls it with the IR of their arguments."""
    function._inductor_lowering_function = True  # type: ignore[attr-defined]
    lowering.needs_realized_inputs.add(function)
    return function


def _hinted(buffer: ir.IRNode) -> Layout:
    layout, hint = buffer.get_layout(), V.graph.sizevars.optimization_hint
    shape, strides = (tuple(int(hint(n)) for n in sizes) for sizes in (layout.size, layout.stride))
    return Layout(shape, strides, dtype_name(layout.dtype), int(hint(layout.offset)))


class _FusedKernel(ir.ExternKernelOut):
    def __init__(self, layout: ir.FixedLayout, settings: Settings, operands: Sequence[ir.IRNode | None]) -> None:
        super().__init__(layout, [each for each in operands if each is not None])
        layouts = tuple(each and _hinted(each) for each in (*operands, self))
        calls.start_compiling(settings, layouts, layout.device.index)
        self.definition = f"Fused({settings}, {layouts}, {layout.device.index})"
        self.python_kernel_name = f"{settings.kind}_{hashlib.sha256(self.definition.encode()).hexdigest()[:8]}"
        self.given = [each is not None for each in operands]
        if settings.kind == "product":  # its one addend is either
            self.given[2:] = [any(self.given[2:])]

    def codegen_args(self) -> list[str]:
        references = iter(super().codegen_args())
        return [next(references) if is_given else "None" for is_given in self.given]

    def codegen(self, wrapper: PythonWrapperCodegen) -> None:
        wrapper.add_import_once(_IMPORT)
        wrapper.add_import_once(f"{self.python_kernel_name} = {self.definition}")
        super().codegen(wrapper)


def _in_memory(operand: ir.IRNode, like: Sequence[object] | None = None) -> ir.IRNode:
    """In the order of the strides `like`, or else as it comes."""
    if like:
        operand = ir.ExternKernel.require_stride_order(operand, ir.get_stride_order(like, V.graph.sizevars.shape_env))
    operand = ir.ExternKernel.realize_input(operand)
    ir.as_storage_and_layout(operand, freeze=True)
    return operand


@_lowering
def lower_fused(
    settings: Settings,
    is_channels_last: bool,
    a: ir.TensorBox,
    b: ir.TensorBox,
    bias: ir.TensorBox | None,
    residual: ir.TensorBox | None,
) -> ir.TensorBox:
    result = V.graph.current_node.meta["val"]
    layout = ir.FixedLayout(
        result.device, result.dtype, *map(convert_shape_to_inductor, (result.shape, result.stride()))
    )
    last = [result.ndim, 1, *range(result.ndim - 1, 1, -1)] if is_channels_last else None
    operands = (
        *(_in_memory(factor, last) for factor in (a, b)),
        bias and _in_memory(bias),
        residual and _in_memory(residual, layout.stride if is_channels_last else None),
    )
    return ir.TensorBox.create(_FusedKernel(layout, settings, operands))


@_lowering
def lower_together(tensors: list[ir.TensorBox]) -> list[ir.TensorBox]:
    """Computes unrelated pointwise results in one kernel, as for torch's foreach operations."""
    fresh = [each for each in tensors if isinstance(getattr(each.data, "data", None), ir.Pointwise)]
    if len(fresh) > 1 and V.graph.has_feature(fresh[0].get_device(), BackendFeature.FOREACH):
        for each in fresh:
            each.realize()
        V.graph.register_operation_list([each.get_operation_name() for each in fresh])
    return tensors


def _example(argument: object) -> object:
    if isinstance(argument, ir.IRNode):
        return _hinted(argument)
    return int(V.graph.sizevars.optimization_hint(argument)) if isinstance(argument, sympy.Expr) else argument


def do_not_generate(node: Node) -> None:
    """Inductor then calls the node's eager kernel, and so by `_replace_fallbacks` ours."""
    node.meta["should_fallback"] = True


def _replace_fallbacks(nodes: list[Any]) -> list[Any]:
    """Where Inductor gives up on pooling or a repeat and calls torch's eager kernel, it calls ours."""
    for kernel in (node.node for node in nodes if isinstance(node.node, ir.FallbackKernel)):
        operation, device = kernel.op_overload, kernel.inputs[0].get_device() if kernel.inputs else None
        is_ours = operation in rewrites.REWRITES and any(word in operation.name() for word in ("pool", "repeat"))
        if is_ours and device and device.type == rewrites.DEVICE:
            V.graph.wrapper_code.add_import_once(f"from {calls.__name__} import instead_of")
            kernel.python_kernel_name = f"instead_of(torch.ops.{operation})"
            if not kernel.get_free_symbol_uses(unbacked_only=True):
                arguments, _ = kernel.unflatten_args(kernel.inputs, kernel.constant_args)
                with _disable_current_modes():
                    calls.start_compiling_pooling(operation, tree_map(_example, tuple(arguments)), device.index)
    return nodes


@dataclasses.dataclass(eq=False)
class _Pass(CustomGraphPass):
    """One of ours, after the caller's own. Its `uuid` keeps our graphs apart from plain Inductor's in every cache."""

    ours: Callable[[Any], Any]
    theirs: Sequence[Callable[[Any], Any]]

    def __call__(self, argument: Any) -> Any:
        for each in self.theirs:
            changed = each(argument)
            argument = changed if isinstance(argument, list) else argument
        return self.ours(argument)

    def uuid(self) -> object:
        theirs = [each.uuid() if hasattr(each, "uuid") else None for each in self.theirs]
        flags = torch_private.conv_precision(), torch_private.is_cudnn_enabled(), rewrites.DEVICE
        return None if None in theirs else repr((get_hash_for_files(_SOURCES), flags, theirs))


class _SchedulerPass(_Pass, getattr(custom_graph_pass, "CustomSchedulerPass", object)):  # type: ignore[misc]
    """torch 2.11 has no such base."""


def _compile_outermost(graph: GraphModule, *arguments: Any, **keywords: Any) -> object:
    graph.meta[_OUTERMOST] = True
    return compile_fx_inner(graph, *arguments, **keywords)


def is_outermost(graph: Graph) -> bool:
    """And not the body of a condition, a loop or a region. Inductor runs those, and our nodes can only be lowered."""
    return _OUTERMOST in graph.owning_module.meta


def release_cuda_graphs() -> None:
    reset_cudagraph_trees()


def compile_graph(
    graph: GraphModule,
    example_inputs: list[object],
    mode: str,
    options: dict[str, object],
    prepare: Callable[[Graph], None],
    rewrite: Callable[[Graph], None],
) -> Callable[..., object]:
    def setting(name: str) -> Any:
        return patches.get(name, getattr(config, name))

    def after_theirs(name: str, kind: type[_Pass], ours: Callable[[Any], Any]) -> dict[str, _Pass]:
        theirs = setting(name) or ()
        return {name: kind(ours, theirs if isinstance(theirs, list | tuple) else [theirs])}

    patches = list_mode_options(mode) | {name.replace("-", "_"): given for name, given in options.items()}
    if not (setting("cpp_wrapper") or setting("fx_wrapper")):  # only generated Python can call us
        patches.setdefault("shape_padding", False)  # we pad ragged products ourselves, and need not time cuBLAS
        patches |= after_theirs("post_grad_custom_pre_pass", _Pass, prepare)
        patches |= after_theirs("post_grad_custom_post_pass", _Pass, rewrite)
        patches |= after_theirs("_pre_fusion_custom_pass", _SchedulerPass, _replace_fallbacks)
    return compile_fx(graph, example_inputs, _compile_outermost, patches)
