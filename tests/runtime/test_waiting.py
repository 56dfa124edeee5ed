"""Compiling in parallel, ahead of time and in the background, on the fake driver."""

import contextlib
import io
import logging
import os
import subprocess
import sys
import time
from concurrent.futures import wait
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import numba_gems as ng
from numba_gems.api.plans import inspected
from numba_gems.runtime import cache, compiling, preparing, progress, simulator, workers
from tests import fake_cupy as cupy
from tests.fake_driver import on_fake_driver

DTYPES = "int8", "int16", "int32"


def jobs():
    """Three kernels that compile quickly."""
    with simulator.simulating():
        calls = [inspected(ng.repeat_interleave, (np.ones(8, each), 3), {})[0] for each in DTYPES]
    return compiling.jobs_of(call.plan() for call in calls)


def environment(folder, workers):
    return mock.patch.dict(os.environ, NUMBA_GEMS_CACHE_DIR=str(folder), NUMBA_GEMS_COMPILE_WORKERS=str(workers))


def python(script, **options):
    start = "from tests.runtime.test_waiting import *\n"
    return subprocess.Popen([sys.executable, "-c", start + script], stdout=subprocess.PIPE, text=True, **options)


def children_of(pid):
    return [int(child) for path in Path(f"/proc/{pid}/task").glob("*/children") for child in path.read_text().split()]


def has_ended(pid, within=0):
    deadline = time.monotonic() + within
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        while ") Z " not in Path(f"/proc/{pid}/stat").read_text():
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.1)
    return True


@on_fake_driver
def test_a_loaded_kernel_is_not_looked_for_on_disk_at_a_new_size(gpu):
    ng.max_pool1d(cupy.ndarray((1, 2, 64)), 2)
    with mock.patch.object(cache, "has", side_effect=AssertionError):
        ng.max_pool1d(cupy.ndarray((1, 3, 64)), 2)
    assert gpu.launches[0].cubin is gpu.launches[1].cubin


@on_fake_driver
def test_precompile_launches_nothing_and_leaves_nothing_to_compile(gpu, tmp_path):
    def program(out):
        results.extend(ng.repeat_interleave(cupy.ndarray((9,), dtype), 5) for dtype in DTYPES * 2)
        assert ng.repeat_interleave(cupy.ndarray((9,), "int8"), 5, out=out) is out

    results, out = [], cupy.ndarray((45,), "int8")
    with environment(tmp_path, 0):
        assert [ng.precompile(program, out), ng.precompile(program, out=out)] == [3, 0]
        assert not gpu.launches
        assert [(each.shape, each.data.filled) for each in results[:2]] == [((45,), (0, 45)), ((45,), (0, 90))]
        assert not hasattr(out.data, "filled")
        with mock.patch.object(compiling, "recompile", side_effect=AssertionError):
            program(out)
        assert len(gpu.launches) == 7
        ng.precompile(program, out)
        assert len(gpu.launches) == 7


@on_fake_driver
def test_the_workers_begin_before_the_rehearsal_ends(gpu, tmp_path):
    def program():
        ng.repeat_interleave(cupy.ndarray((9,), "int8"), 5)
        assert start.call_count == 1

    with environment(tmp_path, 1), mock.patch.object(compiling, "start") as start:
        assert ng.precompile(program) == 1


def test_precompile_runs_calls_on_the_host():
    results = []
    assert ng.precompile(lambda: results.append(ng.mm([[2.0]], [[3.0]]))) == 0
    assert results == [[[6]]]


@on_fake_driver
def test_a_call_that_may_not_wait_runs_once_a_worker_has_compiled_it(gpu, tmp_path):
    x, token = cupy.ndarray((11,), "int64"), preparing.may_wait.set(False)
    try:
        with environment(tmp_path, 1), mock.patch.object(compiling, "recompile", side_effect=AssertionError):
            for _ in range(2):
                with pytest.raises(preparing.StillCompiling):
                    ng.repeat_interleave(x, 7)
            assert not gpu.launches
            (started,) = preparing._pending.values()
            wait(started.futures)
            ng.repeat_interleave(x, 7)
    finally:
        preparing.may_wait.reset(token)
    assert len(gpu.launches) == 1


@on_fake_driver
def test_a_built_kernel_stands_in_until_the_planned_one_is_ready(gpu, tmp_path):
    def product(rows, columns=264, **options):
        ng.mm(cupy.ndarray((rows, 64), "float16"), cupy.ndarray((64, columns), "float16"), **options)
        return gpu.launches[-1]

    with environment(tmp_path, 1):
        first = product(200)
        wait(list(compiling._with_workers.values()))
        with mock.patch.object(compiling, "recompile", side_effect=AssertionError):
            assert [product(90_000).cubin, product(90_000).cubin] == [first.cubin] * 2
            assert product(1, 40_001).name == "gemm_any_order"
            wait(list(compiling._with_workers.values()))
            assert product(90_000).cubin != first.cubin
            assert product(1, 40_001).name == "gemm_thin"
        assert not preparing._pending

        assert product(3, 40_001).name == "gemm_any_order"
        gpu.begin_capture(7)
        with cupy.using_stream(7):
            assert product(3, 40_001).name == "gemm_thin"


