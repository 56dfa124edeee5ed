"""Defines a custom op from a NamedTuple of its arguments.

The fields are its schema. Saved `torch.export` programs name that schema, so a released one never changes.
"""

import inspect
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, Protocol, TypeAlias, TypeVar

import torch
from torch import Tensor
from torch.autograd import forward_ad

from numba_gems.core.formats import ImageFormat
from numba_gems.core.op import Op, Options, Spec
from numba_gems.core.window import Window
from numba_gems.core.window_arguments import Pairs
from numba_gems.runtime import dispatch, native, torch_private

from .layouts import Source, in_format, layouts_of

Ints = Sequence[int]
Gradients = dict[str, Tensor]  # by the argument's name
Results: TypeAlias = Tensor | tuple[Tensor, ...]


class Request(NamedTuple):
    op: Op
    operands: tuple[Tensor | None, ...]
    options: Options


class Arguments(Protocol):
    def request(self) -> Request:
        """The call that they stand for."""


ArgumentsT = TypeVar("ArgumentsT", bound=Arguments)


def empty_results(op: Op, operands: tuple[Tensor | None, ...], options: Options) -> Results:
    """The fake kernel of every op."""
    spec, first = op.parse(*layouts_of(operands), *options), operands[0]
    assert isinstance(spec, Spec) and first is not None
    results = [
        torch.empty_permuted(
            shape, order or [*range(len(shape))], dtype=getattr(torch, dtype.name), device=first.device
        )
        for shape, dtype, order in spec.results
    ]
    return results[0] if len(results) == 1 else tuple(results)


OPS: dict[str, "CustomOp"] = {}


class CustomOp:
    """torch's Python custom ops cost ten launches a call. So plain eager calls go around the dispatcher."""

    def __init__(
        self,
        name: str,
        arguments: Callable[..., Arguments],
        returns: object = Tensor,
        run: Callable[[Op, tuple[Tensor | None, ...], Options], object] = dispatch.run,
        fake: Callable[[Op, tuple[Tensor | None, ...], Options], Results] = empty_results,
    ) -> None:
        fields = inspect.signature(arguments).parameters
        count = sum(field.annotation in (Tensor, Tensor | None) for field in fields.values())  # these come first

        def kernel(*values: object) -> Any:
            tensors, others = values[:count], values[count:]
            if (made := native.run_unwatched(self, tensors, others, None)) is not None:
                return made
            request = arguments(*values).request()
            if run is dispatch.run and all(map(operator.is_, tensors, request.operands)):
                return dispatch.run_cold(*request, alias=(self, others))
            return run(*request)

        kernel.__signature__ = inspect.signature(arguments).replace(return_annotation=returns)  # type: ignore[attr-defined]
        self.name, self.kernel, self.arguments = name, kernel, arguments
        self.names, self.tensor_count = tuple(fields), count
        self.function: type[torch.autograd.Function]  # `derivative_of` sets these three
        self.saves: Callable[[Any], Sequence[str]]
        self.transformable: Callable[..., Results]
        self.op = torch.library.custom_op(f"numba_gems::{name}", kernel, mutates_args=())
        self.op.register_fake(lambda *values: fake(*arguments(*values).request()))
        OPS[name] = self

    def __call__(self, *values: Any) -> Any:
        if torch.compiler.is_compiling():
            from . import compiling

            return compiling.call(self, values)
        given, others = values[: self.tensor_count], values[self.tensor_count :]
        if (made := native.run_direct(self, given, others, None)) is not None:
            return made
        tensors = [tensor for tensor in given if tensor is not None]
        if needs_dispatcher(tensors) or any(map(torch_private.is_batched_gradient, tensors)):
            return (self.transformable if torch_private.is_transforming() else self.op)(*values)
        return self.function.apply(*given, self.known(values)) if needs_gradients(tensors) else self.kernel(*values)

    def known(self, values: Sequence[object]) -> "Known":
        kept = [_NotSaved(value.shape, value.dtype) if isinstance(value, Tensor) else value for value in values]
        arguments = self.arguments(*kept)
        return Known(
            tuple(values[self.tensor_count :]), kept, arguments, [*map(self.names.index, self.saves(arguments))]
        )

    def recording(self, *values: object, format: ImageFormat | None = None, drops_indices: bool = False) -> "Recording":
        return Recording(self, values, format, drops_indices)


class Recording(NamedTuple):
    """A call of a custom op that stands for one of our functions, on any tensors with the layouts that were parsed."""

    op: CustomOp
    values: tuple[object, ...]  # its arguments, with a `Source` for each tensor
    format: ImageFormat | None  # in which the caller wants the results
    drops_indices: bool

    def values_for(self, operands: Sequence[Tensor]) -> list[object]:
        return [value.among(operands) if isinstance(value, Source) else value for value in self.values]

    def finished(self, made: Results) -> Results:
        made = made[0] if self.drops_indices else made
        if (format := self.format) is None or not format.channels_last:
            return made
        return tuple([in_format(each, format) for each in made]) if isinstance(made, tuple) else in_format(made, format)


