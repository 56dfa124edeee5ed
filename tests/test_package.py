"""The package as a whole: importing it, its self-check and its documented examples."""

import doctest
import os
import pickle
import re
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import numba_gems as ng
from numba_gems import __main__ as self_check
from numba_gems.runtime import cache, compiling

ROOT = Path(__file__).parents[1]


def python(*arguments, **environment):
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | environment
    done = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True, cwd=ROOT)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_importing_and_running_on_numpy_loads_no_gpu_library():
    script = "import sys, numba_gems; numba_gems.max_pool1d([[1, 2]], 2); print(*sys.modules)"
    assert not {"torch", "cupy", "numba", "cuda.bindings.driver"} & set(python("-c", script).split())


def test_numbas_own_switch_selects_the_simulator():
    script = "from numba_gems import *; a = [[1, 2, 4, 3]], 2; print(explain(max_pool1d, *a).algorithm, max_pool1d(*a))"
    assert python("-c", script, NUMBA_ENABLE_CUDASIM="1").strip() == "strips [[2 4]]"


def test_the_self_check_passes_and_covers_every_operation():
    assert set(re.findall(r"^(\w+) +ok$", python("-m", "numba_gems"), re.MULTILINE)) == set(ng.reference.__all__)


def test_the_self_check_fails_on_a_mismatch(monkeypatch, capsys):
    monkeypatch.setattr(self_check, "sample_calls", lambda: [("max_pool1d", (np.ones((1, 4)), 2))])
    monkeypatch.setattr(self_check, "filter_calls", list)
    monkeypatch.setattr(ng.reference, "max_pool1d", lambda *arguments: np.zeros((1, 2)))
    assert self_check.main() == 1
    assert "DIFFERS" in capsys.readouterr().out


def test_a_missing_compiler_is_named():
    with mock.patch.object(cache, "toolchain_versions", dict), pytest.raises(RuntimeError, match=r"numba-gems\[cu1"):
        compiling.require_toolchain.__wrapped__()


@pytest.mark.parametrize("name", ng.reference.__all__)
def test_operations_pickle(name):
    for module in (ng, ng.reference):
        assert pickle.loads(pickle.dumps(getattr(module, name))) is getattr(module, name)


SCIPYS = [ng.ndimage, ng.signal]
DOCUMENTED = [(ng, name) for name in ng.__all__ if name != "reference"]
DOCUMENTED += [(module, name) for module in SCIPYS for name in module.__all__]


@pytest.mark.parametrize(("module", "name"), DOCUMENTED, ids=[f"{m.__name__}.{name}" for m, name in DOCUMENTED])
def test_docstring_examples(module, name):
    text = getattr(module, name).__doc__
    example = doctest.DocTestParser().get_doctest(text, vars(module) | {"np": np}, name, None, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted > 0
    assert failed == 0


PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if "```python" in page.read_text()]


@pytest.mark.parametrize("module", ["numpy", pytest.param("cupy", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_in_the_manual(page, module):
    text = page.read_text().replace("numpy as xp", f"{module} as xp")
    text = text.replace("# doctest: +SKIP", "") if module == "cupy" else text
    assert not re.findall(r"```python\n(?!>>> ).*", text), "a block without prompts would not be run"
    example = doctest.DocTestParser().get_doctest(text.replace("```", "\n"), {}, page.name, None, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted > 0
    assert failed == 0
