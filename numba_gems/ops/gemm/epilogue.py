"""Plans the epilogue: `activation(alpha * sum + scaled terms)`, rounded once."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import cast

from numba_gems.core.matrix import Matrix, merged
from numba_gems.core.params import Span, number
from numba_gems.core.user_function import UserFunction

from .kernels.epilogue import EpilogueConfig, EpilogueParams, Term, ViewT
from .options import Activation


def epilogue_config(
    accumulator_type: str, vector: int, reads: tuple[str, ...], activation: Activation
) -> EpilogueConfig:
    kind = activation.kind
    return EpilogueConfig(accumulator_type, vector, reads, UserFunction.of(kind) if callable(kind) else kind)


def epilogue_params(
    accumulator_type: str,
    view: ViewT,
    shape: tuple[int, int],
    alpha: float,
    terms: list[tuple[ViewT, float]],
    activation: Activation,
) -> EpilogueParams[ViewT]:
    absent = cast(Term[ViewT], 0)
    first, second, *_ = *(Term(term, number(accumulator_type, scale)) for term, scale in terms), absent, absent
    low, high = (number(accumulator_type, value) for value in activation.parameters)
    return EpilogueParams(view, *shape, number(accumulator_type, alpha), (low, high), (first, second))


@dataclass(frozen=True)
class Epilogue:
    out: Matrix
    alpha: float = 1.0
    terms: tuple[tuple[Matrix, float], ...] = ()
    activation: Activation = Activation(None)  # noqa: RUF009

    def changed(self, change: Callable[[Matrix], Matrix]) -> "Epilogue":
        return replace(self, out=change(self.out), terms=tuple((change(term), scale) for term, scale in self.terms))

    def without_values(self) -> "Epilogue":
        """All that the choice of a config depends on."""
        return Epilogue(self.out, 1.0, tuple((term, 1.0) for term, _ in self.terms))

    @property
    def spans(self) -> tuple[Span, ...]:
        return tuple(term.array.span for term, _ in self.terms)

    def vector(self, most: int = 4) -> int:
        return math.gcd(most, self.out.vector(), *(merged(term.columns)[-1][0] for term, _ in self.terms))

    def config(self, accumulator_type: str, vector: int) -> EpilogueConfig:
        reads = tuple("vector" if term.vector() >= vector else "scalars" for term, _ in self.terms)
        return epilogue_config(accumulator_type, vector, reads, self.activation)

    def params(self, accumulator_type: str) -> EpilogueParams:
        terms = [(term.view, scale) for term, scale in self.terms]
        return epilogue_params(accumulator_type, self.out.view, self.out.shape[1:], self.alpha, terms, self.activation)
