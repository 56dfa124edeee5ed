"""Three ways to declare a function that kernels can call. None of them imports Numba."""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

from numba_gems.core.gpu import Feature, Target

if TYPE_CHECKING:
    from numba.cuda import types
    from numba.cuda.dispatcher import CUDADispatcher

Body = Callable[..., Any]


class Declared:
    """Calling one from Python, as the simulator does, runs its body."""

    def __init__(self, body: Body) -> None:
        self.body = body
        self.__doc__ = body.__doc__
        self.numba_type: types.Type | None = None  # filled in by the compiler on first use

    def __call__(self, *args: object) -> Any:
        return self.body(*args)


class device_function(Declared):
    """Python that Numba compiles and inlines into its caller."""

    dispatcher: "CUDADispatcher | None" = None  # Numba's type for it holds only a weak reference


class builtin(Declared):
    """A primitive whose GPU form is LLVM, from the `@emitter` that `compiler.builtins` registers for it."""


class Assembly(Declared):
    def __init__(self, body: Body, text: str, operands: dict[str, str], pure: bool) -> None:
        super().__init__(body)
        self.text, self.operands, self.pure = text, operands, pure


def ptx(text: str, *, pure: bool = False, **operands: str) -> Callable[[Body], Assembly]:
    """Declare a short PTX sequence; the decorated function says in Python what it does.

    `$name` in the text stands for the argument of that name, and `$result` for the returned value.
    They are listed in the arguments' order, and each is described by its constraint letter: h, r, l (16, 32, 64
    bits), f or d. A count after the letter makes it a run of `registers`, which is read, written ("=f4") or
    updated ("+f4"); `$name0` is its first.
    A `pure` sequence touches no memory, so the compiler may move or drop it.
    """
    return lambda body: Assembly(body, text, operands, pure)


def instruction(text: str, *, pure: bool = False, **operands: str) -> Assembly:
    """`ptx` that the simulator cannot run."""

    def body(*arguments: object) -> NoReturn:
        raise NotImplementedError(f"the simulator cannot run {text}")

    return Assembly(body, text, operands, pure)


def if_supported(feature: Feature, text: str, otherwise: str) -> str:
    """PTX that `for_target` settles once the target is known, since device functions are compiled only once."""
    return f"/*if {feature.name}*/{text}/*otherwise*/{otherwise}/*end*/"


def for_target(text: str, target: Target) -> str:
    choice = r"/\*if (\w+)\*/(.*?)/\*otherwise\*/(.*?)/\*end\*/"
    return re.sub(choice, lambda found: found[2] if Feature[found[1]] in target.features else found[3], text)
