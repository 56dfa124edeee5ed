"""Turns options that the native code cannot read into a cache key that holds their values as they are now."""

import contextlib
import numbers
import operator
import struct
import sys
from collections.abc import Hashable
from typing import Any

import numpy as np

from numba_gems.core.errors import ArgumentTypeError
from numba_gems.core.user_function import UserFunction

_bits = struct.Struct("d").pack


def frozen(option: Any) -> Hashable:
    """Keeps apart values that are equal but not alike, such as 1, 1.0 and True, or 0.0 and -0.0.

    What may change unseen gets a key that matches no other, so its call is planned anew.
    """
    kind: type = type(option)
    if kind is tuple or kind is list:
        return tuple([item if type(item) is int else frozen(item) for item in option])
    if kind is float or kind is complex:
        return kind, _bits(option.real), _bits(option.imag)
    if option is None or isinstance(option, (int, str, type, np.dtype)):
        return kind, option
    if isinstance(option, np.generic):
        return kind, option.tobytes()
    if kind is np.ndarray and option.dtype.kind in "biu":
        return kind, frozen(option.tolist())
    if isinstance(option, (tuple, list)):
        return kind, frozen(list(option))
    if callable(option):
        with contextlib.suppress(ArgumentTypeError):  # planning refuses it, under the argument's name
            return UserFunction.of(option)
    if _is_config(option) or kind is getattr(sys.modules.get("torch"), "dtype", None):
        return kind, option
    if isinstance(option, numbers.Real):
        return kind, _bits(float(option))
    if getattr(option, "ndim", None) == 0 and hasattr(option, "item"):
        return kind, option.dtype, getattr(option, "requires_grad", False), frozen(option.item())
    with contextlib.suppress(TypeError, RuntimeError):  # a tensor that holds no single integer
        return kind, operator.index(option)
    return object()


def _is_config(option: object) -> bool:
    return type(option).__module__.startswith("numba_gems.") and isinstance(option, Hashable)