def test_processes_share_the_work_and_the_workers(tmp_path):
    script = """
logging.basicConfig(level="INFO", stream=sys.stdout)
compiling.precompile(jobs())
print(f"workers {len(children_of(os.getpid()))}")
"""
    with environment(tmp_path, 1):
        outputs = "".join(process.communicate()[0] for process in [python(script) for _ in range(2)])
        assert not compiling.missing(jobs())
    assert outputs.count("workers 1") <= 1
    assert outputs.count(" s\n") <= len(DTYPES)  # those that the two compiled themselves


def test_a_killed_worker_costs_only_time_and_a_killed_parent_leaves_no_worker(tmp_path):
    script = """
first, second, third = jobs()
compiling.start(first).result()
print(not compiling.missing([first]))
os.kill(children_of(os.getpid())[0], 9)
compiling.precompile([second, third])
print(bool(compiling.binary_for(*second)), bool(compiling.binary_for(*third)))
while all(map(has_ended, children_of(os.getpid()))):
    workers.submit(first)
    time.sleep(0.1)
print("worker", *children_of(os.getpid()), flush=True)
time.sleep(60)
"""
    with environment(tmp_path, 1), python(script) as parent:
        lines = map(str.split, parent.stdout)
        assert [next(lines), next(lines)] == [["True"], ["True", "True"]]
        _, *children = next(lines)
        parent.kill()
    assert children
    assert all(has_ended(child, within=30) for child in children)


def test_a_forked_child_keeps_no_worker_alive(tmp_path):
    """It holds the workers' pipes open, as a DataLoader's processes do."""
    script = """
def compile_and_fork(job):
    compiling.start(job).result(60)
    (worker,) = set(children_of(os.getpid())) - set(children)
    children.append(os.fork() or os._exit(len(sys.stdin.read())))
    return worker

children, workers._IDLE_SECONDS = [], 1
idle = compile_and_fork(jobs()[0])
print(has_ended(idle, within=20), flush=True)
time.sleep(0.5)
workers._IDLE_SECONDS = 60
print(compile_and_fork(jobs()[1]), flush=True)
os.kill(os.getpid(), 9)
"""
    with environment(tmp_path, 1), python(script, stdin=subprocess.PIPE) as parent:
        lines = map(str.strip, parent.stdout)
        assert next(lines) == "True"
        assert has_ended(int(next(lines)), within=20)
        assert not compiling.missing(jobs()[:2])


def test_a_worker_imports_what_its_parent_does(tmp_path):
    """Python ignores a `Path` in `sys.path`, and a script's imports do not look in the working folder."""
    (tmp_path / "pickle.py").write_text("raise SystemExit")
    script = f"""
job = jobs()[0]
sys.path[0] = Path(sys.path[0])
os.chdir({str(tmp_path)!r})
compiling.start(job).result(30)
"""
    with environment(tmp_path, 1), python(script) as parent:
        assert parent.wait() == 0
        assert not compiling.missing(jobs()[:1])


def test_workers_that_cannot_start(tmp_path, caplog):
    with environment(tmp_path, 2), mock.patch.object(workers, "_COMMAND", [str(tmp_path / "no python")]):
        with caplog.at_level(logging.INFO, "numba_gems"):
            compiling.precompile(jobs()[:2])
        assert not compiling.missing(jobs()[:2])
    assert [message.split(" in ")[0] for message in caplog.messages] == ["compiled repeat_evenly for sm_80"] * 2


def test_a_bad_count_of_workers(tmp_path):
    with environment(tmp_path, "many"), pytest.raises(ValueError, match="NUMBA_GEMS_COMPILE_WORKERS"):
        compiling.precompile(jobs())


@pytest.mark.parametrize("is_terminal", [True, False])
def test_short_waits_in_a_row_show_progress_on_a_terminal(monkeypatch, is_terminal):
    screen = type("Screen", (io.StringIO,), {"isatty": lambda self: is_terminal})()
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(progress, "_wait", progress._Wait())
    with progress.waiting(1):
        pass
    assert not screen.getvalue()
    progress._wait.began -= progress.PATIENCE_SECONDS
    with progress.waiting(2) as count_one:
        count_one()
    assert ("compiling kernels, 2 of 3 done" in screen.getvalue()) == is_terminal


def test_compiling_leaves_multiprocessing_to_the_program():
    script = "import multiprocessing as mp\nwith progress.waiting(1): pass\nmp.set_start_method('spawn'); print('set')"
    assert python(script).communicate()[0] == "set\n"
