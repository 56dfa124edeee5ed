"""`python -m benchmarks.chart` draws docs/speed.png from the committed results. It needs no GPU."""

import json
import statistics
from pathlib import Path

from matplotlib.figure import Figure

from .report import ratio

RESULTS, PICTURE = Path(__file__).with_name("results"), Path(__file__).parents[1] / "docs" / "speed.png"


def ratios_by_suite() -> dict[str, list[float]]:
    found = {}
    for path in sorted(RESULTS.glob("*.json")):
        content = json.loads(path.read_text())
        if content["suite"] not in ("host", "cliffs") and any("torch us" in row for row in content["rows"]):
            name = f"{content['suite']} ({content['gpu'].split()[1]})"
            found[name] = [
                ratio(row, "best peer") or ratio(row, "torch") for row in content["rows"] if "ours us" in row
            ]
    return found


def main() -> None:
    suites = ratios_by_suite()
    figure = Figure((8, 0.3 * len(suites) + 1), layout="constrained")
    axes = figure.subplots()
    for row, ratios in enumerate(suites.values()):
        colours = ["tab:blue" if ratio >= 1 else "tab:red" for ratio in ratios]
        axes.scatter(ratios, [row] * len(ratios), 14, colours, alpha=0.5, linewidths=0)
        axes.scatter(statistics.geometric_mean(ratios), row, 140, "black", marker="|")
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.set_xscale("log")
    axes.set_xticks(ticks := [0.5, 1, 2, 5, 10, 20, 50], [f"{tick}x" for tick in ticks])
    axes.set_yticks(range(len(suites)), suites)
    axes.invert_yaxis()
    axes.set_xlabel("the best peer's time over ours\ndot: one case, red where we lose; bar: geometric mean")
    figure.savefig(PICTURE, dpi=110)


if __name__ == "__main__":
    main()
