"""Choosing what is routed, and learning what was."""

import pytest
import torch
import torch.nn.functional as F

import numba_gems as ng

EVERYTHING = {"mm", "bmm", "convolution", "avg_pool2d", "repeat_interleave"}


def program(device):
    x = torch.ones(1, 2, 2, 2, device=device)
    results = x[0, 0] @ x[0, 0], x[0] @ x[0], F.conv2d(x, x), F.avg_pool2d(x, 2), x.repeat_interleave(2)
    assert [each.sum().item() for each in results] == [8, 16, 8, 2, 16]


@pytest.mark.parametrize(
    ("choice", "expected"),
    [
        ({}, EVERYTHING),
        ({"include": []}, set()),
        ({"include": "pooling"}, {"avg_pool2d"}),
        ({"include": ("products", "repeat_interleave"), "exclude": ["bmm"]}, {"mm", "repeat_interleave"}),
        ({"exclude": {"convolution", "repeats"}}, {"mm", "bmm", "avg_pool2d"}),
    ],
)
def test_include_and_exclude(device, choice, expected):
    with ng.torch.enable(**choice) as routed:
        program(device)
    assert (set(routed.calls), routed.fallbacks) == (expected, {})


@pytest.mark.parametrize("start", ["enable", "install"])
def test_bad_choices_are_refused_at_once(start):
    start = getattr(ng.torch, start)
    with pytest.raises(ValueError, match=r"pooling.*got 'conv2d'"):
        start(exclude=["conv2d"])
    with pytest.raises(TypeError, match="include"):
        start(program)
    with pytest.raises(TypeError, match="wait"):
        start(wait="no")


def test_install_lasts_until_uninstall_and_the_latest_block_decides(device):
    replaced, installed = ng.torch.install(), ng.torch.install(include="products")
    try:
        with ng.torch.enable(include="pooling") as inner:
            program(device)
        program(device)
    finally:
        ng.torch.uninstall()
    ng.torch.uninstall()
    program(device)
    assert (replaced.calls, inner.calls) == ({}, {"avg_pool2d": 1})
    assert installed.calls == {"avg_pool2d": 1, "mm": 1, "bmm": 1}


def test_an_unused_enable_warns():
    with pytest.warns(UserWarning, match=r"install\(\)"):
        ng.torch.enable()


def test_reasons_and_the_table(device):
    x = torch.ones(2, 2, device=device)
    with ng.torch.enable() as routed:
        x.addmm(x, x), x.addmm(x, x, alpha=0), x.addmm(x, x, alpha=0)
    why = "torch skips a term that is empty or scaled by zero, and with it its NaNs"
    assert routed.reasons == {("addmm", why): 2}
    assert str(routed).splitlines() == ["operation   calls  fallbacks", "addmm           1          2", f"  2 x {why}"]
