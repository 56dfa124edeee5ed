"""A call skips the estimates of configs that cannot win, and still gets the plan that all estimates would give it."""

import contextlib
import itertools
from unittest import mock

import pytest

import numba_gems as ng
from numba_gems import prebuild
from numba_gems.api.plans import inspected
from numba_gems.ops.gemm.costs import Estimator
from numba_gems.runtime.simulator import simulating
from tests.ops.cases import GPUS, HOPPER, call, empty
from tools.replay import random_calls


def calls_on(gpu):
    drawn = itertools.islice((each for each in random_calls.calls() if each.family in ("conv", "gemm")), 60)
    with simulating(gpu):
        for layer in itertools.islice(prebuild.layers("float16", sizes=1), 0, None, 3):
            yield from inspected(layer, (), {})
        for each in drawn:
            with contextlib.suppress(TypeError, ValueError):  # some are spoiled on purpose
                yield from inspected(getattr(ng, each.name), *each.arguments())


@pytest.mark.parametrize("sm", [80, 90])
def test_pruning_changes_no_plan(sm):
    listed = estimated = 0
    for each in list(calls_on(GPUS[sm])):
        try:
            whole = each.plan()
        except (TypeError, ValueError):
            continue
        pruned = each.plan(lists_losers=False)
        assert (pruned.config, pruned.launches) == (whole.config, whole.launches)
        assert pruned.is_untuned or not whole.is_untuned
        listed, estimated = listed + len(whole.options), estimated + len(pruned.options)
    assert estimated < 0.6 * listed


def test_pruning_changes_no_further_pass_of_a_complex_call():
    """A pass that adds to the result would prune the direct kernel, which the first pass chose."""
    image, weight = empty(1, 6, 20373, dtype="complex128"), empty(6, 47, 10, dtype="complex128")
    planned = call(ng.conv_transpose1d, image, weight, None, 2, 5, 1, 2).planned(GPUS[80])
    launches = planned.plan(lists_losers=False).launches
    assert [launch.kernel.name for launch in launches] == ["combine_parts", *["convolve_directly"] * 4]
    assert launches == planned.plan().launches


@pytest.mark.parametrize("stride", [2, 16])
def test_further_passes_of_a_complex_call_rank_no_configs(monkeypatch, stride):
    def estimates(dtype):
        counter = mock.create_autospec(Estimator.microseconds, side_effect=Estimator.microseconds)
        image, weight = empty(5, 1373, 125, dtype=dtype), empty(1373, 88, 7, dtype=dtype)
        with monkeypatch.context() as patch:
            patch.setattr(Estimator, "microseconds", counter)
            call(ng.conv_transpose1d, image, weight, None, stride).planned(HOPPER).plan()
        return counter.call_count

    assert 0 < estimates("complex64") < 1.5 * estimates("float32")


def test_no_tile_is_estimated_for_columns_whose_gather_alone_loses():
    planned = call(ng.conv_transpose3d, empty(1, 1, 20, 20, 20), empty(1, 1, 6, 6, 6), None, 6).planned(HOPPER)
    whole, pruned = planned.plan(), planned.plan(lists_losers=False)
    assert pruned.launches == whole.launches
    assert 10 * len(pruned.options) < len(whole.options)


def test_the_tiles_of_columns_are_pruned_too():
    gradient, weight = empty(116, 1, 2, 1, 11, dtype="float16"), empty(1, 12, 3, 5, 11, dtype="float16")
    planned = call(ng.conv_transpose3d, gradient, weight, None, 1, (0, 0, 5), 0, 1, (1, 1, 6)).planned(HOPPER)
    whole, pruned = planned.plan(), planned.plan(lists_losers=False)
    assert pruned.config.form == "columns"
    assert pruned.launches == whole.launches
    assert 5 * len(pruned.options) < len(whole.options)
