"""Has two trees record themselves, each with its own copy of this tool, and compares the records."""

import argparse
import gzip
import hashlib
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from .calls import FAMILIES
from .compare import Record, differences, report

ROOT = Path(__file__).parents[2]
TOOL = "tools/replay"
SOURCES = "numba_gems", "benchmarks/workloads.json", "benchmarks/survey.json"


def _git(*arguments: str) -> bytes:
    done = subprocess.run(["git", *arguments], cwd=ROOT, stdout=subprocess.PIPE)
    return done.stdout if done.returncode == 0 else sys.exit(2)


def _record(tree: Path, folder: Path, parts: list[str]) -> None:
    if subprocess.run([sys.executable, "-m", "tools.replay.record", folder, *parts], cwd=tree).returncode:
        sys.exit(2)


def _load(folder: Path, parts: list[str]) -> Record:
    records = (json.loads(gzip.decompress((folder / f"{part}.json.gz").read_bytes())) for part in parts)
    return {name: aspects for record in records for name, aspects in record.items()}


def of_working_tree(parts: list[str]) -> Record:
    with tempfile.TemporaryDirectory() as folder:
        _record(ROOT, Path(folder), parts)
        return _load(Path(folder), parts)


def of_commit(commit: str, parts: list[str]) -> Record:
    """Records are kept by the hash of their sources, which survives a rebase, and all worktrees share them."""
    repository = Path(_git("rev-parse", "--path-format=absolute", "--git-common-dir").decode().strip())
    own_tool = _git("ls-tree", commit, TOOL)
    tool = own_tool or b"".join(file.read_bytes() for file in sorted((ROOT / TOOL).glob("*.py")))
    digest = hashlib.sha256(_git("ls-tree", commit, *SOURCES) + tool).hexdigest()[:16]
    folder = repository.with_name(".replay_cache") / digest
    if missing := [part for part in parts if not (folder / f"{part}.json.gz").exists()]:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as name:
            tree = Path(name)
            subprocess.run(["tar", "-x"], input=_git("archive", commit), cwd=tree, check=True)
            if not own_tool:
                shutil.copytree(ROOT / "tools", tree / "tools", dirs_exist_ok=True)
            _record(tree, tree, missing)
            for file in tree.glob("*.json.gz"):
                file.replace(folder / file.name)
    return _load(folder, parts)


def main() -> int:
    parser = argparse.ArgumentParser("python -m tools.replay", description="Compare the plans of two versions.")
    parser.add_argument("old", help="a commit")
    parser.add_argument("new", nargs="?", help="a commit; the working tree by default")
    parser.add_argument("--only", action="append", choices=FAMILIES, help="one family; may be repeated")
    parser.add_argument("--quick", action="store_true", help="a fifth of the calls")
    parser.add_argument("--cubins", action="store_true", help="also compile a sample that covers every kernel")
    parser.add_argument("--examples", type=int, default=3, help="how many to show of each kind of difference")
    options = parser.parse_args()
    extents = ["quick" if options.quick else "full", *["cubins"] * options.cubins]
    parts = [f"{family}-{extent}" for extent in extents for family in dict.fromkeys(options.only or FAMILIES)]
    old = of_commit(options.old, parts)
    new = of_commit(options.new, parts) if options.new else of_working_tree(parts)
    found = differences(old, new)
    refused = sum("error" in aspects for aspects in new.values())
    verdict = f"{len(old | new)} plans compared, {refused} of them refusals: {'DIFFERENT' if found else 'same'}"
    print(*report(found, options.examples), verdict, sep="\n")
    return int(bool(found))


if __name__ == "__main__":
    sys.exit(main())
