"""Runs torch programs with and without `enable()`."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import torch
from torch.utils._pytree import tree_leaves

import numba_gems as ng

ROOT = Path(__file__).parents[1]


@contextlib.contextmanager
def setting(owner, name, value):
    """For torch's flags, which `monkeypatch` cannot restore."""
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


def integers(*shape, device, dtype=torch.float32):
    """Small ones, whose sums and products are exact in any order and in tf32."""
    return torch.randint(-2, 3, shape).to(device, dtype)


def assert_same(ours, theirs, *, strides=True, **tolerances):
    for one, other in zip(tree_leaves(ours), tree_leaves(theirs), strict=True):
        assert type(one) is type(other)
        torch.testing.assert_close(one, other, equal_nan=True, check_stride=strides, **tolerances)


def transparent(program, **options):
    """Asserts that `enable()` changes nothing in what `program` returns, and gives its counters."""
    theirs = program()
    with ng.torch.enable() as routed:
        ours = program()
    assert_same(ours, theirs, **options)
    return routed


def python(code, device, **environment):
    """In a process of its own, which may crash."""
    start = f"import torch, numba_gems as ng; ng.torch.rewrites.DEVICE = device = {device!r}\n"
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | environment
    done = subprocess.run([sys.executable, "-c", start + code], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def compiled(f, **options):
    torch.compiler.reset()
    return torch.compile(f, backend=ng.torch.compiler.backend, **options)
