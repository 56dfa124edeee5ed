"""The suites of workloads.json as cases."""

import itertools
import json
from collections.abc import Callable
from pathlib import Path

from numba_gems.plan.gpu import Gpu
from numba_gems.runtime.operation import Call, inspector
from numba_gems.runtime.simulator import simulating

from . import pooling, repeat
from .case import Case

WORKLOADS = json.loads(Path(__file__).with_name("workloads.json").read_text())
_BUILDERS: dict[str, Callable[..., Case]] = {"pool": pooling.case, "unpool": pooling.case, "repeat": repeat.case}
NAMES = [name for name in WORKLOADS if name.split("_")[0] in _BUILDERS]


def cases(name: str) -> list[Case]:
    suite = WORKLOADS[name]
    combinations = itertools.product(
        suite["ops"], suite["dtypes"], suite.get("layouts", ["contiguous"]), suite["cases"]
    )
    return [_BUILDERS[name.split("_")[0]](*combination) for combination in combinations]


def planned_call(case: Case, gpu: Gpu) -> Call:
    """What `case` asks of `gpu`, found without allocating anything."""
    token = inspector.set(lambda call: call)
    try:
        with simulating(gpu):
            return case.ours(*(operand.stand_in() for operand in case.operands))
    finally:
        inspector.reset(token)
