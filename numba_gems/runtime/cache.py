"""Compiled kernels on disk. Whatever goes wrong here costs a recompile and nothing else."""

import contextlib
import functools
import hashlib
import os
import re
import sys
import uuid
import zipfile
from collections.abc import Iterator
from pathlib import Path

from numba_gems.core.gpu import Target
from numba_gems.core.program import Binary, Kernel
from numba_gems.core.user_function import is_process_local

_PACKAGE = Path(__file__).parents[1]
_LONGEST_COMPILE_SECONDS = 120
_TOOLCHAIN = (
    *("numba", "numba-cuda", "llvmlite", "numpy"),
    *("nvidia-nvvm", "nvidia-nvjitlink", "nvidia-cuda-nvcc-cu12", "nvidia-nvjitlink-cu12"),
)
_process_local: dict[tuple[Kernel, Target], Binary] = {}  # never written to disk


def folder() -> Path:
    if chosen := os.environ.get("NUMBA_GEMS_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "numba_gems")


@functools.cache
def toolchain_versions() -> dict[str, str]:
    from importlib import metadata  # slow to import

    versions = {}
    for name in _TOOLCHAIN:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


@functools.cache
def _source_digest() -> str:
    digest = hashlib.sha256()
    for source in sorted(_PACKAGE.rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()


@functools.cache
def _toolchain() -> str:
    """All else that decides a kernel's code, other than its own description."""
    settings = sorted(item for item in os.environ.items() if re.match("NUMBA_(?!GEMS_)", item[0]))
    return repr((toolchain_versions(), sys.version_info[:2], settings))


def _name(kernel: Kernel, target: Target, toolchain: str = "") -> str:
    key = hashlib.sha256(f"{_source_digest()}{toolchain}{kernel}{target}".encode()).hexdigest()[:32]
    return f"{kernel.name}-{key}.zip"


def _path(kernel: Kernel, target: Target) -> Path:
    return folder() / "kernels" / _name(kernel, target, _toolchain())


def _paths(kernel: Kernel, target: Target) -> list[Path]:
    """Prebuilt kernels come first. Whatever toolchain built them will do."""
    folders = [
        *filter(None, os.environ.get("NUMBA_GEMS_KERNEL_PATH", "").split(os.pathsep)),
        str(_PACKAGE / "prebuilt"),
    ]
    name = _name(kernel, target)
    return [*(Path(each, name).expanduser() for each in folders), _path(kernel, target)]


def has(kernel: Kernel, target: Target) -> bool:
    """Quicker than `load`, and does not notice damage."""
    return (kernel, target) in _process_local or any(map(os.path.isfile, _paths(kernel, target)))


def _read(path: Path) -> Binary | None:
    try:
        with zipfile.ZipFile(path) as archive:  # checks each member against its CRC
            cubin, ptx, report = (archive.read(f"{path.stem}.{part}") for part in Binary._fields)
            return Binary(cubin, ptx.decode(), report.decode())
    except Exception:  # damage shows as any of half a dozen errors
        return None


def load_all(kernel: Kernel, target: Target) -> Iterator[Binary]:
    return filter(None, map(_read, _paths(kernel, target)))


def load(kernel: Kernel, target: Target) -> Binary | None:
    return _process_local.get((kernel, target)) or next(load_all(kernel, target), None)


def _write(path: Path, binary: Binary) -> None:
    with replacing(path) as draft, zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED) as archive:
        for part, content in binary._asdict().items():
            archive.writestr(f"{path.stem}.{part}", content)


def store(kernel: Kernel, target: Target, binary: Binary) -> None:
    if is_process_local(kernel.config):
        _process_local[kernel, target] = binary
        return
    with contextlib.suppress(OSError):
        _write(_path(kernel, target), binary)


def export(kernel: Kernel, target: Target, binary: Binary, destination: Path) -> None:
    """As a prebuilt kernel."""
    _write(destination / _name(kernel, target), binary)


def is_writable() -> bool:
    with contextlib.suppress(OSError):
        (folder() / "kernels").mkdir(parents=True, exist_ok=True)
    return os.access(folder() / "kernels", os.W_OK)


def _lock(name: str, seconds: float) -> contextlib.ExitStack | None:
    """Among all processes that share the cache. The system releases it if its holder dies."""
    from filelock import FileLock  # slow to import

    held = contextlib.ExitStack()
    with contextlib.suppress(OSError, NotImplementedError):
        (folder() / "locks").mkdir(parents=True, exist_ok=True)
        held.enter_context(FileLock(folder() / "locks" / name, seconds, thread_local=False))
        return held
    return None


def claim(kernel: Kernel, target: Target) -> contextlib.ExitStack:
    """Waits for any other process that is compiling this kernel."""
    return _lock(_path(kernel, target).stem, _LONGEST_COMPILE_SECONDS) or contextlib.ExitStack()


def free_slot(slots: int) -> contextlib.ExitStack | None:
    """The right to run one of `slots` compiling processes."""
    return next(filter(None, (_lock(f"worker-{slot}", 0) for slot in range(slots))), None)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A file to write that then takes the place of `path` in one step, so that no reader sees half of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{uuid.uuid4().hex}.tmp")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
