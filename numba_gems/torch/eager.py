"""Runs a translated operation as a kernel of torch's, below autograd. A repeated call skips the translation."""

from collections.abc import Callable
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor

from numba_gems.autograd.layouts import layouts_of
from numba_gems.core.array import dense_strides
from numba_gems.core.errors import ArgumentValueError
from numba_gems.core.op import Options
from numba_gems.runtime import native, torch_private
from numba_gems.runtime.dispatch import run_cold
from numba_gems.runtime.torch_private import Operator

from . import strides
from .operands import refuse_names
from .strides import PLAIN
from .translation import Arguments, Translation, Translator

Attempt = Callable[[Arguments, dict[str, Any]], object]
Tensors = tuple[Tensor, ...]


def attempt_of(operation: Operator, translator: Translator) -> Attempt:
    """For an operation that returns new tensors, or for its `out=` or in-place form."""
    (operands_of, others_of), flags = translator.split, translator.flags
    out_names = torch_private.out_names(operation)
    is_in_place = operation.overloadpacket.__name__.endswith("_")

    def attempt(arguments: Arguments, keywords: dict[str, Any], out: Tensor | Tensors | None = None) -> object:
        operands, others = operands_of(arguments), others_of(arguments)
        if type(first := operands[0]) in PLAIN:
            options = others, flags and flags(first), *keywords.items()
            if (made := native.run_below_autograd(operation, operands, options, out)) is not None:
                return made
        outs = () if out is None else out if isinstance(out, tuple) else (out,)
        # Autograd has seen the call, and a subclass that only has `__torch_function__` must not see what we do.
        with torch_private.without_torch_function(), torch.no_grad():
            refuse_names(*outs)
            translation = translator.translate(*operands, *others, **keywords)
            alias = operation, (others, flags and flags(first), *keywords.items())
            operands = tuple([x if x is None or type(x) in PLAIN else x.detach() for x in operands])
            made = _run_cold(translation, operands, outs, not is_in_place, alias)
        return made if out is None else out

    def attempt_into(arguments: Arguments, keywords: dict[str, Any]) -> object:
        others = {name: value for name, value in keywords.items() if name not in out_names}
        return attempt(arguments, others, itemgetter(*out_names)(keywords) if out_names else arguments[0])

    return attempt_into if out_names or is_in_place else attempt


def _run_cold(
    translation: Translation, operands: Tensors, outs: Tensors, may_resize: bool, alias: tuple[object, Options]
) -> object:
    op, options = translation.op, translation.options
    parsed = op.parse(*layouts_of(operands), *options)
    specs = parsed if isinstance(parsed, tuple) else (parsed,)
    results = [result for spec in specs for result in (spec.results if spec else [None])]
    pairs = [
        (result, strides.dense(result.shape, last, translation.channel_axis))
        for result, last in zip(results, translation.channels_last or [False], strict=True)
        if result
    ]
    for out, (result, in_torch) in zip(outs if may_resize else (), pairs, strict=False):
        if out.shape != result.shape:
            if out.numel():
                raise ArgumentValueError("torch warns that it resizes such an out")
            out.resize_(result.shape).as_strided_(result.shape, in_torch)
    needs_no_copy = outs or all(dense_strides(result.shape, 1, result.order) == in_torch for result, in_torch in pairs)
    made = run_cold(op, operands, options, outs, alias if needs_no_copy else None)
    return made if outs else translation.laid_out(made)
