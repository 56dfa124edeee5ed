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

from .gpus import driver_version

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
def _origin() -> bytes:
    """A digest of all that decides a kernel's code, other than its own description."""
    settings = sorted(item for item in os.environ.items() if re.match("NUMBA_(?!GEMS_)", item[0]))
    digest = hashlib.sha256(repr((toolchain_versions(), driver_version(), sys.version_info[:2], settings)).encode())
    for source in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.digest()


def _path(kernel: Kernel, target: Target) -> Path:
    key = hashlib.sha256(_origin() + repr((kernel, target)).encode()).hexdigest()[:32]
    return folder() / "kernels" / f"{kernel.name}-{key}.zip"


def load(kernel: Kernel, target: Target) -> Binary | None:
    if is_process_local(kernel.config):
        return _process_local.get((kernel, target))
    path = _path(kernel, target)
    try:
        with zipfile.ZipFile(path) as archive:  # checks each member against its CRC
            cubin, ptx, report = (archive.read(f"{path.stem}.{part}") for part in Binary._fields)
            return Binary(cubin, ptx.decode(), report.decode())
    except Exception:  # damage shows as any of half a dozen errors
        return None


def store(kernel: Kernel, target: Target, binary: Binary) -> None:
    if is_process_local(kernel.config):
        _process_local[kernel, target] = binary
        return
    path = _path(kernel, target)
    with (
        contextlib.suppress(OSError),
        replacing(path) as draft,
        zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED) as archive,
    ):
        for part, content in binary._asdict().items():
            archive.writestr(f"{path.stem}.{part}", content)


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
