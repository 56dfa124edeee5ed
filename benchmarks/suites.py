"""The suites as lists of cases."""

import itertools
import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from . import convolution, pooling, products, repeat, sweep
from .case import Case, Problem, Row

WORKLOADS, CLIFFS, SURVEY = (
    json.loads(Path(__file__).with_name(f"{name}.json").read_text()) for name in ("workloads", "cliffs", "survey")
)
NAMES = [*WORKLOADS, "survey", "cliffs", "sweep"]
_BUILDERS = {"conv": convolution, "fold": convolution, "pool": pooling, "repeat": repeat, "mm": products}


def build(problem: Problem) -> Case:
    module = next(module for word, module in _BUILDERS.items() if word in problem.op)
    return replace(module.case(*problem), problem=problem)


def _untuned(problem: Problem, labels: Row, with_inductor: bool = False) -> Case:
    """With no column that costs time and that the suite does not report."""
    case = build(problem)
    case = replace(case, labels=case.labels | labels, is_tuned=False, with_inductor=with_inductor)
    return replace(case, peers={}, forced={}, variants={}, others={}, cupy=None)


def _problems(suite: Row) -> Iterator[Problem]:
    specs = suite.get("cases") or WORKLOADS[suite["cases_of"]]["cases"]
    specs = [spec for spec in specs if "taps" not in suite or spec["weight"][2:] == suite["taps"]]
    ops = [f"{op}_{activation}" for op in suite["ops"] for activation in suite.get("activations", ())] or suite["ops"]
    combinations = itertools.product(ops, suite["dtypes"], suite.get("layouts", ["contiguous"]), specs)
    return itertools.starmap(Problem, combinations)


def _cliffs(kinds: Sequence[str]) -> Iterator[Case]:
    for kind in kinds or CLIFFS:
        for part in CLIFFS[kind]:
            for problem in _problems(part):
                yield _untuned(problem, {"group": kind, "target": part["target"]}, "Inductor" in part["target"])


def cases(name: str, kinds: Sequence[str] = (), seed: int = 0, count: int = 500) -> list[Case]:
    """`kinds` chooses among the cliffs. `seed` and `count` are the sweep's."""
    if name == "cliffs":
        return list(_cliffs(kinds))
    if name == "sweep":
        return [_untuned(each, {"group": each.op.replace("{N}d", "")}) for each in sweep.problems(seed, count)]
    if name == "survey":  # layers drawn at random from torchvision's networks at batch 32
        return [_untuned(Problem(*row), {"network": network, "group": row[0]}) for network, *row in SURVEY]
    return list(map(build, _problems(WORKLOADS[name])))
