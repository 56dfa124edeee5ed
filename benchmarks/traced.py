"""Floats that remember how they were computed, so that one plan gives an estimate's derivatives by all constants."""

import graphlib
import math
from collections import defaultdict


class Traced(float):
    """`sources` are the traced operands that made it, each with the derivative by that operand."""

    __slots__ = ("sources",)
    sources: list[tuple["Traced", float]]

    def __new__(cls, value: float, *sources: tuple[float, float]) -> "Traced":
        self = super().__new__(cls, value)
        self.sources = [(operand, slope) for operand, slope in sources if isinstance(operand, Traced)]
        return self

    def __add__(self, other: float) -> "Traced":
        return Traced(float(self) + float(other), (self, 1), (other, 1))

    def __sub__(self, other: float) -> "Traced":
        return Traced(float(self) - float(other), (self, 1), (other, -1))

    def __rsub__(self, other: float) -> "Traced":
        return Traced(other - float(self), (self, -1))

    def __mul__(self, other: float) -> "Traced":
        return Traced(float(self) * float(other), (self, float(other)), (other, float(self)))

    def __truediv__(self, other: float) -> "Traced":
        quotient = float(self) / float(other)
        return Traced(quotient, (self, 1 / float(other)), (other, -quotient / float(other)))

    def __rtruediv__(self, other: float) -> "Traced":
        return Traced(other) / self

    def __pow__(self, other: float, modulus: None = None) -> "Traced":
        base, exponent = float(self), float(other)
        if base == 0:
            return Traced(base**exponent)
        power = base**exponent
        return Traced(power, (self, exponent * power / base), (other, power * math.log(base)))

    def __rpow__(self, other: float, modulus: None = None) -> "Traced":
        return Traced(other) ** self

    __radd__, __rmul__ = __add__, __mul__


def derivatives(result: float, constants: list[Traced]) -> list[float]:
    """Nodes go by `id`, since equal floats are one key."""
    nodes, pending = {}, [result] if isinstance(result, Traced) else []
    while pending:
        node = pending.pop()
        if id(node) not in nodes:
            nodes[id(node)] = node
            pending += [source for source, _ in node.sources]
    graph = {key: [id(source) for source, _ in node.sources] for key, node in nodes.items()}
    slopes = defaultdict(float, {id(result): 1.0})
    for key in reversed(list(graphlib.TopologicalSorter(graph).static_order())):
        for source, slope in nodes[key].sources:
            slopes[id(source)] += slope * slopes[key]
    return [slopes[id(constant)] for constant in constants]
