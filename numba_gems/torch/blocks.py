"""The open `enable()` blocks: what each asks for, and what it has seen."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple


@dataclass(eq=False)
class Routed:
    """By aten's name for an operation: how often it ran on our kernels, and how often and why on torch's."""

    calls: Counter[str] = field(default_factory=Counter)
    fallbacks: Counter[str] = field(default_factory=Counter)
    reasons: Counter[tuple[str, str]] = field(default_factory=Counter)

    def __str__(self) -> str:
        names = sorted({*self.calls, *self.fallbacks})
        width = max(map(len, ["operation", *names]))
        lines = [f"{'operation':{width}}   calls  fallbacks"]
        for name in names:
            lines.append(f"{name:{width}}  {self.calls[name]:6}  {self.fallbacks[name]:9}")
            lines += [f"  {count} x {why}" for (each, why), count in self.reasons.most_common() if each == name]
        return "\n".join(lines)


class Block(NamedTuple):
    names: frozenset[str]  # of the operations that it routes
    waits: bool  # for the compiler
    routed: Routed


# The last decides what is routed, and all count. Kernels read a copy, since other threads open and close blocks.
open_blocks: list[Block] = []


def count_fallback(name: str, why: str) -> None:
    for block in tuple(open_blocks):
        block.routed.fallbacks[name] += 1
        block.routed.reasons[name, why] += 1
