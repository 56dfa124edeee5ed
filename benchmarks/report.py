"""Result files and their tables. `python -m benchmarks.report FILE...` prints those of saved results.

Every ratio is the other's time over ours, so above 1 we are faster.
"""

import json
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from tabulate import tabulate

from .case import Row

WORST_SHOWN = 15
SLOW, VERY_SLOW = 0.85, 0.5  # as ratios to torch
PLAN_MS = 200  # the most that planning should take
_LABELS = "op", "dtype", "layout", "case"


def _rounded(value: object) -> object:
    return round(value, 2 if value >= 1 else 4) if isinstance(value, float) else value


def save(path: Path, header: Row, rows: list[Row]) -> None:
    """One case a line, so that a change of results makes a readable diff. A killed run leaves a whole file."""
    rounded = [{k: _rounded(v) for k, v in row.items()} for row in rows]
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".tmp")
    draft.write_text(json.dumps(header)[:-1] + ', "rows": [\n' + ",\n".join(map(json.dumps, rounded)) + "\n]}\n")
    draft.replace(path)


def ratio(row: Row, other: str) -> float:
    """0 if either side was not timed."""
    return row.get(f"{other} us", 0) / row["ours us"] if row.get("ours us", 0) > 0 else 0


def _ratios(row: Row) -> dict[str, float]:
    others = [column.removesuffix(" us") for column in row if column.endswith(" us") and column != "ours us"]
    return {f"x {other}": ratio(row, other) for other in others if ratio(row, other) > 0}


def _tabulated(rows: list[Row]) -> str:
    return tabulate(rows, headers="keys", floatfmt=".2f", tablefmt="plain")


def _brief(row: Row, *others: str) -> Row:
    shown = {name: row[name] for name in (*_LABELS, "ours us") if name in row}
    return shown | {f"x {other}": ratio(row, other) for other in others}


def table(rows: list[Row]) -> str:
    shown = "network", "kernels", "arrays", "TFLOP/s"
    return _tabulated([_brief(row) | {name: row[name] for name in shown if name in row} | _ratios(row) for row in rows])


def summary(rows: list[Row]) -> str:
    """The geometric mean and the worst of each ratio, for each group and over all."""
    groups: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        for group in (str(row.get("group", row["op"])), "~all"):
            for name, value in _ratios(row).items():
                groups[group][name].append(value)
    lines = [
        {"mean (worst)": group.lstrip("~")}
        | {name: f"{statistics.geometric_mean(values):.2f} ({min(values):.2f})" for name, values in ratios.items()}
        for group, ratios in sorted(groups.items())
    ]
    return _tabulated(lines)


def _with_shorter_filters(rows: list[Row]) -> Iterator[Row]:
    """Gives each row of a series of filters the time of the one that is a tap shorter. Its first has no target."""
    series = [row for row in rows if "one tap fewer" in row["target"]]
    times = {tuple(row["problem"][3]["weight"]): row.get("ours us", 0) for row in series}
    for row in rows:
        if row not in series:
            yield row
            continue
        *leading, taps = row["problem"][3]["weight"]
        if (*leading, taps - 1) in times:
            yield row | {"one tap fewer us": times[*leading, taps - 1]}


def attained(row: Row) -> float:
    """The fraction of its target that a row reaches. A target lists alternatives, and the nearest counts."""
    reached = {name: row.get(name, 0) if name == "TFLOP/s" else ratio(row, name) for name in row["target"]}
    return 0 if "error" in row else max(reached[name] / wanted for name, wanted in row["target"].items())


def _cliffs(rows: list[Row]) -> Iterator[str]:
    rows, kinds = list(_with_shorter_filters(rows)), defaultdict(list)
    yield _tabulated([_brief(row, "torch", "floor") | {"of target": attained(row)} for row in rows])
    for row in rows:
        kinds[row["group"]].append(attained(row))
    met = {kind: f"{sum(each >= 1 for each in found)} of {len(found)}" for kind, found in kinds.items()}
    yield _tabulated([{"kind": kind, "meet the target": met[kind], "worst": min(kinds[kind])} for kind in kinds])


