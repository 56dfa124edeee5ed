"""What a type checker sees of the public functions."""

import re
from pathlib import Path

import pytest

# A line that mypy must flag ends in the code of its error.
SCRIPT = """
from collections import Counter
from typing import assert_type

import numpy as np
from numpy.typing import NDArray

import numba_gems as ng
import numba_gems.torch


class DeviceArray:
    shape: tuple[int, ...]


x: NDArray[np.float32] = np.ones((1, 4, 8, 8), np.float32)
device = DeviceArray()

assert_type(ng.conv2d(x, x, stride=2, padding="same", activation=("clamp", 0, None)), NDArray[np.float32])
assert_type(ng.conv2d_input((1, 4, 8, 8), device, x, padding=[(1, 0), 1]), DeviceArray)
assert_type(ng.mm(device, device, precision="tf32", out_dtype=np.float32, activation=lambda v: v * v), DeviceArray)
assert_type(ng.max_pool2d(device, 2), DeviceArray)
assert_type(ng.max_pool2d(device, 2, return_indices=True), tuple[DeviceArray, DeviceArray])
assert_type(ng.reference.avg_pool2d(x, (2, 3)), NDArray[np.float32])
ng.mm([[1.0, 2.0]], [[3.0], [4.0]]).ravel()
assert_type(ng.explain(ng.mm, x, x).workspace_bytes, int)
with numba_gems.torch.enable() as routed:
    assert_type(routed.calls, Counter[str])
    routed.call  # attr-defined

ng.conv2d(x, x, strides=2)  # call-arg
ng.mm(x)  # call-arg
ng.mm(x, x, precision="tf23")  # arg-type
ng.linear(x, x, activation="rleu")  # arg-type
ng.conv2d(x, x, padding="sane")  # arg-type
ng.avg_pool2d(x, 2.0)  # arg-type
"""


def test_mypy_flags_a_users_mistakes_and_nothing_else(tmp_path, monkeypatch):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    monkeypatch.chdir(Path(__file__).parents[2])
    report, _, _ = pytest.importorskip("mypy.api").run(
        [str(script), "--follow-imports=silent", f"--cache-dir={tmp_path / 'cache'}"]
    )
    found = re.findall(r"script\.py:(\d+): error: .*\[([\w-]+)\]$", report, re.MULTILINE)
    marked = [(str(n), line.split("# ")[1]) for n, line in enumerate(SCRIPT.splitlines(), 1) if "  # " in line]
    assert found == marked, report
