"""The tuning file: for each GPU and problem, the name of the config that won. docs/tuning.md gives the format."""

import contextlib
import json
import uuid
import warnings
from pathlib import Path

from . import cache

VERSION = 1
Entries = dict[str, dict[str, str]]
_known: dict[Path, Entries] = {}


def path() -> Path:
    return cache.folder() / "tuning.json"


def _parsed(text: bytes) -> Entries | None:
    """None for a later release's format."""
    content = json.loads(text)
    if content["version"] > VERSION:
        return None
    if not all(isinstance(name, str) for problems in content["gpus"].values() for name in problems.values()):
        raise ValueError("a config's name is no string")
    return dict(content["gpus"])


def _read(file: Path) -> Entries | None:
    try:
        return _parsed(file.read_bytes())
    except OSError:
        return {}
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        aside = file.with_name(f"{file.name}.damaged-{uuid.uuid4().hex[:8]}")
        with contextlib.suppress(OSError):
            file.rename(aside)
        warnings.warn(f"numba_gems' tuning file was damaged, and is set aside as {aside}", stacklevel=2)
        return {}


def _of_this_process() -> Entries:
    if (file := path()) not in _known:
        _known[file] = _read(file) or {}
    return _known[file]


def lookup(gpu: str, problem: str) -> str | None:
    return _of_this_process().get(gpu, {}).get(problem)


def keep(gpu: str, problem: str, config: str) -> None:
    """Joins what other processes have written meanwhile."""
    from filelock import FileLock  # slow to import

    file, known = path(), _of_this_process()
    known.setdefault(gpu, {})[problem] = config
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(file.with_suffix(".lock"), timeout=60):
            stored = _read(file)
            if stored is None:
                raise OSError("a later release wrote it")
            stored.setdefault(gpu, {})[problem] = config
            known[gpu] |= stored[gpu]
            with cache.replacing(file) as draft:
                draft.write_text(json.dumps({"version": VERSION, "gpus": stored}, indent=1))
    except OSError as error:
        warnings.warn(f"tuning lasts only for this process, since {file} cannot be written: {error}", stacklevel=2)
