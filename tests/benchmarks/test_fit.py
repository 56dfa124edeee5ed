"""Fitting the cost models, to timings that perturbed constants generate."""

import dataclasses

import pytest

from benchmarks import fit, internals, report, suites
from benchmarks.case import Problem
from benchmarks.traced import Traced, derivatives

PERTURBED = {"_MAIN_LAUNCH_US": 2.0, "CYCLES_PER_US": 0.7, "_SPLIT_K_LAUNCH_US": 1.5}
SHAPES = [(256, 256, 256), (512, 512, 8192), (2048, 1024, 512), (128, 384, 4096), (4096, 4096, 1024), (1024, 512, 640)]


@pytest.fixture(scope="module")
def constants():
    """Those to perturb, with their present values."""
    found = internals.cost_constants().items()
    return {each: value for each, value in found if each.name in PERTURBED and each.module.endswith("gemm.costs")}


@pytest.fixture(scope="module")
def saved(constants, tmp_path_factory):
    rows = []
    with internals.overridden({each: value * PERTURBED[each.name] for each, value in constants.items()}):
        for problem in (Problem("mm", "float16", "nt", [1, *shape]) for shape in SHAPES):
            candidates = internals.Planned(suites.build(problem), internals.H100).varied(12)
            rows.append(
                {"problem": problem, "candidates": [{"config": c.name, "us": c.estimate_us} for c in candidates]}
            )
    path = tmp_path_factory.mktemp("timings") / "sweep.json"
    report.save(path, {"device": dataclasses.asdict(internals.H100)}, rows)
    return path


def test_the_fit_finds_perturbed_constants_and_predicts_unseen_problems(constants, saved):
    seen, unseen = fit.split(list(fit.read(saved)), 0.33, 0)
    found = fit.fitted(constants, seen, 4, prior=0.001)
    assert {each.name: found[each] / value for each, value in constants.items()} == pytest.approx(PERTURBED, rel=0.02)
    assert fit.errors_of(constants, unseen).estimate > 1.1
    assert fit.errors_of(found, unseen) == pytest.approx((1, 1, 1), abs=0.005)
    assert constants.items() <= internals.cost_constants().items()


def test_the_command_reports_the_held_out_error(saved, capsys):
    fit.main([str(saved), "--match", r"gemm\.costs\.CYCLES_PER_US", "--iterations", "1", "--jobs", "1"])
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    (_, now, fitted), before, after = lines[1], *lines[-2:]
    assert float(fitted) < float(now)
    assert before[:3] == ["2", "held", "out"]
    assert float(after[4]) < float(before[4])


def test_a_problem_that_was_timed_twice_stays_on_one_side(saved):
    seen, unseen = fit.split([*fit.read(saved), *fit.read(saved)], 0.5, 0)
    assert len(seen) == len(unseen) == len(SHAPES)
    assert not any(each in seen for each in unseen)


def test_an_entry_of_a_table_is_a_constant_too():
    entry, value = next(item for item in internals.cost_constants().items() if item[0].key is not None)
    with internals.overridden({entry: 2 * value}):
        assert internals.cost_constants()[entry] == 2 * value
    assert internals.cost_constants()[entry] == value


def test_traced_derivatives_are_those_of_small_differences():
    def estimate(a, b):
        shared = 3 - a / b + 2 / a
        return max(shared * shared - b, 1) ** (1 / b) + 2**a * min(a, b)

    constants = [Traced(1.5), Traced(2.5)]
    differences = [(estimate(1.5 + da, 2.5 + db) - estimate(1.5, 2.5)) / 1e-7 for da, db in [(1e-7, 0), (0, 1e-7)]]
    assert derivatives(estimate(*constants), constants) == pytest.approx(differences, rel=1e-5)


def test_every_estimate_has_constants_to_fit():
    modules = {each.module.rpartition("ops.")[2] for each in internals.cost_constants()}
    assert {"gemm.thin", "gemm.small", "conv.polyphase", "conv.depthwise", "conv.weight_mma"} <= modules
