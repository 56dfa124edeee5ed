"""What release 0.1.0 promised. That release wrote the files in `data/release-0.1.0`, so they are never regenerated."""

import ast
import importlib
import inspect
import json
import pickle
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import numba_gems as ng
from tests.torch.test_models import device  # noqa: F401
from tools.replay import internals
from tools.replay.calls import Call, Operand

DATA = Path(__file__).with_name("data") / "release-0.1.0"


def stored(name):
    return json.loads((DATA / f"{name}.json").read_text())


def public(path):
    module, _, name = path.rpartition(".")
    assert name in importlib.import_module(module).__all__
    return getattr(importlib.import_module(module), name)


def bare_signature(function, released):
    """Without annotations, and without the optional parameters that were added since and shift no other."""
    parameters, names = list(inspect.signature(function).parameters.values()), re.findall(r"\w+", released)

    def is_harmless(position, each):
        shifts = any(later.name in names and later.kind != later.KEYWORD_ONLY for later in parameters[position:])
        return (
            each.name not in names and each.default is not each.empty and (each.kind == each.KEYWORD_ONLY or not shifts)
        )

    kept = [each.replace(annotation=each.empty) for i, each in enumerate(parameters) if not is_harmless(i, each)]
    return str(inspect.Signature(kept))


def test_public_names_keep_their_signatures():
    signatures = stored("signatures")
    assert {path: bare_signature(public(path), released) for path, released in signatures.items()} == signatures
    assert public("numba_gems.reference") is ng.reference


def test_public_functions_and_classes_pickle_by_name():
    for path in stored("signatures"):
        assert pickle.loads(pickle.dumps(public(path))) is public(path)


def test_the_releases_pickles_of_operations_load():
    for path, pickled in stored("pickles").items():
        assert pickle.loads(pickled.encode()) is public(path)


def test_enable_decorates_a_function(device):  # noqa: F811
    def kernels():
        return torch._C._dispatch_dump("aten::mm")

    @ng.torch.enable()
    def square(matrix):
        return matrix @ matrix, kernels()

    torchs_own = kernels()
    for _ in range(2):
        product, inside = square(torch.ones(2, 2, device=device))
        assert product.tolist() == [[2, 2], [2, 2]]
        assert inside != torchs_own == kernels()
    assert square.__name__ == "square"


def test_custom_ops_keep_their_schemas():
    schemas = stored("schemas")
    assert {name: str(getattr(torch.ops.numba_gems, name).default._schema) for name in schemas} == schemas


@pytest.mark.skipif(torch.__version__ < "2.13", reason="torch 2.13 saved the program")
def test_a_saved_program_with_every_custom_op_gives_the_releases_results():
    program = torch.export.load(DATA / "every_op.pt2")
    called = {node.target for node in program.graph.nodes}
    assert called >= {getattr(torch.ops.numba_gems, name).default for name in stored("schemas")}
    results = program.module()(*program.example_inputs[0])
    with np.load(DATA / "every_op.npz") as expected:
        for result, name in zip(results, expected, strict=True):
            torch.testing.assert_close(result, torch.from_numpy(expected[name]))


def tuned_call(row):
    def argument(value):
        return Operand(**value) if isinstance(value, dict) else value

    name, args, kwargs = ast.literal_eval(row["call"])
    return Call(name, *map(argument, args), **{key: argument(value) for key, value in kwargs.items()})


def test_every_winner_in_the_releases_tuning_file_is_chosen(tmp_path, monkeypatch):
    """The release chose none of them untuned. Between them they have every word that a config's name can hold."""
    shutil.copy(DATA / "tuning.json", tmp_path)
    monkeypatch.setenv("NUMBA_GEMS_CACHE_DIR", str(tmp_path))
    rows = stored("tuned_calls")
    assert len(rows) == sum(map(len, stored("tuning")["gpus"].values()))
    chosen = [internals.chosen_config(tuned_call(row), row["architecture"]) for row in rows]
    assert chosen == [row["winner"] for row in rows]
