"""The benchmark harness, on the CPU and with a made-up clock."""

import json
import math
from collections import Counter
from dataclasses import replace

import pytest
import torch

from benchmarks import __main__ as command
from benchmarks import case, internals, measure, prepare, report, suites, sweep, timing
from benchmarks.case import Case, Problem


@pytest.fixture
def torch_flags():
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    before = cudnn.benchmark, cudnn.allow_tf32, matmul.allow_tf32
    yield
    cudnn.benchmark, cudnn.allow_tf32, matmul.allow_tf32 = before


@pytest.fixture
def small_sweep(monkeypatch):
    monkeypatch.setattr(case, "DEVICE", "cpu")
    monkeypatch.setattr(sweep, "MIN_ELEMENTS", 64)
    monkeypatch.setattr(sweep, "MAX_ELEMENTS", 4096)
    monkeypatch.setattr(sweep, "MAX_WINDOW", {1: 9, 2: 5, 3: 3})
    monkeypatch.setattr(sweep, "FLOATS", ("float32", "float64"))


@pytest.fixture
def without_gpu(small_sweep, torch_flags, monkeypatch):
    """Every call runs on the CPU, and is said to take 10 us."""

    def without_config(self, operands, keywords, bound=Case.bound):
        return bound(self, operands, {name: value for name, value in keywords.items() if name != "config"})

    def apart_us(peers):
        return [10.0 for calls in peers if calls[-1]() is not None]

    for name, value in {"is_available": True, "current_device": 0, "synchronize": None}.items():
        monkeypatch.setattr(torch.cuda, name, lambda value=value: value)
    monkeypatch.setattr(Case, "bound", without_config)
    monkeypatch.setattr(internals, "gpu_at", lambda index: internals.H100)
    monkeypatch.setattr(internals, "compile_on_all_cores", lambda *_: None)
    monkeypatch.setattr(timing, "apart_us", apart_us)
    monkeypatch.setattr(timing, "copies", lambda moved: 2)
    monkeypatch.setattr(timing, "with_peak_bytes", lambda call: (call(), 0))
    monkeypatch.setattr(timing, "peak_flops_per_us", lambda dtype: 1e6)
    monkeypatch.setattr(timing, "release_memory", lambda: None)


def test_a_sweep_runs_every_operation_and_agrees_with_torch(without_gpu, tmp_path, capsys):
    status = command.main(["sweep", "--count", "50", "--candidates", "3", "--results", str(tmp_path)])
    rows = json.loads((tmp_path / "sweep.json").read_text())["rows"]
    assert (status, [row for row in rows if "error" in row]) == (0, [])
    assert {row["problem"][0] for row in rows} == {op for mix in sweep._MIX.values() for op in mix}
    assert all(1 <= len(row["candidates"]) <= 3 for row in rows if row["op"] == "mm")
    assert "Of 50 problems, 0 run under 0.85" in capsys.readouterr().out


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_adaptive_maxima_and_integer_means_agree_with_torch(without_gpu, rank):
    spec = {"input": [2, 3, *[7] * rank], "output_size": 3, "kernel_size": 2, "stride": 2}
    for op, dtype in {each.problem[:2] for each in suites.cases("cliffs", ["adaptive_max", "integer_means"])}:
        small = replace(suites.build(Problem(op, dtype, "contiguous", spec)), with_inductor=False)
        row = measure.measure(prepare.plan(small, internals.H100))
        assert (row.get("error"), row.get("ours us")) == (None, 10)


def test_a_wrong_result_or_a_failing_peer_is_recorded_and_timed(without_gpu):
    right = suites.build(Problem("mm", "float32", "nt", [1, 8, 8, 8]))
    wrong = replace(right, keywords={"activation": "relu"}, peers={"peer": lambda *_: 1 / 0}, cupy=None)
    row = measure.measure(prepare.plan(wrong, internals.H100))
    assert row["error"].startswith("differs from torch")
    assert row["no peer"].startswith("ZeroDivisionError")
    assert row["ours us"] == row["best peer us"] == 10
    assert report.text({"suite": "sweep", "gpu": "GPU"}, [row]).endswith(
        "1 of all 1 problems failed, as listed at the top."
    )


def test_the_rows_before_an_interruption_are_saved(without_gpu, tmp_path, monkeypatch):
    saved = []

    def interrupted(prepared):
        if (tmp_path / "sweep.json").exists():
            saved.extend(json.loads((tmp_path / "sweep.json").read_text())["rows"])
            raise KeyboardInterrupt
        return prepared.row

    monkeypatch.setattr(measure, "measure", interrupted)
    with pytest.raises(KeyboardInterrupt):
        command.main(["sweep", "--count", "3", "--results", str(tmp_path)])
    assert len(saved) == 1


