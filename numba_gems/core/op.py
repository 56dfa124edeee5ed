"""What every operation consists of: a parser, and the code that reads what it parsed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias, TypeVar

from .dtypes import ElementType
from .types import Shape

T = TypeVar("T")
U = TypeVar("U")


class Result(NamedTuple):
    shape: Shape
    dtype: ElementType
    order: Shape | None = None  # its axes in memory, from outermost to innermost


class Spec:
    """A call's arguments, checked and named. The planner, the NumPy path, autograd and fake kernels all read it.

    It holds the operands as the parser got them: as layouts, NumPy arrays or tensors. torch.compile traces the
    parsers, and fake kernels run them on symbolic sizes, so a parser compares a size only where it must.
    """

    @property
    def results(self) -> tuple[Result, ...]:
        raise NotImplementedError

    @property
    def multiplied(self) -> tuple[str, ...]:
        """The operands that promote to one dtype. If they are torch tensors, they must have it already."""
        return ()

    @property
    def runs_user_code(self) -> bool:
        return False


# An operation whose results are computed apart, as `convolution_backward`'s are, has a spec or None for each.
Parts: TypeAlias = T | tuple[T | None, ...]
Parsed: TypeAlias = Parts[Spec]
Options = tuple[object, ...]


@dataclass(frozen=True, eq=False)
class Op:
    operands: tuple[str, ...]  # the names of its array arguments; the first decides the kind of result
    parse: Callable[..., Parsed]  # (*operands, *options); all validation happens here
    plan: Callable[..., None]  # (program, spec, *results)
    on_numpy: Callable[..., None]  # (spec, *results)
    optional: tuple[str, ...] = ()  # operands that may be None
    unread: str = ""  # an operand of which only the layout counts
    in_place: str = ""  # an operand that may be `out` itself
    autocasts: tuple[str, ...] = ()  # operands that torch.autocast casts
    reads_conjugates: bool = False  # its planner heeds `Array.is_conjugated`; for others torch makes a copy

    def name_of(self, position: int) -> str:
        """Of an array among the operands and then `out`."""
        return self.operands[position] if position < len(self.operands) else "out"


def parts_of(parts: Parts[T]) -> list[T]:
    return [part for part in parts if part is not None] if isinstance(parts, tuple) else [parts]


def for_each(parts: Parts[T], function: Callable[[T], U]) -> Parts[U]:
    if isinstance(parts, tuple):
        return tuple([None if part is None else function(part) for part in parts])
    return function(parts)
