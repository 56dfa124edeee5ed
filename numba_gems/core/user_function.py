"""A caller's activation function, as it was at the time of a call.

Numba compiles all that a function can reach into the kernel. So we copy all of that, compile only the copy, and name
the kernel by a digest of what was copied. A value that cannot be copied and described for certain, such as an
intrinsic or a device array, is known by its identity instead, and its kernel is valid only in this process.
"""

import dis
import enum
import functools
import hashlib
import sys
import types
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

import numpy as np

from .errors import ArgumentTypeError
from .numba_extensions import Extension, extensions, is_library

_LITERALS = frozenset({type(None), type(...), bool, int, float, complex, str, bytes, range})


@dataclass(eq=False)
class Helper:
    """A function that the activation calls. It is compiled anew, since its dispatcher may hold code for old globals."""

    body: types.FunctionType
    signatures: tuple[Any, ...]  # Numba's, if the caller declared them
    fastmath: bool | set[str]
    dispatcher: Any = None  # Numba's, filled in by the compiler

    def __call__(self, *args: object, **kwargs: object) -> object:
        return self.body(*args, **kwargs)


class _Code(NamedTuple):
    text: str  # without its place in a file
    globals: tuple[str, ...]
    attributes: tuple[str, ...]


@functools.lru_cache(256)
def _read(code: types.CodeType) -> _Code:
    inner = [_read(constant) for constant in code.co_consts if isinstance(constant, types.CodeType)]
    constants = [None if isinstance(constant, types.CodeType) else constant for constant in code.co_consts]
    arguments = code.co_argcount, code.co_kwonlyargcount, code.co_flags, code.co_varnames
    text = repr((code.co_code, code.co_exceptiontable, code.co_names, arguments, constants, inner))
    names = [(each.opname == "LOAD_GLOBAL", each.argval) for each in dis.Bytecode(code) if each.opcode in dis.hasname]
    globals = {name for is_global, name in names if is_global}.union(*(each.globals for each in inner))
    attributes = {name for is_global, name in names if not is_global}.union(*(each.attributes for each in inner))
    return _Code(text, tuple(sorted(globals)), tuple(sorted(attributes)))


def _library_name(value: object) -> str | None:
    """Of a library's own function or class. It is looked up, since `functools.wraps` copies names."""
    name = str(getattr(value, "__name__", ""))
    for module in (getattr(value, "__module__", ""), "numpy"):  # older ufuncs name no module
        if is_library(module) and getattr(sys.modules.get(module), "__dict__", {}).get(name) is value:
            return f"{module}.{name}"
    return None


def _is_numba_type(value: object) -> bool:
    return any(base.__name__ == "Type" and is_library(base.__module__) for base in type(value).__mro__)


def _cuda_interface(value: object) -> Mapping[str, object] | None:
    try:
        return getattr(value, "__cuda_array_interface__", None)
    except (RuntimeError, TypeError):  # a tensor that cannot be exported, which Numba then refuses
        return None


