"""Whatever is wrong with the cache of compiled kernels costs a recompile and nothing else."""

import errno
import os
import pickle
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from unittest import mock

import pytest

import numba_gems
from numba_gems.core.gpu import SIMULATOR
from numba_gems.core.program import Binary, Kernel
from numba_gems.ops.pool.kernels import unpool
from numba_gems.runtime import cache, compiling

JOB = Kernel(unpool.clear_words, None, 1, signature=("int32*",)), SIMULATOR.target


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_GEMS_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def compiles():
    """Whether getting the kernel took the compiler."""
    with mock.patch.object(compiling, "recompile", wraps=compiling.recompile) as recompile:
        assert compiling.binary_for(*JOB).cubin.startswith(b"\x7fELF")
    return recompile.called


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[: len(b) // 2], lambda b: b[:200] + bytes(8) + b[208:]])
def test_a_damaged_entry_is_replaced(folder, damage):
    assert [compiles(), compiles()] == [True, False]
    (entry,) = folder.glob("kernels/*")
    entry.write_bytes(damage(entry.read_bytes()))
    assert [compiles(), compiles()] == [True, False]


@pytest.mark.parametrize("changed", ["nothing", "a kernel", "a check", "the compiler", "the driver", "a flag"])
def test_other_sources_or_tools_do_not_share_entries(tmp_path, changed):
    """A copy of the package looks for the entry that this one has stored. The driver has no say in a kernel's code."""
    cache.store(*JOB, Binary(b"cubin", "ptx", "report"))
    copy = shutil.copytree(Path(numba_gems.__file__).parent, tmp_path / "numba_gems")
    script, environment = "", os.environ | {"PYTHONPATH": str(tmp_path)}
    if name := {"a kernel": "unpool.py", "a check": "checks.py"}.get(changed):
        with next(copy.rglob(name)).open("a") as source:
            source.write("THREADS = 64\n")
    elif changed == "the compiler":
        (tmp_path / "numba_cuda-99.dist-info").mkdir()
        (tmp_path / "numba_cuda-99.dist-info/METADATA").write_text("Name: numba-cuda\nVersion: 99\n")
    elif changed == "the driver":
        script = "from cuda.bindings import driver; driver.cuInit = lambda flags: (0,)\n"
        script += "driver.cuDeviceGetCount = driver.cuDriverGetVersion = lambda: (0, 99000)\n"
    elif changed == "a flag":
        environment["NUMBA_OPT"] = "1"
    script += f"import pickle, {cache.__name__} as cache; print(bool(cache.load(*pickle.loads({pickle.dumps(JOB)}))))"
    found = subprocess.check_output([sys.executable, "-c", script], env=environment, cwd=tmp_path, text=True)
    assert found.strip() == str(changed in ("nothing", "the driver"))


def test_a_folder_that_cannot_be_written(folder):
    folder.write_text("a file, since permissions do not stop root")
    assert [compiles(), compiles()] == [True, True]


def test_a_full_disk_leaves_no_drafts(folder):
    with mock.patch.object(zipfile.ZipFile, "writestr", side_effect=OSError(errno.ENOSPC, "No space left on device")):
        assert compiles()
    assert not list(folder.glob("kernels/*"))


def test_ctrl_c_while_compiling(folder):
    with (
        mock.patch("numba_gems.device.compiler.loops.close_all", side_effect=KeyboardInterrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        compiles()
    assert [compiles(), compiles()] == [True, False]


def test_processes_fill_one_cache_though_one_is_killed_as_it_writes(folder):
    script = "from tests.runtime.test_cache import *\n{}\ncompiling.binary_for(*JOB)"
    dying = "import os; zipfile.ZipFile.close = lambda archive: os.kill(os.getpid(), 9)"
    processes = [subprocess.Popen([sys.executable, "-c", script.format(fate)]) for fate in (dying, "", "")]
    assert [process.wait() for process in processes[1:]] == [0, 0]
    processes[0].wait()
    assert not compiles()
