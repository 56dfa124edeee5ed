"""Products and convolutions for graphs, which read torch's TF32 flags each time they run, as torch's own do.

Each operator takes the arguments of its aten namesake, after one that fixes the memory format of its results.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from numba_gems.runtime import torch_private
from numba_gems.runtime.torch_private import Operator

from . import precision, rewrites, strides

aten = torch.ops.aten
Results: TypeAlias = Tensor | tuple[Tensor | None, ...]
_library = torch.library.Library("numba_gems", "FRAGMENT")


def _define(operation: Operator) -> Operator:
    name, rewrite = f"{operation.overloadpacket.__name__}_by_flags", rewrites.REWRITES[operation]

    def compute(channels_last: bool, *arguments: object, **keywords: object) -> Results:
        made = rewrite(*arguments, **keywords)
        if isinstance(made, Tensor):
            return strides.laid_out(made, channels_last)
        return tuple(None if each is None else strides.laid_out(each, channels_last) for each in made)

    def record(*arguments: object, **keywords: object) -> Results:
        needs_gradients = any(isinstance(each, Tensor) and each.requires_grad for each in arguments)
        if (needs_gradients and torch.is_grad_enabled()) or torch_private.is_forward_mode():
            return compute(*arguments, **keywords)  # type: ignore[arg-type]  # our functions are differentiable
        with torch_private.below_autograd():
            return operator(*arguments, **keywords)

    _library.define(f"{name}(bool channels_last, {torch_private.signature(operation)}")
    operator = getattr(torch.ops.numba_gems, name).default
    _library.impl(name, torch.no_grad()(compute), "CompositeExplicitAutograd")
    _library.impl(name, record, "Autograd")
    torch.library.register_fake(operator, torch.no_grad()(compute), lib=_library)
    return operator


_OPERATORS = {
    operation: _define(operation)
    for operation in (*rewrites.PRODUCTS, aten.convolution.default, aten.convolution_backward.default)
}


def traced(operation: Operator, arguments: Sequence[Any], keywords: dict[str, object]) -> Results:
    """The rewrite of `operation` for a graph. One that may use tf32 now leaves the choice to run time."""
    with_cudnn = channels_last = False
    if operation not in rewrites.PRODUCTS and operation in _OPERATORS:
        input, weight, _, stride, _, _, transposed, extras, *_ = arguments[operation is not aten.convolution.default :]
        with_cudnn = strides.uses_cudnn(stride, extras)
        (channels_last,) = strides.convolution_formats(with_cudnn, transposed, input, weight)
    if operation in _OPERATORS and precision.allows_tf32(arguments[0], with_cudnn):
        return _OPERATORS[operation](channels_last, *arguments, **keywords)
    return rewrites.REWRITES[operation](*arguments, **keywords)