class _Snapshot:
    """Copies values, and lists in `facts` all that tells them from others."""

    def __init__(self) -> None:
        self.facts: list[object] = []
        self.uncopied: dict[int, object] = {}  # by their ids
        self._extensions = extensions()
        self._helpers: dict[int, Helper] = {}
        self._modules: dict[tuple[int, tuple[str, ...]], types.ModuleType] = {}

    def helper(self, given: Any) -> Helper:
        if id(given) in self._helpers:
            self.facts.append(("helper", list(self._helpers).index(id(given))))
            return self._helpers[id(given)]
        function = getattr(given, "py_func", given)
        code, cells = _read(function.__code__), tuple(types.CellType() for _ in function.__closure__ or ())
        body = types.FunctionType(function.__code__, {"__builtins__": __builtins__}, function.__name__, None, cells)
        signatures = () if getattr(given, "_can_compile", True) else tuple(given.nopython_signatures)
        fastmath = getattr(given, "targetoptions", {}).get("fastmath", False)
        helper = self._helpers[id(given)] = Helper(body, signatures, fastmath)
        self.facts += code.text, signatures, fastmath
        for name in code.attributes if self._extensions else ():
            for extension in self._extensions.get(name, ()):
                self._describe(extension)

        body.__defaults__ = self.copy(function.__defaults__, code.attributes)
        if function.__kwdefaults__:
            body.__kwdefaults__ = self._each(function.__kwdefaults__, tuple(function.__kwdefaults__), code.attributes)
        for cell, original in zip(cells, function.__closure__ or (), strict=True):
            cell.cell_contents = self.copy(original.cell_contents, code.attributes)
        body.__globals__.update(self._each(function.__globals__, code.globals, code.attributes))
        return helper

    def _each(
        self, scope: Mapping[str, object], names: tuple[str, ...], attributes: tuple[str, ...]
    ) -> dict[str, object]:
        self.facts.append(found := [name for name in names if name in scope])
        return {name: self.copy(scope[name], attributes) for name in found}

    def _module(self, module: types.ModuleType, attributes: tuple[str, ...]) -> types.ModuleType:
        self.facts.append(module.__name__)
        if is_library(module.__name__):  # Numba knows these by identity
            for value in map(vars(module).get, attributes):
                if type(value) in _LITERALS or id(value) in self._extensions:
                    self.copy(value, attributes)
            return module
        if (key := (id(module), attributes)) not in self._modules:
            self._modules[key] = types.ModuleType(module.__name__)
            scope = {name: getattr(module, name) for name in attributes if hasattr(module, name)}
            vars(self._modules[key]).update(self._each(scope, attributes, attributes))
        return self._modules[key]

    def copy(self, value: Any, attributes: tuple[str, ...]) -> Any:
        """`attributes` are those that the function may read of a module or an object."""
        kind = type(value)
        self.facts.append(kind.__name__)
        if kind in _LITERALS or isinstance(value, np.dtype):
            self.facts.append(value)
        elif id(value) in self._extensions:
            self._by_identity(value, attributes)
        elif isinstance(value, types.ModuleType):
            return self._module(value, attributes)
        elif isinstance(value, enum.Enum):
            self.facts.append(value.name)
            self.copy((kind, value.value), attributes)
        elif isinstance(value, enum.EnumType):
            members: dict[str, Any] = dict(value.__members__)
            self.facts.append([base.__name__ for base in value.__mro__])
            self._each({key: member.value for key, member in members.items()}, tuple(members), attributes)
        elif isinstance(value, tuple):
            self.facts += len(value), getattr(kind, "_fields", None)
            return getattr(kind, "_make", tuple)([self.copy(item, attributes) for item in value])
        elif isinstance(value, type) and issubclass(value, tuple) and hasattr(value, "_fields"):
            self.facts.append(value._fields)
            self.copy(value.__new__.__defaults__, attributes)
        elif isinstance(value, np.ndarray | np.generic) and not (value.dtype.hasobject or hasattr(value, "mask")):
            value = value.copy()
            self.facts += value.dtype, value.shape, hashlib.sha256(value.tobytes()).digest()
        elif known := _library_name(value):
            self.facts.append(known)
        elif isinstance(getattr(value, "py_func", value), types.FunctionType):
            return self.helper(value)
        elif _is_numba_type(value):
            self.facts.append(value)
        elif isinstance(value, slice):
            self.copy((value.start, value.stop, value.step), attributes)
        elif interface := _cuda_interface(value):  # the kernel holds the address, and reads the elements as it runs
            self.uncopied[id(value)] = value
            self.facts += [interface.get(key) for key in ("data", "shape", "strides", "typestr")]
        else:
            self._by_identity(value, attributes)
        return value

    def _by_identity(self, value: object, attributes: tuple[str, ...]) -> None:
        """Numba gets the value itself. What can be seen of its state is noted, so that a change gets a new kernel."""
        self.facts.append(id(value))
        if id(value) in self.uncopied:
            return
        self.uncopied[id(value)] = value
        for extension in self._extensions.get(id(value), ()):
            self._describe(extension)
        if isinstance(value, dict):
            self.copy(tuple(value.items()), attributes)
        elif isinstance(value, list | set | frozenset):
            self.copy(tuple(value), attributes)
        elif isinstance(value, np.ndarray):
            self.copy(tuple(value.ravel().tolist()), attributes)
        else:
            self._each(getattr(value, "__dict__", {}), attributes, attributes)

    def _describe(self, extension: Extension) -> None:
        self.uncopied[id(extension.template)] = extension.template
        self.facts.append(id(extension.template))
        self.helper(extension.definition)


@dataclass(frozen=True)
class UserFunction:
    digest: str
    function: types.FunctionType = field(compare=False, repr=False)
    # What the digest names by id or address. Holding these keeps those from being reused.
    uncopied: tuple[object, ...] = field(default=(), compare=False, repr=False)

    @classmethod
    def of(cls, given: Callable[..., object]) -> "UserFunction":
        function = getattr(given, "py_func", given)
        if isinstance(function, np.ufunc | types.BuiltinFunctionType) or _library_name(function):
            return cls.of(lambda x: function(x))
        if not isinstance(function, types.FunctionType):
            raise ArgumentTypeError(
                f"activation must be a name or a plain Python function, which Numba can compile; got {given!r}"
            )
        snapshot = _Snapshot()
        body = snapshot.helper(function).body
        return cls(hashlib.sha256(repr(snapshot.facts).encode()).hexdigest(), body, tuple(snapshot.uncopied.values()))

    def __call__(self, value: float) -> float:
        return self.function(value)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a copied function cannot be imported by another process")


def is_process_local(config: object) -> bool:
    """Whether a kernel's config holds a function whose digest means nothing to another process."""
    if isinstance(config, UserFunction):
        return bool(config.uncopied)
    return isinstance(config, tuple) and any(map(is_process_local, config))
