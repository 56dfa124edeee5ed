"""The tool that compares the plans of two versions."""

from dataclasses import replace

from tests.ops.cases import count_of_kernels
from tools.replay import internals, kernel_sample, record, workloads
from tools.replay.calls import FAMILIES, Call, Operand
from tools.replay.compare import differences, report

SQUARE = Operand((512, 512))
CALLS = [Call("mm", SQUARE, SQUARE), Call("max_pool1d", SQUARE, 3), Call("max_pool1d", SQUARE, 0)]


def test_a_changed_plan_is_reported_with_its_call_and_architecture(monkeypatch):
    before = record.of_plans(CALLS)
    assert differences(before, record.of_plans(CALLS)) == {}
    monkeypatch.setitem(internals.GPUS, "sm_90", replace(internals.GPUS["sm_90"], multiprocessors=4))
    found = differences(before, record.of_plans(CALLS))
    assert {"candidates", "estimates", "grids", "parameters", "tensor maps"} <= set(found)
    assert all(" on sm_90," in line for lines in found.values() for line in lines)
    assert "mm(float16[512,512], float16[512,512]) on sm_90" in "".join(report(found, 1))


def test_a_changed_refusal_is_reported(monkeypatch):
    def refuse(*arguments):
        raise ValueError("another message")

    before = record.of_plans(CALLS[2:])
    monkeypatch.setattr(internals, "plans", refuse)
    (line, *_) = differences(before, record.of_plans(CALLS[2:]))["error"]
    assert "dedicated ValueError: kernel_size must" in line
    assert "plain ValueError: another message" in line


def test_every_workload_is_a_legal_call():
    calls = list(workloads.calls())
    assert {call.family for call in calls} == set(FAMILIES)
    assert all(internals._unplanned(call, "sm_90") for call in calls)


def test_the_sample_for_cubins_reaches_every_kernel():
    sample = [(call, architecture) for architecture, calls in kernel_sample.CALLS.items() for call in calls]
    assert len({kernel.name for each in sample for kernel in internals.kernels(*each)}) == count_of_kernels()
