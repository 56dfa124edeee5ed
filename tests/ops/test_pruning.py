"""A call skips the estimates of configs that cannot win, and still gets the plan that all estimates would give it."""

import contextlib
import itertools

import pytest

import numba_gems as ng
from numba_gems import prebuild
from numba_gems.api.plans import inspected
from numba_gems.runtime.simulator import simulating
from tests.ops.cases import GPUS
from tools.replay import random_calls


def calls_on(gpu):
    drawn = itertools.islice((call for call in random_calls.calls() if call.family in ("conv", "gemm")), 60)
    with simulating(gpu):
        for layer in itertools.islice(prebuild.layers("float16", sizes=1), 0, None, 3):
            yield from inspected(layer, (), {})
        for call in drawn:
            with contextlib.suppress(TypeError, ValueError):  # some are spoiled on purpose
                yield from inspected(getattr(ng, call.name), *call.arguments())


@pytest.mark.parametrize("sm", [80, 90])
def test_pruning_changes_no_plan(sm):
    listed = estimated = 0
    for call in list(calls_on(GPUS[sm])):
        try:
            whole = call.plan()
        except (TypeError, ValueError):
            continue
        pruned = call.plan(lists_losers=False)
        assert (pruned.config, pruned.launches) == (whole.config, whole.launches)
        assert pruned.is_untuned or not whole.is_untuned
        listed, estimated = listed + len(whole.options), estimated + len(pruned.options)
    assert estimated < 0.6 * listed
