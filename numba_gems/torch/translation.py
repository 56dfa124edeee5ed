"""The form that most rewrites take: aten's arguments become those of one of our operations."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, NamedTuple

from torch import Tensor

from numba_gems.api.dispatching import call
from numba_gems.core.op import Op, Options

from . import strides

Arguments = tuple[Any, ...]


class Split(NamedTuple):
    """Each picks a tuple from aten's positional arguments."""

    operands: Callable[[Arguments], Arguments]
    others: Callable[[Arguments], Arguments]


class Translation(NamedTuple):
    op: Op
    options: Options
    channels_last: tuple[bool, ...] = ()  # for each result, as torch has it; left out if all are always row-major
    channel_axis: int = 1

    def laid_out(self, made: Any) -> Any:
        """The results with torch's strides."""
        if not self.channels_last:
            return strides.row_major(made)
        results = made if isinstance(made, tuple) else (made,)
        results = tuple(
            None if result is None else strides.laid_out(result, last, self.channel_axis)
            for result, last in zip(results, self.channels_last, strict=True)
        )
        return results if isinstance(made, tuple) else results[0]


def leading(count: int) -> Split:
    """For an operation whose first arguments are our operands."""
    return Split(itemgetter(slice(count)), itemgetter(slice(count, None)))


@dataclass(frozen=True)
class Translator:
    """Called, it is a rewrite for any tensors. Eager calls use its parts, and translate only their first time.

    So a translation may depend on nothing but the operands' layouts, the other arguments and the flags.
    """

    split: Split
    translate: Callable[..., Translation]  # (*operands, *others, **keywords)
    flags: Callable[[Tensor], object] | None = None  # torch's settings that matter for this first operand

    def __call__(self, *arguments: object, **keywords: object) -> Any:
        operands, others = self.split.operands(arguments), self.split.others(arguments)
        translation = self.translate(*operands, *others, **keywords)
        return translation.laid_out(call(translation.op, operands, translation.options, None))
