"""What the open `enable()` blocks have seen."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass(eq=False)
class Routed:
    """By aten's name for an operation: how often it ran on our kernels, and how often it fell back to torch's."""

    calls: Counter[str] = field(default_factory=Counter)
    fallbacks: Counter[str] = field(default_factory=Counter)


open_blocks: list[Routed] = []


def count_fallback(name: str) -> None:
    for routed in tuple(open_blocks):
        routed.fallbacks[name] += 1
