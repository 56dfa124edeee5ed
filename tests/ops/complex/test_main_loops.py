"""Hopper's main loops for complex numbers. Each test names its config, so that no real pass can take their place."""

import numpy as np
import pytest
import torch

import numba_gems as ng
from numba_gems.api.plans import inspected
from numba_gems.runtime.simulator import simulating
from tests import backends, oracle
from tests.backends import assert_equal, assert_gaps_untouched, configs_of
from tests.ops.cases import HOPPER, empty
from tests.ops.gemm.test_kernels import cut_from_nans
from tests.standing_in import planned_as, with_alternatives
from tests.strategies import arranged, small_integers

each_type = pytest.mark.parametrize("dtype", ["complex64", "complex128"])


@pytest.fixture
def hopper():
    with backends.named("torch") as backend:
        if ng.explain(ng.mm, *[backend.put(empty(2048, 2048))] * 2).algorithm != "wgmma":
            pytest.skip("needs Hopper")
        yield backend


def complex_configs(backend, function, *arguments, **options):
    configs = [config for config in configs_of(backend, function, *arguments, **options) if "complex" in str(config)]
    assert configs
    return configs


def planned(function, *arguments, **options):
    with simulating(HOPPER):
        (call,) = inspected(function, arguments, options)
    return call.plan()


@each_type
@pytest.mark.parametrize("precision", ["ieee", "bf16x6"])
def test_a_batch_of_small_matrices_is_one_launch_with_no_workspace(dtype, precision):
    plan = planned(ng.bmm, *[empty(300, 90, 90, dtype=dtype)] * 2, precision=precision)
    assert (plan.config.tile.is_complex, len(plan.launches), plan.workspace_bytes) == (True, 1, 0)


def test_a_real_pass_can_still_be_named():
    arguments = [empty(300, 90, 90, dtype="complex64")] * 2
    config = next(each.config for each in planned(ng.bmm, *arguments).options if "complex" not in str(each.config))
    plan = planned(ng.bmm, *arguments, config=config)
    assert (plan.config, plan.launches[0].kernel.name) == (config, "combine_parts")
    assert not any(getattr(launch.kernel.config, "dtype", "") == "complex64" for launch in plan.launches)


@pytest.mark.gpu
@each_type
@pytest.mark.parametrize("transposed", [False, True])
def test_every_tile(hopper, dtype, transposed):
    arguments = [cut_from_nans(shape, dtype, transposed) for shape in [(3, 202, 54), (3, 54, 134)]]
    for config in complex_configs(hopper, ng.bmm, *arguments):
        assert config.copies == ("", "")
        assert_equal(hopper.call(ng.bmm, *arguments, config=config), oracle.bmm(*arguments))


@pytest.mark.gpu
@each_type
@pytest.mark.parametrize("addend_shape", [(37,), (41, 1), (41, 37)])
@pytest.mark.parametrize("out_layout", ["contiguous", "transposed", "sliced"])
def test_ragged_operands_terms_and_results_in_any_layout(hopper, dtype, addend_shape, out_layout):
    left, right = cut_from_nans((41, 301), dtype), cut_from_nans((301, 37), dtype, 1)
    arguments, options = (
        (small_integers(0, addend_shape, "complex64").astype(dtype), left, right),
        {"alpha": -2, "beta": 3},
    )
    expected = oracle.addmm(*arguments, **options)
    options["out"] = arranged(np.zeros_like(expected), out_layout)
    kinds = {config.kind: config for config in complex_configs(hopper, ng.addmm, *arguments, **options)[::-1]}
    assert {config.splits > 1 for config in kinds.values()} == {False, True}
    for config in kinds.values():
        result = hopper.call(ng.addmm, *arguments, **options, config=config)
        assert_equal(result, expected)
        assert_gaps_untouched(result)


@pytest.mark.gpu
@pytest.mark.parametrize(("dtype", "out_dtype"), [("complex64", "complex128"), ("complex128", "complex64")])
def test_the_other_precision_as_result(hopper, dtype, out_dtype):
    left, right = small_integers(0, (40, 24), dtype), small_integers(1, (24, 36), dtype)
    config = complex_configs(hopper, ng.mm, left, right, out_dtype=out_dtype)[0]
    assert_equal(hopper.call(ng.mm, left, right, out_dtype=out_dtype, config=config), (left @ right).astype(out_dtype))


@pytest.mark.gpu
@each_type
@pytest.mark.parametrize("depth", [24, 23])
@pytest.mark.parametrize("conjugated", ["left", "right", "left and right"])
def test_lazily_conjugated_factors(hopper, dtype, depth, conjugated):
    left, right = (hopper.put(small_integers(i, shape, dtype)) for i, shape in enumerate([(40, depth), (depth, 36)]))
    left, right = left.conj() if "left" in conjugated else left, right.conj() if "right" in conjugated else right
    config = complex_configs(hopper, ng.mm, left, right)[0]
    assert torch.equal(ng.mm(left, right, config=config).cpu(), left.cpu() @ right.cpu())


@pytest.mark.gpu
@each_type
def test_all_tiles_give_the_same_bits(hopper, dtype):
    numbers = np.random.default_rng(0).normal(size=(2, 202, 202, 2)).view(complex)[..., 0].astype(dtype)
    arguments = [hopper.put(each.copy()) for each in numbers]
    config = complex_configs(hopper, ng.mm, *arguments, split_k=1)[0]
    (call,) = inspected(ng.mm, arguments, {"split_k": 1})
    results = []
    for program in with_alternatives(call.plan(config), None, 0):
        with planned_as(program):
            results.append(hopper.get(ng.mm(*arguments, split_k=1)))
    assert len(results) > 3
    assert all(np.array_equal(result, results[0]) for result in results)
    np.testing.assert_allclose(results[0], numbers[0].astype(complex) @ numbers[1], atol=2e3 * np.finfo(dtype).eps)
