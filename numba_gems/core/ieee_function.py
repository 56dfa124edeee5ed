"""Runs a user's activation on the host with a GPU's arithmetic, which gives infinities and NaN where Python raises."""

import builtins
import contextlib
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from .errors import ArgumentTypeError
from .user_function import Helper

UserActivation = Callable[[Any], object]  # of one number

# What to compute where `math` raises. The other functions have NumPy's names.
_UNCHECKED: dict[str, Callable[..., object]] = {
    "gamma": lambda x: np.copysign(np.inf, x) if x > -1 else np.nan,
    "lgamma": lambda x: np.inf,
    "remainder": lambda x, y: np.nan,
    "log": lambda x, base=np.e: np.log(x) / np.log(base),
    "int": np.trunc,
    "round": np.round,
}


def _as_numpy(value: object) -> object:
    """NumPy's scalars follow IEEE 754 in division and powers, and Python's do not."""
    if type(value) is int:
        return np.int64(value) if abs(value) < 2**63 else np.float64(value)
    return np.float64(value) if type(value) is float else value


def _unchecked(function: Callable[..., object]) -> Callable[..., object]:
    def call(*arguments: object) -> object:
        try:
            return _as_numpy(function(*arguments))
        except (ArithmeticError, ValueError):
            name = function.__name__
            return _as_numpy((_UNCHECKED.get(name) or getattr(np, name))(*arguments))

    return call


def _names(code: types.CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(inner) for inner in code.co_consts if isinstance(inner, types.CodeType)))


def _with_ieee_floats(value: Any, names: set[str], copies: dict[object, object]) -> Any:
    """A copy of a function and all that it reaches, with NumPy's scalars for numbers and a `math` that never raises.

    `names` are those that the function at hand uses, and `copies` ends recursion.
    """
    value = value.body if isinstance(value, Helper) else getattr(value, "py_func", value)
    if isinstance(value, types.BuiltinFunctionType | type):
        is_numeric = value.__module__ == "math" or value in (float, int, round, pow, min, max)
        return _unchecked(value) if is_numeric else value
    if type(value) is tuple:
        return tuple(_with_ieee_floats(item, names, copies) for item in value)
    if isinstance(value, types.CodeType):
        return value.replace(co_consts=_with_ieee_floats(value.co_consts, names, copies))
    if not isinstance(value, types.FunctionType | types.ModuleType):
        return _as_numpy(value)
    if isinstance(value, types.ModuleType):
        if value is np:
            return value
        if (key := (value, frozenset(names))) not in copies:
            module = copies[key] = types.ModuleType(value.__name__)
            used = {name: getattr(value, name) for name in names if hasattr(value, name)}
            vars(module).update({name: _with_ieee_floats(item, names, copies) for name, item in used.items()})
        return copies[key]
    if value not in copies:
        names, scope = _names(value.__code__), vars(builtins) | value.__globals__
        cells = tuple(types.CellType() for _ in value.__closure__ or ())
        code = _with_ieee_floats(value.__code__, names, copies)
        copy = copies[value] = types.FunctionType(code, scope, closure=cells)
        copy.__defaults__ = _with_ieee_floats(value.__defaults__, names, copies)
        copy.__kwdefaults__ = value.__kwdefaults__
        scope.update({name: _with_ieee_floats(scope[name], names, copies) for name in names & scope.keys()})
        for cell, original in zip(cells, value.__closure__ or (), strict=True):
            cell.cell_contents = _with_ieee_floats(original.cell_contents, names, copies)
    return copies[value]


def _each(function: UserActivation, x: np.ndarray) -> np.ndarray:
    results = list(map(function, x.flat))
    for result in dict(zip(map(type, results), results, strict=True)).values():  # one of each type
        is_number = hasattr(result, "__float__") and not np.iscomplexobj(result) and np.ndim(result) == 0  # type: ignore
        if not is_number:
            raise ArgumentTypeError(f"activation must return one real number, got {result!r}")
    return np.fromiter(results, np.float64, x.size).reshape(x.shape)


def apply(function: UserActivation, x: np.ndarray) -> np.ndarray:
    """`function` of each float64. The caller silences NumPy's warnings."""
    with contextlib.suppress(ArithmeticError, ValueError, TypeError):  # as it is written, it is several times faster
        return _each(function, x)
    return _each(_with_ieee_floats(function, set(), {}), x)
