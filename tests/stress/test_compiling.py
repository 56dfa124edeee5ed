"""Workers that die, parents that die, a crowd on one empty cache, and kernels that arrive in mid-call.

Each program runs in a process of its own, where kernels do stand in for each other.
"""

import hashlib
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import numba_gems as ng
from numba_gems.runtime import compiling, preparing
from tests.runtime.test_waiting import children_of, has_ended

pytestmark = [pytest.mark.gpu, pytest.mark.xdist_group("compiling")]
ROWS = 300, 1, 3000, 2, 9000, 20_000  # each is planned with another kernel, and can run on an earlier one


def operands(rows):
    import cupy

    random = cupy.random.default_rng(rows)
    return [random.standard_normal(shape, "float32").astype("float16") for shape in ((rows, 448), (264, 448))]


def digest(results):
    return hashlib.sha256(b"".join(result.get().tobytes() for result in results)).hexdigest()


def all_products():
    return digest([ng.linear(*operands(rows)) for rows in ROWS])


def until(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found


def busy_workers():
    """Once one of them has a kernel."""
    until(lambda: any(future.running() for future in list(compiling._with_workers.values())))
    time.sleep(0.1)
    return children_of(os.getpid())


def plain():
    print(all_products(), *children_of(os.getpid()))


def losing_its_workers():
    first, workers = all_products(), busy_workers()
    assert preparing._pending
    for worker in workers:
        os.kill(worker, signal.SIGKILL)
    while preparing._pending:
        assert all_products() == first
    print(first, *workers, *children_of(os.getpid()))


def dying():
    print(all_products(), *busy_workers(), flush=True)
    os.kill(os.getpid(), signal.SIGKILL)


def calling_and_capturing():
    import cupy

    given, is_over = {rows: operands(rows) for rows in ROWS}, threading.Event()
    first = {rows: digest([ng.linear(*given[rows])]) for rows in ROWS}
    assert preparing._pending

    def call(rows):
        with cupy.cuda.Stream(non_blocking=True):
            while not is_over.is_set():
                assert digest([ng.linear(*given[rows])]) == first[rows]

    def capture(rows):
        with cupy.cuda.Stream(non_blocking=True) as stream:
            out = cupy.empty((rows, 264), "float16")
            stream.begin_capture()
            ng.linear(*given[rows], out=out)
            stream.end_capture().launch(stream)
            assert digest([out]) == first[rows]

    with ThreadPoolExecutor(2 * len(ROWS)) as pool:
        calls = [pool.submit(call, rows) for rows in ROWS]
        try:
            list(pool.map(capture, ROWS[-2:]))
            until(lambda: not preparing._pending)
        finally:
            is_over.set()
        assert not any(each.exception() for each in calls)
    plain()


def started(program, cache, workers=4):
    environment = os.environ | {"NUMBA_GEMS_CACHE_DIR": str(cache), "NUMBA_GEMS_COMPILE_WORKERS": str(workers)}
    command = [sys.executable, "-m", __name__, program.__name__]
    return subprocess.Popen(command, env=environment, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE, text=True)


def bits_of(process, status=0):
    """Also waits for the end of its workers."""
    output = process.communicate()[0]
    assert process.returncode == status
    bits, *workers = output.split()
    until(lambda: all(map(has_ended, workers)))
    return bits


def assert_holds_only_kernels(cache):
    assert {path.suffix for path in (cache / "kernels").iterdir()} == {".zip"}


@pytest.fixture(scope="module")
def planned_bits(tmp_path_factory):
    """With no workers, nothing stands in."""
    return bits_of(started(plain, tmp_path_factory.mktemp("alone"), workers=0))


@pytest.mark.parametrize("program", [losing_its_workers, calling_and_capturing])
def test_the_bits_stay_the_same(program, tmp_path, planned_bits):
    assert bits_of(started(program, tmp_path)) == planned_bits
    assert_holds_only_kernels(tmp_path)


def test_a_killed_parent_leaves_a_cache_that_works(tmp_path, planned_bits):
    assert bits_of(started(dying, tmp_path), -signal.SIGKILL) == planned_bits
    assert bits_of(started(plain, tmp_path, workers=0)) == planned_bits
    assert_holds_only_kernels(tmp_path)


def test_eight_processes_on_one_empty_cache(tmp_path, planned_bits):
    crowd, most_workers = [started(plain, tmp_path) for _ in range(8)], 0
    while running := [process.pid for process in crowd if process.poll() is None]:
        most_workers = max(most_workers, sum(map(count_of_workers, running)))
        time.sleep(0.05)
    assert set(map(bits_of, crowd)) == {planned_bits}
    assert 0 < most_workers <= 4
    assert_holds_only_kernels(tmp_path)


def count_of_workers(parent):
    try:
        return sum("compiling.serve" in Path(f"/proc/{pid}/cmdline").read_text() for pid in children_of(parent))
    except OSError:  # a process has just ended
        return 0


if __name__ == "__main__":
    globals()[sys.argv[1]]()
