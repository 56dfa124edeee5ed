"""The suites of workloads.json as cases."""

import itertools
import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from numba_gems.core.gpu import Gpu
from numba_gems.core.program import Program
from numba_gems.runtime import tuning
from numba_gems.runtime.call import Call, Inspection, inspection
from numba_gems.runtime.simulator import simulating

from . import convolution, pooling, products, repeat
from .case import Case

WORKLOADS = json.loads(Path(__file__).with_name("workloads.json").read_text())
_BUILDERS: dict[str, Callable[..., Case]] = {
    "pool": pooling.case,
    "unpool": pooling.case,
    "repeat": repeat.case,
    "gemm": products.case,
    "conv": convolution.case,
    "unfold": convolution.case,
}
NAMES = [name for name in WORKLOADS if name.split("_")[0] in _BUILDERS] + ["survey"]


def _survey() -> Iterator[Case]:
    """Layers drawn at random from torchvision's networks at batch 32. They run untuned."""
    for network, op, *rest in json.loads(Path(__file__).with_name("survey.json").read_text()):
        case = _BUILDERS["conv" if "conv" in op else "pool" if "pool" in op else "gemm"](op, *rest)
        labels = case.labels | {"network": network, "group": op}
        yield replace(case, labels=labels, is_tuned=False, forced={}, others={}, cupy=None)


def cases(name: str) -> list[Case]:
    if name == "survey":
        return list(_survey())
    suite = WORKLOADS[name]
    listed = suite.get("cases") or WORKLOADS[suite["cases_of"]]["cases"]
    listed = [case for case in listed if "taps" not in suite or case["weight"][2:] == suite["taps"]]
    combinations = itertools.product(suite["ops"], suite["dtypes"], suite.get("layouts", ["contiguous"]), listed)
    return [_BUILDERS[name.split("_")[0]](*combination) for combination in combinations]


def inspect(function: Callable[..., Any], *operands: Any) -> Call:
    current = Inspection(is_rehearsal=False)
    token = inspection.set(current)
    try:
        function(*operands)
    finally:
        inspection.reset(token)
    return current.calls[0]


def planned_call(case: Case, gpu: Gpu) -> Call:
    """What `case` asks of `gpu`, found without allocating anything."""
    with simulating(gpu):
        return inspect(case.ours, *(operand.stand_in() for operand in case.operands))


def alternatives(case: Case, program: Program) -> dict[str, Any]:
    """The configs that are timed beside the tuned one, by their column."""
    found = {}
    for name, start in ({"untuned": ""} | case.forced).items() if case.is_tuned else ():
        if configs := [option.config for option in program.options if str(option.config).startswith(start)]:
            found[name] = configs[0]
    return found


def programs(case: Case, gpu: Gpu) -> list[Program]:
    """Those that measuring `case` will run."""
    call = planned_call(case, gpu)
    untuned = call.plan()
    return [
        untuned,
        *map(
            call.plan,
            [*tuning.shortlist(untuned.options if case.is_tuned else []), *alternatives(case, untuned).values()],
        ),
    ]
