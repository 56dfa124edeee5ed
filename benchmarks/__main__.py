import argparse
import datetime
import gc
import math
import re
import sys
import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

import torch
from tqdm import tqdm

import numba_gems

from . import (
    filtering,
    internals,
    linear_filters,
    measure,
    networks,
    overheads,
    prepare,
    report,
    suites,
    timing,
    waiting,
)
from .case import Case, Row


def parsed(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description="Time numba_gems beside torch and CuPy.")
    add = parser.add_argument
    add(
        "suites",
        nargs="+",
        choices=[*suites.NAMES, *filtering.SUITES, "filter_waiting", "host", "networks"],
        metavar="SUITE",
        help="%(choices)s",
    )
    add("--results", type=Path, default=Path(__file__).with_name("results"), help="folder for the JSON files")
    add("--kind", nargs="+", default=[], choices=suites.CLIFFS, metavar="KIND", help="of the cliffs: %(choices)s")
    add("--seed", type=int, default=0, help="of the sweep")
    add("--count", type=int, default=500, help="of the sweep's problems")
    add("--match", default="", metavar="REGEX", help="only cases in whose 'op dtype layout case' it is found")
    add("--candidates", type=int, default=0, metavar="N", help="also record the times of N candidates of each case")
    add("--untuned", action="store_true", help="time the best estimate, as a program without autotune() gets it")
    add("--no-cupy", action="store_true", help="leave out the CuPy baselines")
    add("--no-compile", action="store_true", help="leave out torch.compile")
    add("--no-cudnn-benchmark", action="store_true", help="cuDNN goes by its heuristics, which saves time")
    add("--seconds", type=float, default=math.inf, help="begin no case later than this after the start")
    add("--plan-seconds", type=float, default=1, help="a case that takes longer to plan is an error")
    add("--plan-only", action="store_true", help="plan for an H100 and count the kernels; needs no GPU")
    networks.add_options(parser)
    return parser.parse_args(arguments)


def chosen_cases(suite: str, options: argparse.Namespace) -> list[Case]:
    cases = []
    for case in suites.cases(suite, options.kind, options.seed, options.count):
        if re.search(options.match, "{op} {dtype} {layout} {case}".format(**case.labels)):
            case = replace(case, is_tuned=False) if options.untuned else case
            case = replace(case, cupy=None) if options.no_cupy else case
            cases.append(replace(case, with_inductor=False) if options.no_compile else case)
    return cases


def header_of(suite: str, gpu: internals.Gpu, options: argparse.Namespace) -> Row:
    versions = {"numba-gems": numba_gems.__version__, "torch": torch.__version__, **internals.toolchain()}
    header: Row = {"suite": suite, "gpu": gpu.name, "date": str(datetime.date.today()), "versions": versions}
    header |= {"device": asdict(gpu), "timing": "apart", "cudnn.benchmark": not options.no_cudnn_benchmark}
    return header | ({"seed": options.seed} if suite == "sweep" else {})


def run_suite(prepared: list[prepare.Prepared], path: Path, header: Row, rows: list[Row], deadline: float) -> None:
    """Appends to `rows`, and saves them after each case."""
    began = time.monotonic()
    for each in tqdm(prepared, header["suite"], leave=False, mininterval=5):
        if time.monotonic() > deadline:
            break
        rows.append(measure.measure(each))
        header["seconds"] = {f"measuring {len(rows)} of {len(prepared)} cases": round(time.monotonic() - began, 1)}
        report.save(path, header, rows)
        torch.cuda.synchronize()  # raises if a kernel's fault has spoiled the context, which ends the run
        timing.release_memory()


def mark_transforms(prepared: list[prepare.Prepared], rows: list[Row]) -> None:
    """Winograd and FFTs do less arithmetic, and round differently, so exact float32 is not held to their speed."""
    for each, row in zip(prepared, rows, strict=False):
        if "conv" in row["op"] and row["dtype"] == "float32" and 0 < report.ratio(row, "torch") < report.SLOW:
            row["cuDNN transform"] = measure.transform_in_cudnn(each.case)


def main(arguments: Sequence[str] | None = None) -> int:
    options, began = parsed(arguments), time.monotonic()
    if not (options.plan_only or torch.cuda.is_available()):
        sys.exit("the benchmarks need a GPU and a CUDA build of torch")
    gpu = internals.H100 if options.plan_only else internals.gpu_at(torch.cuda.current_device())
    gc.freeze()  # a collection of torch's many objects would count as planning time
    prepared = {
        suite: [
            prepare.plan(case, gpu, options.candidates, options.plan_seconds) for case in chosen_cases(suite, options)
        ]
        for suite in options.suites
        if suite in suites.NAMES
    }
    if options.plan_only:
        for suite, cases in prepared.items():
            kernels = {kernel for each in cases for kernel in each.kernels}
            print(report.plans_text(suite, [each.row for each in cases], len(kernels)))
        return 0

    prepare.compile_ahead([each for cases in prepared.values() for each in cases], gpu)
    print(f"planned and compiled in {time.monotonic() - began:.0f} s", flush=True)
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = not options.no_cudnn_benchmark
    failed = False
    for suite in sorted(options.suites, key=lambda suite: suite == "sweep"):  # it ends by profiling
        header, path, rows = header_of(suite, gpu, options), options.results / f"{suite}.json", list[Row]()
        try:
            if suite == "host":
                rows, header["seconds"] = overheads.warm_calls(), waiting.first_calls()
            elif suite == "networks":
                for some in networks.jobs(options):
                    report.save(path, header, rows := rows + some)
                if "cupy" in options.model:
                    header["seconds"] = waiting.first_results()
            elif suite == "filter_waiting":
                header["seconds"] = linear_filters.waiting()
            elif suite in filtering.SUITES:
                header["timing"] = "queued"
                rows += filtering.measured(suite, options.match, not options.no_cupy, began + options.seconds)
            else:
                run_suite(prepared[suite], path, header, rows, began + options.seconds)
            if suite == "sweep":
                mark_transforms(prepared[suite], rows)
        finally:
            if rows or "seconds" in header:
                report.save(path, header, rows)
                print(report.text(header, rows), flush=True)
        failed |= any("error" in row for row in rows)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
