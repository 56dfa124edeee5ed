"""A caller's activation function, as it was at the time of a call."""

import hashlib
import types
from dataclasses import dataclass, field
from typing import Any

import numpy as np


def _names(code: types.CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(inner) for inner in code.co_consts if isinstance(inner, types.CodeType)))


def _described(value: Any, names: set[str], within: tuple[Any, ...]) -> Any:
    """Numba freezes all that a function can reach, so all of that tells one kernel from another."""
    value = getattr(value, "py_func", value)
    if any(value is outer for outer in within):
        return None
    if isinstance(value, types.FunctionType):
        names = _names(value.__code__)
        reached = [value.__code__, value.__defaults__, *(cell.cell_contents for cell in value.__closure__ or ())]
        reached += [value.__globals__.get(name) for name in sorted(names)]
    elif isinstance(value, types.CodeType):
        reached = [value.co_code, value.co_names, value.co_argcount, value.co_consts]
    elif isinstance(value, types.ModuleType):
        reached = [value.__name__, *(vars(value).get(name) for name in sorted(names))]
    elif isinstance(value, tuple):
        reached = list(value)
    elif isinstance(value, np.ndarray):
        return value.dtype.str, value.shape, value.tobytes()
    else:
        return repr(value)
    return [_described(item, names, (*within, value)) for item in reached]


@dataclass(frozen=True)
class UserFunction:
    digest: str
    function: Any = field(compare=False, repr=False)

    @classmethod
    def of(cls, given: Any) -> "UserFunction":
        function = getattr(given, "py_func", given)
        if isinstance(function, np.ufunc | types.BuiltinFunctionType):
            return cls.of(lambda x: function(x))
        if not isinstance(function, types.FunctionType):
            raise TypeError(
                f"activation must be a name or a plain Python function, which Numba can compile; got {given!r}"
            )
        return cls(hashlib.sha256(repr(_described(function, set(), ())).encode()).hexdigest(), function)

    def __call__(self, value: Any) -> Any:
        return self.function(value)

    def __reduce__(self) -> Any:
        raise TypeError("another process might find other values in the function's globals")
