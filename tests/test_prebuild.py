"""Kernels that are built ahead of time, with no GPU."""

import functools

import numpy as np
import pytest

import numba_gems as ng
from numba_gems import __main__ as command
from numba_gems import prebuild
from numba_gems.core.gpu import arch_of
from numba_gems.runtime import cache, compiling

HOPPER = arch_of((9, 0))


def test_prebuilt_kernels_serve_another_machine_unless_damaged_or_outdated(tmp_path, monkeypatch):
    layers = [functools.partial(ng.repeat_interleave, np.ones(8, dtype), 3) for dtype in ("float16", "float16", "int8")]
    monkeypatch.setattr(prebuild, "layers", lambda dtype, sizes=None: layers)
    monkeypatch.setattr(prebuild, "image_filters", list)
    assert (
        command.main(["precompile", "--dtype", "float16", "--kernels", "1", "--output", str(tmp_path / "built")]) == 0
    )
    common, rare = prebuild.uses(HOPPER, layers)

    monkeypatch.setenv("NUMBA_GEMS_CACHE_DIR", str(tmp_path / "empty"))
    monkeypatch.setenv("NUMBA_GEMS_KERNEL_PATH", f"{tmp_path / 'nowhere'}:{tmp_path / 'built'}")
    monkeypatch.setattr(cache, "_toolchain", lambda: "another")
    assert compiling.missing([common, rare]) == [rare]
    assert cache.load(*common).cubin.startswith(b"\x7fELF")
    with pytest.MonkeyPatch.context() as later:
        later.setattr(cache, "_source_digest", lambda: "another")
        assert cache.load(*common) is None
    (entry,) = (tmp_path / "built").iterdir()
    entry.write_bytes(entry.read_bytes()[:-40])
    assert cache.load(*common) is None
    assert compiling.binary_for(*common).cubin.startswith(b"\x7fELF")


def test_the_networks_can_be_planned():
    kernels = {kernel.name for kernel, _ in prebuild.uses(HOPPER, prebuild.layers("bfloat16", sizes=1))}
    assert {"gemm_warpgroups", "gemm_any_order", "pool_strips"} <= kernels
    assert len(prebuild.uses(HOPPER, prebuild.image_filters())) >= 3
