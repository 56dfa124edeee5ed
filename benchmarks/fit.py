"""Fits the cost models' constants to the timings that `--candidates N` saved. It needs no GPU.

`python -m benchmarks.fit FILE...` prints the new values, and the errors on problems that the fit did not see.
"""

import argparse
import contextlib
import functools
import json
import os
import random
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tabulate import tabulate

from . import internals, suites
from .case import Problem
from .internals import Constant, Gpu
from .traced import Traced, derivatives

_LEAST_CHANGE = 0.01  # of a constant's logarithm, that is worth printing
_MAX_STEP = 0.5  # of a constant's logarithm, in one iteration
_HUBER_ERROR = 0.1  # of a time's logarithm; larger errors count linearly

Values = dict[Constant, float]
Map = Callable[..., Iterable[np.ndarray]]


class Timings(NamedTuple):
    problem: Problem
    gpu: Gpu
    microseconds: dict[str, float]  # by config


class Errors(NamedTuple):
    """Each is a ratio of times, and 1 at best."""

    estimate: float  # geometric mean of how far an estimate is off, either way
    choice: float  # geometric mean of the best estimate's time over the fastest candidate's
    worst_choice: float


def read(path: Path) -> Iterator[Timings]:
    content = json.loads(path.read_text())
    for row in content["rows"]:
        if times := {each["config"]: each["us"] for each in row.get("candidates", ()) if each["us"] > 0}:
            gpu = Gpu(**content["device"] | {"capability": tuple(content["device"]["capability"])})
            yield Timings(Problem(*row["problem"]), gpu, times)


def split(timings: Sequence[Timings], held_out: float, seed: int) -> tuple[list[Timings], list[Timings]]:
    """By problem, so that one that was timed twice is not on both sides."""
    problems = sorted({repr(each.problem) for each in timings})
    unseen = set(random.Random(seed).sample(problems, max(1, round(held_out * len(problems)))))
    return [t for t in timings if repr(t.problem) not in unseen], [t for t in timings if repr(t.problem) in unseen]


def _estimates(values: Values, timings: Timings) -> list[float]:
    """NaN for a config that the planner no longer offers."""
    with internals.overridden(values):
        planned = internals.Planned(suites.build(timings.problem), timings.gpu)
    estimates = {candidate.name: candidate.estimate_us for candidate in planned.candidates}
    return [estimates.get(name, np.nan) for name in timings.microseconds]


def log_errors(values: Values, timings: Timings) -> np.ndarray:
    """Of each estimate over its time."""
    return np.log(np.divide(_estimates(values, timings), list(timings.microseconds.values())))


def _linearised(values: Values, timings: Timings) -> np.ndarray:
    """A row for each config: its error, then that error's derivatives by the constants' logarithms."""
    constants = list(map(Traced, values.values()))
    estimates = _estimates(dict(zip(values, constants, strict=True)), timings)
    slopes = np.array([derivatives(estimate, constants) for estimate in estimates]) * list(values.values())
    errors = np.log(np.divide(estimates, list(timings.microseconds.values())))
    return np.nan_to_num(np.column_stack([errors, slopes / np.array(estimates)[:, None]]))


def fitted(start: Values, timings: Sequence[Timings], iterations: int, prior: float, map: Map = map) -> Values:
    """Gauss-Newton on logarithms. `prior` pulls towards `start`, which settles what the timings leave open."""

    def values_at(logs: np.ndarray) -> Values:
        return {
            constant: value * float(np.exp(log)) for (constant, value), log in zip(start.items(), logs, strict=True)
        }

    def loss(logs: np.ndarray) -> float:
        errors = abs(np.concatenate([*map(functools.partial(log_errors, values_at(logs)), timings)]))
        huber = np.where(errors < _HUBER_ERROR, errors**2, _HUBER_ERROR * (2 * errors - _HUBER_ERROR))
        return float(np.nansum(huber) + prior**2 * logs @ logs)

    logs = np.zeros(len(start))
    least = loss(logs)
    for _ in range(iterations):
        rows = np.concatenate([*map(functools.partial(_linearised, values_at(logs)), timings)])
        rows *= np.sqrt(_HUBER_ERROR / np.maximum(abs(rows[:, :1]), _HUBER_ERROR))
        rows = np.concatenate([rows, prior * np.column_stack([logs, np.eye(len(logs))])])
        step = np.linalg.lstsq(rows[:, 1:], -rows[:, 0], rcond=None)[0].clip(-_MAX_STEP, _MAX_STEP)
        for tried in (logs + step / 2**halvings for halvings in range(4)):
            if (found := loss(tried)) < least:
                logs, least = tried, found
                break
        else:
            break
    return values_at(logs)


def errors_of(values: Values, timings: Sequence[Timings]) -> Errors:
    estimates, choices = [], []
    for each in timings:
        errors, times = log_errors(values, each), np.log(list(each.microseconds.values()))
        errors, times = errors[~np.isnan(errors)], times[~np.isnan(errors)]
        estimates += list(abs(errors))
        choices += [times[np.argmin(times + errors)] - times.min()] if len(times) else []
    return Errors(*map(float, np.exp([np.mean(estimates), np.mean(choices), max(choices)])))


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.fit", description=__doc__)
    add = parser.add_argument
    add("files", nargs="+", type=Path, metavar="FILE")
    add("--match", default="", metavar="REGEX", help="fit only the constants in whose 'module.NAME' it is found")
    add("--held-out", type=float, default=0.25, metavar="SHARE", help="of the problems")
    add("--seed", type=int, default=0, help="chooses those")
    add("--iterations", type=int, default=6)
    add("--prior", type=float, default=0.2, help="how strongly a constant keeps its present value")
    add("--jobs", type=int, default=os.cpu_count(), help="processes to plan in")
    options = parser.parse_args(arguments)

    start = {c: value for c, value in internals.cost_constants().items() if re.search(options.match, str(c))}
    timings = [each for path in options.files for each in read(path) if not np.isnan(log_errors({}, each)).all()]
    seen, unseen = split(timings, options.held_out, options.seed) if timings else ([], [])
    if not (start and seen):
        sys.exit("fitting needs a constant, and at least two problems that were timed with --candidates")
    with ProcessPoolExecutor(options.jobs) if options.jobs > 1 else contextlib.nullcontext() as pool:
        end = fitted(start, seen, options.iterations, options.prior, pool.map if pool else map)

    changed = [(str(c), start[c], end[c]) for c in start if abs(np.log(end[c] / start[c])) > _LEAST_CHANGE]
    print(tabulate(changed, ["constant", "now", "fitted"], floatfmt=".3g", tablefmt="plain"), end="\n\n")
    lines = [
        (f"{len(some)} {which}", name, *errors_of(values, some))
        for which, some in {"fitted to": seen, "held out": unseen}.items()
        for name, values in {"now": start, "fitted": end}.items()
    ]
    headers = ["problems", "constants", "estimate off by", "choice loses", "at worst"]
    print(tabulate(lines, headers, floatfmt=".3f", tablefmt="plain"))


if __name__ == "__main__":
    main()
