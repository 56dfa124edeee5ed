"""How long a program waits for planning and compiling. `python -m benchmarks.waiting` compares with a release."""

import argparse
import compileall
import functools
import os
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from tabulate import tabulate

Seconds = dict[str, float]
_HERE = Path(__file__).parent


@dataclass(frozen=True)
class Tree:
    """A folder with the package and its examples, and one for what the programs leave behind."""

    source: Path
    scratch: Path

    def python(self, cache: str, *arguments: str, **variables: str) -> str:
        environment = {"PYTHONPATH": str(self.source), "NUMBA_GEMS_CACHE_DIR": str(self.scratch / cache)} | variables
        return subprocess.check_output([sys.executable, "-P", *arguments], env=os.environ | environment, text=True)

    def timed(self, cache: str, *program: str, **variables: str) -> Seconds:
        lines = self.python(cache, str(_HERE / "fresh.py"), *program, **variables).splitlines()
        return {what: float(seconds) for seconds, what in (line.split(" ", 1) for line in lines)}

    @functools.cached_property
    def weights(self) -> str:
        import torchvision

        weights = {name: tensor.numpy() for name, tensor in torchvision.models.resnet50().state_dict().items()}
        np.savez(path := self.scratch / "weights.npz", allow_pickle=False, **weights)
        return str(path)


def calls(tree: Tree) -> Seconds:
    times = tree.timed("", "importing")
    for name in ("pooling", "repeat", "ragged mm"):
        for state in ("empty", "full"):
            times |= tree.timed(name, "first_call", name, state)
    return times


def kernels(tree: Tree) -> Seconds:
    return tree.timed("kernels", "kernels", NUMBA_GEMS_COMPILE_WORKERS="0")


def resnet(tree: Tree) -> Seconds:
    return tree.timed("resnet", "resnet", tree.weights, "empty") | tree.timed("resnet", "resnet", tree.weights, "full")


def tokens(tree: Tree) -> Seconds:
    return tree.timed("eager", "tokens", "eager") | tree.timed("sdpa", "tokens", "sdpa")


def precompiled(tree: Tree) -> Seconds:
    return tree.timed("inference", "resnet", tree.weights, "precompile") | tree.timed("training", "training")


def prebuilt(tree: Tree) -> Seconds:
    """With the float16 half of the kernels that a release's wheel carries."""
    folder = tree.scratch / "prebuilt"
    tree.python("building", "-m", "numba_gems", "precompile", "--dtype", "float16", "--output", str(folder))
    with zipfile.ZipFile(packed := tree.scratch / "prebuilt.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for path in folder.iterdir():
            archive.write(path, path.name)
    print(f"{len(archive.namelist())} prebuilt kernels take {packed.stat().st_size / 1e6:.1f} MB of a wheel")
    return tree.timed("unused", "resnet", tree.weights, "prebuilt", NUMBA_GEMS_KERNEL_PATH=str(folder))


Part = Callable[[Tree], Seconds]
_COMPARED: tuple[Part, ...] = calls, kernels, resnet, tokens  # the release has nothing like the others
_PARTS = {part.__name__: part for part in (*_COMPARED, precompiled, prebuilt)}


def measured(parts: Sequence[Part], source: Path = _HERE.parent) -> Seconds:
    compileall.compile_dir(source / "numba_gems", quiet=1)  # as pip does
    with tempfile.TemporaryDirectory() as scratch:
        tree = Tree(source.absolute(), Path(scratch))
        return {what: seconds for part in parts for what, seconds in part(tree).items()}


def first_calls() -> Seconds:
    return measured([calls, kernels])


def first_results() -> Seconds:
    return measured([resnet, precompiled, tokens])


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.waiting", description="Time the waits for the compiler.")
    parser.add_argument("--only", nargs="+", choices=_PARTS, default=list(_PARTS))
    parser.add_argument("--release", type=Path, metavar="FOLDER", help="a checkout to compare with")
    options = parser.parse_args()
    parts = [_PARTS[name] for name in options.only]
    compared = [part for part in parts if part in _COMPARED]
    with ThreadPoolExecutor() as pool:  # these keep few cores busy, so the two trees can run side by side
        theirs = [pool.submit(measured, [part], options.release) for part in compared if options.release]
        ours = measured(compared)
        release = {what: seconds for future in theirs for what, seconds in future.result().items()}
    ours |= measured([part for part in parts if part not in compared])
    rows = [(what, s, release.get(what), s / release[what] if what in release else None) for what, s in ours.items()]
    print(tabulate(rows, ["", "seconds", "release", "ratio"], floatfmt=".2f"))


if __name__ == "__main__":
    main()
