"""Choosing configs, and the tuning file."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

import numba_gems as ng
from numba_gems.api.plans import inspected
from numba_gems.core.gpu import Gpu
from numba_gems.runtime import dispatch, simulator, stopwatch, tuning, tuning_cache
from tests.test_package import python

SAMPLE = Path(__file__).parents[1] / "data" / "tuning-v1.json"


@pytest.fixture(autouse=True)
def file(tmp_path, monkeypatch):
    monkeypatch.setattr(tuning_cache, "path", lambda: tmp_path / "tuning.json")
    return tuning_cache.path()


def choice(size):
    """What a square product is planned with, and what it would be without a winner."""
    with simulator.simulating():
        square = np.ones((size, size), "float16")
        return str(ng.explain(ng.mm, square, square).config), str(ng.candidates(ng.mm, square, square)[0])


def test_the_first_format_opens_whole(file):
    shutil.copy(SAMPLE, file)
    assert choice(40)[0] == "fma 32x32x16 in 16x32" != choice(40)[1]
    assert len(set(choice(48))) == 1
    tuning_cache.keep("another GPU", "problem", "config")
    assert json.loads(file.read_text())["gpus"] == json.loads(SAMPLE.read_text())["gpus"] | {
        "another GPU": {"problem": "config"}
    }


@pytest.mark.parametrize(
    "content", [b"", b'{"version": 1, "gpus": {"a"', b"[]", b'{"version": 1, "gpus": {"a": {"b": 3}}}', b"\xff\xfe\x00"]
)
def test_a_damaged_file_is_set_aside(file, content):
    file.write_bytes(content)
    with pytest.warns(UserWarning, match="damaged"):
        assert len(set(choice(40))) == 1
    assert [aside.read_bytes() for aside in file.parent.iterdir()] == [content]


def test_a_later_releases_file_is_left_alone(file):
    file.write_text(content := '{"version": 2, "other": []}')
    with pytest.warns(UserWarning, match="later release"):
        tuning_cache.keep("GPU", "problem", "config")
    assert (file.read_text(), tuning_cache.lookup("GPU", "problem")) == (content, "config")


def test_processes_that_write_at_once_lose_nothing(file):
    script = "import sys; from numba_gems.runtime.tuning_cache import keep\n"
    script += "for i in range(20): keep('GPU', sys.argv[1] + str(i), 'c')"
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: python("-c", script, name, NUMBA_GEMS_CACHE_DIR=str(file.parent)), "abcd"))
    assert len(json.loads(file.read_text())["gpus"]["GPU"]) == 80


@pytest.mark.gpu
def test_tuning_times_once_and_disturbs_nothing(file, monkeypatch):
    monkeypatch.setattr(tuning, "TRIED", 3)
    left, right, total = torch.randint(-2, 3, (3, 320, 320), device="cuda").half()
    expected = total + 3 * left @ right
    with mock.patch.object(stopwatch, "microseconds", wraps=stopwatch.microseconds) as timed:
        ng.addmm(total, left, right, out=total)
        assert not timed.called
        for _ in range(2):
            with ng.autotune():
                ng.addmm(total, left, right, out=total)
            dispatch.prepared_calls.clear()
    assert timed.call_count == 1
    assert torch.equal(total, expected)
    (problems,) = json.loads(file.read_text())["gpus"].values()
    assert list(problems.values()) == [str(ng.explain(ng.addmm, total, left, right, out=total).config)]


@pytest.mark.parametrize(("depth", "keeps"), [(128, True), (1024, False)])
def test_a_factor_is_kept_untuned_only_where_it_leaves_the_other_enough_stages(depth, keeps):
    gpu = Gpu("H200", (9, 0), 132, 232448, 4_800_000)
    with simulator.simulating(gpu):
        (call,) = inspected(ng.mm, (np.empty((12544, depth), "float16"), np.empty((depth, 256), "float16")), {})
    (launch,) = call.plan().launches
    assert any(place.per_step for place in launch.arguments[1].places) == keeps