def _sweep(rows: list[Row]) -> Iterator[str]:
    timed = [row for row in rows if ratio(row, "torch")]
    counted = [row for row in timed if not row.get("cuDNN transform")]
    yield summary(counted)
    for other in ("roofline", "torch"):
        worst = sorted(counted, key=lambda row: ratio(row, other))[:WORST_SHOWN]
        yield f"The worst against {other}\n" + _tabulated([_brief(row, "torch", "roofline") for row in worst])
    if aside := [_brief(row, "torch") for row in timed if row.get("cuDNN transform")]:
        yield "Set aside, since cuDNN uses Winograd or an FFT\n" + _tabulated(aside)
    slow, very_slow = (sum(ratio(row, "torch") < limit for row in counted) for limit in (SLOW, VERY_SLOW))
    yield f"Of {len(counted)} problems, {slow} run under {SLOW} times torch, and {very_slow} under {VERY_SLOW}."
    if failed := sum("error" in row for row in rows):
        yield f"{failed} of all {len(rows)} problems failed, as listed at the top."


def _networks(rows: list[Row]) -> Iterator[str]:
    """Each column of ours beside its peer: Inductor in the same mode, or for `enable()` plain torch."""
    steps = {(row["op"], row["case"]): row for row in rows if "ms" in row}
    measures = "ms", "peak MB", "first step s", "rounding %"
    yield _tabulated([_brief(row) | {name: row.get(name) for name in measures} for row in steps.values()])
    for ours, peer in ("enable", "torch"), ("backend", "inductor"), ("backend-graphs", "inductor-graphs"):
        lines = [
            {f"{peer} over {ours}": model} | {n: steps[model, peer][n] / row[n] for n in measures[:3] if n in row}
            for (model, column), row in steps.items()
            if column == ours and (model, peer) in steps
        ]
        if lines:
            mean = {name: statistics.geometric_mean(line[name] for line in lines) for name in list(lines[0])[1:]}
            yield _tabulated([*lines, {f"{peer} over {ours}": "mean"} | mean])
    yield table([row for row in rows if "ours us" in row])


def _host(rows: list[Row]) -> str:
    shown = "op", "group", "kernels", "ours us", "torch us"
    return _tabulated(
        [
            {name: row[name] for name in shown} | {"x torch": ratio(row, "torch"), "target": 1 / row["most"]}
            for row in rows
        ]
    )


def _choices(rows: list[Row]) -> str:
    losses = [row["candidates"][0]["us"] / min(each["us"] for each in row["candidates"]) for row in rows]
    mean = statistics.geometric_mean(max(loss, 1) for loss in losses)
    return f"The best estimate takes {mean:.2f} times as long as the fastest candidate, and at worst {max(losses):.2f}."


def _troubles(rows: list[Row]) -> Iterator[str]:
    for row in rows:
        notes = [f"{name}: {row[name]}" for name in row if name == "error" or name.startswith("no ")]
        notes += [f"planned in {row['plan ms']:.0f} ms"] if row.get("plan ms", 0) > PLAN_MS else []
        if notes:
            yield " ".join(str(row[name]) for name in _LABELS if name in row) + ": " + "; ".join(notes)


def text(header: Row, rows: list[Row]) -> str:
    parts = [f"\n{header['suite']} on {header['gpu']}; each ratio is their time over ours", "\n".join(_troubles(rows))]
    if header["suite"] in ("cliffs", "sweep"):
        parts += _cliffs(rows) if header["suite"] == "cliffs" else _sweep(rows)
    elif header["suite"] == "networks":
        parts += _networks(rows)
    elif header["suite"] == "host":
        parts += _host(rows), summary(rows)
    else:
        parts += table(rows), summary(rows)
    if with_candidates := [row for row in rows if "candidates" in row]:
        parts.append(_choices(with_candidates))
    parts.append("\n".join(f"{seconds:6.2f} s  {what}" for what, seconds in header.get("seconds", {}).items()))
    return "\n\n".join(filter(None, parts))


def plans_text(suite: str, rows: list[Row], kernels: int) -> str:
    return "\n".join([*_troubles(rows), f"{suite}: {len(rows)} cases, which need {kernels} kernels"])


if __name__ == "__main__":
    for name in sys.argv[1:]:
        content = json.loads(Path(name).read_text())
        print(text(content, content["rows"]))
