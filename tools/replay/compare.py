"""The differences between two records."""

import itertools
from collections import defaultdict
from collections.abc import Iterator

Record = dict[str, dict[str, object]]  # for each plan of a call, the value of each aspect
ABSENT = "(absent)"


def _first_difference(old: object, new: object, place: str = "") -> str:
    if isinstance(old, list) and isinstance(new, list):
        for index, (before, after) in enumerate(itertools.zip_longest(old, new, fillvalue=ABSENT)):
            if before != after:
                return _first_difference(before, after, f"{place}[{index}]")
    old, new = str(old), str(new)
    common = next((i for i, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new)))
    shown = slice(start := max(common - 60, 0), start + 160)
    return f"{place} {'...' * bool(start)}{old[shown]}  ->  {'...' * bool(start)}{new[shown]}".strip()


def differences(old: Record, new: Record) -> dict[str, list[str]]:
    """For each aspect that differs, a description for each plan in which it does."""
    found = defaultdict(list)
    for name in old | new:
        if name not in old or name not in new:
            found["only in the old" if name in old else "only in the new"].append(name)
            continue
        before, after = old[name], new[name]
        for aspect in ["error"] if "error" in before | after else before | after:
            pair = before.get(aspect, ABSENT), after.get(aspect, ABSENT)
            if pair[0] != pair[1]:
                found[aspect].append(f"{name}\n      {_first_difference(*pair)}")
    return dict(found)


def report(found: dict[str, list[str]], examples: int) -> Iterator[str]:
    for aspect, described in found.items():
        yield f"{aspect}: {len(described)}"
        yield from (f"  {each}" for each in described[:examples])
