"""The `networks` suite's columns, on the CPU with small models."""

from unittest import mock

import pytest
import torch

from benchmarks import case, models, report, steps

SMALL = {
    "unet": lambda: models.Workload(
        models.WithLoss(models.UNet((4, 8))), [torch.randn(2, 3, 8, 8)], torch.randint(2, (2, 8, 8))
    ),
    "gpt2": lambda: models.Workload(
        models.WithLoss(models.Gpt2(1, 64, 11, 4)), [torch.randint(11, (2, 4))], torch.randint(11, (8,))
    ),
    "attention": lambda: models.Workload(models.Attention(), list(torch.randn(3, 1, 2, 4, 8).half())),
}


@pytest.mark.parametrize("name", SMALL)
def test_a_step_is_compared_with_float32(name, monkeypatch):
    monkeypatch.setattr(case, "DEVICE", "cpu")
    monkeypatch.setattr(models, "MODELS", SMALL)
    monkeypatch.setattr(steps, "TURN_SECONDS", 0)
    with mock.patch.multiple(
        torch.cuda, synchronize=mock.DEFAULT, reset_peak_memory_stats=mock.DEFAULT, max_memory_allocated=lambda: 2e6
    ):
        column = steps.Column(name, "torch")
        row = column.warm_up()
        assert column.turn_us() > 0
    assert 0 < row["rounding %"] < 30 and row["peak MB"] == 2


def test_the_report_sets_each_column_beside_its_peer():
    rest = {"op": "unet", "peak MB": 1.0, "first step s": 1.0, "rounding %": 1.0}
    times = {"inductor": 9.0, "backend": 6.0, "inductor-graphs": 5.0, "backend-graphs": 4.0}
    text = report.text({"suite": "networks", "gpu": ""}, [rest | {"case": n, "ms": ms} for n, ms in times.items()])
    assert [line.split()[1] for line in text.splitlines() if line.startswith("mean")] == ["1.50", "1.25"]
