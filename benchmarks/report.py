"""Tables of results. Every ratio is the other's time over ours, so above 1 we are faster."""

import statistics
from collections import defaultdict

from tabulate import tabulate

from .measure import Row


def _ratios(row: Row) -> dict[str, float]:
    others = [column for column in row if column.endswith(" us") and column != "ours us"]
    return {f"x {column.removesuffix(' us')}": row[column] / row["ours us"] for column in others}


def table(rows: list[Row]) -> str:
    shown = [
        {k: v for k, v in row.items() if k == "ours us" or not k.endswith((" us", "group"))} | _ratios(row)
        for row in rows
    ]
    return tabulate(shown, headers="keys", floatfmt=".2f")


def summary(rows: list[Row]) -> str:
    """The geometric mean and the worst of each ratio, for each operation and over all."""
    groups: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        for group in (str(row.get("group", row["op"])), "~all"):
            for name, ratio in _ratios(row).items():
                groups[group][name].append(ratio)
    lines = [
        {"mean (worst)": group.lstrip("~")}
        | {name: f"{statistics.geometric_mean(values):.2f} ({min(values):.2f})" for name, values in ratios.items()}
        for group, ratios in sorted(groups.items())
    ]
    return tabulate(lines, headers="keys")