def test_the_foreign_kernel_stands_between_calls_and_slow_calls_run_thrice(monkeypatch):
    ran, costs = [], {"foreign": 2, "fast": 5, "slow": 50_000}

    def times_us(works, head_start=True):
        times = []
        for work in works:
            before = len(ran)
            work()
            times.append(7 + sum(costs[name] for name in ran[before:]))  # a graph's launch takes 7 us
        return times

    monkeypatch.setattr(timing, "_times_us", times_us)
    monkeypatch.setattr(timing, "_captured", lambda calls: lambda: [call() for call in calls])
    monkeypatch.setattr(timing, "_foreign_kernel", lambda: lambda: ran.append("foreign"))
    assert timing.apart_us([[lambda name=name: ran.append(name)] * 4 for name in ("fast", "slow")]) == [5, 50_000]
    assert "fast fast" not in " ".join(ran)
    assert Counter(ran)["slow"] == 3


def test_an_interruption_at_a_fixed_place_in_each_turn_spoils_no_median(monkeypatch):
    monkeypatch.setattr(timing, "_times_us", lambda works, _: [w() + 2400 * (i % 8 == 5) for i, w in enumerate(works)])
    assert timing._medians_us([lambda us=us: us for us in (1, 2, 3, 4)], math.inf) == [1, 2, 3, 4]


def test_a_stall_in_the_first_run_is_not_taken_for_a_slow_call(monkeypatch):
    stalls = iter([50_000])
    monkeypatch.setattr(timing, "_times_us", lambda works, _: [work() + next(stalls, 0) for work in works])
    assert timing._medians_us([lambda: 200, lambda: 300], timing.REPLAYS_US) == [200, 300]


def test_no_peer_gains_from_the_cache_that_another_has_filled(monkeypatch):
    last = []

    def work(name):
        last.append(name)
        return 1 if last[-2:] == ["ours", "theirs"] else 2

    monkeypatch.setattr(timing, "_times_us", lambda works, _: [each() for each in works])
    assert timing._medians_us([lambda name=name: work(name) for name in ("ours", "theirs", "floor")], 99) == [2, 2, 2]


def test_planning_that_takes_too_long_is_cut_short():
    endless = replace(suites.cases("cliffs")[0], arguments=lambda *_: [None for _ in iter(int, 1) if False])
    assert "PlanningTooSlow" in prepare.plan(endless, internals.H100, limit_s=0.05).row["error"]


@pytest.mark.parametrize("suite", sorted(set(suites.NAMES) - {"sweep"}))
def test_every_suite_builds_and_plans(suite):
    prepared = prepare.plan(suites.cases(suite)[-1], internals.H100, limit_s=30)
    assert "error" not in prepared.row
    assert prepared.kernels


def test_the_sweep_is_seeded_and_bounded():
    problems = sweep.problems(1, 200)
    assert problems[:50] == sweep.problems(1, 50) != sweep.problems(2, 50)
    assert all(math.prod(each.spec["input"]) <= sweep.MAX_ELEMENTS for each in problems if "mm" not in each.op)


def test_cliffs_are_held_to_their_targets():
    def rows(kind, *times):
        cases = suites.cases("cliffs", [kind])
        return [each.labels | {"problem": each.problem} | row for each, row in zip(cases, times, strict=False)]

    fast, thin = {"ours us": 10, "floor us": 1, "TFLOP/s": 50}, {"ours us": 10, "floor us": 4, "TFLOP/s": 1}
    filters = rows("long_filters", fast, thin, {"error": "planning"})
    assert list(map(report.attained, filters)) == [2, 0.8, 0]
    taps = rows("one_more_tap", {"ours us": 10}, {"ours us": 12}, {"ours us": 24})
    lines = report.text({"suite": "cliffs", "gpu": "GPU"}, filters + taps).splitlines()
    assert [" ".join(line.split()[:4]) for line in lines[-2:]] == ["long_filters 1 of 3", "one_more_tap 1 of 2"]


@pytest.mark.gpu
def test_the_harness_times_a_product_and_its_candidates(torch_flags, tmp_path):
    arguments = ["cliffs", "--kind", "aligned_products", "--match", " float16 .*x1024$", "--candidates", "2"]
    assert command.main([*arguments, "--results", str(tmp_path)]) == 0
    (row,) = json.loads((tmp_path / "cliffs.json").read_text())["rows"]
    assert 0.5 < row["roofline us"] < row["ours us"] < 1000
    assert row["candidates"][0]["us"] == pytest.approx(row["ours us"], rel=0.5)
