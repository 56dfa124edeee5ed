"""The way into the operations of `ndimage` and `signal`, which follow SciPy's conventions and have no gradients."""

import functools
from sys import modules
from typing import Any, cast

import numpy as np

from numba_gems.core.array import Array, dense_strides
from numba_gems.core.errors import ArgumentTypeError, OverlapError
from numba_gems.core.filter_arguments import Output
from numba_gems.core.op import Op, Options, Spec
from numba_gems.core.types import Shaped
from numba_gems.ops.repeat import REPEAT_EVENLY
from numba_gems.runtime import dispatch, foreign, host, libraries, uploads
from numba_gems.runtime.dispatch import Operands

from .dispatching import concerns_torch


def layout_of(name: str, array: Any) -> Shaped:
    """The shape, strides and dtype of any array."""
    if getattr(array, "is_meta", False):
        return Array(tuple(array.shape), array.stride(), libraries.torch().numpy_dtype(array.dtype))
    library, device = dispatch.home_of(name, array)
    if library is None or device == libraries.HOST:
        return host.as_array(name, array)
    return foreign.borrow(name, array, library).layout


def _with_operands_beside_the_first(op: Op, operands: Operands) -> Operands:
    if all(type(operand) is type(operands[0]) and not hasattr(operand, "is_cpu") for operand in operands[1:]):
        return operands
    library, device = dispatch.home_of(op.operands[0], operands[0])
    if library is None or device == libraries.HOST:
        return operands
    moved = list(operands)
    for place, operand in enumerate(operands[1:], 1):
        if type(operand) is not np.ndarray or operand.dtype.hasobject:
            if operand is None or foreign.is_on_device(operand):
                continue
            operand = host.as_array(op.operands[place], operand)
        moved[place] = uploads.on_device(op.operands[place], operand, library, device)
    return tuple(moved)


def _run(op: Op, operands: Operands, options: Options, out: object) -> object:
    operands = _with_operands_beside_the_first(op, operands)
    try:
        return dispatch.run(op, operands, options, out)
    except OverlapError:  # a block would read what its neighbours have written
        made = dispatch.run(op, operands, options)
    if made is not None:  # `explain` makes nothing
        copied, target = (made, out) if made.ndim else (made[None], cast(Any, out)[None])
        dispatch.run(REPEAT_EVENLY, (copied,), (1, 0, None), target)
    return out


def _run_on_tensors(op: Op, operands: Operands, options: Options, out: object) -> object:
    torch = modules["torch"]
    for name, operand in zip(op.operands, operands, strict=True):
        if isinstance(operand, torch.Tensor) and operand.requires_grad and torch.is_grad_enabled():
            raise ArgumentTypeError(
                f"{name} requires gradients, which SciPy's filters do not have; detach it, or use "
                "numba_gems.conv1d, conv2d or conv3d"
            )
    if not getattr(operands[0], "is_meta", False):
        return _run(op, operands, options, out)
    spec = op.parse(
        *[x if x is None else layout_of(n, x) for n, x in zip(op.operands, operands, strict=True)], *options
    )
    assert isinstance(spec, Spec)
    ((shape, dtype, order),) = spec.results
    assert isinstance(dtype, np.dtype)
    kind = {"dtype": libraries.torch().torch_dtype(dtype), "device": "meta"}
    return torch.empty_strided(shape, dense_strides(shape, 1, order), **kind) if out is None else out


def call(op: Op, operands: Operands, options: Options, out: object = None) -> Any:
    """Operands on the host follow the first to its GPU, and `out` may overlap any of them."""
    if not concerns_torch(operands):
        return _run(op, operands, options, out)
    if modules["torch"].compiler.is_dynamo_compiling():
        return modules["torch"].compiler.disable(_run_on_tensors)(op, operands, options, out)
    return _run_on_tensors(op, operands, options, out)


@functools.lru_cache(64)
def _name_of(dtype: Any) -> str:
    spelled = str(dtype)
    return spelled.removeprefix("torch.") if spelled.startswith("torch.") else np.dtype(dtype).name


def call_with_output(op: Op, operands: Operands, options: Options, output: Any) -> Any:
    """`output` is an array, a dtype or None. The parser gets it as its last option, an `Output`."""
    described: Output = None
    if output is None:
        return call(op, operands, (*options, described))
    if isinstance(output, str | type | np.dtype) or type(output) is getattr(modules.get("torch"), "dtype", None):
        described = _name_of(output), None, not isinstance(output, str)
        return call(op, operands, (*options, described))
    known: Any = output if isinstance(output, np.ndarray) or libraries.library_of(output) else layout_of("out", output)
    described = _name_of(known.dtype), tuple(known.shape), False
    return call(op, operands, (*options, described), output)
