"""Finds what a caller has taught Numba: overloads, intrinsics and typing templates. It never imports Numba."""

import functools
import sys
from collections.abc import Iterator
from types import FunctionType
from typing import NamedTuple

# Numba has its own code for these, and the cache's key holds its version.
_LIBRARIES = frozenset(
    {"builtins", "math", "cmath", "operator", "_operator", "numpy", "numba", "llvmlite", "ml_dtypes"}
)
_REGISTRIES = (
    ("numba.core.typing.templates", "builtin_registry"),
    ("numba.cuda.typing.templates", "builtin_registry"),
    ("numba.cuda.cudadecl", "registry"),
)


class Extension(NamedTuple):
    template: type  # Numba's typing template
    definition: FunctionType  # the caller's function behind it


def is_library(module: object) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES


def _extension(template: type) -> Iterator[Extension]:
    """Nothing for Numba's own templates, nor for `register_jitable`, which only compiles the function's body."""
    generic = getattr(template, "generic", None)
    sources = [getattr(template, name, None) for name in ("_overload_func", "_definition_func")]
    if getattr(generic, "__qualname__", "").startswith("type_callable."):
        sources += [cell.cell_contents for cell in getattr(generic, "__closure__", None) or ()]
    definition = next((each for each in (*sources, generic) if isinstance(each, FunctionType)), None)
    if definition and getattr(template, "metadata", {}).get("target") != "cpu":
        module = definition.__globals__.get("__name__", "")
        if not is_library(module) and not module.startswith("numba_gems."):
            yield Extension(template, definition)


@functools.lru_cache(1)
def _scan(sizes: tuple[tuple[str, str, int, int], ...]) -> dict[int | str, list[Extension]]:
    found: dict[int | str, list[Extension]] = {}
    for module, name, _, _ in sizes:
        registry = getattr(sys.modules[module], name)
        entries = [(id(value), each) for value, kind in registry.globals for each in getattr(kind, "templates", ())]
        for key, template in entries + [(getattr(each, "_attr", ""), each) for each in registry.attributes]:
            for extension in _extension(template):
                found.setdefault(key, []).append(extension)
    return found


def extensions() -> dict[int | str, list[Extension]]:
    """By the `id` of the function that they implement, or by the name of the attribute or method."""
    sizes = tuple(
        (module, name, len(registry.globals), len(registry.attributes))  # registries only grow
        for module, name in _REGISTRIES
        if (registry := getattr(sys.modules.get(module), name, None))
    )
    return _scan(sizes)


def forget_compiled_extensions() -> None:
    """Numba keeps what it made of each, with the values that its globals had then."""
    for each in extensions().values():
        for extension in each:
            getattr(extension.template, "_impl_cache", {}).clear()
