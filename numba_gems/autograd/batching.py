"""The custom ops under `torch.func.vmap`. Each rule folds the mapped axis into one that the op already has."""

from collections.abc import Callable
from typing import Any, Generic, NamedTuple

import torch
from torch import Tensor

from numba_gems.ops.conv.spec import WEIGHT

from . import conv, epilogue, gemm, pool, repeat, unfold
from .custom_ops import ArgumentsT, CustomOp, Results


class Mapped(NamedTuple, Generic[ArgumentsT]):
    arguments: ArgumentsT
    size: int
    names: set[str]  # of the arguments that have the mapped axis, as their first

    def expanded(self, name: str) -> Tensor:
        tensor = getattr(self.arguments, name)
        return tensor if name in self.names else tensor.expand(self.size, *tensor.shape)

    def padded(self, name: str, ndim: int) -> Tensor:
        """With the mapped axis, perhaps of length one, before `ndim` others."""
        tensor = getattr(self.arguments, name)
        tensor = tensor if name in self.names else tensor[None]
        return tensor[(slice(None), *[None] * (ndim + 1 - tensor.ndim))]

    def ndim(self, name: str) -> int:
        return getattr(self.arguments, name).ndim - (name in self.names)


def _for_each(results: Results, function: Callable[[Tensor], Tensor]) -> Results:
    return tuple(map(function, results)) if isinstance(results, tuple) else function(results)


def _register(op: CustomOp, rule: Callable[[CustomOp, Mapped[Any]], Results]) -> None:
    """A rule's results have the mapped axis first."""

    def mapped(info: Any, axes: tuple[object, ...], *values: Any) -> tuple[Results, int]:
        moved = {
            name: value.movedim(axis, 0)
            for name, axis, value in zip(op.names, axes, values, strict=True)
            if isinstance(axis, int)
        }
        # No op takes zero groups or channels. So no samples become one of zeros, whose result is dropped.
        if is_empty := info.batch_size == 0 and "counts" not in moved:
            moved = {name: value.sum(0, keepdim=True, dtype=value.dtype) for name, value in moved.items()}
        arguments = op.arguments(**dict(zip(op.names, values, strict=True)) | moved)
        made = rule(op, Mapped(arguments, 1 if is_empty else info.batch_size, set(moved)))
        return _for_each(made, lambda result: result[:0]) if is_empty else made, 0

    op.op.register_vmap(mapped)


def _split(result: Tensor, axis: int, size: int) -> Tensor:
    return result.unflatten(axis, (size, result.shape[axis] // size)).movedim(axis, 0)


def _as_more_planes(op: CustomOp, call: Mapped[Any]) -> Results:
    """For an op that treats its first axis, batch or channels, element by element."""
    named = zip(op.names, call.arguments, strict=True)
    results = op.op(
        *[call.expanded(name).flatten(0, 1) if isinstance(value, Tensor) else value for name, value in named]
    )
    return _for_each(results, lambda result: _split(result, 0, call.size))


def _one_by_one(op: CustomOp, call: Mapped[Any]) -> Tensor:
    named = list(zip(op.names, call.arguments, strict=True))
    return torch.stack(
        [op.op(*[value[i] if name in call.names else value for name, value in named]) for i in range(call.size)]
    )


def _repeat(op: CustomOp, call: Mapped[repeat.Repeat]) -> Tensor:
    if "counts" in call.names:
        return _one_by_one(op, call)
    input, dim = call.expanded("input"), call.arguments.dim
    if dim is None:
        input, dim = input.reshape(call.size, input[:1].numel()), 0
    return op.op(*call.arguments._replace(input=input, dim=dim + 1 if dim >= 0 else dim))


def _sum_repeats(op: CustomOp, call: Mapped[repeat.SumRepeats]) -> Tensor:
    if "counts" in call.names:
        return _one_by_one(op, call)
    return _split(op.op(*call.arguments._replace(repeated=call.arguments.repeated.flatten(0, 1))), 0, call.size)


def _sum_channels(op: CustomOp, call: Mapped[epilogue.SumChannels]) -> Tensor:
    input, axis = call.arguments
    return _split(op.op(input.movedim(0, axis).flatten(axis, axis + 1), axis), 0, call.size)


def _product(op: CustomOp, call: Mapped[gemm.Product]) -> Tensor:
    """As one more batch axis, for which vectors must become matrices."""
    is_row, is_column = call.ndim("left") == 1, call.ndim("right") == 1
    ndim = max(call.ndim("left"), call.ndim("right"), 2)
    left = call.padded("left", ndim)
    right = call.padded("right", ndim - 1)[..., None] if is_column else call.padded("right", ndim)
    addend = None
    if call.arguments.addend is not None:
        addend = call.padded("addend", ndim - is_row - is_column)
        addend = addend[..., None] if is_column else addend
        addend = addend.unsqueeze(-2) if is_row else addend
    left = left.expand(call.size, *left.shape[1:]) if "right" not in call.names else left
    result = op.op(*call.arguments._replace(left=left, right=right, addend=addend, config=None))
    result = result.squeeze(-2) if is_row else result
    return result.squeeze(-1) if is_column else result


def _convolution(op: CustomOp, call: Mapped[conv.Convolution]) -> Tensor:
    """As more images if they share the filters, and otherwise as more groups."""
    given, rank = call.arguments, len(call.arguments.stride)
    form = conv.FORMS[given.form]
    roles = {"first": form.first, "second": form.second}
    image = "second" if form.first == WEIGHT else "first"
    as_images = form.computes != WEIGHT and call.names == {image} and given.residual is None
    if given.residual is not None and not as_images:  # it broadcasts against a shape that is not known here
        return _one_by_one(op, call)

    def merged(name: str) -> Tensor:
        if roles[name] == WEIGHT:
            return getattr(given, name) if as_images else call.expanded(name).flatten(0, 1)
        images = call.padded(name, rank + 2)
        images = images.expand(call.size, *images.shape[1:])
        return images.flatten(0, 1) if as_images else images.transpose(0, 1).flatten(1, 2)

    axis = 0 if as_images or form.computes == WEIGHT else 1
    size = given.size and [*[1] * (rank + 2 - len(given.size)), *given.size]
    folded = given._replace(
        first=merged("first"),
        second=merged("second"),
        bias=given.bias if as_images or given.bias is None else call.expanded("bias").flatten(),
        size=size and [n * call.size if i == axis else n for i, n in enumerate(size)],
        groups=given.groups * (1 if as_images else call.size),
        config=None,
    )
    result = _split(op.op(*folded), axis, call.size)
    return result if form.computes == WEIGHT or call.ndim(image) == rank + 2 else result.squeeze(1)


for _op in (*(each for each in vars(pool).values() if isinstance(each, CustomOp)), unfold.unfold, unfold.fold):
    _register(_op, _as_more_planes)
_register(repeat.repeat_interleave, _repeat)
_register(repeat.sum_repeats, _sum_repeats)
_register(epilogue.sum_channels, _sum_channels)
_register(gemm.product, _product)
_register(conv.convolution, _convolution)
