"""Which tensors a rewrite takes."""

from torch import Tensor

from numba_gems.core.errors import ArgumentTypeError

_has_names = getattr(Tensor, "has_names", None)  # torch 2.13 has no named tensors


def refuse_names(*tensors: Tensor) -> None:
    if _has_names and any(map(_has_names, tensors)):
        raise ArgumentTypeError("torch decides what becomes of names")


def same_floats(first: Tensor, *others: Tensor | None, or_complex: bool = False) -> None:
    dtype = first.dtype
    for tensor in (first, *others):
        if tensor is not None and (tensor.dtype is not dtype or (_has_names and _has_names(tensor))):
            raise ArgumentTypeError("torch decides what becomes of mixed dtypes, and of names")
    if not (dtype.is_floating_point or (or_complex and dtype.is_complex)):
        raise ArgumentTypeError("torch decides what becomes of other dtypes than floats")
