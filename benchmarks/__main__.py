import argparse
import datetime
import json
import sys
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

import numba_gems
from numba_gems.core.gpu import Gpu
from numba_gems.runtime import cache, compiling, gpus

from . import networks, overheads, report, suites
from .case import Case
from .measure import measure


def compile_ahead(cases: list[Case], gpu: Gpu) -> None:
    kernels = {launch.kernel for case in cases for program in suites.programs(case, gpu) for launch in program.launches}
    with tqdm(desc="compiling", leave=False, mininterval=2) as bar:
        compiling.precompile([(kernel, gpu.target) for kernel in kernels], bar.update)


def environment(gpu: Gpu) -> dict[str, Any]:
    versions = {"numba-gems": numba_gems.__version__, "torch": torch.__version__, **cache.toolchain_versions()}
    return {"gpu": gpu.name, "date": str(datetime.date.today()), "driver": gpus.driver_version(), "versions": versions}


def save(path: Path, header: dict[str, Any], rows: list[dict[str, Any]]) -> None:
    """One case a line, so that a change of results makes a readable diff."""
    rounded = [{k: round(v, 2) if isinstance(v, float) else v for k, v in row.items()} for row in rows]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(header)[:-1] + ', "rows": [\n' + ",\n".join(map(json.dumps, rounded)) + "\n]}\n")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description="Time numba_gems beside torch and CuPy.")
    parser.add_argument(
        "suites", nargs="+", choices=[*suites.NAMES, "host", "networks"], metavar="SUITE", help="%(choices)s"
    )
    parser.add_argument(
        "--results", type=Path, default=Path(__file__).with_name("results"), help="folder for the JSON files"
    )
    parser.add_argument("--no-cupy", action="store_true", help="leave out the CuPy baselines")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("the benchmarks need a GPU and a CUDA build of torch")
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    gpu = gpus.device_at(torch.cuda.current_device()).gpu
    chosen = {name: suites.cases(name) for name in options.suites if name in suites.NAMES}
    compile_ahead([case for cases in chosen.values() for case in cases], gpu)

    for name in options.suites:
        header = {"suite": name} | environment(gpu)
        if name == "host":
            rows, header["seconds"] = overheads.warm_calls(), overheads.first_calls()
        elif name == "networks":
            rows, header["seconds"] = networks.jobs(not options.no_compile), networks.first_results()
        else:
            rows = [measure(case, not options.no_cupy) for case in tqdm(chosen[name], name, leave=False, mininterval=2)]
        save(options.results / f"{name}.json", header, rows)
        print(
            f"\n{name} on {gpu.name}; each ratio is their time over ours",
            report.table(rows),
            report.summary(rows),
            sep="\n\n",
        )
        for what, seconds in header.get("seconds", {}).items():
            print(f"{seconds:6.2f} s  {what}")


if __name__ == "__main__":
    main()