def needs_dispatcher(tensors: Sequence[Tensor]) -> bool:
    """For subclasses, meta tensors, modes, transforms or tracing."""
    return torch_private.is_traced() or any(type(x) not in (Tensor, torch.nn.Parameter) or x.is_meta for x in tensors)


def sees_tangents() -> bool:
    return torch_private.is_forward_mode() and not torch_private.is_below_autograd()


def refuse_tangents(tensors: Sequence[Tensor]) -> None:
    if sees_tangents() and any(forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors):
        raise NotImplementedError("numba_gems has no forward-mode derivatives; use reverse mode")


def needs_gradients(tensors: Sequence[Any]) -> bool:
    """Each is a tensor or None."""
    for tensor in tensors:
        if tensor is not None and tensor.requires_grad:
            return torch.is_grad_enabled()
    return False


class _NotSaved(NamedTuple):
    shape: torch.Size
    dtype: torch.dtype


class Known(NamedTuple):
    """All of a call but its tensors, in each form that is needed. `CustomOp.function` takes it after those."""

    others: tuple[object, ...]
    values: list[object]
    arguments: Any
    saved_positions: list[int]


class Saved(NamedTuple, Generic[ArgumentsT]):
    """What a derivative gets of the forward call."""

    arguments: ArgumentsT  # of a tensor that was not saved, only the shape and dtype are left
    result: Tensor
    needed: set[str]  # the arguments that need a gradient


Derivative = Callable[[Saved[ArgumentsT], Tensor], Gradients]


def _function(name: str, **methods: Callable[..., object]) -> type[torch.autograd.Function]:
    members = {key: staticmethod(method) for key, method in methods.items()}
    return type(f"numba_gems_{name}", (torch.autograd.Function,), {"generate_vmap_rule": True, **members})


def derivative_of(
    op: CustomOp,
    arguments: Callable[..., ArgumentsT],
    saves: Sequence[str] | Callable[[ArgumentsT], Sequence[str]] = (),
    saves_result: Callable[[ArgumentsT, Results], Tensor | None] = lambda arguments, results: None,
) -> Callable[[Derivative[ArgumentsT]], Derivative[ArgumentsT]]:
    """Registers the decorated function, which gets the gradient of the first result."""
    names = op.names
    op.saves = saves if callable(saves) else lambda _: saves

    def setup_context(ctx: Any, inputs: tuple[object, ...], output: Results) -> None:
        _, _, given, saved_positions = ctx.known = op.known(inputs)
        ctx.set_materialize_grads(False)  # or indices would get a gradient of zeros
        ctx.save_for_backward(saves_result(given, output), *map(inputs.__getitem__, saved_positions))

    def forward(ctx: Any, *inputs: Any) -> Results:
        tensors = inputs[:-1]
        others, _, given, saved_positions = ctx.known = inputs[-1]
        if (output := native.run_below_autograd(op, tensors, others, None)) is None:
            output = op.kernel(*tensors, *others)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(saves_result(given, output), *map(inputs.__getitem__, saved_positions))
        return output

    def register(derivative: Derivative[ArgumentsT]) -> Derivative[ArgumentsT]:
        def backward(ctx: Any, gradient: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
            if gradient is None:
                return (None,) * len(names)
            result, *tensors = ctx.saved_tensors
            _, kept, _, saved_positions = ctx.known
            values = kept.copy()
            for position, tensor in zip(saved_positions, tensors, strict=True):
                values[position] = tensor
            needed = set(itertools.compress(names, ctx.needs_input_grad))
            return tuple(map(derivative(Saved(arguments(*values), result, needed), gradient).get, names))

        op.op.register_autograd(backward, setup_context=setup_context)
        op.function = _function(op.name, forward=forward, backward=backward)
        # torch.func takes neither a custom op's own derivative, nor the quicker form of function above.
        op.transformable = _function(
            op.name, forward=lambda *inputs: op.op(*inputs), setup_context=setup_context, backward=backward
        ).apply
        return derivative

    return register


Recorder = TypeVar("Recorder", bound=Callable[..., Recording])
RECORDERS: dict[type[Spec], Callable[..., Recording]] = {}


def recorder_of(spec: type[Spec]) -> Callable[[Recorder], Recorder]:
    """Registers the function that says which custom op to call for this type of spec."""

    def register(recorder: Recorder) -> Recorder:
        RECORDERS[spec] = recorder
        return recorder

    return register


def flattened(padding: Pairs) -> list[int]:
    """A schema has no nested lists, so padding travels as before, after, before, after."""
    return [side for pair in padding for side in pair]


def paired(padding: Ints) -> Pairs:
    return tuple(zip(padding[::2], padding[1::2], strict=True))


class WindowLists(NamedTuple):
    kernel: list[int]
    stride: list[int]
    padding: list[int]
    dilation: list[int]


def window_lists(window: Window, padding: Pairs) -> WindowLists:
    axes = window.axes
    return WindowLists(
        [a.kernel for a in axes], [a.stride for a in axes], flattened(padding), [a.dilation for a in axes]
    )
