"""`python -m tools.replay.record FOLDER PART...` records the tree that it runs in, one file a part.

A part is a family and an extent, such as `conv-quick`, `conv-full` or `conv-cubins`.
"""

import gzip
import json
import sys
from collections.abc import Iterable
from pathlib import Path

from . import internals, kernel_sample, random_calls, workloads
from .calls import Call
from .compare import Record

QUICK_STEP = 5


def _described(error: Exception) -> str:
    """By the built-in class that a caller would catch, so that ours may be renamed."""
    builtin = next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")
    return f"{'plain' if type(error) is builtin else 'dedicated'} {builtin.__name__}: {error}"


def of_plans(calls: Iterable[Call]) -> Record:
    record: Record = {}
    for call in calls:
        for architecture in internals.GPUS:
            try:
                record |= {f"{call} on {architecture}, {name}": v for name, v in internals.plans(call, architecture)}
            except Exception as error:
                record[f"{call} on {architecture}, plan 0"] = {"error": _described(error)}
    return record


def of_cubins(family: str) -> Record:
    return {
        f"{call} on {architecture}": {
            "cubins": [internals.cubin_hash(kernel, architecture) for kernel in internals.kernels(call, architecture)]
        }
        for architecture, calls in kernel_sample.CALLS.items()
        for call in calls
        if call.family == family
    }


def main(folder: str, *parts: str) -> None:
    every = [*workloads.calls(), *random_calls.calls()]
    for part in parts:
        family, extent = part.split("-")
        calls = [call for call in every if call.family == family][:: QUICK_STEP if extent == "quick" else 1]
        record = of_cubins(family) if extent == "cubins" else of_plans(calls)
        Path(folder, f"{part}.json.gz").write_bytes(gzip.compress(json.dumps(record).encode(), 1))


if __name__ == "__main__":
    main(*sys.argv[1:])
